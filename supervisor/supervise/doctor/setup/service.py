"""The systemd unit that keeps a project's supervisor running, with cgroups of its own to divide."""

from collections.abc import Iterator, Sequence

from supervise.base.errors import UsageError
from supervise.doctor.setup.changes import Change, write_file
from supervise.doctor.setup.planning import Host

UNIT = "supervise.service"
_PATH = f"/etc/systemd/system/{UNIT}"

# SIGTERM goes to the supervisor alone, which gives each worker its time to clean up. A jail that
# runs out of memory must not stop the unit. NoNewPrivileges= would cost images their other users.
_TEXT = """\
[Unit]
Description=supervise
Wants=network-online.target
After=network-online.target

[Service]
Type=exec
User={user}
WorkingDirectory={folder}
ExecStart={command} start
ExecReload={command} reload
Restart=on-failure
KillMode=mixed
Delegate=yes
OOMPolicy=continue

[Install]
WantedBy=multi-user.target"""


def plan_service(
    host: Host, folder: str, command: Sequence[str], holder: int | None = None
) -> Iterator[Change]:
    """`command` is supervise with its global flags, and `holder` the pid that has its home."""
    if not host.has("/run/systemd/system"):
        raise UsageError("--service needs systemd, which does not run here; use `supervise start`")
    for word in (folder, *command):
        if not word.isprintable() or word.endswith(" ") or {*word} & {*"\\\"'"}:
            raise UsageError(f"a systemd unit cannot name {word!r}; use a plainer path")
    # systemd expands variables in the arguments, and not in the program's path.
    words = [command[0], *(word.replace("$", "$$") for word in command[1:])]
    text = _TEXT.format(
        user=host.user,
        folder=folder,
        command=" ".join(f'"{word}"' if " " in word else word for word in words),
    ).replace("%", "%%")
    if not host.has(_PATH):
        if holder:
            raise UsageError(
                f"a supervisor runs here already, with pid {holder}, and its jails would stay "
                "outside the service; run `supervise stop` first"
            )
        yield Change(
            "7-service",
            f"Run the supervisor of {folder} as {host.user}, now and after a boot",
            [write_file(_PATH, text), "systemctl daemon-reload", f"systemctl enable --now {UNIT}"],
            [
                f"systemctl disable --now {UNIT} || true",
                f"rm -f {_PATH}",
                "systemctl daemon-reload",
            ],
        )
    elif host.read(_PATH) != text:
        raise UsageError(
            f"{_PATH} is there already, and differs; "
            "remove it, or copy it under another name for this project"
        )
