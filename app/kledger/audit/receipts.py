"""Receipts: one run's events, and those that its verdicts rest on, each with an inclusion proof."""

from collections import defaultdict
from typing import Literal
from uuid import UUID

from kledger.audit.checks import EventsBefore, Records, ResultChecker, check_succession, checked
from kledger.audit.replay import StoredRecords, TrustAnchors, Verified
from kledger.ledger import Ledger
from kledger.store import log
from kledger.store.mapper import Recorded
from kledger.views import proofs
from kledger.views.events import summary_of
from kledger.views.reruns.view import rerun_ids_of
from kledger.views.runs.lookup import require_run
from kledger.views.snapshot import Snapshot
from kledger_domain.aggregates import DomainEvent, Principal, Rerun, Run
from kledger_domain.digests import Json, digest_bytes, id_from_digest, short
from kledger_domain.errors import Refusal, Unavailable, VerificationError, verifying
from kledger_domain.manifests.fields import Digest, Opt, Strict, parse
from kledger_domain.proofs import merkle
from kledger_domain.proofs.checkpoints import Checkpoint, decode, encode
from kledger_domain.proofs.entries import Entry, from_micros
from kledger_domain.units import duration, words
from kledger_domain.verification.hardware import card_name

RECEIPT_FORMAT = "kernelledger.receipt/v1"

# Receipts leave out attestations: they do not affect the evidence, and their number is unlimited.
_POSTS = (Run.AttestationAdded, Run.AttestationHidden, Run.TextErased)
# Revocations are always shown, so that a reader sees when a verdict's runner is distrusted.
_ALWAYS_SHOWN = (Rerun.Completed, Principal.Revoked)


class _ProvedEntry(Strict):
    entry: Json
    hashes: list[str]


class _Receipt(Strict):
    format: Literal["kernelledger.receipt/v1"]
    key: str
    checkpoint: str
    run: Digest
    events: list[_ProvedEntry]
    blobs: list[str]
    consistency: Opt[list[str]] = None


class _Collector(StoredRecords):
    """Stored records that remember what the checks read, which a receipt must then include."""

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot.reader)
        self._snapshot = snapshot
        self.entries: dict[int, Entry] = {}
        self.blobs: dict[str, bytes] = {}

    def stream(self, aggregate: UUID) -> list[Recorded]:
        size = self._snapshot.position
        found = [r for r in super().stream(aggregate) if r.entry.position <= size]
        self.entries |= {at.position: at for at, event in found if not isinstance(event, _POSTS)}
        return found

    def blob(self, digest: str) -> bytes | None:
        if (content := super().blob(digest)) is not None:
            self._snapshot.count_blob_bytes(len(content))
            self.blobs[digest] = content
        return content


def receipt_for(ledger: Ledger, ref: str, since: int | None) -> Json:
    """Build a run's receipt. With `since`, it also proves that the log grew from that size."""
    checkpoint, note = ledger.signer.checkpoint()
    snapshot = ledger.snapshot().as_of(checkpoint.size, None)
    run, records = require_run(snapshot, ref), _Collector(snapshot)
    results = ResultChecker(checkpoint.origin)
    try:
        EventsBefore(records, checkpoint.size + 1).bundle(run.digest)
        for rerun in rerun_ids_of(run):
            for entry, event in records.stream(UUID(rerun)):
                if isinstance(event, Rerun.Completed):
                    results.check(records, entry.position, event)
    except VerificationError as error:
        raise Unavailable("The log", f"{error} Run `kledger log verify`.") from None
    events = []
    for position, entry in sorted(records.entries.items()):
        path = log.roots(snapshot.reader, merkle.inclusion_spans(position - 1, checkpoint.size))
        events.append({"entry": entry.document(), "hashes": [encode(h) for h in path]})
    growth = {"consistency": proofs.consistency(snapshot, since, None).hashes} if since else {}
    return {
        "format": RECEIPT_FORMAT,
        "key": str(ledger.signer.verifier_key()),
        "checkpoint": note,
        "run": run.digest,
        "events": events,
        "blobs": [encode(content) for content in records.blobs.values()],
        **growth,
    }


class _ReceiptRecords:
    def __init__(self, events: list[Recorded], contents: list[bytes]) -> None:
        self._streams: defaultdict[str, list[Recorded]] = defaultdict(list)
        for recorded in events:
            self._streams[recorded.entry.aggregate].append(recorded)
        self._blobs = {digest_bytes(content): content for content in contents}
        self.unread = set(self._blobs)

    def stream(self, aggregate: UUID) -> list[Recorded]:
        return self._streams[str(aggregate)]

    def blob(self, digest: str) -> bytes | None:
        self.unread.discard(digest)
        return self._blobs.get(digest)


