"""Terms as statements on the database's own full-text index: FTS5, or GIN on PostgreSQL."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Double,
    Executable,
    Integer,
    bindparam,
    case,
    cast,
    func,
    literal_column,
    select,
    union_all,
)

from kledger.store.database import AnyRow
from kledger.views import words
from kledger.views.definitions import all_of_role
from kledger.views.paging import Listing, Order, Page
from kledger.views.runs.filters import CONDITIONS, RunFilter, has_trait, resolve_filter
from kledger.views.runs.lists import ORDERS, RunOrder
from kledger.views.runs.view import RunView
from kledger.views.search.terms import Search, Term
from kledger.views.snapshot import Snapshot
from kledger.views.tables import among, at_position, runs, search, traits
from kledger.views.traits import HARDWARE, RunDimension

Resolved = tuple[Sequence[str], dict[str, Any]]
"""The names of some conditions, and their parameters."""

# A filter in the text has a parameter of its own, since one of its kind may be given beside it.
_CONDITIONS = CONDITIONS | {
    "typed_hardware": has_trait(HARDWARE, among(traits.c.value, "typed_hardware")),
    "typed_dtype": has_trait(RunDimension.DTYPE, among(traits.c.value, "typed_dtype")),
    "typed_source": has_trait(RunDimension.SOURCE, among(traits.c.value, "typed_source")),
    "typed_level": runs.c.level == bindparam("typed_level"),
    "named": among(runs.c.seq, "named"),
    "time": runs.c.sort_ns.between(bindparam("from_ns"), bindparam("to_ns")),
}
# To learn whether anything matches, the matches need not be sorted.
_ANY_ORDER = Order("any", (runs.c.seq,))
# The ways in which a run can have a term.
_WAYS = ("loosely", "exactly", "in_problem")
_MOST_RUNS_READ = 20_000


def best_page(
    snapshot: Snapshot,
    asked: Search,
    chosen: Resolved,
    sort: RunOrder | None,
    first: int,
    after: str | None,
) -> Page[RunView]:
    """Return a page of the runs that match every term, and the `chosen` filter.

    Without a `sort`, the best come first: whole words before prefixes and credits, short problem
    titles, ranked runs, and then the shortest time, or the nearest to the one asked for.
    """
    (names, values), near_ns = _parameters(snapshot, asked.terms, chosen), asked.near_ns
    plan = partial(_plan, names, snapshot.reader.is_sqlite, by_distance=near_ns is not None)
    listing, order = plan()
    if sort:
        order = ORDERS[sort]
    elif "words" in names:
        # Prefixes cost the index most, and matter only if whole words do not fill the page.
        exact, exact_order = plan(way="exactly")
        page = exact.page(snapshot, exact_order, first, after, RunView, near_ns=near_ns, **values)
        if page.page_info.has_next_page:
            return replace(page, count=lambda: listing.count(snapshot, **values))
    return listing.page(snapshot, order, first, after, RunView, near_ns=near_ns, **values)


def has_hit(snapshot: Snapshot, terms: list[Term]) -> bool:
    """Whether any run matches every term."""
    names, values = _parameters(snapshot, terms)
    listing, _ = _plan(names, snapshot.reader.is_sqlite)
    return listing.page(snapshot, _ANY_ORDER, 0, None, RunView, **values).page_info.has_next_page


def hits_by_traits(snapshot: Snapshot, terms: list[Term], chosen: Resolved) -> Sequence[AnyRow]:
    """Count the runs that match every term and a filter, by the key of their set of traits."""
    names, values = _parameters(snapshot, terms, chosen)
    return snapshot.rows(_traits_statement(names, snapshot.reader.is_sqlite), **values)


def all_hits(
    snapshot: Snapshot, terms: list[Term], chosen: Resolved
) -> tuple[Listing, dict[str, Any]]:
    """The runs that match every term and a filter, as conditions and their parameters."""
    names, values = _parameters(snapshot, terms, chosen)
    return _plan(names, snapshot.reader.is_sqlite)[0], values


def words_of_hits(snapshot: Snapshot, terms: list[Term]) -> set[str]:
    """Return all the indexed words of the runs that match; none if those are too many to read."""
    names, values = _parameters(snapshot, terms)
    rows = snapshot.rows(_words_statement(names, snapshot.reader.is_sqlite), **values)
    return {w for row in rows for w in row.words.split()} if len(rows) < _MOST_RUNS_READ else set()


def best_subset(snapshot: Snapshot, required: list[Term], optional: list[Term]) -> list[Term]:
    """Return the `optional` terms of the best-matching run among those with all `required` terms.

    A word in a problem's name counts for more than other words, especially in a short name: `new`
    says little about MinGPTNewGelu. In a tie, the earlier terms win.
    """
    sqlite, (names, values) = snapshot.reader.is_sqlite, _parameters(snapshot, required)
    for n, term in enumerate(reversed(optional)):
        values |= {f"{way}_{n}": _expression([term], way, sqlite) for way in _WAYS}
    rows = snapshot.rows(_best_statement(names, len(optional), sqlite), **values)
    bits = int(rows[0].bits) if rows else 0
    return [term for n, term in enumerate(optional, 1) if bits >> (len(optional) - n) & 1]


def _parameters(
    snapshot: Snapshot, terms: list[Term], chosen: Resolved = ((), {})
) -> tuple[tuple[str, ...], dict[str, Any]]:
    """The names of the conditions that the terms and a filter set, and their values."""
    filters = dict(term.filter for term in terms if term.filter)
    if (author := filters.pop("author", None)) is not None:
        names_of = [word + words.AUTHOR for word in words.split(author) or [""]]
        terms = [*terms, Term("", [names_of])]
    if (finding := filters.pop("finding", None)) is not None:
        terms = [*terms, Term("", [[words.finding_word(finding)]])]
    names, values = resolve_filter(snapshot, RunFilter(**filters))
    if "source" in filters:
        values["source"] = _sources_like(snapshot, filters["source"]) or values["source"]
    names = (*(f"typed_{name}" for name in names), *chosen[0])
    values = {f"typed_{name}": value for name, value in values.items()} | chosen[1]
    # Several digests ask for several runs, which is how they get side by side to be compared.
    if named := [term.named for term in terms if term.named is not None]:
        names, values["named"] = (*names, "named"), [seq for seqs in named for seq in seqs]
    if time := next((term.time for term in terms if term.time), None):
        names, (values["from_ns"], values["to_ns"]) = (*names, "time"), time
    if any(term.spellings for term in terms):
        names, sqlite = (*names, "words"), snapshot.reader.is_sqlite
        values |= {way: _expression(terms, way, sqlite) for way in ("loosely", "exactly")}
    return names, values


def _sources_like(snapshot: Snapshot, typed: str) -> list[str]:
    """The slugs of the sources with this slug or name, or else of those that have it as a part."""
    wanted, sources = "".join(words.split(typed)), all_of_role(snapshot, "source")
    keys = [(s.slug, "".join(words.split(text))) for s in sources for text in (s.slug, s.name)]
    exact = [slug for slug, key in keys if wanted == key]
    return exact or [slug for slug, key in keys if wanted and wanted in key]


def _expression(terms: list[Term], way: str, sqlite: bool) -> str:
    """Write terms in the index's syntax. Words are quoted, and hold only letters, digits, `=_.`."""
    quote, star, either, both = ('"', "*", " OR ", " AND ") if sqlite else ("'", ":*", " | ", " & ")
    mark = words.PROBLEM if way == "in_problem" else ""

    def alternatives(term: Term) -> Iterable[str]:
        for spelling in term.spellings + (term.weaker if way != "exactly" else []):
            is_prefix = way == "loosely" and spelling == [term.prefix]
            yield both.join(f"{quote}{mark}{w}{quote}" for w in spelling) + star * is_prefix

    return both.join(f"({either.join(alternatives(term))})" for term in terms if term.spellings)


