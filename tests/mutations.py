"""Take each protection out of a copy of the source, and show that its test then fails.

    uv run python tests/mutations.py [WORD]     # those of the folder WORD, or with it in their test

Each test runs in PID and network namespaces of its own. Two of the protections apply only to
root, and are left out for another user. Those of cgroups and older kernels need the guest:

    tests/guest/run --as root --shell 'python tests/mutations.py guest'
"""

import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from support.guest import IN_GUEST

CHECKOUT = Path(__file__).parents[1]
ROOTS = {"supervise": "supervisor", "supervise_sandbox": "sandbox", "supervise_secrets": "secrets"}
ONLY_AS_ROOT = ("never_host_root", "keeps_files_as_the_users_own")

# The file; then the text, what replaces it, and the test that must notice.
MUTATIONS = {
    "supervise_sandbox/failure.py": [
        ("if isinstance(error, OSError):", "if False:", "nothing_runs_where_a_layer"),
    ],
    "supervise_sandbox/mounter.py": [
        ("users.give_up_root(self._range_from)", "users.enter_user_namespace()", "never_host_root"),
        ("calls.prctl(calls.PR_SET_PDEATHSIG, signal.SIGKILL)", "pass", "a_worker_is_stuck"),
    ],
    "supervise_sandbox/kernel/calls.py": [
        (" | CLONE_NEWIPC", "", "namespaces_of_its_own"),
        (" | CLONE_NEWCGROUP", "", "namespaces_of_its_own"),
        ("_named_prctl(PR_CAPBSET_DROP,", "_named_prctl(23,", "no_capabilities_and_can_gain_none"),
    ],
    "supervise_sandbox/worker/main.py": [
        ("calls.pass_on_capabilities(_HARMLESS)", "pass", "init_keeps_no_capability"),
        ("pass_on_capabilities(_HARMLESS)", "pass_on_capabilities()", "slow_down_or_stop_its_init"),
    ],
    "supervise_sandbox/template/descriptors.py": [
        ("calls.close_range(3, _ABOVE_ALL - 1)", "pass", "no_descriptor_environment_or_terminal"),
    ],
    "supervise_sandbox/template/lockdown.py": [
        ("    os.setsid()", "    pass", "no_descriptor_environment_or_terminal"),
        ("landlock.enforce(ruleset)", "pass", "landlock_keeps_signals_inside"),
        ("calls.install_filter(against_mode)", "pass", "no_setuid_file"),
        ("NOFILE)[0] // 2", "NOFILE)[0]", "descriptors_that_its_worker_may_send"),
        ("calls.MS_RDONLY | ", "", "lower_its_workers_share"),
    ],
    "supervise_sandbox/template/launcher.py": [
        ("calls.prctl(calls.PR_SET_DUMPABLE, 0)", "pass", "launcher_is_locked_down"),
    ],
    "supervise_sandbox/worker/runner.py": [
        ("limits.processes + 1", "99_999", "kernel_enforces_the_process_limit"),
    ],
    "supervise_sandbox/kernel/seccomp.py": [
        ("lib.ERRNO(errno.ENOSYS), _allowlist(lib, ids)", "lib.ALLOW, ()", "filter_answers_enosys"),
        ('lib.ERRNO(errno.EINVAL), "splice"', 'allow, "splice"', "pipe_of_its_workers_locked"),
        (" | _CLONE_PARENT", "", "pass_for_the_workers_own"),
        ("ACT_BADARCH, lib.KILL_PROCESS", "ACT_BADARCH, lib.ALLOW", "another_architecture"),
        ("0, (_INIT,), False", "0, (2,), False", "stop_its_init"),
        ('lib.ERRNO(0), "prlimit64"', 'lib.ALLOW, "prlimit64"', "descendants_however_they_hid"),
    ],
    "supervise_sandbox/kernel/landlock.py": [
        ("_RESOLVE_UNIX if abi >= 9", "0 if abi >= 9", "landlock_closes_sockets"),
    ],
    "supervise_sandbox/mounts/assembly.py": [
        ("0 if bind.writable else calls.MOUNT_ATTR_RDONLY", "0", "interpreter_are_read_only"),
        ("self._as_root and bind.owned", "False", "keeps_files_as_the_users_own"),
    ],
    "supervise_sandbox/mounts/private.py": [
        ("if os.path.islink(path):", "if False:", "symlink_cannot_steer_a_mount"),
    ],
    "supervise_sandbox/worker/interpreter.py": [
        ("requests.shutdown(_socket.SHUT_RD)", "pass", "hand_its_worker_a_descriptor"),
        ("frames.SURROUNDINGS else ()", "frames.SURROUNDINGS else (kind,)", "flood_of_reports"),
        ("return kind in self.expected and ", "return ", "forge_its"),
        (" and size <= _LARGEST.get(kind, size)", "", "endless_report"),
    ],
    "supervise_sandbox/worker/watch.py": [
        ("if group.steady:", "if False:", "nobody_waits_for_count"),
    ],
    "supervise_sandbox/worker/census.py": [
        (" or not int(fields[6]) & _PF_EXITING", "", "not_over_while_anything"),
        ("(fields[17], fields[49])", "(b'1', fields[49])", "not_over_while_anything"),
    ],
    "supervise_sandbox/worker/single_run.py": [
        ("report = payload", "report = payload; process.exited(0)", "not_over_while_anything"),
    ],
    "supervise_sandbox/files/paths.py": [
        ("os.O_DIRECTORY | os.O_NOFOLLOW", "os.O_DIRECTORY", "saved_without_following_a_symlink"),
        ('f"{real}/".startswith("/proc/")', "False", "never_leads_to_the_workers_own_files"),
    ],
    "supervise_sandbox/files/writing.py": [
        ("_PERMISSIONS = 0o777", "_PERMISSIONS = 0o7777", "copy_has_the_mode_of_its_source"),
    ],
    "supervise_sandbox/files/collecting.py": [
        (" and _is_read_only(folder)", "", "among_the_outputs_are_never_followed"),
    ],
    "supervise/cli/saving.py": [
        (" if p not in unasked", "", "hidden_entries_that_the_host_obeys"),
    ],
    "supervise_sandbox/protocol/values.py": [
        ("if depth >= MAX_VALUE_DEPTH or tag", "if tag", "forged_nesting"),
    ],
    "supervise/jails/mounter.py": [
        ("env=fixed_environment()", "env=os.environ", "no_descriptor_environment_or_terminal"),
    ],
    "supervise/jails/view.py": [
        ('_SYSTEM = ("/usr",', '_SYSTEM = ("/usr", "/var/log",', "sees_none_of_the_users_files"),
    ],
    "supervise/jails/protection.py": [
        (" or _hard_link(path, guarded)", "", "config_through_a_hard_link"),
        ("if entry.path in hidden:", "if False:", "mounting_the_project_leaves_out"),
        ("if reason := _conflict(source,", "if reason := False and (source,", "anything_protected"),
        ("if reason:", "if False:", "output_cannot_replace_the_config"),
    ],
    "supervise/server/connections.py": [
        ("elif not _is_own_user(", "elif not bool(", "deeper_pid_namespace"),
    ],
    "supervise/server/supervisor.py": [
        ("if hello.origin and not self.status.started:", "if False:", "client_with_other_secrets"),
        ("self._reserve.fill()", "pass", "room_can_be_deleted"),
        (
            "self._reserve.run(Purpose.RECOVERING, lambda: open_database(layout.database))",
            "open_database(layout.database)",
            "must_first_start",
        ),
    ],
    "supervise/base/handles.py": [
        ("os.O_PATH | os.O_NOFOLLOW", "os.O_PATH", "test_trees"),
    ],
    "supervise/jails/jail.py": [
        ("self._guard.refuse(", "(", "job_that_carries_a_secret"),
        ("self._guard.hide(answer)", "answer", "hidden_in_its_rooms_history"),
    ],
    "supervise/jails/process.py": [
        ('self._stdin.refuse(data, "stdin")', "data", "across_two_reads_of_stdin"),
    ],
    "supervise_secrets/policy/access.py": [
        ("return name in self.granted and _covers", "return _covers", "was_not_granted"),
        ("and _covers(self.rules.origins.get(name, ()), target)", "", "violation_is_refused"),
    ],
    "supervise_secrets/broker/routes.py": [
        ("if checked and not all(", "if checked and not any(", "one_private_answer"),
        (
            "    return context",
            "    context.check_hostname = False; context.verify_mode = 0; return context",
            "certificate_does_not_verify",
        ),
    ],
    "supervise_secrets/broker/exchange.py": [
        ("jail.state.scrubber if guarded else None", "None", "without_the_grant_is_scrubbed"),
    ],
    "supervise/server/operations.py": [
        ("if guard.find(arguments) and not", "if False and not", "key_in_any_request"),
        (
            "told.args = (self._network.guard.hide(str(told)),)",
            "pass",
            "key_that_an_error_quotes",
        ),
    ],
    "supervise/server/main.py": [
        ("FORMATTER.guard = supervisor.network.guard", "pass", "hidden_in_the_supervisors_log"),
    ],
    "supervise/features/experiments/definition.py": [
        ("self._guard.refuse_file(", "(", "key_in_a_bundle"),
        ("self._guard.refuse(name, ", "(name, ", "key_in_a_bundle"),
        ("guard.refuse(relative, ", "(relative, ", "key_in_a_bundle"),
        ("guard.refuse(line, ", "(line, ", "key_in_a_bundle"),
        ("guard.refuse(msgspec", "(msgspec", "key_in_a_bundle"),
    ],
    "supervise/features/experiments/runner.py": [
        ("guard.hide(record)", "record", "key_that_a_candidate_finds"),
    ],
    "supervise/features/experiments/cell.py": [
        ("self._guard.hide(output)", "output", "key_that_a_candidate_finds"),
    ],
    "supervise/features/experiments/operations.py": [
        ("if guard.find(batch) else", "if False else", "key_declared_later"),
    ],
    "supervise/features/agents/core.py": [
        ("guard.find(path) or ", "", "name_of_an_agents_file"),
    ],
    "supervise/features/workers/keeper.py": [
        ("data = guarded[stream].hide(data)", "pass", "worker_or_a_schedule_prints"),
    ],
    "supervise/features/schedules/jobs.py": [
        ("guarded[stream].hide(data)", "data", "worker_or_a_schedule_prints"),
    ],
    "supervise/network/audit.py": [
        ("await self._in_thread(tally.catch_up)", "pass", "whole_table_on_the_loop"),
        ("await self._in_thread(read)", "read(self._db)", "whole_table_on_the_loop"),
    ],
    "supervise/features/rooms/git/combining.py": [
        ('and not {b"", b".", b".."}.intersection(parts)', "", "cannot_be_combined"),
    ],
    "supervise/features/rooms/git/ignoring.py": [
        ("if votes[path] == sum(path in side for side in snapshots)", "", "cannot_hide_a_change"),
    ],
    "supervise/features/rooms/git/jailed.py": [
        (" - tracked", "", "tracked_file_conflicts"),
    ],
    "supervise/features/rooms/comparing.py": [
        ("sifted.left_out.total(),", "0,", "cannot_hide_a_change"),
        (
            "await in_thread(stage, parent.staging, objects, ours, plan.merged)",
            "pass",
            "merge_that_does_not_fit",
        ),
    ],
    "supervise/features/rooms/unreached.py": [
        (
            "if is_disk_full(error) and room.objects.exists():",
            "if False:",
            "fork_that_does_not_fit",
        ),
    ],
    "supervise/features/rooms/history.py": [
        (
            "except (sqlite3.Error, HomeError) as error:",
            "except () as error:",
            "room_can_be_deleted",
        ),
    ],
}
# A subject can keep a table of its own beside its tests.
SUBJECTS = {
    path.parent.name: runpy.run_path(str(path))["MUTATIONS"]
    for path in sorted(Path(__file__).parent.glob("*/mutations.py"))
}
for table in SUBJECTS.values():
    for name, mutations in table.items():
        MUTATIONS.setdefault(name, []).extend(mutations)


