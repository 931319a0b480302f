"""Search on the database's own full-text index: FTS5 on SQLite, a GIN index on PostgreSQL."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import Any

from sqlalchemy import ColumnElement, Integer, bindparam, case, cast, func, literal_column, select

from kledger.views import words
from kledger.views.paging import Listing, Order, Page, PageInfo, page_of
from kledger.views.run_lists import CONDITIONS, RunFilter, resolve_filter
from kledger.views.run_lookup import candidates
from kledger.views.runs import RunView
from kledger.views.snapshot import Snapshot
from kledger.views.tables import among, at_position, facets, runs, search
from kledger_domain.errors import invalid
from kledger_domain.evidence import EvidenceLevel

_MOST_TERMS = 16
_SHORTEST_CORRECTED = 4
_FILTERS = {"gpu": "hardware", "dtype": "dtype", "level": "evidence_level", "source": "source"}
_TERM = re.compile(r'(\w+):\s*"([^"]*)"|(\w+)\s*=\s*(-?\d+(?:\.\d+)?)(?![\w.])|(\S+)')

_WORDS = select(facets.c.value).where(facets.c.kind == "word")
_KNOWN_WORDS = _WORDS.where(among(facets.c.value))


@dataclass
class _Term:
    typed: str
    spellings: list[str] = field(default_factory=list)
    """Whole words, any of which satisfies the term."""
    prefix: str | None = None
    filter: tuple[str, Any] | None = None


def search_runs(snapshot: Snapshot, text: str, first: int, after: str | None) -> Page[RunView]:
    """Best first: whole words before prefixes, short problem titles, ranked runs, then speed."""
    if len(text.split()) == 1 and re.search(r"[0-9a-f]{8}|[-/]", text.lower()):
        named = page_of(snapshot, candidates(snapshot, text), first, None)
        if named.total_count and after is None:
            return Page(named.nodes, PageInfo(False, None), named.count)
    terms, hints = _parse(text)
    if not terms:
        hints.append("Type words such as `layernorm h100`, a size such as `m=128`, or a digest.")
        return Page([], PageInfo(False, None), lambda: 0, hints)
    _join_neighbours(snapshot, terms)
    page = _page(snapshot, terms, first, after)
    if not page.nodes and not page.page_info.has_next_page:
        if corrections := _correct(snapshot, terms):
            hints += corrections
            page = _page(snapshot, terms, first, after)
        if not (page.nodes or page.page_info.has_next_page or after):
            hints.append(_blame(snapshot, terms))
    return Page(page.nodes, page.page_info, page.count, hints)


def _parse(text: str) -> tuple[list[_Term], list[str]]:
    terms: list[_Term] = []
    hints: list[str] = []
    for found in _TERM.finditer(text[:1000]):
        typed = found[0]
        key, colon, value = (found[1], ":", found[2]) if found[1] else typed.partition(":")
        if found[3] and found[3].isascii():
            number = float(found[4]) if len(found[4]) < 20 else 0.5
            size = int(number) if number.is_integer() else number
            terms.append(_Term(typed, [words.size_word(found[3].lower(), size)]))
        elif colon and key.lower() in _FILTERS and value:
            name = _FILTERS[key.lower()]
            if name != "evidence_level":
                terms.append(_Term(typed, filter=(name, value)))
            elif value.upper() in EvidenceLevel.__members__:
                terms.append(_Term(typed, filter=(name, EvidenceLevel(value.upper()))))
            else:
                hints.append(
                    f"Ignored `{typed}`: the levels are {', '.join(EvidenceLevel).lower()}."
                )
        elif colon and key.isalpha():
            hints.append(
                f"Ignored `{typed}`: the filters are gpu:, dtype:, level: and source:, "
                "each followed by its value."
            )
        else:
            terms += [_Term(word, [word], prefix=word) for word in words.split(typed)]
    if len(terms) > _MOST_TERMS:
        raise invalid(f"Search for at most {_MOST_TERMS} words at once.", "text")
    return terms, hints


def _join_neighbours(snapshot: Snapshot, terms: list[_Term]) -> None:
    """Let `rms norm` find `rmsnorm`."""
    pairs = [(a, b) for a, b in pairwise(terms) if a.prefix and b.prefix]
    joined = [a.typed + b.typed for a, b in pairs]
    known = {
        row.value for row in snapshot.rows_for(_KNOWN_WORDS, [j for j in joined if j.isalpha()])
    }
    for (one, other), word in zip(pairs, joined, strict=True):
        if word in known:
            one.spellings.append(word)
            other.spellings.append(word)


def _correct(snapshot: Snapshot, terms: list[_Term]) -> list[str]:
    """Give each word that matches nothing its nearest spellings."""
    from rapidfuzz import process
    from rapidfuzz.distance import OSA

    hints = []
    for term in terms:
        if term.prefix and len(term.prefix) >= _SHORTEST_CORRECTED and not _any(snapshot, [term]):
            vocabulary = [row.value for row in snapshot.rows(_WORDS)]
            edits = 1 if len(term.prefix) < 8 else 2
            near = process.extract(term.prefix, vocabulary, scorer=OSA.distance, score_cutoff=edits)
            if nearest := sorted(word for word, distance, _ in near if distance == near[0][1]):
                term.spellings, term.prefix = nearest, None
                hints.append(f"Read `{term.typed}` as {' or '.join(f'`{w}`' for w in nearest)}.")
    return hints


def _blame(snapshot: Snapshot, terms: list[_Term]) -> str:
    for term in terms:
        if not _any(snapshot, [term]):
            return f"No run matches `{term.typed}`."
    count = next(n for n in range(1, len(terms) + 1) if not _any(snapshot, terms[:n]))
    before = " ".join(term.typed for term in terms[: count - 1])
    return f"`{terms[count - 1].typed}` excluded every run that matches `{before}`."


def _any(snapshot: Snapshot, terms: list[_Term]) -> bool:
    return _page(snapshot, terms, 0, None).page_info.has_next_page


def _expression(terms: list[_Term], *, sqlite: bool, prefixes: bool) -> str:
    """The index's own query syntax. Words hold only letters, digits and `=_.`, and are quoted."""
    quote, star, either, both = ('"', "*", " OR ", " AND ") if sqlite else ("'", ":*", " | ", " & ")

    def alternatives(term: _Term) -> str:
        return either.join(
            f"{quote}{word}{quote}{star if prefixes and word == term.prefix else ''}"
            for word in term.spellings
        )

    return both.join(f"({alternatives(term)})" for term in terms if term.spellings)


