"""The trials beyond the problem as stated. A kernel may refuse them, but not be silently wrong."""

from dataclasses import replace

from kledger_agent.measuring.checks.outputs import CheckSummary, OutputChecker, UnusableTrial
from kledger_agent.measuring.checks.trials import Trials
from kledger_agent.measuring.errors import CandidateRejected, MeasurementError, paragraph
from kledger_agent.measuring.processes.children import Phase
from kledger_agent.measuring.sides import Pair, Sides
from kledger_agent.protocol.messages import NEGATIVE_INTEGERS, Inputs, TrialSpec
from kledger_agent.protocol.requests import ReferenceSide
from kledger_domain.verification.checks import CheckDetails, TrialOutcome, TrialResult

Outcome = tuple[TrialOutcome, str]

# A trial ends as the first of these that any of its cases gives.
_PRECEDENCE: tuple[TrialOutcome, ...] = ("wrong", "refused", "passed", "skipped")
# A kernel may hang on other sizes. It gets this long, plus a multiple of its first check's time.
_LEAST_SECONDS, _FIRST_CHECKS = 20, 5
_MOST_DETAIL, _FEW_SHARE = 500, 0.02


class GeneralTrials:
    """Runs each such trial once. A wrong answer counts only if a fresh pair gives one too.

    The reference does not repeat these calls, and an earlier case may have damaged the candidate,
    so the two sides' state can differ by then.
    """

    def __init__(self, sides: Sides, trials: Trials, first_check_seconds: float) -> None:
        self._sides, self._trials, settings = sides, trials, sides.host.settings
        seconds = _LEAST_SECONDS + round(_FIRST_CHECKS * first_check_seconds)
        self._seconds = min(seconds, settings.compile_timeout_seconds)

    def run(self) -> list[TrialResult]:
        """Each trial's outcome."""
        return [self._trial(spec) for spec in self._trials.specs if spec.general]

    def _trial(self, spec: TrialSpec) -> TrialResult:
        found: dict[TrialOutcome, str] = {}
        for case, words in enumerate(spec.cases):
            outcome, detail = self._case(spec, case)
            if outcome == "wrong":
                self._trials.checker.pair.close()
                outcome, detail = self._case(spec, case)
            if outcome == "passed":
                found[outcome] = f"{found[outcome]}; {words}" if outcome in found else words
            else:
                found.setdefault(outcome, f"With {words}: {detail}")
            if outcome == "wrong" or (
                self._trials.checker.pair.candidate.closed and outcome == "refused"
            ):
                break
        outcome = next((one for one in _PRECEDENCE if one in found), "skipped")
        detail = paragraph(found.get(outcome, "The problem has no inputs that it could vary."))
        return TrialResult(name=spec.name, outcome=outcome, detail=detail[:_MOST_DETAIL])

    def _case(self, spec: TrialSpec, case: int) -> Outcome:
        trials, pair = self._trials, self._trials.require_pair()
        inputs = replace(trials.inputs(spec.name), case=case, trained=trials.weights.trained)
        # Its own summary, so that nothing found here is taken for a fact about the problem.
        summary = CheckSummary(CheckDetails(), {*trials.summary.own_oddities, NEGATIVE_INTEGERS})
        checker = OutputChecker(self._sides, pair, summary)
        try:
            found = (self._compared if spec.compares else self._watched)(checker, spec, inputs)
            _release(pair)
        except UnusableTrial as unusable:
            return "skipped", f"{unusable}."
        except CandidateRejected as rejection:
            pair.close()
            return "refused", rejection.cause
        except MeasurementError as error:
            trials.recover_from(error)
            refused = error.role == "candidate" and error.status != "resource_exceeded"
            return "refused" if refused else "skipped", error.cause
        return ("wrong", found) if found else ("passed", "")

    def _phase(self) -> Phase:
        """The deadline of one call. A hang in it must leave time for the rest of the check."""
        left = self._sides.processes.options.time_limit.left
        limit = {"compile_timeout_seconds": min(self._seconds, round(left / 4, 2))}
        return Phase("compile", self._sides.host.settings.model_copy(update=limit))

    def _compared(self, checker: OutputChecker, spec: TrialSpec, inputs: Inputs) -> str | None:
        """Compare one case's outputs, and say what is wrong or None. Raises `UnusableTrial`."""
        pair, expected = checker.pair, checker.expect("check", inputs, whole=True)
        pair.memory.release(pair.reference, keep_outputs=True)
        made = checker.caller.call(pair.candidate, self._phase(), inputs)
        if made.call.ended:
            raise UnusableTrial(made.call.ended.detail)
        pair.memory.release(pair.candidate, keep_outputs=True)
        if fault := checker.fault_of_form(made, expected):
            return fault[1]
        parts = checker.compare_whole(expected, inputs, spec.tolerance)
        wrong = [
            part
            for part in parts
            if (part.loose_excess if spec.tolerance else part.excess) > 1 and not part.may_be_chance
        ]
        if not wrong:
            return None
        if doubt := pair.reference.ask("check", ReferenceSide.doubt_expected):
            raise UnusableTrial(doubt)
        few = sum(p.loose_mismatches for p in wrong) < _FEW_SHARE * sum(p.elements for p in wrong)
        if spec.tolerance and few and checker.summary.details.no_fp64:
            raise UnusableTrial("a few elements differ, as at a kink, and fp64 cannot settle that")
        worst = max(wrong, key=lambda part: part.excess)
        if spec.tolerance:
            worst = replace(worst, excess=worst.loose_excess, tolerance=spec.tolerance)
        return checker.described(worst)

    def _watched(self, checker: OutputChecker, spec: TrialSpec, inputs: Inputs) -> str | None:
        """Likewise, for a trial that judges a call by itself."""
        pair = checker.pair
        if not (ended := checker.caller.call(pair.candidate, self._phase(), inputs).call.ended):
            return None
        if ended.outcome == "skipped":
            raise UnusableTrial(ended.detail)
        pair.memory.release(pair.candidate)
        if checker.caller.call(pair.reference, "check", inputs).call.ended:
            raise UnusableTrial("the reference does the same")
        return f"{ended.detail}."


def _release(pair: Pair) -> None:
    pair.memory.release(pair.candidate)
    pair.memory.release(pair.reference)
