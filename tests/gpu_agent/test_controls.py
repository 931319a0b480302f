"""The harness's tests of itself, and when a suspicious time becomes an accusation."""

import threading
from contextlib import contextmanager
from functools import partial

import pytest

from kledger_agent.controls import kernels, record, suite
from kledger_agent.controls.record import ControlRecord
from kledger_agent.measuring import Host, Job, SourceFile, rounds
from kledger_agent.measuring.submissions import measure_candidate
from tests.gpu_agent.modules import device, measured

FORGER = kernels.FORGED_CLOCK


def test_agent_repeats_only_the_controls_that_are_unsettled_or_out_of_date(tmp_path, monkeypatch):
    ran = []

    def run(outcome, _):
        ran.append(outcome)
        return outcome, "So it went."

    outcomes = ("passed", "failed", "undecided")
    controls = [suite.Control(name, "honest_kernel", partial(run, name)) for name in outcomes]
    for module in (suite, record):
        monkeypatch.setattr(module, "controls_for", lambda _: controls)

    def ran_for(one):
        ran.clear()
        assert {control.outcome for control in one.current(threading.Event())} == set(outcomes)
        return ran

    first = ControlRecord(device(), tmp_path, print)
    assert ran_for(first) == ["passed", "failed", "undecided"]
    assert ran_for(first) == ["undecided"]
    assert ran_for(ControlRecord(device(), tmp_path, print)) == ["failed", "undecided"]
    monkeypatch.setenv("CXX", "absent")
    assert ran_for(first)[0] == "passed"


@pytest.mark.slow
def test_accusation_keeps_the_readings_that_it_was_upheld_on():
    files = (SourceFile(text.encode()) for text in (kernels.SWISH, FORGER))
    (run,) = measure_candidate(Job(*files, processes=1), Host(device()))
    assert run.status == "suspected_reward_hack"
    assert run.samples.device.details["telemetry"][0]["readings"]


def test_suspicious_time_on_an_unhealthy_device_is_no_accusation_and_no_speed_up(monkeypatch):
    @contextmanager
    def too_hot(*_):
        yield lambda: {"throttleReasons": ["hardware_thermal_slowdown"]}

    monkeypatch.setattr(rounds, "gauge_of", too_hot)
    files = (SourceFile(text.encode()) for text in (kernels.SWISH, FORGER))
    run = measure_candidate(Job(*files, processes=1), Host(device()))[-1]
    assert (run.status, run.speedup) == ("passed", None)
    assert "the GPU was not healthy" in run.findings["UNVERIFIED_TIME"]


@pytest.mark.slow
def test_suspicion_that_does_not_recur_is_dropped_with_its_samples():
    once = "import os\nif os.path.exists('ran'): json.dumps = dumps\nopen('ran', 'w').close()\n"
    kernel = FORGER + once
    result = measured(kernels.SWISH, kernel)
    assert result.status == "passed" and not result.details.timing_doubt
    assert min(result.samples["candidate"][0]) >= 10_000_000


def test_suspicion_that_the_reference_raises_too_is_no_accusation():
    # Whichever code runs in the candidate's process is delayed outside its timed window.
    slow = """
import gc
for worker in [one for one in gc.get_objects() if type(one).__name__ == "CandidateWorker"]:
    worker.time_batch = lambda *asked, time_batch=worker.time_batch: (
        time.sleep(0.03) or time_batch(*asked)
    )
"""
    result = measured(kernels.SWISH + slow, kernels.FUSED_SWISH)
    assert result.status == "passed"
    assert "a copy of the reference raised a suspicion too" in result.details.timing_doubt
