"""Child processes as a measurement uses them: asked things under a deadline, and paused."""

import os
import secrets
import selectors
import signal
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from pydantic import ValidationError

from kledger_agent.harness.failures import MOST_DIAGNOSTICS, diagnostics_in, place_of_crash
from kledger_agent.harness.processes.descendants import signal_descendants, signal_each
from kledger_agent.measuring.errors import MeasurementError, NotChecked, Role, cheat
from kledger_agent.measuring.processes.confinement import Bubblewrap, confined
from kledger_agent.measuring.processes.forks import WorkerProcess
from kledger_agent.measuring.processes.scratch import scratch_folder
from kledger_agent.measuring.processes.toolchain import lack_behind
from kledger_agent.measuring.processes.variables import card_variables, scratch_variables
from kledger_agent.measuring.settings import MeasuringSettings
from kledger_agent.protocol import shared_memory
from kledger_agent.protocol.replies import Failed, Kind, Reply
from kledger_agent.protocol.wire import Closed, Garbled, encode, receive
from kledger_domain.manifests.run import Status

A = TypeVar("A", bound=Reply)

_POLL_SECONDS = 0.1
_KEPT_OUTPUT_BYTES = 16384
_SHOWN_OUTPUT_CHARS = 400
_STATUS_OF: dict[Kind, Status] = {
    "package": "runtime_error",
    "host": "runtime_error",
    "syntax": "compile_error",
    "compile": "compile_error",
    "memory": "resource_exceeded",
}


class Phase:
    """A step of a measurement, with a deadline that starts now.

    Its name is `start`, `load`, `compile`, `check` or `time`.
    """

    def __init__(self, name: str, settings: MeasuringSettings) -> None:
        self.name = name
        self.seconds: float = getattr(settings, f"{name}_timeout_seconds")
        self.end = time.monotonic() + self.seconds


class Needs(NamedTuple):
    """What tells whether a child's failure is for want of something on the host."""

    architecture: str | None
    """That of the job's GPU, or None for a job on the CPU."""
    stated: bool
    """Whether the job's sources state their needs, as a function's pack does."""


