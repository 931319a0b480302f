"""What the views remember of a run or a rerun, as the events left it."""

from dataclasses import dataclass, field
from functools import cache

from pydantic import TypeAdapter

from kledger_domain.aggregates.rerun import Progress, Result
from kledger_domain.aggregates.run import Details
from kledger_domain.digests import Json
from kledger_domain.evidence.comparison import Speedup
from kledger_domain.evidence.levels import Assessment, CountedVerdict, RunnerResult, assess
from kledger_domain.verification.verdicts import Finding, Judgement


@dataclass(frozen=True)
class Correction:
    """A run's retraction or, if `by` names a replacement, its supersession."""

    actor: str
    position: int
    at: int
    reason: str | None
    by: str | None = None


@dataclass
class RunFacts:
    """A run's state apart from its manifest, stored as JSON in its view row."""

    ingested_by: str
    ingested_at: int
    details: Details
    recorded_findings: list[Finding] = field(default_factory=list)
    retraction: Correction | None = None
    supersession: Correction | None = None
    outcomes: list[CountedVerdict] = field(default_factory=list)
    measured: RunnerResult | None = None
    holds_source: bool = False
    samples_agree: bool = False
    paired: Speedup | None = None
    """The speed-up over a reference that was timed interleaved with it, from its raw samples."""
    paired_with: str | None = None
    """The interface of that reference, where it was not eager PyTorch."""
    no_speedup: str | None = None
    """Why samples that were interleaved with a reference give no speed-up, as a clause."""
    unhealthy: bool = False
    """Whether its raw samples say that the device could not be trusted."""
    reads_part_of_input: bool = False
    """Whether our harness found that only part of the input affects the run's output."""
    passed_check: bool = False
    """Whether its raw samples say that its outputs were checked, and found right."""
    own_share: float | None = None
    """Its own kernels' share of the time, if its raw samples have a profile."""
    sample_findings: list[Finding] | None = None
    """The findings derived from the run's raw samples; None until those have been read."""
    findings: list[Finding] = field(default_factory=list)
    unranked: list[str] = field(default_factory=list)

    def assess(self) -> Assessment:
        """Work out the run's evidence level, the reasons for it and the tally of its verdicts."""
        if not (self.measured or self.outcomes):
            return _never_rerun(self.holds_source, self.samples_agree)
        return assess(
            holds_source=self.holds_source,
            samples_agree=self.samples_agree,
            measured=self.measured,
            reruns=self.outcomes,
        )


@cache
def _never_rerun(holds_source: bool, samples_agree: bool) -> Assessment:
    return assess(holds_source=holds_source, samples_agree=samples_agree, measured=None, reruns=())


@dataclass(kw_only=True)
class RerunFacts(Progress):
    """A rerun's request, progress and outcome, stored as JSON in its view row."""

    run: str
    requested_by: str
    requested_at: int
    hardware: Json
    any_hardware: bool
    kind: str
    check_only: bool
    claimed_at: int | None = None
    finished_at: int | None = None
    reason: str | None = None
    result: Result | None = None
    judgement: Judgement | None = None


@cache
def _run_adapter() -> TypeAdapter[RunFacts]:
    return TypeAdapter(RunFacts)


@cache
def _rerun_adapter() -> TypeAdapter[RerunFacts]:
    return TypeAdapter(RerunFacts)


def run_facts(stored: bytes) -> RunFacts:
    """Parse the `stored_facts` column of a run's row."""
    return _run_adapter().validate_json(stored)


def rerun_facts(stored: bytes) -> RerunFacts:
    """Parse the `stored_facts` column of a rerun's row."""
    return _rerun_adapter().validate_json(stored)


def stored_rerun_facts(facts: RerunFacts) -> bytes:
    """Serialise a rerun's facts by their declared types, so that a rebuild gives the same bytes.

    A new event may hold 5 where the same one, read back, holds 5.0.
    """
    return _rerun_adapter().dump_json(facts)