def _matches(parameter: str, sqlite: bool) -> ColumnElement[bool]:
    """The condition that a row of the index matches the expression in a parameter."""
    if sqlite:
        return literal_column(search.name).bool_op("MATCH")(bindparam(parameter))
    from sqlalchemy.dialects.postgresql import TSQUERY

    vector = func.array_to_tsvector(func.string_to_array(search.c.words, literal_column("' '")))
    return vector.bool_op("@@")(cast(bindparam(parameter), TSQUERY))


def _run_matches(parameter: str, sqlite: bool) -> ColumnElement[bool]:
    return runs.c.seq.in_(select(search.c.rowid).where(_matches(parameter, sqlite)))


def _number(value: int) -> ColumnElement[int]:
    return literal_column(str(value), Integer)


@lru_cache(maxsize=64)
def _plan(
    names: tuple[str, ...], sqlite: bool, *, by_distance: bool = False, way: str = "loosely"
) -> tuple[Listing, Order]:
    known = _CONDITIONS | {"words": _run_matches(way, sqlite)}
    distance = func.abs(runs.c.sort_ns - bindparam("near_ns", type_=Double), type_=Double)
    time = distance if by_distance else runs.c.sort_ns
    order = (runs.c.title_words, 1 - cast(runs.c.ranked, Integer), time, runs.c.seq)
    inexact = _number(0)
    if way != "exactly":
        inexact = case((_run_matches("exactly", sqlite), inexact), else_=_number(1))
    listing = Listing(runs, (at_position(runs), *(known[name] for name in names)))
    return listing, Order("search", (inexact, *order) if "words" in names else order)


@lru_cache(maxsize=64)
def _traits_statement(names: tuple[str, ...], sqlite: bool) -> Executable:
    counts = select(runs.c.traits, func.count()).group_by(runs.c.traits)
    return counts.where(*_plan(names, sqlite)[0].conditions)


@lru_cache(maxsize=64)
def _words_statement(names: tuple[str, ...], sqlite: bool) -> Executable:
    hits = select(runs.c.seq).where(*_plan(names, sqlite)[0].conditions)
    return select(search.c.words).where(search.c.rowid.in_(hits)).limit(_number(_MOST_RUNS_READ))


@lru_cache(maxsize=64)
def _best_statement(names: tuple[str, ...], count: int, sqlite: bool) -> Executable:
    """Selects the best run's `bits`, in which one is set for each of `count` terms that it has."""
    found = union_all(
        *(
            select(
                search.c.rowid.label("seq"),
                _number(int(way == "in_problem")).label("in_problem"),
                cast(_number((way == "loosely") << n), BigInteger).label("bit"),
            ).where(_matches(f"{way}_{n}", sqlite))
            for n in range(count)
            for way in _WAYS
        )
    ).subquery()
    sums = (func.sum(found.c.in_problem).label("in_problem"), func.sum(found.c.bit).label("bits"))
    each = select(found.c.seq, func.count().label("ways"), *sums).group_by(found.c.seq).subquery()
    bonus = _number(2) + _number(16) // (runs.c.title_words + _number(1))
    best = select(each.c.bits).where(each.c.seq == runs.c.seq, *_plan(names, sqlite)[0].conditions)
    score = each.c.ways + each.c.in_problem * bonus
    return best.order_by(score.desc(), each.c.bits.desc()).limit(_number(1))