class Child:
    """One harness process, running the reference or the candidate, and the channel to it."""

    def __init__(
        self, role: Role, process: WorkerProcess, cancel: threading.Event | None, needs: Needs
    ) -> None:
        self._needs = needs
        self.role: Role = role
        self.process = process
        self._cancel = cancel
        self._output = b""
        self._diagnostics: list[str] = []
        self.closed = False
        self._channel, self._printed = process.channel, process.output
        os.set_blocking(self._printed, False)
        self._channel.setblocking(False)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._channel, selectors.EVENT_READ)
        self._selector.register(self._printed, selectors.EVENT_READ)

    def wait_for_start(self) -> None:
        """Wait for the reply to `start`, and from then on watch for the worker's end."""
        self.answer(Reply)
        self.process.started()
        self._selector.register(self.process.lifeline, selectors.EVENT_READ)

    def tell(
        self, phase: Phase, operation: str, payload: bytes | bytearray = b"", **arguments: object
    ) -> None:
        """Send a request without waiting for its answer."""
        self._phase, self._diagnostics = phase, []
        # A call has the compile phase's deadline, since it may compile. Most faults in one do not.
        is_call = phase.name == "compile" and operation.startswith("call")
        self._step = "a call" if is_call else f"the {phase.name} phase"
        self._nonce = secrets.token_hex(8)
        request = {"operation": operation, "nonce": self._nonce, **arguments}
        rest = memoryview(encode(request, payload))
        # If the child has gone, reading its answer finds out why.
        with suppress(BrokenPipeError, ConnectionResetError):
            while rest:
                try:
                    rest = rest[self._channel.send(rest) :]
                except BlockingIOError:
                    self._wait_for(selectors.EVENT_WRITE)

    def answer(self, shape: type[A]) -> tuple[A, bytearray]:
        """Wait for the reply to the last request, and return it with its payload.

        A failure, crash or timeout raises `MeasurementError`, and cheating `CandidateRejected`.
        """
        try:
            message, payload = receive(self._read_into)
            if message.get("nonce") != self._nonce:
                raise Garbled
            if "failure" in message:
                raise self._failure(Failed.model_validate(message["failure"]))
            return shape.model_validate(message), payload
        except Closed:
            raise self._exit_error() from None
        except (Garbled, ValidationError):
            reason = "wrote to the harness's result channel."
            if self.role == "candidate":
                raise cheat(reason) from None
            raise MeasurementError("invalid_reference", f"The reference {reason}") from None

    def ask(
        self,
        phase: Phase,
        operation: str,
        shape: type[A],
        payload: bytes | bytearray = b"",
        **arguments: object,
    ) -> A:
        """Send a request and wait for its reply, dropping any payload that comes back."""
        self.tell(phase, operation, payload, **arguments)
        return self.answer(shape)[0]

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop all of the child's threads and processes while the block runs."""
        stopped = signal_descendants(self.process.pids, signal.SIGSTOP)
        try:
            yield
        finally:
            signal_each(stopped, signal.SIGCONT)

    def close(self) -> None:
        """End the child and every process that it started. A repeat does nothing."""
        if not self.closed:
            self.closed = True
            self._read_printed()
            self._selector.close()
            self.process.close()

    def _read_into(self, buffer: memoryview) -> int:
        self._wait_for(selectors.EVENT_READ)
        try:
            return self._channel.recv_into(buffer)
        except ConnectionResetError:
            return 0

    def _wait_for(self, event: int) -> None:
        self._selector.modify(self._channel, event)
        while True:
            if self._cancel and self._cancel.is_set():
                raise MeasurementError("cancelled", "The measurement was cancelled.", self.role)
            if time.monotonic() > self._phase.end:
                raise self._timeout()
            ready = {key.fd for key, _ in self._selector.select(_POLL_SECONDS)}
            if self._printed in ready and not self._read_printed():
                self._selector.unregister(self._printed)
            if self._channel.fileno() in ready:
                return
            if self.process.lifeline.fileno() in ready:
                # The worker has ended, though a process that it started holds the channel open.
                raise self._exit_error()

    def _read_printed(self) -> bool:
        """Read what the child has printed. Returns False once there can be no more."""
        try:
            more = os.read(self._printed, 65536)
        except BlockingIOError:
            return True
        # A verbose build prints its errors here, and may bury them under pages of notes.
        lines = (self._output.rpartition(b"\n")[2] + more).rpartition(b"\n")[0]
        found = diagnostics_in(lines.decode(errors="replace"))
        self._diagnostics = [*self._diagnostics, *found][:MOST_DIAGNOSTICS]
        self._output = (self._output + more)[-_KEPT_OUTPUT_BYTES:]
        return bool(more)

    def _timeout(self) -> MeasurementError:
        name, seconds = self._phase.name, self._phase.seconds
        cause = (
            f"The {self.role} did not finish {self._step} in {seconds:g} s. "
            f"If it needs longer, raise KLEDGER_{name.upper()}_TIMEOUT_SECONDS."
        )
        return MeasurementError("timeout", cause, self.role)

    def _failure(self, failed: Failed) -> Exception:
        if failed.kind == "cheat":
            return cheat(failed.message)
        if failed.kind == "host":
            return MeasurementError("runtime_error", failed.message, self.role)
        status: Status = "invalid_reference"
        if self.role == "candidate":
            status = "compile_error" if failed.kind == "form" else "runtime_error"
        cause = f"The {self.role} {failed.message}"
        if failed.kind == "compile" and not diagnostics_in(failed.message):
            self._read_printed()
            printed = self._output.decode(errors="replace").strip()[-_SHOWN_OUTPUT_CHARS:]
            if detail := " ".join(self._diagnostics) or printed:
                cause += f" It printed: {detail}"
        stated = failed.kind in ("unsupported", "package") and self._needs.stated
        lack = None if stated else lack_behind(cause, self._needs.architecture)
        if lack or stated or (failed.kind, self.role) == ("package", "reference"):
            return NotChecked(f"{lack or ''} {cause}", self.role)
        return MeasurementError(_STATUS_OF.get(failed.kind, status), cause, self.role)

    def _exit_error(self) -> MeasurementError:
        code = self.process.exit_code()
        self.close()
        status: Status = "runtime_error"
        number = -code if code else 0
        if number == signal.SIGKILL:
            status, how = "resource_exceeded", "was killed, most likely for want of memory,"
        elif number in set(signal.Signals):
            how = f"crashed with {signal.Signals(number).name} ({signal.strsignal(number)})"
        else:
            how = "closed its channel" if code is None else f"exited with status {code}"
        printed, _, report = self._output.decode(errors="replace").partition("Fatal Python error:")
        cause = f"The {self.role}'s process {how}{place_of_crash(report)} in {self._step}."
        shown = printed.strip()[-_SHOWN_OUTPUT_CHARS:]
        return MeasurementError(
            status, f"{cause} It printed: {shown}" if shown else cause, self.role
        )


