"""What was typed into a search, read as words, sizes and filters."""

import re
from dataclasses import dataclass, field
from typing import Any

from kledger.views import words
from kledger_domain.errors import invalid
from kledger_domain.evidence import EvidenceLevel

_LONGEST_TEXT = 1000
_MOST_TERMS = 32
_FILTERS = {"gpu": "hardware", "dtype": "dtype", "level": "evidence_level", "source": "source"}
_TERM = re.compile(
    rf'(?P<key>{"|".join(_FILTERS)}):\s*(?P<value>["“][^"”]*["”]|\S+)'
    r"|(?P<size>[a-z]\w*)\s*=\s*(?P<number>-?\d{1,18}(?:\.\d+)?(?:e[-+]?\d{1,2})?)(?![\w.])[,;]?"
    r'|(?P<unknown>[a-z]+:(?:"[^"]*"|[^\s:/]\S*))'
    r"|\S+",
    re.ASCII | re.IGNORECASE,
)


@dataclass
class Term:
    typed: str
    spellings: list[list[str]] = field(default_factory=list)
    """Any of these satisfies the term, if a run has all of its words."""
    prefix: str | None = None
    """The spelling that a word may also just start with."""
    filter: tuple[str, Any] | None = None
    named: list[int] | None = None
    """The runs that it is the digest, id or name of."""


def pieces(text: str) -> list[re.Match[str]]:
    if len(text) > _LONGEST_TEXT:
        raise invalid(f"Search for at most {_LONGEST_TEXT:,} characters at once.", "text")
    return list(_TERM.finditer(" ".join(text.split())))


class Reading:
    def __init__(self) -> None:
        self.terms: list[Term] = []
        self.hints: list[str] = []

    def add(self, piece: re.Match[str]) -> None:
        typed = piece[0]
        if piece["key"]:
            self._filter(typed, _FILTERS[piece["key"].lower()], piece["value"].strip('"“”'))
        elif piece["size"]:
            size = words.size_word(piece["size"], float(piece["number"]))
            self.terms.append(Term(typed, [[size]]))
        elif piece["unknown"] or typed.lower() in {f"{key}:" for key in _FILTERS}:
            self._ignore(typed, "the filters are gpu:, dtype:, level: and source:, with a value")
        else:
            for word in words.split(typed):
                spellings = [[word], [words.DTYPES[word]]] if word in words.DTYPES else [[word]]
                self.terms.append(Term(word, spellings, prefix=word))
        if len(self.terms) > _MOST_TERMS:
            raise invalid(f"Search for at most {_MOST_TERMS} words at once.", "text")

    def _filter(self, typed: str, name: str, value: Any) -> None:
        if name == "evidence_level":
            fitting = [level for level in EvidenceLevel if level.startswith(value.upper())]
            if len(fitting) != 1:
                return self._ignore(typed, f"the levels are {', '.join(EvidenceLevel).lower()}")
            value = fitting[0]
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
        self.hints.append(f"Ignored `{typed}`: {why}.")
