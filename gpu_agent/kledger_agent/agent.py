"""The agent: it takes a rerun, measures it, signs the result and sends it to the ledger."""

import json
import math
import os
import secrets
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from kledger_agent.connection import (
    CLAIM,
    COMPLETE,
    FAIL,
    HEARTBEAT,
    REGISTER_KEY,
    RELEASE,
    Connection,
    Listener,
    retry,
)
from kledger_agent.controls.record import ControlRecord
from kledger_agent.measuring import HostError, MeasurementError, Probe, rerun_claim
from kledger_agent.measuring.rerun import JOB_KINDS
from kledger_domain.bundles import parse_bundle
from kledger_domain.digests import Json
from kledger_domain.errors import ErrorCode, Refusal, Unavailable, conflict
from kledger_domain.limits import Limits
from kledger_domain.proofs import statements
from kledger_domain.provenance import slugify
from kledger_domain.verification.verdicts import RULES_VERSION, Plan

T = TypeVar("T")

_SUPPORTED = {"kinds": list(JOB_KINDS), "rules": [RULES_VERSION]}
_BEATS_PER_LEASE = 4
# A scheduler signals every process of a job at once, so the measured process may die just before
# the agent gets its own signal. The agent waits this long before it blames the measured code.
_SIGNAL_GAP_SECONDS = 0.25
_AUTH_ERRORS = (ErrorCode.UNAUTHENTICATED, ErrorCode.FORBIDDEN)


class Agent:
    """Takes reruns from a ledger's queue and measures them, on one device and as one runner.

    `state` is the folder with the runner's key and undelivered results. Measured code can read
    neither that folder nor the paths in `hidden`. `controls` is the folder that records which
    self-tests the host has passed. The agent raises `Refusal` if its host cannot measure, and
    `Unavailable` if the ledger does not answer for `patience` seconds.
    """

    def __init__(
        self,
        connection: Connection,
        device: Probe,
        key: Ed25519PrivateKey,
        state: Path,
        limits: Limits,
        *,
        controls: Path,
        hidden: Sequence[Path] = (),
        say: Callable[[str], None] = lambda line: None,
        patience: float = math.inf,
    ) -> None:
        self._connection = connection
        self._device = device
        self._limits = limits
        self._hidden = [state, *hidden]
        self._say = say
        self._controls = ControlRecord(device, controls, say)
        self._patience = patience
        self._device_input = {"hardware": device.hardware.document(), "device": device.uuid}
        self._stopping = threading.Event()
        self._cancel = threading.Event()
        self._listener: Listener | None = None
        self._beat_seconds = 5.0
        self.ended = 0
        self._key = key
        registered = self._call(REGISTER_KEY, {"publicKey": statements.public_key_of(key)})
        self.runner: str = registered["principal"]["name"]
        self._spool = ResultSpool(state / "results" / slugify(self.runner))

    def serve(self, *, drain: bool = False) -> None:
        """Take reruns until `stop` or an interrupt; with `drain`, until no queued rerun fits."""
        self._run_then_leave(lambda: self._serve(drain))

    def work(self, rerun: str) -> bool:
        """Measure and report one rerun. Returns False if it was no longer in the queue."""
        return self._run_then_leave(lambda: self._work(rerun))

    def stop(self) -> None:
        """Stop the agent, from any thread. A rerun in progress goes back to the queue."""
        self._stopping.set()
        self._cancel.set()
        if self._listener:
            self._listener.close()

    def _run_then_leave(self, work: Callable[[], T]) -> T:
        """Run `work` out of reach of Ctrl-C, and then tell the ledger that this agent has left."""

        def work_and_leave() -> T:
            try:
                return work()
            finally:
                # No retries: the ledger notices by itself that the heartbeats have stopped.
                if not isinstance(sys.exception(), Unavailable):
                    with suppress(Refusal, Unavailable):
                        leaving = self._device_input | {"leaving": True}
                        self._connection.mutate(HEARTBEAT, {"input": leaving})

        return shielded(work_and_leave, self.stop)

    def _serve(self, drain: bool) -> None:
        self._listener = listener = None if drain else Listener(self._connection)
        try:
            while not self._stopping.is_set():
                if not self._work():
                    if listener is None:
                        return
                    # Asking for work also serves as an idle agent's heartbeat.
                    listener.wait(self._beat_seconds)
        finally:
            self.stop()

    def _work(self, rerun: str | None = None) -> bool:
        """Measure the given rerun, or the oldest that fits. Returns whether there was one."""
        for result in self._spool.waiting():
            self._deliver(result)
        if self._stopping.is_set():
            return False
        lease = secrets.token_hex(16)
        claimed = self._call(
            CLAIM, {"input": {**self._device_input, **_SUPPORTED, "lease": lease, "rerun": rerun}}
        )
        self._beat_seconds = claimed["leaseSeconds"] / _BEATS_PER_LEASE
        if claimed["job"] is None:
            return False
        held = {"rerun": claimed["job"]["rerun"]["id"], "lease": lease}
        with self._heartbeats(held):
            try:
                result = self._measure(claimed["job"], held)
            except HostError as error:
                self._release(held, f"{self.runner} cannot measure. {error.cause}")
                problem = f"{error.cause} The rerun is back in the queue; this agent takes no more."
                raise conflict(problem) from None
            except (MeasurementError, Refusal) as error:
                if self._cancel.wait(_SIGNAL_GAP_SECONDS):
                    self._release(held)
                else:
                    self._fail(held, str(error))
            except BaseException:
                self._release(held)
                raise
            else:
                try:
                    self._spool.keep(result)
                except OSError as error:
                    self._say(f"The result cannot be kept on disk ({error.strerror}).")
                self._deliver(result)
        return True

    def _measure(self, job: Json, held: Json) -> Json:
        claim = parse_bundle(job["bundle"], self._limits)
        metadata = claim.run.metadata
        controls = self._controls.current(self._cancel)
        self._say(f"Measuring {metadata.title or metadata.name} on {self._device.name}.")
        plan, hidden = Plan(**job["rerun"]["plan"]["document"]), self._hidden
        bundle = rerun_claim(
            claim, plan, self._device, hidden=hidden, cancel=self._cancel, controls=controls
        )
        result = parse_bundle(bundle, self._limits)
        statement = statements.statement(
            held["rerun"], held["lease"], claim, result, job["rerun"]["ledger"], plan
        )
        return {**held, "bundle": bundle, "envelope": statements.sign(statement, self._key)}

    def _deliver(self, result: Json) -> None:
        try:
            self._report(self._call(COMPLETE, {"input": result}))
        except Refusal as refusal:
            if refusal.code in _AUTH_ERRORS:
                raise
            self._say(
                f"The result was refused, and is in {self._spool.set_aside(result)}. {refusal}"
            )
            held = {"rerun": result["rerun"], "lease": result["lease"]}
            self._fail(held, f"The ledger refused the runner's result. {refusal}")
        else:
            self._spool.drop(result)

    def _fail(self, held: Json, reason: str) -> None:
        # If the lease was lost, this agent may no longer end the rerun.
        with suppress(Refusal):
            self._report(self._call(FAIL, {"input": {**held, "reason": reason[:2000]}}))

    def _release(self, held: Json, why: str | None = None) -> None:
        self._say("Stopped working on the rerun.")
        reason = why or f"{self.runner} was stopped."
        # No retries: the lease expires by itself.
        with suppress(Refusal, Unavailable):
            self._connection.mutate(RELEASE, {"input": {**held, "reason": reason}})

    def _report(self, payload: Json) -> None:
        rerun = payload["rerun"]
        self.ended += 1
        self._say(f"{rerun['verdict'] or rerun['state']}. {' '.join(rerun['reasons'])}")

    def _call(self, document: str, variables: Json) -> Json:
        return retry(
            lambda: self._connection.mutate(document, variables),
            self._say,
            self._stopping,
            self._patience,
        )

    @contextmanager
    def _heartbeats(self, held: Json) -> Iterator[None]:
        """Renew the lease while the block runs, and cancel the measurement if it is lost."""
        done = threading.Event()
        self._cancel = cancel = threading.Event()
        if self._stopping.is_set():
            cancel.set()

        def beat() -> None:
            while not done.wait(self._beat_seconds):
                try:
                    self._connection.mutate(HEARTBEAT, {"input": self._device_input | held})
                except Unavailable:
                    continue
                except Refusal:
                    return cancel.set()
            return None

        threading.Thread(target=beat, name="heartbeat", daemon=True).start()
        try:
            yield
        finally:
            done.set()


