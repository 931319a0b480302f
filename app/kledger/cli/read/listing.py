"""`kledger runs` and `kledger search`."""

from collections.abc import Sequence
from itertools import islice
from typing import Annotated, Literal

import typer

from kledger.cli.filters import Chosen, with_filters
from kledger.cli.options import AsOf, Common, as_of_input, with_common
from kledger.cli.output import TERMINAL, print_json, print_table, tell, with_memory
from kledger.workflows.queries import nodes, runs_matching, title_of
from kledger_domain.digests import Json, short
from kledger_domain.units import words

ROW = """id digest name title status outcome observedAt hardware card headline primaryNs rank
evaluation host comparisonKey evidenceLevel contradicted stale findings { code message }
peakBytes retraction { at } supersession { at } workload { summary }"""
_SEARCH = f"""
query($text: String!, $filter: RunFilter, $order: RunOrder, $first: Int!, $after: String) {{
  search(text: $text, filter: $filter, orderBy: $order, first: $first, after: $after) {{
    nodes {{ {ROW} }} pageInfo {{ hasNextPage endCursor }}
  }}
}}"""
_HINTS = """query($text: String!, $filter: RunFilter, $order: RunOrder) {
  search(text: $text, filter: $filter, orderBy: $order) { hints }
}"""

Limit = Annotated[int, typer.Option(min=0, metavar="N", help="How many to list; 0 is all.")]


@with_filters
@with_common
def runs(
    common: Common,
    chosen: Chosen,
    order: Annotated[
        Literal["newest", "oldest", "fastest", "ingested"],
        typer.Option(case_sensitive=False, help="Sort by date measured, speed or log order."),
    ] = "newest",
    limit: Limit = 50,
    as_of: AsOf = None,
) -> None:
    """List runs."""
    moment = as_of_input(as_of)
    with common.connect() as client:
        found = runs_matching(
            client, dict(chosen), ROW, moment, order.upper(), _page(limit), hints=TERMINAL
        )
        listed = list(islice(found, limit + 1 if limit else None))
    _print(listed, limit, common.as_json)
    if not listed:
        tell("No run matches." if chosen else "There are no runs. Add some with `kledger import`.")


@with_filters
@with_common
def search(
    common: Common,
    chosen: Chosen,
    text: Annotated[
        list[str],
        typer.Argument(
            metavar="TEXT...",
            help="Words, m=128, a digest, or gpu: dtype: level: source: author: finding: filters.",
        ),
    ],
    order: Annotated[
        Literal["best", "newest", "oldest", "fastest", "ingested"],
        typer.Option(
            case_sensitive=False, help="Sort by match, date measured, speed or log order."
        ),
    ] = "best",
    limit: Limit = 20,
) -> None:
    """Find runs, best match first."""
    sort = None if order == "best" else order.upper()
    variables = {"text": " ".join(text), "filter": dict(chosen), "order": sort}
    with common.connect() as client:
        found = nodes(client, _SEARCH, variables, _page(limit))
        listed = list(islice(found, limit + 1 if limit else None))
        hinted = client.query(_HINTS, variables)
    _print(listed, limit, common.as_json)
    for hint in hinted["search"]["hints"]:
        tell(hint)
    if chosen and not listed:
        tell("No run matches both the text and the filters.")


def _page(limit: int) -> int:
    return min(limit + 1, 200) if limit else 200


def _print(listed: list[Json], limit: int, as_json: bool) -> None:
    shown = listed[: limit or None]
    if as_json:
        print_json(shown)
    elif shown:
        rows = [
            (
                short(run["digest"]),
                title_of(run),
                run["card"],
                run["headline"],
                run["rank"],
                words(run["evidenceLevel"]),
                ", ".join(_remarks(run)),
            )
            for run in shown
        ]
        header = ("Run", "Title", "Hardware", "Result", "Rank", "Evidence", "Remarks")
        print_runs(shown, *with_memory(rows, header, [run["peakBytes"] for run in shown], 4))
    if len(listed) > len(shown):
        tell(f"These are the first {limit:,}. --limit 0 lists all.")


def print_runs(
    runs: Sequence[Json], rows: Sequence[Sequence[object]], header: Sequence[str]
) -> None:
    """Print a table with a row for each run, whose second cell is its title.

    A sweep's points share one title, so a workload column is added where rows would look alike.
    """
    workloads = [run["workload"] and run["workload"]["summary"] for run in runs]
    titles = list(map(title_of, runs))
    if len(set(zip(titles, workloads, strict=True))) > len(set(titles)):
        header = (*header[:2], "Workload", *header[2:])
        rows = [(*row[:2], cell, *row[2:]) for row, cell in zip(rows, workloads, strict=True)]
    print_table(rows, header)


def _remarks(run: Json) -> list[str]:
    remarks = {
        run["outcome"]: run["status"] != "passed",
        "retracted": run["retraction"],
        "superseded": run["supersession"],
        "contradicted": run["contradicted"],
        "stale": run["stale"],
    }
    codes = [finding["code"] for finding in run["findings"]]
    return [remark for remark, holds in remarks.items() if holds] + codes
