"""JSON read without guessing: no repeated keys, no NaN, no unbounded nesting."""

import json
import re
from collections import Counter
from itertools import accumulate
from typing import Any

from kledger_domain.errors import invalid
from kledger_domain.limits import Limits

NOT_JSON = ("```", "//", "/*", "#")
"""The prefixes of comments and code fences, which people often leave in JSON files."""

_STRING = re.compile(rb'"[^"]*+"?')
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STEP = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise invalid(f"The key {json.dumps(key[:80])} is repeated. Keep one of them.")
    return result


def _constant(name: str) -> None:
    raise invalid(f"{name} is not a JSON number. Give a finite number or leave the field out.")


DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_constant=_constant)


def check_nesting(text: str, limits: Limits, wrappers: int = 0) -> None:
    """Refuse JSON that is nested too deeply to parse. The outer `wrappers` levels are free."""
    deepest = limits.max_nesting + wrappers
    if text.count("{") + text.count("[") <= deepest:
        return
    unescaped = text.encode(errors="replace")
    if b"\\" in unescaped:
        unescaped = unescaped.replace(b"\\\\", b"").replace(b'\\"', b"")
    # Most strings are now empty, and dropping a pair of quotes moves no bracket into or out of one.
    brackets = _STRING.sub(b"", unescaped.translate(None, _NOT_STRUCTURE).replace(b'""', b""))
    if any(map(deepest.__lt__, accumulate(map(_STEP.__getitem__, brackets)))):
        raise limits.exceeded("max_nesting", "The JSON is nested too deeply")


def loads(text: str, limits: Limits, decoder: json.JSONDecoder = DECODER, wrappers: int = 0) -> Any:
    """Parse JSON strictly, or raise a `Refusal` that says what is wrong with it."""
    check_nesting(text, limits, wrappers)
    try:
        return decoder.decode(text)
    except json.JSONDecodeError as error:
        advice = _advice(text, error)
        raise invalid(
            f"Not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}.{advice}"
        ) from None
    except ValueError:
        raise invalid("A number has too many digits; the largest is 2^53 - 1.") from None


def _advice(text: str, error: json.JSONDecodeError) -> str:
    if error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated"):
        return " It ends too early: was it cut short?"
    if text.startswith(NOT_JSON, error.pos):
        return " JSON has no comments or code fences: remove it."
    if text[error.pos] in "}]" and text[: error.pos].rstrip().endswith(","):
        return " Remove the comma before the closing bracket."
    return ""
