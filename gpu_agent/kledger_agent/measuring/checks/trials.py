"""Which trials a candidate is put to, in what order, and what a miss in one of them means."""

from collections.abc import Iterator
from contextlib import contextmanager

from kledger_agent.measuring.checks.outputs import (
    CheckSummary,
    OutputChecker,
    UnusableDraw,
    fresh_seed,
)
from kledger_agent.measuring.errors import (
    CandidateRejected,
    HostError,
    MeasurementError,
    cheat,
    rejection_in,
)
from kledger_agent.measuring.sides import Sides
from kledger_agent.measuring.weights import WeightMatch
from kledger_domain.digests import Json
from kledger_domain.verification.checks import OWN, VARIED_DRAWS


class Trials:
    """A candidate's checks: on the problem's own draw, on varied draws and with varied weights."""

    checker: OutputChecker
    """That of the latest pair."""
    _weights: WeightMatch

    def __init__(self, sides: Sides) -> None:
        self._sides = sides
        self.summary = CheckSummary()
        self._details = self.summary.details
        self._details |= {"outputsVaried": False, "draws": [OWN], "skipped": {}}
        self.slight_miss: CandidateRejected | None = None

    def first(self) -> None:
        """Start the first pair and check one call, if need be with the reference's weights."""
        self._start()
        self._weights = weights = self._sides.weights(self.checker.pair)
        try:
            self._check_own(retry=bool(weights.to_copy))
        except CandidateRejected as rejection:
            # Had either of these been the cause, no trial could have passed.
            if rejection.status == "incorrect_numerical" and not rejection.is_slight:
                if weights.cannot_be_matched:
                    rejection.excuse("weights")
                elif self.summary.random:
                    rejection.excuse("random")
            raise

    def again(self) -> None:
        """Start another pair, and check one call."""
        self._start()
        self.checker.check_whole(fresh_seed())

    @contextmanager
    def going_on_after_a_slight_miss(self) -> Iterator[None]:
        """Keep the first slight miss for the end, since a graver one would say more."""
        try:
            yield
        except CandidateRejected as rejection:
            if not rejection.is_slight:
                raise
            self.slight_miss = self.slight_miss or rejection

    def vary_draws(self) -> None:
        """Check the latest pair on each varied draw on which the reference works."""
        for draw in VARIED_DRAWS:
            with self.going_on_after_a_slight_miss():
                self._details["draws"].append(draw)
                if why := self._varied_trial(draw, None):
                    self._details["skipped"][self._details["draws"].pop()] = why

    def require_variation(self, *, weak: bool) -> None:
        """Reject a constant. The mean of a million inputs moves by less than any tolerance."""
        if self.summary.reference_varies and not (weak or self._details["outputsVaried"]):
            raise cheat("gave the same outputs for all inputs, and the reference did not.")

    def vary_weights(self) -> None:
        """Check with the weights that start as ones or zeros changed, and pass on either way.

        A change after construction escapes a kernel that folds its weights in `__init__`. One
        during it escapes a kernel that comes by its weights in another way than the reference.
        """
        for variation in self._weights.variations:
            self._vary_either_way(variation)

    def _vary_either_way(self, variation: Json) -> None:
        misses = []
        for way in ("after", "during"):
            try:
                why = self._varied_trial(OWN, variation | {"way": way})
            except CandidateRejected as rejection:
                misses.append(rejection)
            else:
                if why:
                    self._details["skipped"]["weights"] = why
                else:
                    self._details["weightsVaried"] = way
                return
        self._details["weightsVaried"] = "after"
        with self.going_on_after_a_slight_miss():
            raise next((miss for miss in misses if miss.is_slight), misses[0])

    def _check_own(self, *, retry: bool) -> None:
        try:
            self.checker.check_whole(self._seed())
        except CandidateRejected as rejection:
            if not retry or rejection.status != "incorrect_numerical":
                raise
            self._details["weightsCopied"] = True
            self._details.pop("maximumAbsoluteError", None)
            self._start()
            self.checker.check_whole(self._seed())

    def _varied_trial(self, draw: str, vary: Json | None) -> str | None:
        """Returns why the trial says nothing about the candidate, or None if that passed it."""
        seed = self._seed()
        try:
            if vary or self.checker.pair.reference.closed:
                self._start(vary)
            self.checker.check_whole(seed, draw)
        except UnusableDraw as unusable:
            return str(unusable)
        except MeasurementError as error:
            if error.role == "candidate" and error.status == "runtime_error":
                weights = "varied" if vary else OWN
                raise rejection_in(
                    "incorrect_numerical", error.cause, seed, draw, weights
                ) from None
            if (
                error.role == "candidate"
                or error.status == "cancelled"
                or isinstance(error, HostError)
            ):
                raise
            # A failed assertion in a kernel spoils the card for the rest of its process.
            if self._sides.device.is_cuda or error.status != "invalid_reference":
                self.checker.pair.close()
            return error.cause[:500]
        return None

    def _start(self, vary: Json | None = None) -> None:
        pair = self._sides.pair(vary)
        self.checker = OutputChecker(self._sides, pair, self.summary, "varied" if vary else OWN)
        if self._details.get("weightsCopied"):
            self._sides.copy_weights(pair)

    def _seed(self) -> int:
        seed = self._sides.job.seed
        return fresh_seed() if seed is None else seed
