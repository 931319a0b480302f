"""KernelBench's checkout, and the timing files and evaluation runs that people made with it."""

import csv
import json
import os
from collections import Counter

import pytest

from kledger import Client
from kledger.cli.read.score_comparison import find_comparison, print_comparison
from tests.app.importers.checkouts import (
    NAMES,
    TIMING_FILE,
    commit,
    git,
    make_checkout,
    module,
    timing,
    timings,
)
from tests.app.importers.ledgers import counts, held, imported
from tests.app.importers.reading import PAGES, write
from tests.asking import position, run_of
from tests.commands import kledger
from tests.gpu_agent.schemas import assert_fits_schemas
from tests.shared_data import data_path, kernelbench_dir

LATER = "2026-06-01T00:00:00Z"
TOGETHER = ("kernelbench", "other-timing", "H100_together", "baseline_time_torch.json")


@pytest.fixture
def client(tmp_path):
    with Client(tmp_path / "ledger.db") as client:
        yield client


@pytest.fixture
def checkout(tmp_path):
    return make_checkout(tmp_path / "checkout")


@pytest.fixture(scope="module")
def problems(tmp_path_factory):
    """Modules of our own under KernelBench's 250 names, for counts that rest on names alone."""
    folder = tmp_path_factory.mktemp("problems")
    published = data_path("kernelbench", "timing", "H100_Modal", "baseline_time_torch.json")
    for level, entries in json.loads(published.read_text()).items():
        for rows, name in enumerate(entries, 1):
            write(folder / level / name, f"# {level}\n{module(rows)}")
    return folder


@pytest.fixture(scope="module")
def published(new_db, tmp_path_factory):
    """A clone of the real checkout, a ledger that holds it, and the import's report."""
    clone = tmp_path_factory.mktemp("clone")
    git(clone, "clone", "--shared", str(kernelbench_dir()), ".")
    with Client(new_db()) as client:
        yield clone, client, imported(client, clone)


def test_a_commit_that_changes_only_a_readme_adds_no_event(db, checkout):
    with Client(db) as client:
        assert counts(imported(client, checkout)) == (3, 0, 0, 0)
        before = position(client)
        assert counts(imported(client, checkout)) == (0, 3, 0, 0)
        write(checkout / "results" / "timing" / "README.md", "Other words.\n")
        commit(checkout, when=LATER)
        assert counts(imported(client, checkout)) == (0, 3, 0, 0)
        assert position(client) == before


def test_only_an_entry_with_new_figures_or_a_new_module_is_a_new_run(client, checkout):
    imported(client, checkout)
    write(checkout / TIMING_FILE, timings(**{NAMES[0]: timing(3.0)}))
    assert counts(imported(client, checkout)) == (1, 2, 0, 0)
    os.utime(checkout / TIMING_FILE, (1e9, 1e9))
    commit(checkout, when=LATER)
    assert counts(imported(client, checkout)) == (0, 3, 0, 0)
    write(checkout / "KernelBench" / "level1" / NAMES[1], module(99))
    report = imported(client, checkout)
    assert counts(report) == (1, 2, 0, 0)
    assert report["findings"] == {"SOURCE_CHANGED_SINCE_MEASURED": 1}


def test_importing_stores_the_modules_and_approves_them_only_if_asked(client, checkout):
    def files():
        return run_of(client, f"lab/torch/level1/{NAMES[0]}", "artifacts { name approved }")

    imported(client, checkout)
    assert files() == {"artifacts": [{"name": NAMES[0], "approved": False}]}
    imported(client, checkout, approve=True)
    assert files() == {"artifacts": [{"name": NAMES[0], "approved": True}]}


def test_findings_are_summed_up_filtered_by_and_shown(client, checkout, tmp_path):
    write(checkout / TIMING_FILE, timings(**{NAMES[1]: timing(std=0.5)}))
    db = ("--db", tmp_path / "ledger.db")
    assert "Findings: 1 NOISY." in kledger("import", checkout, *db).stdout
    (run,) = held(client, "id externalId", finding="NOISY")
    assert run["externalId"].endswith(NAMES[1])
    assert "25% of the mean" in kledger("show", run["id"], *db).stdout


def test_a_file_with_two_cards_is_split_by_card(client, problems):
    (file,) = data_path("kernelbench", "other-timing", "A10G_modal").iterdir()
    cards = {
        f"{level}/{name}": entry["hardware"]
        for level, entries in json.loads(file.read_text()).items()
        for name, entry in entries.items()
    }
    assert Counter(cards.values()) == {"NVIDIA A10G": 110, "NVIDIA A10": 140}
    assert counts(imported(client, file, problems=problems)) == (238, 0, 12, 0)
    assert {run["externalId"]: run["hardware"] for run in held(client, "externalId hardware")} == {
        f"A10G_modal/torch/{name}": card
        for name, card in cards.items()
        if (problems / name).exists()
    }


def test_the_nulls_of_a_timing_file_are_reported_in_one_line(tmp_path, problems):
    folder = data_path("kernelbench", "other-timing", "A800-SXM4-40GB")
    done = kledger("import", folder, "--problems", problems, "--db", tmp_path / "ledger.db")
    (line,) = (line for line in done.stdout.splitlines() if line.startswith("Skipped"))
    assert line.startswith("Skipped 35 in") and "null" in line
    assert "215 runs added, 0 unchanged, 35 skipped, 0 rejected." in done.stdout


