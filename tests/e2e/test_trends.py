import csv
import json
import random
from contextlib import closing
from dataclasses import replace

import pytest

from kledger import Client
from kledger_agent.measuring.sources.repositories import Repository
from kledger_domain.conditions import Conditions
from kledger_domain.verification.protocols import CUDA_TIMER, measuring_protocol
from tests.app.importers import test_liger as liger
from tests.app.importers.reading import write
from tests.claims import MS, PCIE
from tests.e2e.libraries import library as library
from tests.e2e.libraries import ops
from tests.histories import run_at

DOUBLED = 7


@pytest.fixture
def commits(library, monkeypatch):
    """Twelve commits, by a clock that runs backwards."""
    for number in range(1, 12):
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"2026-01-{20 - number:02}T00:00:00Z")
        library.commit(f"Change {number}", {"mylib/unused.py": f"# {number}"})
    return [Repository(library.root).revision(name=f"HEAD~{11 - n}") for n in range(12)]


def measured(commits):
    """A run at each commit, taken in no order."""
    rng = random.Random(0)
    return [
        run_at(
            commit,
            round(MS * (1 + (index >= DOUBLED)) * rng.uniform(0.96, 1.04)),
            observed_at=f"2026-03-{day:02}T08:00:00.000Z",
        )
        for (index, commit), day in zip(
            enumerate(commits), rng.sample(range(1, 29), 12), strict=True
        )
    ]


def ingest(db, bundles):
    with closing(Client(db)) as client:
        assert not client.ingest(bundles).user_errors


def trends(library, options=""):
    done = library.run(f"trend --json {options}")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_commit_that_doubled_the_time_is_named_and_no_other(library, commits, db, monkeypatch):
    monkeypatch.setenv("KLEDGER_DB", db)
    others = [
        run_at(commits[2], 9 * MS, "edited", dirty=True),
        run_at(commits[3], 9 * MS, "other-card", hardware=PCIE),
        run_at(commits[4], 9 * MS, "other-function", function="shift"),
        run_at(commits[5], 9 * MS, "failed", status="incorrect_numerical"),
        run_at(commits[6], 9 * MS, "disturbed", peak=2_500_000),
    ]
    ingest(db, [*reversed(measured(commits)), *others])
    (trend,) = trends(library)
    assert [point["commit"] for point in trend["points"]] == [one.commit for one in commits]
    assert [point["runCount"] for point in trend["points"]] == [1] * 6 + [2] + [1] * 5
    assert [(one["subject"], one["laterPoints"]) for one in trend["failures"]] == [("Change 5", 6)]
    assert [point["peakBytes"] for point in trend["points"]] == [None] * 6 + [2_500_000] + [
        None
    ] * 5
    assert "2.5 MB" in library.run("trend").stdout and "2.5 MB" in library.run("runs").stdout
    rows = csv.DictReader(library.run("export - --format csv").stdout.splitlines())
    exported = {row["name"]: (row["commit"], row["peak_bytes"]) for row in rows}
    assert exported["disturbed"] == (commits[6].commit, "2500000")
    assert exported["edited"] == (f"{commits[2].commit}-dirty", "")
    (shift,) = trend["shifts"]
    assert (shift["before"]["subject"], shift["after"]["subject"]) == ("Change 6", "Change 7")
    assert shift["ratio"] == pytest.approx(2, rel=0.05) and shift["commitsBetween"] == 0
    old, new = (commit.version for commit in commits[DOUBLED - 1 : DOUBLED + 1])
    assert f'between {old} "Change 6" and {new} "Change 7".' in library.run(f"trend {new}").stdout

    library.run(f"retract {new} --reason=Throttled")
    assert "may lie in 1 untimed commit" in library.run("trend").stdout
    with closing(Client(db)) as client:
        before = client.query("{ position }")["position"] - 1
    assert trends(library, f"--as-of {before}") == [trend]


@pytest.mark.slow
def test_measured_commits_make_one_trend_without_their_references(library, monkeypatch):
    monkeypatch.setenv("KLEDGER_WARMUP_SECONDS", "0")
    monkeypatch.setenv("KLEDGER_SAMPLE_BUDGET_SECONDS", "0")
    point = "--axis rows=2 --axis dtype=fp32 --submit"
    library.measure(point)
    assert "no trend yet" in library.run("trend").stderr
    library.commit("Sleep", {"mylib/ops.py": ops("time.sleep(0.02)")})
    library.measure(point)
    for number in (1, 2):
        library.commit(f"Break {number}", {"mylib/ops.py": ops(f"x = x + {number}")})
        library.measure(point)
    (trend,) = trends(library, "benchmarks/bench_scale.py")
    assert [one["subject"] for one in trend["failures"]] == ["Break 1", "Break 2"]
    assert trend["name"] == "mylib/ops.py:scale"
    # On a busy host, one point is not enough to confirm it.
    (shift,) = trend["shifts"] or [trend["unconfirmedShift"]]
    assert shift["after"]["subject"] == "Sleep"
    assert "No problem or run is called 'nothing'" in library.run("trend nothing").stderr


