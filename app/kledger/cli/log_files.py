"""Reading what an auditor brings: exports, receipts, checkpoints and keys."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import BinaryIO

from kledger import Client
from kledger.audit.files import Lines
from kledger.audit.trust import Trust
from kledger.importers.entries import Rejected
from kledger.importers.json_records import has_a_value_a_line, json_records
from kledger.importers.text_window import TextWindow
from kledger.importers.unpacking import text_of
from kledger.settings import read_settings
from kledger_domain.errors import Refusal, invalid
from kledger_domain.moments import is_position
from kledger_domain.proofs.checkpoints import VerifierKey

_HEAD_CHARACTERS = 64 * 1024


def _window(file: BinaryIO, name: str) -> TextWindow:
    """At the first character that is not blank."""
    limits = read_settings()
    window = TextWindow(text_of(file, limits), limits)
    if not window.next_character():
        raise (window.fault or invalid("The file is empty. Fetch it again.")).under(name)
    return window


def _lines(file: BinaryIO, name: str) -> Lines:
    window = _window(file, name)
    head = window.peek(_HEAD_CHARACTERS)
    if not head.startswith("{"):
        message = f"It begins with {head[:20]!r}, but an export or a receipt begins with {{."
        raise invalid(f"{message} Give the file as it was written.", f"{name}:{window.line}")
    for record in json_records(window, name, has_a_value_a_line(head)):
        if isinstance(record, Rejected):
            raise invalid(record.reason, record.where)
        yield int(record.where.removeprefix(f"{name}:").partition(",")[0]), record.value
    if window.fault:
        raise window.fault.under(name)


@contextmanager
def opened(name: str) -> Iterator[Lines]:
    """`-` is standard input."""
    with nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as file:
        yield _lines(file, name)


@contextmanager
def downloaded(client: Client) -> Iterator[Lines]:
    """Kept on disk first, so that a slow check does not hold the server's response open."""
    with tempfile.TemporaryFile() as file:
        file.writelines(client.log_export())
        file.seek(0)
        yield _lines(file, "export")


def _short_text(name: str) -> str:
    with open(name, "rb") as file:
        window = _window(file, name)
        text = window.peek(_HEAD_CHARACTERS)
    if window.fault:
        raise window.fault.under(name)
    return text.strip()


def checkpoint_in(name: str) -> tuple[str, int]:
    """A signed note, and the size that it states."""
    # No line of a checkpoint has spaces around it, but a pasted one may.
    note = "".join(f"{line.strip()}\n" for line in _short_text(name).split("\n"))
    size = note.partition("\n")[2].partition("\n")[0]
    if not is_position(size):
        raise invalid("This is no checkpoint. Give a file from `kledger log checkpoint`.", name)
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
        raise invalid(f"No file has this name, and it is no key. {advice}", "--key") from None


def trust_in(key: str | None, since: str | None) -> Trust:
    """`key` is a verifier key, or a file that holds one."""
    return Trust(
        None if key is None else _key_in(key), None if since is None else checkpoint_in(since)[0]
    )
