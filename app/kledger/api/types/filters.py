"""Choosing runs by their values, and counting them."""

from datetime import datetime

import strawberry

from kledger.api.types.common import Long, ShownFrom, about, optional
from kledger.views.runs import counts as run_counts
from kledger.views.runs import filters as run_filters
from kledger.views.traits import RunDimension
from kledger_domain.evidence.levels import EvidenceLevel

strawberry.enum(RunDimension, description="A property to count runs by. A MONTH is like `2026-03`.")

Values = list[str | None] | None


@strawberry.input(
    description="A filter on runs, which must meet every condition given. A list matches any of "
    "its values, spelt as in `runCounts`; null in a list matches runs without a value."
)
class RunFilter:
    operation: str | None = optional("A problem's id, an operation's name or title, or a family.")
    hardware: str | None = optional(
        "Only runs whose GPU name, or product and form factor, has these words in any order."
    )
    dtype: str | None = optional("Only runs with an input of this dtype, such as `bf16`.")
    source: str | None = optional("Only runs from the publisher with this slug or name.")
    status: str | None = optional("Only runs with this status, such as `passed`.")
    evidence_level: EvidenceLevel | None = optional("Only runs at exactly this evidence level.")
    comparison_key: str | None = optional("Only runs in the comparison group with this key.")
    contradicted: bool | None = optional("Only runs that are, or are not, contradicted.")
    stale: bool | None = optional("Only runs that are, or are not, stale.")
    finding: str | None = optional("Only runs that have the finding with this code.")
    evaluation: str | None = optional("Only runs of the evaluation with this name.")
    queued: bool | None = optional("Only runs that have, or do not have, a queued rerun.")
    cards: Values = optional("Only runs on these GPUs, by the full names in `Run.card`.")
    dtypes: Values = optional("Only runs with an input of one of these dtypes.")
    sources: Values = optional("Only runs from the publishers with these slugs or names.")
    statuses: Values = optional("Only runs with these statuses. An invalid status is refused.")
    families: Values = optional("Only runs whose operation is in one of these families.")
    findings: Values = optional("Only runs with these finding codes. An unknown one is refused.")
    evaluations: Values = optional("Only runs of the evaluations with these names.")
    has_finding: bool | None = optional("Only runs that have some finding, or that have none.")
    author: str | None = optional(
        "Only runs whose own or implementation's authors include this name or GitHub handle."
    )
    observed_after: datetime | None = optional("Only runs measured at this time or later.")
    observed_before: datetime | None = optional("Only runs measured before this time.")


def view_filter(given: RunFilter | None) -> run_filters.RunFilter:
    """Convert the GraphQL input to the views' `RunFilter`. None matches every run."""
    return run_filters.RunFilter(**vars(given) if given else {})


@strawberry.type(description="How many runs have a combination of values.")
class RunCount(ShownFrom[run_counts.RunCount]):
    values: list[str | None] = about("The value in each dimension, in order; null for no value.")
    runs: Long = strawberry.field(name="count", description="The number of runs.")
