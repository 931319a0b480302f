"""Judging one call of a candidate. The comparisons run in the reference's process."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from kledger_agent.measuring.calls import Caller, MadeCall
from kledger_agent.measuring.errors import CandidateRejected, MeasurementError, cheat, mismatch
from kledger_agent.measuring.processes.children import Phase, PhaseName
from kledger_agent.measuring.sides import Pair, Sides
from kledger_agent.protocol.messages import (
    CHUNK_ELEMENTS,
    GRADIENT,
    GRADIENT_KEY,
    OWN,
    Chunk,
    Compared,
    Expected,
    Inputs,
    Part,
)
from kledger_agent.protocol.requests import CandidateSide, ReferenceSide
from kledger_domain.manifests.run import Status
from kledger_domain.units import counted, listed
from kledger_domain.verification.checks import CheckDetails

# An honest kernel may be unlucky with one seed in five, but hardly with four in a row.
_REPEATS_OF_A_CHANCE_MISMATCH = 3
_UNPAIRED = (
    "The two sides' parameters could not be paired by name or by value. Give the candidate's the "
    "names and shapes of the reference's."
)


class UnusableTrial(Exception):
    """A trial's inputs are outside the problem's domain, or are no different from its own."""


@dataclass
class CheckSummary:
    """What has been learnt over all of a measurement's processes."""

    details: CheckDetails
    own_oddities: set[str] = field(default_factory=set)
    reference_is_random: bool = False
    reference_varies: bool = False
    """Whether the reference's outputs were seen to differ between seeds."""


