"""`supervise setup` carries its plans out. It changes the host, so these run only in the guest."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support.guest import IN_GUEST
from support.manual import DOCS, example

pytestmark = pytest.mark.skipif(
    not IN_GUEST or os.geteuid() != 0,
    reason="run it with tests/guest/run, as root",
)

SUPERVISE = "/opt/venv/bin/supervise"
SWITCH = Path("/proc/sys/kernel/unprivileged_userns_clone")
FOLDER = Path("/home/newcomer/my project")


def run(*command):
    done = subprocess.run(command, cwd=FOLDER, input="", capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def as_newcomer(*command):
    return run("runuser", "-u", "newcomer", "--", *command)


def settings():
    files = (path for path in Path("/etc").rglob("*") if path.is_file() and path.name[-1] != "-")
    return {path: path.read_bytes() for path in (*files, SWITCH)}


@pytest.fixture(autouse=True)
def newcomer():
    """A user without subordinate ids."""
    subprocess.run(["useradd", "-m", "-K", "SUB_UID_COUNT=0", "newcomer"], check=True)
    FOLDER.mkdir()
    shutil.chown(FOLDER, "newcomer")
    yield
    run(SUPERVISE, "setup", "--undo", "--yes")
    SWITCH.write_text("1")
    subprocess.run(["userdel", "-rf", "newcomer"], check=True)


def test_the_readmes_first_command_works_after_it_and_it_can_be_undone():
    SWITCH.write_text("0")
    before = settings()
    status, said = as_newcomer(SUPERVISE, "run", "-c", "1")
    assert status == 125 and "supervise doctor" in said, said
    status, said = run(SUPERVISE, "setup", "--user=newcomer")
    assert status == 1 and "usermod --add-subuids" in said and settings() == before, said

    status, said = run(SUPERVISE, "setup", "--user=newcomer", "--yes")
    assert status == 0 and "a range of ids" in said, said
    status, said = as_newcomer("/opt/venv/bin/python", DOCS.parent / "examples/main_job/run.py")
    assert status == 0, said

    assert run(SUPERVISE, "setup", "--undo", "--yes")[0] == 0
    assert settings() == before and not Path("/var/lib/supervise-setup").exists()


def test_the_line_for_github_actions_works_in_a_service_with_sudo():
    SWITCH.write_text("0")
    line = example("deploying.md", "yaml").rpartition("&& ")[2]
    service = ["systemd-run", "-qP", "--uid=newcomer", "-d", "-E", f"PATH={os.environ['PATH']}"]
    sudoer = Path("/etc/sudoers.d/newcomer")
    sudoer.write_text("newcomer ALL=(ALL) NOPASSWD: ALL\n")
    try:
        status, said = run(*service, "bash", "-ec", f"{line}supervise run -c 'print(6 * 7)'")
    finally:
        sudoer.unlink()
    assert status == 0 and said.endswith("\n42\n"), said


def test_the_service_has_hard_limits_and_outlives_a_jail_that_passes_its_cap():
    setup = (SUPERVISE, "setup", "--user=newcomer", "--service", "--yes")
    assert as_newcomer(SUPERVISE, "start", "--detach")[0] == 0
    assert "run `supervise stop` first" in run(*setup)[1]
    assert as_newcomer(SUPERVISE, "stop")[0] == 0
    status, said = run(*setup)
    assert status == 0, said
    pid = run("systemctl", "show", "--value", "--property=MainPID", "supervise")
    assert (
        "hard, in /sys/fs/cgroup/system.slice/supervise.service"
        in (as_newcomer(SUPERVISE, "status")[1])
    )
    cap = ("MemoryMax=400M", "MemorySwapMax=0")
    assert run("systemctl", "set-property", "--runtime", "supervise", *cap) == (0, "")
    hog = as_newcomer(SUPERVISE, "run", "--memory=2GiB", "--", "tail", "/dev/zero")
    assert hog[0] == 137, hog
    assert run("systemctl", "reload", "supervise") == (0, "")
    assert as_newcomer(SUPERVISE, "run", "-c", "print(6 * 7)") == (0, "42\n")
    assert run("systemctl", "show", "--value", "--property=MainPID", "supervise") == pid

    assert run(SUPERVISE, "setup", "--undo", "--yes")[0] == 0
    assert run("pgrep", "-u", "newcomer") == (1, "")
