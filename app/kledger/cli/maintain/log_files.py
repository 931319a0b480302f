"""Reading the files that an auditor provides: exports, receipts, checkpoints and keys."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import BinaryIO

from kledger import Client
from kledger.audit.replay import TrustAnchors
from kledger.audit.verify import Lines
from kledger.importers.entries import Rejected
from kledger.importers.json_records import has_a_value_a_line, json_documents, json_lines
from kledger.importers.text import BLANK, Text
from kledger.settings import read_settings
from kledger.tasks import counting
from kledger_domain.errors import Refusal, invalid
from kledger_domain.proofs.checkpoints import VerifierKey
from kledger_domain.units import is_position


def _text(file: BinaryIO, name: str) -> Text:
    text = Text(file, read_settings())
    if not text.head.strip(BLANK):
        raise (text.fault or invalid("The file is empty. Fetch it again.")).under(name)
    return text


def _lines(file: BinaryIO, name: str) -> Lines:
    text = _text(file, name)
    if not (head := text.head.lstrip(BLANK)).startswith("{"):
        message = f"It begins with {head[:20]!r}, but an export or a receipt begins with {{."
        line = 1 + text.head.removesuffix(head).count("\n")
        raise invalid(f"{message} Give the file as it was written.", f"{name}:{line}")
    for record in (json_lines if has_a_value_a_line(head) else json_documents)(text, name):
        if isinstance(record, Rejected):
            raise invalid(record.reason, record.where)
        yield int(record.where.removeprefix(f"{name}:").partition(",")[0]), record.value
    if text.fault:
        raise text.fault.under(name)


@contextmanager
def opened(name: str) -> Iterator[Lines]:
    """Open an export or a receipt as numbered JSON values. `-` is standard input."""
    with nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as file:
        yield _lines(file, name)


@contextmanager
def downloaded(client: Client) -> Iterator[Lines]:
    """Fetch a server's export as numbered JSON values.

    It is kept on disk first, so that a slow check does not hold the server's response open.
    """
    with tempfile.TemporaryFile() as file:
        file.writelines(counting(client.log_export(), "Fetching the log", "bytes", size=len))
        file.seek(0)
        yield _lines(file, "export")


def _short_text(name: str) -> str:
    with open(name, "rb") as file:
        text = _text(file, name)
    if text.fault:
        raise text.fault.under(name)
    return text.head.strip(BLANK)


def checkpoint_in(name: str) -> tuple[str, int]:
    """Read a checkpoint file. Returns its signed note, and the size that the note states."""
    # No line of a checkpoint has spaces around it, but a pasted one may.
    note = "".join(f"{line.strip()}\n" for line in _short_text(name).split("\n"))
    size = note.partition("\n")[2].partition("\n")[0]
    if not is_position(size):
        raise invalid("This is not a checkpoint. Give a file from `kledger log checkpoint`.", name)
    return note, int(size)


def _key_in(key: str) -> VerifierKey:
    in_a_file = os.path.exists(key)
    text = _short_text(key) if in_a_file else key
    try:
        return VerifierKey.parse(text)
    except Refusal as refusal:
        if in_a_file:
            raise refusal.under(key) from None
        advice = "Give what `kledger log checkpoint --key` prints, or a file that holds it."
        raise invalid(f"No file has this name, and it is not a key. {advice}", "--key") from None


def trust_in(key: str | None, since: str | None) -> TrustAnchors:
    """The trust anchors that `--key` and `--since` give. `key` is a verifier key or its file."""
    return TrustAnchors(
        None if key is None else _key_in(key), None if since is None else checkpoint_in(since)[0]
    )
