"""How text becomes search words, alike for runs and for queries."""

import re
import unicodedata
from functools import lru_cache

from kledger_domain.manifests import OperationSpec, Workload, WorkloadCase

DTYPES = {"bfloat16": "bf16", "float16": "fp16", "float32": "fp32", "float64": "fp64"}
"""The manifests' names, by torch's."""

_WORD = re.compile(r"[^\W_]+")
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_LONGEST = 64
_MOST_SIZES = 200


def _plain(text: str) -> str:
    if text.isascii():
        return text
    return "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))


def split(text: str) -> list[str]:
    """In lower case, without accents or punctuation."""
    return [word[:_LONGEST] for word in _WORD.findall(_plain(text).casefold())]


@lru_cache(maxsize=4096)
def indexed(text: str) -> frozenset[str]:
    """`LayerNorm` is found as `layernorm`, `layer` and `norm`."""
    return frozenset(split(text) + split(_HUMP.sub(" ", _plain(text))))


def size_word(name: str, value: float) -> str:
    """It starts with `=` so that no ordinary word is a prefix of it."""
    number = int(value) if abs(value) < 2**53 and value == int(value) else float(value)
    return f"={name[:_LONGEST].lower()}={number}".replace("-", "_").replace("+", "")


def size_words(operation: OperationSpec | None, workload: Workload | None) -> set[str]:
    sizes: list[tuple[str, float]] = []
    if operation:
        sizes += [(n, a.value) for n, a in operation.spec.axes.items() if a.value is not None]
    if isinstance(workload, WorkloadCase):
        sizes += workload.spec.axes.items()
        sizes += [(name, scalar.value) for name, scalar in (workload.spec.scalars or {}).items()]
    elif workload:
        sizes += [size for case in workload.spec.cases for size in case.axes.items()]
    return {size_word(name, value) for name, value in sizes[:_MOST_SIZES]}
