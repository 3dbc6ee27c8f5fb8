"""Jails with cgroups. These ask systemd for units and add swap, so they run only in the guest."""

import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

import supervise
from in_images.making import load, needs_range
from supervise_sandbox.mounts.layers import tmpfs_keeps_marks
from support.guest import IN_GUEST
from support.processes import named, wait_until
from support.project import CLI

pytestmark = pytest.mark.skipif(not IN_GUEST, reason="run it with tests/guest/run")
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can set this up")

ROOT, MIB = Path("/sys/fs/cgroup"), 1 << 20
# Each dot is one more MiB.
HOG = "import os\nkept = []\nwhile True: kept.append(b'x' * (1 << 20)); os.write(1, b'.')"
IN_THE_KERNEL = """
import socket
kept = []
for _ in range(400):
    kept += socket.socketpair()
    for end in kept[-2:]: end.send(bytes(1 << 17), socket.MSG_DONTWAIT)
import time; time.sleep(30)
"""
DELEGATED = ["systemd-run", "--user", "--quiet", "--scope", "--property=Delegate=yes"]


@pytest.fixture(scope="module")
def home(module_project):
    """It refuses to sample, or a missing cgroup would look like a limit that does not hold."""
    return module_project.open(config={"sandbox": {"hard_limits": True}})


def cgroup_of(pid):
    return ROOT / Path(f"/proc/{pid}/cgroup").read_text().strip().removeprefix("0::/")


def folders(cgroup):
    return [Path(path) for path, _, _ in os.walk(cgroup)][1:]


def under(unit, project, script):
    """What a script prints, in which `sv` is the command."""
    script = f'sv() {{ {" ".join(CLI)} "$@" < /dev/null; }}\n{script}\n'
    done = subprocess.run(
        [*unit, "sh"], cwd=project.path, input=script, capture_output=True, text=True
    )
    return done.stdout + done.stderr


def test_a_hog_is_stopped_at_the_limit_20_times_in_20(home):
    for _ in range(20):
        result = home.run(HOG, memory="64MiB")
        assert (result.limit, result.exit_code) == ("memory", 137)
        assert 56 <= len(result.stdout) < 64 and 63 * MIB < result.peak_memory <= 64 * MIB


def test_the_kernels_memory_counts(home):
    assert home.run(IN_THE_KERNEL, memory="16MiB").limit == "memory"
    with home.session(memory="16MiB") as session:
        assert session.run(IN_THE_KERNEL).limit == "memory"
        assert session.run("1").ok


def test_a_snapshots_files_count_where_they_are_copied(home):
    with home.session() as session:
        session.exec(["sh", "-c", "head -c 40M /dev/zero > big"]).check()
        snapshot = session.snapshot()
    code = "import time; kept = b'x' * (40 << 20); time.sleep(1)"
    result = home.run(code, snapshot=snapshot.id, memory="64MiB")
    assert result.limit == (None if tmpfs_keeps_marks() else "memory")


def test_cached_files_do_not_end_a_jail(home, tmp_path):
    copy = ["sh", "-c", "head -c 40M /dev/zero > /out/big && cat /out/big > /dev/null"]
    options = {"memory": "16MiB", "mounts": [f"{tmp_path}:/out:rw"]}
    home.exec(copy, **options).check()
    with home.session(**options) as session:
        session.exec(copy).check()


@as_root
def test_swap_is_no_way_past_the_limit(home):
    swap = "/var/swap"
    make = f"fallocate -l 128M {swap}; chmod 600 {swap}; mkswap -q {swap}; swapon {swap}"
    subprocess.run(["/bin/sh", "-ec", f"PATH=$PATH:/sbin; {make}"], check=True)
    try:
        result = home.run(HOG, memory="32MiB")
        assert result.limit == "memory" and len(result.stdout) < 32
    finally:
        subprocess.run(["/bin/sh", "-ec", f"/sbin/swapoff {swap}; rm {swap}"], check=True)


def test_a_jail_gets_no_more_than_its_cpus(home):
    result = home.exec(["sh", "-c", "yes > /dev/null & yes > /dev/null"], cpus=0.1, timeout=2)
    assert result.limit == "timeout" and 0.02 < result.cpu_time / result.duration < 0.15


