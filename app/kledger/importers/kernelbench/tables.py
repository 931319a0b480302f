"""KernelBench's two JSON files, each one document that holds many results."""

import json
import re
from typing import Any

from kledger_domain.digests import Json
from kledger_domain.errors import at_field, invalid

LEVEL = re.compile(r"level([0-9]{1,4})")
PROBLEM_NUMBER = re.compile(r"[0-9]{1,6}")

_REPEATED = object()


def is_timing_file(document: Json) -> bool:
    """Whether a document is a baseline timing file: it has a key such as `level1`."""
    return any(map(LEVEL.fullmatch, document))


def is_evaluation(document: Json) -> bool:
    """Whether a document holds an evaluation's results, under problem numbers."""
    return any(
        isinstance(entry, dict) and ("compiled" in entry or "correctness" in entry)
        for key, entries in document.items()
        if PROBLEM_NUMBER.fullmatch(key)
        for entry in (entries if isinstance(entries, list) else [entries])
    )


def salvaged(text: str) -> Json | None:
    """Leniently parse a timing or evaluation file, so a NaN or repeated key loses only its entry.

    Returns None for any other text.
    """
    try:
        document = json.loads(text, object_pairs_hook=_marking_repeats)
    except ValueError:
        return None
    is_table = isinstance(document, dict) and (is_timing_file(document) or is_evaluation(document))
    return document if is_table else None


def _marking_repeats(pairs: list[tuple[str, Any]]) -> Json:
    result: Json = {}
    for key, value in pairs:
        result[key] = _REPEATED if key in result else value
    return result


def as_object(value: object, *, leaf: bool = True) -> Json:
    """Refuse a value that is not an object. A `leaf` is also refused if it has a repeated key."""
    if value is _REPEATED:
        raise invalid("This key is repeated. Keep one of them.")
    if not isinstance(value, dict):
        raise invalid("Expected an object.")
    for key, item in value.items() if leaf else ():
        with at_field(key):
            if item is _REPEATED or isinstance(item, dict):
                as_object(item)
    return value
