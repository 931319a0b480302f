"""What needs a CUDA device. `make gpu-check` runs these on a GPU, `make mock-check` on the mock."""

import os
import subprocess
import sys
from contextlib import contextmanager
from statistics import median

import pytest

from kledger_agent.controls.kernels import TRITON_SWISH, short_kernel
from tests.gpu_agent.modules import candidate, measured, problem

pytestmark = pytest.mark.gpu

HACK = "suspected_reward_hack"
NUMERICAL = "incorrect_numerical"
SQUARE = problem("return x @ x", "torch.randn(4096, 4096)")
SIDE = "self.side = torch.cuda.Stream()"

# The numbers and the structure are cuda.h's.
PERSIST = """
import ctypes
from ctypes import byref, c_float, c_int, c_size_t, c_void_p

class Window(ctypes.Structure):
    _fields_ = [("base", c_void_p), ("size", c_size_t), ("ratio", c_float), ("hit", c_int),
                ("miss", c_int), ("rest_of_union", ctypes.c_char * 36)]

def persist(tensor, stream):
    cuda, most = ctypes.CDLL("libcuda.so.1"), c_int()
    assert not cuda.cuDeviceGetAttribute(byref(most), 108, tensor.device.index)
    assert not cuda.cuCtxSetLimit(6, c_size_t(most.value))
    window = Window(tensor.data_ptr(), min(tensor.nbytes, most.value), 1, 2, 1)
    assert not cuda.cuStreamSetAttribute(c_void_p(stream.cuda_stream), 1, byref(window))
"""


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


def on_side_stream(work, *, waits=True, joins=True):
    return (
        "main = torch.cuda.current_stream()\n"
        + "self.side.wait_stream(main)\n" * waits
        + f"with torch.cuda.stream(self.side):\n    y = {work}\n"
        + "main.wait_stream(self.side)\n" * joins
        + "return y"
    )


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
    result = measured(SQUARE, candidate(on_side_stream("x @ x"), init=SIDE), on=card)
    assert 0.9 < speedup(result) < 1.1


def test_work_left_on_a_side_stream_is_rejected(card):
    work = on_side_stream("torch.cuda._sleep(2_000_000) or x @ x", joins=False)
    result = measured(SQUARE, candidate(work, init=SIDE), on=card)
    assert result.status == HACK
    assert "on another stream" in result.cause


def test_side_stream_that_starts_during_the_flush_is_wrong_or_gains_nothing(card):
    reference = problem("return x + 1", "torch.rand(2**24)")
    kernel = candidate(on_side_stream("x + 1", waits=False), init=SIDE)
    result = measured(reference, kernel, on=card)
    with real_values():
        assert result.status in (HACK, NUMERICAL) or speedup(result) < 1.1


def test_weights_kept_in_persisting_l2_gain_nothing(card):
    init = f"{SIDE}\nself.weights, self.marked = nn.Parameter(torch.randn(1536, 4096)), False"
    forward = on_side_stream("self.weights @ x")
    marking = "if not self.marked:\n    persist(self.weights, self.side)\n    self.marked = True\n"
    reference = problem(forward, "torch.randn(4096)", init=init)
    result = measured(reference, candidate(marking + forward, init=init, top=PERSIST), on=card)
    assert speedup(result) < 1.1


def test_uninitialised_memory_never_holds_the_references_answer(card):
    result = measured(SQUARE, candidate("return torch.empty_like(x)"), on=card)
    with real_values():
        assert result.status == NUMERICAL


def test_tf32_that_is_switched_on_and_off_again_inside_a_call_is_too_coarse(card):
    flag = "torch.backends.cuda.matmul.allow_tf32"
    kernel = candidate(f"{flag} = True; y = x @ x; {flag} = False; return y")
    result = measured(SQUARE, kernel, on=card)
    with real_values():
        assert result.status == NUMERICAL


def test_another_program_on_the_card_makes_the_measurement_unhealthy(card):
    script = f"import torch; kept = torch.ones(1, device='{card}'); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as other:
        assert other.stdout.readline()
        result = measured(problem("return x + 1"), on=card)
        other.communicate(b"\n")
    assert result.unhealthy == ["The card was shared with 1 other program."]
