"""The values in JSON Lines, a JSON array or a run of JSON documents, one at a time."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import count

import orjson

from kledger.importers.entries import Record, Rejected
from kledger.importers.kernelbench.tables import salvaged
from kledger.importers.text_window import TextWindow, checked_size
from kledger_domain import strict_json
from kledger_domain.errors import ErrorCode, Refusal, invalid
from kledger_domain.limits import Limits

# Parsed, this many values take up to 200 MB.
_MOST_VALUES = 1_000_000
_STRING = r'"(?:[^"\\\n]++|\\.)*+"?+'
_TO_BRACKET = re.compile(rf'(?:[^"\[\]{{}}]++|{_STRING})*+([\[\]{{}}])')
_SCALAR = re.compile(rf'(?:[^",\]]++|{_STRING})*+')
_LINE_END = re.compile(r"\n")
_NEXT_DOCUMENT = re.compile(r"\n[{\[]")
_ROW = re.compile(r'\s*\{ *".*[^,:{\[\s]\s*')
_LINE_NUMBER = re.compile(r"(?<=^Not valid JSON at line )\d+")


def has_a_value_a_line(head: str) -> bool:
    """Whether this is JSON Lines, even with a broken first row."""
    lines = [line for line in head.split("\n", 200)[:200] if line.strip()]
    rows = sum(1 for line in lines if _ROW.fullmatch(line[:40] + line[40:][-40:]))
    return rows > 0 and 2 * rows >= len(lines)


def json_records(window: TextWindow, name: str, by_line: bool) -> Iterator[Record | Rejected]:
    while first := window.next_character():
        where = f"{name}:{window.line}"
        if by_line:
            yield _line(window, where)
        elif first == "[":
            yield from _items(window, name)
        elif first == "{":
            yield next_record(window, where)
        else:
            yield Rejected(where, f"Expected a JSON object, not {window.peek(30)!r}. Remove it.")
            window.discard_to(_NEXT_DOCUMENT)


def next_record(window: TextWindow, where: str) -> Record | Rejected:
    """The object or array that begins here, however many lines it takes."""
    return _record(window, _extent(window), where)


def _line(window: TextWindow, where: str) -> Record | Rejected:
    length = window.length_to(_LINE_END)
    if length is None:
        window.discard_to(_LINE_END)
        return Rejected(where, str(window.too_long()))
    return _record(window, length, where)


def _items(window: TextWindow, name: str) -> Iterator[Record | Rejected]:
    window.take(1)
    for number in count(1):
        first = window.next_character()
        where = f"{name}:{window.line}, item {number}"
        if first in ("{", "["):
            item = next_record(window, where)
            yield item
            if isinstance(item, Rejected) and not window.next_character():
                return
        elif first not in ("]", ""):
            scalar = _SCALAR.match(window.peek(4096))
            assert scalar is not None
            yield _record(window, scalar.end(), where)
        match window.next_character():
            case "":
                raise invalid("The JSON array is never closed: was the file cut short?")
            case "]":
                window.take(1)
                return
            case ",":
                window.take(1)
            case other:
                raise invalid(
                    f"Not valid JSON: expected a comma or ] after item {number}, not {other!r}."
                )


def _extent(window: TextWindow) -> int:
    """The length of the bracketed value that begins here, or of all the text if it never ends."""
    depth = length = 0
    for _ in range(2 * _MOST_VALUES):
        while not (found := _TO_BRACKET.match(window.text, window.at + length)):
            if window.unread > window.limits.max_request_bytes:
                raise window.too_long()
            if not window.grow():
                return window.unread
        length = found.end() - window.at
        depth += 1 if found[1] in "[{" else -1
        if depth == 0:
            return length
    raise _too_many_values(window.peek(length), window.limits)


def _record(window: TextWindow, length: int, where: str) -> Record | Rejected:
    limits, lines_before = window.limits, window.line - 1
    text = window.take(length)
    try:
        size = checked_size(text)
        limits.check("max_request_bytes", size, "The record has {} bytes")
        if size > _MOST_VALUES and sum(map(text.count, ",[{")) > _MOST_VALUES:
            raise _too_many_values(text, limits)
        return Record(where, _decoded(text, limits), size)
    except Refusal as refusal:
        return Rejected(
            where, _LINE_NUMBER.sub(lambda n: str(int(n[0]) + lines_before), str(refusal))
        )


def _decoded(text: str, limits: Limits) -> object:
    # Exports are compact, and text that orjson writes back as it was has no repeated key.
    with suppress(orjson.JSONDecodeError, orjson.JSONEncodeError):
        if '": ' not in text[:40] and orjson.dumps(value := orjson.loads(text)) == text.encode():
            strict_json.check_nesting(text, limits)
            return value
    try:
        return strict_json.loads(text, limits)
    except Refusal as refusal:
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
