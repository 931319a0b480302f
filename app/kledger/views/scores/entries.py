"""The little that a score needs of every result and baseline, stored in its run's view row.

An evaluation may have 100 samples of each problem. Only the sample being scored is read in full.
"""

from collections.abc import Iterable, Mapping
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import orjson

from kledger.views.facts import RunFacts
from kledger_domain.evidence.findings import NO_SOURCE
from kledger_domain.evidence.levels import Assessment, EvidenceLevel
from kledger_domain.evidence.ranking import why_not_a_measurement
from kledger_domain.evidence.scores import OWN_RESULTS
from kledger_domain.manifests import BenchmarkRun
from kledger_domain.verification.verdicts import FAILED_CHECK, WEAK_PROBLEM

FLAGS = (WEAK_PROBLEM, FAILED_CHECK, NO_SOURCE)
_CONFIRMED = (EvidenceLevel.VERIFIED, EvidenceLevel.REPLICATED)
_LARGEST_LABEL = 2**31 - 1


class Merit(IntEnum):
    """How well a result's claim to be correct stands. Each way of scoring counts from one up."""

    FAILED = 0
    REFUTED = 1
    FLAGGED = 2
    UNFLAGGED = 3
    CONFIRMED = 4


class Entry(NamedTuple):
    """A run as a candidate for a place in a score, or in a baseline."""

    seq: int
    ingested_by: str
    retracted_at: int | None
    superseded: bool
    measured_at: int
    ours: bool
    """Whether it is a result of `kledger evaluate`."""
    level: int
    problem: int
    sample: int
    level_problems: int
    compiled: bool
    timed: bool
    """Whether it passed, with no figure that cannot be a measurement."""
    merit: int

    @property
    def age_order(self) -> tuple[int, int]:
        """The key that sorts runs by when they were measured."""
        return self.measured_at, self.seq


def stored_entry(
    seq: int, run: BenchmarkRun, facts: RunFacts, assessment: Assessment, observed: int
) -> bytes:
    """The `score_entry` column of a run whose findings have been derived."""
    native, passed = run.spec.source_native, run.spec.status == "passed"
    metrics = (native.metrics if native else None) or {}
    compiled = passed or bool(_label(metrics, "compiled"))
    timed = passed and why_not_a_measurement(run.spec.primary) is None
    codes = {finding.code for finding in facts.findings}
    if not (passed or (compiled and _label(metrics, "correct"))):
        merit = Merit.FAILED
    elif FAILED_CHECK in codes or assessment.tally.incorrect:
        merit = Merit.REFUTED
    elif codes.intersection(FLAGS):
        merit = Merit.FLAGGED
    else:
        merit = Merit.CONFIRMED if timed and assessment.level in _CONFIRMED else Merit.UNFLAGGED
    entry = Entry(
        seq=seq,
        ingested_by=facts.ingested_by,
        retracted_at=facts.retraction.position if facts.retraction else None,
        superseded=facts.supersession is not None,
        # The first release accepted dates in the future.
        measured_at=min(observed, facts.ingested_at),
        ours=native is not None and native.source == OWN_RESULTS,
        level=_label(metrics, "level"),
        problem=_label(metrics, "problem"),
        sample=_label(metrics, "sample"),
        level_problems=_label(metrics, "level_problems"),
        compiled=compiled,
        timed=timed,
        merit=merit,
    )
    return orjson.dumps(list(entry))


def entries_in(stored: Iterable[bytes]) -> list[Entry]:
    """Parse many rows' `score_entry` columns at once."""
    return list(map(partial(tuple.__new__, Entry), orjson.loads(b"[%b]" % b",".join(stored))))


def _label(metrics: Mapping[str, float], name: str) -> int:
    """A label as a whole number that GraphQL can show; 0 if the run has none."""
    return min(max(int(metrics.get(name, 0)), 0), _LARGEST_LABEL)
