"""One child process: sending it requests, and reporting its failures."""

import json
import math
import os
import pickle
import secrets
import selectors
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from operator import methodcaller
from pathlib import Path
from types import GenericAlias
from typing import Any, Concatenate, Literal, ParamSpec, Protocol, TypeVar, cast, get_type_hints

from pydantic import ConfigDict, TypeAdapter

from kledger_agent.harness.failures import MOST_DIAGNOSTICS, diagnostics_in, place_of_crash
from kledger_agent.harness.processes.descendants import signal_descendants, signal_each
from kledger_agent.measuring.errors import MeasurementError, NotChecked, cheat
from kledger_agent.measuring.processes.allow_list import AllowList
from kledger_agent.measuring.processes.confinement import (
    Mechanism,
)
from kledger_agent.measuring.processes.forks import WorkerProcess
from kledger_agent.measuring.processes.toolchain import lack_behind
from kledger_agent.measuring.processes.watchdog import Watchdog
from kledger_agent.measuring.settings import MeasuringSettings
from kledger_agent.protocol.builds import Built, Recipe
from kledger_agent.protocol.messages import Failed, FailureKind, Role
from kledger_agent.protocol.requests import CandidateSide, EitherSide
from kledger_agent.protocol.wire import Closed, Garbled, frame, read_frame
from kledger_domain.manifests.run import Status

P = ParamSpec("P")
R = TypeVar("R")
PhaseName = Literal["start", "load", "compile", "check", "time"]

_POLL_SECONDS = 0.1
_KEPT_OUTPUT_BYTES = 16384
_CALLS = (EitherSide.call, EitherSide.call_on_new_inputs)
_STARTS_OWN_WORK = (CandidateSide.build_candidate, CandidateSide.precompile, EitherSide.run_recipe)
_SHOWN_OUTPUT_CHARS = 400
_RECIPE = TypeAdapter(list[Recipe], config=ConfigDict(val_json_bytes="base64"))
_STATUS_OF: dict[FailureKind, Status] = {
    "package": "runtime_error",
    "host": "runtime_error",
    "syntax": "compile_error",
    "compile": "compile_error",
    "memory": "resource_exceeded",
}


class Phase:
    """A step of a measurement, with a deadline that starts now."""

    def __init__(self, name: PhaseName, settings: MeasuringSettings) -> None:
        self.name = name
        self.seconds: float = getattr(settings, f"{name}_timeout_seconds")
        self.end = time.monotonic() + self.seconds


class Builds(Protocol):
    """What builds the children's extensions."""

    def note(self, role: Role, request: Callable[..., object]) -> None:
        """Learn of a request, before it is sent."""

    def build(self, role: Role, phase: Phase, recipe: Recipe) -> Built | None:
        """Build a recipe, or leave that to the child."""


@dataclass
class TimeLimit:
    """How long all of a candidate's processes may work, and how long they have so far."""

    seconds: float = math.inf
    spent: float = 0
    drawing_seconds: float = 0
    """How long the problem takes to generate a call's inputs. That much of each call is free."""

    @property
    def left(self) -> float:
        """The seconds that remain."""
        return self.seconds - self.spent


@dataclass(frozen=True)
class ChildOptions:
    """What all the child processes of one job have in common."""

    settings: MeasuringSettings
    architecture: str | None = None
    """That of the job's GPU, such as `sm_90`, or None for a job on the CPU."""
    sandbox: tuple[Mechanism, AllowList] | None = None
    """What confines them, and what it lets them read."""
    builds: Mapping[Role, Path] = field(default_factory=dict)
    """For each role, a scratch folder that outlasts the job, if it has one."""
    states_needs: bool = False
    """Whether the job's sources state what they need of the host, as a function's pack does."""
    cancel: threading.Event | None = None
    builder: Builds | None = None
    time_limit: TimeLimit = field(default_factory=TimeLimit)


