"""Content digests: SHA-256 over RFC 8785 canonical JSON, as KernelIndex computes them."""

import hashlib
import re
from functools import lru_cache
from typing import Any
from uuid import UUID

import orjson
import rfc8785

Json = dict[str, Any]

MAX_SAFE_INTEGER = 2**53 - 1
DIGEST_PATTERN = r"^sha256:[0-9a-f]{64}$"

# orjson's sorted output is RFC 8785 except for whole floats, exponents, integers past 2^53 - 1,
# NaN (written as null) and the order of keys with characters beyond U+FFFF. Output that might hold
# one of those, even inside a string, goes to the library, which is some 30 times slower.
_ODD_NUMBER = re.compile(
    rb"[:,\[](?<!sha256:)-?(?:\d++(?:\.0[,\]}]|(?:\.\d++)?e|(?<=\d{16}))|null)"
)
_BEYOND_FFFF = re.compile(rb"[\xf0-\xf4]")


def canonical_json(value: Json) -> bytes:
    """A value as RFC 8785 canonical JSON, in UTF-8."""
    plain = orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
    if _ODD_NUMBER.search(plain) or (not plain.isascii() and _BEYOND_FFFF.search(plain)):
        return rfc8785.dumps(value)
    return plain


def digest_bytes(content: bytes) -> str:
    """The SHA-256 of some bytes, as `sha256:` and 64 hex digits."""
    return "sha256:" + hashlib.sha256(content).hexdigest()


def digest(value: Json) -> str:
    """The digest of a value's canonical JSON."""
    return digest_bytes(canonical_json(value))


def id_text(content_digest: str) -> str:
    """A version 8 UUID that begins with the digest's first twelve digits."""
    digits = content_digest.removeprefix("sha256:")
    variant = "89ab"[int(digits[16], 16) & 3]
    return f"{digits[:8]}-{digits[8:12]}-8{digits[13:16]}-{variant}{digits[17:20]}-{digits[20:32]}"


@lru_cache(maxsize=2048)
def id_from_digest(content_digest: str) -> UUID:
    """The UUID derived from a digest, so that every ledger gives a run the same id."""
    return UUID(id_text(content_digest))


@lru_cache(maxsize=2048)
def id_from_names(*names: str) -> UUID:
    """A UUID derived from some names, and so the same in every ledger."""
    return id_from_digest(digest_bytes(orjson.dumps(names)))


def short(content_digest: str) -> str:
    """A digest's first twelve hex digits, which commands accept as a run's name."""
    return content_digest.removeprefix("sha256:")[:12]


def flattened(document: Json, prefix: str = "") -> dict[str, str]:
    """Flatten a nested document into dotted paths, with each value as text."""
    found: dict[str, str] = {}
    for key, value in document.items():
        if isinstance(value, dict) and value:
            found |= flattened(value, f"{prefix}{key}.")
        elif value != {}:
            found[prefix + key] = value if isinstance(value, str) else orjson.dumps(value).decode()
    return found
