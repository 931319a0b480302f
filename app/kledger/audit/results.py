"""Extracting the signed rerun results from a verified log, for import into another ledger."""

from collections.abc import Iterator

from sqlalchemy import select

from kledger.audit.checks import EventsBefore
from kledger.audit.replay import StoredRecords
from kledger.store import log
from kledger.store.database import ReadTransaction
from kledger.store.mapper import decode
from kledger.views.tables import principals
from kledger_domain.aggregates import Rerun
from kledger_domain.bundles import SAMPLES_FILE_NAME, Artifact
from kledger_domain.digests import Json

_DISTRUSTED = select(principals.c.public_key).where(
    principals.c.distrusted_since.is_not(None), principals.c.public_key.is_not(None)
)


def signed_results(replayed: ReadTransaction) -> Iterator[tuple[int, Json]]:
    """Yield every result's position, with its bundle and envelope as its runner handed them in."""
    size = replayed.head.position
    past = EventsBefore(StoredRecords(replayed), size + 1)
    for entries in log.batches(replayed, size):
        for entry in entries:
            if entry.topic == Rerun.Completed.TOPIC:
                event = decode(entry).event
                assert isinstance(event, Rerun.Completed)
                bundle, raw = past.bundle(event.result.run), past.artifact(event.result.samples)
                samples = Artifact.of(SAMPLES_FILE_NAME, "application/json", raw.content)
                document = {
                    "run": bundle.run.normalised,
                    "protocol": bundle.protocol.normalised,
                    "environment": bundle.environment.normalised,
                    "artifacts": [samples.document()],
                }
                yield entry.position, {"bundle": document, "envelope": event.result.envelope}


def distrusted_keys(replayed: ReadTransaction) -> list[str]:
    """The public keys of the runners that the log's own ledger distrusts."""
    return sorted({row.public_key for row in replayed.rows(_DISTRUSTED)})
