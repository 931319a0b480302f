"""YAML 1.2 documents as JSON values, with bounds on nesting and on what aliases expand to."""

import math
import re
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML, MappingNode, ScalarNode
from ruamel.yaml.composer import Composer, MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import AliasEvent

from kledger.importers.entries import Record, Rejected
from kledger.importers.text import Text, checked_size, too_long
from kledger_domain.errors import ErrorCode, Refusal, invalid
from kledger_domain.limits import Limits

# The parser reads some 30,000 values a second.
_MOST_VALUES = 200_000
_NEXT_DOCUMENT = re.compile(r"(?:---|\.\.\.)(?:\s|$)")
_DIRECTIVE = re.compile(r"^(?:%.*|\.\.\.)$", re.MULTILINE)
_TYPED = ("int", "float", "bool", "null")
# KernelBench's configuration files have Python's tuple tag. YAML 1.2 has none of the last three.
_UNTYPED = ("map", "seq", "str", "python/tuple", "timestamp", "merge", "value")


def yaml_records(text: Text, name: str) -> Iterator[Record | Rejected]:
    """Read YAML documents as separate records, so that a broken one does not hide the rest."""
    for line, document in _documents(text):
        where = f"{name}:{line}"
        try:
            size = checked_size(document)
            value = load_yaml(document, text.limits, line)
        except Refusal as refusal:
            yield Rejected(where, str(refusal))
            continue
        if isinstance(value, list):
            for number, item in enumerate(value, 1):
                yield Record(f"{where}, item {number}", item, size // len(value))
        elif value is not None:
            yield Record(where, value, size)


def _documents(text: Text) -> Iterator[tuple[int, str]]:
    first, document = 1, ""
    for line in text.lines():
        if line and _NEXT_DOCUMENT.match(line):
            yield first, document
            first, document = text.line, ""
        if line is None or len(document) > text.limits.max_request_bytes:
            raise too_long(text.limits)
        document += f"{line}\n"
    yield first, document.removesuffix("\n")


def load_yaml(text: str, limits: Limits, first_line: int = 1) -> Any:
    """The value of one document; None if it is empty."""
    loader = _Loader(limits, first_line)
    try:
        node = loader.compose(_DIRECTIVE.sub("", text))
        return node and loader.value_of(node, ())
    except MaxDepthExceededError:
        raise limits.exceeded("max_nesting", "The YAML is nested too deeply") from None
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = first_line + (mark.line if mark else 0)
        advice = " If a no-break space stands for a space, replace it." * (":\xa0" in text)
        advice += " Indent with spaces, not tabs." * ("'\\t'" in str(error.problem))
        advice += " Remove the code fence." * text.lstrip().startswith("```")
        raise invalid(f"Not valid YAML at line {line}: {error.problem}.{advice}") from None
    except (YAMLError, ValueError, KeyError, OverflowError) as error:
        raise invalid(f"Not valid YAML: {str(error).splitlines()[0]}.") from None


class _CountingComposer(Composer):
    aliases = nodes = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.aliases += self.parser.check_event(AliasEvent)
        self.nodes += 1
        if self.aliases > self.loader.limits.max_yaml_aliases:
            raise self.loader.limits.exceeded("max_yaml_aliases", "The YAML has too many aliases")
        # Keys are nodes too.
        _check_count(self.nodes // 2)
        return super().compose_node(parent, index)


class _Loader(YAML):
    """Turns the library's nodes into values that JSON can hold, with aliases expanded."""

    def __init__(self, limits: Limits, first_line: int) -> None:
        super().__init__(typ="safe", pure=True)
        self.Composer, self.max_depth = _CountingComposer, limits.max_nesting + 1
        self.composer.warn_double_anchors = False
        self.limits, self._first_line = limits, first_line
        self._values = self._characters = 0

    def value_of(self, node: Any, ancestors: tuple[Any, ...]) -> Any:
        tag = node.tag.removeprefix("tag:yaml.org,2002:")
        if tag not in (*_TYPED, *_UNTYPED):
            raise self._fault(node, f"The tag {node.tag[:80]} is not read. Write a plain value.")
        self._values += 1
        _check_count(self._values)
        if isinstance(node, ScalarNode):
            text = self._text(node)
            value = self.constructor.construct_object(node) if tag in _TYPED else text
            if isinstance(value, float) and not math.isfinite(value):
                raise self._fault(
                    node, f"{text[:80]} is not a finite number. Give one, or quote it."
                )
            # The library takes 1_000 for a number, as YAML 1.1 did.
            return text if "_" in text else value
        if node in ancestors:
            raise self._fault(node, f"The alias *{node.anchor[:80]} names no finished anchor.")
        if len(ancestors) >= self.limits.max_nesting:
            raise self.limits.exceeded("max_nesting", "The YAML is nested too deeply")
        if not isinstance(node, MappingNode):
            return [self.value_of(item, (*ancestors, node)) for item in node.value]
        mapping: dict[str, Any] = {}
        for key, item in node.value:
            if not isinstance(key, ScalarNode):
                raise self._fault(key, "A key must be plain text.")
            if key.value in mapping:
                raise self._fault(key, f'The key "{key.value[:80]}" is repeated. Keep one of them.')
            mapping[self._text(key)] = self.value_of(item, (*ancestors, node))
        return mapping

    def _text(self, node: ScalarNode) -> str:
        self._characters += len(node.value)
        if self._characters > self.limits.max_request_bytes:
            raise self.limits.exceeded("max_request_bytes", "Its aliases expand to too many bytes")
        return str(node.value)

    def _fault(self, node: Any, message: str) -> Refusal:
        return invalid(f"Line {self._first_line + node.start_mark.line}: {message}")


def _check_count(values: int) -> None:
    if values > _MOST_VALUES:
        raise Refusal(
            ErrorCode.LIMIT_EXCEEDED,
            "With its aliases expanded, the YAML document holds too many values; "
            f"the limit is {_MOST_VALUES:,}. Split it, or use JSON Lines.",
        )
