"""The view tables. All are derived from the log, so a change here only needs a new `_REVISION`.

A row with `since` and `until` was true from the first position up to, not including, the second.
"""

import zlib
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    PrimaryKeyConstraint,
    Table,
    Text,
    and_,
    bindparam,
    literal_column,
)

from kledger.store.database import Transaction
from kledger.store.tables import Key
from kledger.store.tables import among as among
from kledger_domain.evidence.ranking import LONGEST_NS
from kledger_domain.verification.hardware import CARDS

_REVISION = 20
"""Raise it whenever a table or a projection's result changes."""

VERSION = zlib.crc32(repr((_REVISION, CARDS)).encode()) >> 1
"""The views' version. It covers the GPU table too, since findings depend on that.

A ledger whose views have a different version rebuilds them when it is opened.
"""

OPEN = 2**62
"""The `until` of a row that is still true."""
NO_TIME = LONGEST_NS
"""The smallest `sort_ns` of a run without a time. Such runs sort last."""

metadata = MetaData()


def _required(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


def _optional(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind) for name in names]


def _partial(name: str, condition: ColumnElement[Any], *columns: Any) -> Index:
    return Index(name, *columns, sqlite_where=condition)


def at_position(table: Table) -> ColumnElement[bool]:
    """Build the condition for the rows that were true at the `position` parameter."""
    position: Any = bindparam("position", type_=BigInteger)
    return and_(table.c.since <= position, table.c.until > position)


def current(table: Table) -> ColumnElement[bool]:
    """Build the condition for the rows that are true now."""
    # A literal, so that the planner can match it to a partial index.
    return table.c.until == literal_column(str(OPEN))


definitions = Table(
    "kl_view_definitions",
    metadata,
    *_required(Key, "key", "role"),
    *_required(BigInteger, "since", "until"),
    *_optional(Key, "project"),
    Column("document", LargeBinary, nullable=False),
    PrimaryKeyConstraint("key", "role", "since"),
    Index("kl_view_definitions_role", "role", "since"),
)

operation_keys = Table(
    "kl_view_operation_keys",
    metadata,
    Column("key", Key, primary_key=True),
    Column("digest", Key, primary_key=True),
    sqlite_with_rowid=False,
)

# A problem keeps its place in the list under the title that it came with.
problems = Table(
    "kl_view_problems",
    metadata,
    Column("id", Key, primary_key=True),
    *_required(Key, "sort_title"),
    *_required(BigInteger, "since"),
    Index("kl_view_problems_title", "sort_title", "id", "since"),
)

# The names, titles and families that a problem's operations have had, as `name_key` spells them,
# and the words of their descriptions.
problem_names = Table(
    "kl_view_problem_names",
    metadata,
    Column("id", Key, primary_key=True),
    Column("names", Key, primary_key=True),
    *_required(BigInteger, "since"),
    sqlite_with_rowid=False,
)

files = Table(
    "kl_view_files",
    metadata,
    Column("digest", Key, primary_key=True),
    *_required(BigInteger, "since", "size"),
    *_required(Text, "name", "media_type"),
    Column("approved_since", BigInteger),
)

