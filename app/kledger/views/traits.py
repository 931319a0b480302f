"""Traits: the values by which runs are counted and filtered, such as a GPU or a dtype.

Many runs have all their traits in common. So a run's row holds only the key of its set of traits,
and a count or a filter reads one narrow index, whichever traits it is about.
"""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from functools import lru_cache
from hashlib import sha256

import orjson

from kledger.views.operations import name_key


class RunDimension(StrEnum):
    """What runs can be counted by."""

    CARD = "CARD"
    DTYPE = "DTYPE"
    SOURCE = "SOURCE"
    STATUS = "STATUS"
    FAMILY = "FAMILY"
    EVIDENCE_LEVEL = "EVIDENCE_LEVEL"
    FINDING = "FINDING"
    EVALUATION = "EVALUATION"
    MONTH = "MONTH"


HARDWARE = "HARDWARE"
"""The dimension of the hardware's label, as its source wrote it."""
AUTHOR = "AUTHOR"
"""The dimension of authors. They are too varied to share trait sets, so they get their own."""
NONE = ""
"""The value of a run that has none in a dimension."""

MAX_VALUE_CHARS = 500
"""The length to which a trait's value is cut, so that it fits in a PostgreSQL index."""

Traits = frozenset[tuple[str, str]]
"""Pairs of a dimension and a value."""


def traits_of(values: Mapping[str, Sequence[str | None]]) -> Traits:
    """Make a set of traits from each dimension's values."""
    return frozenset(
        (dimension, (value or NONE)[:MAX_VALUE_CHARS])
        for dimension, held in values.items()
        for value in held or [None]
    )


def author_key(name: str) -> str:
    """An author's name or handle as a trait: without case, accents, spaces or punctuation."""
    return name_key(name) or name[:MAX_VALUE_CHARS]


@lru_cache(maxsize=4096)
def key_of(traits: Traits) -> int:
    """Return the key of a set of traits, which is the same in every ledger."""
    return int.from_bytes(sha256(orjson.dumps(sorted(traits))).digest()[:8], signed=True)
