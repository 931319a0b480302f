"""A file's text, in pieces: unpacked, decoded, and with Unix line ends."""

import codecs
import io
import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

import zstandard

from kledger_domain.errors import ErrorCode, Refusal, invalid
from kledger_domain.limits import Limits

_READ_BYTES = 256 * 1024
# A Zstandard decompressor cannot be told to stop, and 256 bytes give at most 8 MiB.
_FEED_BYTES = 256
# Real exports shrink 10 to 100 times.
_MOST_SHRINKAGE = 1000

_Decompressor = Callable[[], Any]


def _zstandard() -> Any:
    return zstandard.ZstdDecompressor().decompressobj()


_BY_MAGIC: dict[bytes, _Decompressor] = {
    b"\x1f\x8b": partial(zlib.decompressobj, wbits=31),
    b"\x28\xb5\x2f\xfd": _zstandard,
    b"\x50\x2a\x4d\x18": _zstandard,  # pzstd begins with a skippable frame.
}


class _CutShort(Refusal):
    pass


def check_packing(file: BinaryIO, limits: Limits) -> None:
    """Refuse a damaged or inflated file before any of it is imported, and rewind it.

    A checksum comes last, and a changed digit would otherwise be recorded as a figure.
    """
    start = file.tell()
    packed = _decompressor_for(file.read(4))
    file.seek(start)
    if packed:
        with suppress(_CutShort):
            for _ in _content(file, limits):
                pass
        file.seek(start)


def text_of(file: BinaryIO, limits: Limits) -> Iterator[str]:
    """Bytes that are not UTF-8 become lone surrogates, so that they spoil only their own row."""
    pieces = _content(file, limits)
    head = b""
    while len(head) < 4 and (piece := next(pieces, None)) is not None:
        head += piece
    encoding = json.detect_encoding(head)
    decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
    lines = io.IncrementalNewlineDecoder(decoder, translate=True)
    try:
        yield from map(lines.decode, chain([head], pieces))
        yield lines.decode(b"", final=True)
    except UnicodeError:
        raise invalid(
            f"It begins as {encoding.upper()} text but is damaged or cut short. Save it again."
        ) from None


def _decompressor_for(head: bytes) -> _Decompressor | None:
    return next((make for magic, make in _BY_MAGIC.items() if head.startswith(magic)), None)


def _content(file: BinaryIO, limits: Limits) -> Iterator[bytes]:
    head = file.read(4)
    make = _decompressor_for(head)
    pieces = chain([head], iter(partial(file.read, _FEED_BYTES if make else _READ_BYTES), b""))
    return _unpacked(pieces, make, limits) if make else pieces


def _unpacked(pieces: Iterator[bytes], make: _Decompressor, limits: Limits) -> Iterator[bytes]:
    packed = unpacked = 0
    frame = make()
    for piece in pieces:
        packed += len(piece)
        while piece:
            frame = make() if frame.eof else frame
            try:
                content = frame.decompress(piece)
            except (zlib.error, zstandard.ZstdError) as error:
                raise invalid(f"The compressed data is damaged ({error}). Copy it again.") from None
            piece = frame.unused_data if frame.eof else b""
            unpacked += len(content)
            _check_growth(packed, unpacked, limits)
            if content:
                yield content
    if not frame.eof:
        raise _CutShort(
            ErrorCode.INVALID,
            "The compressed data ends too early: the file was cut short. "
            "Copy it again and repeat the import.",
        )


def _check_growth(packed: int, unpacked: int, limits: Limits) -> None:
    if unpacked > limits.max_unpacked_bytes:
        raise limits.exceeded("max_unpacked_bytes", "The file unpacks to too many bytes")
    if unpacked > max(limits.max_request_bytes, packed * _MOST_SHRINKAGE):
        raise Refusal(
            ErrorCode.LIMIT_EXCEEDED,
            f"The file unpacks to over {_MOST_SHRINKAGE:,} times its size, the limit for "
            "compressed input. If it is genuine, unpack it and import the result.",
        )
