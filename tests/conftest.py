import gc
import itertools
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests import postgres
from tests.databases import temporary_folder

pytest.register_assert_rewrite("tests.gpu_agent.known_cheats")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "[postgresql" in item.name and item.get_closest_marker("sqlite_in_ci"):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """Spare the collector the libraries' objects, which live to the end."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def own_environment(tmp_path_factory):
    """No test reaches the ledger, settings, keys or builds of whoever runs it."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("KLEDGER_")]:
            patch.delenv(name)
        patch.setenv("XDG_STATE_HOME", str(state := tmp_path_factory.mktemp("state")))
        if "PLAYWRIGHT_BROWSERS_PATH" not in os.environ:
            caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
            patch.setenv("PLAYWRIGHT_BROWSERS_PATH", f"{caches}/ms-playwright")
        # All of a session's workers share their builds, and the controls that this host passed.
        base = tmp_path_factory.getbasetemp()
        session = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
        patch.setenv("XDG_CACHE_HOME", str(session / "cache"))
        (session / "controls").mkdir(exist_ok=True)
        (state / "kledger").mkdir(mode=0o700)
        (state / "kledger" / "controls").symlink_to(session / "controls")
        yield


@pytest.fixture(scope="session")
def cluster():
    if postgres.programs() is None:
        if os.environ.get("CI"):
            pytest.fail("CI needs PostgreSQL")
        pytest.skip("PostgreSQL is not installed")
    with postgres.cluster() as running:
        yield running


@pytest.fixture(scope="session")
def new_sqlite():
    """Makes the path of a new SQLite ledger."""
    numbers = itertools.count()
    with temporary_folder() as folder:
        yield lambda: f"{folder}/{next(numbers)}.db"


@pytest.fixture(scope="session", params=["sqlite", "postgresql"])
def new_db(request, new_sqlite):
    """Makes what `--db` takes, for a new ledger. A test that uses it runs on both databases."""
    if request.param == "postgresql":
        return request.getfixturevalue("cluster").new_database
    return new_sqlite


@pytest.fixture
def db(new_db):
    return new_db()
