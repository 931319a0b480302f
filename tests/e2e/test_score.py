"""Scores of an evaluation run, on a level of eight problems that can be worked out by hand.

problem    1    2    3    4    5      6             7        8
eager ms   6    6    6    6    6      6             6        6
kernel ms  1.5  3    6    12   wrong  not compiled  missing  missing
speed-up   4    2    1    0.5
"""

import json

import pytest

from kledger import Client
from kledger.ledger import Ledger
from kledger.settings import read_settings
from tests.app.importers.checkouts import module, timing
from tests.app.importers.ledgers import imported
from tests.app.importers.reading import write
from tests.app.importers.test_evaluation_runs import CARD, KERNEL, PASSED, failed
from tests.asking import change, position, refused
from tests.claims import MS, PCIE
from tests.commands import kledger
from tests.runners import Runner, client_on

SCORE = """query($baseline: String, $sample: Int, $compile: Boolean, $asOf: AsOf) {
  score(name: "model", baseline: $baseline, sample: $sample, compile: $compile, asOf: $asOf) {
    problems missing baseline baselines withoutBaseline terms notes
    claimed { ...figures } confirmed { ...figures }
  }
}
fragment figures on ScoreFigures { compiled correct fastP { share atMost } geometricMeanSpeedup }"""


def passed(ms, **changes):
    stats = timing(ms, std=0.0, min=ms, max=ms)
    return PASSED | {"runtime": ms, "runtime_stats": stats} | changes


def evaluate(client, checkout, results):
    file = write(checkout / "runs" / "model" / "eval_results.json", json.dumps(results))
    assert not imported(client, file, approve=True)["rejected"]


def time_baseline(client, checkout, host, ms=6.0, numbers=range(1, 9), mode="eager", **changes):
    entries = {f"{number}_ReLU.py": timing(ms, **changes) for number in numbers}
    file = write(checkout / host / "times.json", json.dumps({"level1": entries}))
    assert imported(client, file, mode=mode)["added"] == len(entries)


def score(client, **asked):
    return client.query(SCORE, asked)["score"]


def shares(figures):
    return [fast["share"] for fast in figures["fastP"]]


@pytest.fixture
def checkout(tmp_path):
    for number in range(1, 9):
        write(tmp_path / "KernelBench" / "level1" / f"{number}_ReLU.py", module(number))
        kernel = f"level_1_problem_{number}_sample_0_kernel.py"
        write(tmp_path / "runs" / "model" / kernel, f"# {number}\n{KERNEL}")
    return tmp_path


@pytest.fixture
def ledger(db):
    return Ledger.open(db, read_settings())


@pytest.fixture
def client(ledger, checkout):
    results = dict(enumerate(map(passed, (1.5, 3.0, 6.0, 12.0)), 1))
    with client_on(ledger) as client:
        evaluate(client, checkout, results | {5: failed(**CARD), 6: failed(False, **CARD)})
        yield client


def test_the_score_is_the_one_worked_out_by_hand(client, checkout, db):
    time_baseline(client, checkout, "lab-a")
    found = score(client)
    claimed = found["claimed"]
    assert (found["problems"], found["missing"], found["baseline"]) == (8, [7, 8], "lab-a")
    assert (claimed["compiled"], claimed["correct"]) == (5 / 8, 4 / 8)
    assert shares(claimed) == [4 / 8, 2 / 8, 1 / 8]
    assert claimed["geometricMeanSpeedup"] == pytest.approx((4 * 2 * 1 * 0.5) ** (1 / 4))
    assert shares(found["confirmed"]) == [0, 0, 0]

    printed = " ".join(kledger("score", "model", "--db", db).stdout.split())
    assert "fast_1 25.0% 25.0% 0.0%" in printed and "speed-up 1.41× 1.41× unknown" in printed
    assert "counted as failures: 2 problems (7, 8)" in printed


