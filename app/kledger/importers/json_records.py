"""The values in JSON Lines, a JSON array or a run of JSON documents, one at a time."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import count, islice

import orjson

from kledger.importers.entries import Record, Rejected
from kledger.importers.kernelbench.tables import salvaged
from kledger.importers.text import BLANK, Text, checked_size, too_long
from kledger_domain import strict_json
from kledger_domain.errors import ErrorCode, Refusal, invalid
from kledger_domain.limits import Limits

# Parsed, this many values take up to 200 MB.
_MOST_VALUES = 1_000_000
_STRING = r'"(?:[^"\\\n]++|\\.)*+"?+'
_TO_BRACKET = re.compile(rf'(?:[^"\[\]{{}}]++|{_STRING})*+([\[\]{{}}])')
_SCALAR = re.compile(rf'(?:[^",\]]++|{_STRING})*+')
_NOT_BLANK = re.compile(r"[^\s\ufeff]")
_NEXT_DOCUMENT = re.compile(r"\n[{\[]")
_ROW = re.compile(r'\s*\{ *".*[^,:{\[\s]\s*')
# Python writes NaN or Infinity for a trace's errors when its outputs were not finite.
_UNBOUNDED_ERROR = re.compile(r'("max_(?:absolute|relative)_error"\s*+:\s*+)(?:NaN|Infinity)')
_LINE_NUMBER = re.compile(r"(?<=^Not valid JSON at line )\d+")


def has_a_value_a_line(head: str) -> bool:
    """Whether text that begins with `head` is JSON Lines, even with a broken first row."""
    lines = [line for line in head.split("\n", 200)[:200] if line.strip()]
    rows = sum(1 for line in lines if _ROW.fullmatch(line[:40] + line[40:][-40:]))
    return rows > 0 and 2 * rows >= len(lines)


def json_lines(text: Text, name: str) -> Iterator[Record | Rejected]:
    """Read JSON Lines: a record, or a rejection, for each line that is not blank."""
    for line in text.lines():
        if line is None:
            yield Rejected(f"{name}:{text.line}", str(too_long(text.limits)))
        elif value := line.lstrip(BLANK):
            yield _record(value, f"{name}:{text.line}", text.line, text.limits)


def json_documents(
    text: Text, name: str, pieces: Iterator[str] | None = None
) -> Iterator[Record | Rejected]:
    """Read JSON objects that follow one another, and the items of arrays, as records.

    `pieces` are read in place of the text's own, and must have the same line breaks.
    """
    splitter = Splitter(pieces or text.pieces, text.limits)
    try:
        while first := splitter.next_character():
            where = f"{name}:{splitter.line}"
            if first == "[":
                yield from _items(splitter, name)
            elif first == "{":
                yield splitter.record(where)
            else:
                stray = splitter.text[splitter.at :][:30]
                yield Rejected(where, f"Expected a JSON object, not {stray!r}. Remove it.")
                splitter.skip_to(_NEXT_DOCUMENT)
    finally:
        text.line = splitter.line


class Splitter:
    """Finds where each JSON value ends without parsing it, so that a broken one loses only itself.

    A streaming parser would stop at the first NaN or syntax error, and cannot report line numbers.
    """

    def __init__(self, pieces: Iterator[str], limits: Limits, line: int = 1) -> None:
        self._pieces, self._limits = pieces, limits
        self.text, self.at, self.line = "", 0, line

    def _read_more(self) -> bool:
        unread = self.text[self.at :]
        if len(unread) > self._limits.max_request_bytes:
            raise too_long(self._limits)
        # Doubling keeps a long value from being copied once for every piece.
        more = "".join(islice(self._pieces, 1 + len(unread) // 2**17))
        self.text, self.at = unread + more, 0
        return bool(more)

    def take(self, length: int) -> str:
        """Pass over some characters, and return them."""
        taken = self.text[self.at : self.at + length]
        self.at, self.line = self.at + len(taken), self.line + taken.count("\n")
        return taken

    def skip_to(self, mark: re.Pattern[str], reach: int = 1) -> bool:
        """Go to the next match, which spans `reach` characters after its first. False if none."""
        while not (found := mark.search(self.text, self.at)):
            self.take(max(len(self.text) - self.at - reach, 0))
            if not self._read_more():
                self.take(reach)
                return False
        self.take(found.start() - self.at)
        return True

    def next_character(self) -> str:
        """Pass over blank space and return the next character, unconsumed; empty at the end."""
        return self.text[self.at] if self.skip_to(_NOT_BLANK, 0) else ""

    def record(self, where: str) -> Record | Rejected:
        """Read the value that begins here, however many lines it takes."""
        line, bracketed = self.line, self.text[self.at] in "[{"
        length = self._bracketed_length() if bracketed else self._scalar_length()
        return _record(self.take(length), where, line, self._limits)

    def _scalar_length(self) -> int:
        while (found := _SCALAR.match(self.text, self.at)) and found.end() == len(self.text):
            if not self._read_more():
                return len(self.text)
        return len(found[0]) if found else 0

    def _bracketed_length(self) -> int:
        depth = length = 0
        for _ in range(2 * _MOST_VALUES):
            while not (found := _TO_BRACKET.match(self.text, self.at + length)):
                if not self._read_more():
                    return len(self.text)
            length = found.end() - self.at
            depth += 1 if found[1] in "[{" else -1
            if depth == 0:
                return length
        raise _too_many_values(self.text[self.at :], self._limits)


def _items(splitter: Splitter, name: str) -> Iterator[Record | Rejected]:
    splitter.take(1)
    for number in count(1):
        if (first := splitter.next_character()) not in ("]", ""):
            yield (item := splitter.record(f"{name}:{splitter.line}, item {number}"))
            if first in "[{" and isinstance(item, Rejected) and not splitter.next_character():
                return
        after = splitter.next_character()
        if not after:
            raise invalid("The JSON array is never closed: was the file cut short?")
        if after not in ",]":
            raise invalid(
                f"Not valid JSON: expected a comma or ] after item {number}, not {after!r}."
            )
        if splitter.take(1) == "]":
            return


def _record(text: str, where: str, line: int, limits: Limits) -> Record | Rejected:
    try:
        size = checked_size(text)
        limits.check("max_request_bytes", size, "The record has {} bytes")
        if size > _MOST_VALUES and sum(map(text.count, ",[{")) > _MOST_VALUES:
            raise _too_many_values(text, limits)
        return Record(where, _decoded(text, limits), size)
    except Refusal as refusal:
        return Rejected(where, _LINE_NUMBER.sub(lambda n: str(int(n[0]) + line - 1), str(refusal)))


def _decoded(text: str, limits: Limits) -> object:
    # Fast path for exports: text that orjson writes back unchanged has no repeated key.
    with suppress(orjson.JSONDecodeError, orjson.JSONEncodeError):
        if '": ' not in text[:40] and orjson.dumps(value := orjson.loads(text)) == text.encode():
            strict_json.check_nesting(text, limits)
            return value
    try:
        return strict_json.loads(text, limits)
    except Refusal as refusal:
        if (fixed := _UNBOUNDED_ERROR.sub(r"\1null", text)) != text:
            return _decoded(fixed, limits)
        if refusal.code is ErrorCode.INVALID and (table := salvaged(text)):
            return table
        raise


def _too_many_values(text: str, limits: Limits) -> Refusal:
    try:
        strict_json.check_nesting(text[:_MOST_VALUES], limits)
    except Refusal as refusal:
        return refusal
    return Refusal(
        ErrorCode.LIMIT_EXCEEDED,
        f"One record holds too many values; the limit is {_MOST_VALUES:,}. Split it.",
    )
