import pytest

from tests.app.importers.checkouts import make_checkout


@pytest.fixture
def checkout(tmp_path):
    return make_checkout(tmp_path / "my checkout é")
