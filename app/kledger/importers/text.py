"""A file's text, unpacked and decoded by the standard library, within the ledger's limits."""

import gzip
import io
import json
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from typing import IO, Any

from kledger_domain.errors import ErrorCode, Refusal, invalid
from kledger_domain.limits import Limits

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

# The last is pzstd's, which begins with a skippable frame.
_OPENERS: dict[bytes, Callable[[Any], Any]] = {b"\x1f\x8b": gzip.open}
_OPENERS |= {b"\x28\xb5\x2f\xfd": zstd.open, b"\x50\x2a\x4d\x18": zstd.open}
# Real exports shrink 10 to 100 times.
_MOST_COMPRESSION = 1000
_HEAD_CHARACTERS = 256 * 1024
_PIECE_CHARACTERS = 64 * 1024
# Past this many times the longest line, input is not a file with one oversized row.
_GIVE_UP_FACTOR = 4
# Files joined with cat have a byte-order mark between them.
BLANK = " \t\n\r\f\v\xa0\ufeff"


class _Metered(io.RawIOBase):
    """Counts the bytes that are read from a stream, and leaves that open."""

    def __init__(self, stream: Any) -> None:
        self.stream, self.count = stream, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self.stream.readinto(buffer)
        self.count += size
        return size


class _Unpacked(_Metered):
    """A file's content. Where that is damaged or too large it ends early, and `fault` says why."""

    def __init__(self, file: IO[bytes], limits: Limits) -> None:
        self.packed, self._limits = _Metered(file), limits
        self.fault: Refusal | None = None
        self.cut_short = False
        source = io.BufferedReader(self.packed)
        head = source.peek(4)
        self.opener = next((f for magic, f in _OPENERS.items() if head.startswith(magic)), None)
        super().__init__(self.opener(source) if self.opener else source)

    def readinto(self, buffer: Any) -> int:
        try:
            size: int = 0 if self.fault else self.stream.readinto1(buffer)
            self.count += size
            self._check_growth()
            return size
        except EOFError:
            self.cut_short = True
            self.fault = invalid(
                "The compressed data ends too early: the file was cut short. "
                "Copy it again and repeat the import."
            )
        except (gzip.BadGzipFile, zlib.error, zstd.ZstdError) as error:
            self.fault = invalid(f"The compressed data is damaged ({error}). Copy it again.")
        except Refusal as refusal:
            self.fault = refusal
        return 0

    def _check_growth(self) -> None:
        if self.opener and self.count > self._limits.max_unpacked_bytes:
            raise self._limits.exceeded("max_unpacked_bytes", "The file unpacks to too many bytes")
        if self.count > max(self._limits.max_request_bytes, self.packed.count * _MOST_COMPRESSION):
            raise Refusal(
                ErrorCode.LIMIT_EXCEEDED,
                f"The file unpacks to over {_MOST_COMPRESSION:,} times its size, the limit for "
                "compressed input. If it is genuine, unpack it and import the result.",
            )


def check_packing(file: IO[bytes], limits: Limits) -> None:
    """Refuse a corrupt compressed file or a compression bomb before importing any of it.

    The checksum comes last, and a corrupted digit would otherwise be recorded as a measurement. The
    file is rewound afterwards.
    """
    start, content = file.tell(), _Unpacked(file, limits)
    while content.opener and content.read(2**20):
        pass
    file.seek(start)
    if content.fault and not content.cut_short:
        raise content.fault


class Text:
    """A file's text with Unix line ends, to be read once. `head` is its beginning.

    Bytes that are not UTF-8 become lone surrogates, so that they invalidate only their own record.
    `progress` is called with the number of bytes read so far.
    """

    def __init__(
        self, file: IO[bytes], limits: Limits, progress: Callable[[int], None] = lambda _: None
    ) -> None:
        self.limits, self._progress = limits, progress
        self._content = _Unpacked(file, limits)
        self.line = 1
        """The number of the line being read, for error messages."""
        rest, self.head = self._decoded(), ""
        while len(self.head) < _HEAD_CHARACTERS and (piece := next(rest, "")):
            self.head += piece
        self.pieces = chain([self.head], rest)

    @property
    def fault(self) -> Refusal | None:
        """Why the text ended early. What came before that is still read."""
        return self._content.fault

    def _decoded(self) -> Iterator[str]:
        content = io.BufferedReader(self._content)
        encoding, blank = json.detect_encoding(content.peek(4)[:4]), 0
        text = io.TextIOWrapper(content, encoding, "surrogateescape")
        with suppress(UnicodeError):
            while piece := text.read(_PIECE_CHARACTERS):
                blank = blank + len(piece) if piece.isspace() else 0
                self.limits.check("max_request_bytes", blank, "Blank space goes on for {} bytes")
                self._progress(self._content.packed.count)
                yield piece
            return
        self._content.fault = self.fault or invalid(
            f"It begins as {encoding.upper()} text but is damaged or cut short. Save it again."
        )

    def lines(self) -> Iterator[str | None]:
        """Each line without its end; None in place of one that is longer than a request."""
        most, size = self.limits.max_request_bytes, 0
        parts: list[str] = []
        for piece in chain(self.pieces, ["\n"]):
            *ended, begun = piece.split("\n")
            for part in ended:
                yield "".join([*parts, part]) if size + len(part) <= most else None
                parts, size, self.line = [], 0, self.line + 1
            size += len(begun)
            parts += [begun] if size <= most else []
            if size > _GIVE_UP_FACTOR * most:
                raise too_long(self.limits)

    def start(self, characters: int) -> str:
        """Read the text up to somewhat more than `characters`, or all of it if it is shorter."""
        text = ""
        while len(text) <= characters and (piece := next(self.pieces, "")):
            text += piece
        return text


def too_long(limits: Limits) -> Refusal:
    """The refusal for a record that no request could carry."""
    return limits.exceeded("max_request_bytes", "One record has too many bytes")


def checked_size(text: str) -> int:
    """A record's size in UTF-8. Raises `Refusal` if it holds a byte that was not UTF-8."""
    if text.isascii():
        return len(text)
    try:
        return len(text.encode())
    except UnicodeEncodeError as error:
        byte = ord(text[error.start]) & 0xFF
        raise invalid(f"The byte 0x{byte:02X} is not UTF-8. Save the file as UTF-8.") from None
