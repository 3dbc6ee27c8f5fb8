"""The ids that root inside an image can give to its other users.

Root inside is the id that every jail runs under. Ids 1 to 65,535 are a range that belongs to no
account: an unused one if the supervisor is root, and else the user's subordinate ids. Without
either, an image has root alone.
"""

import contextlib
import os
import pwd
import shutil
import socket
import subprocess

from supervise_sandbox.failure import SetupError, step
from supervise_sandbox.kernel import calls, users
from supervise_sandbox.places import RANGE_SIZE, RANGE_START, USER_ID

_SYSTEM_PATH = "/usr/bin:/bin:/usr/sbin:/sbin:/run/wrappers/bin"


def find() -> tuple[int, int] | None:
    """The first user id and the first group id of the range, on the host."""
    if users.is_host_root():
        first = users.unprivileged_id() + 1
        return (first, first) if users.is_mapped(first, RANGE_SIZE) else None
    with open("/proc/self/status") as status:
        may_gain_privileges = "NoNewPrivs:\t1" not in status.read()  # newuidmap is setuid
    user, group = _subordinate("/etc/subuid"), _subordinate("/etc/subgid")
    programs = all(shutil.which(name, path=_SYSTEM_PATH) for name in ("newuidmap", "newgidmap"))
    usable = user and group and programs and may_gain_privileges
    return (user, group) if usable and users.is_mapped(user, RANGE_SIZE) else None


def enter_user_namespace(first_ids: tuple[int, int]) -> None:
    """As an ordinary user: like `users.enter_user_namespace`, with the range beside our own id."""
    own, pid = (os.geteuid(), os.getegid()), os.getpid()
    ours, theirs = socket.socketpair()
    child = os.fork()
    if child == 0:  # it stays outside, where the setuid programs work
        try:
            ours.close()
            if theirs.recv(1):
                theirs.sendall(_write_maps(pid, own, first_ids)[:1000] or b"\0")
        finally:
            os._exit(0)
    theirs.close()
    try:
        with users.CREATING:
            calls.unshare(calls.CLONE_NEWUSER)
        with step("map this user's subordinate ids"):
            ours.send(b".")
            answer = ours.recv(1000)
    finally:
        ours.close()
        os.waitpid(child, 0)
    if answer != b"\0":
        raise SetupError(
            f"cannot map this user's subordinate ids: {answer.decode(errors='replace').strip()}; "
            "check /etc/subuid and /etc/subgid"
        )


def _write_maps(pid: int, own: tuple[int, int], first_ids: tuple[int, int]) -> bytes:
    """What went wrong, if anything."""
    for name, own_id, first in zip(("newuidmap", "newgidmap"), own, first_ids, strict=True):
        numbers = (pid, USER_ID, own_id, 1, RANGE_START, first, RANGE_SIZE)
        command = [name, *map(str, numbers)]
        done = subprocess.run(command, env={"PATH": _SYSTEM_PATH}, capture_output=True)
        if done.returncode:
            return done.stderr or b"%s failed" % name.encode()
    return b""


def _subordinate(path: str) -> int:
    """0 for none."""
    names = {str(os.geteuid())} | {a.pw_name for a in pwd.getpwall() if a.pw_uid == os.geteuid()}
    with contextlib.suppress(KeyError):  # a directory service leaves its users out of that list
        names.add(pwd.getpwuid(os.geteuid()).pw_name)
    try:
        with open(path) as lines:
            entries = [line.strip().split(":") for line in lines]
    except OSError:
        return 0
    for name, *numbers in entries:
        if name in names and len(numbers) == 2 and all(map(str.isdigit, numbers)):
            first, count = map(int, numbers)
            if count >= RANGE_SIZE:
                return first
    return 0
