"""Content digests: SHA-256 over RFC 8785 canonical JSON, as KernelIndex computes them."""

import hashlib
import re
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
    plain = orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
    if _ODD_NUMBER.search(plain) or (not plain.isascii() and _BEYOND_FFFF.search(plain)):
        return rfc8785.dumps(value)
    return plain


def digest_bytes(content: bytes) -> str:
    return "sha256:" + hashlib.sha256(content).hexdigest()


def digest(value: Json) -> str:
    return digest_bytes(canonical_json(value))


def id_from_digest(content_digest: str) -> UUID:
    """A version 8 UUID that begins with the digest's first twelve digits."""
    raw = bytearray.fromhex(content_digest.removeprefix("sha256:")[:32])
    raw[6] = raw[6] & 0x0F | 0x80
    raw[8] = raw[8] & 0x3F | 0x80
    return UUID(bytes=bytes(raw))


def id_from_names(*names: str) -> UUID:
    """The same id in every ledger for the same names."""
    return id_from_digest(digest_bytes(orjson.dumps(names)))


def short(content_digest: str) -> str:
    """The first twelve digits, which commands accept as a ref."""
    return content_digest.removeprefix("sha256:")[:12]


def flattened(document: Json, prefix: str = "") -> dict[str, str]:
    """Every stated field, by its dotted path, as text."""
    found: dict[str, str] = {}
    for key, value in document.items():
        if isinstance(value, dict) and value:
            found |= flattened(value, f"{prefix}{key}.")
        elif value != {}:
            found[prefix + key] = value if isinstance(value, str) else orjson.dumps(value).decode()
    return found
