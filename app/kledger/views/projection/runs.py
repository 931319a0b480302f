"""The projection of runs: their rows, names, history and search words."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import cast

import orjson
from sqlalchemy import Executable, bindparam, delete, select

from kledger.store.database import AnyRow, Transaction
from kledger.store.mapper import Recorded
from kledger.views import tables
from kledger.views.facts import Correction, RunFacts, run_facts
from kledger.views.projection.definitions import DefinitionProjection
from kledger.views.projection.run_rows import RunState, derive
from kledger.views.projection.versions import RowValues, Versions
from kledger.views.tables import among, current, runs
from kledger.views.traits import Traits, key_of
from kledger.views.words import sizes_among
from kledger_domain.aggregates import Definition, Rerun, Run
from kledger_domain.aggregates.run import merged, without_files
from kledger_domain.bundles import decode_manifest, stored_manifest
from kledger_domain.digests import Json
from kledger_domain.manifests import BenchmarkRun
from kledger_domain.manifests.fields import instant
from kledger_domain.proofs.entries import Entry, to_micros
from kledger_domain.verification.verdicts import Finding

_CURRENT = select(runs).where(current(runs))
LOOKUPS = ("seq", "digest", "module", "problem", "operation_digest", "implementation_digest")
"""The columns by which the projection finds stored runs."""
_BY = {column: _CURRENT.where(among(runs.c[column])) for column in LOOKUPS}
_WAITING = select(tables.waits).where(among(tables.waits.c.key))
_END_WAITS = delete(tables.waits).where(tables.waits.c.key == bindparam("arrived"))
_DROP_WORDS = delete(tables.search).where(tables.search.c.rowid == bindparam("seq"))
_STORED_SETS = select(tables.traits.c.key).where(among(tables.traits.c.key)).distinct()
_USERS_OF = {"operation": ("operation_digest",), "implementation": ("implementation_digest",)}
_USERS_OF_FILE = ("module", "problem")


def _user_columns(event: Definition.Event) -> tuple[str, ...]:
    """The columns by which runs name a definition whose change belongs in their history."""
    if isinstance(event, Definition.Approved):
        return _USERS_OF_FILE
    return _USERS_OF.get(event.role, ()) if isinstance(event, Definition.Annotated) else ()


class RunProjection:
    """Projects one batch's changes to runs, in memory until `flush`."""

    def __init__(
        self, transaction: Transaction, catalog: DefinitionProjection, batch: Sequence[Recorded]
    ):
        self._transaction = transaction
        self._catalog = catalog
        self._states: dict[int, RunState] = {}
        self._seqs: dict[str, int] = {}
        self._users: defaultdict[tuple[str, str], set[int]] = defaultdict(set)
        """The loaded runs, by a column that names a definition and by its value."""
        self._versions = Versions(runs)
        self._history: dict[tuple[int, int], RowValues] = {}
        self._refs: list[RowValues] = []
        self._words: dict[int, set[str]] = {}
        self._all_words: set[str] = set()
        self._trait_sets: set[Traits] = set()
        self._waiting: defaultdict[str, set[int]] = defaultdict(set)
        self._first_position = batch[0].entry.position if batch else 0
        changes = (event for _, event in batch if isinstance(event, Definition.Event))
        self._user_columns = {column for event in changes for column in _user_columns(event)}
        self._stored_waits = self._prefetch(batch)

    def _prefetch(self, batch: Sequence[Recorded]) -> list[str]:
        arriving: set[str] = set()
        wanted: defaultdict[str, set[object]] = defaultdict(set)
        for _, event in batch:
            if isinstance(event, Run.Created | Run.Annotated):
                arriving.update(file.digest for file in event.details.artifacts)
            if isinstance(event, Definition.Event):
                arriving.add(event.key)
                for column in _user_columns(event):
                    wanted[column].add(event.key)
            elif isinstance(event, Run.Event | Rerun.Event) and not isinstance(event, Run.Created):
                wanted["digest"].add(event.run)
        for row in self._transaction.rows_for(_WAITING, arriving):
            self._waiting[row.key].add(row.seq)
            wanted["seq"].add(row.seq)
        for column, keys in wanted.items():
            self._load(_BY[column], keys)
        return list(self._waiting)

    def _load(self, statement: Executable, keys: Collection[object]) -> None:
        for row in self._transaction.rows_for(statement, keys):
            if row.seq not in self._states:
                self._cache(self._state_of(row))

    @staticmethod
    def _state_of(row: AnyRow) -> RunState:
        run = cast("BenchmarkRun", decode_manifest(row.stored_manifest))
        facts = run_facts(row.stored_facts)
        return RunState(row.seq, row.digest, row.stored_manifest, run, facts, row._asdict())

    def _cache(self, state: RunState) -> None:
        self._states[state.seq] = state
        self._seqs[state.digest] = state.seq
        self._note_uses(state)

    def _note_uses(self, state: RunState) -> None:
        if row := state.row:
            for column in self._user_columns:
                self._users[column, row[column]].add(state.seq)

    def get(self, digest: str) -> RunState:
        """Return the state of the run with this digest. Raises `KeyError` if there is none."""
        if digest not in self._seqs:
            self._load(_BY["digest"], [digest])
        return self._states[self._seqs[digest]]

    def apply(self, entry: Entry, event: Run.Event) -> RunState:
        """Apply one of a run's events, and revise the runs that waited for its files."""
        arrived: list[str] = []
        if isinstance(event, Run.Created | Run.Annotated):
            arrived = self._catalog.add_files(event.details.artifacts, entry.position)
        if isinstance(event, Run.Created):
            facts = RunFacts(event.actor, entry.time, event.details)
            state = RunState(entry.position, event.run, *_manifest(event.manifest), facts)
            self._cache(state)
        else:
            state = self.get(event.run)
            _update_state(state, entry, event)
        if isinstance(event, Run.Created | Run.Annotated):
            self._add_refs(state, event.details.aliases, entry.position)
        self.revise(state, entry.position)
        for digest in arrived:
            self._revise_waiting(digest, entry.position)
        return state

    def definition_changed(self, entry: Entry, event: Definition.Event) -> None:
        """Revise the runs that a definition's arrival, annotation or approval bears on."""
        if isinstance(event, Definition.Created):
            self._revise_waiting(event.key, entry.position)
        else:
            users = {seq for c in _user_columns(event) for seq in self._users[c, event.key]}
            # An approval is stored with its file, and changes no run's row.
            update = self.mention if isinstance(event, Definition.Approved) else self.revise
            for seq in sorted(users):
                update(self._states[seq], entry.position)

    def _revise_waiting(self, key: str, position: int) -> None:
        for seq in self._waiting.pop(key, ()):
            self.revise(self._states[seq], position)

    def revise(self, state: RunState, position: int) -> None:
        """Recompute a run's row after the event at `position`, and add it to the run's history."""
        row, words, trait_sets, missing = derive(state, self._catalog)
        level_before = state.row["level"] if state.row else None
        entry = {"seq": state.seq, "position": position, "level_before": level_before}
        self._history.setdefault((state.seq, position), entry)["level_after"] = row["level"]
        state.row = self._versions.replace(state.row, row, position)
        self._note_uses(state)
        self._words[state.seq] = words
        self._all_words |= words
        self._trait_sets.update(trait_sets)
        for key in missing:
            self._waiting[key].add(state.seq)

    def mention(self, state: RunState, position: int) -> None:
        """Add an event that leaves a run's row as it is to the run's history."""
        assert state.row is not None
        levels = dict.fromkeys(("level_before", "level_after"), state.row["level"])
        self._history[state.seq, position] = {"seq": state.seq, "position": position, **levels}

    def _add_refs(self, state: RunState, aliases: Sequence[str], position: int) -> None:
        native = state.run.spec.source_native
        names = [state.run.metadata.name, native.external_id if native else None]
        for is_alias, refs in ((False, names), (True, aliases)):
            self._refs += (
                {"ref": ref, "seq": state.seq, "is_alias": is_alias, "since": position}
                for ref in refs
                if ref
            )

    def flush(self) -> None:
        """Write the batch's rows, history, names and words. Call it once, at the batch's end."""
        transaction = self._transaction
        self._versions.flush(transaction)
        transaction.insert(tables.history, list(self._history.values()))
        transaction.insert_new(tables.refs, self._refs)
        transaction.execute(_END_WAITS, [{"arrived": key} for key in self._stored_waits])
        waits = [{"key": key, "seq": seq} for key, seqs in self._waiting.items() for seq in seqs]
        transaction.insert_new(tables.waits, waits)
        self._flush_words()
        self._flush_traits()

    def _flush_traits(self) -> None:
        transaction, sets = self._transaction, {key_of(held): held for held in self._trait_sets}
        for row in transaction.rows_for(_STORED_SETS, sets):
            del sets[row.key]
        rows = [{"key": k, "dimension": str(d), "value": v} for k in sets for d, v in sets[k]]
        transaction.insert(tables.traits, rows)
        values = {trait for held in sets.values() for trait in held}
        transaction.insert_new(tables.facets, [{"kind": str(d), "value": v} for d, v in values])

    def _flush_words(self) -> None:
        transaction, search = self._transaction, tables.search
        stored = [{"seq": seq} for seq in self._words if seq < self._first_position]
        transaction.execute(_DROP_WORDS, stored)
        rows = [{"rowid": seq, "words": " ".join(sorted(w))} for seq, w in self._words.items()]
        transaction.insert(search, rows)
        facets = [{"kind": "word", "value": word} for word in self._all_words if word.isalpha()]
        facets += [{"kind": "size", "value": name} for name in sizes_among(self._all_words) if name]
        transaction.insert_new(tables.facets, facets)


def _manifest(document: Json) -> tuple[bytes, BenchmarkRun]:
    return cast("tuple[bytes, BenchmarkRun]", stored_manifest(document))


def _update_state(state: RunState, entry: Entry, event: Run.Event) -> None:
    facts = state.facts
    if isinstance(event, Run.Annotated | Run.Mended) and event.metadata:
        document = orjson.loads(state.stored_manifest) | {"metadata": event.metadata}
        state.stored_manifest, state.run = _manifest(document)
    match event:
        case Run.Annotated():
            facts.details = merged(facts.details, event.details)
        case Run.Mended():
            facts.details = without_files(facts.details, event.detached)
        case Run.FindingRecorded():
            facts.recorded_findings.append(Finding(event.code, event.message))
        case Run.Retracted():
            at = to_micros(instant(event.at)) if event.at else entry.time
            facts.retraction = Correction(event.actor, entry.position, at, event.reason)
        case Run.Superseded():
            facts.supersession = Correction(
                event.actor, entry.position, entry.time, event.reason, event.by
            )
