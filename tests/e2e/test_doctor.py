"""`kledger doctor`, on this machine's CPU."""

import json

import pytest

from tests.commands import kledger


@pytest.mark.slow
def test_doctor_reports_the_host_and_passes_on_a_cpu():
    done = kledger("doctor", "--device", "cpu", "--json", check=False)
    report = json.loads(done.stdout)
    assert (done.returncode, report["passed"]) == (0, True), report
    assert {"torch", "sandbox", "C++ compiler"} <= {fact["name"] for fact in report["environment"]}
    (sandbox,) = (fact for fact in report["environment"] if fact["name"] == "sandbox")
    assert sandbox["value"].startswith(("bubblewrap", "Landlock")) or sandbox["problem"]
    outcomes = {control["name"]: control["outcome"] for control in report["controls"]}
    assert {outcomes[name] for name in ("lstm", "one-wrong-element", "cached-output")} == {"passed"}
    assert {"short-kernel", "long-kernel", "reference-against-itself"} <= outcomes.keys()


@pytest.mark.slow
def test_doctor_exits_1_where_nothing_can_be_measured():
    env = {"KLEDGER_LOAD_TIMEOUT_SECONDS": "1e-6", "CXX": "absent"}
    done = kledger("doctor", "--device", "cpu", env=env, check=False)
    assert done.returncode == 1
    assert "Install g++" in done.stdout and "Controls: 9 failed." in done.stdout
