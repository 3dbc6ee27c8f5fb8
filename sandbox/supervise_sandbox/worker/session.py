"""A jail whose processes come and go. Its launcher starts them all.

Commands run side by side. Python work takes turns on one interpreter, which is started when it is
first needed, and again after it has ended. What ends a process, be it a limit or an order, ends
its descendants and nothing else.
"""

import contextlib
import marshal
import os
import signal
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from supervise_sandbox.failure import SetupError
from supervise_sandbox.kernel import calls
from supervise_sandbox.protocol import frames, messages
from supervise_sandbox.protocol.limits import MIB
from supervise_sandbox.protocol.spec import JailSpec, Limit
from supervise_sandbox.worker import marks
from supervise_sandbox.worker.census import Sample
from supervise_sandbox.worker.interpreter import Interpreter
from supervise_sandbox.worker.links import Request
from supervise_sandbox.worker.process import KILLED, Process
from supervise_sandbox.worker.runner import Runner, require_done, signal_child
from supervise_sandbox.worker.states import AT_WORK, JailState, ProcessEvent, ProcessState
from supervise_sandbox.worker.streams import Outputs, Stdin
from supervise_sandbox.worker.watch import TOO_SHORT_TO_MEASURE

if TYPE_CHECKING:
    from supervise_sandbox.worker.jail import Jail

_NEW_INTERPRETER = (
    "the session's interpreter {}, so this call has a new one; its variables are gone, and "
    "its files are kept"
)
_KILLED_IN_BACKGROUND = (
    "a process that an earlier call left running was killed: the session went past its {} limit"
)
_KILLED_BY_KERNEL = "the kernel killed the largest process: the session reached its memory limit"
_PAST_STORAGE = "the session went past its {} limit, so whatever ran in it was killed"
_SMALL_REQUEST = 256 * 1024
_ROOM_FOR_A_COMMAND = 4 * MIB


class _Lasting(Interpreter):
    """A session's interpreter, and what was last seen of it."""

    family = 0
    call: Process | None = None
    inner_pid = 0
    resident = 0
    reaped_cpu = 0.0
    faults = held_before = 0
    """As its last call ended, and as this one began."""
    threads: list[str] = []
    """Those of earlier calls."""


