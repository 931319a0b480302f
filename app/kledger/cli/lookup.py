"""Finding runs: by a ref, by the options that filter them, and page by page."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from kledger.cli.options import option_group, timestamp_in
from kledger.cli.output import tell
from kledger_domain.digests import Json
from kledger_domain.errors import ErrorCode, Refusal

if TYPE_CHECKING:
    from kledger import Client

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
        raise Refusal(ErrorCode.NOT_FOUND, f"No run is called {ref!r}{then}. {advice}")
    return run


def nodes(client: "Client", document: str, variables: Json, size: int = 200) -> Iterator[Json]:
    """Yield the nodes of every page of a query, halving the page size if it exceeds a limit.

    `document` takes `$first` and `$after`, and has one connection, perhaps inside one object.
    """
    after = None
    while True:
        try:
            page = client.query(document, {**variables, "first": size, "after": after})
        except Refusal as refusal:
            if refusal.code is not ErrorCode.LIMIT_EXCEEDED or size == 1:
                raise
            size //= 2
            continue
        while "pageInfo" not in page:
            (page,) = page.values()
        yield from page["nodes"]
        if not page["pageInfo"]["hasNextPage"]:
            return
        after = page["pageInfo"]["endCursor"]


def runs_matching(
    client: "Client",
    chosen: Json,
    selection: str,
    as_of: Json | None = None,
    order: str = "INGESTED",
    size: int = 200,
    *,
    hints: bool = True,
) -> Iterator[Json]:
    """Yield the selected fields of every run that the `RunFilter` in `chosen` matches.

    The ledger's `hints` on the filter, such as that no run has one of its values, go to stderr.
    """
    if chosen and hints:
        for hint in client.query(_HINTS, {"filter": chosen, "asOf": as_of})["runs"]["hints"]:
            tell(hint)
    document = f"""
    query($filter: RunFilter, $order: RunOrder!, $asOf: AsOf, $first: Int!, $after: String) {{
      runs(filter: $filter, orderBy: $order, asOf: $asOf, first: $first, after: $after) {{
        nodes {{ {selection} }} pageInfo {{ hasNextPage endCursor }}
      }}
    }}"""
    return nodes(client, document, {"filter": chosen, "order": order, "asOf": as_of}, size)


def change(
    client: "Client", field: str, given: Json, selection: str = "", kind: str | None = None
) -> Any:
    """Run a mutation that takes `input`. Returns the one field of its payload that is selected."""
    from kledger_domain.api_calls import mutation

    payload = client.mutate(mutation(field, selection, kind), {"input": given})
    return payload.get(selection.partition(" ")[0])


def result_of(run: Json) -> str:
    """A run's headline, and after it the codes of any findings."""
    codes = ", ".join(finding["code"] for finding in run["findings"])
    return (run["headline"] or "no result") + (f" ({codes})" if codes else "")


def title_of(run: Json) -> str:
    """The title of a run or a definition, or else its name."""
    return str(run["title"] or run["name"])


Chosen = dict[str, str | bool | list[str]]
"""A GraphQL `RunFilter`."""

_PANEL = "Which runs"


def _text(help: str) -> Any:
    return Annotated[str | None, typer.Option(metavar="TEXT", help=help, rich_help_panel=_PANEL)]


def _several(help: str) -> Any:
    option = typer.Option(metavar="TEXT", help=f"{help} Repeatable.", rich_help_panel=_PANEL)
    return Annotated[list[str] | None, option]


def _time(help: str) -> Any:
    return Annotated[str | None, typer.Option(metavar="TIME", help=help, rich_help_panel=_PANEL)]


def _either(flags: str, help: str) -> Any:
    return Annotated[bool | None, typer.Option(flags, help=help, rich_help_panel=_PANEL)]


_OPTIONS = {
    "operation": _text("An operation's name or title, or a family."),
    "hardware": _text("Words of the card's name, such as 'H100 PCIe'."),
    "card": _several("A card's whole name, such as 'NVIDIA B200'."),
    "family": _several("An operation's family."),
    "dtype": _several("Of any input, such as bf16."),
    "source": _several("A source's slug or name."),
    "status": _several("Such as passed or timeout."),
    "level": Annotated[
        Literal["reported", "reproducible", "verified", "replicated"] | None,
        typer.Option(case_sensitive=False, help="An evidence level.", rich_help_panel=_PANEL),
    ],
    "comparison_key": _text("The runs of one comparison group."),
    "finding": _several("A finding's code, such as NOISY."),
    "has_finding": _either("--has-finding/--no-finding", "By whether they have any finding."),
    "author": _text("An author's whole name or GitHub handle."),
    "observed_after": _time("Observed then or later: a date, or a time with its zone."),
    "observed_before": _time("Observed before then. A date stands for its start, in UTC."),
    "evaluation": _several("An evaluation's name."),
    "contradicted": _either("--contradicted/--uncontradicted", "By what their reruns found."),
    "stale": _either("--stale/--fresh", "By whether they were observed in the last 180 days."),
    "queued": _either("--queued/--unqueued", "By whether a rerun of them waits for an agent."),
}
_FIELDS = {
    "level": "evidenceLevel",
    "comparison_key": "comparisonKey",
    "has_finding": "hasFinding",
    "observed_after": "observedAfter",
    "observed_before": "observedBefore",
    "card": "cards",
    "family": "families",
    "status": "statuses",
    **{name: f"{name}s" for name in ("dtype", "source", "finding", "evaluation")},
}
_WITHOUT_COMMAS = ("dtype", "family", "status", "finding")


def _chosen(**given: Any) -> Chosen:
    given["level"] = given["level"] and given["level"].upper()
    for end in ("after", "before"):
        if (text := given[f"observed_{end}"]) is not None:
            given[f"observed_{end}"] = timestamp_in(text, False, f"--observed-{end}")
    for name in _WITHOUT_COMMAS:
        given[name] = given[name] and [part for text in given[name] for part in text.split(",")]
    return {_FIELDS.get(name, name): value for name, value in given.items() if value is not None}


with_filters = option_group(
    "chosen", _chosen, {name: (kind, None) for name, kind in _OPTIONS.items()}
)
"""Gives a command the options that filter runs, as its parameter `chosen`."""
