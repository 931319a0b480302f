"""Messages between parent and child: a JSON object and a run of bytes. Nothing is unpickled."""

import json
import struct
from collections.abc import Callable
from typing import Any

Message = dict[str, Any]

CHUNK_ELEMENTS = 2**21
"""How much of an output travels in one message."""

NOTHING_FINITE = "no finite number"
"""The oddity of outputs against which nothing can be checked."""

_HEADER = struct.Struct("!4sII")
_MAGIC = b"KLv1"
_MOST_JSON_BYTES = 2**22
_MOST_PAYLOAD_BYTES = 2**28


class Closed(Exception):
    """The other side has gone."""


class Garbled(Exception):
    """Something other than the harness wrote to the channel."""


def encode(message: Message, payload: bytes | bytearray = b"") -> bytes:
    """A message and its payload as one frame: a header, the JSON, then the bytes."""
    text = json.dumps(message).encode()
    return b"".join((_HEADER.pack(_MAGIC, len(text), len(payload)), text, payload))


def receive(read_into: Callable[[memoryview], int]) -> tuple[Message, bytearray]:
    """Read one frame as its message and payload. Raises `Closed` or `Garbled`."""
    magic, text_size, payload_size = _HEADER.unpack(_exactly(read_into, _HEADER.size))
    if magic != _MAGIC or text_size > _MOST_JSON_BYTES or payload_size > _MOST_PAYLOAD_BYTES:
        raise Garbled
    try:
        message = json.loads(_exactly(read_into, text_size))
    except (ValueError, RecursionError):
        raise Garbled from None
    if not isinstance(message, dict):
        raise Garbled
    return message, _exactly(read_into, payload_size)


def _exactly(read_into: Callable[[memoryview], int], size: int) -> bytearray:
    content = bytearray(size)
    rest = memoryview(content)
    while rest:
        count = read_into(rest)
        if not count:
            raise Closed
        rest = rest[count:]
    return content