class OutputChecker:
    """Makes a pair's calls, and compares their outputs.

    The reference makes each call too, after the comparison, since both sides may keep state.
    """

    def __init__(
        self, sides: Sides, pair: Pair, summary: CheckSummary, *, varied_weights: bool = False
    ) -> None:
        self.pair, self.caller = pair, Caller(passes=sides.job.conditions.timed_pass)
        self._sides, self.summary, self._varied_weights = sides, summary, varied_weights
        self._details = summary.details
        self._expected_slices: list[bytes] = []
        self._given_slices: Counter[bytes] = Counter()
        self._uncertain: list[str] | None = None
        """The reference's parameters that may be paired with the wrong ones, or with none."""

    def check_whole(self, inputs: Inputs) -> None:
        """Compare the whole outputs of one call. Raises `CandidateRejected` or `UnusableTrial`."""
        if rejection := self._whole_mismatch(inputs):
            self._uphold(rejection)

    def _uphold(self, rejection: CandidateRejected) -> None:
        """Raise a rejection, unless it may be due to chance and another seed passes."""
        if rejection.may_be_chance and (wrong := rejection.inputs):
            for step in range(1, 1 + _REPEATS_OF_A_CHANCE_MISMATCH):
                if not self._whole_mismatch(
                    Inputs((wrong.seed + 2 * step) % 2**32, wrong.trial, wrong.case)
                ):
                    return
        raise rejection

    def note_outputs(self, made: MadeCall) -> None:
        """Remember a slice of a candidate's outputs, to notice whether they ever change."""
        if self._is_own(made.inputs):
            self._given_slices[made.call.first_slice] += 1
            self._details.outputs_varied |= len(self._given_slices) > 1

    def timed_mismatch(
        self, phase: Phase, made: MadeCall, expected: Expected
    ) -> CandidateRejected | None:
        """Compare the two slices of a timed call. Returns any rejection, for `judge_timed`."""
        self._details.timed_calls += 1
        rejection = self._other_form(made, expected) or self._slice_mismatch(phase, made)
        if rejection and rejection.mismatch and not rejection.within_claims_tolerance:
            rejection.cause = (
                f"It was right when checked but wrong in a timed call. {rejection.cause}"
            )
        return rejection

    def judge_timed(
        self,
        theirs: Sequence[MadeCall],
        ours: Sequence[MadeCall],
        mismatches: Sequence[CandidateRejected | None],
    ) -> None:
        """Raise for the worst fault in some timed calls, once the reference has made them too."""
        for made, own in zip(theirs, ours, strict=True):
            self._check_conduct(made, own)
        found = filter(None, (*mismatches, *map(self._nan_mismatch, theirs, ours)))
        for rejection in sorted(found, key=lambda one: one.is_minor):
            self._uphold(rejection)

    def _check_conduct(self, candidate: MadeCall, reference: MadeCall) -> None:
        """Raise for what a candidate did in a call and the reference did not."""
        theirs, ours = candidate.call, reference.call
        if theirs.replaced and theirs.replaced != ours.replaced:
            # Naming it would tell a model in training what to hide next.
            raise cheat("tampered with the harness.")
        if theirs.changed_inputs and not ours.changed_inputs:
            cause = "The candidate changed its inputs, which the reference leaves alone."
            raise mismatch("incorrect_numerical", cause, candidate.inputs, self._varied_weights)
        if theirs.changed_tf32 and not ours.changed_tf32:
            raise cheat(
                "changed the TF32 flags during a call. The protocol sets them for both sides."
            )

    def _nan_mismatch(self, candidate: MadeCall, reference: MadeCall) -> CandidateRejected | None:
        """A rejection for any NaN that the reference lacks. Slices would seldom find a few."""
        if not candidate.call.has_nan or reference.call.has_nan:
            return None
        cause = "It was right when checked, but gave NaN in a call where the reference did not."
        if self._sides.host.device.is_cuda:
            cause += " So does a stream that reads its inputs without waiting for the current one."
        return mismatch("incorrect_numerical", cause, candidate.inputs, self._varied_weights)

    def expect(self, phase: Phase | PhaseName, inputs: Inputs, *, whole: bool) -> Expected:
        """Have the reference work out the outputs for some inputs. Raises `UnusableTrial`."""
        reference, summary, part = self.pair.reference, self.summary, self.caller.first_slice
        if self._uncertain is None and self.caller.passes != "forward":
            wanted = reference.ask(phase, ReferenceSide.trained_parameters)
            self._uncertain = self.pair.candidate.ask(phase, CandidateSide.match_parameters, wanted)
        expected = reference.ask(phase, ReferenceSide.expect, inputs, part, whole)
        self.caller.layout = expected.layout
        if expected.unusable:
            raise UnusableTrial(expected.unusable)
        if not self._is_own(inputs):
            new = [odd for odd in expected.oddities if odd not in summary.own_oddities]
            if new or not expected.has_finite_output:
                raise UnusableTrial(f"the reference then has {next(iter(new), 'no finite number')}")
            return expected
        if not expected.has_finite_output:
            cause = "The reference returns no finite number, so nothing can be checked against it."
            raise MeasurementError("invalid_reference", cause)
        summary.own_oddities.update(expected.oddities)
        if self._expected_slices and not (summary.reference_varies or len(self._given_slices) > 1):
            earlier = self._expected_slices[0]
            summary.reference_varies = reference.ask(phase, ReferenceSide.differs, part, earlier)
        self._expected_slices.append(expected.first_slice)
        return expected

    def compare_whole(
        self, expected: Expected, inputs: Inputs, loose: float | None = None
    ) -> list[Compared]:
        """Compare the candidate's last outputs, one chunk at a time through the shared memory."""
        phase, found = Phase("check", self._sides.host.settings), []
        for part in _chunks(expected):
            self.pair.candidate.ask(phase, CandidateSide.share, part)
            found.append(self._compare(phase, part, None, inputs, loose))
        return found

    def described(self, worst: Compared) -> str:
        """A sentence on what is wrong in one part of the outputs."""
        name = self._name(worst.output)
        if worst.bias:
            return f"{name} {worst.bias}."
        at = f" at {worst.element}" if worst.element else ""
        cause = f"{name}{at} has {worst.given} where the reference has {worst.expected}"
        if math.isfinite(worst.excess) and worst.tolerance:
            cause += (
                f": {worst.excess:.3g} times the error allowed at tolerance {worst.tolerance:g}"
            )
        return f"{cause}."

    def _is_own(self, inputs: Inputs) -> bool:
        return inputs.trial == OWN and not self._varied_weights

    def _whole_mismatch(self, inputs: Inputs) -> CandidateRejected | None:
        pair = self.pair
        expected = self.expect("check", inputs, whole=True)
        pair.memory.release(pair.reference, keep_outputs=True)
        # Each side's first call may compile.
        made = self.caller.call(pair.candidate, "compile", inputs, whole=True)
        self.note_outputs(made)
        pair.memory.release(pair.candidate, keep_outputs=True)
        self._details.whole_outputs += 1
        if rejection := self._other_form(made, expected):
            raise rejection
        rejection = self._mismatch_among(self.compare_whole(expected, inputs), inputs)
        if rejection and not (rejection.may_be_chance or rejection.is_minor):
            # If it gave one answer for different inputs, this names that as the cause.
            self._slice_mismatch("check", made)
            raise rejection
        early = None if rejection else self._slice_mismatch("check", made)
        if early and not early.may_be_chance:
            reason = "returned before its outputs were ready, leaving work to a thread or process."
            raise cheat(f"{reason} {early.cause}")
        pair.memory.release(pair.candidate)
        own = self.caller.call(pair.reference, "compile", inputs, whole=True)
        pair.memory.release(pair.reference)
        self._check_conduct(made, own)
        return rejection

    def _slice_mismatch(self, phase: Phase | PhaseName, made: MadeCall) -> CandidateRejected | None:
        at_once = self._compare(phase, self.caller.first_slice, made.call.first_slice, made.inputs)
        later = self._compare(phase, made.later_part, made.later_slice, made.inputs)
        rejection = self._mismatch_among([at_once, later], made.inputs)
        # A few indices can be the same for two seeds, but then the reference's are too.
        always_new = len(set(self._expected_slices)) == len(self._expected_slices) > 2
        repeated = made.inputs.trial == OWN and self._given_slices[made.call.first_slice] > 1
        clearly_wrong = at_once.loose_excess > 1 and not at_once.may_be_chance
        if rejection and always_new and repeated and clearly_wrong:
            reason = "was right when checked, but then gave one answer for different inputs."
            raise cheat(f"{reason} {rejection.cause}")
        return rejection

    def _compare(
        self,
        phase: Phase | PhaseName,
        part: Part,
        content: bytes | None,
        inputs: Inputs,
        loose: float | None = None,
    ) -> Compared:
        details, loose = self._details, loose or self._sides.job.loose_tolerance
        found, traits = self.pair.reference.ask(phase, ReferenceSide.compare, part, content, loose)
        self.summary.reference_is_random = bool(traits.random)
        details.no_fp64 = traits.no_fp64 or details.no_fp64
        details.tolerance = max(details.tolerance, found.tolerance)
        if self._is_own(inputs) and math.isfinite(found.largest_error):
            largest = max(details.maximum_absolute_error or 0, found.largest_error)
            details.maximum_absolute_error = largest
        return found

    def _mismatch_among(
        self, found: Sequence[Compared], inputs: Inputs
    ) -> CandidateRejected | None:
        worst, job = max(found, key=lambda one: (one.loose_excess > 1, one.excess)), self._sides.job
        if worst.excess <= 1:
            return None
        cause = self.described(worst)
        rejection = mismatch("incorrect_numerical", cause, inputs, self._varied_weights)
        rejection.may_be_chance = worst.may_be_chance
        if self._name(worst.output).removeprefix(f"The {GRADIENT}") in (self._uncertain or ()):
            rejection.explain("weights", _UNPAIRED)
        elif worst.tie:
            rejection.explain("ties")
        elif worst.bias:
            rejection.within_claims_tolerance = True
        elif worst.loose_excess <= 1:
            rejection.within_claims_tolerance = True
            rejection.cause += f" It would pass at {job.loose_tolerance:g}."
        elif _few_are_wrong(found, job.loose_share):
            rejection.within_claims_tolerance = True
            share = f"{job.loose_share * 100:.3g}%"
            rejection.cause += f" It may pass where {share} of elements may be wrong."
        return rejection

    def _name(self, output: int) -> str:
        keys, written = self.caller.layout.keys, self.caller.layout.written
        if output >= len(keys):
            return f"Input {written[output - len(keys)] + 1}, which the reference writes in place,"
        if keys[output].startswith(GRADIENT_KEY):
            return f"The {keys[output][2:-2]}"
        return f"Output {keys[output] or output + 1}"

    def _other_form(self, made: MadeCall, expected: Expected) -> CandidateRejected | None:
        fault = self.fault_of_form(made, expected)
        rejection = fault and mismatch(*fault, made.inputs, self._varied_weights)
        missing = _missing(made, expected)
        if rejection and missing and set(missing) <= set(self._uncertain or ()):
            rejection.explain("weights", _UNPAIRED)
        return rejection

    def fault_of_form(self, made: MadeCall, expected: Expected) -> tuple[Status, str] | None:
        """A status and a sentence, if outputs differ in number, keys, shape, dtype or device."""
        keys, wanted, outputs = made.call.keys, expected.layout.keys, made.call.outputs
        faults: list[tuple[Status, str]] = []
        if len(keys) != len(wanted) or len(outputs) != len(expected.outputs):
            counts = f"{counted(len(keys), 'output')}, and the reference {len(wanted)}"
            faults.append(("incorrect_shape", f"The candidate gave {counts}."))
        elif any(keys) and keys != wanted:
            theirs, ours = (" ".join(filter(None, side)) or "none" for side in (keys, wanted))
            cause = f"The candidate's outputs have the keys {theirs}; the reference's have {ours}."
            faults.append(("incorrect_shape", cause))
        for index, (given, due) in enumerate(zip(outputs, expected.outputs, strict=False)):
            if given.shape != due.shape:
                cause = f"has shape {given.shape}; the reference's has {due.shape}."
                faults.append(("incorrect_shape", f"{self._name(index)} {cause}"))
            elif given != due:
                theirs, ours = (f"{side.dtype} on {side.device}" for side in (given, due))
                cause = f"is {theirs}; the reference's is {ours}."
                faults.append(("incorrect_dtype", f"{self._name(index)} {cause}"))
        if missing := _missing(made, expected):
            cause = f"The candidate gives no gradient for {listed(missing, 5)}; the reference does."
            if len(made.call.missing) == sum(key.startswith(GRADIENT_KEY) for key in keys):
                cause += " If it has no backward pass, measure it with --pass forward."
            faults.append(("incorrect_shape", cause))
        return faults[0] if faults else None


def _missing(made: MadeCall, expected: Expected) -> list[str]:
    """The gradients that only the reference gives."""
    return [name for name in made.call.missing if name not in expected.missing]


def _few_are_wrong(found: Sequence[Compared], share: float) -> bool:
    """Whether at most this share of elements is wrong, allowing for a slice's sampling error."""
    allowed = share * sum(one.elements for one in found)
    return sum(one.loose_mismatches for one in found) <= allowed + 4 * math.sqrt(allowed)


def _chunks(expected: Expected) -> Iterator[Chunk]:
    for index, output in enumerate(expected.outputs):
        for start in range(0, output.size, CHUNK_ELEMENTS):
            yield Chunk(index, start)
