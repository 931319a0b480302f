"""Widening a search that finds nothing, by dropping words and trying the nearest sizes."""

import math

from kledger.views import words
from kledger.views.search.index import best_subset, has_hit, words_of_hits
from kledger.views.search.terms import Search, Size, Term
from kledger.views.snapshot import Snapshot

_SHORTEST_PART_OF_A_NAME = 3


def widen(snapshot: Snapshot, search: Search) -> None:
    """Keep the most terms that any one run matches, and add hints about the rest.

    Words are kept in preference to sizes, and sizes to a time. If no term matches, none is dropped.
    """
    kept = [term for term in search.terms if term.is_required]
    if kept and not has_hit(snapshot, kept):
        search.hints += _explain(snapshot, kept)
        return
    sizes, times = ([t for t in search.terms if t.size], [t for t in search.terms if t.time])
    if optional := [term for term in search.terms if term not in kept + sizes + times] + sizes:
        kept += best_subset(snapshot, kept, optional)
    for term in sizes:
        if term not in kept:
            _take_other_size(snapshot, search, kept, term)
    kept += [term for term in times if has_hit(snapshot, [*kept, term])]
    if not kept:
        search.hints[:0] = _explain(snapshot, search.terms)
        return
    search.drop([term for term in times if term not in kept], "no match has that time")
    dropped = [term for term in search.terms if term not in kept]
    unknown = [term for term in dropped if not has_hit(snapshot, [term])]
    search.drop(unknown, "not found in any run")
    search.drop([t for t in dropped if t not in unknown], "not found together with the rest")


def _take_other_size(snapshot: Snapshot, search: Search, kept: list[Term], term: Term) -> None:
    """Replace an unmatched size by the same value under another name, or else the nearest value.

    If no other term is kept, the nearest values are only mentioned in a hint.
    """
    assert term.size is not None
    wanted, sizes = term.size, words.sizes_among(words_of_hits(snapshot, kept))
    name = words.size_name(wanted.name)
    if name not in sizes:
        longer = [
            other for other in sizes if name in other and len(name) >= _SHORTEST_PART_OF_A_NAME
        ]
        exact = [other for other in (*sorted(longer), "") if wanted.value in sizes.get(other, ())]
        if exact:
            kept.append(term.ask_for(wanted._replace(name=exact[0])))
            search.hints.append(f"Read `{term.typed}` as `{term.size}`.")
        if exact or len(longer) != 1:
            return
        name, wanted = longer[0], wanted._replace(name=longer[0])
    nearest = _nearest(wanted, sizes[name])
    if not kept:
        search.hints.append(f"Nearest to `{term.typed}`: `{'` and `'.join(map(str, nearest))}`.")
    elif nearest and all(other.size != nearest[0] for other in kept):
        also = f" On the other side is `{nearest[1]}`." if nearest[1:] else ""
        hint = f"No match has `{term.typed}`. These have the nearest, `{nearest[0]}`.{also}"
        search.hints.append(hint)
        search.set_aside.append(term.typed)
        kept.append(term.ask_for(nearest[0]))


def _nearest(wanted: Size, values: set[float]) -> list[Size]:
    """The closest size on each side of the wanted one, the closer first."""
    below = max((value for value in values if value < wanted.value), default=None)
    above = min((value for value in values if value > wanted.value), default=None)
    found = [Size(wanted.name, value) for value in (below, above) if value is not None]
    return sorted(found, key=lambda size: _distance(size.value, wanted.value))


def _distance(size: float, wanted: float) -> float:
    """How far apart two sizes are, by their ratio where they have one."""
    return abs(math.log(size / wanted)) if size > 0 < wanted else math.inf


def _explain(snapshot: Snapshot, terms: list[Term]) -> list[str]:
    """Say why no run matches all of these terms."""
    if unmatched := [term for term in terms if not has_hit(snapshot, [term])]:
        return [f"No run matches `{'` or `'.join(term.typed for term in unmatched)}`."]
    count = next((n for n in range(2, len(terms)) if not has_hit(snapshot, terms[:n])), len(terms))
    before = " ".join(term.typed for term in terms[: count - 1])
    return [f"`{terms[count - 1].typed}` excluded every run that matches `{before}`."]
