"""Frames on the channel between the parent and a child.

The parent's requests are pickled. A child runs untrusted code, so its replies are JSON.
"""

import base64
import json
import struct
from collections.abc import Callable

_HEADER = struct.Struct("!4sI")
_MAGIC = b"KLv2"
_MOST_BYTES = 2**27


class Closed(Exception):
    """The process at the other end of the channel has gone."""


class Garbled(Exception):
    """Something other than the harness wrote to the channel."""


def frame(content: bytes) -> bytes:
    """The content with a header that gives its length."""
    return _HEADER.pack(_MAGIC, len(content)) + content


def json_frame(message: object) -> bytes:
    """A message as a frame of JSON, in which dataclasses are objects and bytes are base64."""

    def plain(value: object) -> object:
        return base64.urlsafe_b64encode(value).decode() if isinstance(value, bytes) else vars(value)

    return frame(json.dumps(message, default=plain).encode())


def read_frame(read_into: Callable[[memoryview], int]) -> bytearray:
    """Read one frame and return its content. Raises `Closed` or `Garbled`."""
    magic, size = _HEADER.unpack(_exactly(read_into, _HEADER.size))
    if magic != _MAGIC or size > _MOST_BYTES:
        raise Garbled
    return _exactly(read_into, size)


def _exactly(read_into: Callable[[memoryview], int], size: int) -> bytearray:
    content = bytearray(size)
    rest = memoryview(content)
    while rest:
        count = read_into(rest)
        if not count:
            raise Closed
        rest = rest[count:]
    return content
