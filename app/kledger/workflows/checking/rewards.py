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
_DEFINES = re.compile(
    r"(?m)^[ \t]*(class[ \t]+ModelNew\b|ModelNew[ \t]*=|from .* import .*\bModelNew\b)"
)
_DEFINES_MODEL = re.compile(r"(?m)^[ \t]*class[ \t]+Model\b")
# Models also open and close a fence in the middle of a line, which CommonMark does not allow.
_FENCED = re.compile(r"(?ms)(`{3,}|~{3,})[^\n`]*\n(.*?)(?:\1[`~]*[ \t]*$|^[ \t]*\1|\Z)")


def code_in(completion: Completion) -> str | None:
    """The completion if it is Python, or else the last fenced block that defines a candidate."""
    text = _text_of(completion).replace("\r\n", "\n")
    answer = text.rpartition("</think>")[2].partition("<think>")[0]
    blocks = [dedent(block) for _, block in _FENCED.findall(answer)]
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        ast.parse(dedent(answer))
        blocks = [dedent(answer)]
    named = (b for name in (_DEFINES, _DEFINES_MODEL) for b in reversed(blocks) if name.search(b))
    return next(named, None)


def _text_of(completion: object) -> str:
    if isinstance(completion, str | None):
        return completion or ""
    messages = [completion] if isinstance(completion, Mapping) else completion
    if not isinstance(messages, Sequence) or not all(isinstance(m, Mapping) for m in messages):
        kind = type(completion).__name__
        raise invalid(f"One is {kind}. Give text, or a list of chat messages.", "completions")
    said = [m.get("content") for m in messages if m.get("role", "assistant") == "assistant"]
    content = next(filter(None, reversed(said)), "")
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def reward_for(result: CheckResult) -> float | None:
    """0 to 1, or None where the result is no fault and no merit of the candidate's."""
    if result.at_fault:
        return None
    if not result.passed or result.own_share == 0:
        return 0.0
    if result.own_share is None:
        return None
    low = result.speedup_interval[0] if result.speedup_interval else 0
    return _BASE + (1 - _BASE) * min(low, _MOST_SPEEDUP) / _MOST_SPEEDUP