def verify_receipt(document: Json, trust: TrustAnchors) -> Verified:
    """Check a receipt's signature, proofs and verdicts. Raises `VerificationError`.

    It cannot show that no event was left out; only an export does.
    """
    try:
        receipt = parse(_Receipt, document)
        contents = [decode(blob) for blob in receipt.blobs]
    except Refusal as refusal:
        raise VerificationError(f"The receipt is damaged. {refusal}") from None
    key, checkpoint = trust.open(receipt.key, receipt.checkpoint)
    events: list[Recorded] = []
    for proved in receipt.events:
        events.append(_included(proved, checkpoint))
        if len(events) > 1 and events[-2].entry.position >= events[-1].entry.position:
            problem = "The event is repeated or out of order."
            raise VerificationError(problem, events[-1].entry.position)
    records = _ReceiptRecords(events, contents)
    shows = [_claim_line(records, receipt.run, checkpoint.size)]
    results = ResultChecker(checkpoint.origin)
    for entry, event in events:
        check_succession(records, Recorded(entry, event))
        if isinstance(event, Rerun.Completed):
            results.check(records, entry.position, event)
        if getattr(event, "run", None) == receipt.run or isinstance(event, _ALWAYS_SHOWN):
            shows.append(_event_line(entry, event))
    if records.unread:
        raise VerificationError("The receipt holds a blob that no verdict rests on.")
    earlier = trust.earlier(key)
    if earlier and earlier.size:
        _check_consistency(earlier, checkpoint, receipt.consistency or [])
    return Verified(
        "receipt", checkpoint, key, earlier, len(events), len(contents), len(results), shows
    )


def _included(proved: _ProvedEntry, checkpoint: Checkpoint) -> Recorded:
    with verifying(None):
        entry, path = Entry.from_document(proved.entry), [decode(h) for h in proved.hashes]
    leaf = merkle.leaf_hash(entry.leaf)
    if not merkle.verify_inclusion(
        entry.position - 1, checkpoint.size, leaf, path, checkpoint.root
    ):
        problem = "The event is not in the tree that the checkpoint signs."
        raise VerificationError(problem, entry.position)
    return checked(entry)


def _event_line(entry: Entry, event: DomainEvent) -> str:
    when = f"{from_micros(entry.time):%Y-%m-%d %H:%M}Z"
    try:
        summary = _verdict_line(event) if isinstance(event, Rerun.Completed) else summary_of(event)
    except ValueError:
        raise VerificationError("The event holds an impossible value.", entry.position) from None
    return f"{entry.position}  {when}  {event.actor}: {summary}"


def _verdict_line(event: Rerun.Completed) -> str:
    """Describe a verdict from its checked figures; the operator's words cannot be checked."""
    judgement = event.judgement
    observed = ", ".join(map(duration, judgement.observed_ns)) or "no time"
    band = f"{duration(judgement.claimed_ns)} ±{judgement.tolerance * 100:g}%"
    if judgement.claimed_speedup:
        observed = ", ".join(f"{ratio:.2f}×" for ratio in judgement.observed_speedups) or "no time"
        band = f"{judgement.claimed_speedup:.2f}× ±{judgement.tolerance * 100:g}%"
    line = f"{judgement.verdict}: measured {observed}; {short(event.run)} claims {band}."
    if facts := judgement.facts:
        line += (
            f" It rests on rules {judgement.rules} and these recorded facts: the runner's GPU, "
            f"{facts.measured_card}; its match with the claim's, {words(facts.hardware)}; "
            f"the claim's timer, {facts.claimed_timer}."
        )
    return line


def _claim_line(records: Records, digest: str, size: int) -> str:
    bundle = EventsBefore(records, size + 1).bundle(digest)
    metadata, primary = bundle.run.metadata, bundle.run.spec.primary
    time = primary.nanoseconds if primary else None
    figure = bundle.run.spec.status if time is None else duration(time)
    hardware = card_name(bundle.environment.spec.hardware.label)
    title = metadata.title or metadata.name
    return f"{title}: {figure} on {hardware}; run {id_from_digest(digest)}, {digest}"


def _check_consistency(earlier: Checkpoint, now: Checkpoint, hashes: list[str]) -> None:
    with verifying(None):
        proof = [decode(h) for h in hashes]
    if not merkle.verify_consistency(earlier.size, now.size, earlier.root, now.root, proof):
        raise VerificationError(
            f"The receipt does not show that the log grew from the earlier checkpoint's "
            f"{earlier.size:,} events. Either the log was rewritten, or the receipt was not made "
            "with `kledger log prove REF --since` and that checkpoint."
        )
