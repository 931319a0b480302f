"""The recorder keeps the contract of the eventsourcing library."""

from dataclasses import replace

import pytest
from eventsourcing.persistence import IntegrityError

from kledger.store.recorder import Recorder
from tests.claims import claim


def test_recorder_returns_positions_and_refuses_a_version_that_is_taken(ledger, operator):
    run = operator.ingest([claim()]).runs[0].id
    with ledger.database.transaction() as transaction:
        recorder, head = Recorder(transaction), transaction.head.position
        (first,) = recorder.select_events(run)
        second, third = (replace(first, originator_version=version) for version in (2, 3))
        for events in ([first], [second, second]):
            with pytest.raises(IntegrityError):
                recorder.insert_events(events)
        assert recorder.insert_events([second, third], actors=["a", "b"]) == [head + 1, head + 2]
        assert transaction.head.position == head + 2
        versions = [event.originator_version for event in recorder.select_events(run, gt=1)]
        assert versions == [2, 3]
