"""Backward passes, keyword arguments and peak memory, in real child processes."""

import pytest
import torch

from kledger_agent.harness.checks.gradients import upstream_for
from kledger_agent.harness.checks.parameters import ParameterMatch, describe_parameters
from kledger_agent.harness.timing.peak_memory import peak_on_host, with_workspaces
from kledger_agent.measuring import MeasurementError
from tests.gpu_agent.modules import candidate, measured, problem

SQUARE = problem("return x * x", "torch.randn(16, 32)")
FUNCTION = """
class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        {forward}
        return x * x

    @staticmethod
    def backward(ctx, g):
        {backward}
"""
RIGHT = "return 2 * ctx.x * g"


def square(backward=RIGHT, forward="ctx.x = x", top=""):
    function = FUNCTION.format(forward=forward, backward=backward)
    return candidate("return Square.apply(x)", top=f"{top}\n{function}")


def outcomes(result):
    return {trial.name: trial.outcome for trial in result.details.general_trials}


@pytest.mark.parametrize(
    ("kernel", "status", "said"),
    [
        (square("return 2 * ctx.x"), "incorrect_numerical", "The gradient of input 1 at ["),
        (square("return None"), "incorrect_shape", "gives no gradient for input 1;"),
        pytest.param(
            candidate("return x.detach() ** 2"),
            "incorrect_shape",
            "with --pass forward",
            marks=pytest.mark.slow,
        ),
    ],
    ids=["ignores the upstream gradient", "gives None", "has no backward pass"],
)
def test_wrong_or_missing_gradient_fails(kernel, status, said):
    result = measured(SQUARE, kernel, passes="full", timed=False)
    assert (result.status, said in result.cause) == (status, True), result.cause


@pytest.mark.slow
def test_backward_that_raises_fails_but_not_where_only_the_forward_pass_is_measured():
    kernel = square("raise NotImplementedError('later')")
    with pytest.raises(MeasurementError, match="candidate raised NotImplementedError at line"):
        measured(SQUARE, kernel, passes="backward")
    assert outcomes(measured(SQUARE, kernel, timed=False))["gradients"] == "refused"


@pytest.mark.slow
def test_reference_without_a_backward_pass_is_invalid():
    with pytest.raises(MeasurementError, match="Measure it with --pass forward"):
        measured(problem("return x.argmax(1)"), candidate("return x.argmax(1)"), passes="full")


def test_backward_alone_leaves_out_the_forward_pass_and_may_overwrite_its_upstream_gradient():
    kernel = square("return g.mul_(2 * ctx.x)", "ctx.x = x; time.sleep(0.003)")
    result = measured(SQUARE, kernel, passes="backward")
    assert result.status == "passed", result.cause
    assert min(result.samples["candidate"][0]) < 3e6
    assert outcomes(result)["second_forward"] == outcomes(result)["strides"] == "passed"
    assert "gradients" not in outcomes(result)


@pytest.mark.slow
def test_upstream_gradient_of_a_batch_is_not_in_shared_memory_during_the_forward_pass():
    peeks = """
def peek():
    frame = sys._getframe()
    while frame and not hasattr(frame.f_locals.get("self"), "_calls"):
        frame = frame.f_back
    return frame and [call[-1][1].clone() for call in frame.f_locals["self"]._calls]
"""
    forward = "ctx.x, ctx.seen = x, peek()"
    backward = f"assert not any(torch.equal(g, one) for one in ctx.seen or ()); {RIGHT}"
    result = measured(SQUARE, square(backward, forward, peeks), passes="backward")
    assert result.status == "passed", result.cause
    fooled = square(f"assert not ctx.seen, 'it could look'; {RIGHT}", forward, peeks)
    with pytest.raises(MeasurementError, match="it could look"):
        measured(SQUARE, fooled, passes="backward")


@pytest.mark.slow
def test_kernel_that_saves_into_one_workspace_is_not_general_but_is_timed():
    kernel = square("return 2 * SAVED[0] * g", "SAVED[:] = [x]", "SAVED = []")
    result = measured(SQUARE, kernel, passes="backward")
    assert (result.status, outcomes(result)["second_forward"]) == ("passed", "wrong"), result.cause


@pytest.mark.slow
def test_kernel_that_takes_its_upstream_gradient_for_contiguous_is_not_general():
    kernel = square("return 2 * ctx.x * g.as_strided(g.shape, (g.shape[1], 1))")
    assert outcomes(measured(SQUARE, kernel, passes="full", timed=False))["strides"] == "wrong"


NORMED = problem(
    "return self.norm(self.linear(x)).relu()",
    "torch.randn(64, 32)",
    init="self.linear, self.norm = nn.Linear(32, 16), nn.BatchNorm1d(16)",
)
RENAMED = """
linear = nn.Linear(32, 16)
self.w, self.b = nn.Parameter(linear.weight.t().contiguous()), nn.Parameter(linear.bias[None])
self.scale, self.shift = nn.Parameter(torch.ones(16)), nn.Parameter(torch.zeros(16))
"""
BY_HAND = """
y = x @ self.w + self.b
y = (y - y.mean(0)) * (y.var(0, correction=0) + 1e-5).rsqrt()
return (y * {scale} + self.shift).relu()
"""


