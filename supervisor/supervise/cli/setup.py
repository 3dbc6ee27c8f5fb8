"""`supervise setup`: give this host what jails need, or take it back."""

import os
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from supervise.base.errors import SuperviseError, UsageError
from supervise.base.host import require_linux
from supervise.base.locating import locate_home
from supervise.base.lock import lock_holder
from supervise.cli.invocation import Invocation
from supervise.cli.output import json_option, print_json, printable
from supervise.doctor.setup import changes

if TYPE_CHECKING:
    from pwd import struct_passwd


@click.command("setup")
@click.option("-y", "--yes", is_flag=True, help="Make the changes without asking.")
@click.option("--service", is_flag=True, help="Also run this folder's supervisor under systemd.")
@click.option(
    "--user", metavar="NAME", help="Who will run supervise. Default: you, under sudo too."
)
@click.option("--undo", is_flag=True, help="Take back all that setup has changed on this host.")
@json_option
@click.pass_obj
def command(
    invocation: Invocation, yes: bool, service: bool, user: str | None, undo: bool, as_json: bool
) -> None:
    """Give this host what jails need, and then run the doctor.

    Shows each command, and asks before it runs them as root, through sudo. With --json it only
    prints them. Exits as the doctor does, or with 1 if changes are left to make.
    """
    if (undo and service) or (yes and as_json):
        pair = "--undo and --service" if undo and service else "--yes and --json"
        raise click.UsageError(f"{pair} do not go together")
    require_linux()
    account = _account(user)
    planned = changes.recorded(Path("/")) if undo else _plan(invocation, account, service)
    if as_json:
        print_json({"changes": [change._asdict() for change in planned]})
        sys.exit(1 if planned else 0)
    if not planned:
        click.echo("There is nothing to undo." if undo else "There is nothing to set up.\n")
    else:
        _show(planned, undo)
        if not (yes or (sys.stdin.isatty() and click.confirm("Run these commands as root?"))):
            click.echo("Nothing was changed. To run these commands, add --yes.")
            sys.exit(1)
        _perform(planned, undo)
    if not undo:
        sys.exit(_doctor(account, _global_flags(invocation)))


def _account(user: str | None) -> "struct_passwd":
    import pwd

    own = str(os.geteuid())
    chosen = user or (os.environ.get("SUDO_UID", own) if own == "0" else own)
    try:
        account = pwd.getpwuid(int(chosen)) if chosen.isdecimal() else pwd.getpwnam(chosen)
    except KeyError:
        if chosen != own:
            raise UsageError(f"there is no user {chosen!r}; create it first") from None
        return pwd.struct_passwd((own, "", int(own), os.getegid(), "", "/", ""))  # in a container
    if os.geteuid() not in (0, account.pw_uid):
        raise UsageError("only root can set up for another user; run this command under sudo")
    return account


def _global_flags(invocation: Invocation) -> list[str]:
    """A service, and another user's doctor, would not have our variables."""
    flags = []
    for name, given in (("home", invocation.home), ("config", invocation.config)):
        if path := given or os.environ.get(f"SUPERVISE_{name.upper()}"):
            flags += [f"--{name}", os.path.abspath(os.path.expanduser(path))]
    return flags


def _plan(invocation: Invocation, account: "struct_passwd", service: bool) -> list[changes.Change]:
    from supervise.doctor.setup.planning import Host, plan
    from supervise.doctor.setup.service import plan_service
    from supervise.storage.layout import Layout
    from supervise_sandbox.kernel.seccomp import has_library

    host = Host(Path("/"), account.pw_name, account.pw_uid, has_library())
    if not service:
        return plan(host)
    ours = [sys.executable, "-P", "-m", "supervise", *_global_flags(invocation)]
    holder = lock_holder(Layout(Path(locate_home(invocation.home))).lock)
    return [*plan(host), *plan_service(host, os.getcwd(), ours, holder)]


def _show(planned: list[changes.Change], undo: bool) -> None:
    for change in planned:
        if undo:
            lines = [f"# Undo: {change.purpose}", *change.undo]
        else:
            lines = [f"# {change.purpose}", *change.do, *(f"# undo: {c}" for c in change.undo)]
        click.echo(printable("\n".join(lines), keep="\n") + "\n")
    if not undo:
        click.echo(f"# The lines for `supervise setup --undo` are kept in {changes.RECORDS}.\n")


def _perform(planned: list[changes.Change], undo: bool) -> None:
    for change in planned:
        if not (changes.take_back if undo else changes.make)(change):
            raise SuperviseError(
                f"stopped at {change.purpose!r}, for the reason above; "
                "mend that, and run this command again"
            )
        click.echo(printable(f"{'undone' if undo else 'done'}: {change.purpose}"))
    click.echo()


def _doctor(account: "struct_passwd", flags: list[str]) -> int:
    from supervise.base.bootstrap import python_command

    doctor = [*python_command("supervise.cli.main", "main"), *flags, "doctor"]
    if account.pw_uid == os.geteuid():
        return subprocess.call(doctor)
    name = account.pw_name
    try:
        return subprocess.call(
            doctor,
            user=account.pw_uid,
            group=account.pw_gid,
            extra_groups=os.getgrouplist(name, account.pw_gid),
            env={"HOME": account.pw_dir, "USER": name, "PATH": changes.SYSTEM_PATH},
        )
    except PermissionError:
        raise UsageError(
            f"{name} may not run {sys.executable}; install supervise where they can, as under /opt"
        ) from None
