"""The part of a long text that a reader is looking at."""

import re
from collections.abc import Iterator

from kledger_domain.errors import Refusal, invalid
from kledger_domain.limits import MIB, Limits

_LEAST_GROWTH = 64 * 1024
_MOST_GROWTH = 4 * MIB
# Past this many times the longest line, input is not a file with one oversized row.
_HOPELESS = 4
# Files joined with cat have a byte-order mark between them.
_BLANK = re.compile(r"[\s\ufeff]*+")


class TextWindow:
    def __init__(self, pieces: Iterator[str], limits: Limits, line: int = 1) -> None:
        self.text = ""
        self.at = 0
        """Where in `text` the unread part begins."""
        self.line = line
        self.fault: Refusal | None = None
        """Why the text ended early. What came before it is still read."""
        self.limits = limits
        self._pieces = pieces

    @property
    def unread(self) -> int:
        return len(self.text) - self.at

    def grow(self) -> bool:
        """Read on, and drop what has been taken. False at the end."""
        wanted = min(max(self.unread, _LEAST_GROWTH), _MOST_GROWTH)
        pieces, gained = [], 0
        try:
            while gained < wanted and (piece := next(self._pieces, None)) is not None:
                pieces.append(piece)
                gained += len(piece)
        except Refusal as refusal:
            self.fault = refusal
        if gained:
            self.text, self.at = "".join([self.text[self.at :], *pieces]), 0
        return gained > 0

    def peek(self, length: int) -> str:
        while self.unread < length and self.grow():
            pass
        return self.text[self.at : self.at + length]

    def take(self, length: int) -> str:
        taken = self.text[self.at : self.at + length]
        self.at += len(taken)
        self.line += taken.count("\n")
        return taken

    def next_character(self) -> str:
        """Pass over blank space and show what follows it: nothing, at the end."""
        passed = 0
        while True:
            blank = _BLANK.match(self.text, self.at)
            assert blank is not None
            passed += len(self.take(blank.end() - self.at))
            self.limits.check("max_request_bytes", passed, "Blank space goes on for {} bytes")
            if self.unread or not self.grow():
                return self.peek(1)

    def length_to(self, end: re.Pattern[str]) -> int | None:
        """How far it is to `end`, or to the text's end; None if further than one request."""
        while not (found := end.search(self.text, self.at)):
            if self.unread > self.limits.max_request_bytes:
                return None
            if not self.grow():
                return self.unread
        length = found.start() - self.at
        return length if length <= self.limits.max_request_bytes else None

    def discard_to(self, end: re.Pattern[str]) -> None:
        """Drop a stretch of any length, up to a mark of a few characters."""
        dropped = 0
        while not (found := end.search(self.text, self.at)):
            dropped += len(self.take(max(self.unread - 8, 0)))
            if dropped > _HOPELESS * self.limits.max_request_bytes:
                raise self.too_long()
            if not self.grow():
                self.take(self.unread)
                return
        self.take(found.start() - self.at)

    def too_long(self) -> Refusal:
        return self.limits.exceeded("max_request_bytes", "One record has too many bytes")


def checked_size(text: str) -> int:
    """The size in UTF-8 of a record, which must have been readable as text."""
    if text.isascii():
        return len(text)
    try:
        return len(text.encode())
    except UnicodeEncodeError as error:
        byte = ord(text[error.start]) & 0xFF
        raise invalid(f"The byte 0x{byte:02X} is not UTF-8. Save the file as UTF-8.") from None