def _matches(parameter: str, sqlite: bool) -> Any:
    if sqlite:
        condition: ColumnElement[Any] = literal_column(search.name).op("MATCH")(
            bindparam(parameter)
        )
    else:
        from sqlalchemy.dialects.postgresql import TSQUERY

        vector = func.array_to_tsvector(func.string_to_array(search.c.words, literal_column("' '")))
        condition = vector.op("@@")(cast(bindparam(parameter), TSQUERY))
    return runs.c.seq.in_(select(search.c.rowid).where(condition))


@lru_cache(maxsize=64)
def _plan(filters: tuple[str, ...], has_words: bool, sqlite: bool) -> tuple[Listing, Order]:
    conditions = [at_position(runs), *(CONDITIONS[name] for name in filters)]
    order: list[ColumnElement[Any]] = [runs.c.title_words, 1 - cast(runs.c.ranked, Integer)]
    if has_words:
        conditions.append(_matches("loosely", sqlite))
        order.insert(
            0,
            case(
                (_matches("exactly", sqlite), literal_column("0", Integer)),
                else_=literal_column("1", Integer),
            ),
        )
    return Listing(runs, tuple(conditions)), Order("search", (*order, runs.c.sort_ns, runs.c.seq))


def _page(snapshot: Snapshot, terms: list[_Term], first: int, after: str | None) -> Page[RunView]:
    chosen = RunFilter(**dict(term.filter for term in terms if term.filter))
    names, values = resolve_filter(snapshot, chosen)
    sqlite = snapshot.reader.is_sqlite
    if loosely := _expression(terms, sqlite=sqlite, prefixes=True):
        values |= {"loosely": loosely, "exactly": _expression(terms, sqlite=sqlite, prefixes=False)}
    listing, order = _plan(names, bool(loosely), sqlite)
    return listing.page(snapshot, order, first, after, RunView, **values)