class Child:
    """One harness process, running the reference or the candidate, and the channel to it."""

    def __init__(
        self, role: Role, process: WorkerProcess, options: ChildOptions, watchdog: Watchdog
    ) -> None:
        self.role: Role = role
        self.process, self._options, self._watchdog = process, options, watchdog
        self.others: Sequence[Child] = ()
        """Those that were started with it, which must keep to their limits while it works."""
        self._excess: MeasurementError | None = None
        self._excess_raised = False
        self._output = b""
        self._diagnostics: list[str] = []
        self.closed = self._awaited = False
        self.hand_back: Callable[[], None] | None = None
        """What takes a sound process when this child is closed. Without it, the process ends."""
        self._attached: list[int] = []
        self._time_limit = TimeLimit()
        """The job's, from when the candidate's own code has been run."""
        self._channel, self._printed = process.channel, process.output
        os.set_blocking(self._printed, False)
        self._channel.setblocking(False)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._channel, selectors.EVENT_READ)
        self._selector.register(self._printed, selectors.EVENT_READ)

    def watch_for_exit(self) -> None:
        """From now on, notice the worker's end. Call it once the worker has answered."""
        self.process.started()
        self._selector.register(self.process.lifeline, selectors.EVENT_READ)

    @property
    def scratch(self) -> Path:
        """The folder in which it can write."""
        return self._watchdog.scratch

    def new_folder(self) -> Path:
        """An empty folder that this child can see, as can the others of its role."""
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def successor(self, options: ChildOptions, shared: int | None = None) -> "Child":
        """A child in the process that this one has handed back, with new `shared` memory."""
        child = Child(self.role, self.process, options, self._watchdog)
        if shared is not None:
            child._attached = [shared]
            self._watchdog.share(shared)
        return child

    def ask(
        self,
        phase: Phase | PhaseName,
        request: Callable[Concatenate[Any, P], R],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        """Have the child carry out a method of `protocol.requests`, and return its result.

        A failure, crash or timeout raises `MeasurementError`, and cheating `CandidateRejected`.
        """
        return self.send(phase, request, *args, **kwargs)()

    def send(
        self,
        phase: Phase | PhaseName,
        request: Callable[Concatenate[Any, P], R],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Callable[[], R]:
        """Like `ask`, but without waiting. The function that it returns waits for the result."""
        self._phase = phase if isinstance(phase, Phase) else Phase(phase, self._options.settings)
        if self._excess or self._phase.name not in ("start", "time"):
            self._enforce_limits()
        # A call has the compile phase's deadline, since it may compile. Most faults in one do not.
        is_call = self._phase.name == "compile" and request in _CALLS
        self._step = "a call" if is_call else f"the {self._phase.name} phase"
        self._diagnostics, nonce = [], secrets.token_hex(8)
        call = methodcaller(request.__name__, *args, **kwargs)
        if self.role == "candidate" and request in _STARTS_OWN_WORK:
            self._time_limit = self._options.time_limit
        free = self._time_limit.drawing_seconds if request in _CALLS else 0
        self._awaited, self._sent_at = True, time.monotonic() + free
        if self._options.builder:
            self._options.builder.note(self.role, request)
        self._write((self.role, nonce, call))
        return lambda: cast("R", self._reply(request, nonce))

    def _write(self, message: object) -> None:
        rest = memoryview(frame(pickle.dumps(message)))
        # If the child has gone, reading its reply finds out why.
        with suppress(BrokenPipeError, ConnectionResetError):
            if self._attached:
                rest = rest[socket.send_fds(self._channel, [rest], [self._attached.pop()]) :]
            while rest:
                try:
                    rest = rest[self._channel.send(rest) :]
                except BlockingIOError:
                    self._wait_for(selectors.EVENT_WRITE)

    def _reply(self, request: Callable[..., object], nonce: str) -> object:
        while isinstance(reply := self._next_message(request, nonce), Recipe):
            built = self._build(reply)
            # The process that built it has been charged for the time.
            self._sent_at = time.monotonic()
            self._write(built)
        return reply

    def _build(self, recipe: Recipe) -> Built | None:
        if not self._options.builder or self._phase.name == "time":
            return None
        with ExitStack() as on_failure:
            # It would wait for its answer for ever, and the next process for torch's lock file.
            on_failure.callback(self._watchdog.clean_up, everything=True)
            on_failure.callback(self.close)
            with self.paused():
                built = self._options.builder.build(self.role, self._phase, recipe)
            on_failure.pop_all()
        return built

    def _next_message(self, request: Callable[..., object], nonce: str) -> object:
        """A request's result, or a recipe that the child needs built first."""
        try:
            if isinstance(message := json.loads(read_frame(self._read_into)), dict):
                return _RECIPE.validate_python([message.get("build")])[0]
            echoed, failed, result = message
            if echoed != nonce:
                raise Garbled
            self._awaited = False
            if not failed:
                return _result_type(request).validate_python([result])[0]
            failure = TypeAdapter(Failed).validate_python(failed)
        except Closed:
            raise self._exit_error() from None
        except (Garbled, ValueError, TypeError, RecursionError):
            reason = "wrote to the harness's result channel."
            if self.role == "candidate":
                raise cheat(reason) from None
            raise MeasurementError("invalid_reference", f"The reference {reason}") from None
        finally:
            self._time_limit.spent += max(time.monotonic() - self._sent_at, 0)
        self._enforce_limits(at_once=True)
        raise self._explained(self._failure(failure))

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop all of the child's threads and processes while the block runs."""
        stopped = signal_descendants(self.process.pids, signal.SIGSTOP)
        try:
            yield
        finally:
            signal_each(stopped, signal.SIGCONT)

    def close(self) -> None:
        """End the child with all that it started, or hand it back. A repeat does nothing."""
        if not self.closed:
            self.closed = True
            pids, is_last_look = self.process.pids, not self.hand_back
            self._excess = self._excess or self._watchdog.excess(pids, at_once=is_last_look)
            self._read_printed()
            self._selector.close()
            if self.hand_back and not (self._excess or self._awaited):
                self.hand_back()
            else:
                self.process.close()
                self._watchdog.clean_up(everything=bool(self._excess))

    def raise_unnoticed_excess(self) -> None:
        """Raise `MeasurementError` if it went over a limit, and no request has said so."""
        if not self._excess_raised:
            self._enforce_limits()

    def _enforce_limits(self, *, at_once: bool = False) -> None:
        """End whichever child is over a limit, and raise `MeasurementError` if that is this one."""
        # While this one is timed the others are paused, and a look at them would count as its time.
        for child in (self, *(self.others if self._phase.name != "time" else ())):
            if not child.closed:
                child._excess = child._watchdog.excess(child.process.pids, at_once=at_once)
                if child._excess:
                    child.close()
        if self._excess:
            self._excess_raised = True
            raise self._excess

    def _explained(self, error: Exception) -> Exception:
        return self._watchdog.explain(error) if type(error) is MeasurementError else error

    def _read_into(self, buffer: memoryview) -> int:
        self._wait_for(selectors.EVENT_READ)
        try:
            return self._channel.recv_into(buffer)
        except ConnectionResetError:
            return 0

    def _wait_for(self, event: int) -> None:
        self._selector.modify(self._channel, event)
        watched_from = time.monotonic() + _POLL_SECONDS
        while True:
            if self._options.cancel and self._options.cancel.is_set():
                raise MeasurementError("cancelled", "The measurement was cancelled.", self.role)
            if time.monotonic() > min(self._phase.end, self._sent_at + self._time_limit.left):
                raise self._timeout()
            ready = {key.fd for key, _ in self._selector.select(_POLL_SECONDS)}
            if self._printed in ready and not self._read_printed():
                self._selector.unregister(self._printed)
            if self._channel.fileno() in ready:
                return
            if self.process.lifeline.fileno() in ready:
                # The worker has ended, though a process that it started holds the channel open.
                raise self._exit_error()
            if time.monotonic() >= watched_from:
                self._enforce_limits()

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
        if time.monotonic() <= self._phase.end:
            cause = f"The candidate used up its {self._time_limit.seconds:g} s in {self._step}."
            return MeasurementError("timeout", cause, self.role)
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
        ran_a_tool = failed.kind == "compile" or "CalledProcessError" in failed.message
        if ran_a_tool and not diagnostics_in(failed.message):
            self._read_printed()
            printed = self._output.decode(errors="replace").strip()[-_SHOWN_OUTPUT_CHARS:]
            if detail := " ".join(self._diagnostics) or printed:
                cause += f" It printed: {detail}"
        stated = failed.kind in ("unsupported", "package") and self._options.states_needs
        lack = None if stated else lack_behind(cause, self._options.architecture)
        if lack or stated or (failed.kind, self.role) == ("package", "reference"):
            return NotChecked(f"{lack or ''} {cause}", self.role)
        return MeasurementError(_STATUS_OF.get(failed.kind, status), cause, self.role)

    def _exit_error(self) -> Exception:
        code = self.process.exit_code()
        self.close()
        self._enforce_limits()
        status: Status = "runtime_error"
        number = -code if code else 0
        if number == signal.SIGKILL:
            status, how = "resource_exceeded", "was killed, most likely because memory ran out,"
        elif number in set(signal.Signals):
            how = f"crashed with {signal.Signals(number).name} ({signal.strsignal(number)})"
        else:
            how = "closed its channel" if code is None else f"exited with status {code}"
        printed, _, report = self._output.decode(errors="replace").partition("Fatal Python error:")
        cause = f"The {self.role}'s process {how}{place_of_crash(report)} in {self._step}."
        shown = printed.strip()[-_SHOWN_OUTPUT_CHARS:]
        cause += f" It printed: {shown}" if shown else ""
        return self._explained(MeasurementError(status, cause, self.role))


@cache
def _result_type(request: Callable[..., object]) -> TypeAdapter[Any]:
    """What validates a request's result. It is wrapped in a list, so that the config applies."""
    wrapped: Any = GenericAlias(list, get_type_hints(request, include_extras=True)["return"])
    return TypeAdapter(wrapped, config=ConfigDict(val_json_bytes="base64"))
