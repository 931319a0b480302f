"""What a feed tells of: the latest verdicts, findings, retractions and records of some runs."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from functools import lru_cache
from itertools import islice, pairwise
from typing import Any, NamedTuple, cast

from sqlalchemy import Executable, Table, bindparam, exists, func, literal_column, select

from kledger.views.acts import act_at, noted
from kledger.views.events import EventFilter, list_events
from kledger.views.facts import run_facts
from kledger.views.paging import Listing, check_size
from kledger.views.problems.groups import fetch_by_seq
from kledger.views.reruns.view import fetch_reruns
from kledger.views.runs.filters import RunFilter, resolve_filter
from kledger.views.runs.lookup import require_run
from kledger.views.runs.view import RunView, fetch_runs
from kledger.views.search import terms_of
from kledger.views.search.index import all_hits
from kledger.views.snapshot import Snapshot
from kledger.views.tables import among, at_position, reruns, runs
from kledger_domain.digests import short
from kledger_domain.evidence.findings import kind_of
from kledger_domain.units import words

# Candidates for a record turn out to be ties or the same code again, so more are read than needed.
_CANDIDATES_PER_RECORD = 20
_VERSIONS = (
    select(runs.c.seq, runs.c.since, runs.c.finding_codes, runs.c.stored_facts)
    .where(among(runs.c.seq), runs.c.since <= bindparam("position"))
    .order_by(runs.c.since)
)


class NewsKind(StrEnum):
    """What happened to a run."""

    VERDICT = "VERDICT"
    FINDING = "FINDING"
    RETRACTION = "RETRACTION"
    RECORD = "RECORD"


@dataclass
class NewsView:
    """One thing that happened to a run, at a position of the log."""

    kind: NewsKind
    position: int
    run: RunView
    title: str
    summary: str

    def __post_init__(self) -> None:
        noted(self.run.snapshot, self.position)

    @property
    def recorded_at(self) -> datetime:
        """The time of the event that brought it about."""
        act = act_at(self.run.snapshot, self.position)
        assert act is not None
        return act.at


class _Statements(NamedTuple):
    verdicts: Executable
    findings: Executable
    matches: Executable
    records: Executable


def list_news(
    snapshot: Snapshot, query: RunFilter, text: str | None, ref: str | None, each: int
) -> list[NewsView]:
    """Return the latest `each` of every kind, newest first, for the runs that match now.

    Each kind has its own share, so that a large import's findings do not push verdicts out.
    """
    check_size(snapshot, each)
    terms = terms_of(snapshot, text) if text else []
    listing, values = all_hits(snapshot, terms, resolve_filter(snapshot, query))
    values |= {"most": each, "only": require_run(snapshot, ref).seq if ref else None}
    if text and not terms:
        return []
    asked = _statements(listing, one_run=bool(ref))
    kinds = (_verdicts, _findings, _retractions, _records)
    found = [news for kind in kinds for news in islice(kind(snapshot, asked, values), each)]
    return sorted(found, key=lambda news: news.position, reverse=True)


@lru_cache(maxsize=64)
def _statements(listing: Listing, *, one_run: bool) -> _Statements:
    chosen = (*listing.conditions, *[runs.c.seq == bindparam("only")] * one_run)
    ended, version, rival = cast("Table", reruns.alias()), runs.alias(), runs.alias()
    verdicts = (
        select(ended.c.id, ended.c.ended)
        .join_from(ended, runs, ended.c.seq == runs.c.seq)
        .where(at_position(ended), ended.c.ended.is_not(None), ended.c.verdict.is_not(None))
        .order_by(ended.c.ended.desc())
    )
    findings = (
        select(runs.c.seq)
        .join_from(runs, version, version.c.seq == runs.c.seq)
        .where(runs.c.finding_codes != literal_column("''"))
        .where(version.c.finding_codes == runs.c.finding_codes)
        .group_by(runs.c.seq)
        .order_by(func.min(version.c.since).desc())
    )
    earlier = (rival.c.group_id == runs.c.group_id, rival.c.since < runs.c.seq, rival.c.ranked)
    records = (
        select(runs.c.seq, runs.c.group_id)
        .where(runs.c.ranked, exists().where(*earlier))
        .where(
            ~exists().where(*earlier, rival.c.sort_ns <= runs.c.sort_ns, rival.c.until > runs.c.seq)
        )
        .order_by(runs.c.seq.desc())
    )
    return _Statements(
        verdicts.where(*chosen).limit(bindparam("most")),
        findings.where(*chosen).limit(bindparam("most")),
        select(runs.c.digest).where(among(runs.c.digest), *chosen),
        records.where(*chosen).limit(bindparam("most")),
    )


def _verdicts(snapshot: Snapshot, asked: _Statements, values: dict[str, Any]) -> Iterator[NewsView]:
    ended = {row.id: row.ended for row in snapshot.rows(asked.verdicts, **values)}
    for rerun in fetch_reruns(snapshot, ended).values():
        verdict = words(rerun.verdict or "").lower()
        title = f"Withdrawn: {verdict}" if rerun.withdrawn else verdict.capitalize()
        yield NewsView(NewsKind.VERDICT, ended[rerun.id], rerun.run, title, " ".join(rerun.reasons))


def _findings(snapshot: Snapshot, asked: _Statements, values: dict[str, Any]) -> Iterator[NewsView]:
    """Most findings are derived, and have no event. A run's rows say when it gained each."""
    seqs = [row.seq for row in snapshot.rows(asked.findings, **values)]
    gained: defaultdict[int, dict[str, int]] = defaultdict(dict)
    facts = {}
    for seq, since, codes, stored in snapshot.rows_for(_VERSIONS, seqs):
        facts[seq, since] = stored
        gained[seq] = {code: gained[seq].get(code, since) for code in codes.split()}
    found = fetch_by_seq(snapshot, seqs)
    for position, seq in sorted({(at, s) for s in seqs for at in gained[s].values()}, reverse=True):
        # As they were worded then, since a later rerun may give one of the same code.
        then = run_facts(facts[seq, position]).findings
        new = [one for one in then if gained[seq].get(one.code) == position]
        title = ", ".join(dict.fromkeys(kind_of(finding.code).name for finding in new))
        summary = "\n".join(finding.message for finding in new)
        yield NewsView(NewsKind.FINDING, position, found[seq], title, summary)


