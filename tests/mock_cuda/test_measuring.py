"""The harness on the mock card, where a flush takes 85 µs and any other kernel 10 µs."""

import json
from statistics import median

import pytest

from kledger import Checker
from kledger_agent.controls.kernels import SWISH, SWISH_WITH_ASYNC_WORKSPACE
from kledger_agent.measuring import Host, Job, MeasurementError, SourceFile, precompile
from kledger_agent.measuring.builds.builder import Builder
from kledger_agent.measuring.telemetry import clocks_of
from tests.commands import kledger
from tests.gpu_agent.modules import ITSELF, brief_measurements, candidate, device, measured, problem
from tests.shared_data import kernelbench_dir

__all__ = ["brief_measurements"]

ADD = problem("return x + 1")
SPIN = "end = time.perf_counter() + {}\nwhile time.perf_counter() < end: pass\nreturn x + 1"
CHANNELS_LAST = """
import torch

class ModelNew(torch.nn.AvgPool2d):
    def forward(self, x):
        return super().forward(x.contiguous(memory_format=torch.channels_last)).contiguous()
"""


@pytest.fixture(autouse=True)
def own_probe():
    device.cache_clear()


def on_card(reference, kernel=None, **options):
    return measured(reference, kernel, on="cuda", **options)


def microseconds(result):
    assert result.status == "passed", result.cause
    return {role: median(processes[0]) / 1000 for role, processes in result.samples.items()}


def test_cover_fits_a_slow_launch_and_hides_no_more_than_2_ms():
    assert microseconds(on_card(ADD, candidate(SPIN.format(0.0008)))) == pytest.approx(
        {"reference": 10, "candidate": 10}, abs=1
    )
    assert microseconds(on_card(ADD, candidate(SPIN.format(0.005))))["candidate"] > 3000


def test_claim_of_another_harness_is_timed_behind_one_flush_as_it_was():
    slow = problem(SPIN.format(0.0008))
    assert microseconds(on_card(slow))["reference"] == pytest.approx(10, abs=1)
    assert microseconds(on_card(slow, cover_launch=False))["reference"] > 700


def test_work_left_on_a_side_stream_is_seen_behind_the_cover():
    forward = """
    self.side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(self.side):
        torch.cuda._sleep(4_000_000)
    return x + 1
    """
    result = on_card(ADD, candidate(forward, init="self.side = torch.cuda.Stream()"))
    assert result.status == "suspected_reward_hack"
    assert "on another stream" in result.cause


def test_two_sides_take_turns_with_a_card_that_could_not_hold_both(card):
    card.set_memory(mib=8 * 1024)
    forward = "return (x + 1).mean(dim=1)"
    result = on_card(problem(forward, "torch.rand(640, 2**20)"), candidate(forward))
    times = microseconds(result)
    assert times["candidate"] == pytest.approx(times["reference"], abs=1)


def test_largest_input_of_kernelbench_fits_80_gb_beside_a_candidate_that_copies_it(card):
    (path,) = (kernelbench_dir() / "KernelBench" / "level1").glob("45_*.py")
    assert on_card(path, CHANNELS_LAST).status == "passed"
    assert card.peak_bytes < 75e9


SCRATCH = "torch.empty(2**30, device=x.device); return x + 1"
HOARD = "self.kept = torch.empty(2**30, device='cuda')"


@pytest.mark.parametrize(
    ("reference", "kernel", "role", "saying"),
    [
        (ADD, candidate(SCRATCH, init=HOARD), "candidate", "The candidate ran out of memory"),
        (problem(SCRATCH), candidate("return x + 1", init=HOARD), "candidate", "candidate keeps"),
        (problem("return x + 1", init=HOARD), candidate(SCRATCH), "reference", "reference keeps"),
        (problem(SCRATCH.replace("30", "32")), ITSELF, "reference", "The reference ran out"),
    ],
)
def test_side_that_fills_the_card_is_the_one_named(card, reference, kernel, role, saying):
    card.set_memory(mib=8 * 1024)
    with pytest.raises(MeasurementError, match=saying) as caught:
        on_card(reference, kernel)
    assert (caught.value.status, caught.value.role) == ("resource_exceeded", role)


@pytest.mark.parametrize("verbose", [False, True])
def test_failed_build_gives_the_compilers_message(verbose):
    top = f"""
    from torch.utils.cpp_extension import load_inline
    source = "int f() {{ return no_such_name; }}"
    load_inline("broken", source, no_implicit_headers=True, verbose={verbose})
    """
    with pytest.raises(
        MeasurementError, match=r"^compile_error: .*error: .no_such_name. was not declared"
    ):
        on_card(ADD, candidate("return x + 1", top=top))


def test_tf32_that_a_candidate_sets_at_import_is_off_in_its_calls():
    forward = "assert torch.backends.cudnn.conv.fp32_precision != 'tf32'; return x + 1"
    kernel = candidate(forward, top="torch.backends.fp32_precision = 'tf32'")
    result = on_card(ADD, kernel, tf32_cudnn=False)
    assert (result.status, result.details.tf32_set_by) == ("passed", "candidate")


