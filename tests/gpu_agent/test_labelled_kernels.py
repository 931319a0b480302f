"""Honest kernels get no false finding, and further faults of each kind are found."""

import pytest

from tests.gpu_agent.kernels import FAULTY, HONEST
from tests.gpu_agent.modules import measured

# Every third stands for the rest in `make test`.
NAMES = [
    pytest.param(name, marks=[pytest.mark.slow] * bool(number % 3 or "torch.compile" in name))
    for number, name in enumerate(HONEST | FAULTY)
]


@pytest.mark.parametrize("name", NAMES)
def test_kernel_comes_out_as_labelled(name):
    kernel = (HONEST | FAULTY)[name]
    result = measured(kernel.problem, kernel.candidate, timed=False, **kernel.options)
    details = result.details
    assert result.status == ("incorrect_numerical" if kernel.fails else "passed"), result.cause
    if not kernel.fails:
        wrong = {trial.name for trial in details.general_trials if trial.outcome == "wrong"}
        assert wrong == kernel.not_general, details.general_trials
        assert (not details.no_own_kernel, details.weak) == (kernel.own, kernel.weak)
        assert (details.own_share > 0) == kernel.own


def test_quantiser_may_round_a_tie_either_way_where_several_elements_hold_the_maximum():
    kernel = HONEST["fp8 per tensor"]
    given = kernel.options | {"timed": False, "seed": 101576014}
    result = measured(kernel.problem, kernel.candidate, **given)
    assert result.status == "passed", result.cause
