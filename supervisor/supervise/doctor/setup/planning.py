"""Finding what a host lacks. This only reads, and no change overwrites a file that is there."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from supervise.base.host import LAUNCHERS, launcher
from supervise.doctor.remedies import PROFILE, RESTRICTION, SWITCHES
from supervise.doctor.setup.changes import SYSTEM_PATH, Change, write_file
from supervise_sandbox.places import RANGE_SIZE

_PROFILE_FILE = f"/etc/apparmor.d/{PROFILE}"
_PROFILE = f"""\
abi <abi/4.0>,
include <tunables/global>

profile {PROFILE} {LAUNCHERS}/userns-* flags=(unconfined) {{
  userns,
}}"""
# The shell's own variables would reach every jail.
_LAUNCHER = '#!/bin/sh\nunset PWD OLDPWD\nexec "$@"'

_CONTAINER_MARKS = ("/.dockerenv", "/run/.containerenv", "/run/systemd/container")
_FIRST_SUBORDINATE, _SUBORDINATES = 100_000, 65_536
_CONTROLLERS = ("cpu", "memory", "pids")


class _Manager(NamedTuple):
    install: str
    remove: str
    """It leaves a package that another has come to need."""
    names: dict[str, str]
    """Where its package is not named as the need is."""


_MANAGERS = {
    "apt-get": _Manager(
        "apt-get update -q || true\n"
        "DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends",
        "dpkg --remove",
        {"libseccomp": "libseccomp2", "newuidmap": "uidmap", "bus": "dbus-user-session"},
    ),
    "dnf": _Manager("dnf install -y", "rpm --erase", {"newuidmap": "shadow-utils"}),
    "zypper": _Manager(
        "zypper -n install", "rpm --erase", {"libseccomp": "libseccomp2", "newuidmap": "shadow"}
    ),
    "pacman": _Manager("pacman -S --noconfirm", "pacman -R --noconfirm", {"newuidmap": "shadow"}),
    "apk": _Manager("apk add", "apk del", {"newuidmap": "shadow-subids", "usermod": "shadow"}),
}


class Host(NamedTuple):
    root: Path
    user: str
    user_id: int
    has_libseccomp: bool

    def has(self, path: str) -> bool:
        return os.path.lexists(self.root / path.lstrip("/"))

    def has_program(self, name: str) -> bool:
        return any(self.has(f"{folder}/{name}") for folder in SYSTEM_PATH.split(":"))

    def read(self, path: str) -> str:
        try:
            return (self.root / path.lstrip("/")).read_text(errors="replace").strip()
        except OSError:
            return ""

    def sysctl(self, name: str) -> str:
        return self.read("/proc/sys/" + name.replace(".", "/"))

    def entries(self, path: str) -> list[list[str]]:
        return [line.strip().split(":") for line in self.read(path).splitlines()]


def plan(host: Host) -> list[Change]:
    """In a container, all but its packages is up to whoever starts it."""
    if any(map(host.has, _CONTAINER_MARKS)):
        return [*_packages(host, contained=True)]
    return [
        *_packages(host, contained=False),
        *_switches(host),
        *_apparmor(host),
        *_subordinate_ids(host),
        *_delegation(host),
    ]


def _packages(host: Host, contained: bool) -> Iterator[Change]:
    manager = next((m for name, m in _MANAGERS.items() if host.has_program(name)), None)
    if not manager:  # the doctor names what is missing
        return
    programs = ["git"]
    if host.user_id and not contained:
        programs += ["newuidmap", *({"usermod"} & manager.names.keys())]
    needs = [name for name in programs if not host.has_program(name)]
    needs += [] if host.has_libseccomp else ["libseccomp"]
    # supervise asks the user's systemd for a cgroup over this bus.
    has_bus = host.has("/usr/lib/systemd/user/dbus.socket")
    if "bus" in manager.names and _controllers(host) and not has_bus:
        needs.append("bus")
    if names := [manager.names.get(need, need) for need in needs]:
        yield Change(
            "-".join(["1-packages", *names]),
            f"Install {', '.join(names)}",
            [" ".join([manager.install, *names])],
            [f"{manager.remove} {name} || true" for name in names],
        )


def _switches(host: Host) -> Iterator[Change]:
    for name, value in SWITCHES.items():
        path = f"/etc/sysctl.d/zz-supervise-{name}.conf"  # after the file that set it to 0
        live = "/proc/sys/" + name.replace(".", "/")
        if host.sysctl(name) == "0" and not host.has(path):
            yield Change(
                f"2-{name}",
                f"Allow namespaces for every user, now and after a boot: {name} is 0",
                [
                    f"echo {value} > {live}",
                    "mkdir -p /etc/sysctl.d",
                    write_file(path, f"{name} = {value}"),
                ],
                [f"rm -f {path}", f"echo 0 > {live} || true"],
            )


def _apparmor(host: Host) -> Iterator[Change]:
    if host.sysctl(RESTRICTION) != "1":
        return
    if not host.has(_PROFILE_FILE):
        yield Change(
            "3-apparmor",
            "Add an AppArmor profile that allows user namespaces",
            [write_file(_PROFILE_FILE, _PROFILE), f"apparmor_parser --replace {_PROFILE_FILE}"],
            [f"apparmor_parser --remove {_PROFILE_FILE} || true", f"rm -f {_PROFILE_FILE}"],
        )
    if not host.has(script := launcher(host.user_id)):
        yield Change(
            f"4-launcher-{host.user_id}",
            f"Let {host.user}, and no other user, start programs under that profile",
            [
                f"mkdir -p {LAUNCHERS}",
                write_file(script, _LAUNCHER),
                f"chmod 500 {script}",
                f"chown {host.user_id} {script}",
            ],
            [f"rm -f {script}", f"rmdir {LAUNCHERS} 2>/dev/null || true"],
        )


def _subordinate_ids(host: Host) -> Iterator[Change]:
    if not host.user_id or host.user.isdigit() or not host.has("/etc/passwd"):
        return
    for kind, accounts in (("gid", "/etc/group"), ("uid", "/etc/passwd")):
        path = f"/etc/sub{kind}"
        ranges = [
            (entry[0], int(entry[1]), int(entry[2]))
            for entry in host.entries(path)
            if len(entry) == 3 and entry[1].isdecimal() and entry[2].isdecimal()
        ]
        ours = (host.user, str(host.user_id))
        if any(name in ours and count >= RANGE_SIZE for name, _, count in ranges):
            continue
        taken = [(host.user_id, 1), *((first, count) for _, first, count in ranges)]
        ids = (entry[2] for entry in host.entries(accounts) if len(entry) > 2)
        taken += [(int(number), 1) for number in ids if number.isdecimal()]
        first = _first_free(taken)
        span = f"{first}-{first + _SUBORDINATES - 1} {shlex.quote(host.user)}"
        do, undo = (
            [f"usermod --add-sub{kind}s {span}"],
            [f"usermod --del-sub{kind}s {span} || true"],
        )
        if not host.has(path):
            do, undo = [f"touch {path}", *do], [*undo, f"test -s {path} || rm -f {path} {path}-"]
        yield Change(
            f"5-sub{kind}s-{first}",
            f"Give {host.user} {_SUBORDINATES:,} subordinate {kind}s, for the users of images",
            do,
            undo,
        )


def _first_free(taken: list[tuple[int, int]]) -> int:
    free = _FIRST_SUBORDINATE
    for first, count in sorted(taken):
        if first >= free + _SUBORDINATES:
            break
        free = max(free, first + count)
    return free


def _controllers(host: Host) -> list[str]:
    """Those of the user's own systemd, if that runs."""
    number = host.user_id
    cgroup = f"/sys/fs/cgroup/user.slice/user-{number}.slice/user@{number}.service"
    return host.read(f"{cgroup}/cgroup.controllers").split()


def _delegation(host: Host) -> Iterator[Change]:
    folder = f"/etc/systemd/system/user@{host.user_id}.service.d"
    path, present = f"{folder}/supervise.conf", _controllers(host)
    offered = host.read("/sys/fs/cgroup/cgroup.controllers").split()
    missing = [name for name in _CONTROLLERS if name in offered and name not in present]
    if present and missing and not host.has(path):
        yield Change(
            f"6-delegation-{host.user_id}",
            f"Delegate {' and '.join(missing)} to the systemd of {host.user}, from the next login",
            [
                f"mkdir -p {folder}",
                write_file(path, f"[Service]\nDelegate={' '.join(_CONTROLLERS)}"),
                "systemctl daemon-reload",
            ],
            [f"rm -f {path}", f"rmdir {folder} 2>/dev/null || true", "systemctl daemon-reload"],
        )
