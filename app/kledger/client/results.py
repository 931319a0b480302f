"""What the client's typed methods return, and the selections that fill them."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from kledger_domain.api_calls import refusal_of
from kledger_domain.digests import Json

RUN = """{
  id digest name title status observedAt hardware card headline primaryNs peakBytes rank
  comparisonKey evidenceLevel contradicted stale findings { code message }
}"""
RERUN = "{ id state verdict rules reasons }"
ATTESTATION = "{ id type author body createdAt }"


class _Result(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, frozen=True, defer_build=True)


class Finding(_Result):
    """An automatic warning on a run."""

    code: str
    message: str


class KeptRun(_Result):
    """A run that `Client.ingest` added, or found in the ledger already."""

    id: str
    digest: str
    findings: list[Finding]


class RunSummary(KeptRun):
    """One observation, with its rank and evidence level. The GraphQL type describes each field."""

    name: str
    title: str | None
    status: str
    observed_at: datetime
    hardware: str
    card: str
    headline: str | None
    primary_ns: float | None
    peak_bytes: int | None
    rank: int | None
    comparison_key: str | None
    evidence_level: str
    contradicted: bool
    stale: bool


class RerunSummary(_Result):
    """One controlled attempt to measure a claim again. It has a verdict once it is COMPLETED."""

    id: str
    state: str
    verdict: str | None
    rules: int | None
    reasons: list[str]


class Attestation(_Result):
    """A person's account of a run. `body` is None once it is hidden or erased."""

    id: str
    type: str
    author: str
    body: str | None
    created_at: datetime


class UserError(_Result):
    """Why one bundle or manifest of a request was refused."""

    code: str
    message: str
    field: list[str]
    """The index of the bundle or manifest, then the path inside it."""


class Ingested(_Result):
    """What became of the bundles or manifests of one request."""

    added: int
    unchanged: int
    runs: list[KeptRun] = []
    user_errors: list[UserError]
    warnings: list[str]


def ingested(data: Json) -> Ingested:
    """Parse an ingest's payload. An error about the whole request, not one item, is raised."""
    (payload,) = data.values()
    for error in payload["userErrors"]:
        if not (error["field"] and error["field"][0].isdigit()):
            raise refusal_of(error)
    return Ingested.model_validate(payload)
