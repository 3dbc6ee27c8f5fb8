"""Finding a part of the cgroup tree that is ours to divide, or asking the user's systemd for one.

That a cgroup is writable does not make it ours: root can write to all of them, and a user to all
those of their own systemd. Only one that its manager calls delegated is used.
"""

import contextlib
import errno
import os
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path("/sys/fs/cgroup")
LEAF = "supervise"
"""Where the processes of a delegated cgroup go, since it must have none to be divided."""

_CONTROLLERS = ("memory", "pids", "cpu")
_CAPS = ("memory.max", "memory.high", "memory.swap.max", "cpu.max", "io.max", "cpuset.cpus")
_MANAGER = ("org.freedesktop.systemd1", "/org/freedesktop/systemd1")
_PATIENCE, _PAUSE, _MOST_MOVES = 10, 0.002, 20


class Delegation(NamedTuple):
    folder: Path | None
    has_cpu: bool = False
    lack: str = ""
    """Why there is no folder."""

    def __str__(self) -> str:
        if not self.folder:
            return f"sampled, since {self.lack}"
        return f"hard, in {self.folder}" + ("" if self.has_cpu else "; cpus is sampled")


REMEDY = (
    "run supervise in a login that has its own systemd, in a unit with Delegate=yes, or as root "
    "under `systemd-run --scope -p Delegate=yes`, on Linux 5.19 or later"
)


class _Lacking(Exception):
    pass


def obtain(pid: int, wanted: bool | None) -> Delegation:
    """For the descendants of this child of ours, which may be moved. `wanted` is the config's."""
    if wanted is False:
        return Delegation(None, lack="sandbox.hard_limits is false")
    try:
        own = _cgroup_of("self")
        own = own.parent if own.name == LEAF else own
        return _divide(own if _is_delegated(own) else _ask_for_scope(own, pid))
    except _Lacking as error:
        return Delegation(None, lack=str(error))
    except OSError as error:
        return Delegation(None, lack=f"{error.filename or ROOT} cannot be used: {error.strerror}")


def _cgroup_of(process: int | str) -> Path:
    if not (ROOT / "cgroup.controllers").exists():
        raise _Lacking(f"{ROOT} is not cgroup v2")
    path = os.fsdecode(Path(f"/proc/{process}/cgroup").read_bytes().rpartition(b"0::/")[2][:-1])
    if path.startswith(".."):
        raise _Lacking("this process is outside its cgroup namespace")
    return ROOT / path


def _users_slice() -> Path:
    return ROOT / f"user.slice/user-{os.geteuid()}.slice"


def _is_delegated(folder: Path) -> bool:
    if folder.is_relative_to(_users_slice() / f"user@{os.geteuid()}.service"):
        # A user's systemd leaves no mark.
        asking = ("systemctl", "--user", "show", "--value", "--property=Delegate", "--")
        return _call(*asking, folder.name.removeprefix("_")) == "yes"
    if not os.access(folder / "cgroup.subtree_control", os.W_OK):
        return False
    for mark in ("user.delegate", "trusted.delegate"):
        with contextlib.suppress(OSError):
            return os.getxattr(folder, mark) == b"1"
    return os.geteuid() != 0 and folder.stat().st_uid == os.geteuid()


def _ask_for_scope(own: Path, pid: int) -> Path:
    """systemd removes a scope, with all that is under it, when its last process has ended."""
    if not own.is_relative_to(_users_slice()):
        raise _Lacking("no cgroup is delegated to this process")
    tasks = 2**64 - 1
    for folder in (own, *own.parents):
        if folder == _users_slice() or folder.name.startswith("user@"):
            break
        for cap in _CAPS:
            if _setting(folder / cap) != "max":
                raise _Lacking(f"jails would escape {folder / cap}; give that unit Delegate=yes")
        if (most := _setting(folder / "pids.max")) != "max":
            tasks = min(tasks, int(most))
    name = f"supervise-{pid}-{os.urandom(4).hex()}.scope"
    properties = (
        ("Description", "s", "The jails of supervise"),
        ("PIDs", "au", "1", str(pid)),
        ("Delegate", "b", "true"),
        ("TasksMax", "t", str(tasks)),
        ("CollectMode", "s", "inactive-or-failed"),
    )
    _call(
        *("busctl", "--user", "call", *_MANAGER, f"{_MANAGER[0]}.Manager", "StartTransientUnit"),
        *("ssa(sv)a(sa(sv))", name, "fail", str(len(properties))),
        *(word for each in properties for word in each),
        "0",
    )
    # The answer says only that the job is queued. One that fails takes the unit with it.
    began, pause = time.monotonic(), _PAUSE
    while (scope := _cgroup_of(pid)).name != name:
        waited = time.monotonic() - began
        if waited > _PATIENCE or (waited > 0.1 and not _is_under_way(name)):
            raise _Lacking("the user's systemd did not start a scope; see `journalctl --user`")
        time.sleep(pause := min(1.5 * pause, 0.1))
    return scope


def _is_under_way(unit: str) -> bool:
    return _call("systemctl", "--user", "show", "--value", "--property=Transient", unit) == "yes"


def _setting(path: Path) -> str:
    with contextlib.suppress(FileNotFoundError, IndexError):
        return path.read_text().split()[0]
    return "max"


def _call(*command: str) -> str:
    runtime = f"/run/user/{os.geteuid()}"
    if not os.path.exists(f"{runtime}/bus"):
        raise _Lacking("this user has no systemd with a D-Bus session to ask for a cgroup")
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={"PATH": os.environ.get("PATH", os.defpath), "XDG_RUNTIME_DIR": runtime},
            timeout=_PATIENCE,
            text=True,
            errors="replace",
        )
    except subprocess.TimeoutExpired:
        raise _Lacking("the user's systemd does not answer") from None
    if done.returncode:
        raise _Lacking(f"the user's systemd gave no cgroup: {done.stderr.strip()}")
    return done.stdout.strip()


def _divide(folder: Path) -> Delegation:
    offered = (folder / "cgroup.controllers").read_text().split()
    if missing := [name for name in ("memory", "pids") if name not in offered]:
        raise _Lacking(f"{folder} was delegated without the {missing[0]} controller")
    # A kernel that has this also judges a move by who opened the file, which a launcher's needs.
    if not (folder / "memory.peak").exists():
        raise _Lacking("this kernel's cgroups have no memory.peak, which came in Linux 5.19")
    (folder / LEAF).mkdir(exist_ok=True)
    wanted = " ".join(f"+{name}" for name in _CONTROLLERS if name in offered)
    for _ in range(_MOST_MOVES):
        for pid in (folder / "cgroup.procs").read_text().split():
            with contextlib.suppress(ProcessLookupError):
                (folder / LEAF / "cgroup.procs").write_text(pid)
        try:
            (folder / "cgroup.subtree_control").write_text(wanted)
            return Delegation(folder, "cpu" in offered)
        except OSError as error:
            if error.errno != errno.EBUSY:  # as when one of them has forked meanwhile
                raise
        time.sleep(_PAUSE)
    raise _Lacking(f"{folder} has processes that cannot be moved")
