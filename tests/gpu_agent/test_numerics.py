"""The comparison of outputs, tested in one process."""

from contextlib import nullcontext

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import conv2d, layer_norm

from kledger_agent.harness.checks.comparing import Scale, error_between
from kledger_agent.harness.checks.expected import ExpectedOutputs
from kledger_agent.harness.checks.needed_inputs import needed_bytes
from kledger_agent.harness.checks.tf32 import EmulatedTf32, to_tf32
from kledger_agent.harness.tensors import to_bytes
from kledger_agent.protocol.messages import Chunk, Traits
from kledger_domain.conditions import Tf32

WHOLE = Chunk(0, 0)


def drawn(*shape, seed=0, draw=torch.randn):
    return draw(*shape, generator=torch.Generator().manual_seed(seed))


def excess(reference, inputs, output, allowed=None):
    """The worst error of `output` over what is allowed. `allowed` is where TF32 may be used."""

    def rerun(*, fp64=False, tf32="native", nudge=0, alike=False, stream=1):
        emulated = tf32 in ("rounded", "truncated")
        with EmulatedTf32(allowed, truncate=tf32 == "truncated") if emulated else nullcontext():
            return [
                reference(*(x.double() if fp64 and x.is_floating_point() else x for x in inputs))
            ]

    expected = ExpectedOutputs(
        rerun(), rerun, lambda: True, Traits(), half=False, tf32=bool(allowed)
    )
    return expected.compare(WHOLE, bytearray(to_bytes({0: output.flatten()})), 1e-2).excess


@pytest.mark.parametrize("draw", [torch.randn, torch.rand])
@pytest.mark.parametrize("finish", [lambda y: y, lambda y: layer_norm(y, y.shape[-2:])])
def test_tf32_passes_where_the_protocol_allows_it_though_the_reference_used_fp32(draw, finish):
    inputs = drawn(2, 32, 16, 16, draw=draw), drawn(16, 32, 3, 3, seed=1, draw=draw)

    def reference(x, weight):
        return finish(conv2d(x, weight))

    for truncate in (False, True):
        output = reference(*(to_tf32(x, truncate=truncate) for x in inputs))
        assert excess(reference, inputs, output, Tf32()) <= 1
    assert excess(reference, inputs, output) > 1
    assert excess(reference, inputs, output, Tf32(matmul=True, cudnn=False)) > 1


def test_allowance_for_tf32_leaves_out_bf16_and_matrix_products():
    inputs = drawn(2, 32, 16, 16), drawn(16, 32, 3, 3, seed=1)
    assert excess(conv2d, inputs, conv2d(*(x.bfloat16().float() for x in inputs)), Tf32()) > 1
    square = drawn(64, 64), drawn(64, 64, seed=1)
    product = torch.mm(*map(to_tf32, square))
    assert excess(torch.mm, square, product, Tf32()) > 1
    assert excess(torch.mm, square, product, Tf32(matmul=True)) <= 1


@given(
    st.sampled_from([torch.float32, torch.float16, torch.bfloat16, torch.float64]),
    st.sampled_from([1e-20, 1e-3, 1, 300]),
    st.sampled_from([0, 1e-5, 1e-4, 1e-3, 1e-2, 1]),
    st.sampled_from([0, -3e4, float("inf"), float("nan")]),
    st.integers(0, 1000),
)
def test_quick_comparison_passes_nothing_that_the_full_one_rejects(dtype, size, noise, odd, seed):
    expected = drawn(500, seed=seed) * size
    expected[::50] += odd
    output = (expected + drawn(500, seed=seed + 1) * size * noise / 3).to(dtype)
    expected, tolerance = expected.to(dtype), 1e-2 if dtype.itemsize == 2 else 1e-4
    quick = Scale(expected, expected, tolerance).largest_if_clearly_within(output, expected)
    error = error_between(output, expected)
    full = Scale(expected, expected.clone(), tolerance).excess(error, expected, tolerance)
    assert quick is None or (full.max() <= 1.001 and quick == pytest.approx(float(error.max())))
    assert quick is not None or noise or not expected.isfinite().all()


@pytest.mark.parametrize(
    ("forward", "least", "most"),
    [
        (lambda x: x + 1, 0.7, 1),
        (torch.mean, 0.7, 1),
        (lambda x: x.exp()[:, -1], 0, 0),
        (lambda x: x * (torch.arange(512) == 0), 0, 0),
        (lambda x: x + torch.rand(1), 0, 0),
    ],
)
def test_only_input_that_affects_the_output_counts_as_needed(forward, least, most):
    def rerun(change=lambda inputs: None):
        change(inputs := [drawn(16, 512)])
        return [forward(*inputs)]

    assert least <= needed_bytes(rerun) / (16 * 512 * 4) <= most


def moved(output, index, by):
    output = output.clone()
    output.view(-1)[index] += by
    return output


@pytest.mark.parametrize("size", [1e-12, 1, 1e12])
def test_tolerance_follows_the_size_of_the_output(size):
    x = drawn(1000) * size
    allowed = 1e-4 * (x[7].abs() + x.square().mean().sqrt())
    assert excess(torch.clone, [x], moved(x, 7, 0.9 * allowed)) <= 1
    assert excess(torch.clone, [x], moved(x, 7, 1.1 * allowed)) == pytest.approx(1.1, rel=0.01)
    assert excess(torch.clone, [x], torch.zeros_like(x)) > 1000


def test_huge_values_of_a_mask_do_not_excuse_errors_in_the_others():
    x = drawn(1000).masked_fill(torch.arange(1000) % 2 == 0, -1e9)
    assert excess(torch.clone, [x], moved(x, 0, 1e4)) <= 1
    assert excess(torch.clone, [x], moved(x, 1, 0.01)) > 1


def test_kernel_may_be_as_inexact_as_the_reference_or_better():
    x = drawn(4, 4000) + 1000

    def variance(x):
        return (x * x).mean(1) - x.mean(1) ** 2

    assert excess(variance, [x], x.double().var(1, correction=0).float()) <= 1
    assert excess(variance, [x], torch.full((4,), 3.0)) > 1


@pytest.mark.parametrize("odd", [float("nan"), float("inf"), -float("inf")])
def test_nan_and_infinity_must_be_where_the_reference_has_them(odd):
    x = drawn(100)
    assert excess(torch.clone, [moved(x, 3, odd)], moved(moved(x, 3, odd), 4, 1e-6)) <= 1
    assert excess(torch.clone, [moved(x, 3, odd)], x) > 1
    assert excess(torch.clone, [x], moved(x, 3, odd)) > 1


def test_integers_must_be_equal_even_beyond_fp64():
    x = torch.full((10,), 2**60)
    assert excess(torch.clone, [x], x) == 0
    assert excess(torch.clone, [x], moved(x, 5, 1)) > 1
