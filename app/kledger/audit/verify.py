"""Verifying an export, a receipt or a database, and restoring a ledger from an export."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, zip_longest

from sqlalchemy import Table

from kledger.audit.copies import empty_target
from kledger.audit.exports import LOG_FORMAT
from kledger.audit.receipts import RECEIPT_FORMAT, verify_receipt
from kledger.audit.replay import Replay, TrustAnchors, Verified, check_growth, scratch_replay
from kledger.ledger import Ledger
from kledger.settings import Settings
from kledger.store import blobs, log, tables
from kledger.store.database import AnyRow, Reader, ReadTransaction, pages
from kledger.tasks import Task, counting, task
from kledger.views import projection
from kledger.views import tables as view_tables
from kledger_domain.digests import Json
from kledger_domain.errors import ErrorCode, Refusal, VerificationError, invalid
from kledger_domain.proofs.checkpoints import Checkpoint, VerifierKey, decode
from kledger_domain.proofs.entries import Entry
from kledger_domain.proofs.merkle import HASH_BYTES

Lines = Iterator[tuple[int, object]]
"""A file's JSON values, each with the number of its line."""

_CHECKING = "Checking the log"


def verify_file(lines: Lines, trust: TrustAnchors, settings: Settings) -> Verified:
    """Verify an export or a receipt, whichever the file is. Raises `VerificationError`."""
    header = _header(lines, LOG_FORMAT, RECEIPT_FORMAT)
    if header["format"] == RECEIPT_FORMAT:
        for number, _ in lines:
            raise VerificationError(f"Line {number} follows the receipt, and is not part of it.")
        return verify_receipt(header, trust)
    with scratch_replay(settings, _origin(header, trust)) as replay:
        return _replay(header, lines, trust, replay, settings)


@contextmanager
def replayed_export(lines: Lines, settings: Settings) -> Iterator[Replay]:
    """Verify an export by its own key, and hold its ledger open to be read."""
    header, trust = _header(lines, LOG_FORMAT), TrustAnchors()
    with scratch_replay(settings, _origin(header, trust)) as replay:
        _replay(header, lines, trust, replay, settings)
        yield replay


def restore(lines: Lines, target: str, trust: TrustAnchors, settings: Settings) -> Verified:
    """Fill a new ledger from an export: with all of it if it verifies, or else with nothing."""
    header = _header(lines, LOG_FORMAT)
    origin = _origin(header, trust)
    with empty_target(target, settings) as transaction, projection.filling(transaction):
        return _replay(header, lines, trust, Replay(transaction, origin), settings)


def _origin(header: Json, trust: TrustAnchors) -> str:
    return trust.open(header.get("key"), header.get("checkpoint"))[1].origin


def _header(lines: Lines, *formats: str) -> Json:
    _, header = next(lines, (0, None))
    stated = header.get("format") if isinstance(header, dict) else None
    if isinstance(header, dict) and stated in formats:
        return header
    if stated == RECEIPT_FORMAT:
        raise invalid("This is a receipt for one run. Give a file from `kledger log export`.")
    if isinstance(stated, str) and stated.startswith("kernelledger."):
        raise invalid(f"The format {stated[:60]} is a newer one. Upgrade KernelLedger.")
    raise invalid("This is not what `kledger log export` or `kledger log prove` writes.")


def _replay(
    header: Json, lines: Lines, trust: TrustAnchors, replay: Replay, settings: Settings
) -> Verified:
    # 1. The key signed the checkpoint (C2SP signed-note and tlog-checkpoint).
    key, checkpoint = trust.open(header.get("key"), header.get("checkpoint"))
    earlier = trust.earlier(key)

    # 2. Each event is in its place, whole, and follows from those before it.
    try:
        with task(_CHECKING, "events", checkpoint.size) as checking:
            _feed_lines(lines, replay, settings, checking)
    except Refusal as refusal:
        if refusal.code is not ErrorCode.INVALID:
            raise
        raise VerificationError(str(refusal), replay.next_position) from None
    replay.finish(checkpoint.size, "its checkpoint")

    # 3. The events give the signed root (RFC 6962), and any earlier one.
    check_growth(replay.transaction, checkpoint, "its checkpoint")
    check_growth(replay.transaction, earlier, "the earlier checkpoint")
    return Verified(
        "export", checkpoint, key, earlier, checkpoint.size, replay.blobs, len(replay.results)
    )


