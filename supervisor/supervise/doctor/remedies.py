"""From what the system says about itself to the remedy for a layer that failed.

None of these facts is a finding in itself: a container's filter may well allow jails. They are
read only to explain a probe that failed.
"""

import os
from pathlib import Path
from typing import NamedTuple

from supervise_sandbox.kernel.users import is_host_root

LIBSECCOMP = """\
Run `supervise setup`, or install libseccomp:
sudo apt install libseccomp2    # Debian, Ubuntu
sudo dnf install libseccomp     # Fedora, RHEL"""

GIT = """\
Run `supervise setup`, or install git, and have it on PATH:
sudo apt install git    # Debian, Ubuntu
sudo dnf install git    # Fedora, RHEL"""

PROFILE = "supervise-userns"
RESTRICTION = "kernel.apparmor_restrict_unprivileged_userns"

_APPARMOR = f"""\
AppArmor restricts user namespaces here, as Ubuntu does from 24.04. Allow them for this user alone:
supervise setup
For a container, run that on its host and pass --security-opt apparmor={PROFILE}."""

_CONTAINER = """\
Start a container as an ordinary user, with the profile from supervise's deploy folder:
docker run --user "$(id -u):$(id -g)" --security-opt seccomp=deploy/seccomp.json \\
  --security-opt systempaths=unconfined --security-opt apparmor=unconfined ...
podman run --userns keep-id --user "$(id -u):$(id -g)" \\
  --security-opt seccomp=deploy/seccomp.json --security-opt 'unmask=/proc/*' ...
Under systemd, take RestrictNamespaces=, SystemCallFilter=, ProtectKernelTunables=,
ProtectKernelLogs=, ProtectHostname= and ProcSubset= out of the unit."""

_SYSCTL = """\
{name} is 0, which forbids these namespaces. Run `supervise setup`, or set it:
echo '{name} = {value}' | sudo tee -a /etc/sysctl.d/60-supervise.conf
sudo sysctl --system"""

_ROOT = """\
This process is the host's root in a user namespace that has no other user, and a jail is never the
host's root. Run supervise as an ordinary user, or map at least 65,536 ids into the namespace."""

_WEAK_ROOT = """\
This process is root without CAP_SYS_ADMIN, as in a container. Run supervise as an ordinary user,
which needs no capability: in Docker, pass --user 1000:1000."""

_KERNEL = """\
Jails need Linux 5.14 or later, with user namespaces, seccomp and overlayfs, outside any chroot.
This is {release}. Check the kernel's log (sudo dmesg) for a denial, or use a virtual machine."""

SWITCHES = {
    "kernel.unprivileged_userns_clone": 1,
    **{
        f"user.max_{kind}_namespaces": 15000
        for kind in ("user", "mnt", "pid", "net", "ipc", "uts", "cgroup")
    },
}
_CAP_SYS_ADMIN = 1 << 21
# The kernel allows a mount on this one, which is always empty.
_HARMLESS_MOUNT = "/proc/sys/fs/binfmt_misc"


class Facts(NamedTuple):
    switched_off: tuple[str, ...]
    apparmor_restricts: bool
    apparmor_profile: str
    filtered: bool
    masked: tuple[str, ...]
    only_root: bool
    weak_root: bool


def read_facts() -> Facts:
    mounted = (line.split()[4] for line in _read("/proc/self/mountinfo").splitlines())
    masked = [path for path in mounted if path.startswith("/proc/") and path != _HARMLESS_MOUNT]
    if not os.path.exists("/proc/sys"):  # mounted with subset=pid
        masked.append("/proc/sys")
    is_root = os.path.exists("/proc/sys") and is_host_root()
    lines = _read("/proc/self/status").splitlines()
    status = {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
    return Facts(
        switched_off=tuple(name for name in SWITCHES if _sysctl(name) == "0"),
        apparmor_restricts=_sysctl(RESTRICTION) == "1",
        apparmor_profile=_read("/proc/self/attr/apparmor/current").partition(" ")[0],
        filtered=status.get("Seccomp") == "2",
        masked=tuple(dict.fromkeys(masked)),
        only_root=is_root and _read("/proc/self/uid_map").split()[2:] == ["1"],
        weak_root=is_root and not int(status["CapEff"], 16) & _CAP_SYS_ADMIN,
    )


def remedy_for(layer: str, facts: Facts) -> str:
    """Every cause that may apply, since mending one would only show the next."""
    remedies = [_SYSCTL.format(name=name, value=SWITCHES[name]) for name in facts.switched_off]
    confined = facts.apparmor_profile == "docker-default"
    if facts.apparmor_restricts and layer != "private /proc" and not confined:
        remedies.append(_APPARMOR)
    causes = []
    if facts.filtered:
        causes.append("A system call filter is in force; Docker's default one forbids namespaces.")
    if facts.masked:
        causes.append(
            f"Parts of /proc are masked ({facts.masked[0]}), so the kernel will not mount another."
        )
    if confined:
        causes.append("Docker's AppArmor profile is in force, which forbids mounts.")
    if causes:
        remedies.append("\n".join([*causes, _CONTAINER]))
    if facts.only_root:
        remedies.append(_ROOT)
    if facts.weak_root:
        remedies.append(_WEAK_ROOT)
    return "\n\n".join(remedies) or _KERNEL.format(release=os.uname().release)


def _sysctl(name: str) -> str:
    return _read("/proc/sys/" + name.replace(".", "/"))


def _read(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return ""
