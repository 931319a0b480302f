"""From a model's completion to its code, and from that code's result to a reward."""

import ast
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from textwrap import dedent
from typing import Any

from kledger.workflows.checking.results import CheckResult
from kledger_domain.errors import invalid

Completion = str | Sequence[Mapping[str, Any]]
"""Plain text, or the messages of a chat."""

_BASE, _MOST_SPEEDUP = 0.3, 3
_DEFINITIONS = [
    re.compile(rf"(?m)^[ \t]*{definition}")
    for definition in (r"class +ModelNew *[(:]", r"ModelNew *=", r"class +Model *[(:]")
]
# Models leave fences unpaired, or put them in the middle of a line. So each one just ends a part.
_BOUNDARY = re.compile(
    r"(?m)^[ \t]*+(?:```[^`\n]*+|~~~[a-z]*+[ \t]*+)$|(?<!`)`{3,}+\w*+[ \t]*+$|</?answer>"
)


def code_in(completion: Completion) -> str | None:
    """The last part of a completion that defines a candidate. Reasoning does not count."""
    parts = [part for text in _texts_of(completion) for part in _parts_of(text)]
    found = (part for one in _DEFINITIONS for part in reversed(parts) if one.search(part))
    return next(found, None)


def _parts_of(text: str) -> list[str]:
    """The whole text if it is Python, and otherwise what lies between its fences."""
    answer = text.replace("\r\n", "\n").rpartition("</think>")[2].partition("<think>")[0]
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        ast.parse(dedent(answer))
        return [dedent(answer)]
    return [dedent(_unquoted(part)) for part in _BOUNDARY.split(answer)]


def _unquoted(part: str) -> str:
    is_quote = all(line.startswith(">") for line in part.splitlines() if line.strip())
    return re.sub(r"(?m)^> ?", "", part) if is_quote else part


def _texts_of(completion: object) -> list[str]:
    """What the model wrote: the text, or each of the assistant's messages."""
    match completion:
        case None:
            return []
        case str():
            return [completion]
        case {"role": role} if role != "assistant":
            return []
        case Mapping():
            return ["".join(_texts_of(completion.get("content", completion.get("text"))))]
        case [*messages]:
            return [text for message in messages for text in _texts_of(message)]
    kind = type(completion).__name__
    raise invalid(f"One holds {kind}. Give text, or a list of chat messages.", "completions")


def reward_for(result: CheckResult) -> float | None:
    """0 to 1, or None where the result is no fault and no merit of the candidate's."""
    if result.at_fault:
        return None
    if not result.passed or result.own_share == 0:
        return 0.0
    if result.own_share is None:
        return None
    low = result.speedup_interval[0] if result.speedup_interval else 0
    return _BASE + (1 - _BASE) * min(low / _MOST_SPEEDUP, 1)
