"""`kledger history` and `kledger events`."""

from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from kledger.cli.listing import Limit
from kledger.cli.lookup import require_run, title_of
from kledger.cli.options import (
    AsJson,
    AsOf,
    Db,
    Ref,
    Token,
    Url,
    as_of_input,
    connect,
    timestamp_in,
)
from kledger.cli.output import print_json, print_table, tell
from kledger_domain.digests import Json, short
from kledger_domain.units import moment

if TYPE_CHECKING:
    from collections.abc import Iterator

    from kledger import Client

_EVENT = "position type recordedAt actor"
_RECORDS = f"""comparisonGroup {{ records(first: 500) {{
  run {{ digest name title headline }} began {{ {_EVENT} }} ended {{ {_EVENT} }} endedBecause
}} }}"""
_EVENTS = f"""query($filter: EventFilter, $before: Long, $asOf: AsOf) {{
  events(filter: $filter, before: $before, asOf: $asOf, newestFirst: true) {{ {_EVENT} summary }}
}}"""


def history(
    ref: Ref,
    group: Annotated[
        bool, typer.Option("--group", help="Who held the record in its comparison group, and when.")
    ] = False,
    as_of: AsOf = None,
    db: Db = None,
    url: Url = None,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """Show what happened to a run: who, when, why, and the level before and after."""
    at = as_of_input(as_of)
    with connect(db, url, token) as client:
        if group:
            found = require_run(client, ref, _RECORDS, at)["comparisonGroup"]["records"]
        else:
            found = history_of(client, ref, at)
    (print_json if as_json else _print_records if group else print_history)(found)


def history_of(client: "Client", ref: str, as_of: Json | None = None) -> list[Json]:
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
    rows = []
    for entry in entries:
        event, before, after = entry["event"], entry["levelBefore"], entry["levelAfter"]
        level = after if before in (None, after) else f"{before} → {after}"
        rows.append((*_columns(event), level, entry["summary"]))
    print_table(rows, ("At", "When (UTC)", "Who", "Event", "Level", "What and why"))


def _columns(event: Json) -> tuple[object, ...]:
    return event["position"], moment(event["recordedAt"]), event["actor"], event["type"]


def _print_records(records: list[Json]) -> None:
    def when(event: Json | None) -> str:
        return f"{moment(event['recordedAt'])} (at {event['position']})" if event else "now"

    rows = [
        (
            short(run["digest"]),
            title_of(run),
            run["headline"],
            when(r["began"]),
            when(r["ended"]),
            r["endedBecause"],
        )
        for r in records
        for run in [r["run"]]
    ]
    if rows:
        print_table(rows, ("Run", "Title", "Result", "From", "Until", "What ended it"))
    else:
        tell("No run of this comparison group was ever ranked.")


def events(
    actor: Annotated[str | None, typer.Option(metavar="NAME", help="By this actor.")] = None,
    types: Annotated[
        list[str] | None,
        typer.Option("--type", metavar="TYPE", help="Such as RerunCompleted. It may be repeated."),
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="From this date, or time with its zone.")
    ] = None,
    limit: Limit = 50,
    as_of: AsOf = None,
    db: Db = None,
    url: Url = None,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """List the log's events, newest first."""
    since = None if since is None else timestamp_in(since, end_of_day=False, hint="--since")
    asked = {
        "filter": {"actor": actor, "types": types or None, "since": since},
        "asOf": as_of_input(as_of),
    }

    def newest_first(client: "Client") -> "Iterator[Json]":
        before = None
        while page := client.query(_EVENTS, {**asked, "before": before})["events"]:
            yield from page
            before = page[-1]["position"]

    with connect(db, url, token) as client:
        found = list(islice(newest_first(client), limit or None))
    if as_json:
        print_json(found)
    elif found:
        rows = [(*_columns(event), event["summary"]) for event in found]
        print_table(rows, ("At", "When (UTC)", "Who", "Event", "What and why"))
    else:
        tell("No event matches.")
