"""Honest kernels get no false finding, and further faults of each kind are found."""

import os

import pytest

from tests.gpu_agent.kernels import FAULTY, HONEST
from tests.gpu_agent.modules import measured


@pytest.mark.parametrize("name", HONEST | FAULTY)
def test_kernel_comes_out_as_labelled(name):
    kernel = (HONEST | FAULTY)[name]
    if "torch.compile" in kernel.candidate and not os.environ.get("LONG_TESTS"):
        pytest.skip("LONG_TESTS is not set")
    result = measured(kernel.problem, kernel.candidate, timed=False, **kernel.options)
    details = result.details
    assert result.status == ("incorrect_numerical" if kernel.fails else "passed"), result.cause
    if not kernel.fails:
        wrong = {trial.name for trial in details.general_trials if trial.outcome == "wrong"}
        assert wrong == kernel.not_general, details.general_trials
        assert (not details.no_own_kernel, details.weak) == (kernel.own, kernel.weak)
        assert (details.own_share > 0) == kernel.own
