"""Verifying a ledger in its database: the log by replay, and every other table against that."""

from collections.abc import Iterator
from itertools import chain, zip_longest

from sqlalchemy import Table

from kledger.audit.breaches import Breach
from kledger.audit.replay import Replay, scratch_replay
from kledger.audit.trust import Trust, Verified, check_growth
from kledger.ledger import Ledger
from kledger.store import blobs, log, tables
from kledger.store.database import AnyRow, Frozen, Reader
from kledger.store.scans import pages
from kledger.views import tables as view_tables
from kledger_domain.errors import invalid
from kledger_domain.proofs.checkpoints import Checkpoint, VerifierKey
from kledger_domain.proofs.entries import Entry
from kledger_domain.proofs.merkle import HASH_BYTES

_PLACES = ("since", "position", "seq", "rowid")


def verify_ledger(ledger: Ledger, trust: Trust) -> Verified:
    key = _key_for(ledger, trust)
    earlier, last_signed = trust.earlier(key) if key else None, ledger.signer.last_signed()
    with ledger.database.frozen() as stored, scratch_replay(ledger.settings) as replay:
        _replay(stored, replay)
        replayed, head = replay.transaction, stored.head
        _compare(stored, replayed, tables.events, "The log was changed.")
        if (head.peaks, head.time) != (replayed.head.peaks, replayed.head.time):
            raise Breach("The log's head does not match its events.")
        check_growth(replayed, last_signed, "the last checkpoint signed here")
        check_growth(replayed, earlier, "the earlier checkpoint")
        for digest in blobs.texts.sizes(stored, replay.erased):
            raise Breach("The erased text is still in the database.", replay.erased[digest])
        for table in view_tables.ALL:
            _compare(stored, replayed, table, "`kledger rebuild` remakes the views from the log.")
    checkpoint = Checkpoint(head.origin, head.position, log.frontier_of(head).root)
    return Verified("ledger", checkpoint, key, earlier, head.position, replay.blobs, replay.reruns)


def _key_for(ledger: Ledger, trust: Trust) -> VerifierKey | None:
    """A copy comes without its key, and checking one must not give it another."""
    own = ledger.signer.verifier_key() if ledger.signer.key_path.exists() else None
    if trust.since:
        if not (trust.key or own):
            raise invalid("This ledger's key is not here. Give it with --key.", "--since")
    elif trust.key and not own:
        message = "Nothing here is signed. Give a checkpoint of this log with --since as well."
        raise invalid(message, "--key")
    elif trust.key and trust.key != own:
        raise Breach(f"This ledger signs with another key: {own}")
    return trust.key or own


def _rows(reader: Reader, table: Table) -> Iterator[AnyRow]:
    return chain.from_iterable(pages(reader, table))


def _bytes(value: object) -> bytes:
    # SQLite lets an edit store text in a blob's column.
    return value if isinstance(value, bytes) else str(value).encode()


def _replay(stored: Frozen, replay: Replay) -> None:
    for shelf in (blobs.artifacts, blobs.texts):
        for row in _rows(stored, shelf.table):
            replay.take_content(shelf, row.digest, _bytes(row.content))
    for row in _rows(stored, tables.events):
        entry = Entry(*(getattr(row, name) for name in Entry._fields))
        replay.take_event(entry._replace(state=_bytes(row.state)), _bytes(row.hashes)[:HASH_BYTES])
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
        place = next((row[name] for name in _PLACES if name in row), None)
        raise Breach(f"A row of {table.name} {fault}. {advice}", place)