def test_failed_commits_are_listed_in_their_places_and_no_time_of_zero(
    library, commits, db, monkeypatch
):
    monkeypatch.setenv("KLEDGER_DB", db)
    failed = {"status": "compile_error", "timing": None}
    outcomes = [(MS, {}), (MS, failed), (0, {}), (MS, failed), (MS, {}), (MS, failed)]
    runs = [
        run_at(commit, ns, observed_at=f"2026-03-0{day}T08:00:00.000Z", **given)
        for day, (commit, (ns, given)) in enumerate(zip(commits, outcomes, strict=False), 1)
    ]
    ingest(db, runs[:2])
    assert [(one["pointCount"], one["failureCount"]) for one in trends(library)] == [(1, 1)]
    ingest(db, runs)
    library.run(f"retract {commits[3].version} --reason=Mistaken")
    printed = library.run("trend").stdout
    rows = [line.split()[:2] for line in printed.splitlines()]
    listed = [row for row in rows if row and row[0] in {one.version for one in commits}]
    expected = ((0, "1.00"), (1, "failed"), (4, "1.00"), (5, "failed"))
    assert listed == [[commits[n].version, time] for n, time in expected]
    assert "Change 5 · compile_error" in printed and "failed at 2 commits" in printed


def test_commits_of_a_shallow_clone_are_placed_by_their_dates(library, monkeypatch, tmp_path):
    library.git("remote", "add", "origin", "https://example.com/lab/mylib")
    for day in (1, 2):
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"2026-01-0{day}T00:00:00Z")
        library.commit(f"Day {day}", {"mylib/unused.py": f"# {day}"})
    older = Repository(library.root).revision(name="HEAD~")
    (library.root / ".git" / "shallow").write_text(library.git("rev-parse", "HEAD") + "\n")
    newer = Repository(library.root).revision()
    earlier = run_at(newer, 2 * MS, observed_at="2026-03-01T08:00:00.000Z")
    ingest(tmp_path / "ledger.db", [earlier, run_at(older, MS)])
    (shift,) = (trend["unconfirmedShift"] for trend in trends(library))
    assert (shift["after"]["subject"], shift["commitsBetween"]) == ("Day 2", None)


@pytest.mark.parametrize("depth", ["-1", "9" * 20, "deep"])
def test_commits_with_no_possible_depth_are_shown_over_dates(library, tmp_path, depth):
    commit = Repository(library.root).revision()
    runs = [
        run_at(replace(commit, commit=f"{n}" * 40), n * MS, observed_at=f"2026-03-0{n}T08:00:00Z")
        for n in (1, 2)
    ]
    for run in runs:
        run["implementation"]["metadata"]["labels"]["commit_depth"] = depth
    ingest(tmp_path / "ledger.db", runs)
    (trend,) = trends(library)
    assert not trend["overCommits"] and trend["unconfirmedShift"]["ratio"] == 2


def test_ligers_tables_give_a_trend_over_dates_for_each_provider(library, tmp_path):
    for month, ms in enumerate((0.7, 0.71, 0.705, 0.55, 0.56, 0.555), 1):
        at = {"timestamp": f"2025-0{month}-01 12:00:00", "liger_version": f"0.{month}.0"}
        other = {"kernel_provider": "torch", "y_value_50": 0.6 + month / 1000}
        file = write(tmp_path / "liger.csv", liger.table(at | {"y_value_50": ms}, at | other))
        library.run(f"import {file}")
    own, other = trends(library)
    assert (own["name"], other["name"], other["shifts"]) == ("liger", "torch", [])
    assert (
        "1.27× faster, 705 µs to 555 µs, between 2025-03-01 12:00 (0.3.0) and 2025-04-01 12:00"
        in library.run("trend rms_norm_forward").stdout
    )
    rows = csv.DictReader(library.run("export - --format csv").stdout.splitlines())
    assert {row["pass"] for row in rows} == {"forward"}


def test_a_trend_and_the_export_name_the_pass_that_was_timed(library, commits, tmp_path):
    protocol = measuring_protocol(CUDA_TIMER, Conditions(passes="backward"))
    runs = [
        run_at(one, MS, protocol=protocol, observed_at=f"2026-03-0{day}T08:00:00.000Z")
        for day, one in enumerate(commits[:2], 1)
    ]
    ingest(tmp_path / "ledger.db", runs)
    assert " · backward pass · " in library.run("trend").stdout
    assert library.run("export - --format csv").stdout.rstrip().endswith(",backward")
