"""A home on a small file system that is really full.

Each test runs this file as a program, in a mount namespace of its own with a disk for the home.
"""

import errno
import itertools
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import supervise
from supervise import HomeError
from support.agents import write_files
from support.disks import with_a_small_disk
from support.providers import Provider, Say, Use

DISK = Path("disk")
HOME = DISK / "home"
MIB = 1024**2
FILL = {
    "blocks": "cat /dev/zero > filling; true",
    "inodes": "mkdir filling; n=0; while true > filling/$n; do n=$((n+1)); done",
}


def on_a_small_disk(scenario):
    def test(tmp_path, lacking):
        program = [sys.executable, __file__, scenario.__name__, lacking]
        ran = subprocess.run(
            [*with_a_small_disk(24), *program],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert ran.returncode == 0, ran.stderr

    test.scenario = scenario
    return pytest.mark.parametrize("lacking", FILL)(test)


def shell(home, room, line):
    return home.exec(["sh", "-c", line], room=room).check().stdout


def cli(*args):
    """Each starts a supervisor, unless a home is open."""
    command = [sys.executable, "-m", "supervise", "--home", HOME, *args]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def free():
    status = os.statvfs(DISK)
    return status.f_bavail * status.f_frsize, status.f_favail


def take_what_is_left(lacking):
    """As another program on the same disk would."""
    try:
        for number in itertools.count():
            with suppress(FileExistsError), open(DISK / f"other-{number}", "xb", 0) as file:
                while lacking == "blocks":
                    file.write(bytes(65536))
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
    assert 0 in free()


@on_a_small_disk
def test_finished_runs_keep_their_results_and_a_room_can_be_deleted(lacking):
    with supervise.open(HOME) as home:
        for name in ("big", "other"):
            home.rooms.create(name)
            shell(home, name, "echo kept > note")
        shell(home, "big", FILL[lacking])
        take_what_is_left(lacking)
        assert shell(home, "other", "cat note") == "kept\n"
        assert home._request("room.log", name="other")[-1]["stdout"] == "kept\n"
        with home.session(room="other") as session:
            for number in range(150):  # more than the reserve can record
                assert session.run(f"print('x' * 4000); {number}").value == number
        take_what_is_left(lacking)
        home.rooms.delete("big")
        assert shell(home, "other", "seq 100000 > more; cat note") == "kept\n"


@on_a_small_disk
def test_space_can_be_freed_when_the_supervisor_must_first_start(lacking):
    with supervise.open(HOME) as home:
        home.rooms.create("main")
        shell(home, "main", "seq 100000 > data")
        home.rooms.fork("main", "fork")
        shell(home, "fork", "seq 200000 > data")
        home.rooms.diff("fork")
    take_what_is_left(lacking)
    assert "Discarded" in cli("room", "discard", "fork")
    take_what_is_left(lacking)
    assert "snapshots" in cli("gc")
    if lacking == "blocks":  # the first jail needs an inode for a socket
        take_what_is_left(lacking)
        assert "removed" in cli("run", "--room", "main", "--", "rm", "-v", "data")
    take_what_is_left(lacking)
    assert "Deleted" in cli("room", "delete", "main", "--yes")
    assert os.listdir(HOME / "systems") == []


@on_a_small_disk
def test_a_merge_that_does_not_fit_changes_nothing(lacking):
    listing = "find . -type f | sort | xargs cksum"
    with supervise.open(HOME) as home:
        home.rooms.create("main")
        before = shell(home, "main", f"echo old > a; {listing}")
        home.rooms.fork("main", "fork")
        # Either fits twice, in the fork and in its snapshot, and not a third time.
        size, count = (MIB, 8) if lacking == "blocks" else (8, 500)
        make = f"for n in range({count}): open(f'f{{n}}', 'wb').write(os.urandom({size}))"
        home.run(f"import os; os.remove('a')\n{make}", room="fork").check()
        review = home.rooms.diff("fork")
        with pytest.raises(HomeError, match="No space left"):
            home.rooms.merge("fork")
        assert free()[0] > MIB
        assert free()[1] > 50
        assert shell(home, "main", listing) == before
        assert home.rooms.diff("fork") == review

        shell(home, "fork", "rm f*[1-9]")
        home._request("gc.run")
        assert home.rooms.merge("fork").merged
        assert shell(home, "main", listing) == shell(home, "fork", listing)


@on_a_small_disk
def test_a_fork_that_does_not_fit_does_not_keep_the_disk_full(lacking):
    def add(name, share):
        size, count = (MIB, 20 * share) if lacking == "blocks" else (8, 1300 * share)
        write = f"open(f'{name}{{n}}', 'wb').write(os.urandom({size}))"
        home.run(f"import os\nfor n in range({int(count)}): {write}", room="main").check()

    def refused(work):
        space, inodes = free()
        with pytest.raises(HomeError, match="No space left"):
            work()
        assert free()[0] > space - MIB
        assert free()[1] > inodes - 10

    with supervise.open(HOME) as home:
        home.rooms.create("main")
        add("first", 0.65)
        refused(lambda: home.rooms.fork("main", "fork"))
        shell(home, "main", "rm first*")
        add("second", 0.4)
        home.rooms.fork("main", "fork")
        refused(lambda: home.run("1", room="fork"))


@on_a_small_disk
def test_verdicts_that_arrive_on_a_full_disk_are_kept(lacking):
    (DISK / "shared").mkdir()
    files = {
        "experiment.toml": 'id = "full"\ncases = "cases.jsonl"\nchecker = "check.py"\n'
        '[[candidates]]\nname = "filler"\nscript = "solve.py"\n'
        f'mounts = ["{DISK.absolute()}/shared:/shared:rw"]',
        "cases.jsonl": '{"id": 1}\n{"id": 2}\n{"id": 3}\n',
        "check.py": "def check(case, answer): return True",
        "solve.py": "import os\ndef solve(case):\n    os.chdir('/shared')\n"
        f"    os.system({FILL[lacking]!r}.replace('filling', str(case['id'])))\n"
        "    return 'x' * 50_000",
    }
    write_files(Path("bundle"), files)
    with supervise.open(HOME) as home:
        assert home.experiment("bundle", jobs=1).candidates["filler"].passed == 3
        shutil.rmtree(DISK / "shared")
        assert len(list(home.experiment_records())) == 3


@on_a_small_disk
def test_messages_that_arrive_on_a_full_disk_are_kept(lacking):
    with Provider() as provider:
        config = provider.config(Path.cwd()) + '[agents.filler]\nrooms = { work = "write" }'
        Path("supervise.toml").write_text(config)
        fill = Use("run_python", code=f"import os; os.system({FILL[lacking]!r})")
        provider.script(fill, Say("The disk is brimful. " * 1000))
        with supervise.open(HOME) as home:
            home.rooms.create("work")
            home._request("conversation.run", agent="filler", prompt="Go.", room="work")
            shell(home, "work", "rm -r filling")
            assert home._request("conversation.search", room="work", query="brimful")


@pytest.mark.slow
@on_a_small_disk
def test_a_note_or_a_file_that_does_not_fit_changes_nothing(lacking):
    def ask(operation, **arguments):
        return home._request(operation, room="r", **arguments)

    Path("new").write_bytes(os.urandom(MIB))
    with supervise.open(HOME) as home:
        home.rooms.create("r")
        ask("note.save", name="a", text="old")
        kept = ask("drive.put", source=__file__.encode(), path="a")
        (DISK / "spare").write_bytes(bytes(300_000))  # A revision fits in this, and the note not.
        take_what_is_left(lacking)
        (DISK / "spare").unlink()
        with pytest.raises(HomeError, match="No space left"):
            ask("note.save", name="a", text="x" * 200_000)
        with pytest.raises(HomeError, match="No space left"):
            ask("drive.put", source=bytes(Path("new").absolute()), path="a")
        assert [each["text"] for each in ask("note.history", name="a")] == ["old\n"]
        assert ask("drive.list") == [kept]


if __name__ == "__main__":
    globals()[sys.argv[1]].scenario(sys.argv[2])
