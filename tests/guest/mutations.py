"""The protections of cgroups and of older kernels, in the form of tests/mutations.py."""

from supervise_sandbox.mounts.layers import tmpfs_keeps_marks
from support.guest import IN_GUEST

MUTATIONS = {
    "supervise_sandbox/mounts/copies.py": [
        (" | os.O_NOFOLLOW", "", "link_that_was_swapped_in"),
        (" & _KEPT_BITS", " & 0o7777", "drops_setuid_bits"),
        ("if depth < 0:", "if False:", "too_deep_to_copy"),
    ],
}
if IN_GUEST:
    MUTATIONS["supervise_sandbox/worker/cgroups.py"] = [
        ('"memory.max", limits.memory)', '"memory.max", 2 * limits.memory)', "20_times_in_20"),
        ("CEILING = 9 / 8", "CEILING = 9", "whose_worker_does_not"),
        ('self._write("memory.swap.max", 0)', "pass", "swap_is_no_way"),
        ('self._write("pids.max", tasks)', "pass", "share_one_limit_on_processes"),
        ("if limits.cpus != math.inf and", "if False and", "no_more_than_its_cpus"),
    ]
    MUTATIONS["supervise/jails/delegation.py"] = [
        ("return os.geteuid() != 0 and folder", "return folder", "root_is_no_delegation"),
        ("for cap in _CAPS:", "for cap in ():", "out_of_a_unit_with_a_cap"),
    ]
    if not tmpfs_keeps_marks():
        MUTATIONS["supervise_sandbox/worker/single_run.py"] = [
            ("self.jail.watch.size_of_files() > MIB", "False", "count_where_they_are_copied"),
        ]
if not tmpfs_keeps_marks():  # elsewhere an image's changes lie on the jail's tmpfs
    MUTATIONS["supervise_sandbox/worker/jail.py"] = [
        ("if spec.root and spec.root.throwaway:", "if False:", "count_against_its_disk"),
        ("past, [device])", "past)", "count_against_its_disk"),
    ]
