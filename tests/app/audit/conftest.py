import pytest

from tests.app.audit.histories import Stage, tour


@pytest.fixture
def stage(db):
    with Stage(db) as empty:
        yield empty


@pytest.fixture(scope="session")
def toured(new_db):
    """Shared, so only for reading. It has signed a checkpoint of its whole log."""
    with Stage(new_db()) as stage:
        tour(stage)
        stage.ledger.signer.checkpoint()
        yield stage


@pytest.fixture(scope="session")
def toured_file(tmp_path_factory):
    """The same on SQLite alone, for tests of files, which do not depend on the database."""
    with Stage(str(tmp_path_factory.mktemp("toured") / "ledger.db")) as stage:
        tour(stage)
        yield stage
