"""Looking at a jail often enough to hold its limits, and counting what each process uses."""

import contextlib
import errno
import math
import mmap
import os
import time
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

from supervise_sandbox.protocol.spec import Limits
from supervise_sandbox.worker import census
from supervise_sandbox.worker.census import Census, Choice, Group, Sample
from supervise_sandbox.worker.cgroups import Cgroup
from supervise_sandbox.worker.loop import Scope, Timer, cancel
from supervise_sandbox.worker.peaks import Evidence
from supervise_sandbox.worker.shared_memory import Memfds

_FASTEST_GROWTH = 4 * 1024**3  # bytes a second; the next sample comes before the limit could
_SHORTEST_PAUSE, _LONGEST_BUSY_PAUSE, _LONGEST_PAUSE = 0.004, 0.05, 0.25
_LONGEST_REST = 20.0
_WORTH_ANOTHER_LOOK = 1.1
_SHARE_WINDOW, _SHARE_SLACK = 0.5, 0.05  # seconds; /proc counts in ticks

TOO_SHORT_TO_MEASURE = 0.005
"""Work this short cannot have used anything that a sample would show."""

T = TypeVar("T")


def cpu_clock(pid: int) -> float:
    """The seconds that one process has used, to the nanosecond. 0 once it has been reaped."""
    try:
        return time.clock_gettime(~pid << 3 | 2)
    except OSError:
        return 0


class Meter:
    """What one process has used, with its descendants."""

    def __init__(self, limits: Limits) -> None:
        self.cpu_time = 0.0
        self.peak_memory = 0
        self.memory = 0
        self.exact_above = self.began = 0.0
        self.evidence, self.passed_memory = Evidence(limits.memory), False
        self._limits = limits
        self._pid, self._before = 0, 0.0
        self._at_exit: float | None = None
        self._others = self._departed = 0.0
        self._orphans = 0.0

    def start(self, pid: int, reaped_before: float = 0, new: bool = False) -> None:
        """What a process that is not `new` has used so far was for other work."""
        self.began = time.monotonic()
        self._pid, self._before = pid, 0 if new else cpu_clock(pid) + reaped_before
        self._others = reaped_before

    def add(self, group: Group) -> None:
        if self._at_exit is not None and group.leader:  # a sample from before its exit
            return
        if group.steady:  # a process that nobody waits for takes its time with it
            self._departed += max(self._others - group.cpu, 0)
        if group.steady or group.cpu > self._others:
            self._orphans, self._others = group.orphans_cpu, group.cpu
        if group.memory is not None:
            self.exact_above = min(group.resident * _WORTH_ANOTHER_LOOK, self._limits.memory)
            self.note_peak(group.memory)
            self.evidence.see(group.memory, *group.largest)
        self.memory = group.memory or 0
        self.read_clock()

    def read_clock(self) -> None:
        if self._pid:
            own = cpu_clock(self._pid) if self._at_exit is None else self._at_exit
            self.cpu_time = max(self.cpu_time, own + self._others + self._departed - self._before)

    def note_exit(self, cpu_time: float, peak: int, faults: int) -> None:
        """With the kernel's figures for it and for the descendants that it waited for."""
        self._at_exit, self._others = cpu_time, self._orphans
        self.judge_peak(peak, faults)

    def judge_peak(self, peak: int, faults: int, held_before: int = 0) -> None:
        self.note_peak(peak)
        touched = held_before + faults * mmap.PAGESIZE
        self.passed_memory |= self.evidence.shows_excess(peak, touched)

    def note_peak(self, peak: int) -> None:
        self.peak_memory = max(self.peak_memory, peak)


class ExactMeter(Meter):
    """For a process that has a cgroup to itself. What samples and exits say is not needed."""

    def __init__(self, limits: Limits, cgroup: Cgroup) -> None:
        super().__init__(limits)
        self._cgroup, self.exact_above = cgroup, math.inf

    def start(self, pid: int, reaped_before: float = 0, new: bool = False) -> None:
        self.began, self._before = time.monotonic(), self._cgroup.cpu_time()

    def add(self, group: Group) -> None:
        self.read_clock()

    def read_clock(self) -> None:
        self.cpu_time = self._cgroup.cpu_time() - self._before
        self.peak_memory = self._cgroup.peak_memory()

    def judge_peak(self, peak: int, faults: int, held_before: int = 0) -> None:
        pass

    def note_peak(self, peak: int) -> None:
        pass