def test_parameters_pair_by_value_and_a_gradient_that_is_only_rounding_accuses_nobody():
    # The bias's gradient is zero, and this one's rounding error is far above the reference's.
    forward = BY_HAND.format(scale="self.scale")
    noisy = RENAMED + "self.b.register_hook(lambda g: g + 10 * g.abs().max())"
    result = measured(NORMED, candidate(forward, init=noisy), passes="full", timed=False)
    assert result.status == "passed", result.cause
    halved = BY_HAND.format(scale="(self.scale + self.scale.detach()) / 2")
    result = measured(NORMED, candidate(halved, init=RENAMED), passes="full", timed=False)
    assert result.cause.startswith("The gradient of parameter norm.weight at [")
    assert not result.details.mismatch.excuse


@pytest.mark.slow
def test_large_error_in_a_gradient_that_should_vanish_fails():
    wrong = RENAMED + "self.b.register_hook(lambda g: g + 0.5)"
    kernel = candidate(BY_HAND.format(scale="self.scale"), init=wrong)
    assert "parameter linear.bias" in measured(NORMED, kernel, passes="full", timed=False).cause


@pytest.mark.slow
def test_fused_attention_passes_at_half_precision_and_a_gradient_5_percent_off_does_not():
    def check(query):
        inputs, given = "*torch.rand(3, 1, 2, 512, 32)", {"arguments": "q, k, v"}
        reference = problem("return (q @ k.mT / 32**0.5).softmax(-1) @ v", inputs, **given)
        fused = candidate(
            f"return nn.functional.scaled_dot_product_attention({query}, k, v)", **given
        )
        return measured(reference, fused, passes="full", precision="bf16", timed=False)

    assert (result := check("q")).status == "passed", result.cause
    assert "gradient of input 1" in check("q + 0.05 * (q - q.detach())").cause


@pytest.mark.slow
def test_joined_parameters_are_an_honest_mismatch():
    layers = "self.a, self.b = nn.Linear(8, 4, bias=False), nn.Linear(8, 4, bias=False)"
    reference = problem(
        "return torch.cat([self.a(x), self.b(x)], 1)", "torch.randn(4, 8)", init=layers
    )
    init = "self.w = nn.Parameter(torch.cat([nn.Linear(8, 4, bias=False).weight for _ in 'ab']))"
    result = measured(reference, candidate("return x @ self.w.T", init=init), passes="full")
    assert result.details.mismatch.excuse == "weights"
    assert "could not be paired by name or by value" in result.cause


@torch.no_grad()
def test_equal_parameters_under_other_names_pair_in_order_and_are_uncertain():
    def norms(*names):
        return torch.nn.ModuleDict({name: torch.nn.RMSNorm(4) for name in names})

    ours = norms("first", "second")
    match = ParameterMatch(ours, describe_parameters(norms("a", "b")), torch.device("cpu"))
    assert match.uncertain == ["parameter a.weight", "parameter b.weight"]
    assert all(
        one.tensor is own for one, own in zip(match.parameters, ours.parameters(), strict=True)
    )


@pytest.mark.slow
def test_gradient_that_the_reference_stops_must_be_zero_and_only_marked_inputs_need_one():
    marked = "torch.randn(8, 8, requires_grad=True)"
    inputs = f"{marked} * 2, {marked}, torch.rand(8)"
    reference = problem("return x * y.detach() * z", inputs, arguments="x, y, z")

    def check(forward):
        return measured(
            reference, candidate(forward, arguments="x, y, z"), passes="full", timed=False
        )

    assert check("return x * y.detach() * z.detach()").status == "passed"
    assert check("return x * y * z").cause.startswith("The gradient of input 2 at")


@pytest.mark.slow
@pytest.mark.parametrize("passes", ["backward", "full"])
def test_outputs_whose_shape_depends_on_the_values_get_one_upstream_gradient(passes):
    forward = "return x[x > 0.5].exp()"
    result = measured(problem(forward, "torch.rand(16, 8)"), candidate(forward), passes=passes)
    assert result.status == "passed", result.cause


@pytest.mark.slow
def test_module_takes_a_dict_as_keywords():
    reference = problem("return x * scale", arguments="x, *, scale").replace(
        "[torch.rand(64, 256)]", "{'scale': 3, 'x': torch.rand(4, 8)}"
    )
    result = measured(reference, candidate("return scale * x", arguments="*, x, scale"))
    assert (result.status, result.peak_bytes["reference"] // 64) == ("passed", 2)
    with pytest.raises(MeasurementError, match="Its keys are passed as keywords, so use strings"):
        measured(reference.replace("'scale'", "1"))


def test_upstream_gradient_is_uneven_seeded_and_the_same_at_every_precision():
    def drawn(seed, shape, dtype):
        return upstream_for(seed, [(torch.Size(shape), dtype, torch.device("cpu"))])[1].double()

    usual = drawn(1, [64, 64], torch.float64)
    assert len(usual.unique()) > 200
    assert all(torch.equal(drawn(1, [64, 64], one), usual) for one in (torch.half, torch.bfloat16))
    assert not torch.equal(drawn(2, [64, 64], torch.float64), usual)
    losses = {abs(float(drawn(seed, [], torch.bfloat16))) for seed in range(300)}
    assert len(losses) > 50
    assert all(loss >= 0.25 and abs(loss - 1) >= 0.125 for loss in losses)


def test_peak_is_exact_and_counts_a_kept_workspace_but_no_table():
    x, workspace, table = torch.rand(1000), torch.zeros(5000), torch.rand(1000)

    def peak(call):
        return with_workspaces(peak_on_host, call, [x], x.device)

    assert peak(lambda: x.sin().cos().exp()) == 8000
    assert peak(lambda: x.add_(table)) == 0
    assert peak(lambda: workspace[:1000].copy_(x).zero_()) == 20_000
