"""Common questions to a ledger: a run by its ref, and long lists page by page."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from kledger.tasks import counting
from kledger.workflows.progress import Progress
from kledger_domain.api_calls import mutation
from kledger_domain.digests import Json
from kledger_domain.errors import not_found
from kledger_domain.paging import all_nodes, runs_query

if TYPE_CHECKING:
    from kledger.client import Client

_HINTS = """query($filter: RunFilter, $asOf: AsOf) {
  runs(filter: $filter, asOf: $asOf, first: 0) { hints }
}"""


def require_run(client: "Client", ref: str, selection: str, as_of: Json | None = None) -> Json:
    """The selected fields of the run that `ref` names. Raises `Refusal` if there is none."""
    document = (
        f"query($ref: String!, $asOf: AsOf) {{ run(ref: $ref, asOf: $asOf) {{ {selection} }} }}"
    )
    run: Json | None = client.query(document, {"ref": ref, "asOf": as_of})["run"]
    if run is None:
        then = " at that moment" if as_of else ""
        advice = "Find one with `kledger search` or `kledger runs`."
        raise not_found(f"No run is called {ref!r}{then}. {advice}")
    return run


def nodes(client: "Client", document: str, variables: Json, size: int = 200) -> Iterator[Json]:
    """Yield the nodes of every page of a query that takes `$first` and `$after`."""
    return counting(all_nodes(client.query, document, variables, size), "Reading", "items")


def runs_matching(
    client: "Client",
    chosen: Json,
    selection: str,
    as_of: Json | None = None,
    order: str = "INGESTED",
    size: int = 200,
    *,
    hints: Progress | None = None,
) -> Iterator[Json]:
    """Yield the selected fields of every run that the `RunFilter` in `chosen` matches.

    `hints` is told the ledger's remarks on the filter, such as that no run has one of its values.
    """
    if chosen and hints:
        for hint in client.query(_HINTS, {"filter": chosen, "asOf": as_of})["runs"]["hints"]:
            hints.note(hint)
    return nodes(
        client, runs_query(selection), {"filter": chosen, "order": order, "asOf": as_of}, size
    )


def change(
    client: "Client", field: str, given: Json, selection: str = "", kind: str | None = None
) -> Any:
    """Run a mutation that takes `input`. Returns the one field of its payload that is selected."""
    payload = client.mutate(mutation(field, selection, kind), {"input": given})
    return payload.get(selection.partition(" ")[0])


def result_of(run: Json) -> str:
    """A run's headline, and after it the codes of any findings."""
    codes = ", ".join(finding["code"] for finding in run["findings"])
    return (run["headline"] or "no result") + (f" ({codes})" if codes else "")


def title_of(run: Json) -> str:
    """The title of a run or a definition, or else its name."""
    return str(run["title"] or run["name"])
