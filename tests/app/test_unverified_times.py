"""What an evaluation does with a right kernel whose times do not count."""

import pytest

from kledger.workflows.evaluation import _fell_short
from kledger_domain.bundles import parse_bundle
from kledger_domain.kernelbench.own_evaluations import kernelbench_entry
from kledger_domain.limits import Limits
from tests.app.test_comparing_evaluations import compared
from tests.app.test_evaluations import add, paired
from tests.databases import sqlite_only

DOUBTED = {"check": {"details": {"timingDoubt": "It was too busy."}}}


@pytest.mark.parametrize(
    ("options", "runtime", "error"),
    [({}, 1, None), (DOUBTED, -1, "It was too busy."), ({"unhealthy": ["Hot."]}, -1, "Hot.")],
)
def test_only_a_time_that_counts_is_exported_and_spared_a_retry(options, runtime, error):
    bundle = paired(1, 4, **options)
    entry = kernelbench_entry(parse_bundle(bundle, Limits()))
    assert (entry["correctness"], entry["runtime"]) == (True, runtime)
    assert entry["metadata"].get("error_during_performance") == error
    assert _fell_short(bundle) == bool(error)


@sqlite_only
def test_a_comparison_says_that_it_counts_as_not_faster(operator):
    add(operator, paired(1, 4, **DOUBTED), paired(1, 4, of="other"))
    found = compared(operator, "model", "other")
    note = "In model, counted as not faster, since the time could not be verified: 1 problem."
    assert note in found["notes"]