def _feed_lines(lines: Lines, replay: Replay, settings: Settings, checking: Task) -> None:
    pieces, more = bytearray(), False
    for number, line in lines:
        match line:
            case {"event": written, "hash": str(stated)}:
                replay.take_event(Entry.from_document(written), decode(stated))
                checking.done += 1
                continue
            case {"blob": str(digest), "base64": str(piece), **rest}:
                store = blobs.artifacts
            case {"text": str(digest), "base64": str(piece), **rest}:
                store = blobs.texts
            case _:
                raise invalid(f"Line {number} is neither an event nor a blob.")
        pieces += decode(piece)
        settings.check("max_blob_bytes", len(pieces), f"Line {number}: a blob has {{}} bytes")
        if not (more := rest.get("more") is True):
            replay.take_content(store, digest, bytes(pieces))
            pieces.clear()
    if more:
        raise invalid("The file ends in the middle of a blob.")


_POSITION_COLUMNS = ("since", "position", "seq", "rowid")


def verify_ledger(ledger: Ledger, trust: TrustAnchors) -> Verified:
    """Replay a database's own log, and compare its hashes, head and views with the result."""
    key = _key_for(ledger, trust)
    earlier, last_signed = trust.earlier(key) if key else None, ledger.signer.last_signed()
    with (
        ledger.database.read_transaction() as stored,
        scratch_replay(ledger.settings, stored.head.origin) as replay,
    ):
        _replay_stored(stored, replay)
        replayed, head = replay.transaction, stored.head
        with task("Checking the log's hashes"):
            _compare(stored, replayed, tables.events, "The log was changed.")
        if (head.peaks, head.time) != (replayed.head.peaks, replayed.head.time):
            raise VerificationError("The log's head does not match its events.")
        check_growth(replayed, last_signed, "the last checkpoint signed here")
        check_growth(replayed, earlier, "the earlier checkpoint")
        for digest in blobs.texts.sizes(stored, replay.erased):
            problem = "The erased text is still in the database."
            raise VerificationError(problem, replay.erased[digest])
        for table in counting(
            view_tables.ALL, "Checking the views", "tables", len(view_tables.ALL)
        ):
            _compare(stored, replayed, table, "`kledger rebuild` recreates the views from the log.")
    checkpoint = Checkpoint(head.origin, head.position, log.frontier_of(head).root)
    return Verified(
        "ledger", checkpoint, key, earlier, head.position, replay.blobs, len(replay.results)
    )


def _key_for(ledger: Ledger, trust: TrustAnchors) -> VerifierKey | None:
    """Choose the key to verify with. A backup has no key, and none must be created for it."""
    own = ledger.signer.verifier_key() if ledger.signer.key_path.exists() else None
    if trust.since:
        if not (trust.key or own):
            raise invalid("This ledger's key is not here. Give it with --key.", "--since")
    elif trust.key and not own:
        message = "Nothing here is signed. Give a checkpoint of this log with --since as well."
        raise invalid(message, "--key")
    elif trust.key and trust.key != own:
        raise VerificationError(f"This ledger signs with another key: {own}")
    return trust.key or own


def _rows(reader: Reader, table: Table) -> Iterator[AnyRow]:
    return chain.from_iterable(pages(reader, table))


def _bytes(value: object) -> bytes:
    # In SQLite, editing the database by hand can leave text in a blob column.
    return value if isinstance(value, bytes) else str(value).encode()


def _replay_stored(stored: ReadTransaction, replay: Replay) -> None:
    for store in (blobs.artifacts, blobs.texts):
        for row in counting(_rows(stored, store.table), "Checking the blobs", "blobs"):
            replay.take_content(store, row.digest, _bytes(row.content))
    for row in counting(_rows(stored, tables.events), _CHECKING, "events", stored.head.position):
        state = _bytes(row.state)
        entry = Entry(row.position, row.time, row.topic, row.aggregate, row.version, state)
        replay.take_event(entry, _bytes(row.hashes)[:HASH_BYTES])
    replay.finish(stored.head.position, "its head")


def _compare(stored: Reader, replayed: Reader, table: Table, advice: str) -> None:
    for found, expected in zip_longest(_rows(stored, table), _rows(replayed, table)):
        if found == expected:
            continue
        rows = [row._asdict() for row in (expected, found) if row is not None]
        key = [column.name for column in table.primary_key]
        differing = [name for name in rows[0] if rows[0][name] != rows[-1][name]]
        if len(rows) == 2 and not set(key).intersection(differing):
            row, fault = rows[0], f"has another {', '.join(differing)} than the log gives"
        else:
            row = min(rows, key=lambda row: [row[name] for name in key])
            missing = expected is not None and row is rows[0]
            fault = "is missing" if missing else "does not come from the log"
        position = next((row[name] for name in _POSITION_COLUMNS if name in row), None)
        raise VerificationError(f"A row of {table.name} {fault}. {advice}", position)
