"""YAML 1.2 documents as JSON values, with bounds on nesting and on what aliases expand to."""

import math
import re
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from kledger.importers.entries import Record, Rejected
from kledger.importers.text_window import TextWindow, checked_size
from kledger_domain.errors import ErrorCode, Refusal, invalid
from kledger_domain.limits import Limits

# The parser reads some 30,000 values a second.
_MOST_VALUES = 200_000
_NEXT_DOCUMENT = re.compile(r"\n(?=(?:---|\.\.\.)\s)")
_DIRECTIVE = re.compile(r"^(?:%.*|\.\.\.)$", re.MULTILINE)
_STANDARD = "tag:yaml.org,2002:"
# KernelBench's own configuration files are written with Python's tuple tag.
_PLAIN_TAGS = ("map", "seq", "str", "int", "float", "bool", "null", "python/tuple")
_WORDS = {"": None, "~": None} | {
    spelling: value
    for word, value in (("null", None), ("true", True), ("false", False))
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?[0-9]{1,100}|(0o[0-7]{1,100}|0x[0-9a-fA-F]{1,100})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]++|[0-9]++(\.[0-9]*+)?)([eE][-+]?[0-9]++)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")


def yaml_records(window: TextWindow, name: str) -> Iterator[Record | Rejected]:
    """Documents are parsed apart, so that a broken one does not hide those after it."""
    while window.peek(1):
        line = window.line
        length = window.length_to(_NEXT_DOCUMENT)
        if length is None:
            raise window.too_long()
        text, where = window.take(length + 1), f"{name}:{line}"
        try:
            size = checked_size(text)
            value = load_yaml(text, window.limits, line)
        except Refusal as refusal:
            yield Rejected(where, str(refusal))
            continue
        if isinstance(value, list):
            for number, item in enumerate(value, 1):
                yield Record(f"{where}, item {number}", item, size // len(value))
        elif value is not None:
            yield Record(where, value, size)


def load_yaml(text: str, limits: Limits, first_line: int = 1) -> Any:
    """The value of one document; None if it is empty."""
    parsed = YAML(typ="safe", pure=True).parse(_DIRECTIVE.sub("", text))
    try:
        return _Composer(parsed, limits, first_line).document()
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = first_line + (mark.line if mark else 0)
        raise invalid(f"Not valid YAML at line {line}: {error.problem}.") from None
    except (YAMLError, ValueError, OverflowError) as error:
        raise invalid(f"Not valid YAML: {str(error).splitlines()[0]}.") from None


class _Composer:
    """Builds values from the parser's events: the library's loader has none of these bounds."""

    def __init__(self, parsed: Iterator[Any], limits: Limits, first_line: int) -> None:
        self._events = parsed
        self._limits = limits
        self._first_line = first_line
        self._anchors: dict[str, tuple[Any, int, int, int]] = {}
        self._aliases = self._values = self._characters = self._deepest = 0

    def document(self) -> Any:
        values = [
            self._value(event, 1) for event in self._events if isinstance(event, events.NodeEvent)
        ]
        if len(values) > 1:
            raise invalid("Expected one YAML document here. Begin each with a --- line.")
        return values[0] if values else None

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, events.AliasEvent):
            return self._alias(event, depth)
        if event.tag not in (None, "!") and event.tag.removeprefix(_STANDARD) not in _PLAIN_TAGS:
            raise self._fault(event, f"The tag {event.tag[:80]} is not read. Write a plain value.")
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = 0
        if isinstance(event, events.ScalarEvent):
            self._count(1, len(event.value), depth - 1)
            value = self._scalar(event)
        elif isinstance(event, events.SequenceStartEvent):
            self._count(1, 0, depth)
            value = [self._value(item, depth + 1) for item in self._members()]
        else:
            self._count(1, 0, depth)
            value = self._mapping(depth)
        if event.anchor:
            added = (self._values - values, self._characters - characters)
            self._anchors[event.anchor] = (value, *added, self._deepest - depth)
        self._deepest = max(self._deepest, deepest)
        return value

    def _members(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), events.CollectionEndEvent):
            yield event

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key in self._members():
            if not isinstance(key, events.ScalarEvent):
                raise self._fault(key, "A key must be plain text.")
            if key.value in mapping:
                raise self._fault(key, f'The key "{key.value[:80]}" is repeated. Keep one of them.')
            self._count(0, len(key.value), depth)
            mapping[key.value] = self._value(next(self._events), depth + 1)
        return mapping

    def _alias(self, event: Any, depth: int) -> Any:
        self._aliases += 1
        if self._aliases > self._limits.max_yaml_aliases:
            raise self._limits.exceeded("max_yaml_aliases", "The YAML has too many aliases")
        if event.anchor not in self._anchors:
            raise self._fault(event, f"The alias *{event.anchor[:80]} names no finished anchor.")
        value, values, characters, height = self._anchors[event.anchor]
        self._count(values, characters, depth + height)
        return value

    def _count(self, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > self._limits.max_nesting:
            raise self._limits.exceeded("max_nesting", "The YAML is nested too deeply")
        if self._characters > self._limits.max_request_bytes:
            raise self._limits.exceeded("max_request_bytes", "Its aliases expand to too many bytes")
        if self._values > _MOST_VALUES:
            raise Refusal(
                ErrorCode.LIMIT_EXCEEDED,
                "With its aliases expanded, the YAML document holds too many values; "
                f"the limit is {_MOST_VALUES:,}. Split it, or use JSON Lines.",
            )

    def _scalar(self, event: Any) -> Any:
        """By the core schema of YAML 1.2, in which a timestamp or `no` is text."""
        text = event.value
        if event.tag in ("!", f"{_STANDARD}str") or (event.style and event.tag is None):
            return text
        if text in _WORDS:
            return _WORDS[text]
        if integer := _INTEGER.fullmatch(text):
            return int(text, 0 if integer[1] else 10)
        if _FLOAT.fullmatch(text) and math.isfinite(float(text)):
            return float(text)
        if _FLOAT.fullmatch(text) or _NOT_FINITE.fullmatch(text):
            raise self._fault(event, f"{text[:80]} is not a finite number. Give one, or quote it.")
        return text

    def _fault(self, event: Any, message: str) -> Refusal:
        return invalid(f"Line {self._first_line + event.start_mark.line}: {message}")