def test_an_evaluation_run_keeps_its_failures_and_names_what_is_missing(client, problems):
    folder = data_path("kernelbench", "eval-runs", "gemini_level1_run")
    report = imported(client, folder, problems=problems)
    assert counts(report) == (98, 0, 2, 0)
    assert [p["where"].split(": ")[1] for p in report["problems"]] == ["problem 57", "problem 68"]
    runs = held(client, "status manifest")
    statuses = Counter(run["status"] for run in runs)
    assert (statuses["passed"], statuses["resource_exceeded"]) == (37, 10)
    score = client.query('{ score(name: "gemini_level1_run") { missing claimed { correct } } }')
    assert score["score"] == {"missing": [57, 68], "claimed": {"correct": 0.37}}
    for run in runs[::5]:
        assert_fits_schemas(run["manifest"])


def test_rows_without_hardware_are_accounted_for(client, problems):
    folder = data_path("kernelbench", "eval-runs", "openrouter_deepseek_v4_pro_leaderboard_l1")
    report = imported(client, folder, problems=problems)
    assert counts(report) == (54, 0, 0, 0)
    assert "8 rows without hardware (problems 17, 49, 65, 68, 70, 71, 72, 85)" in str(report)
    runs = held(client, "hardware sourceMetrics { name }")
    assert {run["hardware"] for run in runs} == {"NVIDIA GeForce RTX 4090"}
    assert sum({"name": "hardware_assumed"} in run["sourceMetrics"] for run in runs) == 8


def test_two_real_evaluations_compare_as_their_files_read(client, problems, capsys):
    names, tried, solved = (
        ["gemini_level1_run", "openrouter_deepseek_v4_pro_leaderboard_l1"],
        [],
        [],
    )
    for name in names:
        folder = data_path("kernelbench", "eval-runs", name)
        imported(client, folder, problems=problems)
        results = json.loads((folder / "eval_results.json").read_text())
        first = {int(n): r[0] if isinstance(r, list) else r for n, r in results.items()}
        tried.append(set(first))
        solved.append({number for number, result in first.items() if result["correctness"]})
    found = find_comparison(client, names, {})["comparison"]
    for index in (0, 1):
        results = [result for row in found["rows"] if (result := row["results"][index])]
        assert {result["problem"] for result in results} == tried[index]
        assert {result["problem"] for result in results if result["correct"]} == solved[index]
    (pair,), (a, b), both = found["pairs"], solved, tried[0] & tried[1]
    for contest, among in (("correctness", {*range(1, 101)}), ("correctnessWhereBothRan", both)):
        counts = [pair[contest][name] for name in ("wins", "losses", "ties")]
        assert counts == [len(among & a - b), len(among & b - a), len(among - (a ^ b))]
    print_comparison(found)
    printed = capsys.readouterr().out
    assert "(p = 0.029), but only if missing results count as failures" in printed
    assert "Speed is not compared, since they differ in GPU" in printed


def test_the_checkout_gives_the_runs_that_kernelindex_gives(published):
    _, client, report = published
    assert counts(report) == (1000, 0, 0, 0)
    selection = """externalId digest comparisonKey rank artifacts { digest }
        workload { digest } operation { digest family problemId }"""
    runs = {run["externalId"]: run for run in held(client, selection)}
    assert len({run["operation"]["problemId"] for run in runs.values()}) == 250
    with data_path("kernelbench", "expected-runs.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert len(rows) == 672
    for row in rows:
        assert {column: str(runs[row["externalId"]][column]) for column in row} == row
    for line in data_path("kernelbench", "expected-problems.jsonl").read_text().splitlines():
        problem = json.loads(line)
        run = runs[f"H100_Modal/torch/{problem['problem']}"]
        assert run["artifacts"] == [{"digest": problem["sourceDigest"]}]
        assert run["workload"]["digest"] == problem["workloadDigest"]
        assert run["operation"]["digest"] == problem["operationDigest"]
        assert run["operation"]["family"] == problem["family"]


def test_the_checkouts_findings(published):
    _, client, report = published
    assert report["findings"] == {"NOISY": 16, "SOURCE_CHANGED_SINCE_MEASURED": 10}
    changed = held(client, "externalId", finding="SOURCE_CHANGED_SINCE_MEASURED")
    places = (run["externalId"].split("/") for run in changed)
    assert Counter((host, level, name.split("_")[0]) for host, _, level, name in places) == {
        (host, "level1", number): 2
        for host, numbers in {"H100_PCIe_LambdaLabs": "12 92 97", "H100_Modal": "12 97"}.items()
        for number in numbers.split()
    }


def test_the_checkout_again_adds_no_event_even_after_a_readme_commit(published):
    clone, client, _ = published
    imported(client, PAGES)
    before = position(client)
    assert counts(imported(client, clone)) == (0, 1000, 0, 0)
    write(clone / "results" / "timing" / "README.md", "Other words.\n")
    commit(clone, when=LATER)
    assert counts(imported(client, clone)) == (0, 1000, 0, 0)
    assert position(client) == before


def test_timings_of_older_problems_are_exposed_and_kept_apart(client):
    checkout = kernelbench_dir()
    report = imported(client, data_path(*TOGETHER), problems=checkout)
    assert counts(report) == (238, 0, 12, 0)
    assert report["findings"]["FASTER_THAN_HARDWARE"] == 78
    assert "probably measured on other versions of the problems" in report["notes"][-1]
    assert held(client, "rank", finding="FASTER_THAN_HARDWARE") == [{"rank": None}] * 78

    imported(client, checkout / "results" / "timing" / "H100_Modal")
    keys = {"H100_together": set(), "H100_Modal": set()}
    for run in held(client, "externalId comparisonKey", hardware="H100 80GB HBM3"):
        keys[run["externalId"].split("/")[0]].add(run["comparisonKey"])
    assert [len(found) for found in keys.values()] == [238, 250]
    assert not set.intersection(*keys.values())
