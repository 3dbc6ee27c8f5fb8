MUTATIONS = {
    "supervise_sandbox/worker/peaks.py": [
        ("if counted <= self._limit or", "if True or", "brief_step_past_the_memory"),
        ("if touched <= self._limit <=", "if False and 0 <=", "mapped_file_is_not_taken"),
        ("return was_near or", "return True or", "mapped_file_is_not_taken"),
    ],
    "supervise_sandbox/worker/single_run.py": [
        ("process.meter.passed_memory = True", "pass", "files_are_no_way_past"),
    ],
    "supervise_sandbox/worker/storage.py": [
        ("is_past = total > self._allowed", "is_past = False", "however_quick_the_work"),
        ("entry.stat(follow_symlinks=False)", "entry.stat()", "take_no_storage"),
    ],
    "supervise/jails/pools.py": [
        ("if wanted and not found.folder:", "if False:", "hard_limits_are_refused"),
    ],
}
