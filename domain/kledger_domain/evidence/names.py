"""The names of evaluations and hosts: who owns one, since anyone can put any name in a run."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

from kledger_domain.evidence.scores import evaluation_of
from kledger_domain.manifests import BenchmarkRun


class Use(NamedTuple):
    """One run that uses a name: its submitter, and the positions of ingestion and retraction."""

    principal: str
    ingested_at: int
    retracted_at: int | None


def holder_of(uses: Iterable[Use]) -> str | None:
    """The principal who owns a name: whoever has had an unretracted run under it for longest.

    `uses` are in log order. The first submitter owns the name until all their runs are retracted.
    So a maintainer can take a name from a squatter, who cannot get it back with a new run.
    """
    standing_until: dict[str, float] = {}
    for principal, ingested_at, retracted_at in uses:
        if standing_until.get(principal, math.inf) <= ingested_at:
            del standing_until[principal]
        until = math.inf if retracted_at is None else retracted_at
        standing_until[principal] = max(standing_until.get(principal, until), until)
    return next((name for name, until in standing_until.items() if until == math.inf), None)


def mentions(title: str, name: str) -> bool:
    """Whether a title already has a name as one of its parts: `ReLU · model-a sample 0`."""
    return name in title and bool(
        re.search(rf"(^| · ){re.escape(name)}( sample \d+)?($| · )", title)
    )


def full_title(run: BenchmarkRun) -> str | None:
    """A run's title, and then its evaluation: all evaluations name their kernels' files alike."""
    title, evaluation = run.metadata.title, evaluation_of(run)
    if evaluation and not mentions(title or "", evaluation):
        return f"{title or run.metadata.name} · {evaluation}"
    return title
