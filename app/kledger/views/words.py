"""How text becomes search words, alike for runs and for queries."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from kledger_domain.evidence.findings import kind_of
from kledger_domain.manifests import OperationSpec, Workload, WorkloadCase
from kledger_domain.manifests.envelope import Metadata

DTYPES = {"bfloat16": "bf16", "float16": "fp16", "float32": "fp32", "float64": "fp64"}
"""The manifests' dtype names, by torch's names."""
HARDWARE_SPELLINGS = {"hbm3": ("sxm", "sxm5"), "sxm4": ("sxm",)}
"""NVIDIA sells as "H100 SXM" the GPU that its driver calls "H100 80GB HBM3"."""

PROBLEM = ".p."
"""The prefix of a second copy of each word in a problem's name, which ranks higher."""
AUTHOR, LINK = ".a", ".l"
"""Suffixes for words from authors and links, so that they match only as prefixes and rank lower."""
DESCRIBED = ".d"
"""The same for the words of a problem's description."""
FINDING = ".f."
"""The prefix of the one word that stands for a finding."""
IN_SUITE, TWICE = ".s", ".t"
"""Suffixes for a size found only in one case of a suite, and for one shared by two dimensions."""

_NOT_ASCII = re.compile(r"[^\0-\x7f]")
_WORD = re.compile(r"[^\W_]+")
_CAMEL = re.compile(r"(?<=[a-z0-9])(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_MAX_WORD_CHARS = 64
_MAX_SIZES = 200
_MAX_CREDITS = 20
_MAX_DESCRIPTION_CHARS = 600
_IN_ANY_LINK = frozenset(("http", "https", "www", "com", "org", "co", "blob", "tree", "main"))


def _strip_accents(text: str) -> str:
    if text.isascii():
        return text
    decomposed = unicodedata.normalize("NFKD", text)
    return _NOT_ASCII.sub(lambda c: "" if unicodedata.combining(c[0]) else c[0], decomposed)


def split(text: str) -> list[str]:
    """Split text into words in lower case, without accents or punctuation."""
    return [word[:_MAX_WORD_CHARS] for word in _WORD.findall(_strip_accents(text).casefold())]


@lru_cache(maxsize=4096)
def indexed(text: str) -> frozenset[str]:
    """Return the words to index a text under: `LayerNorm` is `layernorm`, `layer` and `norm`."""
    plain = _strip_accents(text)
    spellings = {plain, _CAMEL.sub(" ", plain)}
    return frozenset(split(" ".join(spellings)))


@lru_cache(maxsize=4096)
def length(title: str) -> int:
    """Count the words of a title, and the parts of camel-case ones."""
    return len(split(_CAMEL.sub(" ", title)))


@lru_cache(maxsize=4096)
def problem_words(name: str) -> frozenset[str]:
    """Return the search words for a problem's name, each with and without `PROBLEM`."""
    return indexed(name).union(PROBLEM + word for word in indexed(name))


@lru_cache(maxsize=4096)
def link_words(link: str) -> frozenset[str]:
    """Return the search words for a URL or a path."""
    return frozenset(word + LINK for word in split(link) if word not in _IN_ANY_LINK)


@lru_cache(maxsize=4096)
def description_words(text: str) -> frozenset[str]:
    """Return the search words for a problem's description, whose numbers are no sizes."""
    found = indexed(text[:_MAX_DESCRIPTION_CHARS])
    return frozenset(word + DESCRIBED for word in found if not word.isdigit())


def finding_word(code: str) -> str:
    """Return the search word that only the runs with this finding have."""
    return FINDING + "".join(split(code))[:_MAX_WORD_CHARS]


def finding_words(code: str) -> frozenset[str]:
    """Return the search words for a finding: its own, and those of its code and name."""
    return indexed(f"{code} {kind_of(code).name}") | {finding_word(code)}


def credit_words(metadata: Metadata, role: str = AUTHOR) -> set[str]:
    """Return the search words for the links to a manifest's origin, and its authors in a role."""
    found: set[str] = set()
    for author in (metadata.authors or ())[:_MAX_CREDITS]:
        found.update(w + role for w in indexed(f"{author.name or ''} {author.github or ''}"))
    for link in (metadata.source_refs or ())[:_MAX_CREDITS]:
        found |= link_words(link.url)
    return found


def size_name(name: str) -> str:
    """Return a size's name as it is indexed, so that `seq_len` is `seqlen`."""
    return "".join(split(name))[:_MAX_WORD_CHARS]


@lru_cache(maxsize=4096)
def size_word(name: str, value: float) -> str:
    """Make the search word for a size, whose name may be empty.

    It starts with `=`, so no ordinary word is its prefix.
    """
    number = int(value) if abs(value) < 2**53 and value == int(value) else float(value)
    return f"={size_name(name)}={number}".replace("-", "_").replace("+", "")


def sizes_among(found: Iterable[str]) -> dict[str, set[float]]:
    """Return the values of the sizes among some search words, by name."""
    sizes = defaultdict(set)
    for word in found:
        if word.startswith("="):
            _, name, value = word.removesuffix(IN_SUITE).removesuffix(TWICE).split("=")
            sizes[name].add(float(value.replace("_", "-")))
    return dict(sizes)


def size_words(operation: OperationSpec | None, workload: Workload | None) -> set[str]:
    """Return the search words for an operation's fixed axes and a workload's axes and scalars.

    Each axis but a seed, and each dimension of a tensor, also gets a word without a name.
    """
    fixed = operation.spec.axes if operation else {}
    axes = {name: axis.value for name, axis in fixed.items() if axis.value is not None}
    if not isinstance(workload, WorkloadCase):
        cases = workload.spec.cases if workload else []
        of_cases = [size for case in cases for size in case.axes.items()]
        return _axis_words([*axes.items()]) | {word + IN_SUITE for word in _axis_words(of_cases)}
    spec = workload.spec
    scalars = [size_word(name, scalar.value) for name, scalar in (spec.scalars or {}).items()]
    found = _axis_words([*axes.items(), *spec.axes.items()]).union(scalars[:_MAX_SIZES])
    for tensor in list(spec.tensors.values())[:_MAX_SIZES]:
        seen = set()
        for size in tensor.shape[:_MAX_SIZES]:
            found.add(size_word("", size) + (TWICE if size in seen else ""))
            seen.add(size)
    return found


def _axis_words(axes: list[tuple[str, int]]) -> set[str]:
    found = set()
    for name, value in axes[:_MAX_SIZES]:
        found.add(size_word(name, value))
        if name != "seed":
            found.add(size_word("", value))
    return found
