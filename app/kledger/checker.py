"""`Checker`: check and time kernels from Python, with no ledger."""

import os
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from kledger.workflows.session import Session
from kledger_agent.measuring import Job, MeasurementError, MeasuringSettings, SourceFile
from kledger_agent.measuring.submissions import MeasuredRun, measure_candidate, read_source
from kledger_domain.conditions import Conditions
from kledger_domain.digests import Json
from kledger_domain.errors import Refusal, invalid
from kledger_domain.evidence.coverage import Kernel, Trial, kernels_in, trials_in
from kledger_domain.kernelbench.definitions import PRECISIONS
from kledger_domain.limits import Limits

Source = str | os.PathLike[str]


@dataclass(frozen=True)
class CheckResult:
    """What came of checking one candidate."""

    status: str
    """`passed`, a failure such as `compile_error`, or `not_checked` if the host lacks a tool."""
    cause: str | None = None
    """Why it did not pass, in one paragraph that is fit to hand back to a model."""
    speedup: float | None = None
    """Over the reference. None if it failed, has no usable times, or the problem is weak."""
    findings: dict[str, str] = field(default_factory=dict)
    """Each warning's message by its code, such as `WEAK_PROBLEM`."""
    bundles: list[Json] = field(default_factory=list, repr=False)
    """For `Client.ingest`: the reference's run if it was timed, and then the candidate's."""
    speedup_interval: tuple[float, float] | None = None
    """The speed-up's 95% interval. While it includes 1, the candidate may be no faster."""
    trials: list[Trial] = field(default_factory=list, repr=False)
    """Each trial's `name`, `outcome` (passed, wrong, refused or skipped) and `detail`."""
    kernels: list[Kernel] = field(default_factory=list, repr=False)
    """What one call ran: each kernel's `name`, `origin` (own, library or compiled) and `share`."""
    own_share: float | None = None
    """Its own kernels' share of the time: 0 if no output came from them, None if not profiled."""

    @property
    def passed(self) -> bool:
        """Whether its outputs were right on the problem as stated, and if strict also beyond it."""
        return self.status == "passed"


class Checker:
    """Checks candidates against problems in KernelBench's form, each in confined processes.

    It keeps torch warm and holds its GPU until it is closed. Threads may share it: they compile
    side by side, and use the device one at a time. Confined code cannot see the `hidden` paths.
    With `strict`, NOT_GENERAL is a failure. Raises `Refusal` if the device is missing or in use.
    """

    def __init__(
        self,
        device: str = "auto",
        *,
        timed: bool = True,
        precision: str | None = None,
        eval_mode: bool = False,
        strict: bool = False,
        hidden: Iterable[os.PathLike[str]] = (),
    ) -> None:
        if precision not in (None, *PRECISIONS):
            raise invalid(f"Expected one of {', '.join(PRECISIONS)}.", "precision")
        self._strict = strict
        self._timed, self._conditions = timed, Conditions(precision=precision, eval_mode=eval_mode)
        self._session, self._lock = Session(device, hidden=hidden), threading.Lock()

    def check(
        self, problem: Source, candidate: Source, *, timed: bool | None = None
    ) -> CheckResult:
        """Check a candidate and, unless `timed` is false, time it against the reference.

        Each is a `Path`, or else source text. Whatever the candidate does gives a result. Only a
        problem that cannot be read, or a host that cannot measure, raises `Refusal`.
        """
        reference = _source(problem, "problem")
        try:
            kernel = _source(candidate, "candidate")
        except Refusal as refusal:
            return CheckResult("compile_error", str(refusal))
        timed = self._timed if timed is None else timed
        job = Job(reference, kernel, conditions=self._conditions, timed=timed, strict=self._strict)
        host = replace(self._session.host, settings=MeasuringSettings.read())
        try:
            runs = measure_candidate(
                job, host, self._lock if timed or host.device.is_cuda else None
            )
        except MeasurementError:
            raise invalid("The Checker was closed.") from None
        return _result_of(runs)

    def close(self) -> None:
        """End any checks in progress, and give the device back."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _source(given: object, role: str) -> SourceFile:
    if isinstance(given, os.PathLike):
        file = read_source(Path(given))
    elif not isinstance(given, str):
        raise invalid(f"The {role} is {type(given).__name__}. Give source text or a Path.")
    elif given.endswith(".py") and "\n" not in given:
        raise invalid(f"The {role} is text that looks like a file's name. Give a Path.")
    else:
        file = SourceFile(given.encode(errors="surrogatepass"), name=f"{role}.py")
    Limits().check("max_blob_bytes", len(file.content), f"The {role} has {{}} bytes")
    return file


def _result_of(runs: list[MeasuredRun]) -> CheckResult:
    ours, bundles = runs[-1], [run.bundle for run in runs]
    speedup, interval = (found.speedup, found.interval) if (found := ours.speedup) else (None, None)
    samples = ours.samples
    covered = (
        trials_in(samples),
        kernels_in(samples),
        samples.details.own_share if samples else None,
    )
    return CheckResult(ours.status, ours.cause, speedup, ours.findings, bundles, interval, *covered)