# `seq` is the position of the run's RunIngested event. `pair_key` is equal for a candidate and the
# reference that was timed interleaved with it. `traits` and `author_traits` are keys of trait sets.
# `series` is equal for runs that can be in one trend. `rerunnable` leaves the run's files aside.
runs = Table(
    "kl_view_runs",
    metadata,
    *_required(BigInteger, "seq", "since", "until", "observed", "published", "fresh", "traits"),
    *_optional(BigInteger, "author_traits", "series"),
    *_required(Boolean, "ranked", "contradicted", "eager", "rerunnable"),
    *_required(Double, "sort_ns"),
    *_optional(Double, "value", "tie_low", "tie_high"),
    *_required(Integer, "title_words"),
    *_required(Key, "status", "level", "hardware", "dtypes", "finding_codes", "metric"),
    *_optional(Key, "evaluation", "host", "baseline_host", "pair_key"),
    *_required(Key, "digest", "group_id", "implementation_digest"),
    *_optional(Key, "comparison_key", "problem", "module", "operation_digest", "project_digest"),
    *_required(Key, "workload_digest", "protocol_digest", "environment_digest", "name"),
    *_optional(Text, "title", "external_id", "source_key"),
    *_optional(LargeBinary, "score_entry"),
    *_required(LargeBinary, "stored_facts", "stored_manifest"),
    PrimaryKeyConstraint("seq", "since"),
    Index("kl_view_runs_digest", "digest"),
    # A group's standings, and whether they have changed, are read from this index alone.
    Index(
        "kl_view_runs_group",
        *("group_id", "since", "seq", "ranked", "sort_ns", "eager", "tie_low", "tie_high"),
        *("pair_key", "implementation_digest", "observed"),
    ),
    # A search sorts its matches by this, and reads only the rows that may reach the page.
    Index(
        "kl_view_runs_match",
        *("seq", "since", "until", "title_words", "ranked", "sort_ns"),
        unique=True,
    ),
    Index("kl_view_runs_comparison", "comparison_key"),
    Index("kl_view_runs_module", "module"),
    # These cover most filters, so that a count reads no table row, and a page only its own.
    Index("kl_view_runs_observed", "observed", "seq", "since", "until", "traits", "fresh"),
    Index("kl_view_runs_traits", "traits", "observed", "seq", "since", "until", "fresh"),
    Index("kl_view_runs_fastest", "sort_ns", "seq", "since", "until", "traits"),
    Index("kl_view_runs_problem", "problem", "observed", "seq", "since", "until"),
    # A problem's latest change, its counts and whether it has trends are read from this alone.
    Index(
        "kl_view_runs_problem_changes",
        *("problem", "since", "until", "series", "ranked"),
        *("implementation_digest", "observed", "seq"),
    ),
)
runs.info["listed"] = (
    *("seq", "digest", "name", "title", "status", "level", "contradicted", "ranked", "observed"),
    *("fresh", "sort_ns", "value", "metric", "hardware", "finding_codes", "group_id"),
    *("comparison_key", "evaluation", "host"),
)
"""What a page of runs reads. The other columns are most of a row, and are loaded on demand."""
CONTRADICTED = runs.c.contradicted == literal_column("true")
_partial("kl_view_runs_contradicted", CONTRADICTED, runs.c.observed, runs.c.seq)
_partial(
    "kl_view_runs_authors", runs.c.author_traits.is_not(None), runs.c.author_traits, runs.c.observed
)
# A score reads all of an evaluation's entries, and whether they changed, from this index alone.
_partial(
    "kl_view_runs_evaluation",
    runs.c.evaluation.is_not(None),
    *(runs.c[name] for name in ("evaluation", "since", "until", "score_entry")),
)
_partial("kl_view_runs_host", runs.c.baseline_host.is_not(None), runs.c.baseline_host)
_partial(
    "kl_view_runs_baselines",
    runs.c.baseline_host.is_not(None),
    *(runs.c[name] for name in ("problem", "eager", "since", "until")),
)

# The members of each set of traits.
traits = Table(
    "kl_view_traits",
    metadata,
    *_required(Key, "dimension", "value"),
    *_required(BigInteger, "key"),
    PrimaryKeyConstraint("dimension", "value", "key"),
    Index("kl_view_traits_key", "key", "dimension", "value"),
    sqlite_with_rowid=False,
)

refs = Table(
    "kl_view_refs",
    metadata,
    Column("ref", Key, primary_key=True),
    Column("seq", BigInteger, primary_key=True),
    Column("is_alias", Boolean, primary_key=True),
    *_required(BigInteger, "since"),
    sqlite_with_rowid=False,
)

# Runs that name a definition or file which the ledger does not hold yet.
waits = Table(
    "kl_view_waits",
    metadata,
    Column("key", Key, primary_key=True),
    Column("seq", BigInteger, primary_key=True),
    sqlite_with_rowid=False,
)

history = Table(
    "kl_view_history",
    metadata,
    Column("seq", BigInteger, primary_key=True),
    Column("position", BigInteger, primary_key=True),
    Column("level_before", Text),
    *_required(Text, "level_after"),
    sqlite_with_rowid=False,
)

