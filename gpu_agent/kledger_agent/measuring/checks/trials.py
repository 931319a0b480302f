"""The trials on the problem as stated, and what a mismatch in one of them means.

They are defined in `harness/checks/trials.py`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from kledger_agent.measuring.calls import fresh_seed
from kledger_agent.measuring.checks.outputs import CheckSummary, OutputChecker, UnusableTrial
from kledger_agent.measuring.errors import (
    CandidateRejected,
    HostError,
    MeasurementError,
    cheat,
    mismatch,
)
from kledger_agent.measuring.sides import Pair, Sides
from kledger_agent.measuring.weights import WeightMatch
from kledger_agent.protocol.messages import OWN, Inputs, TrialSpec, WeightChange
from kledger_agent.protocol.requests import ReferenceSide


class Trials:
    """A candidate's checks: on the problem's own inputs, on varied ones and with varied weights."""

    checker: OutputChecker
    """That of the latest pair."""
    weights: WeightMatch
    specs: list[TrialSpec]

    def __init__(self, sides: Sides) -> None:
        self._sides, self._details = sides, sides.result.details
        self.summary = CheckSummary(self._details)
        self.minor_mismatch: CandidateRejected | None = None

    def first(self) -> None:
        """Start the first pair and check one call, if need be with the reference's weights."""
        self._start()
        self._details.trials = [OWN]
        self.weights = weights = self._sides.weights(self.checker.pair)
        self.specs = self.checker.pair.reference.ask("check", ReferenceSide.list_trials)
        try:
            self._check_own(retry=bool(weights.to_copy))
        except CandidateRejected as rejection:
            # These causes would make every trial fail, so they can only explain the first.
            if rejection.status == "incorrect_numerical" and not rejection.is_minor:
                if weights.cannot_be_matched:
                    rejection.explain("weights")
                elif self.summary.reference_is_random:
                    rejection.explain("random")
            raise

    def again(self) -> None:
        """Start another pair, and check one call."""
        self._start()
        self.checker.check_whole(Inputs(fresh_seed()))

    @contextmanager
    def deferring_a_minor_mismatch(self) -> Iterator[None]:
        """Keep the first minor mismatch for the end, since a worse one would say more."""
        try:
            yield
        except CandidateRejected as rejection:
            if not rejection.is_minor:
                raise
            self.minor_mismatch = self.minor_mismatch or rejection

    def require_pair(self) -> Pair:
        """The latest pair, or a new one if a trial has ended that."""
        if self.checker.pair.reference.closed or self.checker.pair.candidate.closed:
            with self.deferring_a_minor_mismatch():
                self.again()
        return self.checker.pair

    def run_required(self, *, comparing: bool) -> None:
        """Run the trials that compare outputs, or else those that judge a call by themselves.

        The latter run the candidate alone, after which its state may differ from the reference's.
        """
        for spec in self.specs:
            if not spec.general and spec.compares == comparing:
                with self.deferring_a_minor_mismatch():
                    cases = (
                        replace(self.inputs(spec.name), case=n) for n in range(len(spec.cases))
                    )
                    whys = [self._run(one) if comparing else self._watch(one) for one in cases]
                    if all(whys):
                        self._details.skipped[spec.name] = "".join(filter(None, whys[:1]))[:500]
                    else:
                        self._details.trials.append(spec.name)

    def recover_from(self, error: MeasurementError) -> None:
        """End the pair unless it works after this error. Raises one that no trial can excuse."""
        if error.status == "cancelled" or type(error) is HostError:
            raise error
        pair = self.checker.pair
        child = pair.candidate if error.role == "candidate" else pair.reference
        try:
            if error.status == "timeout" or child.closed:
                return pair.close()
            # After a failed assertion in a kernel, its process can no longer use the GPU.
            pair.memory.release(child)
        except MeasurementError:
            pair.close()
        return None

    def require_variation(self) -> None:
        """Reject a constant. The mean of a million inputs moves by less than any tolerance."""
        details = self._details
        if self.summary.reference_varies and not (details.weak or details.outputs_varied):
            raise cheat("gave the same outputs for all inputs, and the reference did not.")

    def vary_weights(self) -> None:
        """Check with other values in the weights that start as ones or zeros.

        A kernel that folds its weights in `__init__` cannot see a change after construction. One
        that creates them in its own way may not see a change during it. So either may pass.
        """
        if not (change := self.weights.change):
            return
        rejections = []
        for one in (change, replace(change, when="during")):
            try:
                why = self._run(self.inputs(OWN), one)
            except CandidateRejected as rejection:
                rejections.append(rejection)
            else:
                if why:
                    self._details.skipped["weights"] = why
                else:
                    self._details.weights_varied = one.when
                return
        self._details.weights_varied = change.when
        with self.deferring_a_minor_mismatch():
            raise next((one for one in rejections if one.is_minor), rejections[0])

    def _check_own(self, *, retry: bool) -> None:
        try:
            self.checker.check_whole(self.inputs(OWN))
        except CandidateRejected as rejection:
            if not retry or rejection.status != "incorrect_numerical":
                raise
            self._details.weights_copied, self._details.maximum_absolute_error = True, None
            self._start()
            self.checker.check_whole(self.inputs(OWN))

    def _run(self, inputs: Inputs, change: WeightChange | None = None) -> str | None:
        """Returns why the trial says nothing about the candidate, or None if that passed it."""
        try:
            pair = self.checker.pair
            if change or pair.reference.closed or pair.candidate.closed:
                self._start(change)
            self.checker.check_whole(inputs)
        except UnusableTrial as unusable:
            return str(unusable)
        except MeasurementError as error:
            if (error.role, error.status) == ("candidate", "runtime_error"):
                raise mismatch("incorrect_numerical", error.cause, inputs, bool(change)) from None
            # Some trials hold more tensors than the problem's own call does.
            if error.role == "candidate" and (change or error.status != "resource_exceeded"):
                raise
            self.recover_from(error)
            return error.cause[:500]
        return None

    def _watch(self, inputs: Inputs) -> str | None:
        """Like `_run`, for a trial that judges a call by itself. It may upset an honest kernel."""
        candidate = self.require_pair().candidate
        try:
            ended = self.checker.caller.call(candidate, "compile", inputs).call.ended
        except MeasurementError as error:
            self.recover_from(error)
            return error.cause
        if ended and ended.outcome == "wrong":
            raise mismatch(
                "incorrect_numerical", f"The candidate {ended.detail}.", inputs, watched=True
            )
        return ended.detail if ended else None

    def _start(self, change: WeightChange | None = None) -> None:
        pair = self._sides.pair(change)
        self.checker = OutputChecker(self._sides, pair, self.summary, varied_weights=bool(change))
        if self._details.weights_copied:
            self._sides.copy_weights(pair)

    def inputs(self, trial: str) -> Inputs:
        """A trial's inputs, with a fresh seed unless the job names one."""
        seed = self._sides.job.seed
        return Inputs(fresh_seed() if seed is None else seed, trial)
