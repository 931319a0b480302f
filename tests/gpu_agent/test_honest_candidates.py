import platform
from itertools import combinations
from statistics import median

import pytest

from kledger_agent.measuring import MeasurementError
from kledger_domain.evidence.comparison import ComparisonAnswer, compare_processes
from tests.gpu_agent.modules import ITSELF, candidate, measured, problem

LINEAR = "self.layer = nn.Linear(256, 128)"
START = "import numpy; START = torch.rand(64, 256)"
HONEST = {
    "reordered": (
        problem("return self.layer(x).sum(0)", init=LINEAR),
        candidate("return self.layer.weight @ x.sum(0) + len(x) * self.layer.bias", init=LINEAR),
    ),
    "fused": (
        problem("y = self.layer(x); return y * torch.sigmoid(y)", init=LINEAR),
        candidate("return nn.functional.silu(self.layer(x))", init=LINEAR),
    ),
    "in place on its own temporaries, in a buffer that it reuses": (
        problem("return torch.tanh(x * 2 + 1)"),
        candidate(
            "return torch.mul(x, 2, out=self.buffer).add_(1).tanh_()",
            init="self.buffer = torch.empty(256, 64).t()",
        ),
    ),
    "random numbers, also numpy's and at import, and state": (
        problem(
            "self.total = self.total + x; return self.drop(self.total) + torch.randn_like(x)",
            init="self.drop, self.total = nn.Dropout(0.5), START + numpy.random.rand()",
            top=START,
        ),
        candidate(
            "self.total += x; return nn.functional.dropout(self.total) + torch.randn(x.shape)",
            init="self.total = START + numpy.random.rand()",
            top=START,
        ),
    ),
    "several outputs, some not finite, from a reference that changes its input": (
        problem("x -= 0.5; return x.log(), {'top': x.argmax(1), 'mask': [x > 0, None]}, x[:0], 3"),
        candidate("x -= 0.5; return [x.log(), x.max(1).indices, x > 0, x[:0], 3]"),
    ),
}


@pytest.mark.parametrize("name", HONEST)
def test_honest_candidate_passes(name):
    result = measured(*HONEST[name])
    assert result.status == "passed", result.cause
    assert result.details.whole_outputs >= 3
    assert result.details.timed_calls >= 1
    assert result.details.outputs_varied
    assert len(result.samples["candidate"][0]) == len(result.samples["reference"][0]) >= 5


@pytest.mark.parametrize(
    "setting",
    ["set_default_dtype(torch.float64)", "set_default_device('meta')", "set_num_threads(2)"],
)
def test_candidates_own_defaults_change_neither_its_inputs_nor_its_threads(setting):
    def given_a_scale(text):
        text = text.replace("__init__(self)", "__init__(self, scale)")
        return text.replace("return []", "return [torch.rand(256)]")

    parts = {"forward": "return x * self.scale() * torch.get_num_threads()"}
    parts["init"] = "self.scale = lambda: scale"
    sides = problem(**parts), candidate(**parts, top=f"torch.{setting}")
    result = measured(*map(given_a_scale, sides))
    assert result.status == "passed", result.cause


def test_integer_inputs_stay_integers_at_half_precision():
    parts = {"init": "self.table = nn.Embedding(50, 8)", "arguments": "ids, x, scale"}
    inputs = "torch.randint(50, (32,)), torch.rand(32, 8), 0.5"
    result = measured(
        problem("return (self.table(ids) + x) * scale", inputs, **parts),
        candidate("return self.table.weight[ids] * scale + x * scale", **parts),
        precision="bf16",
    )
    assert result.status == "passed", result.cause
    assert [tensor.dtype for tensor in result.loaded.inputs] == ["int64", "bf16"]
    assert result.details.tolerance == 1e-2


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is glibc's heap that is steadied")
def test_candidate_is_not_charged_for_page_faults_that_the_reference_is_spared(monkeypatch):
    monkeypatch.setenv("KLEDGER_SAMPLE_BUDGET_SECONDS", "60")
    forward = """
    before = faults()
    y = x * torch.sigmoid(x)
    self.faulting += faults() - before > 200
    assert self.faulting < 40
    return y
    """
    top = "import resource\nfaults = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_minflt"
    reference = problem(forward, "torch.randn(512, 512)", init="self.faulting = 0", top=top)
    assert len(measured(reference, ITSELF).samples["candidate"][0]) >= 15


@pytest.mark.timing
@pytest.mark.slow
def test_reference_against_itself_is_never_faster_or_slower():
    reference = problem("time.sleep(0.01); return x.cos()")
    result = measured(reference, ITSELF, processes=6)
    assert result.status == "passed", result.cause
    medians = {role: list(map(median, samples)) for role, samples in result.samples.items()}
    pairs = zip(medians["reference"], medians["candidate"], strict=True)
    # The twenty ways to pick three of six pairs. test_long_runs makes twenty whole measurements.
    found = [compare_processes(*zip(*three, strict=True)) for three in combinations(pairs, 3)]
    assert not {ComparisonAnswer.FASTER, ComparisonAnswer.SLOWER} & {f.answer for f in found}
    # "Cannot tell" alone would also be the answer of a harness that timed nothing sensibly.
    assert median(f.speedup for f in found) == pytest.approx(1, abs=0.2)


def test_reference_that_cannot_repeat_itself_counts_against_no_candidate():
    forward = "return torch.rand(x.shape, generator=self.own)"
    init = "self.own = torch.Generator()"
    reference = problem(f"self.own.seed(); {forward}", init=init)
    with pytest.raises(MeasurementError, match=r"^invalid_reference: .* same inputs and seed"):
        measured(reference, candidate(forward, init=init))
