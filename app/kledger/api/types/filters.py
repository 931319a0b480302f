"""Choosing runs by their values, and counting them."""

from datetime import datetime

import strawberry

from kledger.api.types.common import Long, ShownFrom, about, optional
from kledger.views.runs import counts as run_counts
from kledger.views.runs import filters as run_filters
from kledger.views.traits import RunDimension
from kledger_domain.evidence.levels import EvidenceLevel

strawberry.enum(RunDimension, description="What runs can be counted by. A MONTH is as `2026-03`.")

Values = list[str | None] | None


@strawberry.input(
    description="Which runs to take. All that is given must hold. A list takes the runs with any "
    "of its values, as `runCounts` gives them; null in it takes those with none."
)
class RunFilter:
    operation: str | None = optional("A problem's id, an operation's name or title, or a family.")
    hardware: str | None = optional(
        "Words of the card's name, or of the product and form factor, in any case and order."
    )
    dtype: str | None = optional("Of any input, such as `bf16`.")
    source: str | None = optional("A source's slug or name.")
    status: str | None = optional("Such as `passed`.")
    evidence_level: EvidenceLevel | None = optional("Exactly this level.")
    comparison_key: str | None = optional("The runs of one comparison group.")
    contradicted: bool | None = optional("Only those that are, or are not, contradicted.")
    stale: bool | None = optional("Only those that are, or are not, stale.")
    finding: str | None = optional("A finding's code.")
    evaluation: str | None = optional("An evaluation's name.")
    queued: bool | None = optional("Only those that have, or do not have, a queued rerun.")
    cards: Values = optional("Whole names, as in `Run.card`.")
    dtypes: Values = optional("Of any input.")
    sources: Values = optional("Slugs or names.")
    statuses: Values = optional("One that no run can have is refused.")
    families: Values = optional("Operations' families.")
    findings: Values = optional("Codes. One that the ledger does not know is refused.")
    evaluations: Values = optional("Evaluations' names.")
    has_finding: bool | None = optional("Only those that have some finding, or have none.")
    author: str | None = optional(
        "A whole name or GitHub handle, in any case, among the run's or its implementation's."
    )
    observed_after: datetime | None = optional("Observed at this time or later.")
    observed_before: datetime | None = optional("Observed before this time.")


def view_filter(given: RunFilter | None) -> run_filters.RunFilter:
    """An input's filter as the views take it. None takes every run."""
    return run_filters.RunFilter(**vars(given) if given else {})


@strawberry.type(description="How many runs have a combination of values.")
class RunCount(ShownFrom[run_counts.RunCount]):
    values: list[str | None] = about("One for each dimension, in order. Null where runs have none.")
    runs: Long = strawberry.field(name="count", description="The number of runs.")
