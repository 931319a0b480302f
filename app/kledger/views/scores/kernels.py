"""One kernel as a score counts it."""

import math
import re
import textwrap
from dataclasses import replace

from kledger.views.runs.view import RunView
from kledger.views.scores.entries import FLAGS, Merit
from kledger.views.scores.evaluations import Result
from kledger.views.snapshot import lazy
from kledger_domain.evidence.comparison import DEFAULT_MARGIN
from kledger_domain.evidence.findings import (
    EXCESSIVE_SPEEDUP,
    FASTER_THAN_HARDWARE,
    UNVERIFIED_TIME,
    excessive,
)
from kledger_domain.evidence.levels import EvidenceLevel
from kledger_domain.evidence.ranking import is_ratio
from kledger_domain.evidence.scores import Attempt, Reference
from kledger_domain.verification.verdicts import (
    FAILED_CHECK,
    NO_OWN_KERNEL,
    WEAK_PROBLEM,
    Finding,
    Verdict,
)

# Under version 1 of the rules, only these verdicts tell how the check went.
_AFTER_A_CHECK = (Verdict.CONFIRMED, Verdict.SLOWER, Verdict.FASTER, Verdict.INCORRECT)
_ONLY_A_NUMBER = re.compile(r"Level \d+ problem \d+")


class KernelView:
    """The result that counts for one sample of one problem, beside its baseline if it has one."""

    def __init__(
        self, result: Result, over: Reference, baseline: RunView | None, *, repeated: bool
    ) -> None:
        run, entry = result.run, result.entry
        self.result, self.run, self.baseline = result, run, baseline
        self.level, self.problem = self.place = entry.level, entry.problem
        self.title = run.title or run.name
        self.repeated = repeated
        """Whether several results were imported for this kernel. Re-evaluations do not count."""
        self.findings = list(run.findings)
        self.correct, self.confirmed = entry.merit > Merit.FAILED, entry.merit == Merit.CONFIRMED
        weak = self.has(WEAK_PROBLEM)
        # For a weak problem, an outside source's speed-up is quoted, but we give none.
        void = self.has(UNVERIFIED_TIME) or (weak and entry.ours)
        self.speedup = self._ratio(over) if entry.timed and not void else None
        if baseline and not (weak or self.has(EXCESSIVE_SPEEDUP)):
            self.findings += excessive(self.speedup)
        unknown = entry.timed and not (weak or void) and self.speedup is None
        self.lacks_baseline = unknown and result.needs_baseline
        self.over_another = unknown and entry.ours and result.reference is not over
        """Whether we timed it against another reference than the one that the score is over."""
        paired = run.facts.paired if self.speedup and over is result.reference else None
        self.speedup_interval = paired.interval if paired else None
        self.own_kernel = self._own_kernel()
        self.attempt = Attempt(
            entry.compiled,
            self.correct,
            entry.timed,
            self.speedup,
            weak,
            self._clear_speedup(),
            self.own_kernel,
        )
        if entry.merit == Merit.REFUTED and not self.has(FAILED_CHECK):
            # Version 1 of the rules left no finding.
            self.findings.append(Finding(FAILED_CHECK, "A rerun found it incorrect."))
        self.flags = [f for f in self.findings if f.code in FLAGS] if self.correct else []
        """The findings that exclude a kernel from the unflagged and the confirmed figures."""

    @property
    def run_id(self) -> str:
        """The id of its run."""
        return self.run.id

    @property
    def only_numbered(self) -> bool:
        """Whether its problem has no name but its number."""
        operation = self.run.operation
        return not operation or bool(_ONLY_A_NUMBER.fullmatch(operation.title or ""))

    @property
    def problem_title(self) -> str | None:
        """Its problem's name or, if that is only a number, the start of its description."""
        if (operation := self.run.operation) is None:
            return None
        if self.only_numbered and operation.description:
            sentence = operation.description.partition(". ")[0].removesuffix(".")
            return textwrap.shorten(sentence, 70, placeholder="…")
        return operation.title or operation.name

    def has_other_reference(self, other: "KernelView") -> bool:
        """Whether the two are known to have different reference modules."""
        return self.run.problem != other.run.problem and all(
            run.operation and run.operation.model.reference_digest for run in (self.run, other.run)
        )

    @property
    def outcome(self) -> str:
        """Its run's status, unless that would misstate how its check went."""
        if self.result.entry.merit == Merit.REFUTED:
            return "failed_a_check"
        untimed = self.correct and self.run.status != "passed"
        return "passed_without_timing" if untimed else self.run.status

    @property
    def evidence_level(self) -> EvidenceLevel:
        """How well its run is supported."""
        return self.run.evidence_level

    @property
    def contradicted(self) -> bool:
        """Whether reruns contradict its run."""
        return self.run.contradicted

    @lazy
    def unrefuted(self) -> Attempt:
        """The attempt as a comparison counts it: without what a check or a rerun has refuted."""
        untimed = replace(self.attempt, speedup=None, clear_speedup=0)
        if self.result.entry.merit == Merit.REFUTED:
            return replace(untimed, correct=False, timed=False)
        slower = self.run.contradicted and self.run.tally.slower
        void = slower or self.attempt.weak or self.has(FASTER_THAN_HARDWARE)
        return untimed if void else self.attempt

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The least and the most that its unrefuted speed-up can be; None if it has none."""
        speedup = self.unrefuted.speedup
        if speedup is None:
            return None
        if self.result.entry.ours and (self.run.facts.unhealthy or not self.speedup_interval):
            return 0, math.inf
        return self.speedup_interval or (speedup, speedup)

    def _ratio(self, over: Reference) -> float | None:
        ratio = self.result.own_speedup(over)
        if self.baseline and self.run.primary_ns:
            ratio = self.baseline.sort_ns / self.run.primary_ns
        return ratio if ratio and is_ratio(ratio) else None

    def _clear_speedup(self) -> float | None:
        """In our own measurements, the interval's low end less the margin that FASTER needs.

        It is 0 for one of ours on an unhealthy device, and None for a kernel without a baseline.
        """
        if not self.result.entry.ours or self.over_another:
            return self.speedup
        if self.speedup_interval and not self.run.facts.unhealthy:
            return self.speedup_interval[0] / (1 + DEFAULT_MARGIN)
        return 0

    def _own_kernel(self) -> bool | None:
        """Whether a kernel of its own computed any output; None if nothing has profiled it."""
        if self.has(NO_OWN_KERNEL):
            return False
        share = self.run.own_share
        if share is None and self.run.facts.outcomes:
            share = self.run.facts.assess().own_share
        return None if share is None else share > 0

    def has(self, code: str) -> bool:
        """Whether it has the finding."""
        return any(finding.code == code for finding in self.findings)

    @property
    def checked(self) -> bool:
        """Whether a rerun, timed or not and on any hardware, passed it or found it wrong."""
        return any(
            rerun.passed_check
            or rerun.verdict in _AFTER_A_CHECK
            or any(finding.code == FAILED_CHECK for finding in rerun.findings)
            for rerun in self.run.facts.outcomes
            if not rerun.withdrawn
        )