class ResultSpool:
    """Finished results, kept on disk until the ledger has them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _path(self, result: Json) -> Path:
        # The lease id is safe as a file name because the agent chose it, unlike the rerun's id.
        return self._folder / f"{result['lease']}.json"

    def keep(self, result: Json) -> None:
        """Write a result and sync it to disk. Raises `OSError`."""
        self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        # A truncated file is not valid JSON, so `waiting` skips it.
        with self._path(result).open("w") as file:
            json.dump(result, file)
            file.flush()
            os.fsync(file.fileno())

    def waiting(self) -> list[Json]:
        """The results on disk that have still to be delivered."""
        found = []
        for path in sorted(self._folder.glob("*.json")):
            # Another agent of the same runner may have just delivered it.
            with suppress(OSError, ValueError):
                found.append(json.loads(path.read_bytes()))
        return found

    def drop(self, result: Json) -> None:
        """Delete a result that the ledger has accepted."""
        self._path(result).unlink(missing_ok=True)

    def set_aside(self, result: Json) -> Path:
        """Rename a refused result's file, so that it stays on disk but is not sent again."""
        aside = self._path(result).with_suffix(".refused")
        with suppress(OSError):
            self._path(result).replace(aside)
        return aside


# Slurm and Kubernetes follow SIGTERM with SIGKILL after 30 seconds, by default.
_SHUTDOWN_SECONDS = 25
# A signal that arrives just as a wait begins does not end that wait, so the waits are short.
_POLL_SECONDS = 0.5


def shielded(work: Callable[[], T], stop: Callable[[], None]) -> T:
    """Run `work` on another thread, which KeyboardInterrupt never reaches, and wait for it.

    Ctrl-C calls `stop`, and is raised again once the work has finished. A second Ctrl-C stops
    waiting for the work.
    """
    outcome: Future[T] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

    try:
        threading.Thread(target=run, name="agent", daemon=True).start()
        while not outcome.done():
            wait([outcome], _POLL_SECONDS)
    except KeyboardInterrupt:
        stop()
        if not outcome.cancel():
            wait([outcome], _SHUTDOWN_SECONDS)
        raise
    return outcome.result()
