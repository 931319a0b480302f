"""A chunked loss with its own backward pass, as a training library has: measured and gated."""

import json

import pytest

from kledger_domain.evidence.memory import peak_in
from tests.e2e.libraries import bundles_in, library
from tests.gpu_agent.modules import brief_measurements

__all__ = ["brief_measurements", "library"]

SWEEP = """
import torch

AXES = {"train": [True, False]}


def get_inputs(train):
    return {
        "target": torch.randint(256, (64,)),
        "x": torch.randn(64, 8, requires_grad=train),
        "weight": torch.randn(256, 8, requires_grad=train) / 4,
    }


def reference(x, weight, *, target):
    return torch.nn.functional.cross_entropy(x @ weight.T, target, reduction="sum")
"""
LOSS = """
import torch

ROWS = 16


class Chunked(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, target):
        loss, dx, dw = 0, [], torch.zeros_like(weight)
        for rows, labels in zip(x.split(ROWS), target.split(ROWS)):
            logs, picked = (rows @ weight.T).log_softmax(1), (range(len(rows)), labels)
            loss = loss - logs[picked].sum()
            logs.exp_()[picked] -= 1
            dx.append(logs @ weight)
            dw.addmm_(logs.T, rows)
        ctx.save_for_backward(torch.cat(dx), dw)
        return loss

    @staticmethod
    def backward(ctx, g):
        dx, dw = ctx.saved_tensors
        return dx * g, dw * g, None


def loss(*, target, weight, x):
    return Chunked.apply(x, weight, target)
"""
RETURN = "return dx * g, dw * g, None"
MEASURE = "measure bench_loss.py --candidate mylib/loss.py:loss --device cpu --processes 1"
GATE = f"{MEASURE} --against HEAD --budget 0.001 --json"


@pytest.fixture
def training(library, monkeypatch):
    monkeypatch.setattr("kledger_agent.measuring.timing.gate._PAIR_SECONDS", 0)
    library.commit("Add a loss", {"bench_loss.py": SWEEP, "mylib/loss.py": LOSS})
    return library


def test_gate_checks_gradients_by_default_and_fails_a_version_that_needs_more_memory(training):
    training.write({"mylib/loss.py": LOSS.replace("ROWS = 16", "ROWS = 64")})
    done = training.run(f"{GATE} --axis train=True --fail-if-larger 5%")
    (point,) = json.loads(done.stdout)["points"]
    assert (done.returncode, point["pass"], point["larger"]) == (1, "full", True), done.stderr
    assert point["newPeakBytes"] > 2 * 64 * 256 * 4 > 2 * point["oldPeakBytes"]

    training.write({"mylib/loss.py": LOSS.replace(RETURN, "raise NotImplementedError")})
    done = training.run(f"{GATE} --axis train=True")
    (point,) = json.loads(done.stdout)["points"]
    assert (done.returncode, point["answer"]) == (1, "FAILED")
    assert "raised NotImplementedError" in point["cause"]


@pytest.mark.slow
def test_gate_times_each_point_in_its_own_pass_and_equal_code_has_equal_peaks(training):
    done = training.run(f"{GATE} --fail-if-larger 0%")
    points = json.loads(done.stdout)["points"]
    assert (done.returncode, [point["pass"] for point in points]) == (0, ["full", "forward"])
    assert all(point["oldPeakBytes"] == point["newPeakBytes"] > 0 for point in points)
    training.write({"mylib/loss.py": LOSS.replace("ROWS = 16", "ROWS = 64")})
    done = training.run(f"{GATE.removesuffix('--json')} --axis train=True --pass backward")
    assert done.returncode == 0
    assert all(said in done.stdout for said in (", larger", "It timed the backward pass alone."))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("return dx * g, dw, None", "The gradient of input 3 (weight) at ["),
        ("return None, dw * g, None", "gives no gradient for input 2 (x);"),
        ("dx = dx.clone(); dx[-1] = 0; " + RETURN, "The gradient of input 2 (x) at [63, "),
        ("return dx * g, dw * g * (g != 1), None", "on the unit_upstream inputs"),
    ],
)
def test_fault_in_the_backward_pass_is_caught_and_can_be_repeated(training, fault, said):
    training.write({"mylib/loss.py": LOSS.replace(RETURN, fault)})
    done = training.run(f"{MEASURE} --axis train=True")
    assert (done.returncode, said in done.stdout) == (1, True), done.stdout
    assert " --pass full " in done.stdout


@pytest.mark.slow
def test_backward_pass_is_recorded_with_its_peak_and_rerun_as_it_was(training):
    done = training.run(f"{MEASURE} --axis train=True --pass backward --submit --approve --json")
    reference, ours = bundles_in(done)
    peaks = [peak_in(bundle["run"]["spec"]["measurements"]) for bundle in (reference, ours)]
    assert peaks[0] > 3 * peaks[1] > 0
    assert set(ours["workload"]["spec"]["tensors"]) == {"x", "weight", "target"}
    claim = ours["run"]["metadata"]["name"]
    assert training.run(f"rerun {claim} --local --device cpu").returncode == 0
    assert "1 rerun" in training.run("log verify").stdout
    again = bundles_in(training.run(f"measure --run {claim} --device cpu --processes 1 --json"))
    assert again[1]["protocol"] == ours["protocol"]
    assert ours["protocol"]["metadata"]["title"].endswith("backward pass")


@pytest.mark.slow
def test_function_without_gradients_is_measured_forward_whatever_its_inputs_require(training):
    sweep = SWEEP.replace('reduction="sum")', 'reduction="sum").detach()')
    training.write({"bench_loss.py": sweep})
    done = training.run("measure bench_loss.py --device cpu --processes 1")
    assert (done.returncode, "Peak memory" in done.stdout, "pass" in done.stdout) == (
        0,
        True,
        False,
    )
