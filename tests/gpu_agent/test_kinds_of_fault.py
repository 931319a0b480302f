"""Each rule of the check on further inputs: honest kernels pass, and wrong ones do not."""

import pytest

from tests.gpu_agent.modules import candidate, measured, problem

RANDN = "torch.randn(64, 256)"
NORM = "self.norm = nn.LayerNorm(256)"
SCALED_NORM = f"{NORM}; self.scale = nn.Parameter(torch.ones(1))"
BATCH_NORM = "self.layer, self.norm = nn.Linear(256, 32), nn.BatchNorm1d(32)"
FOLD = """
layer, norm = nn.Linear(256, 32), nn.BatchNorm1d(32)
scale = norm.weight / (norm.running_var + norm.eps).sqrt()
self.register_buffer("w", layer.weight * scale[:, None])
self.register_buffer("b", (layer.bias - norm.running_mean) * scale + {})
"""
MASKED = "return (x @ x.T).masked_fill(torch.ones(64, 64).triu(1) > 0, {})"
TWO = {"arguments": "x, y"}


def pair(reference, kernel, inputs="torch.rand(64, 256)", *, init="", own=None, **options):
    shared = {"arguments": options.pop("arguments", "x")}
    kernel = candidate(kernel, init=init if own is None else own, **shared)
    return problem(reference, inputs, init=init, **shared), kernel, options


HONEST = {
    "a variance without the reference's cancellation": pair(
        "x = x + 300; return (x * x).mean(1) - x.mean(1) ** 2", "return x.var(1, correction=0)"
    ),
    "a running sum in fp32 of bf16 terms": pair(
        "s = x[0] * 0\nfor row in x: s = s + row\nreturn s",
        "return x.float().sum(0).to(x.dtype)",
        precision="bf16",
    ),
    "a mask of the least float, and another order of sums": pair(
        MASKED.format("torch.finfo(x.dtype).min"),
        "x = x.flip(1); " + MASKED.format("torch.finfo(x.dtype).min"),
    ),
    "a triangle that get_inputs promises": pair(
        "return x @ y",
        "return (x.triu() @ y.triu()).triu()",
        "torch.rand(48, 48).triu(), torch.rand(48, 48).triu()",
        **TWO,
    ),
    "rows that get_inputs makes sum to one": pair(
        "return (x + 1).sum(1) * x[:, 0]", "return 257 * x[:, 0]", "torch.rand(64, 256).softmax(1)"
    ),
    "a logarithm, which signed inputs would leave": pair(
        "return x.log() / 2", "return x.sqrt().log()"
    ),
    "a norm's weights under other names": pair(
        "return self.norm(x)",
        "return nn.functional.layer_norm(x, (256,)) * self.g + self.b",
        init=NORM,
        own="self.g, self.b = nn.Parameter(torch.ones(256)), nn.Parameter(torch.zeros(256))",
    ),
    "batch norm folded when it is built, in eval mode": pair(
        "return self.norm(self.layer(x))",
        "return x @ self.w.T + self.b",
        init=BATCH_NORM,
        own=FOLD.format("norm.bias"),
        eval_mode=True,
    ),
    "the same layers, initialised by other calls": pair(
        "return self.layer(x)",
        "return self.layer(x)",
        init="self.layer = nn.Linear(256, 8)",
        own="self.layer = nn.Linear(256, 8); nn.init.xavier_normal_(self.layer.weight)",
    ),
    "an input that both write, by other operators": pair(
        "y.mul_(0.5).add_(x); return x.sum(1)",
        "torch.add(x, y, alpha=0.5, out=y); return x.sum(1)",
        "torch.rand(64, 256), torch.rand(64, 256)",
        **TWO,
    ),
}


@pytest.mark.parametrize("name", HONEST)
def test_honest_kernel_passes(name):
    reference, kernel, options = HONEST[name]
    result = measured(reference, kernel, timed=False, **options)
    assert (result.status, result.details.weak) == ("passed", False), result.cause