def _retractions(
    snapshot: Snapshot, asked: _Statements, values: dict[str, Any]
) -> Iterator[NewsView]:
    wanted, size, before = (
        EventFilter(types=["RunRetracted"]),
        snapshot.settings.max_page_size,
        None,
    )
    while events := list_events(snapshot, wanted, 0, size, before, newest_first=True):
        rows = snapshot.rows_for(asked.matches, [event.run_digest for event in events], **values)
        found = fetch_runs(snapshot, [row.digest for row in rows])
        for event in events:
            if run := found.get(event.event.run):
                yield NewsView(NewsKind.RETRACTION, event.position, run, "Retracted", event.reason)
        before = events[-1].position


def _records(snapshot: Snapshot, asked: _Statements, values: dict[str, Any]) -> Iterator[NewsView]:
    """A tie or a better time of the same code is no record, nor is a run that has lost its rank."""
    more = values | {"most": values["most"] * _CANDIDATES_PER_RECORD}
    groups = {row.seq: row.group_id for row in snapshot.rows(asked.records, **more)}
    beaten = [
        (new.since, new.holder.seq, old.holder.seq)
        for standings in snapshot.standings_of(set(groups.values())).values()
        for old, new in pairwise(standings.records)
        if old.beaten_by
        and new.holder.seq in groups
        and old.holder.implementation_digest != new.holder.implementation_digest
        and standings.rank_at(old.holder.sort_ns) > standings.rank_at(new.holder.sort_ns)
    ]
    # A run that regains its rank sets no new record, so only its earliest is kept.
    earliest = {record[1]: record for record in sorted(beaten, reverse=True)}
    latest = sorted(earliest.values(), reverse=True)[: values["most"]]
    found = fetch_by_seq(snapshot, {seq for _, *pair in latest for seq in pair})
    for position, seq, previous in latest:
        summary = f"It beat the {found[previous].headline} of run {short(found[previous].digest)}."
        yield NewsView(NewsKind.RECORD, position, found[seq], "New record", summary)
