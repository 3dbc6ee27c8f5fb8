"""The doctor's trial finds ordinary work that fails, and waits for work that is slow."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import psutil
import pytest

from support.processes import family, wait_until
from support.project import CLI

# Workers inherit this filter, and only a terminal needs that ioctl, TIOCGPTPEER.
BREAKING = """
import errno, os, sys, pyseccomp as lib
rules = lib.SyscallFilter(lib.ALLOW)
rules.add_rule(lib.ERRNO(errno.EPERM), "ioctl", lib.Arg(1, lib.EQ, 0x5441))
rules.load()
os.execvp(sys.argv[1], sys.argv[1:])
"""


def checks(output):
    return {check["name"]: check for check in json.loads(output)["checks"]}


def run(project, *command):
    return subprocess.run(command, cwd=project.path, capture_output=True, text=True)


def test_work_that_fails_is_a_finding_though_every_layer_works(project):
    done = run(project, sys.executable, "-c", BREAKING, *CLI, "doctor", "--json")
    failed = [name for name, check in checks(done.stdout).items() if check["status"] == "fail"]
    assert (done.returncode, failed) == (1, ["terminal"])


def test_a_config_under_which_work_fails_is_a_finding(project):
    project.write_config('[sandbox]\nrepo = "gone"\nenv = { PYTHONHOME = "/none" }')
    found = checks(project.cli("doctor", "--json").stdout)
    failed = {name: check["detail"] for name, check in found.items() if check["status"] == "fail"}
    assert failed.keys() == {"child python", "repo"}
    assert "sandbox.env" in failed["child python"] and "sandbox.repo" in failed["repo"]


def test_a_slow_broker_is_not_a_broken_one(project):
    doctor = project.popen("doctor", "--json")

    def broker():
        for process in family(doctor.pid):
            with contextlib.suppress(psutil.Error):
                if "supervise_secrets.broker.main" in " ".join(process.cmdline()):
                    return process
        return None

    stopped = wait_until(broker, 60)
    stopped.suspend()
    try:
        time.sleep(2.5)  # longer than the jail's resolver waits
    finally:
        stopped.resume()
    assert checks(doctor.communicate()[0])["broker"]["status"] == "ok"
    assert doctor.returncode == 0


def test_libseccomp_is_found_without_ldconfig_or_a_compiler(project):
    """As on Alpine, where `ctypes.util.find_library` finds nothing."""
    programs = filter(None, map(shutil.which, ("/sbin/ldconfig", "gcc", "cc", "ld")))
    hiding = [f"mount --bind /dev/null {os.path.realpath(program)}" for program in programs]
    code = (
        "import ctypes.util; from supervise_sandbox.kernel import seccomp; "
        "print(ctypes.util.find_library('seccomp'), len(seccomp.compile_filters()[0]) > 1000)"
    )
    script = " && ".join([*hiding, 'exec "$@"'])
    done = run(project, "unshare", "-rm", "sh", "-c", script, "-", sys.executable, "-c", code)
    assert (done.stdout, done.stderr) == ("None True\n", "")


@pytest.mark.skipif(not shutil.which("patchelf"), reason="needs patchelf")
@pytest.mark.parametrize("named", ["ld/loader", "link/alias"])
def test_a_child_python_finds_a_loader_outside_the_system(project, tmp_path, named):
    venv = [sys.executable, "-m", "venv", "--copies", "--without-pip", tmp_path / "env"]
    subprocess.run(venv, check=True)
    python = tmp_path / "env/bin/python"
    (library,) = tmp_path.glob("env/lib/*/site-packages")
    ours = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
    (library / "ours.pth").write_text(ours)
    loader = run(project, "patchelf", "--print-interpreter", python).stdout.strip()
    (tmp_path / "ld").mkdir()
    shutil.copy(Path(loader), tmp_path / "ld/loader")
    (tmp_path / "ld/alias").symlink_to("loader")
    (tmp_path / "link").symlink_to("ld")
    subprocess.run(["patchelf", "--set-interpreter", tmp_path / named, python], check=True)
    done = run(project, python, "-m", "supervise", "run", "--", "python", "-c", "print(1)")
    assert (done.stdout, done.stderr) == ("1\n", "")
