"""Whether this is the guest of tests/guest/run, which tests may change at will."""

from pathlib import Path

IN_GUEST = Path("/srv/job/inside").exists()