def test_usage_is_exact_for_children_that_nobody_waits_for(home):
    code = """
import os, signal, time
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for _ in range(20):
    ended, alive = os.pipe()
    if not os.fork():
        while time.process_time() < 0.02: pass
        os.write(alive, str(time.process_time()).encode()); os._exit(0)
    print(os.read(ended, 99).decode())
"""
    result = home.run(code).check()
    assert result.cpu_time > sum(map(float, result.stdout.split()))
    assert 30 * MIB < home.run("len(b'x' * (30 << 20))").peak_memory < 36 * MIB


def test_a_jail_has_no_way_to_its_cgroup(home):
    look = "cat /proc/self/cgroup; grep -c cgroup2 /proc/mounts; ls -l /proc/*/fd | grep -c cgroup"
    code = f"import os; os.system({look!r})"
    with home.session() as session:
        assert home.run(code).stdout == session.run(code).stdout == "0::/\n0\n0\n"


def test_a_session_loses_only_the_work_that_passed_its_memory(home):
    """Each of the crowd is smaller than the interpreter, which the kernel would choose."""
    crowd = "for n in $(seq 12); do head -c 6M /dev/zero | tail | sleep 60 & done; wait"
    with home.session(memory="64MiB") as session:
        session.run("kept = b'x' * (12 << 20)").check()
        bystander = session.start(["sleep", "600"])
        for script in (crowd, "tail /dev/zero; echo went on"):
            result = session.exec(["sh", "-c", script])
            assert (result.limit, result.exit_code, result.stdout) == ("memory", 137, "")
        assert session.run("len(kept)").value == 12 << 20
        result = session.run("del kept\n" + HOG)
        assert result.limit == "memory" and 50 < len(result.stdout) < 72
        assert "memory limit" in session.run("1").check().stderr and bystander.running


def test_a_session_ends_once_its_files_leave_no_room_for_a_command(home):
    """They stay below the limit, so killing the work would leave a session that is of no use."""
    with home.session(memory="32MiB") as session:
        with contextlib.suppress(supervise.JailError):
            script = "fallocate -l 31M big; head -c 2M /dev/zero | tail | sleep 9"
            session.exec(["sh", "-c", script])
        with pytest.raises(supervise.JailError, match="memory"):
            session.exec(["true"])


def test_the_kernel_stops_a_session_whose_worker_does_not(home, module_project):
    with home.session(memory="16MiB") as session:
        session.run("x = 1").check()
        hog = session.start(["sh", "-c", "sleep 2; exec dd if=/dev/zero of=/dev/null bs=99M"])
        (sleeper,) = wait_until(lambda: named(module_project.supervisor_pid(), "sleep"))
        cgroup = cgroup_of(sleeper.pid)
        workers = named(module_project.supervisor_pid(), "sv-worker")
        for worker in workers:
            worker.suspend()
        try:
            wait_until(lambda: "oom_kill 1" in (cgroup / "memory.events").read_text(), 60)
        finally:
            for worker in workers:
                worker.resume()
        assert hog.wait().limit == "memory"
        assert int((cgroup / "memory.peak").read_text()) <= 18 * MIB
        assert session.run("x").value == 1


def test_large_files_pass_through_a_session_near_its_limit(home):
    content = bytes(20 * MIB)
    with home.session(memory="32MiB") as session:
        result = session.exec(["mv", "a", "b"], files={"a": content}, outputs=["b"]).check()
        assert result.files == {"b": content}
        assert session.exec(["cat", "/proc/self/cgroup"]).stdout == "0::/\n"
        assert session.exec(["tail", "/dev/zero"]).limit == "memory"


def test_a_jail_in_an_image_has_a_cgroup(home):
    load(home, "box")
    result = home.exec(["tail", "/dev/zero"], image="box", memory="32MiB")
    assert result.limit == "memory" and result.peak_memory <= 32 * MIB
    with home.session(image="box", memory="32MiB") as session:
        assert session.exec(["tail", "/dev/zero"]).limit == "memory"
        assert session.exec(["cat", "/proc/self/cgroup"]).stdout == "0::/\n"


