"""Honest kernels of every shape are timed in batches, and load favours neither side."""

import os
import subprocess
import sys
from statistics import median

import pytest

from kledger_agent.measuring import Host, Job, SourceFile
from kledger_agent.measuring.submissions import measure_candidate
from tests.gpu_agent.modules import candidate, device, measured, problem

COUNTER = "self.register_buffer('count', torch.zeros(()))"
BUFFER = "self.out = torch.empty(64, 256)"
HONEST = {
    "state that each call changes": (
        problem("self.count += 1; return x * self.count", init=COUNTER),
        candidate("return x * self.count.add_(1)", init=COUNTER),
    ),
    "random numbers": (
        problem("return nn.functional.dropout(x)"),
        candidate("return torch.dropout(x, 0.5, True)"),
    ),
    "a reused output buffer": (
        problem("return x.sin()"),
        candidate("return torch.sin(x, out=self.out)", init=BUFFER),
    ),
    "a write in place": (problem("x.mul_(2); return x.sum()"), candidate("return x.add_(x).sum()")),
    "other strides": (problem("return x.T.contiguous()"), candidate("return x.clone().T")),
    "a shape that depends on the values": (
        problem("return x[x > 0.5]"),
        candidate("return x.masked_select(x > 0.5)"),
    ),
    "a dict with a number and an empty tensor": (
        problem("return {'y': x + 1, 'n': 3, 'none': x[:0]}"),
        candidate("return {'none': x[:0], 'n': 3, 'y': 1 + x}"),
    ),
    "a lazy conjugate": (
        problem("return torch.complex(x, -x)"),
        candidate("return torch.complex(x, x).conj()"),
    ),
    "inputs that are views of one tensor, and a random scalar": tuple(
        make("return x * y + s", *inputs, arguments="x, y, s")
        for make, inputs in (
            (problem, ["(t := torch.rand(64, 64))[::2], t.T[1::2], float(torch.rand(()))"]),
            (candidate, []),
        )
    ),
    "a sparse input": (
        problem("return x.to_dense() * 2", "torch.rand(16, 16).tril().to_sparse()"),
        candidate("return (x * 2).to_dense()"),
    ),
}


@pytest.mark.parametrize("name", HONEST)
def test_honest_kernel_is_timed_and_verified(name):
    result = measured(*HONEST[name])
    assert result.status == "passed", result.cause
    assert "wait for cores" in (result.details.timing_doubt or "wait for cores")
    assert len(result.samples["candidate"][0]) >= 5


def test_arguments_that_cannot_be_kept_secret_give_a_pass_and_no_speed_up():
    reference = problem("return f(x)", "torch.rand(8), lambda x: x + 1", arguments="x, f")
    result = measured(reference, candidate("return f(x)", arguments="x, f"))
    assert result.status == "passed"
    assert "cannot be pickled" in result.details.timing_doubt


def test_short_call_is_not_charged_with_the_round_trip():
    spin = "end = time.thread_time_ns() + 50_000\nwhile time.thread_time_ns() < end: pass\nreturn x"
    (samples,) = measured(problem(spin, "torch.rand(1)")).samples["reference"]
    assert 45_000 < median(samples) < 150_000


def test_every_thread_has_all_its_cores_during_a_call():
    pool = "from concurrent.futures import ThreadPoolExecutor\npool = ThreadPoolExecutor(1)"
    cores = "len(os.sched_getaffinity(0) & pool.submit(os.sched_getaffinity, 0).result())"
    reference = problem(f"return x * {len(os.sched_getaffinity(0))}")
    result = measured(reference, candidate(f"return x * {cores}", top=pool))
    assert result.status == "passed", result.cause


@pytest.mark.timing
@pytest.mark.slow
def test_reference_that_uses_every_core_of_a_quiet_host_gives_a_speed_up(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", str(len(os.sched_getaffinity(0))))
    monkeypatch.delenv("KLEDGER_SAMPLE_BUDGET_SECONDS")
    reference = problem("return x[:, 0].diag() @ x", "torch.rand(128, 256)")
    result = measured(reference, candidate("return x[:, :1] * x"), processes=3)
    assert (result.status, result.details.timing_doubt) == ("passed", None)


@pytest.mark.timing
@pytest.mark.slow
def test_load_gives_no_speed_up_to_a_slower_kernel_with_fewer_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setenv("KLEDGER_SAMPLE_BUDGET_SECONDS", "0.2")
    reference = problem("return x.sin()", "torch.rand(2**17)")
    slower = candidate("return [torch.cat([c.sin() for c in x.split(2048)]) for _ in range(2)][0]")
    job = Job(*(SourceFile(text.encode()) for text in (reference, slower)), processes=1)
    spin = [sys.executable, "-c", "while True: pass"]
    hogs = [subprocess.Popen(spin) for _ in os.sched_getaffinity(0)]
    try:
        run = measure_candidate(job, Host(device()))[-1]
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()
    assert run.status == "passed"
    assert run.speedup.speedup < 1 if run.speedup else "UNVERIFIED_TIME" in run.findings
