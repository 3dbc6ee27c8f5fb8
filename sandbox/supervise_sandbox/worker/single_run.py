"""A jail for one piece of work. Its first process does it, and the jail ends with that process."""

import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from supervise_sandbox.failure import SetupError
from supervise_sandbox.protocol import frames
from supervise_sandbox.protocol.limits import MIB
from supervise_sandbox.protocol.spec import JailSpec, Limit
from supervise_sandbox.worker import marks
from supervise_sandbox.worker.census import Sample
from supervise_sandbox.worker.interpreter import LOCKDOWN_ANSWERS, Interpreter
from supervise_sandbox.worker.links import Request
from supervise_sandbox.worker.process import Process
from supervise_sandbox.worker.runner import Runner, require_done
from supervise_sandbox.worker.states import JailState
from supervise_sandbox.worker.watch import TOO_SHORT_TO_MEASURE, ExactMeter

if TYPE_CHECKING:
    from supervise_sandbox.worker.jail import Jail

_LOOKS = 3


class SingleRun(Runner):
    def __init__(self, jail: "Jail", spec: JailSpec) -> None:
        super().__init__(jail, spec)
        self._process: Process | None = None
        self._confined = self._known_empty = False
        self._has_uncharged_files = False
        """The launcher wrote them or the worker copied them, and neither is in a run's cgroup."""

    @property
    def has_started(self) -> bool:
        return self._process is not None

    def begin(self, process: Process) -> None:
        process.begin(write_files=_needs_launcher(process))

    def start(self, process: Process) -> None:
        program, order = self.jail.program, process.order
        terminal = self.open_terminal(process) if order.terminal else None
        if order.terminal and not terminal:
            return
        self._process = process
        program.expected = LOCKDOWN_ANSWERS
        if cgroup := self.jail.enclosure.cgroup:
            process.meter = ExactMeter(order.limits, cgroup)
            self._has_uncharged_files |= self.jail.watch.size_of_files() > MIB
        self.jail.watch.meters[marks.NONE] = process.meter
        process.meter.start(program.pid)
        process.meter.evidence.inherit(self.jail.resident_when_spare, order.kind == "command")
        files = b"" if _needs_launcher(process) else order.files
        program.sender.send(frames.CONFINE, 0, self.confinement(files, order.kind == "command"))
        if terminal:
            program.sender.send(frames.WORK, 0, order.work, [terminal.theirs])
            process.started(program.pid, terminal, terminal.outputs)
        else:
            program.sender.send(frames.WORK, order.one_stream, order.work)
            process.started(program.pid, self.jail.stdin, program.outputs)

    def interrupt(self, process: Process) -> None:
        if self.jail.state is JailState.OPEN:
            self.jail.watch.signal_all(process.stop_signal)

    def interpreter_of(self, process: Process) -> Interpreter:
        return self.jail.program

    def kill_leftovers(self, process: int) -> None:
        self.end(None)

    def kill(self, process: Process) -> None:
        self.end(None)

    def ask_launcher(self, request: Request) -> None:
        self._has_uncharged_files |= request.kind == frames.ERRAND or len(request.payload) > MIB
        super().ask_launcher(request)

    def enforce(self, limit: Limit, sample: Sample) -> None:
        cgroup = self.jail.enclosure.cgroup
        is_held = cgroup and cgroup.tree.has_swap and not self._has_uncharged_files
        if not (is_held and limit == "memory"):  # or the same work would pass only at times
            self.end(limit)

    def settle(self, process: Process, then: Callable[[], None]) -> None:
        if (cgroup := self.jail.enclosure.cgroup) and cgroup.kills():
            process.limit = process.limit or "memory"
        is_open = self.jail.state is JailState.OPEN
        if is_open and self.jail.watch.size_of_files() > self.spec.limits.memory:
            process.meter.passed_memory = True
        if process.exit_code and is_open:
            self.jail.watch.look(lambda _: self.jail.empty(then), failed=True)
        else:
            self.jail.empty(then, self._known_empty)

    def remove(self, process: Process) -> None:
        super().remove(process)
        self.end(None)

    def on_frame(self, kind: int, number: int, payload: bytes) -> None:
        process, program = self._process, self.jail.program
        assert process
        if kind == frames.REPORT:
            process.report = payload
            # It waits, since the threads or files that it failed over will go when it exits.
            if number and self.jail.state is JailState.OPEN:
                self.jail.watch.look(lambda _: program.sender.close(), failed=True)
            elif number:
                program.sender.close()
            elif self._has_succeeded(process):
                process.meter.note_peak(self.jail.resident_when_spare)
                process.exited(0)
        # The rest was sent before any untrusted code ran, which is why it can be believed.
        elif kind == frames.REFUSED:
            process.refuse(kind, number, payload)
        else:
            require_done(kind, number, payload)
            self._confined = True
            program.expect_work(process, (frames.REPORT,))

    def _has_succeeded(self, process: Process) -> bool:
        """Its report is only the cue to look. The answer is the kernel's.

        Looking shortens the wait but adds work, so it is for idle times. And it is for short runs:
        /proc can keep us waiting while a process frees its memory.
        """
        brief = time.monotonic() - process.meter.began < TOO_SHORT_TO_MEASURE
        if brief and self.jail.state is JailState.OPEN and self.jail.site.is_idle:
            for _ in range(_LOOKS):
                if self.jail.watch.is_exiting_alone(process.pid):
                    self._known_empty = True
                    break
                os.sched_yield()
        return self._known_empty

    def on_exit(self, exit_code: int, cpu_time: float, peak: int, faults: int) -> None:
        process = self._process
        if not (self._confined or self.is_ending() or (process and process.was_stopped)):
            raise SetupError(f"the jail's program died before its work, with status {exit_code}")
        if process:
            process.meter.note_exit(cpu_time, peak, faults)
            process.exited(exit_code)


def _needs_launcher(process: Process) -> bool:
    """Large files would count twice against the program, and it may not live to read outputs."""
    order = process.order
    return len(order.files) > MIB or bool(order.outputs) or order.kind == "files"
