import pytest

from kledger.audit.replay import TrustAnchors
from kledger.audit.verify import verify_ledger
from kledger.store import blobs, log
from kledger.store.database import pages
from kledger.store.mapper import decode
from kledger.views import projection
from kledger.views.events import TYPES
from kledger_domain.proofs.entries import from_micros
from kledger_domain.verification.verdicts import Verdict
from tests.app.audit.answers import ROOMY, everything, view_rows
from tests.app.audit.histories import Improviser, Stage

pytestmark = pytest.mark.sqlite_in_ci

SEEDS = (0, 8, 1, 2)


def improvised(stage, seed, commands):
    improviser = Improviser(stage, seed)
    for _ in range(commands):
        improviser.step()
    improviser.mend()
    return stage


def stopping_at_each_position(whole, stopped):
    """Feeds `stopped` the log of `whole` one event at a time, with its clock at that event's."""
    source = whole.ledger.database
    with stopped.ledger.database.transaction() as transaction:
        for rows in pages(source, blobs.artifacts.table):
            blobs.artifacts.put(transaction, dict(rows))
    for entry in log.read(source, 0, whole.position, whole.position):
        stopped.now, recorded = from_micros(entry.time), decode(entry)
        with stopped.ledger.database.transaction() as transaction:
            log.append(transaction, [entry], [recorded.event.actor])
            projection.project(transaction, [recorded])
        yield entry.position


def test_views_after_a_rebuild_equal_views_built_live(new_db):
    seen = set()
    for seed in SEEDS:
        with improvised(Stage(new_db()), seed, 60) as stage:
            live = view_rows(stage.ledger)
            stage.ledger.rebuild()
            assert view_rows(stage.ledger) == live, seed
            verify_ledger(stage.ledger, TrustAnchors())
            document = "{ events(first: 500) { type ... on RerunCompleted { verdict } } }"
            seen.update(*(event.values() for event in stage.operator.query(document)["events"]))
    assert seen == {*TYPES, *Verdict}


def test_the_answer_as_of_each_position_is_that_of_a_ledger_stopped_there(new_db):
    with Stage(new_db(), **ROOMY) as whole, Stage(new_db(), **ROOMY) as stopped:
        improvised(whole, SEEDS[whole.ledger.database.is_sqlite], 45)
        for position in stopping_at_each_position(whole, stopped):
            assert everything(whole.operator, position=position) == everything(stopped.operator)
        assert view_rows(stopped.ledger) == view_rows(whole.ledger)
