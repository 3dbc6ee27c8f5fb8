"""Workers, and the table of processes: what one jail or process does stays its own."""

import contextlib
import json
import os
import platform
import signal
import subprocess
import sys
import threading
import time

import pytest

import supervise
from supervise_sandbox.kernel import init
from support.processes import assert_gone, named, wait_until

HOG = "kept = []\nwhile True: kept.append(bytearray(4 << 20))"
SPIN = "import time\nwhile time.process_time() < {}: pass"


@pytest.fixture
def session(home):
    with home.session() as opened:
        opened.run("x = 41")
        yield opened


def commands_in(session):
    return session.exec(["ps", "-eo", "stat=,args="]).check().stdout


def is_there(session, words):
    return any(words in line and line[0] != "Z" for line in commands_in(session).splitlines())


@pytest.mark.parametrize("command", [["pkill", "python"], ["sh", "-c", "kill -KILL -1"]])
def test_a_session_outlives_its_interpreter_and_the_next_call_is_told(session, command):
    session.write("kept", "file")
    for _ in range(10):
        session.run("x = 41").check()
        assert session.exec(command).ok
        result = session.run("open('kept').read(), 'x' in globals()")
        assert (result.value, result.restarted) == (("file", False), True)
        assert "its variables are gone" in result.stderr
    assert not session.run("1").restarted


def test_an_interpreter_that_exits_in_a_call_gives_its_status(session):
    assert session.run("import os; print('last'); os._exit(7)").exit_code == 7
    assert session.run("import os; os.execvp('echo', ['echo', 'other'])").stdout == "other\n"
    assert session.alive and session.run("1").restarted


def test_stopping_everything_stalls_nothing_for_good(session):
    session.exec(["sh", "-c", "kill -STOP -1"]).check()
    assert session.exec(["echo", "still"]).stdout == "still\n"
    assert session.run("x", timeout=0.1).limit == "timeout"
    assert session.run("1").value == 1


def test_the_processes_of_a_session_can_reach_each_other(session):
    """Each in a Landlock domain of its own, they could not."""
    session.run("""
import os, socket
servers = [socket.create_server(path, family=socket.AF_UNIX) for path in ('/tmp/s', '\\0s')]
""").check()
    dial = "import socket\nfor p in '/tmp/s', '\\0s': socket.socket(socket.AF_UNIX).connect(p)"
    session.exec(["python", "-c", dial]).check()
    pid = session.run("os.getpid()").value
    session.exec(["sh", "-c", f"kill -0 {pid} && ls /proc/{pid}/fd"]).check()


def test_a_command_starts_where_the_interpreter_is(session):
    session.run("import os; os.chdir('/tmp'); os.environ['A'] = 'b'; os.umask(0o27)")
    assert session.exec(["sh", "-c", "pwd; echo $A; umask"]).stdout == "/tmp\nb\n0027\n"


def test_a_commands_exit_status_does_not_pass_through_the_interpreter(session):
    session.run("import os; os.waitpid = os.wait4 = os.posix_spawn = os.posix_spawnp = None")
    assert session.exec(["sh", "-c", "exit 5"]).exit_code == 5


def test_a_timeout_ends_all_of_a_commands_descendants_however_they_hid(session):
    session.exec(["sh", "-c", "sleep 98 &"]).check()
    hiding = "trap '' INT; (setsid bash -c 'ulimit -x 5; exec env -i sleep 99' &); sleep 97"
    assert session.exec(["sh", "-c", hiding], timeout=0.3).limit == "timeout"
    assert [is_there(session, f"sleep {n}") for n in (97, 98, 99)] == [False, True, False]
    assert session.run("x").value == 41


@pytest.mark.parametrize(
    "loop",
    [
        "subprocess.Popen(['sh', '-c', 'while :; do sleep 0.05 || touch hit; done'])",
        "def loop():\n    while True: subprocess.call(['sleep', '0.05']) and open('hit', 'w')\n"
        "threading.Thread(target=loop, daemon=True).start()",
    ],
    ids=["process", "thread"],
)
def test_a_timeout_spares_the_children_of_an_earlier_calls_loop(session, loop):
    session.run(f"import os, subprocess, threading, time\n{loop}").check()
    for _ in range(3):
        assert session.run("time.sleep(9)", timeout=0.2).limit == "timeout"
    assert not session.run("time.sleep(0.1); os.path.exists('hit')").check().value


def test_a_timeout_interrupts_a_call_whose_reader_is_behind(session):
    until = time.monotonic() + 2

    def dawdle(*_):
        time.sleep(max(0, until - time.monotonic()))

    flood = "import sys\nwhile True: print('y' * 1000, file=sys.stderr)"
    assert session.run(flood, timeout=0.5, on_output=dawdle).limit == "timeout"
    assert session.run("x").value == 41


