"""Searching runs: first strictly, and then more and more loosely until some are found."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import orjson

from kledger.store.database import AnyRow
from kledger.views.paging import Page, PageInfo
from kledger.views.runs.counts import RunCount, count_sets
from kledger.views.runs.filters import RunFilter, resolve_filter
from kledger.views.runs.lists import RunOrder
from kledger.views.runs.view import RunView
from kledger.views.search.index import best_page, has_hit, hits_by_traits
from kledger.views.search.spelling import correct, join_neighbours, name_gpus, name_sizes
from kledger.views.search.terms import Search, Term
from kledger.views.search.widening import widen
from kledger.views.snapshot import Snapshot
from kledger.views.traits import RunDimension

_USAGE = "Type words such as `layernorm h100`, a size such as `m=128`, or a digest."


def search_runs(
    snapshot: Snapshot,
    text: str,
    within: RunFilter,
    order: RunOrder | None,
    first: int,
    after: str | None,
) -> Page[RunView]:
    """Return a page of the runs that match a search and a filter, with hints on how it was read.

    The filter has no part in reading the text, so the counts of its alternatives add up.
    """
    search, of_filter = _read(snapshot, text), list[str]()
    if not search.terms:
        return Page([], PageInfo(False, None), lambda: 0, [*search.hints, _USAGE], search.set_aside)
    chosen = resolve_filter(snapshot, within, of_filter)
    page = best_page(snapshot, search, chosen, order, first, after)
    if not page.nodes and _loosen(snapshot, search):
        page = best_page(snapshot, search, chosen, order, first, after)
    return replace(page, hints=[*search.hints, *of_filter], set_aside=search.set_aside)


def count_found(
    snapshot: Snapshot, text: str, by: Sequence[RunDimension], within: RunFilter
) -> list[RunCount]:
    """Count what `search_runs` finds, for each combination of values."""
    key = (text, orjson.dumps(resolve_filter(snapshot, within)))
    return count_sets(snapshot, by, snapshot.load(_found_by_set, key, tuple) or ())


def terms_of(snapshot: Snapshot, text: str) -> list[Term]:
    """The terms that `search_runs` ends up searching for; none if the text has no usable word."""
    return _final_terms(snapshot, [text])[text]


def _found_by_set(
    snapshot: Snapshot, keys: Collection[tuple[str, bytes]]
) -> dict[tuple[str, bytes], Sequence[AnyRow]]:
    return {
        (text, chosen): hits_by_traits(snapshot, terms, orjson.loads(chosen))
        for text, chosen in keys
        if (terms := snapshot.load(_final_terms, text, tuple))
    }


def _final_terms(snapshot: Snapshot, texts: Collection[str]) -> dict[str, list[Term]]:
    searches = {text: _read(snapshot, text) for text in texts}
    for search in searches.values():
        _loosen(snapshot, search)
    return {text: search.terms for text, search in searches.items()}


def _read(snapshot: Snapshot, text: str) -> Search:
    search = Search(snapshot, text)
    name_sizes(snapshot, search.terms)
    name_gpus(search.terms)
    join_neighbours(snapshot, search.terms)
    return search


def _loosen(snapshot: Snapshot, search: Search) -> bool:
    """Correct and widen a search that no run matches. Returns whether it was one."""
    if not search.terms or has_hit(snapshot, search.terms):
        return False
    corrections = correct(snapshot, search.terms)
    if not (corrections and has_hit(snapshot, search.terms)):
        widen(snapshot, search)
    search.hints[:0] = [hint for term, hint in corrections.items() if term in search.terms]
    return True
