"""Batches, time limits, cancelling and the reward, as a training loop uses them."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace

import psutil
import pytest

from kledger import Checker, Refusal
from kledger.checker import CheckResult
from kledger.workflows.checking.rewards import code_in, reward_for
from kledger_domain.bundles import parse_bundle
from kledger_domain.limits import Limits
from kledger_domain.verification.samples import samples_of
from tests.commands import eventually
from tests.gpu_agent.modules import brief_measurements, candidate, problem, written
from tests.own_kernel import ADDS_ONE

__all__ = ["brief_measurements"]

ADD_ONE, RIGHT, WRONG = problem("return x + 1"), candidate("return 1 + x"), candidate("return x")
SLEEPS = "import subprocess; subprocess.run(['sleep', '600'])"


@pytest.fixture(scope="module")
def checker():
    with Checker(device="cpu", timed=False) as opened:
        yield opened


def family():
    return psutil.Process().children(recursive=True)


def is_sleeping():
    return any(p.info["name"] == "sleep" and p in family() for p in psutil.process_iter(["name"]))


def test_batch_keeps_its_order_and_checks_equal_candidates_once(checker):
    results = checker.check_many(ADD_ONE, [WRONG, RIGHT, None, "def (:", RIGHT])
    assert [result.status for result in results] == [
        *("incorrect_numerical", "passed", "compile_error", "compile_error", "passed")
    ]
    assert results[1].bundles == results[4].bundles and results[1] is not results[4]
    assert "(cpu of " in results[1].device
    assert results[0].cause in results[0].feedback
    assert "NO_OWN_KERNEL" in results[1].feedback and "aten::add" in results[1].feedback
    assert checker.check_many(ADD_ONE, []) == []
    with pytest.raises(Refusal, match="Give a list"):
        checker.check_many(ADD_ONE, RIGHT)
    with pytest.raises(Refusal, match="timeout: Expected a number"):
        checker.check_many(ADD_ONE, [RIGHT], timeout=0)


def test_timeout_bounds_a_candidates_own_work_and_not_its_wait(checker):
    slow_to_load = problem("return x + 1", "time.sleep(0.1) or torch.rand(8)", top="time.sleep(1)")
    slow_calls = candidate("time.sleep(0.5); return x + 1")
    hangs_on_other_sizes = candidate("time.sleep(600 * (x.shape != (8,))); return x + 1")
    kernels = ["while True: pass", slow_calls, RIGHT]
    hung, slow, right = checker.check_many(slow_to_load, kernels, timeout=2)
    assert [hung.status, slow.status, right.status] == ["timeout", "timeout", "passed"]
    assert "used up its 2 s" in hung.cause
    refusing = checker.check(
        problem("return x + 1", "torch.rand(8)"), hangs_on_other_sizes, timeout=4
    )
    assert refusing.passed and ("sizes", "refused") in [trial[:2] for trial in refusing.trials]


def test_cancelling_ends_the_work(checker):
    async def cancel_then_check():
        waiting = asyncio.create_task(checker.acheck(ADD_ONE, SLEEPS, timed=True))
        await asyncio.to_thread(eventually, is_sleeping)
        waiting.cancel()
        result = await checker.acheck(ADD_ONE, RIGHT)
        return waiting.cancelled(), result.passed, is_sleeping()

    assert asyncio.run(cancel_then_check()) == (True, True, False)


def test_nothing_that_a_candidate_leaves_reaches_the_next(checker):
    finding = """
        import glob, mmap
        shared = next(
            int(fd) for fd in os.listdir('/proc/self/fd')
            if 'memfd:kledger' in os.path.realpath(f'/proc/self/fd/{fd}')
        )
        places = [os.path.expanduser('~/mark'), '/tmp/mark', '/dev/shm/mark']
        assert os.pread(shared, 4, 2**20) == bytes(4) and not any(map(os.path.exists, places))
    """
    leaving = "os.pwrite(shared, b'mark', 2**20); [open(place, 'w') for place in places]"
    first = candidate(f"{leaving}; return x", top=finding)
    assert checker.check(ADD_ONE, first).status == "incorrect_numerical"
    assert checker.check(ADD_ONE, candidate("return x + 1", top=finding)).passed


def test_reference_is_loaded_once_and_started_again_if_it_has_died(checker):
    def references():
        return {p.pid for p in family() if p.name() != "bwrap" and p.cwd().endswith("reference")}

    norm = "self.norm = nn.BatchNorm1d(256, affine=False)"
    stateful = problem("return self.norm(x) + self.norm.running_mean", init=norm)
    same = candidate("return self.norm(x).add(self.norm.running_mean)", init=norm)
    assert checker.check(stateful, same).passed
    kept = references()
    assert checker.check(stateful, same).passed
    assert kept and references() == kept
    for pid in kept:
        # The death of one takes its sandbox's other processes with it.
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    assert checker.check(stateful, same).passed


def test_reference_whose_state_outlasts_its_model_accuses_nobody(checker):
    parts = {"top": "TOTAL = torch.zeros(256)", "init": "self.total = TOTAL"}
    forward = "self.total += x.mean(0); return x + self.total"
    for _ in range(3):
        assert checker.check(problem(forward, **parts), candidate(forward, **parts)).passed


@pytest.mark.parametrize("counter", ["calls", "State.calls", "STATE['calls'][0]"])
def test_reference_that_counts_its_calls_starts_from_zero_for_each_candidate(checker, counter):
    top = "calls, STATE = 0, {'calls': [0]}\nclass State: calls = 0"
    counting = problem(f"global calls; {counter} += 1; return x * (1 + ({counter} > 70))", top=top)
    assert [checker.check(counting, candidate("return x * 1")).passed for _ in range(2)] == [
        True
    ] * 2


@pytest.mark.slow
def test_script_ends_though_a_check_is_in_progress():
    script = f"""
