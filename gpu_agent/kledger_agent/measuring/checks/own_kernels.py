"""What follows from the kernels that a candidate ran: a finding, or that it was not checked."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from kledger_agent.measuring.calls import fresh_seed
from kledger_agent.measuring.checks.trials import Trials
from kledger_agent.measuring.errors import (
    CandidateRejected,
    MeasurementError,
    NotChecked,
    mismatch,
    paragraph,
)
from kledger_agent.measuring.processes.children import Child
from kledger_agent.measuring.processes.toolchain import lack_behind
from kledger_agent.measuring.sides import Sides
from kledger_agent.protocol.messages import Inputs, KernelReport
from kledger_agent.protocol.requests import CandidateSide
from kledger_domain.verification.checks import KernelShare, TrialOutcome, TrialResult
from kledger_domain.verification.kinds import module


def find_own_kernels(sides: Sides, trials: Trials) -> None:
    """Profile a call of the latest candidate. Raises `NotChecked` as `record_kernels` does."""
    candidate = trials.require_pair().candidate
    try:
        report = candidate.ask("compile", CandidateSide.list_kernels, fresh_seed())
    except MeasurementError as error:
        return trials.recover_from(error)
    return record_kernels(sides, report)


@contextmanager
def requiring_more_than_a_fallback(sides: Sides, trials: Trials) -> Iterator[None]:
    """Around the first check. Right or wrong, a fallback says nothing about the kernel."""
    rejection = None
    try:
        yield
    except CandidateRejected as rejected:
        if not rejected.mismatch:
            raise
        rejection = rejected
    pair = trials.checker.pair
    if pair.candidate.ask("check", CandidateSide.may_have_fallen_back):
        find_own_kernels(sides, trials)
        # The reference has not made that call.
        pair.close()
    if rejection:
        raise rejection


def record_kernels(sides: Sides, report: KernelReport) -> None:
    """Put a report into the result. Raises `NotChecked` if this host could run only a fallback."""
    job, device, details = sides.job, sides.host.device, sides.result.details
    total = sum(kernel.ns for kernel in report.kernels) or 1
    details.kernels = [
        KernelShare(name=paragraph(one.name) or "unnamed", origin=one.origin, share=one.ns / total)
        for one in report.kernels
    ]
    details.no_own_kernel, is_module = None, job.kind == module.NAME
    is_unknown = device.is_cuda and not report.kernels
    if report.own_result_is_used or is_unknown or not (is_module or report.defines):
        return
    errors = "".join(
        f" It hid this error: it {error[:600].rstrip('.')}." for error in report.swallowed
    )
    # A function that is measured on a CPU on purpose has a path for that.
    if report.defines and (is_module or job.count_lines):
        architecture = device.facts.architecture if device.is_cuda else None
        lack = None
        if report.defines == "gpu" and not device.is_cuda:
            lack = "Its kernel needs a GPU, and this job ran on the CPU."
        if lack := lack or (errors and lack_behind(errors, architecture)):
            raise NotChecked(f"{lack} Only its fallback ran.{errors}", "candidate")
    details.no_own_kernel = paragraph(f"{_why_none(report)}{errors}")


def _why_none(report: KernelReport) -> str:
    if own := [kernel.name for kernel in report.kernels if kernel.origin == "own"]:
        return f"Its own code ran ({', '.join(own[:3])}), but computed none of its output."
    if report.defines:
        return "It defines a kernel that never ran, so a fallback computed all of its output."
    compiled = any(kernel.origin == "compiled" for kernel in report.kernels)
    by = "torch.compile's kernels and a library's" if compiled else "a library's kernels"
    return f"It defines no kernel of its own: {by} computed all of its output."


def sanitize(sides: Sides, candidate: Child) -> None:
    """Run its own kernels under compute-sanitizer. Raises `CandidateRejected` for a fault."""
    details, seed = sides.result.details, fresh_seed()
    own = [kernel.name for kernel in details.kernels if kernel.origin == "own"]
    # The tool matches a part of the mangled name, which holds the bare one.
    names = [re.findall(r"\w+(?=[<(]|$)", name)[:1] for name in own if name != "others"]
    for tool in ("memcheck", "racecheck"):
        result = TrialResult(name=tool, outcome="skipped", detail="No kernel of its own ran.")
        if watched := [name for found in names for name in found]:
            ended = candidate.ask("compile", CandidateSide.sanitize, tool, watched, seed)
            if ended and ended.outcome == "wrong":
                cause = f"compute-sanitizer found: {ended.detail}"
                raise mismatch("incorrect_numerical", cause, Inputs(seed, tool), watched=True)
            outcome: TrialOutcome = "skipped" if ended else "passed"
            result = TrialResult(
                name=tool, outcome=outcome, detail=paragraph(ended.detail) if ended else ""
            )
        details.general_trials.append(result)