def test_only_a_kernel_that_a_rerun_confirmed_counts_as_confirmed(client, ledger, checkout):
    time_baseline(client, checkout, "lab-a")
    runner, before = Runner.on(ledger, hardware=PCIE), position(client)
    for number, ms, verdict in ((1, 6, "SLOWER"), (2, 3, "CONFIRMED")):
        client.request_rerun(f"model/level1/{number}/0")
        assert runner.complete(ms * MS)["verdict"] == verdict
    found = score(client)
    assert shares(found["claimed"]) == [4 / 8, 2 / 8, 1 / 8]
    assert shares(found["confirmed"]) == [1 / 8, 1 / 8, 0]
    assert found["confirmed"]["geometricMeanSpeedup"] == pytest.approx(2)
    assert "reruns contradict it: 1 problem (1)" in str(found["notes"])
    assert shares(score(client, asOf={"position": before})["confirmed"]) == [0, 0, 0]


def test_no_other_card_mode_or_version_of_a_problem_lends_a_baseline(client, checkout):
    time_baseline(client, checkout, "other-card", hardware="NVIDIA H100 80GB HBM3")
    time_baseline(client, checkout, "compiled", mode="inductor")
    write(checkout / "KernelBench" / "level1" / "1_ReLU.py", module(100))
    time_baseline(client, checkout, "resized", numbers=[1])
    found = score(client)
    assert (found["baselines"], found["withoutBaseline"]) == ([], 4)
    assert shares(found["claimed"]) == [4 / 8, None, None]
    assert found["claimed"]["geometricMeanSpeedup"] is None
    assert "No baseline on NVIDIA H100 PCIe" in found["notes"][0]
    assert found["notes"][0].endswith("`kledger measure KernelBench/level1 --device cuda --submit`")
    compiled = score(client, compile=True)
    assert (compiled["terms"], compiled["baselines"]) == (
        "torch.compile timed on compiled",
        ["compiled"],
    )
    assert shares(compiled["claimed"]) == [4 / 8, 2 / 8, 1 / 8]
    with refused("INVALID", "no baseline for these problems and GPU"):
        score(client, baseline="other-card")


def test_the_user_chooses_between_hosts_and_a_partial_baseline_gives_bounds(client, checkout):
    time_baseline(client, checkout, "lab-a")
    time_baseline(client, checkout, "lab-b", ms=2.0, numbers=[1, 2])
    undecided = score(client)
    assert shares(undecided["claimed"])[1] is None and "lab-a, lab-b" in undecided["notes"][0]
    uncompiled = score(client, compile=True)
    assert uncompiled["baselines"] == [] and "--compile --submit`" in uncompiled["notes"][0]
    fast_1 = score(client, baseline="lab-b")["claimed"]["fastP"][1]
    assert fast_1 == {"share": 1 / 8, "atMost": 3 / 8}


def test_each_problem_counts_once_by_its_sample_and_its_last_standing_result(client, checkout):
    time_baseline(client, checkout, "lab-a")
    change(client, "retractRun", run="model/level1/1/0", reason="It cached its output.")
    evaluate(client, checkout, {4: [passed(1.0), passed(4.0, sample_id=1)]})
    first = score(client)
    assert first["missing"] == [1, 7, 8] and shares(first["claimed"]) == [3 / 8, 2 / 8, 1 / 8]
    assert "the last imported counts: 1 problem (4)" in str(first["notes"])
    assert shares(score(client, sample=1)["claimed"]) == [1 / 8, 1 / 8, 0]


def test_a_correct_kernel_that_could_not_be_timed_is_correct_but_never_fast(client, checkout):
    evaluate(client, checkout, {7: PASSED | {"runtime": -1.0, "runtime_stats": {}}})
    claimed = score(client)["claimed"]
    assert (claimed["correct"], shares(claimed)[0]) == (5 / 8, 4 / 8)


def test_an_unknown_name_is_answered_with_the_known_ones(tmp_path, checkout):
    with Client(tmp_path / "ledger.db") as client:
        evaluate(client, checkout, {1: passed(1.0)})
    done = kledger("score", "modle", "--db", tmp_path / "ledger.db", check=False)
    assert done.returncode == 1 and "The ledger has: model." in done.stderr
