"""Searching runs: first strictly, and then more and more loosely until some are found."""

from dataclasses import replace

from kledger.views.paging import Page, PageInfo
from kledger.views.runs.view import RunView
from kledger.views.search.index import best_page, has_hit
from kledger.views.search.spelling import correct, join_neighbours, name_sizes
from kledger.views.search.terms import Search
from kledger.views.search.widening import widen
from kledger.views.snapshot import Snapshot

_USAGE = "Type words such as `layernorm h100`, a size such as `m=128`, or a digest."


def search_runs(snapshot: Snapshot, text: str, first: int, after: str | None) -> Page[RunView]:
    """Return a page of the runs that best match a search, with hints on how it was read."""
    search = Search(snapshot, text)
    if not search.terms:
        return Page([], PageInfo(False, None), lambda: 0, [*search.hints, _USAGE], search.set_aside)
    name_sizes(snapshot, search.terms)
    join_neighbours(snapshot, search.terms)
    page = best_page(snapshot, search.terms, search.near_ns, first, after)
    if not (page.nodes or has_hit(snapshot, search.terms)):
        corrections = correct(snapshot, search.terms)
        if not (corrections and has_hit(snapshot, search.terms)):
            widen(snapshot, search)
        search.hints[:0] = [hint for term, hint in corrections.items() if term in search.terms]
        page = best_page(snapshot, search.terms, search.near_ns, first, after)
    return replace(page, hints=search.hints, set_aside=search.set_aside)
