"""Verifying an export or a receipt, and restoring a ledger from an export."""

from collections.abc import Iterator

from kledger.audit.breaches import Breach
from kledger.audit.copies import empty_target
from kledger.audit.exports import LOG_FORMAT
from kledger.audit.receipts import RECEIPT_FORMAT, verify_receipt
from kledger.audit.replay import Replay, scratch_replay
from kledger.audit.trust import Trust, Verified, check_growth
from kledger.settings import Settings
from kledger.store import blobs
from kledger_domain.digests import Json
from kledger_domain.errors import ErrorCode, Refusal, invalid
from kledger_domain.proofs.checkpoints import decode
from kledger_domain.proofs.entries import Entry

Lines = Iterator[tuple[int, object]]
"""A file's JSON values, each with the number of its line."""


def verify_file(lines: Lines, trust: Trust, settings: Settings) -> Verified:
    header = _header(lines, LOG_FORMAT, RECEIPT_FORMAT)
    if header["format"] == RECEIPT_FORMAT:
        for number, _ in lines:
            raise Breach(f"Line {number} follows the receipt, and is no part of it.")
        return verify_receipt(header, trust)
    with scratch_replay(settings) as replay:
        return _replay(header, lines, trust, replay, settings)


def restore(lines: Lines, target: str, trust: Trust, settings: Settings) -> Verified:
    """All of a log that verifies, or nothing."""
    header = _header(lines, LOG_FORMAT)
    origin = trust.open(header.get("key"), header.get("checkpoint"))[1].origin
    with empty_target(target, settings) as transaction:
        transaction.head = transaction.head._replace(origin=origin)
        return _replay(header, lines, trust, Replay(transaction), settings)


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
    header: Json, lines: Lines, trust: Trust, replay: Replay, settings: Settings
) -> Verified:
    # 1. The key signed the checkpoint (C2SP signed-note and tlog-checkpoint).
    key, checkpoint = trust.open(header.get("key"), header.get("checkpoint"))
    earlier = trust.earlier(key)

    # 2. Each event is in its place, whole, and follows from those before it.
    try:
        _take(lines, replay, settings)
    except Refusal as refusal:
        if refusal.code is not ErrorCode.INVALID:
            raise
        raise Breach(str(refusal), replay.next_position) from None
    replay.finish(checkpoint.size, "its checkpoint")

    # 3. The events give the signed root (RFC 6962), and any earlier one.
    check_growth(replay.transaction, checkpoint, "its checkpoint")
    check_growth(replay.transaction, earlier, "the earlier checkpoint")
    return Verified(
        "export", checkpoint, key, earlier, checkpoint.size, replay.blobs, replay.reruns
    )


def _take(lines: Lines, replay: Replay, settings: Settings) -> None:
    pieces, more = bytearray(), False
    for number, line in lines:
        match line:
            case {"event": written, "hash": str(stated)}:
                replay.take_event(Entry.from_document(written), decode(stated))
                continue
            case {"blob": str(digest), "base64": str(piece), **rest}:
                shelf = blobs.artifacts
            case {"text": str(digest), "base64": str(piece), **rest}:
                shelf = blobs.texts
            case _:
                raise invalid(f"Line {number} is neither an event nor a blob.")
        pieces += decode(piece)
        settings.check("max_blob_bytes", len(pieces), f"Line {number}: a blob has {{}} bytes")
        if not (more := rest.get("more") is True):
            replay.take_content(shelf, digest, bytes(pieces))
            pieces.clear()
    if more:
        raise invalid("The file ends in the middle of a blob.")
