"""Other spellings of a search's words, from the words that the ledger knows."""

from itertools import pairwise, takewhile

from sqlalchemy import select

from kledger.views import words
from kledger.views.search import phrases
from kledger.views.search.index import has_hit
from kledger.views.search.terms import Size, Term
from kledger.views.snapshot import Snapshot
from kledger.views.tables import among, facets

# With fewer letters, one edit gives another word: `h200` is not a typo for `b200`.
_MIN_LETTERS_CORRECTED = 4
_MAX_WORDS_IN_A_NAME = 4

_WORDS = select(facets.c.value).where(facets.c.kind == "word")
_KNOWN_WORDS = _WORDS.where(among(facets.c.value))
_KNOWN_SIZE_NAMES = select(facets.c.value).where(facets.c.kind == "size", among(facets.c.value))


def _known(snapshot: Snapshot, wanted: list[str]) -> set[str]:
    return {row.value for row in snapshot.rows_for(_KNOWN_WORDS, wanted)}


def name_sizes(snapshot: Snapshot, terms: list[Term]) -> None:
    """Read `batch size 32` as `batch_size=32`, where some run has a size of that name."""
    for term in list(terms):
        if term.size is None:
            continue
        at = terms.index(term)
        before = list(takewhile(lambda other: other.prefix, reversed(terms[:at])))
        typed = [other.typed for other in reversed(before[:_MAX_WORDS_IN_A_NAME])]
        names = [words.size_name("".join(typed[n:]) + term.size.name) for n in range(len(typed))]
        known = {row.value for row in snapshot.rows_for(_KNOWN_SIZE_NAMES, names)}
        if name := next((name for name in names if name in known), None):
            own = typed[names.index(name) :]
            term.ask_for(Size("_".join([*own, term.size.name]).strip("_"), term.size.value))
            term.typed = " ".join([*own, term.typed])
            del terms[at - len(own) : at]


def name_gpus(terms: list[Term]) -> None:
    """Read `rtx 4090` as one name. No GPU's number is a size that the nearest could stand for."""
    for before, term in list(pairwise([Term(""), *terms])):
        if term.size is None or not term.typed.isdigit():
            continue
        if before.prefix in phrases.GPU_SERIES:
            name = Term(f"{before.typed} {term.typed}", [[before.typed, term.typed]])
            at = terms.index(before)
            terms[at : at + 2] = [name]
        elif term.typed in phrases.GPU_NUMBERS:
            term.size = None


def join_neighbours(snapshot: Snapshot, terms: list[Term]) -> None:
    """Let `rms norm` find `rmsnorm`."""
    pairs = [(a, b) for a, b in pairwise(terms) if a.prefix and b.prefix and a.typed.isalpha()]
    known = _known(snapshot, [a.typed + b.typed for a, b in pairs])
    for one, other in pairs:
        if (word := one.typed + other.typed) in known:
            one.spellings.append([word])
            other.spellings.append([word])


def correct(snapshot: Snapshot, terms: list[Term]) -> dict[Term, str]:
    """Read each word that matches nothing as two words, or else as its nearest spellings.

    Returns a hint for each term that it changed.
    """
    hints = {}
    for term in terms:
        if (
            term.prefix
            and term.prefix not in phrases.FINDING_WORDS
            and not has_hit(snapshot, [term])
        ):
            nearest = _halves(snapshot, term.prefix) or _nearest(snapshot, term.prefix)
            if nearest:
                term.spellings, term.prefix = nearest, None
                read_as = " or ".join(f"`{' '.join(spelling)}`" for spelling in nearest)
                hints[term] = f"Read `{term.typed}` as {read_as}."
    return hints


def _halves(snapshot: Snapshot, word: str) -> list[list[str]]:
    """Split a word into two known ones, as for `flashattention` and `rtx4090`."""
    cuts = [[word[:at], word[at:]] for at in range(3, len(word) - 2)]
    known = _known(snapshot, [half for cut in cuts for half in cut])
    return _matching(snapshot, [c for c in cuts if all(h in known or h.isdigit() for h in c)])


def _nearest(snapshot: Snapshot, word: str) -> list[list[str]]:
    """Find a word's closest spellings, up to any digit: `conv4d` is not a typo for `conv3d`."""
    from rapidfuzz import process
    from rapidfuzz.distance import OSA

    letters = "".join(takewhile(str.isalpha, word))
    if len(letters) < _MIN_LETTERS_CORRECTED:
        return []
    vocabulary = [row.value for row in snapshot.rows(_WORDS)]
    edits = 1 if len(letters) < 8 else 2
    near = process.extract(letters, vocabulary, scorer=OSA.distance, score_cutoff=edits)
    nearest = sorted(found for found, distance, _ in near if distance == near[0][1])
    return _matching(snapshot, [[found + word.removeprefix(letters)] for found in nearest])


def _matching(snapshot: Snapshot, spellings: list[list[str]]) -> list[list[str]]:
    return [spelling for spelling in spellings if has_hit(snapshot, [Term("", [spelling])])]
