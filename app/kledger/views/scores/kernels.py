"""One kernel as a score counts it."""

from kledger.views.runs.view import RunView
from kledger.views.scores.evaluations import Result
from kledger_domain.evidence.comparison import DEFAULT_MARGIN, ComparisonAnswer
from kledger_domain.evidence.findings import (
    EXCESSIVE_SPEEDUP,
    NO_SOURCE,
    UNVERIFIED_TIME,
    excessive,
)
from kledger_domain.evidence.levels import EvidenceLevel
from kledger_domain.evidence.ranking import is_ratio
from kledger_domain.evidence.scores import OWN_RESULTS, Attempt
from kledger_domain.verification.verdicts import (
    FAILED_CHECK,
    NO_OWN_KERNEL,
    WEAK_PROBLEM,
    Finding,
    Verdict,
)

_FLAGS = (WEAK_PROBLEM, FAILED_CHECK, NO_SOURCE)
_CONFIRMED = (EvidenceLevel.VERIFIED, EvidenceLevel.REPLICATED)
# Under version 1 of the rules, only these verdicts tell how the check went.
_AFTER_A_CHECK = (Verdict.CONFIRMED, Verdict.SLOWER, Verdict.FASTER, Verdict.INCORRECT)


class KernelView:
    """The result that counts for one sample of one problem, beside its baseline if it has one."""

    def __init__(self, result: Result, baseline: RunView | None, results: int) -> None:
        run = result.run
        self.result, self.run, self.baseline = result, run, baseline
        self.level, self.problem, self.sample = result.place
        self.run_id, self.title = run.id, run.title or run.name
        self.repeated = results > 1 and result.source != OWN_RESULTS
        """Whether several results were imported for this kernel. Re-evaluations do not count."""
        self.findings = list(run.findings)
        passed, weak = run.status == "passed", self.has(WEAK_PROBLEM)
        timed = passed and not result.impossible
        # For a weak problem, an outside source's speed-up is quoted, but we give none.
        void = self.has(UNVERIFIED_TIME) or (weak and result.source == OWN_RESULTS)
        self.speedup = self._ratio() if timed and not void else None
        if baseline and not (weak or self.has(EXCESSIVE_SPEEDUP)):
            self.findings += excessive(self.speedup)
        self.lacks_baseline = result.needs_baseline and not (weak or void) and self.speedup is None
        paired = run.facts.paired if self.speedup else None
        self.speedup_interval = paired.interval if paired else None
        compiled = passed or bool(result.label("compiled"))
        correct = passed or (compiled and bool(result.label("correct")))
        self.own_kernel = self._own_kernel()
        self.attempt = Attempt(
            *result.place,
            compiled,
            correct,
            timed,
            self.speedup,
            weak,
            self._clear_speedup(),
            self.own_kernel,
        )
        self.flags = [f for f in self.findings if f.code in _FLAGS] if correct else []
        """The findings that exclude a kernel from every score except the one as claimed."""
        if correct and run.contradicted and run.tally.incorrect and not self.has(FAILED_CHECK):
            # Version 1 of the rules left no finding.
            self.flags.append(Finding(FAILED_CHECK, "A rerun found it incorrect."))

    def _ratio(self) -> float | None:
        ratio = self.result.own_speedup
        if self.baseline and self.run.primary_ns:
            ratio = self.baseline.sort_ns / self.run.primary_ns
        return ratio if ratio and is_ratio(ratio) else None

    def _clear_speedup(self) -> float | None:
        """In our own measurements, the interval's low end less the margin that FASTER needs.

        It is 0 for one of ours that is not FASTER, and None for a kernel that lacks a baseline.
        """
        if self.result.source != OWN_RESULTS:
            return self.speedup
        paired = self.run.facts.paired
        if self.speedup_interval and paired and paired.answer is ComparisonAnswer.FASTER:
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

    @property
    def confirmed(self) -> bool:
        """Whether reruns confirmed its figure, and nothing has flagged it."""
        return self.attempt.timed and self.run.evidence_level in _CONFIRMED and not self.flags
