"""One client for both ways to reach a ledger: its database, or its server."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from datetime import UTC, date, datetime, time
from os import PathLike, fspath
from typing import Protocol, Self

from pydantic.alias_generators import to_camel, to_snake

from kledger.client import results
from kledger.client.results import Attestation, Ingested, RerunSummary, RunSummary
from kledger_domain.api_calls import data_of, mutation, payload_of
from kledger_domain.digests import Json
from kledger_domain.errors import Refusal, invalid
from kledger_domain.paging import all_nodes, runs_query

__all__ = ["Client"]

_INGEST = mutation(
    "ingestRuns",
    "added unchanged warnings runs { id digest findings { code message } }",
    bundles="[JSON!]!",
    **dict.fromkeys(("approve", "dryRun", "matchFigures"), "Boolean!"),
)
_NOW = "query($filter: RunFilter) { now runs(filter: $filter, first: 0) { hints } }"
_FILTERS = '{ filter: __type(name: "RunFilter") { inputFields { name } } }'
_REGISTER = mutation(
    "registerDefinitions", "added unchanged warnings", manifests="[JSON!]!", dryRun="Boolean!"
)


class Transport(Protocol):
    """A way to reach the API: in this process, or over HTTP."""

    def execute(self, document: str, variables: Json) -> Json:
        """Run a query or a mutation, and return the whole GraphQL response."""

    def subscribe(self, document: str, variables: Json) -> Generator[Json]:
        """Yield a GraphQL response for each event of a subscription."""

    def log_export(self) -> Iterator[bytes]:
        """The log as JSON Lines, in pieces of any size."""

    def close(self) -> None:
        """Release the database or the connections."""


class Client:
    """The Python client of a ledger. It may be shared between threads.

    `Client("kledger.db")` opens a database as its maintainer, and creates it if needed.
    `Client(url=..., token=...)` connects to a server. Methods raise `Refusal` if the ledger rejects
    a request, and `Unavailable` if trying again may help.
    """

    def __init__(
        self,
        db: str | PathLike[str] | None = None,
        *,
        url: str | None = None,
        token: str | None = None,
    ) -> None:
        self._transport: Transport
        if url is not None and db is None:
            from kledger.client.remote import HttpTransport

            self._transport = HttpTransport(url, token)
        elif db is not None and url is None:
            from kledger.client.direct import DatabaseTransport

            self._transport = DatabaseTransport.open(fspath(db))
        else:
            raise invalid("Give either db or url.")

    @classmethod
    def _over(cls, transport: Transport) -> Self:
        client = cls.__new__(cls)
        client._transport = transport
        return client

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the database or the connections, as leaving a `with` block does."""
        self._transport.close()

    def execute(self, document: str, variables: Json | None = None) -> Json:
        """Run an operation and return the whole GraphQL response, with any `errors` left in it."""
        return self._transport.execute(document, variables or {})

    def query(self, document: str, variables: Json | None = None) -> Json:
        """Run an operation and return the response's `data`. Its first error is raised."""
        return data_of(self.execute(document, variables))

    def mutate(self, document: str, variables: Json | None = None) -> Json:
        """Run one mutation and return its payload. The first of its `userErrors` is raised."""
        return payload_of(self.query(document, variables))

    def subscribe(self, document: str, variables: Json | None = None) -> Generator[Json]:
        """Yield each event's `data`. It connects at the first `next`: pass `after` to miss none."""
        with closing(self._transport.subscribe(document, variables or {})) as responses:
            yield from map(data_of, responses)

    def run(self, ref: str) -> RunSummary | None:
        """Find a run by its id, alias, digest or name. None if there is no such run."""
        found = self.query(f"query($ref: String!) {{ run(ref: $ref) {results.RUN} }}", {"ref": ref})
        return RunSummary.model_validate(found["run"]) if found["run"] else None

    def runs(self, **filter: object) -> Iterator[RunSummary]:
        """Yield every run that matches, in order of ingestion, as the ledger is at the call.

        The keywords are the fields of `RunFilter` in snake case, such as `hardware="H100"` or
        `observed_after=date(2026, 3, 1)`. Pages are fetched as they are needed.
        """
        chosen = {to_camel(name): _as_json(value) for name, value in filter.items()}
        # This refuses a bad filter at once. All pages are then read at the same moment.
        try:
            now = self.query(_NOW, {"filter": chosen})["now"]
        except Refusal:
            known = [field["name"] for field in self.query(_FILTERS)["filter"]["inputFields"]]
            if unknown := [name for name in filter if to_camel(name) not in known]:
                names = ", ".join(sorted(map(to_snake, known)))
                raise invalid(
                    f"Runs have no filter {unknown[0]!r}. Choose from: {names}."
                ) from None
            raise
        given = {"filter": chosen, "order": "INGESTED", "asOf": {"time": now}}
        found = all_nodes(self.query, runs_query(f"... on Run {results.RUN}"), given)
        return map(RunSummary.model_validate, found)

    def rerun(self, id: str) -> RerunSummary | None:
        """Find a rerun by its id. None if there is no such rerun."""
        found = self.query(f"query($id: ID!) {{ rerun(id: $id) {results.RERUN} }}", {"id": id})
        return RerunSummary.model_validate(found["rerun"]) if found["rerun"] else None

    def ingest(
        self,
        bundles: Sequence[Json],
        *,
        approve: bool = False,
        dry_run: bool = False,
        match_figures: bool = False,
    ) -> Ingested:
        """Add runs. Valid bundles are kept, and the others are listed in `user_errors`."""
        flags = {"approve": approve, "dryRun": dry_run, "matchFigures": match_figures}
        return results.ingested(self.query(_INGEST, {"bundles": list(bundles), **flags}))

    def register(self, manifests: Sequence[Json], *, dry_run: bool = False) -> Ingested:
        """Add manifests other than runs. Invalid ones are listed in `user_errors`."""
        given = {"manifests": list(manifests), "dryRun": dry_run}
        return results.ingested(self.query(_REGISTER, given))

    def attest(
        self,
        run: str,
        type: str,
        body: str,
        *,
        evidence_url: str | None = None,
        observed_ns: int | None = None,
        environment_summary: str | None = None,
        idempotency_key: str | None = None,
    ) -> Attestation:
        """Add an attestation to a run. `type` is an `AttestationType`, such as `REPRODUCED`."""
        given = {
            "run": run,
            "type": type,
            "body": body,
            "evidenceUrl": evidence_url,
            "observedNs": observed_ns,
            "environmentSummary": environment_summary,
            "idempotencyKey": idempotency_key,
        }
        document = mutation("addAttestation", f"attestation {results.ATTESTATION}")
        return Attestation.model_validate(self.mutate(document, {"input": given})["attestation"])

    def request_rerun(self, run: str, *, any_hardware: bool = False) -> RerunSummary:
        """Queue a rerun of a run, or join the equal one that is open."""
        given = {"input": {"run": run, "anyHardware": any_hardware}}
        payload = self.mutate(mutation("requestRerun", f"rerun {results.RERUN}"), given)
        return RerunSummary.model_validate(payload["rerun"])

    def log_export(self) -> Iterator[bytes]:
        """The log as JSON Lines, in pieces of any size."""
        return self._transport.log_export()


def _as_json(value: object) -> object:
    """A filter's value as GraphQL takes it. A date stands for its start, in UTC."""
    if isinstance(value, date):
        moment = value if isinstance(value, datetime) else datetime.combine(value, time.min, UTC)
        return moment.isoformat()
    return list(value) if isinstance(value, tuple | set | frozenset) else value
