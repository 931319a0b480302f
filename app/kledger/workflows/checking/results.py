"""What came of checking one candidate, as a training loop wants it."""

import socket
from dataclasses import dataclass, field
from typing import Literal

from kledger_agent.measuring import Probe
from kledger_agent.measuring.submissions import MeasuredRun
from kledger_domain.digests import Json
from kledger_domain.evidence.coverage import Kernel, Trial, coverage_lines, kernels_in, trials_in
from kledger_domain.evidence.findings import BUSY_HOST, UNVERIFIED_TIME
from kledger_domain.verification.verdicts import WEAK_PROBLEM

NOT_CHECKED = "not_checked"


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
    device: str | None = None
    """Where both sides ran, as in `NVIDIA H100 PCIe (cuda:1 of node7)`. None if nothing ran."""
    at_fault: Literal["host", "problem"] | None = None
    """What was at fault, where the result says too little about the candidate to learn from."""
    baseline: Literal["eager", "torch.compile"] = "eager"
    """How the reference was run, for the speed-up."""

    @property
    def passed(self) -> bool:
        """Whether its outputs were right on the problem as stated, and if strict also beyond it."""
        return self.status == "passed"

    @property
    def feedback(self) -> str:
        """The text to hand back to a model for another turn."""
        if not self.passed:
            return f"It did not pass ({self.status}). {self.cause}"
        lines = ["It passed."]
        if self.speedup and self.speedup_interval:
            low, high = self.speedup_interval
            figures = f"{self.speedup:.2f}× (95%: {low:.2f}× to {high:.2f}×)"
            lines[0] += f" Its speed-up over {self.baseline} is {figures}."
        lines += [
            f"{code}: {message}" for code, message in self.findings.items() if code != BUSY_HOST
        ]
        if self.kernels:
            kernels = coverage_lines([], self.kernels, self.own_share)["kernels"]
            lines.append(f"Slowest kernels, with {kernels}.")
        return "\n".join(lines)


def result_of(runs: list[MeasuredRun], device: Probe) -> CheckResult:
    """The result that a job's runs give, of which the candidate's is the last."""
    ours = runs[-1]
    samples, speedup, findings = ours.samples, ours.speedup, ours.findings
    unhealthy = " ".join(samples.unhealthy) if samples and speedup else ""
    if unhealthy:
        speedup, findings = None, findings | {UNVERIFIED_TIME: unhealthy}
    at_fault: Literal["host", "problem"] | None = None
    if ours.status == "invalid_reference" or (WEAK_PROBLEM in findings and not ours.cause):
        at_fault = "problem"
    elif ours.status == NOT_CHECKED or unhealthy:
        at_fault = "host"
    return CheckResult(
        ours.status,
        ours.cause,
        speedup.speedup if speedup else None,
        findings,
        [run.bundle for run in runs],
        speedup.interval if speedup else None,
        trials_in(samples),
        kernels_in(samples),
        samples.details.own_share if samples else None,
        f"{device.name} ({device.device} of {socket.gethostname()})",
        at_fault,
        "torch.compile" if samples and samples.details.baseline else "eager",
    )


def not_checked(cause: str) -> CheckResult:
    """The result of a candidate that no host could take."""
    return CheckResult(NOT_CHECKED, cause, at_fault="host")