class Watch:
    def __init__(
        self,
        scope: Scope,
        folders: Sequence[int],
        limits: Limits,
        marked: bool,
        on_sample: Callable[[Sample], None],
    ) -> None:
        """`folders` are what a `Census` reads, with the jail's /proc first."""
        self._scope, self._folders, self._limits, self._marked = scope, folders, limits, marked
        self._on_sample = on_sample
        self.meters: dict[int, Meter] = {}
        """Of the processes at work, by mark."""
        self.resting = 0
        """The pid of an interpreter that is between calls."""
        self.share = math.inf
        """Of the processors, where no cgroup holds it."""
        self.is_held_back: Callable[[], bool] = lambda: False
        """Whether a cgroup finds it past its memory, of which a sample sees only a part."""
        self._share_since = time.monotonic(), 0.0
        self._rested_at: float | None = None
        self._dying: list[Choice] = []
        self._memfds = Memfds()
        self._pause = _pause_for(limits.memory)
        self._timer: Timer | None = None
        self._sampling = False
        self._rests_until, self._blind_until = 0.0, math.inf
        self.stopped = False

    def stop(self) -> None:
        """What is under way still calls back."""
        self.stopped = True
        cancel(self._timer)

    def expect_work(self) -> None:
        self._rested_at = None
        if not self._sampling:
            self._plan(min(self._pause, _LONGEST_BUSY_PAUSE))

    def is_empty(self) -> bool:
        return next(census.pids(self._folders[0]), None) is None

    def size_of_files(self) -> int:
        disk = os.fstatvfs(self._folders[1])
        return (disk.f_blocks - disk.f_bfree) * disk.f_frsize

    def is_exiting_alone(self, pid: int) -> bool:
        return census.is_exiting_alone(self._folders[0], pid)

    def threads(self, pid: int) -> list[str]:
        with contextlib.suppress(OSError):
            return [] if self.stopped else census.threads(self._folders[0], pid)
        return []

    def look(
        self,
        then: Callable[[Sample], object],
        *,
        failed: bool = False,
        exact: bool = False,
        peak_of: tuple[int, Callable[[int, int], None]] | None = None,
    ) -> None:
        """Take a sample now. After work has `failed`, it is one that would show why."""
        exact_above = {mark: meter.exact_above for mark, meter in self.meters.items()}
        limits, dying = self._limits, tuple(self._dying)
        was_past = self._is_past()

        def work(count: Census) -> tuple[Sample, tuple[int, int]]:
            def take() -> Sample:
                return count.sample(limits, None if exact or was_past else exact_above, dying)

            sample = count.sample_after_failure(take, limits) if failed else take()
            return sample, census.take_peak(peak_of[0]) if peak_of else (0, 0)

        def deliver(result: tuple[Sample, tuple[int, int]]) -> None:
            sample, peak = result
            # Only a sample taken while it was past shows who is to blame.
            if was_past and not sample.limit and self._is_past():
                sizes = {mark: group.memory or 0 for mark, group in sample.groups.items()}
                culprit = max(sizes, key=sizes.__getitem__, default=None)
                sample = sample._replace(limit="memory", culprit=culprit)
            if not self.stopped:
                self._on_sample(sample)
            if peak_of:
                peak_of[1](*peak)
            then(sample)

        self._aside(work, deliver)

    def signal_all(self, number: int) -> None:
        self._aside(lambda count: count.signal_all(number), lambda _: None)

    def signal_descendants(
        self, mark: int, number: int, leader: int, old_threads: Collection[str]
    ) -> None:
        self._aside(
            lambda c: c.signal_descendants(mark, number, leader, old_threads), lambda _: None
        )

    def kill(
        self,
        by_mark: Callable[[int], bool],
        then: Callable[[bool], object],
        with_leader: bool = True,
    ) -> None:
        """Kill the processes whose mark is chosen. `then` is told whether all are gone."""
        chosen = Choice(by_mark, with_leader)

        def finish(gone: bool) -> None:
            self._dying.remove(chosen)
            then(gone)

        self._aside(lambda count: count.kill(chosen), finish)
        self._dying.append(chosen)

    def _is_past(self) -> bool:
        return not (self.stopped or self._dying) and self.is_held_back()

    def _aside(self, work: Callable[[Census], T], then: Callable[[T], object]) -> None:
        count = Census(self._folders, self._marked, self._memfds)

        def chore() -> T:
            with contextlib.closing(count):
                return work(count)

        self._scope.aside(chore, then)

    def _plan(self, pause: float) -> None:
        if self.stopped or (self._timer and self._timer[0] <= time.monotonic() + pause):
            return
        cancel(self._timer)
        self._timer = self._scope.later(pause, self._tick)

    def _hold_share(self, used: float) -> None:
        now, (since, used_then) = time.monotonic(), self._share_since
        if now - since >= _SHARE_WINDOW and not self.stopped:
            self._share_since = now, used
            if used - used_then > self.share * (now - since) + _SHARE_SLACK:
                self._aside(Census.give_way, lambda _: None)

    def _tick(self) -> None:
        self._timer = None
        clock = cpu_clock(self.resting) if self.resting else 0
        began = time.monotonic()
        if clock == self._rested_at and began < self._rests_until:  # nothing has run since
            self._plan(self._pause)
            return

        def plan_next(sample: Sample) -> None:
            self._sampling, self._pause = False, _pause_for(self._limits.memory - sample.memory)
            at_rest = sample.steady and not self.meters and sample.processes == bool(self.resting)
            self._hold_share(sample.cpu)
            self._rests_until = began + _LONGEST_REST
            self._rested_at = clock if at_rest else None
            pause = min(self._pause, _LONGEST_BUSY_PAUSE) if self.meters else self._pause
            self._plan(max(pause, time.monotonic() - began))

        try:
            self.look(plan_next)
            self._sampling = True
        except OSError as error:
            # The worker is out of descriptors. That may pass, but no jail goes unwatched for long.
            if error.errno != errno.EMFILE or began > self._blind_until:
                raise
            self._blind_until = min(self._blind_until, began + _LONGEST_PAUSE)
            self._plan(_SHORTEST_PAUSE)
        else:
            self._blind_until = math.inf


def _pause_for(headroom: int) -> float:
    return min(max(headroom / _FASTEST_GROWTH, _SHORTEST_PAUSE), _LONGEST_PAUSE)