class Session(Runner):
    def __init__(self, jail: "Jail", spec: JailSpec) -> None:
        super().__init__(jail, spec)
        self._interpreter: _Lasting | None = None
        self._loss: str | None = None
        """How the last interpreter ended, until a call has been told."""
        self._notes: dict[str, None] = {}
        self._surroundings = b""
        self._launcher_is_inside = True
        self._kills_told = self._newest_family = 0

    def ask_launcher(self, request: Request) -> None:
        """It starts processes inside the jail's cgroup, and steps out to carry large files.

        They would count twice, or have it killed. A move is slow, so it stays where it last was.
        """
        starts = request.kind in (frames.SPAWN, frames.FORK_INTERPRETER)
        carries = request.kind == frames.COLLECT or len(request.payload) > _SMALL_REQUEST
        cgroup = self.jail.enclosure.cgroup
        if cgroup and (starts or carries) and starts != self._launcher_is_inside:
            self._launcher_is_inside = starts
            door = self.scope.own(cgroup.entrance() if starts else cgroup.exit())
            self.launcher().ask(Request(frames.MOVE, b"", self.scope, require_done, [door]))
        super().ask_launcher(request)

    def begin(self, process: Process) -> None:
        process.kills_before = self._kills()
        process.begin(write_files=bool(process.order.files) or process.order.kind == "files")

    def start(self, process: Process) -> None:
        if process.order.kind == "command":
            self._spawn(process)
        elif process.order.kind == "restart":
            self._restart(process)
        elif self._interpreter:
            self._call(self._interpreter, process)
        else:
            self._start_interpreter(process)

    def interrupt(self, process: Process) -> None:
        interpreter = self.interpreter_of(process)
        if interpreter:
            interpreter.sender.send(frames.INTERRUPT, 0, b"")
            with contextlib.suppress(ProcessLookupError):
                calls.signal_main_thread(process.pid, process.stop_signal)
        else:
            signal_child(process.pid, process.stop_signal)
        if not self.jail.watch.stopped:
            spared = (interpreter.inner_pid, interpreter.threads) if interpreter else (0, [])
            self.jail.watch.signal_descendants(process.mark, process.stop_signal, *spared)

    def kill(self, process: Process) -> None:
        signal_child(process.pid, signal.SIGKILL)
        if self.interpreter_of(process):
            self._lose_interpreter(_cause(process.limit))

    def kill_leftovers(self, process: int) -> None:
        self._sweep(marks.make(process, process).__eq__, None, lambda: None)

    def enforce(self, limit: Limit, sample: Sample) -> None:
        culprit = sample.culprit
        if culprit is None or (limit != "processes" and self._is_filled_by_files(sample)):
            self.end(limit)
            return
        owner = next((p for p in self.processes.values() if p.pid and p.mark == culprit), None)
        interpreter, family = self._interpreter, marks.family_of(culprit)
        group = sample.groups[culprit]
        leads = bool(group.leader)
        if leads and interpreter and interpreter.family == family and not interpreter.call:
            # Between calls, it still has the mark of the last one's children.
            own, whole = (group.leader_resident, group.resident)
            if limit == "processes":
                own, whole = group.leader_tasks, group.tasks
            leads = 2 * own >= whole
        if leads and interpreter and interpreter.family == family:
            owner = interpreter.call or owner
            signal_child(interpreter.pid, signal.SIGKILL)
            self._lose_interpreter(_cause(limit))
        elif not (owner or leads):
            self._notes[_KILLED_IN_BACKGROUND.format(limit)] = None
        if owner:
            owner.was_stopped = True
            owner.exceed(limit)
        self._sweep(_of_family(family) if leads else culprit.__eq__, limit, lambda: None, leads)

    def _is_filled_by_files(self, sample: Sample) -> bool:
        """Whether ending all its work would leave too little memory even to remove them."""
        work = sum(group.memory or 0 for group in sample.groups.values())
        if not self.jail.enclosure.cgroup:
            return work < MIB
        files, limit = sample.memory - work, self.spec.limits.memory
        # A cgroup also counts the launcher, and the kernel's records of those files.
        needed = min(2 * _ROOM_FOR_A_COMMAND + files / 100, limit / 2)
        return work < _ROOM_FOR_A_COMMAND and limit - files < needed

    def exceed_storage(self, limit: Limit) -> None:
        """What earlier calls left running ends too, be it only a thread of the interpreter."""
        told = any(process.pid for process in self.processes.values())
        super().exceed_storage(limit)
        if interpreter := self._interpreter:
            signal_child(interpreter.pid, signal.SIGKILL)
            self._lose_interpreter(_cause(limit))
        if not told:
            self._notes[_PAST_STORAGE.format(limit)] = None
        newest = self._newest_family
        self._sweep(lambda mark: marks.family_of(mark) <= newest, limit, lambda: None)

    def on_sample(self, sample: Sample) -> None:
        if interpreter := self._interpreter:
            for mark, group in sample.groups.items():
                if group.leader and marks.family_of(mark) == interpreter.family:
                    interpreter.inner_pid, interpreter.reaped_cpu = (
                        group.leader,
                        group.leader_reaped,
                    )
                    interpreter.resident = group.leader_resident
        super().on_sample(sample)

    def settle(self, process: Process, then: Callable[[], None]) -> None:
        def end_descendants(_: object = None) -> None:
            if process.was_stopped and (
                process.order.kind == "command" or process.lost_interpreter
            ):
                self._sweep(_of_family(marks.family_of(process.mark)), process.limit, conclude)
            else:
                conclude()

        def conclude() -> None:
            if process.order.kind not in ("files", "restart") and not process.order.background:
                for note in self._notes:
                    process.capture.note(note)
                self._notes.clear()
            self.jail.empty(then) if self.is_ending() else then()

        def judge(peak: int, faults: int) -> None:
            assert interpreter
            process.meter.judge_peak(peak, faults - interpreter.faults, interpreter.held_before)
            interpreter.faults = faults

        self._explain_kills(process)
        interpreter = self.interpreter_of(process)
        if interpreter:
            process.meter.note_peak(interpreter.resident)
        brief = process.duration < TOO_SHORT_TO_MEASURE and process.meter.peak_memory
        if self.is_ending() or not process.pid or (brief and not process.exit_code):
            end_descendants()
        else:
            peak_of = (process.pid, judge) if interpreter else None
            self.jail.watch.look(end_descendants, failed=bool(process.exit_code), peak_of=peak_of)

    def remove(self, process: Process) -> None:
        if self.jail.state is JailState.OPEN:
            watch, interpreter = self.jail.watch, self.interpreter_of(process)
            watch.meters.pop(process.mark, None)
            watch.expect_work()
            if interpreter:
                interpreter.call, watch.resting = None, interpreter.pid
                self.jail.site.after_news(self.scope, partial(self._note_threads, interpreter))
        super().remove(process)
        self._tell_if_vacant()

    def interpreter_of(self, process: Process) -> _Lasting | None:
        return (
            self._interpreter if self._interpreter and self._interpreter.call is process else None
        )

    def _kills(self) -> int:
        cgroup = self.jail.enclosure.cgroup
        return cgroup.kills() if cgroup else 0

    def _explain_kills(self, process: Process) -> None:
        """The kernel does not say whom it killed, so this goes by how the work has ended."""
        kills = self._kills()
        is_news, self._kills_told = kills > self._kills_told, kills
        was_killed = process.exit_code == KILLED and not process.was_stopped
        if kills > process.kills_before and (was_killed or (is_news and process.exit_code)):
            process.limit = process.limit or "memory"
            process.was_stopped |= was_killed
        elif is_news:
            self._notes[_KILLED_BY_KERNEL] = None

    def _ending_of(self, interpreter: _Lasting, otherwise: str) -> str:
        before = interpreter.call.kills_before if interpreter.call else self._kills_told
        return _cause("memory") if self._kills() > before else otherwise

    def _on_launcher_lost(self) -> None:
        if self._kills() > self._kills_told:
            raise SetupError("the session has ended: it went past its memory limit; open another")
        super()._on_launcher_lost()

    def _mark(self, process: Process, family: int, pid: int) -> None:
        self.jail.watch.meters.pop(process.mark, None)
        self._newest_family = max(self._newest_family, family)
        process.mark = marks.make(family, process.order.process)
        self.jail.watch.meters[process.mark] = process.meter
        marks.put(pid, process.mark)

    def _spawn(self, process: Process) -> None:
        stdin: Stdin
        if process.order.terminal:
            if not (terminal := self.open_terminal(process)):
                return
            stdin, outputs, streams = terminal, terminal.outputs, [terminal.theirs]
        else:
            stdin, outputs = Stdin(self.scope), Outputs(self.scope)
            streams = [stdin.theirs, *outputs.theirs]
            if process.order.one_stream:
                os.dup2(*outputs.theirs, inheritable=False)

        def on_answer(kind: int, number: int, payload: bytes) -> None:
            if kind == frames.DONE:
                process.meter.start(number, new=True)
                process.meter.evidence.inherit(self.jail.resident_when_spare, is_command=True)
                process.started(number, stdin, outputs)
                return
            stdin.close()
            process.capture.listen(outputs)
            if kind == frames.NOT_STARTED:
                process.exited(number)
            else:
                process.refuse(kind, number, payload)

        def on_exit(exit_code: int, cpu_time: float, peak: int, faults: int) -> None:
            process.meter.note_exit(cpu_time, peak, faults)
            process.exited(exit_code)

        payload = marshal.dumps((process.order.work, self._surroundings))
        mark = lambda: self._mark(process, process.order.process, self.launcher_pid)  # noqa: E731
        self.ask_launcher(
            Request(frames.SPAWN, payload, self.scope, on_answer, streams, on_exit, mark)
        )

    def _restart(self, process: Process) -> None:
        if interpreter := self._interpreter:
            signal_child(interpreter.pid, signal.SIGKILL)
            self._lose_interpreter("")
            self._sweep(_of_family(interpreter.family), None, lambda: process.exited(0))
        else:
            self._loss = None
            process.exited(0)

    def _start_interpreter(self, process: Process) -> None:
        interpreter: _Lasting = _Lasting(
            self.scope,
            lambda *frame: self._on_frame(interpreter, *frame),
            lambda: self._on_silence(interpreter),
            self.send,
        )
        interpreter.family = process.order.process

        def on_answer(kind: int, pid: int, payload: bytes) -> None:
            if kind != frames.DONE:
                interpreter.close()
                interpreter.outputs.close()
                process.refuse(kind, 0, payload)
                return
            interpreter.pid, self._interpreter = pid, interpreter
            if process.state is ProcessState.CANCELLED:
                process.exited(KILLED)
            else:
                self._call(interpreter, process)

        self.ask_launcher(
            Request(
                frames.FORK_INTERPRETER,
                b"",
                self.scope,
                on_answer,
                (*interpreter.theirs, *interpreter.outputs.theirs),
                partial(self._on_exit, interpreter),
                lambda: self._mark(process, interpreter.family, self.launcher_pid),
            )
        )

    def _call(self, interpreter: _Lasting, process: Process) -> None:
        stdin, following = Stdin(self.scope), Outputs(self.scope)
        outputs, interpreter.outputs = interpreter.outputs, following
        self._mark(process, interpreter.family, interpreter.pid)
        process.meter.start(interpreter.pid, interpreter.reaped_cpu)
        process.meter.evidence.inherit(self.jail.resident_when_spare, is_command=False)
        interpreter.held_before = max(interpreter.resident - self.jail.resident_when_spare, 0)
        interpreter.call, self.jail.watch.resting = process, 0
        interpreter.expect_work(process, (frames.SURROUNDINGS, frames.REPORT))
        order = process.order
        streams = (stdin.theirs, *following.theirs)
        interpreter.sender.send(frames.WORK, order.one_stream, order.work, streams)
        if self._loss:
            process.restarted = True
            process.capture.note(_NEW_INTERPRETER.format(self._loss))
            self._loss = None
        process.started(interpreter.pid, stdin, outputs)

    def _note_threads(self, interpreter: _Lasting) -> None:
        threads = self.jail.watch.threads(interpreter.inner_pid)
        interpreter.threads = [name for name in threads if name != str(interpreter.inner_pid)]

    def _on_frame(self, interpreter: _Lasting, kind: int, number: int, payload: bytes) -> None:
        if kind == frames.SURROUNDINGS:
            self._surroundings = payload
        elif call := interpreter.call:
            call.report = payload
            call.exited(number & 0xFF)

    def _on_silence(self, interpreter: _Lasting) -> None:
        """In a call it may have become another program, which gets to finish."""
        call = interpreter.call
        if interpreter is self._interpreter and not (call and call.state in AT_WORK):
            signal_child(interpreter.pid, signal.SIGKILL)
            self._lose_interpreter(self._ending_of(interpreter, "ended between two calls"))

    def _on_exit(
        self, interpreter: _Lasting, exit_code: int, cpu_time: float, peak: int, _: int
    ) -> None:
        interpreter.read_last_words()
        call, unread = interpreter.call, False
        if interpreter is self._interpreter:
            # It was ending as the call was sent, as after a `pkill python` just before.
            unread = bool(call and call.state is ProcessState.RUNNING)
            unread = unread and not interpreter.has_called and interpreter.sender.is_unread()
            ending = f"ended with status {exit_code}"
            self._lose_interpreter(
                self._ending_of(interpreter, ending) if exit_code == KILLED else ending
            )
        if call and unread and call.order.process != interpreter.family and not self.is_ending():
            call.lost_interpreter = False
            call.advance(ProcessEvent.UNREAD)
        elif call and call.state in AT_WORK:
            call.meter.note_exit(cpu_time, peak, 0)  # its faults are those of all its calls
            call.exited(exit_code)
        self._tell_if_vacant()

    def _lose_interpreter(self, cause: str) -> None:
        interpreter, self._interpreter = self._interpreter, None
        assert interpreter
        self._loss, self._surroundings, self.jail.watch.resting = cause, b"", 0
        if interpreter.call:
            interpreter.call.lost_interpreter = True
        interpreter.close()
        interpreter.outputs.finish(self.lingering)

    def _sweep(
        self,
        chosen: Callable[[int], bool],
        limit: Limit | None,
        then: Callable[[], None],
        with_leader: bool = True,
    ) -> None:
        def check(gone: bool) -> None:
            if not gone:
                self.end(limit)
            then()

        if self.jail.watch.stopped:
            then()
        else:
            self.jail.watch.kill(chosen, check, with_leader)

    def _tell_if_vacant(self) -> None:
        idle = self._loss and not (self._interpreter or self.processes)
        if idle and self.jail.state is JailState.OPEN and self.jail.watch.is_empty():
            self.send(messages.Vacant(self.jail.id))


def _cause(limit: Limit | None) -> str:
    return f"was killed at the {limit} limit" if limit else "did not stop, and was killed"


def _of_family(family: int) -> Callable[[int], bool]:
    return lambda mark: marks.family_of(mark) == family