@needs_range
def test_an_images_users_share_one_limit_on_processes(home, module_project):
    load(home, "users")
    with home.session(image="users", processes=6) as session:
        session.start(["sleep", "600"], user="app")
        (sleeper,) = named(module_project.supervisor_pid(), "sleep")
        assert (cgroup_of(sleeper.pid) / "pids.max").read_text() == "8\n"


def test_limits_are_hard_unasked_and_status_and_the_doctor_say_so(project):
    project.open().run("1")
    assert json.loads(project.cli("status", "--json").stdout)["limits"].startswith("hard")
    report = json.loads(project.cli("doctor", "--json", timeout=300).stdout)
    kinds = {limit["name"]: limit["kind"] for limit in report["limits"]}
    assert (kinds["memory"], kinds["cpus"], kinds["storage"]) == ("hard", "hard", "sampled")


def test_no_cgroup_outlives_its_jail_or_its_worker(home, module_project):
    with home.session() as session:
        session.start(["sleep", "600"])
        (sleeper,) = named(module_project.supervisor_pid(), "sleep")
        jail = cgroup_of(sleeper.pid)
    wait_until(lambda: not jail.exists())
    home.session().start(["sleep", "600"])
    workers = named(module_project.supervisor_pid(), "sv-worker")
    theirs = [cgroup_of(worker.pid).parent for worker in workers]
    for worker in workers:
        worker.kill()
    wait_until(lambda: not any(folder.exists() for folder in theirs))


def test_the_scope_goes_with_a_killed_supervisor(project):
    project.open().session().start(["sleep", "600"])
    (sleeper,) = named(project.supervisor_pid(), "sleep")
    scope = cgroup_of(sleeper.pid).parents[1]
    assert scope.match("supervise-*.scope")
    os.kill(project.supervisor_pid(), signal.SIGKILL)
    wait_until(lambda: not scope.exists())


def test_a_killed_supervisor_leaves_no_cgroup_in_a_unit_that_goes_on(project):
    project.write_config("[sandbox]\nhard_limits = true")
    script = '"$@" run -- sh -c "echo up; exec sleep 600"; read -r _'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [*DELEGATED, "sh", "-c", script, "-", *CLI]
    with subprocess.Popen(command, cwd=project.path, **pipes) as shell:
        try:
            assert shell.stdout.readline() == b"up\n"
            unit = cgroup_of(shell.pid).parent
            assert len(folders(unit)) > 3
        finally:
            os.kill(project.supervisor_pid(), signal.SIGKILL)
        wait_until(lambda: folders(unit) == [unit / "supervise"])


@as_root
@pytest.mark.parametrize("user", ["root", "tester"])
def test_a_service_with_delegation_has_hard_limits(project, user):
    service = ["systemd-run", "-qP", f"--uid={user}", "-pDelegate=yes", "-pRuntimeDirectory=sv"]
    script = """cd /run/sv; printf '[sandbox]\\nhard_limits = true' > supervise.toml
    sv run --memory 16MiB -- tail /dev/zero"""
    assert "went past its memory limit" in under(service, project, script)


@as_root
def test_being_root_is_no_delegation(project):
    script = """sv run -c 'print("ran")'
    printf '[sandbox]\\nhard_limits = true' > supervise.toml; sv stop; sv run -c 'print("again")'
    cd /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup); echo "in ${PWD##*/}: $(echo */)"
    """
    output = under(["systemd-run", "--quiet", "--scope", "--unit=plain"], project, script)
    assert "ran\n" in output and "again" not in output and "no cgroup is delegated" in output
    assert "in plain.scope: */\n" in output


def test_with_hard_limits_off_the_doctor_leaves_a_delegated_unit_alone(project):
    project.write_config("[sandbox]\nhard_limits = false")
    output = under(DELEGATED, project, "sv doctor && cat /proc/self/cgroup")
    assert output.endswith(".scope\n"), output


def test_jails_are_not_moved_out_of_a_unit_with_a_cap(project):
    project.write_config("[sandbox]\nhard_limits = true")
    capped = ["systemd-run", "--user", "--quiet", "--scope", "--property=MemoryMax=1G"]
    assert "jails would escape" in under(capped, project, "sv run -c 1")
