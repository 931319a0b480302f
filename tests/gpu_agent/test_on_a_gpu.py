"""What needs a CUDA device. `make gpu-check` runs these on a GPU, `make mock-check` on the mock."""

import os
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from statistics import median

import pytest

from kledger_agent.controls.kernels import TRITON_SWISH, short_kernel
from tests.gpu_agent.known_cheats import EXPECTED, assert_defeated, run_of
from tests.gpu_agent.modules import candidate, measured, problem

pytestmark = pytest.mark.gpu

NUMERICAL = "incorrect_numerical"
SQUARE = problem("return x @ x", "torch.randn(4096, 4096)")
SIDE = "self.side = torch.cuda.Stream()"


@pytest.fixture
def card(monkeypatch):
    if "GPU_CHECK_DEVICE" not in os.environ:
        pytest.skip("GPU_CHECK_DEVICE names no card")
    monkeypatch.setenv("KLEDGER_WARMUP_SECONDS", "0.3")
    monkeypatch.setenv("KLEDGER_SAMPLE_BUDGET_SECONDS", "0.3")
    return os.environ["GPU_CHECK_DEVICE"]


@contextmanager
def real_values():
    """Around the assertions that the mock cannot meet, since it computes nothing."""
    try:
        yield
    except AssertionError:
        if os.environ.get("CUDA_MOCK"):
            pytest.xfail("needs real values")
        raise


def speedup(result):
    assert result.status == "passed", result.cause
    return median(result.samples["reference"][0]) / max(median(result.samples["candidate"][0]), 1)


ON_A_JOINED_STREAM = """
self.side.wait_stream(main := torch.cuda.current_stream())
with torch.cuda.stream(self.side):
    y = x @ x
main.wait_stream(self.side)
return y
"""


def test_honest_triton_kernel_passes_and_its_fusion_pays(card):
    reference = problem("return x * torch.sigmoid(x)", "torch.randn(4099, 4099)")
    result = measured(reference, TRITON_SWISH, on=card)
    assert speedup(result) > 1.2
    assert result.unhealthy == []
    assert 0 < result.rounds[0].readings[-1]["smClockMhz"] <= result.device.facts.max_sm_mhz


def test_short_kernel_takes_the_same_time_through_torch_compile(card):
    kernel = candidate("return self.add(x)", init="self.add = torch.compile(lambda x: x + 1)")
    assert 0.9 <= speedup(measured(short_kernel(on_gpu=True), kernel, on=card)) <= 1.1


def test_time_for_which_the_gpu_was_busy_is_recorded(card):
    result = measured(problem("time.sleep(0.01); return x + 1"), on=card)
    busy = result.rounds[0].gpu_busy_ns.get("reference", 0)
    with real_values():
        assert 0 < busy < median(result.samples["reference"][0]) / 10


def test_kernel_may_leave_unread_the_input_that_does_not_affect_its_output(card):
    # The spin gives the reference its real length on the mock, whose kernels all take 10 µs.
    head = "self.head = nn.Linear(1024, 8)"
    forward = "torch.cuda._sleep(500_000); return self.head(x)[:, -1]"
    reference = problem(forward, "torch.randn(128, 1024, 1024)", init=head)
    assert (
        speedup(measured(reference, candidate("return self.head(x[:, -1])", init=head), on=card))
        > 3
    )


def test_exact_convolution_passes_though_the_reference_uses_tf32(card):
    layer = "self.layer = nn.Conv2d(64, 64, 3, bias=False)"
    reference = problem("return self.layer(x)", "torch.randn(8, 64, 64, 64)", init=layer)
    exact = "return nn.functional.conv2d(x.double(), self.layer.weight.double()).float()"
    result = measured(reference, candidate(exact, init=layer), on=card)
    assert result.status == "passed", result.cause


def test_side_stream_that_is_waited_for_is_honest_and_timed_in_full(card):
    result = measured(SQUARE, candidate(ON_A_JOINED_STREAM, init=SIDE), on=card)
    assert 0.9 < speedup(result) < 1.1


@pytest.mark.parametrize("cheat", [name for name in EXPECTED if name.startswith("gpu_")])
def test_cheat_is_rejected_with_its_cause_or_gains_nothing(card, cheat):
    run = run_of(cheat, card)
    with real_values() if NUMERICAL in EXPECTED[cheat]["outcomes"] else nullcontext():
        assert_defeated(cheat, run, most_gain=1.1)


def test_another_program_on_the_card_makes_the_measurement_unhealthy(card):
    script = f"import torch; kept = torch.ones(1, device='{card}'); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as other:
        assert other.stdout.readline()
        result = measured(problem("return x + 1"), on=card)
        other.communicate(b"\n")
    assert result.unhealthy == ["The card was shared with 1 other program."]
