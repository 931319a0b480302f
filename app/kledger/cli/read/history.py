"""`kledger history` and `kledger events`."""

from itertools import islice
from operator import itemgetter
from typing import TYPE_CHECKING, Annotated

import typer

from kledger.cli.options import AsOf, Columns, Common, Ref, as_of_input, timestamp_in, with_common
from kledger.cli.output import print_json, print_table
from kledger.cli.read.listing import Limit
from kledger.workflows.queries import require_run, result_of, title_of
from kledger_domain.digests import Json, short
from kledger_domain.units import moment

if TYPE_CHECKING:
    from collections.abc import Iterator

    from kledger import Client

_EVENT = "position type recordedAt actor"
_RECORDS = f"""comparisonGroup {{ records(first: 500) {{
  run {{ digest name title headline findings {{ code }} }}
  began {{ {_EVENT} }} ended {{ {_EVENT} }} endedBecause
}} }}"""
_RECORDS_BY_DATE = """comparisonGroup { recordsByDate(first: 500) {
  run { digest name title headline findings { code } observedAt } beatenAt
} }"""
_EVENTS = f"""query($filter: EventFilter, $before: Long, $asOf: AsOf) {{
  events(filter: $filter, before: $before, asOf: $asOf, newestFirst: true) {{ {_EVENT} summary }}
}}"""


_EVENT_COLUMNS: Columns = {
    "At": itemgetter("position"),
    "When (UTC)": lambda event: moment(event["recordedAt"]),
    "Who": itemgetter("actor"),
    "Event": itemgetter("type"),
}
_HOLDER_COLUMNS: Columns = {
    "Run": lambda record: short(record["run"]["digest"]),
    "Title": lambda record: title_of(record["run"]),
    "Result": lambda record: result_of(record["run"]),
}
_DATED_COLUMNS: Columns = {
    **_HOLDER_COLUMNS,
    "Observed (UTC)": lambda record: moment(record["run"]["observedAt"]),
    "Beaten (UTC)": lambda record: record["beatenAt"] and moment(record["beatenAt"]),
}
_RECORD_COLUMNS: Columns = {
    **_HOLDER_COLUMNS,
    "From": lambda record: _when(record["began"]),
    "Until": lambda record: _when(record["ended"]),
    "What ended it": itemgetter("endedBecause"),
}


@with_common
def history(
    common: Common,
    ref: Ref,
    group: Annotated[
        bool, typer.Option("--group", help="List its group's fastest runs, in log order.")
    ] = False,
    by_date: Annotated[
        bool, typer.Option("--by-date", help="List its group's fastest runs, by date measured.")
    ] = False,
    as_of: AsOf = None,
) -> None:
    """Show what happened to a run: who, when, why, and the level before and after."""
    at = as_of_input(as_of)
    with common.connect() as client:
        if by_date:
            dated = require_run(client, ref, _RECORDS_BY_DATE, at)["comparisonGroup"]
            common.table(dated["recordsByDate"], _DATED_COLUMNS, "Its group has no ranked run.")
        elif group:
            found = require_run(client, ref, _RECORDS, at)["comparisonGroup"]["records"]
            common.table(found, _RECORD_COLUMNS, "No run of this comparison group was ever ranked.")
        else:
            (print_json if common.as_json else print_history)(history_of(client, ref, at))


def history_of(client: "Client", ref: str, as_of: Json | None = None) -> list[Json]:
    """All the entries of a run's history, oldest first."""
    entries: list[Json] = []
    while True:
        after = entries[-1]["event"]["position"] if entries else 0
        selection = (
            f"history(after: {after}) {{ event {{ {_EVENT} }} summary levelBefore levelAfter }}"
        )
        if not (page := require_run(client, ref, selection, as_of)["history"]):
            return entries
        entries += page


def print_history(entries: list[Json]) -> None:
    """Print a run's history as a table."""
    rows = []
    for entry in entries:
        event, before, after = entry["event"], entry["levelBefore"], entry["levelAfter"]
        level = after if before in (None, after) else f"{before} → {after}"
        rows.append((*(cell(event) for cell in _EVENT_COLUMNS.values()), level, entry["summary"]))
    print_table(rows, (*_EVENT_COLUMNS, "Level", "What and why"))


def _when(event: Json | None) -> str:
    return f"{moment(event['recordedAt'])} (at {event['position']})" if event else "now"


@with_common
def events(
    common: Common,
    actor: Annotated[str | None, typer.Option(metavar="NAME", help="Only by this actor.")] = None,
    types: Annotated[
        list[str] | None,
        typer.Option("--type", metavar="TYPE", help="A type, such as RerunCompleted. Repeatable."),
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="From this date, or time with its zone.")
    ] = None,
    limit: Limit = 50,
    as_of: AsOf = None,
) -> None:
    """List the log's events, newest first."""
    since = None if since is None else timestamp_in(since, end_of_day=False, hint="--since")
    variables = {
        "filter": {"actor": actor, "types": types or None, "since": since},
        "asOf": as_of_input(as_of),
    }

    def newest_first(client: "Client") -> "Iterator[Json]":
        before = None
        while page := client.query(_EVENTS, {**variables, "before": before})["events"]:
            yield from page
            before = page[-1]["position"]

    with common.connect() as client:
        found = list(islice(newest_first(client), limit or None))
    common.table(
        found, {**_EVENT_COLUMNS, "What and why": itemgetter("summary")}, "No event matches."
    )