# Attestations and issue reports.
posts = Table(
    "kl_view_posts",
    metadata,
    Column("id", Key, primary_key=True),
    *_required(BigInteger, "seq", "position", "time"),
    *_required(Key, "run_digest", "kind", "type", "author", "text"),
    *_optional(BigInteger, "observed_ns", "hidden_since", "erased_since", "resolved_since"),
    *_optional(Text, "hidden_reason", "erased_reason", "resolved_reason"),
    Index("kl_view_posts_run", "seq", "kind", "position"),
    Index("kl_view_posts_author", "author", "time"),
    Index("kl_view_posts_kind", "kind", "position"),
)

# `position` is that of the request, and `ended` that of the last event. `needs` is equal where
# reruns ask the same of an agent.
reruns = Table(
    "kl_view_reruns",
    metadata,
    *_required(Key, "id"),
    *_required(BigInteger, "since", "until", "position", "seq"),
    *_optional(BigInteger, "ended"),
    *_required(Key, "state", "requester", "needs"),
    *_optional(Key, "runner", "verdict"),
    *_required(LargeBinary, "stored_facts"),
    PrimaryKeyConstraint("id", "since"),
    Index("kl_view_reruns_run", "seq", "position"),
    Index("kl_view_reruns_position", "position"),
    Index("kl_view_reruns_runner", "runner"),
)
_partial("kl_view_reruns_ended", reruns.c.ended.is_not(None), reruns.c.ended)
_partial("kl_view_reruns_state", current(reruns), reruns.c.state, reruns.c.position)
_partial("kl_view_reruns_needs", current(reruns), reruns.c.state, reruns.c.needs, reruns.c.position)

principals = Table(
    "kl_view_principals",
    metadata,
    Column("name", Key, primary_key=True),
    *_required(Text, "role", "owner"),
    *_required(BigInteger, "since"),
    *_optional(Text, "public_key", "revoked_reason", "distrusted_reason"),
    *_optional(BigInteger, "key_since", "revoked_since", "distrusted_since"),
)

# `total` is the bytes of events and files that a principal had added, through `position`.
usage = Table(
    "kl_view_usage",
    metadata,
    Column("actor", Key, primary_key=True),
    Column("position", BigInteger, primary_key=True),
    *_required(BigInteger, "total"),
    sqlite_with_rowid=False,
)

# The distinct search words, and the distinct values in each dimension of traits.
facets = Table(
    "kl_view_facets",
    metadata,
    Column("kind", Key, primary_key=True),
    Column("value", Key, primary_key=True),
    sqlite_with_rowid=False,
)

# Each run's search words, as they are now. `rowid` is the run's seq.
search = Table(
    "kl_view_search",
    MetaData(),
    Column("rowid", BigInteger, primary_key=True, autoincrement=False),
    *_required(Text, "words"),
)
_SEARCH_DDL = {
    True: [
        "CREATE VIRTUAL TABLE kl_view_search USING fts5"
        "(words, tokenize=\"ascii tokenchars '=_.'\", detail=none, columnsize=0)"
    ],
    False: [
        "CREATE TABLE kl_view_search (rowid bigint PRIMARY KEY, words text NOT NULL)",
        "CREATE INDEX kl_view_search_words ON kl_view_search"
        " USING gin (array_to_tsvector(string_to_array(words, ' ')))"
        # Every search reads the whole list of pending entries, which is 4 MB by default.
        " WITH (gin_pending_list_limit = 128)",
    ],
}

ALL = [*metadata.sorted_tables, search]


def share_conditions(transaction: Transaction) -> None:
    """Give PostgreSQL the partial indexes' conditions. Call it before creating an index.

    Stating them with the indexes would import its dialect, which slows each start on SQLite.
    """
    for index in () if transaction.is_sqlite else (i for table in ALL for i in table.indexes):
        index.dialect_options["postgresql"]["where"] = index.dialect_options["sqlite"]["where"]


def recreate(transaction: Transaction) -> None:
    """Drop the view tables, and create them again empty."""
    connection = transaction.connection
    for table in ALL:
        table.drop(connection, checkfirst=True)
    share_conditions(transaction)
    metadata.create_all(connection, checkfirst=False)
    for statement in _SEARCH_DDL[transaction.is_sqlite]:
        connection.exec_driver_sql(statement)
