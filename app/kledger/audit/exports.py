"""The log as JSON Lines: a header, then each event after the blobs and text that it names."""

import base64
from collections.abc import Iterator
from contextlib import suppress

import orjson

from kledger.ledger import Ledger
from kledger.store import blobs, log
from kledger.store.mapper import Recorded, decode
from kledger.views.definitions import fetch_files
from kledger.views.runs.posts import fetch_posts
from kledger.views.snapshot import Snapshot
from kledger_domain.aggregates import Run
from kledger_domain.digests import Json
from kledger_domain.errors import Unavailable
from kledger_domain.proofs.checkpoints import encode
from kledger_domain.proofs.entries import Entry

LOG_FORMAT = "kernelledger.log/v1"

# A piece of this size still fits the default line limit once it is encoded in base64.
_PIECE_BYTES = 2 * 1024 * 1024


def log_lines(ledger: Ledger) -> Iterator[bytes]:
    """Export the log as JSON Lines, in chunks of whole lines.

    The checkpoint is signed first, so that a ledger that cannot sign fails before any output.
    """
    checkpoint, note = ledger.signer.checkpoint()
    header = {"format": LOG_FORMAT, "key": str(ledger.signer.verifier_key()), "checkpoint": note}

    def lines() -> Iterator[bytes]:
        yield _line(header)
        for entries in log.batches(ledger.database, checkpoint.size):
            yield from _batch_lines(
                ledger.snapshot(), [_decode(e) for e in entries], checkpoint.size
            )

    return lines()


def _decode(entry: Entry) -> Recorded:
    # In SQLite, editing the database by hand can leave text in a blob column.
    with suppress(ValueError, TypeError, LookupError, OverflowError):
        if isinstance(entry.state, bytes):
            return decode(entry)
    raise Unavailable(f"Event {entry.position}", "It is corrupt. Run `kledger log verify`.")


def _line(document: Json) -> bytes:
    return orjson.dumps(document, option=orjson.OPT_APPEND_NEWLINE)


def _batch_lines(snapshot: Snapshot, batch: list[Recorded], size: int) -> Iterator[bytes]:
    with_files = [event for _, event in batch if isinstance(event, Run.Created | Run.Annotated)]
    files = fetch_files(snapshot, {f.digest for e in with_files for f in e.details.artifacts})
    for digest, row in sorted(files.items()):
        if row.since >= batch[0].entry.position:
            yield from _blob_lines("blob", digest, blobs.artifacts.get(snapshot.reader, digest))
    posted = [e for _, e in batch if isinstance(e, Run.AttestationAdded | Run.IssueReported)]
    for post in fetch_posts(snapshot, [str(event.post) for event in posted]).values():
        if post.text:
            yield from _blob_lines("text", post.text, blobs.texts.get(snapshot.reader, post.text))
        elif post.hidden_since and post.hidden_since > size:
            raise Unavailable("The export", "A text was hidden while it ran. Export again.")
    # Export the stored hashes, so that an export of an edited database shows which event changed.
    hashes = log.roots(snapshot.reader, [(at.position - 1, at.position) for at, _ in batch])
    yield b"".join(
        _line({"event": entry.document(), "hash": encode(stored)})
        for (entry, _), stored in zip(batch, hashes, strict=True)
    )


def _blob_lines(kind: str, digest: str, content: bytes | None) -> Iterator[bytes]:
    if content is None:
        raise Unavailable(digest, "It is missing from the database. Run `kledger log verify`.")
    for start in range(0, len(content) or 1, _PIECE_BYTES):
        piece = base64.b64encode(content[start : start + _PIECE_BYTES]).decode()
        more = {"more": True} if start + _PIECE_BYTES < len(content) else {}
        yield _line({kind: digest, "base64": piece, **more})