def test_the_memory_limit_ends_the_process_that_passed_it_and_no_other(home):
    with home.session(memory="96MiB") as session:
        session.run("x = 41")
        session.exec(["sh", "-c", "sleep 99 &"]).check()
        assert session.exec(["tail", "/dev/zero"]).limit == "memory"
        assert session.run("x").value == 41
        assert session.run(HOG).limit == "memory"
        result = session.run("'x' in globals()")
        assert result.value is False and "memory limit" in result.stderr
        assert is_there(session, "sleep 99")


def test_a_child_that_passes_the_memory_limit_between_calls_costs_no_variables(home):
    with home.session(memory="96MiB") as session:
        hog = "until [ -e go ]; do sleep 0.01; done; tail /dev/zero"
        session.run(f"import subprocess; child = subprocess.Popen(['sh', '-c', {hog!r}])").check()
        session.files.write("go", "")
        wait_until(lambda: "memory limit" in session.exec(["true"]).stderr)
        assert session.run("child.wait()").value == -signal.SIGKILL


def test_pipes_that_outlive_their_calls_leave_the_worker_its_descriptors(project):
    code = """
import resource, supervise
resource.setrlimit(resource.RLIMIT_NOFILE, (512, 512))
with supervise.open() as home, home.session() as one, home.session() as other:
    for session in [one, other] * 115: session.run('import os; os.dup(1), os.dup(2)').check()
    print(home.run('1').value)
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=project.path, capture_output=True)
    assert (done.stdout, done.stderr) == (b"1\n", b"")


def test_a_fork_loop_in_a_session_is_ended_and_the_session_goes_on(home):
    with home.session(processes=30) as session:
        session.run("x = 41")
        bomb = session.exec(["bash", "-c", "f() { f | f & }; f; sleep 9"], timeout=20)
        assert bomb.limit == "processes"
        assert not is_there(session, "bash") and session.run("x").value == 41


def test_cpu_time_counts_descendants_and_not_waiting(home, session):
    spin = f"import subprocess; subprocess.run(['python', '-c', {SPIN.format(0.3)!r}])"
    for place in (home, session):
        assert 0.28 < place.run(spin).cpu_time < 1
        assert 0.28 < place.exec(["python", "-c", SPIN.format(0.3)]).cpu_time < 1
        assert place.run("import time; time.sleep(0.3)").cpu_time < 0.1


def test_the_cpu_limit(home, session):
    orphan = "(while :; do :; done &); sleep 60"
    for place in (home, session):
        for result in (
            place.run("while True: pass", cpu_time="200ms"),
            place.exec(["sh", "-c", orphan], cpu_time=0.2),
        ):
            assert result.limit == "cpu" and result.cpu_time >= 0.2
        assert place.run("import time; time.sleep(0.4)", cpu_time=0.2).ok
    assert session.run("x").value == 41
    with pytest.raises(supervise.RunError, match="cpu_time="):
        result.check()


def test_the_output_limit_ends_the_program(home, session):
    for place in (home, session):
        heard = []
        result = place.exec(
            ["yes"], output_limit="1KiB", on_output=lambda _, t, h=heard: h.append(t)
        )
        assert (result.limit, result.truncated) == ("output", True)
        assert result.stdout == "".join(heard) == "y\n" * 512
        assert place.run("print('x' * 1023)", output_limit=1024).ok
        assert place.run("print('x' * 1024)", output_limit=1024).limit == "output"
    assert session.run("x").value == 41


def test_the_new_limits_in_the_config_and_on_the_command_line(project):
    project.write_config('[sandbox]\ncpu_time = "200ms"\noutput_limit = 10')
    done = project.cli("run", "-c", "while True: pass")
    assert done.returncode == 137 and "--cpu-time" in done.stderr
    done = project.cli("run", "--cpu-time", "none", "-c", f"{SPIN.format(0.4)}\nprint('a' * 99)")
    assert (done.returncode, done.stdout) == (137, "a" * 10) and "--output-limit" in done.stderr


def test_peak_memory_is_that_of_the_work_alone(home, session):
    spike = "len(b'x' * (80 << 20))"
    for place in (home, session):
        assert 80 << 20 < place.run(spike).peak_memory < 130 << 20
        assert 80 << 20 < place.exec(["python", "-c", spike]).peak_memory < 130 << 20
    session.write("large", bytes(80 << 20))
    assert 0 < session.run("import time; time.sleep(0.02)").peak_memory < 50 << 20
    assert 0 < session.exec(["true"]).peak_memory < 50 << 20


def test_output_comes_as_bytes_too(home):
    result = home.run("import os; os.write(1, b'\\xff\\0'); os.write(2, b'\\xfe')")
    assert (result.stdout_bytes, result.stderr_bytes) == (b"\xff\0", b"\xfe")
    assert result.stdout == "\ufffd\0"


def test_large_results_arrive_whole(home):
    code = "import os; b = os.urandom(9 << 20); open('f', 'wb').write(b); print(b.hex()); b"
    result = home.run(code, outputs=["f"], max_output="32MiB")
    assert result.value == result.files["f"] == bytes.fromhex(result.stdout)


def test_output_is_not_lost_behind_a_large_environment(home):
    env = {f"A{n}": "x" * 50_000 for n in range(20)}
    assert [home.run("print('hi')", env=env).stdout for _ in range(20)] == ["hi\n"] * 20
    with home.session(env=env) as session:
        assert session.run("print('hi')").stdout == session.exec(["echo", "hi"]).stdout == "hi\n"


@pytest.mark.parametrize(
    "code",
    [
        "sys.stdout.reconfigure(encoding='utf-8')",
        "sys.stderr.reconfigure(errors='replace')",
        "sys.stdin.reconfigure(encoding='utf-8')",
        "wrapper = io.TextIOWrapper(sys.stdout.buffer)",
        "open(0).read()",
        "sys.stdout.detach(); None",
        "os.close(0); os.close(1); os.close(2)",
        "assert not sys.stdout.seekable() and sys.stdin.name == '<stdin>'",
    ],
)
def test_the_standard_streams_are_an_ordinary_processs(home, session, code):
    for place in (home, session):
        place.run(f"import io, os, sys; {code}").check()
    result = session.run("print(input()); x", stdin="typed\n")
    assert (result.stdout, result.value) == ("typed\n", 41)


def test_what_a_thread_prints_between_calls_comes_with_the_next(session):
    late = "lambda: (print('late' * 50_000), open('done', 'w'))"
    assert session.run(f"import threading; threading.Timer(0.1, {late}).start()").stdout == ""
    session.exec(["sh", "-c", "until [ -e done ]; do sleep 0.01; done"]).check()
    assert session.run("print('own')").stdout == "late" * 50_000 + "\nown\n"


def test_a_session_that_has_leaked_its_descriptors_goes_on(session):
    leak = "kept = []\nwhile True: kept.append(open('/dev/null'))"
    assert "Too many open files" in session.run(leak).error.message
    assert session.run("print(len(kept) > 500)").stdout == "True\n"
    assert session.run("del kept; x").value == 41


def test_a_session_whose_folder_was_deleted_goes_on(session):
    session.run("import os; os.mkdir('gone'); os.chdir('gone'); os.rmdir('../gone')").check()
    assert session.exec(["pwd"]).stdout == "/workspace\n"
    assert session.run("os.getcwd()", cwd="/tmp").check().value == "/tmp"


def test_a_program_can_lead_a_session_or_a_group(home, session):
    assert home.run("import os; os.setsid(); os.getsid(0) == os.getpid()").value
    assert session.run("import os; os.setpgrp(); os.getpgrp() == os.getpid()").value


@pytest.mark.skipif(not os.path.exists("/proc/self/autogroup"), reason="the kernel has none")
def test_the_scheduler_counts_no_jail_with_another_or_with_its_worker(home, session):
    command = ["cat", "/proc/self/autogroup", "/proc/1/autogroup"]  # init is in the worker's
    results = [home.exec(command), home.exec(command), session.exec(command)]
    results.append(session.run(f"import subprocess; subprocess.run({command})"))
    groups = [result.check().stdout.splitlines() for result in results]
    own = {each[0] for each in groups}
    assert len(own) == 4 and own.isdisjoint(each[1] for each in groups)


HOSTILE = {
    "signals": "import os\nwhile True: os.system('kill -STOP 1; kill -WINCH -1 0')",
    "flood": "import os\nwhile True: os.write(1, bytes(1 << 20))",
    "reports": "import os\nwhile True: os.write(51, bytes(1 << 16))",
    "closed pipes": "import os, time; os.closerange(0, 999); time.sleep(99)",
    "stopped": "import os; os.kill(os.getpid(), 19)",
    "forks": "import os\nwhile True: os.fork() or os._exit(0); os.wait()",
    "files": "for n in range(10**9): open(f'/tmp/{n}', 'w').close()",
}


@pytest.mark.parametrize("code", HOSTILE.values(), ids=HOSTILE)
def test_a_hostile_jail_ends_and_stalls_nobody_on_its_worker(project, code):
    home = project.open_with_one_worker()
    results = []
    with home.session() as neighbour:
        hostile = threading.Thread(target=lambda: results.append(home.run(code, timeout=1)))
        hostile.start()
        calls = 0
        while hostile.is_alive():
            calls += neighbour.run("1", timeout=5).check().value
        assert calls > 10 and results[0].limit == "timeout"
    assert len(named(project.supervisor_pid(), "sv-worker")) == 1


def test_a_program_cannot_hand_its_worker_a_descriptor(home):
    code = "import socket; socket.send_fds(socket.socket(fileno=50), [b'x'], [1])"
    assert home.run(code).error.type == "BrokenPipeError"


def test_a_jail_cannot_lower_its_workers_share_of_the_processors(home):
    assert "Read-only" in home.run("open('/proc/self/comm', 'w')").error.message


def test_a_killed_spare_is_not_used(project):
    home = project.open()
    for _ in range(2):
        home.run("1")
    spares = wait_until(
        lambda: len(found := named(project.supervisor_pid(), "python")) > 4 and found
    )
    for spare in spares[1:]:
        spare.kill()
    wait_until(lambda: not named(project.supervisor_pid(), "sv-init"))
    assert [home.run("1", timeout=5).value for _ in range(6)] == [1] * 6


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is one processor")
def test_a_second_worker_joins_when_the_first_is_busy(project):
    home = project.open()
    job = home.spawn(["sleep", "99"])
    home.run("1")
    wait_until(lambda: len(named(project.supervisor_pid(), "sv-template")) == 2)
    job.kill()


def test_a_dead_worker_ends_its_jails_and_is_replaced(project):
    home = project.open()
    sessions = [home.session() for _ in range(2)]
    (worker,) = named(project.supervisor_pid(), "sv-worker")
    jailed = worker.children(recursive=True)
    worker.kill()
    assert_gone(jailed)
    for session in sessions:
        with pytest.raises(supervise.JailError, match=r"worker .* was killed"):
            session.run("1")
    wait_until(lambda: named(project.supervisor_pid(), "sv-worker"))
    assert home.run("1").value == 1


def test_a_reload_leaves_no_spare_of_the_old_config(project):
    home = project.open()
    sessions = [home.session() for _ in range(2)]
    for _ in range(3):
        assert project.cli("reload").returncode == 0
        sessions.append(home.session())
    wait_until(lambda: len(named(project.supervisor_pid(), "sv-init")) == len(sessions) + 4)
    assert all(session.run("1").ok for session in sessions)


def jails_held(project):
    return json.loads(project.cli("status", "--json").stdout)["jails"]


def test_a_session_in_which_nothing_runs_holds_no_place_and_no_room(project):
    home = project.open(config={"sandbox": {"max_jails": 1}})
    home.rooms.create("r")
    home.rooms.fork("r", "f")
    home.run("open('a', 'w').write('merged')", room="f").check()
    with home.session(room="r", memory="64MiB") as session:
        assert session.run(HOG).limit == "memory"
        home.rooms.merge("f")
        assert home.run("1").ok
        assert session.run("open('a').read()").value == "merged"
        assert jails_held(project) == 1
        session.run("import os; os._exit(0)")
        home.rooms.discard("f")
        home.rooms.delete("r")
        home.rooms.create("r")
        with pytest.raises(supervise.JailError, match="room was deleted"):
            session.run("1")
    assert jails_held(project) == 0


@pytest.mark.parametrize("memory", ["16MiB", "200MiB"])
def test_an_ended_session_gives_back_its_place_before_it_is_closed(project, memory):
    home = project.open(config={"sandbox": {"max_jails": 1}})
    with home.session(memory=memory) as session:
        with contextlib.suppress(supervise.JailError):
            session.exec(["sh", "-c", "cat /dev/zero > big"])
        with pytest.raises(supervise.JailError, match="memory"):
            session.exec(["true"])
        assert not session.alive and home.run("1").ok


def test_without_a_cgroup_a_session_outlives_files_that_nearly_fill_it(project):
    home = project.open(config={"sandbox": {"hard_limits": False}})
    with home.session(memory="32MiB") as session:
        script = "fallocate -l 29300K big; dd if=/dev/zero bs=3600K count=1 | sleep 9"
        assert session.exec(["sh", "-c", script]).limit == "memory"
        # A sample that meets a command as it starts also counts the launcher.
        wait_until(lambda: session.exec(["rm", "-f", "big"]).ok)


def test_a_stopped_clients_run_gives_back_its_place_when_it_times_out(project):
    project.open()
    client = project.popen("run", "--timeout", "0.5", "-c", "while True: print('y' * 999)")
    client.stdout.read(1)
    client.send_signal(signal.SIGSTOP)
    wait_until(lambda: jails_held(project) == 0)


@pytest.mark.parametrize("machine", [platform.machine(), "another"])
def test_init_sleeps_until_it_is_killed(tmp_path, machine):
    path = tmp_path / "init"
    path.write_bytes(init.program(machine))
    path.chmod(0o755)
    with subprocess.Popen([path]) as process:
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.2)
        process.kill()


def test_orphans_are_reaped(home):
    orphans = "for n in 1 2 3; do (true &); done; sleep 0.1; ps -eo stat="
    assert "Z" not in home.exec(["sh", "-c", orphans]).check().stdout