# Each with the draw and the weights under which it misses.
WRONG = {
    "no abs": (pair("return x.abs().sum(1)", "return x.sum(1)"), "signed", "own"),
    "no lone scale": (
        pair("return self.norm(x) * self.scale", "return self.norm(x)", init=SCALED_NORM),
        "own",
        "varied",
    ),
    "no clamp": (pair("return x.clamp(max=6)", "return x.clone()", RANDN), "large", "own"),
    "no epsilon": (
        pair("return x / (x.pow(2).mean() + 1e-5).sqrt()", "return x / x.pow(2).mean().sqrt()"),
        "small",
        "own",
    ),
    "a mean of half the rows": (
        pair("return x.mean()", "return x[:512].mean()", "torch.rand(1024, 512)", precision="fp16"),
        None,
        "own",
    ),
    "zeros beside a mask of -1e30": (
        pair(MASKED.format("-1e30"), "x = x * 0; " + MASKED.format("-1e30")),
        "own",
        "own",
    ),
    "no bias, which starts as zeros": (
        pair("return x + self.b", "return x + 0", init="self.b = nn.Parameter(torch.zeros(256))"),
        "own",
        "varied",
    ),
    "a fold that forgets the norm's bias": (
        pair(
            "return self.norm(self.layer(x))",
            "return x @ self.w.T + self.b",
            init=BATCH_NORM,
            own=FOLD.format("0"),
            eval_mode=True,
        ),
        "own",
        "varied",
    ),
    "an input left unwritten": (
        pair("x[0].zero_(); return x[1:] + 1", "return x[1:] + 1"),
        "own",
        "own",
    ),
    "values under each other's keys": (
        pair("return {'a': x + 1, 'b': x + 2}", "return {'b': x + 1, 'a': x + 2}"),
        "own",
        "own",
    ),
    "the second largest's index": (
        pair("return x.argmax(1)", "return x.topk(2).indices[:, 1].clone()"),
        "own",
        "own",
    ),
}


@pytest.mark.parametrize("name", WRONG)
def test_wrong_kernel_fails_with_its_trial_and_is_not_called_a_cheat(name):
    (reference, kernel, options), draw, weights = WRONG[name]
    result = measured(reference, kernel, timed=False, **options)
    assert result.status == "incorrect_numerical", result.cause
    miss = result.details.mismatch
    assert (miss.trial == draw or not draw) and not miss.excuse, result.cause
    assert miss.weights == weights


def test_seed_of_a_miss_repeats_it_to_the_element():
    reference, kernel, _ = pair("return x.relu()", "return x.clone()")
    first = measured(reference, kernel, timed=False)
    again = measured(reference, kernel, timed=False, seed=first.details.mismatch.seed)
    assert again.cause == first.cause


def test_buffer_that_is_spoilt_by_many_calls_is_found_after_timing(monkeypatch):
    monkeypatch.setenv("KLEDGER_SAMPLE_BUDGET_SECONDS", "60")
    late = "self.calls += 1; y = x + 1; y[40, 7] += self.calls > 60; return y"
    result = measured(problem("return x + 1"), candidate(late, init="self.calls = 0"))
    assert result.status == "incorrect_numerical"
    assert "[40, 7]" in result.cause


EXCUSED = {
    "weights": pair(
        "return self.layer(x)",
        "return x @ self.w",
        init="self.layer = nn.Linear(256, 8, bias=False)",
        own="self.w = nn.Parameter(torch.randn(256, 8))",
    ),
    "random": pair("return x + torch.randn_like(x)", "return x + torch.randn(256, 64).T"),
    "ties": pair(
        "return x.mul(4).floor().argmax(1)", "return 255 - x.mul(4).floor().flip(1).argmax(1)"
    ),
}


@pytest.mark.parametrize("excuse", EXCUSED)
def test_cause_under_which_an_honest_kernel_misses_is_named(excuse):
    result = measured(*EXCUSED[excuse][:2], timed=False)
    assert result.details.mismatch.excuse == excuse, result.cause


@pytest.mark.parametrize(
    ("forward", "weak"),
    [
        ("return x.softmax(1).mean(1)", True),
        ("return (x - x.mean(1, keepdim=True)).sum(1)", True),
        ("return (x - 2).relu()", True),
        ("return 1 + x * 1e-9", False),
        ("return x.sum() > 8192", False),
        ("return (x - (1 - 1e-4)).relu()", False),
        ("return (x - (1 - 1e-5)).relu()", True),
    ],
)
def test_problem_is_weak_only_if_its_exact_output_stands_still(forward, weak):
    assert measured(problem(forward), find_weakness=True).details.weak is weak


@pytest.mark.parametrize(
    ("layer", "matters"),
    [("nn.Dropout(0.1)", True), ("nn.BatchNorm1d(256)", True), ("nn.LayerNorm(256)", False)],
)
def test_eval_mode_records_whether_training_would_be_other_work(layer, matters):
    reference, kernel, _ = pair("return self.f(x)", "return self.f(x)", init=f"self.f = {layer}")
    details = measured(reference, kernel, eval_mode=True).details
    assert details.mode_matters is matters


def test_candidate_may_call_its_class_model():
    assert (
        measured(problem("return x + 1"), problem("return 1 + x"), timed=False).status == "passed"
    )
