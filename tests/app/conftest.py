from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from kledger.ledger import Ledger
from kledger.settings import Settings
from tests.runners import client_on


class Clock:
    def __init__(self):
        self.now = datetime(2026, 4, 1, tzinfo=UTC)

    def __call__(self):
        return self.now

    def advance(self, **amount):
        self.now += timedelta(**amount)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def ledger(db, clock):
    with closing(Ledger.open(db, Settings(), clock=clock)) as opened:
        yield opened


@pytest.fixture
def operator(ledger):
    return client_on(ledger)
