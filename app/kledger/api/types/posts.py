"""What people write about runs."""

from datetime import datetime

import strawberry

from kledger.api.types.common import Long, Paged, RunRef, about
from kledger_domain.aggregates.run import AttestationType, IssueCategory


@strawberry.type
class Posted:
    id: strawberry.ID = about("What a maintainer's corrections take.")
    run: RunRef = about("The run that it is about.")
    author: str = about("The principal who posted it.")
    body: str | None = about("Its text; null at every position once it is hidden or erased.")
    evidence_url: str | None = about("An https link, which is hidden with the text.")
    created_at: datetime = about("When it was recorded.")
    hidden: bool = about("Whether its text was hidden or erased.")
    hidden_reason: str | None = about("The maintainer's reason for that.")


@strawberry.type(description="Someone's word on a run. It never changes the evidence level.")
class Attestation(Posted):
    type: AttestationType = about("What it says.")
    observed_ns: Long | None = about("The time that its author measured.")
    environment_summary: str | None = about("Where its author ran it; hidden with the text.")


@strawberry.type(description="A report that something is wrong with a run.")
class Issue(Posted):
    category: IssueCategory = about("What it is about.")
    resolution: str | None = about("The maintainer's answer; null while it is open.")


@strawberry.type(description="A page of attestations.")
class AttestationConnection(Paged):
    nodes: list[Attestation] = about("Oldest first.")


@strawberry.type(description="A page of issues.")
class IssueConnection(Paged):
    nodes: list[Issue] = about("The issues on this page.")
