"""The pytest fixture `kledger`. Nothing more is imported or started until a test uses it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from kledger.checker import Checker
    from kledger.pytest_fixture import KernelAssertions

_TABLE = "kledger_table"
"""The attribute of a test's report that holds its results, by which they cross pytest-xdist."""
_RESULTS = pytest.StashKey["KernelAssertions"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add `--kledger-device`."""
    text = "where the kledger fixture measures: auto, cpu, cuda or cuda:N"
    parser.getgroup("kledger").addoption("--kledger-device", default="auto", help=text)


@pytest.fixture(scope="session")
def kledger_checker(pytestconfig: pytest.Config) -> Iterator["Checker"]:
    """The Checker behind the kledger fixture. Override it to give that other options."""
    from kledger import Checker, Refusal

    try:
        checker = Checker(pytestconfig.getoption("kledger_device"))
    except Refusal as refusal:
        raise pytest.fail.Exception(str(refusal), pytrace=False) from None
    with checker:
        yield checker


@pytest.fixture
def kledger(kledger_checker: "Checker", request: pytest.FixtureRequest) -> "KernelAssertions":
    """Checks kernels, with assert_matches, assert_not_slower and measure."""
    from kledger.pytest_fixture import KernelAssertions

    found = request.node.stash[_RESULTS] = KernelAssertions(kledger_checker, request.path.parent)
    return found


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Any:
    """Put a test's results into its report."""
    report = yield
    if report.when == "call" and (used := item.stash.get(_RESULTS, None)):
        setattr(report, _TABLE, used.table())
    return report


def pytest_terminal_summary(terminalreporter: Any) -> None:
    """End the run with one table of all that was measured."""
    reports = (report for group in terminalreporter.stats.values() for report in group)
    tables = {one.nodeid: getattr(one, _TABLE) for one in reports if getattr(one, _TABLE, [])[1:]}
    if tables:
        from kledger.workflows.point_results import lines_of

        header = ["Test", *next(iter(tables.values()))[0]]
        rows = [[test, *row] for test, table in sorted(tables.items()) for row in table[1:]]
        terminalreporter.section("kledger")
        for line in lines_of([header, *rows]):
            terminalreporter.line(line)
