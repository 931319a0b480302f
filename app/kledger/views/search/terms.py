"""Reading search text as terms: words, sizes, a time, filters and the names of runs."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from kledger.views import words
from kledger.views.runs.lookup import matching_runs
from kledger.views.search import phrases
from kledger.views.snapshot import Snapshot
from kledger_domain.errors import invalid
from kledger_domain.evidence.levels import EvidenceLevel

_MAX_TEXT_CHARS = 1000
_MAX_TERMS = 32
_COULD_NAME_A_RUN = re.compile(r"[0-9a-f]{8}|[-/]", re.IGNORECASE)
_IS_A_DIGEST = re.compile(r"sha256:\S*|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_RUN_PAGE = re.compile(r"https?://\S*/runs/([\w:-]+)\S*")


class Size(NamedTuple):
    """A size that a search asks for. A bare number has an empty name."""

    name: str
    value: float

    def __str__(self) -> str:
        return f"{self.name}{'=' * bool(self.name)}{self.value:.15g}"


@dataclass(eq=False)
class Term:
    """One condition of a search."""

    typed: str
    spellings: list[list[str]] = field(default_factory=list)
    """The alternative spellings. A run matches the term if it has all the words of any one."""
    weaker: list[list[str]] = field(default_factory=list)
    """Further spellings that also match, but rank lower."""
    prefix: str | None = None
    """A prefix that also matches, but ranks below whole words."""
    size: Size | None = None
    time: tuple[float, float] | None = None
    """The range of nanoseconds that round to the typed time."""
    filter: tuple[str, Any] | None = None
    named: list[int] | None = None
    """The `seq` of each run whose digest, id or name this term is."""

    @property
    def is_required(self) -> bool:
        """Whether the term must be kept when a search is widened, as filters and run names must."""
        return self.filter is not None or self.named is not None

    def ask_for(self, size: Size) -> Self:
        """Make the term match this size in a workload or, ranked lower, in one case of a suite."""
        word = words.size_word(*size)
        self.size, self.spellings, self.weaker = size, [[word]], [[word + words.IN_SUITE]]
        return self


class Search:
    """The terms of a search text, and notes on how it was read. Raises `Refusal` if too long."""

    def __init__(self, snapshot: Snapshot, text: str) -> None:
        if len(text) > _MAX_TEXT_CHARS:
            raise invalid(f"Search for at most {_MAX_TEXT_CHARS:,} characters at once.", "text")
        self.terms: list[Term] = []
        self.hints: list[str] = []
        self.set_aside: list[str] = []
        """The typed terms that were ignored, so that the results need not match them."""
        self.near_ns: float | None = None
        """Of runs that match equally well, those nearest to this time come first."""
        # An external id or an alias may hold spaces, so the whole text is tried as one first.
        if found := _named(snapshot, text):
            self.terms.append(Term(text.strip(), named=found))
        else:
            self._read(snapshot, " ".join(text.replace("`", " ").split()))
        if len(self.terms) > _MAX_TERMS:
            raise invalid(f"Search for at most {_MAX_TERMS} words at once.", "text")

    def drop(self, terms: list[Term], why: str) -> None:
        """Remove these terms from the search, and add a hint that says why."""
        self.terms = [term for term in self.terms if term not in terms]
        self._put_aside([term.typed for term in terms], why)

    def _put_aside(self, typed: list[str], why: str) -> None:
        if typed := list(dict.fromkeys(typed)):
            self.set_aside += typed
            self.hints.append(f"Set aside {', '.join(f'`{each}`' for each in typed)}: {why}.")

    def _read(self, snapshot: Snapshot, text: str) -> None:
        times = list(phrases.TIME.finditer(text))
        tokens = list(phrases.TOKEN.finditer(phrases.TIME.sub(" ", text)))
        filler = [token for token in tokens if _is_filler(token, tokens)]
        if len(filler) == len(tokens) and not times:
            filler = []
        for token in tokens:
            ref = token[0].strip(phrases.PUNCTUATION)
            if (found := _named(snapshot, ref)) or _IS_A_DIGEST.fullmatch(ref):
                self.terms.append(Term(ref, named=found))
            elif token not in filler and not token["rate"]:
                self._add(token)
        if times:
            self._add_time(times[0])
        common = [token[0].strip(phrases.PUNCTUATION) for token in filler]
        self._put_aside(common, "too common to search for")
        self._put_aside([t["rate"] for t in tokens if t["rate"]], "only a time can be searched for")
        self._put_aside([time[0] for time in times[1:]], "a search takes one time")

    def _add(self, token: re.Match[str]) -> None:
        typed = token[0]
        if token["key"]:
            self._add_filter(typed, phrases.FILTERS[token["key"].lower()], token["value"])
        elif token["finding"]:
            self.terms.append(Term(typed, [[words.finding_word(_finding(token["finding"]))]]))
        elif token["link"] and (parts := words.link_words(typed)):
            self.terms.append(Term(typed, [sorted(parts)]))
        elif token["name"]:
            size = Size(token["name"], _number(token["number"]))
            self.terms.append(Term(typed.rstrip(",;")).ask_for(size))
        elif token["shape"] or token["sizes"]:
            for number in re.findall(r"\d+" if token["shape"] else phrases.WHOLE, typed):
                self._add_bare_size(number)
        elif token["decimal"]:
            in_a_link = sorted(words.link_words(typed))
            self.terms.append(Term(token["decimal"], [words.split(typed)], [in_a_link]))
        elif token["unknown"] or typed.lower() in {f"{key}:" for key in phrases.FILTERS}:
            keys = ":, ".join(phrases.FILTERS)
            self._ignore(typed, f"the filters are {keys}:, each with a value")
        else:
            self.terms += map(_word, words.split(typed.replace(" ", "")))

    def _add_bare_size(self, typed: str) -> None:
        """Add a number as a size or title word.

        Given twice, it must match two tensor dimensions.
        """
        term = Term(typed).ask_for(Size("", _number(typed)))
        term.spellings.append([typed.replace(",", "").lower()])
        if self.terms and self.terms[-1].size == term.size:
            term.weaker += term.spellings
            term.spellings = [[term.spellings[0][0] + words.TWICE]]
        self.terms.append(term)

    def _add_time(self, time: re.Match[str]) -> None:
        decimals, scale = time["decimals"] or "", phrases.UNITS[time["unit"]]
        self.near_ns = float(f"{time['whole'].replace(',', '')}.{decimals}") * scale
        margin = scale / 10 ** len(decimals) / 2
        self.terms.append(Term(time[0], time=(self.near_ns - margin, self.near_ns + margin)))

    def _add_filter(self, typed: str, name: str, text: str) -> None:
        value: Any = text.strip('"“”,;.')
        if name == "evidence_level":
            fitting = [level for level in EvidenceLevel if level.startswith(value.upper())]
            if len(fitting) != 1:
                return self._ignore(typed, f"the levels are {', '.join(EvidenceLevel).lower()}")
            value = fitting[0]
        elif name == "finding":
            value = _finding(value)
        earlier = next((t for t in self.terms if t.filter and t.filter[0] == name), None)
        if earlier is None:
            self.terms.append(Term(typed, filter=(name, value)))
        elif earlier.filter and name == "hardware":
            earlier.typed += f" {typed}"
            earlier.filter = name, f"{earlier.filter[1]} {value}"
        else:
            self._ignore(typed, f"`{earlier.typed}` came first, and this filter takes one value")
        return None

    def _ignore(self, typed: str, why: str) -> None:
        self.set_aside.append(typed)
        self.hints.append(f"Ignored `{typed}`: {why}.")


def _word(word: str) -> Term:
    spellings = [other.split() for other in (word, *phrases.SYNONYMS.get(word, ()))]
    return Term(word, spellings, [[other] for other in phrases.RELATED.get(word, ())], word)


def _finding(typed: str) -> str:
    """The code of the finding with this name or code. Sources may have findings of their own."""
    return phrases.FINDINGS.get("".join(words.split(typed)), typed)


def _number(typed: str) -> float:
    plain = typed.lower().replace(",", "")
    return float(plain.removesuffix("k")) * (1024 if plain.endswith("k") else 1)


def _is_filler(token: re.Match[str], tokens: list[re.Match[str]]) -> bool:
    """Whether a word is only filler. The `a` in `matmul with transposed a` is not."""
    typed = token[0]
    word = typed.strip(phrases.PUNCTUATION).lower().replace("’", "'")  # noqa: RUF001
    is_a_matrix = word == "a" and (token is tokens[-1] or (typed == "A" and token is not tokens[0]))
    return word in phrases.FILLER and not is_a_matrix and typed.lower() != "gpu:"


def _named(snapshot: Snapshot, ref: str) -> list[int]:
    if not _COULD_NAME_A_RUN.search(ref):
        return []
    page = _RUN_PAGE.fullmatch(ref)
    return [run.seq for run in matching_runs(snapshot, page[1] if page else ref)]
