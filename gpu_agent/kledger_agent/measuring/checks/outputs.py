"""Judging one call of a candidate. The comparisons run in the reference's process."""

import math
import secrets
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from kledger_agent.measuring.errors import CandidateRejected, MeasurementError, cheat, rejection_in
from kledger_agent.measuring.processes.children import Child, Phase
from kledger_agent.measuring.sides import Pair, Sides
from kledger_agent.protocol.replies import Compared, Differs, Expected, FreshCall, Layout, Reply
from kledger_agent.protocol.wire import CHUNK_ELEMENTS, NOTHING_FINITE
from kledger_domain.digests import Json
from kledger_domain.manifests.run import Status
from kledger_domain.units import counted
from kledger_domain.verification.checks import OWN

# An honest kernel may have such luck with one seed in five, but hardly with four in a row.
_REPEATS_OF_A_DOUBTFUL_MISS = 3
_SEEDS = 2**32


def fresh_seed() -> int:
    """A seed that no candidate can predict."""
    return secrets.randbelow(_SEEDS)


class UnusableDraw(Exception):
    """A varied draw is outside the problem, or is no different. The message says why."""


@dataclass(frozen=True)
class SampledCall:
    """One call, with two random slices of its outputs."""

    seed: int
    call: FreshCall
    first_look: bytes
    """The slice that was taken the moment that the call returned."""
    part: Json
    shown: bytearray
    """The `part` that the parent named after the child had reported its time."""
    round_trip_ns: int


@dataclass
class CheckSummary:
    """What has been compared, over all of a measurement's processes."""

    details: Json = field(default_factory=lambda: {"wholeOutputs": 0, "timedCalls": 0})
    """As `CheckDetails` reads them."""
    own_oddities: set[str] = field(default_factory=set)
    random: bool = False
    """Whether the reference was found to draw random numbers."""
    reference_varies: bool = False

    def note(self, found: Compared, *, own: bool) -> None:
        """Take in one comparison, which was on the problem's `own` draw and weights, or not."""
        details, self.random = self.details, found.random
        details["tolerance"] = max(details.get("tolerance", 0), found.tolerance)
        if own and math.isfinite(found.largest_error):
            error = max(details.get("maximumAbsoluteError", 0), found.largest_error)
            details["maximumAbsoluteError"] = error
        if found.no_fp64:
            details["noFp64"] = found.no_fp64