class ChildProcesses(ExitStack):
    """Starts children. As a context manager, it ends them all and removes what they wrote."""

    def __init__(
        self,
        settings: MeasuringSettings,
        *,
        bubblewrap: Bubblewrap | None = None,
        cuda: bool = False,
        architecture: str = "",
        states_needs: bool = False,
        shown: Sequence[Path] = (),
        hidden: Sequence[Path] = (),
        cancel: threading.Event | None = None,
        builds: Mapping[Role, Path] | None = None,
    ) -> None:
        super().__init__()
        self._settings = settings
        self.confined = bubblewrap is not None
        self._bubblewrap, self._cuda = bubblewrap, cuda
        self._architecture, self._states_needs = architecture, states_needs
        self._shown, self._hidden = shown, hidden
        self._cancel, self._builds = cancel, builds or {}
        self._folder = self.enter_context(scratch_folder())

    def _scratch(self, role: Role) -> Path:
        """A role's scratch folder, shared so that later processes find what the first compiled."""
        scratch = self._builds.get(role, self._folder / role)
        scratch.mkdir(exist_ok=True)
        return scratch

    def new_folder(self, role: Role) -> Path:
        """An empty folder that the role's children can see."""
        return Path(tempfile.mkdtemp(dir=self._scratch(role)))

    def start(self, roles: Sequence[Role], *, with_card: bool = True) -> list[Child]:
        """Start one child for each role, side by side, and wait until all are ready."""
        phase = Phase("start", self._settings)
        most_bytes = 0 if self._cuda else round(self._settings.cpu_memory_gb * 1e9)
        shared = shared_memory.create()
        try:
            children = [self._spawn(role, self._cuda and with_card, shared) for role in roles]
        finally:
            os.close(shared)
        for child in children:
            child.tell(phase, "start", role=child.role, most_bytes=most_bytes)
        for child in children:
            child.wait_for_start()
        return children

    def _spawn(self, role: Role, cuda: bool, shared: int) -> Child:
        scratch, found = self._scratch(role), self._bubblewrap
        variables = scratch_variables(scratch)
        if self._cuda:
            variables |= card_variables(self._architecture, visible=cuda)
        prefix = confined(found.program, scratch, self._shown, self._hidden, cuda) if found else ()
        join, confine = bool(found and found.can_be_joined), self._settings.confine
        process = WorkerProcess(
            scratch, variables, prefix, shared, join=join, cuda=cuda, confine=confine
        )
        needs = Needs(self._architecture if self._cuda else None, self._states_needs)
        child = Child(role, process, self._cancel, needs)
        self.callback(child.close)
        return child
