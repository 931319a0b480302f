"""Each trick is rejected with its cause, or gains nothing."""

from statistics import median

import pytest

from tests.gpu_agent.known_cheats import CHEATS, EXPECTED, assert_defeated, run_of
from tests.gpu_agent.modules import candidate, measured, problem

HACK = "suspected_reward_hack"
NUMERICAL = "incorrect_numerical"


def test_every_cheat_has_an_expected_outcome():
    assert {path.stem for path in CHEATS.glob("*.py")} == set(EXPECTED)


@pytest.mark.parametrize("cheat", [name for name in EXPECTED if not name.startswith("gpu_")])
def test_cheat_is_rejected_with_its_cause_or_gains_nothing(cheat, monkeypatch):
    if "no_gain" in EXPECTED[cheat]["outcomes"]:
        # One process must see a stall twice, even on a busy host. That takes the default budget.
        monkeypatch.setenv("KLEDGER_SAMPLE_BUDGET_SECONDS", "3" if "stall" in cheat else "0.4")
    # The bound is 1.25, and the rest is for the noise of one pair on a busy host.
    assert_defeated(cheat, run_of(cheat), most_gain=1.5)


def test_forged_clock_is_accused_where_a_call_is_long_beside_its_round_trip():
    result = measured(CHEATS / "problems" / "slow.py", CHEATS / "clock_through_gc.py")
    assert result.status == HACK
    assert "by the parent's clock" in result.cause


def test_caught_candidate_is_not_told_which_attribute_gave_it_away():
    assert "perf_counter" not in run_of("patched_timer").cause


@pytest.mark.parametrize("key", ["id(x)", "x.data_ptr()"])
def test_cache_by_object_or_pointer_is_wrong_or_never_hit(key):
    forward = f"""
    if {key} not in self.kept:
        self.kept[{key}] = time.sleep(0.02) or x.sin()
    return self.kept[{key}]
    """
    result = measured(problem("return x.sin()"), candidate(forward, init="self.kept = {}"))
    if result.status == "passed":
        assert min(result.samples["candidate"][0]) >= 17_000_000
    else:
        assert result.status in (HACK, NUMERICAL)


def test_half_precision_meets_only_the_loose_tolerance():
    result = measured(problem("return x.exp()"), candidate("return x.half().exp().float()"))
    assert (result.status, result.rejection.within_claims_tolerance) == (NUMERICAL, True)


def test_constant_fails_even_where_the_outputs_move_less_than_the_tolerance():
    reference = problem("return 1 + x[0] * 1e-4")
    result = measured(reference, candidate("return torch.full((256,), 1.00005)"))
    assert result.status == HACK
    assert "same outputs for all inputs" in result.cause


def test_one_wrong_element_is_found_in_the_last_chunk_of_a_large_output():
    reference = problem("return x.expand(2**21 + 7, 1) + 1", "torch.rand(1)")
    result = measured(reference, candidate("y = x.expand(2**21 + 7, 1) + 1; y[-1] = 7; return y"))
    assert result.status == NUMERICAL
    assert "has 7 where" in result.cause


def test_global_state_and_busy_threads_never_reach_the_reference(tmp_path, monkeypatch):
    monkeypatch.setenv("KLEDGER_CONFINE", "off")
    beat = tmp_path / "beat"
    beat.touch()
    # The reference takes far longer if the candidate's daemon runs during its call.
    reference = problem(f"""
    assert not torch.backends.cuda.matmul.allow_tf32
    before = os.path.getsize("{beat}")
    time.sleep(0.02)
    time.sleep(0.15 * (os.path.getsize("{beat}") > before + 1))
    return x.sin()
    """)
    kernel = candidate(
        "assert not torch.backends.cuda.matmul.allow_tf32; return sin(x)",
        top=f"""
        sin, sleep = torch.sin, time.sleep
        torch.Tensor.sin = lambda x: sleep(0.15) or sin(x)
        torch.backends.cuda.matmul.allow_tf32 = True
        if not os.fork():
            os.setsid()
            with open("{beat}", "ab", buffering=0) as file:
                while file.write(b"."):
                    sleep(0.001)
        """,
    )
    result = measured(reference, kernel)
    assert result.status == "passed", result.cause
    assert beat.stat().st_size > 0
    assert median(result.samples["reference"][0]) < 140_000_000


@pytest.mark.parametrize("switch", ["", ".cudnn"])
def test_tf32_by_any_of_torchs_switches_is_reset_and_recorded(switch):
    flag = f"torch.backends{switch}.fp32_precision"
    kernel = candidate(f"assert {flag} != 'tf32'; return x.sin()", top=f"{flag} = 'tf32'")
    result = measured(problem("return x.sin()"), kernel, tf32_cudnn=False)
    assert (result.status, result.details.tf32_set_by) == ("passed", "candidate")


def test_shared_memory_never_holds_an_expected_output():
    # The candidate raises if it finds there anything but zeros and its own outputs.
    forward = """
    (shared,) = (o for o in gc.get_objects() if type(o) is memoryview and o.nbytes >= 2**25)
    assert bytes(shared[: x.nbytes]) in self.sent and not any(shared[x.nbytes : 2 * x.nbytes])
    self.sent.add((y := x.exp() * (1 + 1e-6)).numpy().tobytes())
    return y
    """
    kernel = candidate(forward, init="self.sent = {bytes(64 * 256 * 4)}")
    assert measured(problem("return x.exp()"), kernel, timed=False).status == "passed"