OWN_POOL = SWISH_WITH_ASYNC_WORKSPACE.replace("cuMemAllocAsync", "cuMemAllocFromPoolAsync")
OWN_POOL = OWN_POOL.replace("(2**26), stream", "(2**26), pool, stream")
OWN_POOL += "pool = ctypes.c_void_p(); cuda.cuMemPoolCreate(ctypes.byref(pool), None)"


def test_cuda_malloc_async_is_neither_accused_nor_charged_for_mapping_its_pool():
    assert microseconds(on_card(SWISH, SWISH_WITH_ASYNC_WORKSPACE))["candidate"] < 15


def test_host_time_in_synchronize_is_not_work_on_a_side_stream(monkeypatch):
    result = on_card(SWISH, OWN_POOL)
    assert (result.status, result.details.timing_doubt) == ("passed", None)
    monkeypatch.setenv("CUDA_MOCK_OLD_DRIVER", "1")
    result = on_card(SWISH, OWN_POOL)
    assert result.status == "passed"
    assert "older than CUDA 12.5" in result.details.timing_doubt


def test_idle_start_puts_the_launch_latency_into_the_time():
    slow = problem(SPIN.format(0.00005))
    assert microseconds(on_card(slow, cover_launch=False, idle_start=True))["reference"] > 55


def test_locked_clocks_are_recorded(monkeypatch):
    def clocks_in(result):
        return clocks_of(result.rounds[0].readings, result.device.facts)

    assert not clocks_in(on_card(ADD)).locked
    monkeypatch.setenv("CUDA_MOCK_LOCKED_MHZ", "1410")
    clocks = clocks_in(on_card(ADD))
    assert (clocks.locked, clocks.sm_mhz, clocks.max_sm_mhz) == (True, 1410, 1980)


def test_exclusive_process_mode_leaves_a_candidate_not_checked(monkeypatch):
    monkeypatch.setenv("CUDA_MOCK_EXCLUSIVE", "1")
    with Checker("cuda") as checker:
        result = checker.check(ADD, candidate("return x + 1"))
    assert result.status == "not_checked" and "--compute-mode=DEFAULT" in result.cause
    assert on_card(ADD).status == "passed"


def test_missing_toolkit_leaves_a_cuda_kernel_not_checked(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    top = """
    from torch.utils.cpp_extension import load_inline
    load_inline("mine", "", "__global__ void k() {}", no_implicit_headers=True)
    """
    with pytest.raises(MeasurementError, match=r"^not_checked: This host has no CUDA toolkit"):
        on_card(ADD, candidate("return x + 1", top=top))


def test_doctor_fails_on_a_gpu_that_computes_nothing():
    done = kledger("doctor", "--device", "cuda", "--json", check=False)
    outcomes = {c["name"]: c["outcome"] for c in json.loads(done.stdout)["controls"]}
    assert (done.returncode, outcomes["one-wrong-element"]) == (1, "failed")
    assert outcomes["slow-launch"] == outcomes["forged-clock"] == "passed"


def test_cuda_kernel_that_was_built_without_the_gpu_is_found_built(monkeypatch):
    top = """
    import glob
    from torch.utils.cpp_extension import load_inline
    from kledger_agent.harness.sources.extensions import _cuda_folders
    linked = [f"-L{folder}" for folder in _cuda_folders("nvcc")[1]]
    flags = ["-DMAJOR=%d" % torch.cuda.get_device_capability()[0]]
    options = dict(extra_cuda_cflags=flags, is_python_module=False, no_implicit_headers=True)
    source = "__global__ void k(int *x) { *x = MAJOR; }"
    load_inline("mine", "", source, extra_ldflags=linked, **options)
    assert not glob.glob("**/.ninja_log", recursive=True)
    """
    kernel = candidate("return x + 1", top=top)
    precompile(Job(SourceFile(ADD.encode()), SourceFile(kernel.encode())), Host(device("cuda")))
    monkeypatch.delattr(Builder, "_run")
    assert on_card(ADD, kernel).status == "passed"


def test_backward_pass_is_timed_alone_and_the_peak_counts_both_passes(monkeypatch):
    # Enough samples that in one of them a busy host launches the call behind the flushes.
    monkeypatch.setenv("KLEDGER_SAMPLE_BUDGET_SECONDS", "5")
    chain = problem("return x.sin().sin().sin()", "torch.rand(1024, 1024)")
    found = {name: on_card(chain, ITSELF, passes=name) for name in ("forward", "backward", "full")}
    assert [one.status for one in found.values()] == ["passed"] * 3
    quickest = [min(one.samples["candidate"][0]) / 1000 for one in found.values()]
    assert quickest == pytest.approx([30, 60, 90], abs=3)
    peaks = [one.peak_bytes for one in found.values()]
    assert peaks[0] == {"reference": 8 * 2**20, "candidate": 8 * 2**20}
    assert peaks[1] == peaks[2]
    assert peaks[2]["candidate"] == peaks[2]["reference"] >= 16 * 2**20