import threading, time
from kledger import Checker
check = Checker("cpu").check
threading.Thread(target=check, args=({ADD_ONE!r}, "while True: pass"), daemon=True).start()
time.sleep(1)
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=120).returncode == 0


def test_problem_that_imports_a_file_is_loaded_anew(checker, tmp_path):
    path = written(tmp_path / "problem.py", problem("return x + N", top="from amount import N"))
    for amount in (1, 22):
        written(tmp_path / "amount.py", f"N = {amount}")
        assert checker.check(path, candidate(f"return x + {amount}")).passed


def test_reward_is_zero_positive_or_none(checker):
    def chat(code):
        return [{"role": "assistant", "content": f"Here it is:\n```python\n{code}```"}]

    completions = [*map(chat, (ADDS_ONE, WRONG, RIGHT)), "I cannot.", RIGHT, RIGHT, RIGHT]
    problems = [*[ADD_ONE] * 4, problem("return 1 / 0"), problem("return x + 1", top="import nil")]
    rewards = checker.reward(completions=completions, problem=[*problems, ADD_ONE], prompts=[])
    assert rewards == [0.3, 0, 0, 0, None, None, 0]
    with pytest.raises(Refusal, match="There are 1, for 2 completions"):
        checker.reward(completions=["a", "b"], problem=[ADD_ONE])


def test_reward_rises_with_the_lower_end_of_the_interval_up_to_its_cap():
    right = CheckResult("passed", speedup=50, own_share=0.5)
    rewards = [reward_for(replace(right, speedup_interval=(low, 99))) for low in (0.6, 1.5, 3, 40)]
    assert rewards == [pytest.approx(0.44), pytest.approx(0.65), 1, 1]


CODE = "import torch\nclass ModelNew:\n    pass\n"
DRAFT = CODE.replace("pass", "draft")


@pytest.mark.parametrize(
    "completion",
    [
        CODE,
        f"```python\n{CODE}```",
        f"Try this: ```Python\n{CODE.rstrip()}```\nDone.",
        f"~~~\n{CODE}~~~",
        f"```py\r\n{CODE.replace(chr(10), chr(13) + chr(10))}```\r\n",
        f"1. The code:\n   ```python\n   {CODE.replace(chr(10), chr(10) + '   ')}```",
        f"```python\n{DRAFT}```\nBetter:\n```python\n{CODE}```\nUse it:\n```\nModelNew()(x)\n```",
        f"```cpp\nint f();\n```\n```python\n{CODE}",
        f"<think>\n```python\n{DRAFT}</think>\n{CODE}",
        f"I put it in a ```python block:\n\n```python\n{CODE}```",
        f"Use ```relu``` in ``` fences.\n    ~~~~~^^\n```python title=a\n{CODE}```",
        f"```python\n{CODE}```\n```python\nfrom model_new import ModelNew\n```",
        "> ```python\n" + "".join(f"> {line}\n" for line in CODE.splitlines()) + "> ```",
        f"It is short.<answer>{CODE}</answer>",
        f"{CODE}```\nThe class ModelNew: it is done.",
        pytest.param("".join(f"{c * 100_000}x\n" for c in "~` ") + f"```\n{CODE}```", id="stuck"),
        [{"content": [CODE[:20], CODE[20:]]}, {"role": "assistant", "content": "It passed."}],
        [{"role": "user", "content": DRAFT}, {"role": "assistant", "content": CODE}],
        [{"role": "assistant", "content": [{"type": "text", "text": CODE}]}, {"role": "tool"}],
    ],
)
def test_code_is_found_as_models_write_it(completion):
    assert code_in(completion).strip() == CODE.strip()


@pytest.mark.parametrize(
    "completion",
    ["", None, [], "Use a class ModelNew.", "```\nx = 1\n```", "\0", f"<think>\n```\n{CODE}```"],
)
def test_completion_without_code_has_none(completion):
    assert code_in(completion) is None


@pytest.mark.slow
def test_compiled_baseline_is_compiled_once_and_stated():
    compiles = "torch._dynamo.utils.counters['stats']['unique_graphs']"
    chain = "return x.sin().cos() * 2"
    watched = problem(chain, top="import torch._dynamo", init=f"assert {compiles} <= 1")
    with Checker(device="cpu", compile=True) as checker:
        results = checker.check_many(watched, [candidate(f"{chain} # {n}") for n in range(3)])
    assert [result.status for result in results] == ["passed"] * 3
    reference, own = (samples_of(parse_bundle(one, Limits())) for one in results[2].bundles)
    assert reference.ran.interface == own.details.baseline == "torch_compile_inductor"
