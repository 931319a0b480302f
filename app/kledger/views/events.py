"""Events as the API shows them: their fields as recorded, and what they link to as it is now."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from functools import cache, lru_cache, partial
from typing import Any

import orjson
from sqlalchemy import Executable, bindparam, false, func, select

from kledger.store import log
from kledger.store.database import AnyRow
from kledger.store.mapper import decode
from kledger.store.tables import events
from kledger.views.paging import RowsOfRuns, check_size
from kledger.views.principals import actor_called
from kledger.views.reruns.view import RerunView, fetch_reruns
from kledger.views.runs.filters import CONDITIONS, RunFilter, resolve_filter
from kledger.views.runs.posts import PostView, fetch_posts
from kledger.views.runs.view import RunView, run_by_digest
from kledger.views.snapshot import Snapshot, given_micros
from kledger.views.tables import among, at_position, history, runs
from kledger_domain.aggregates import (
    EVENTS,
    TOPIC_PREFIX,
    Definition,
    DomainEvent,
    Principal,
    Rerun,
    Run,
)
from kledger_domain.digests import Json, short
from kledger_domain.errors import invalid
from kledger_domain.evidence.names import full_title
from kledger_domain.manifests import BenchmarkRun, Hardware
from kledger_domain.proofs.entries import Entry, from_micros
from kledger_domain.units import counted, duration, words
from kledger_domain.verification.hardware import card_name
from kledger_domain.verification.verdicts import Verdict

TYPES = [topic.removeprefix(TOPIC_PREFIX) for topic in EVENTS]
RERUN_TYPES = [t.removeprefix(TOPIC_PREFIX) for t, (owner, _) in EVENTS.items() if owner is Rerun]


@dataclass
class EventFilter:
    """Conditions that listed events must all meet. `since` and `until` are inclusive."""

    actor: str | None = None
    types: list[str] | None = None
    since: datetime | None = None
    until: datetime | None = None


class EventView:
    """One event in the log. An attribute that is not defined here is the event's own field."""

    def __init__(self, snapshot: Snapshot, entry: Entry) -> None:
        recorded = decode(entry)
        self.snapshot = snapshot
        self.entry = entry
        self.event: Any = recorded.event
        self.position = entry.position
        self.type = recorded.type
        self.recorded_at = from_micros(entry.time)
        self.actor = recorded.event.actor
        self.run_digest: str | None = getattr(self.event, "run", None)
        self.rerun_id = entry.aggregate if isinstance(self.event, Rerun.Event) else None
        self.post_id = str(self.event.post) if hasattr(self.event, "post") else None
        snapshot.seen[EventView].append(self)
        snapshot.named_runs.append(self.run_digest)

    def __getattr__(self, field: str) -> Any:
        """The fields that are served just as they were recorded."""
        return getattr(self.event, field)

    @property
    def summary(self) -> str:
        """What happened, in words."""
        return summary_of(self.event)

    @property
    def data(self) -> Json:
        """The event's stored fields as JSON."""
        state: Json = orjson.loads(self.entry.state)
        return state

    @property
    def run(self) -> RunView | None:
        """The run that the event is about. Only events of runs and reruns have one."""
        return run_by_digest(self.snapshot, self.event.run)

    @property
    def rerun(self) -> RerunView | None:
        """The rerun that the event belongs to, as of the snapshot and not of the event."""
        seen = self.snapshot.seen[EventView]
        return self.snapshot.load(
            fetch_reruns, self.entry.aggregate, lambda: (event.rerun_id for event in seen)
        )

    @property
    def attestation(self) -> PostView | None:
        """The attestation or issue report that the event is about."""
        seen = self.snapshot.seen[EventView]
        return self.snapshot.load(
            fetch_posts, str(self.event.post), lambda: (event.post_id for event in seen)
        )

    issue = attestation

    @property
    def verdict(self) -> Verdict:
        """The verdict that a rerun's completion recorded."""
        verdict: Verdict = self.event.judgement.verdict
        return verdict


def fetch_events(snapshot: Snapshot, positions: Collection[int]) -> dict[int, EventView]:
    """Load the events at these positions, by position."""
    entries = log.read_at(snapshot.reader, positions)
    return {position: EventView(snapshot, entry) for position, entry in entries.items()}


def list_events(
    snapshot: Snapshot,
    filters: EventFilter | None,
    after: int,
    first: int,
    before: int | None = None,
    newest_first: bool = False,
) -> list[EventView]:
    """Return up to `first` matching events whose positions lie between `after` and `before`."""
    check_size(snapshot, first)
    through = snapshot.position if before is None else min(before - 1, snapshot.position)
    filters, reader = filters or EventFilter(), snapshot.reader
    # Time never goes back along the log, so a span of time is a span of positions.
    if filters.since:
        since = given_micros(filters.since, "filter", "since")
        after = max(after, log.position_at(reader, since - 1))
    if filters.until:
        until = given_micros(filters.until, "filter", "until")
        through = min(through, log.position_at(reader, until))
    for name in set(filters.types or ()) - set(TYPES):
        raise invalid(f"{name[:80]!r} is not one of {', '.join(TYPES)}.", "filter", "types")
    rows = reader.rows(
        _listing(filters.actor is not None, filters.types is not None, newest_first),
        after=after,
        through=through,
        first=first,
        actor=filters.actor and actor_called(snapshot, filters.actor),
        topics=[TOPIC_PREFIX + name for name in set(filters.types or ())],
    )
    return [EventView(snapshot, Entry(*row)) for row in rows]


