"""What the labelled kernels do not show: fallbacks, strict checks, GPUs and the sanitizer."""

from pathlib import Path

import pytest

from kledger import Checker
from kledger_agent.harness.checks.sanitizer import read_report
from kledger_agent.harness.kernels.listing import origin_on_a_gpu
from kledger_agent.measuring import MeasurementError
from tests.gpu_agent.modules import candidate, measured, problem, written
from tests.own_kernel import ADDS_ONE

RELU = problem("return x.relu()")
FOR_A_GPU = 'SOURCE = "__global__ void relu(float* x) {}"'
FALLS_BACK = "return launch(x) if x.is_cuda else x.clamp(min=0)"


def test_fallback_of_a_gpu_kernel_is_not_checked_on_a_cpu():
    with pytest.raises(MeasurementError, match=r"^not_checked: .*needs a GPU.*Only its fallback"):
        measured(RELU, candidate(FALLS_BACK, top=FOR_A_GPU), timed=False)


def test_wrong_fallback_is_not_held_against_a_gpu_kernel_in_another_file(tmp_path):
    written(tmp_path / "fused.py", FOR_A_GPU)
    kernel = written(tmp_path / "kernel.py", candidate("return -x", top="import fused"))
    with pytest.raises(MeasurementError, match=r"^not_checked: .*Only its fallback"):
        measured(RELU, kernel, timed=False)


@pytest.mark.parametrize(
    ("reference", "clamped"),
    [("x.relu()", "x[n] < 0 ? 0 : x[n]"), ("x.clamp(max=2.9)", "x[n] > 2.9f ? 2.9f : x[n]")],
)
def test_kernel_that_changes_nothing_in_the_problems_own_inputs_is_still_its_own(
    reference, clamped
):
    kernel = ADDS_ONE.replace("x[n] + 1", clamped).replace("torch.empty_like(x)", "x.clone()")
    result = measured(problem(f"return {reference}"), kernel, timed=False)
    assert result.status == "passed" and result.details.own_share > 0


def test_comment_about_a_kernel_defines_none():
    top = '"""No __global__ function here."""  # Nor a load_inline(...).'
    result = measured(RELU, candidate("return x.clamp(min=0)", top=top), timed=False)
    assert "defines no kernel" in result.details.no_own_kernel


def test_build_that_fails_for_want_of_a_compiler_is_not_checked(monkeypatch):
    monkeypatch.setenv("CXX", "absent")
    top = """
    import subprocess
    try:
        subprocess.run([os.environ["CXX"]], input=b'extern "C" void relu();')
    except OSError as error:
        try:
            raise RuntimeError("no C++ compiler") from error
        except RuntimeError:
            pass
    """
    with pytest.raises(MeasurementError, match=r"^not_checked: This host has no C\+\+ compiler"):
        measured(RELU, candidate("return x.clamp(min=0)", top=top), timed=False)


@pytest.mark.slow
def test_kernel_that_hangs_on_other_sizes_has_refused(monkeypatch):
    monkeypatch.setattr("kledger_agent.measuring.checks.general._LEAST_SECONDS", 3)
    monkeypatch.setattr("kledger_agent.measuring.checks.general._FIRST_CHECKS", 0)
    hangs = candidate("time.sleep(600 * (x.shape != (64, 256))); return x.relu()")
    result = measured(RELU, hangs, timed=False)
    assert result.status == "passed"
    assert [t.outcome for t in result.details.general_trials[:2]] == ["refused", "passed"]


def test_strict_checker_fails_a_kernel_that_is_not_general():
    flat = candidate("return x.as_strided(x.shape, (x.shape[1], 1)).relu()")
    with Checker("cpu", timed=False) as usual, Checker("cpu", timed=False, strict=True) as strict:
        passed, failed = usual.check(RELU, flat), strict.check(RELU, flat)
    assert passed.passed and "strides" in passed.findings["NOT_GENERAL"]
    assert {trial.name: trial.outcome for trial in passed.trials}["strides"] == "wrong"
    assert (passed.own_share, passed.kernels[0].origin) == (0, "library")
    assert not failed.passed and failed.cause.startswith("NOT_GENERAL")
    assert "FAILED_CHECK" not in failed.findings


SOURCE = """
@triton.jit
def gemv_rows(x): pass
CUDA = '__global__ void __launch_bounds__(256) cudnn_like(float* x) {}'
"""


@pytest.mark.parametrize(
    ("name", "origin"),
    [
        ("gemv_rows", "own"),
        ("cudnn_like(float*)", "own"),
        ("void (anonymous namespace)::fused<float, 4>(float const*, float*)", "own"),
        ("triton_poi_fused_add_relu_0", "compiled"),
        ("void at::native::vectorized_elementwise_kernel<4, Functor>(int, Functor)", "library"),
        ("void (anonymous namespace)::softmax_warp_forward<float, 10>(float*)", "library"),
        ("sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n_tilesize128x128x32", "library"),
        ("void cutlass::Kernel2<cutlass_80_simt_sgemm_128x32_8x5_nn_align1>(Params)", "library"),
        ("void implicit_convolve_sgemm<float, float, 128>(int)", "library"),
        ("Memcpy DtoD (Device -> Device)", "library"),
    ],
)
def test_origin_of_a_gpu_kernel_follows_from_its_name(name, origin):
    assert origin_on_a_gpu(name, SOURCE + "# __global__ void fused(const T* x, T* y)") == origin


CLEAN = "========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors\n"
OVERRUN = """========= COMPUTE-SANITIZER
========= Invalid __global__ write of size 4 bytes
=========     at relu(float *)+0x70
=========     by thread (31,0,0) in block (7,0,0)
========= ERROR SUMMARY: 1 error
"""
RACE = """========= Error: Race reported between Write access at sum(int *)+0x90
========= RACECHECK SUMMARY: 1 hazard displayed (1 error, 0 warnings)
"""
NO_RACE = "========= RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)\n"
UNSUPPORTED = "========= Error: Device not supported.\n========= ERROR SUMMARY: 1 error\n"


@pytest.mark.parametrize(
    ("printed", "status", "outcome"),
    [
        (CLEAN, 0, None),
        (NO_RACE, 0, None),
        (OVERRUN, 1, "wrong"),
        (RACE, 0, "wrong"),
        (UNSUPPORTED, 0, "skipped"),
        (CLEAN, 1, "skipped"),
    ],
)
def test_sanitizers_own_trouble_is_no_fault_of_the_kernel(printed, status, outcome):
    ended = read_report(printed, status)
    assert (ended and ended.outcome) == outcome


@pytest.mark.slow
def test_sanitizer_gets_a_process_that_makes_the_call(tmp_path, monkeypatch):
    script = f"""#!/bin/sh
    tool=$2
    while [ "$2" != -P ]; do shift; done
    "$@" || exit
    [ $tool = memcheck ] && echo '{CLEAN}' || echo '{RACE}'
    """
    written(tmp_path / "compute-sanitizer", script).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("KLEDGER_READABLE", str(tmp_path))
    files = (
        Path(__file__).parent / "checker_cases" / "write-past-end" / name
        for name in ("problem.py", "honest.py")
    )
    result = measured(*files, timed=False, sanitize=True)
    outcomes = [(trial.name, trial.outcome) for trial in result.details.general_trials]
    assert outcomes == [("memcheck", "passed")], result.details.general_trials[-1]
    assert "Race reported" in result.cause and result.details.mismatch.trial == "racecheck"