class OutputChecker:
    """Makes a pair's calls, and compares their outputs.

    The reference makes each call too, after the comparison, since both sides may keep state.
    """

    def __init__(self, sides: Sides, pair: Pair, summary: CheckSummary, weights: str = OWN) -> None:
        self.pair = pair
        self.flushes = 1
        self._sides, self._summary, self._weights = sides, summary, weights
        self._first_look = {"seed": fresh_seed()}
        self._layout = Layout(keys=[], written=[])
        self._expected_looks: list[bytes] = []
        self._looks: Counter[bytes] = Counter()

    def check_whole(self, seed: int, draw: str = OWN) -> None:
        """Compare the whole outputs of one call. Raises `CandidateRejected` or `UnusableDraw`."""
        if rejection := self._whole_miss(seed, draw):
            self.uphold(rejection)

    def uphold(self, rejection: CandidateRejected) -> None:
        """Raise a rejection, unless it is doubtful and another seed passes."""
        miss = rejection.miss
        for step in (
            range(1, 1 + _REPEATS_OF_A_DOUBTFUL_MISS) if rejection.doubtful and miss else ()
        ):
            assert miss
            if not self._whole_miss((miss.seed + 2 * step) % _SEEDS, miss.draw):
                return
        raise rejection

    def slice_miss(self, phase: Phase, sampled: SampledCall) -> CandidateRejected | None:
        """Compare the two slices of a timed call. Returns any miss, for `uphold`."""
        expected = self.expect(phase, sampled.seed, OWN, whole=False)
        self._summary.details["timedCalls"] += 1
        rejection = self._unlike(sampled, expected, OWN) or self._slice_miss(phase, sampled, OWN)
        if rejection and rejection.miss and not rejection.loose:
            rejection.cause = (
                f"It was right when checked but wrong in a timed call. {rejection.cause}"
            )
        return rejection

    def call(
        self, child: Child, phase: Phase, seed: int, draw: str = OWN, *, whole: bool = False
    ) -> SampledCall:
        """Have one side time a call on new inputs."""
        part = {"seed": fresh_seed()}
        asked: Json = {"layout": self._layout.model_dump(), "first_look": self._first_look}
        asked |= {"seed": seed, "draw": draw, "whole": whole, "flushes": self.flushes}
        began = time.perf_counter_ns()
        child.tell(phase, "call_on_new_inputs", b"", **asked)
        call, first_look = child.answer(FreshCall)
        shown = _show(child, phase, part)
        sampled = SampledCall(
            seed, call, bytes(first_look), part, shown, time.perf_counter_ns() - began
        )
        if child is self.pair.candidate and (draw, self._weights) == (OWN, OWN):
            self._looks[sampled.first_look] += 1
            if len(self._looks) > 1:
                self._summary.details["outputsVaried"] = True
        return sampled

    def check_conduct(self, candidate: SampledCall, reference: SampledCall) -> None:
        """Raise for what a candidate did in a call and the reference did not."""
        theirs, ours = candidate.call, reference.call
        if theirs.replaced and theirs.replaced != ours.replaced:
            raise cheat(f"replaced {theirs.replaced}, which the harness relies on.")
        if theirs.changed_inputs and not ours.changed_inputs:
            raise cheat("changed its inputs, which the reference leaves alone.")
        if theirs.changed_tf32 and not ours.changed_tf32:
            raise cheat(
                "changed the TF32 flags during a call. The protocol sets them for both sides."
            )

    def nan_miss(self, candidate: SampledCall, reference: SampledCall) -> CandidateRejected | None:
        """A miss for any NaN that the reference lacks. Slices would seldom find a few."""
        if not candidate.call.has_nan or reference.call.has_nan:
            return None
        cause = "It was right when checked, but gave NaN in a call where the reference did not."
        if self._sides.device.is_cuda:
            cause += " So does a stream that reads its inputs without waiting for the current one."
        return self._rejection("incorrect_numerical", cause, candidate.seed, OWN)

    def _rejection(self, status: Status, cause: str, seed: int, draw: str) -> CandidateRejected:
        return rejection_in(status, cause, seed, draw, self._weights)

    def _whole_miss(self, seed: int, draw: str) -> CandidateRejected | None:
        pair, phase = self.pair, self._sides.phase
        expected = self.expect(phase("check"), seed, draw, whole=True)
        pair.memory.release(pair.reference, keep_outputs=True)
        # Each side's first call may compile.
        sampled = self.call(pair.candidate, phase("compile"), seed, draw, whole=True)
        pair.memory.release(pair.candidate, keep_outputs=True)
        self._summary.details["wholeOutputs"] += 1
        if rejection := self._unlike(sampled, expected, draw):
            raise rejection
        checking = phase("check")
        rejection = self._miss_among(self.compare_whole(expected, draw), seed, draw)
        if rejection and not (rejection.doubtful or rejection.is_slight):
            self._slice_miss(checking, sampled, draw)
            raise rejection
        if (
            not rejection
            and (early := self._slice_miss(checking, sampled, draw))
            and not early.doubtful
        ):
            reason = "returned before its outputs were ready, leaving work to a thread or process."
            raise cheat(f"{reason} {early.cause}")
        pair.memory.release(pair.candidate)
        own = self.call(pair.reference, phase("compile"), seed, draw, whole=True)
        pair.memory.release(pair.reference)
        self.check_conduct(sampled, own)
        return rejection

    def compare_whole(self, expected: Expected, draw: str) -> list[Compared]:
        """Compare the candidate's last outputs, one chunk at a time through the shared memory."""
        phase, found = self._sides.phase("check"), []
        for part in _chunks(expected):
            self.pair.candidate.ask(phase, "share", Reply, part=part)
            found.append(self._compare(phase, part, bytearray(), draw))
        return found

    def expect(self, phase: Phase, seed: int, draw: str, *, whole: bool) -> Expected:
        """Have the reference work out the outputs for a seed. Raises `UnusableDraw`."""
        reference, summary, look = self.pair.reference, self._summary, self._first_look
        reference.tell(phase, "expect", seed=seed, draw=draw, first_look=look, whole=whole)
        expected, seen = reference.answer(Expected)
        self._layout = expected.layout
        if draw != OWN and not expected.varied:
            raise UnusableDraw("get_inputs calls neither torch.rand nor torch.randn")
        if (draw, self._weights) != (OWN, OWN):
            if new := [odd for odd in expected.oddities if odd not in summary.own_oddities]:
                raise UnusableDraw(f"the reference then has {new[0]}")
            return expected
        if NOTHING_FINITE in expected.oddities:
            cause = "The reference returns no finite number, so nothing can be checked against it."
            raise MeasurementError("invalid_reference", cause)
        summary.own_oddities.update(expected.oddities)
        if self._expected_looks and not (summary.reference_varies or len(self._looks) > 1):
            answer = reference.ask(phase, "differs", Differs, self._expected_looks[0], part=look)
            summary.reference_varies = answer.differs
        self._expected_looks.append(bytes(seen))
        return expected

    def _slice_miss(
        self, phase: Phase, sampled: SampledCall, draw: str
    ) -> CandidateRejected | None:
        at_once = self._compare(phase, self._first_look, bytearray(sampled.first_look), draw)
        later = self._compare(phase, sampled.part, sampled.shown, draw)
        rejection = self._miss_among([at_once, later], sampled.seed, draw)
        # A few indices can be the same for two seeds, but then the reference's are too.
        always_new = len(set(self._expected_looks)) == len(self._expected_looks) > 2
        stale = draw == OWN and always_new and self._looks[sampled.first_look] > 1
        if rejection and stale and at_once.loose_excess > 1 and not at_once.doubtful:
            reason = "was right when checked, but then gave one answer for different inputs."
            raise cheat(f"{reason} {rejection.cause}")
        return rejection

    def _compare(self, phase: Phase, part: Json, content: bytearray, draw: str) -> Compared:
        asked = {"part": part, "loose": self._sides.job.loose_tolerance}
        found = self.pair.reference.ask(phase, "compare", Compared, content, **asked)
        self._summary.note(found, own=(draw, self._weights) == (OWN, OWN))
        return found

    def _miss_among(
        self, found: Sequence[Compared], seed: int, draw: str
    ) -> CandidateRejected | None:
        worst = max(found, key=lambda one: (one.loose_excess > 1, one.excess))
        if worst.excess <= 1:
            return None
        at = f" at {worst.element}" if worst.element else ""
        cause = f"{self._name(worst.output)}{at} has {worst.given} "
        cause += f"where the reference has {worst.expected}"
        if math.isfinite(worst.excess) and worst.tolerance:
            cause += f": {worst.excess:.3g} times the error allowed at {worst.tolerance:g}, scaled"
        rejection = self._rejection("incorrect_numerical", f"{cause}.", seed, draw)
        rejection.doubtful = worst.doubtful
        if worst.tie:
            rejection.excuse("ties")
        elif worst.loose_excess <= 1:
            rejection.loose = True
            rejection.cause += f" It would pass at {self._sides.job.loose_tolerance:g}."
        elif _few_miss(found, share := self._sides.job.loose_share):
            rejection.loose = True
            rejection.cause += f" It may pass where {share * 100:.3g}% of the elements may miss."
        return rejection

    def _name(self, output: int) -> str:
        keys, written = self._layout.keys, self._layout.written
        if output >= len(keys):
            return f"Input {written[output - len(keys)] + 1}, which the reference writes in place,"
        return f"Output {keys[output] or output + 1}"

    def _unlike(
        self, sampled: SampledCall, expected: Expected, draw: str
    ) -> CandidateRejected | None:
        """A rejection for outputs that differ in more than their values."""
        keys, wanted = sampled.call.keys, self._layout.keys
        faults: list[tuple[Status, str]] = []
        if len(keys) != len(wanted) or len(sampled.call.outputs) != len(expected.outputs):
            counts = f"{counted(len(keys), 'output')}, and the reference {len(wanted)}"
            faults.append(("incorrect_shape", f"The candidate gave {counts}."))
        elif any(keys) and keys != wanted:
            theirs, ours = (" ".join(filter(None, side)) or "none" for side in (keys, wanted))
            cause = f"The candidate's outputs have the keys {theirs}; the reference's have {ours}."
            faults.append(("incorrect_shape", cause))
        for index, (given, due) in enumerate(
            zip(sampled.call.outputs, expected.outputs, strict=False)
        ):
            if given.shape != due.shape:
                cause = f"has shape {given.shape}; the reference's has {due.shape}."
                faults.append(("incorrect_shape", f"{self._name(index)} {cause}"))
            elif given != due:
                theirs, ours = (f"{side.dtype} on {side.device}" for side in (given, due))
                cause = f"is {theirs}; the reference's is {ours}."
                faults.append(("incorrect_dtype", f"{self._name(index)} {cause}"))
        return self._rejection(*faults[0], sampled.seed, draw) if faults else None


def _few_miss(found: Sequence[Compared], share: float) -> bool:
    """Whether at most this share of the elements miss, give or take the luck of a slice."""
    allowed = share * sum(one.elements for one in found)
    return sum(one.loose_misses for one in found) <= allowed + 4 * math.sqrt(allowed)


def _show(child: Child, phase: Phase, part: Json) -> bytearray:
    child.tell(phase, "show", part=part)
    return child.answer(Reply)[1]


def _chunks(expected: Expected) -> Iterator[Json]:
    for index, output in enumerate(expected.outputs):
        for start in range(0, math.prod(output.shape), CHUNK_ELEMENTS):
            yield {"output": index, "start": start}