@cache
def _listing(by_actor: bool, by_topic: bool, newest_first: bool) -> Executable:
    position = events.c.position
    statement = log.ENTRIES.where(position > bindparam("after"), position <= bindparam("through"))
    if by_actor:
        statement = statement.where(events.c.actor == bindparam("actor"))
    if by_topic:
        statement = statement.where(among(events.c.topic, "topics"))
    ordered = statement.order_by(position.desc() if newest_first else position)
    return ordered.limit(bindparam("first"))


def of_matching_runs(
    snapshot: Snapshot, found: list[EventView], query: RunFilter | None
) -> list[EventView]:
    """Keep the events whose run met a filter just after them, so that a replay selects the same."""
    if query is None or not found:
        return found
    names, values = resolve_filter(snapshot, query)
    ask = partial(snapshot.reader.rows, _one_match(names), **values)
    return [event for event in found if ask(digest=event.run_digest, position=event.position)]


@lru_cache(maxsize=64)
def _one_match(names: tuple[str, ...]) -> Executable:
    # `coalesce` hides the conditions from the planner, which must find the run by its digest.
    tests = (func.coalesce(CONDITIONS[name], false()) for name in names)
    return select(runs.c.seq).where(runs.c.digest == bindparam("digest"), at_position(runs), *tests)


class HistoryView:
    """One step in a run's history: an event, with the evidence level before and after it."""

    def __init__(self, snapshot: Snapshot, row: AnyRow) -> None:
        self.snapshot = snapshot
        self.position: int = row.position
        self.level_before: str | None = row.level_before
        self.level_after: str = row.level_after
        snapshot.seen[HistoryView].append(self)

    @property
    def event(self) -> EventView:
        """The event at this step's position."""
        seen = self.snapshot.seen[HistoryView]
        event = self.snapshot.load(fetch_events, self.position, lambda: (h.position for h in seen))
        assert event is not None
        return event

    @property
    def summary(self) -> str:
        """What happened, in words."""
        return self.event.summary


HISTORY = RowsOfRuns(history, (history.c.position <= bindparam("position"),), HistoryView)


# The summaries that only quote the event's own fields.
_SUMMARIES: dict[type, str] = {
    Run.FindingRecorded: "Recorded {code}: {message}",
    Run.AttestationHidden: "Hid an attestation's text: {reason}",
    Run.TextErased: "Erased a text: {reason}",
    Run.IssueResolved: "Resolved an issue: {reason}",
    Run.Retracted: "Retracted: {reason}",
    Rerun.Joined: "Asked for the same rerun.",
    Rerun.Left: "Took back a request for the rerun, which others still want: {reason}",
    Rerun.Released: "Returned the rerun to the queue: {reason}",
    Rerun.Failed: "The rerun failed, with no verdict: {reason}",
    Rerun.Cancelled: "Cancelled the rerun: {reason}",
    Principal.KeyRegistered: "Registered the signing key of {name}.",
}


def summary_of(event: DomainEvent) -> str:
    """Describe an event in words, for logs and histories."""
    match event:
        case Run.Created():
            run, files = BenchmarkRun.model_validate(event.manifest), event.details.artifacts
            carrying = f", with {counted(len(files), 'file')}" if files else ""
            return f"Ingested {full_title(run) or run.metadata.name}{carrying}."
        case Run.Annotated():
            new = event.details
            added = [
                *(["its name and title"] if event.metadata else []),
                *([f"the source {new.source.partition('/')[2]}"] if new.source else []),
                *([f"the publication date {new.published_at[:10]}"] if new.published_at else []),
                *(f"the alias {alias}" for alias in new.aliases),
                *(f"the file {file.name}" for file in new.artifacts),
            ]
            return f"A later import gave {', '.join(added)}."
        case Run.Mended():
            taken = [counted(len(event.detached), "file")] if event.detached else []
            taken += ["metadata"] if event.metadata else []
            return f"Took {' and '.join(taken)} off the run: {event.reason}"
        case Run.AttestationAdded():
            observed = f", observed {duration(event.observed_ns)}" if event.observed_ns else ""
            return f"Attested: {words(event.type)}{observed}."
        case Run.IssueReported():
            return f"Reported an issue: {words(event.category)}."
        case Run.Superseded():
            ending = f": {event.reason}" if event.reason else "."
            return f"Superseded by {short(event.by)}{ending}"
        case Rerun.Created():
            label = _gpu_name(event.hardware)
            return f"Requested a rerun on {'any hardware' if event.any_hardware else label}."
        case Rerun.Claimed() if imported := event.lease.imported:
            return (
                f"Measured it for another ledger, on {_gpu_name(event.lease.hardware)}. "
                f"Imported by {imported.actor} from the ledger {imported.origin}."
            )
        case Rerun.Claimed():
            return f"Took the rerun, on {_gpu_name(event.lease.hardware)}."
        case Rerun.Completed():
            return f"{event.judgement.verdict}. {' '.join(event.judgement.reasons)}"
        case Definition.Created() | Definition.Annotated():
            named = event.document.get("metadata", event.document)
            what = f"the {event.role} {named.get('title', named['name'])}"
            if isinstance(event, Definition.Created):
                return f"Registered {what}."
            return f"Corrected {what}: {event.reason}" if event.reason else f"Annotated {what}."
        case Definition.Approved():
            return f"Approved the source file {short(event.key)} for agents to run."
        case Principal.Created():
            return f"Created the {words(event.role)} {event.name}, owned by {event.owner}."
        case Principal.Revoked():
            withdrawn = " as distrusted, which withdraws its results" if event.distrusted else ""
            return f"Revoked {event.name}{withdrawn}: {event.reason}"
    return _SUMMARIES[type(event)].format_map(vars(event))


def _gpu_name(hardware: Json) -> str:
    return card_name(Hardware.model_validate(hardware).label)