def source_of(name, tree=CHECKOUT):
    return tree / ROOTS[name.partition("/")[0]] / name


def outcome(tree, test):
    """pytest's exit status: 0 for passed, 1 for failed."""
    files = [str(p) for p in (tree / "tests").rglob("test_*.py") if test in p.stem + p.read_text()]
    as_user = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
    isolated = ["unshare", *as_user, "--pid", "--net", "--fork", "--kill-child", "--mount-proc"]
    script = 'ip link set lo up && setpriv --ambient-caps -all "$@"; exit $?'
    pytest = [sys.executable, "-m", "pytest", "-qx", "-n0", "-m", "", "-k", test, *files]
    path = os.pathsep.join(str(tree / root) for root in ROOTS.values())
    # The guest has no network, and its systemd must know the processes that it is asked about.
    return subprocess.run(
        pytest if IN_GUEST else [*isolated, "sh", "-c", script, "sh", *pytest],
        cwd=tree,
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
    ).returncode


def main(word=""):
    table, word = (SUBJECTS[word], "") if word in SUBJECTS else (MUTATIONS, word)
    unnoticed = 0
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder, "copy")
        shutil.copytree(CHECKOUT, tree, ignore=shutil.ignore_patterns(".*", "__pycache__"))
        for name, mutations in table.items():
            path = source_of(name, tree)
            original = path.read_text()
            for text, replacement, test in mutations:
                if word not in test or (os.geteuid() and test in ONLY_AS_ROOT):
                    continue
                before = outcome(tree, test)
                path.write_text(original.replace(text, replacement))
                noticed = (before, outcome(tree, test)) == (0, 1)
                path.write_text(original)
                unnoticed += not noticed
                print("noticed" if noticed else "UNNOTICED", name, text.strip(), flush=True)
    return unnoticed > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
