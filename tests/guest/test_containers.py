"""The image, the profile and the documented commands. tests/guest/containers runs these."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support.manual import DOCS, example

CHECKOUT, BASE = DOCS.parent, Path("/srv/job/files/base.tar")
PROJECT = Path("/home/tester/project")
pytestmark = pytest.mark.skipif(not BASE.exists(), reason="run it with tests/guest/containers")

COMMANDS = {
    " ".join(line.split()[:2]): line
    for line in example("deploying.md", "sh").replace("\\\n", "").splitlines()
}
WORK = """
import pathlib, supervise
with supervise.open() as home:
    pathlib.Path("out").mkdir()
    home.exec(["sh", "-c", "echo made > /out/file"], mounts=["out:/out:rw"]).check()
    with home.session() as session:
        session.exec(["git", "init", "-q", "new"]).check()
        snapshot = session.snapshot()
    home.exec(["test", "-d", "new/.git"], snapshot=snapshot.id).check()
    print(home.exec(["tail", "/dev/zero"], memory="64MiB").limit)
"""


def as_root(script):
    subprocess.run(["sh", "-ec", script], cwd=CHECKOUT, check=True)


def as_tester(script):
    """runuser opens no session inside root's, so this names the one that Podman looks for."""
    script = f"export XDG_RUNTIME_DIR=/run/user/$(id -u); cd {PROJECT} && {script} 2>&1"
    login = ["runuser", "--login", "tester", "--command", script]
    return subprocess.run(login, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)


@pytest.fixture(scope="module")
def image():
    Path("/etc/docker").mkdir(exist_ok=True)
    Path("/etc/docker/daemon.json").write_text('{"bridge": "none", "iptables": false}')
    (CHECKOUT / ".env").write_text("KEY=private")
    as_root(f"""
        systemctl start apparmor docker; usermod -aG docker tester
        systemctl start user@$(id -u tester)
        docker import {BASE} debian:bookworm-slim
        {COMMANDS["docker build"]} --network none
    """)


@pytest.fixture(scope="module", params=["docker", "podman"])
def run(request, image):
    """The engine's documented command, up to the name of the image."""
    shutil.rmtree(PROJECT, ignore_errors=True)
    shutil.copytree(CHECKOUT / "deploy", PROJECT / "deploy")
    shutil.copytree(CHECKOUT / "examples/main_job", PROJECT / "main_job")
    (PROJECT / "work.py").write_text(WORK)
    as_root(f"chown -R tester: {PROJECT}")
    if request.param == "podman":
        # Debian's default for a user, vfs, copies the whole image for each layer and each run.
        conf = "~/.config/containers/storage.conf"
        as_tester(f"""printf '[storage]\\ndriver = "overlay"' | install -D /dev/stdin {conf}""")
        done = as_tester("docker save supervise | podman load")
        assert done.returncode == 0, done.stdout
    command = COMMANDS[f"{request.param} run"].removesuffix(" supervise doctor")
    return command.replace("--rm", "--rm --network none")


def test_the_doctor_is_content(run):
    done = as_tester(f"{run} supervise doctor")
    assert done.returncode == 0 and re.search(r"ok +broker", done.stdout), done.stdout


def test_work_is_done_and_kept_on_the_volume(run):
    done = as_tester(f"{run} sh -ec 'python work.py; python main_job/run.py'")
    assert done.returncode == 0 and done.stdout.startswith("memory\n"), done.stdout
    assert (PROJECT / "out/file").owner() == "tester"


def test_the_image_has_no_key_and_the_profile_is_in_force(run):
    """Without a filter, any process may ask to be traced."""
    code = (
        'import ctypes, os; print(os.path.exists("/usr/src/supervise/.env"), '
        "ctypes.CDLL(None).ptrace(0, 0, 0, 0))"
    )
    assert as_tester(f"{run} python -c '{code}'").stdout == "False -1\n"


def test_without_an_option_the_doctor_names_it(run):
    for option in re.findall(r"--security-opt \S+", run):
        done = as_tester(f"{run.replace(option, '')} supervise doctor")
        assert done.returncode == 1 and "deploy/seccomp.json" in done.stdout, (option, done.stdout)
