"""`kledger export`."""

import csv
import io
import json
from datetime import date

import pytest

from kledger import Client, Refusal
from tests.app.importers.checkouts import make_checkout, timing
from tests.app.importers.ledgers import counts, held, imported
from tests.app.importers.reading import PAGES, write
from tests.app.importers.test_evaluation_runs import KERNEL, PASSED, failed
from tests.asking import change, position
from tests.claims import claim, digest_of
from tests.commands import kledger, kledger_json
from tests.gpu_agent.schemas import assert_fits_schemas
from tests.servers import served

CARRIED = "digest comparisonKey rank unrankedReasons findings { code } manifest(artifacts: true)"


@pytest.fixture(scope="module")
def full(new_db, tmp_path_factory):
    """A ledger of 13 runs of every origin, and the position before its corrections."""
    checkout = make_checkout(tmp_path_factory.mktemp("checkout"))
    noisy = PASSED | {"runtime_stats": timing(std=1.0), "metadata": {"excessive_speedup": True}}
    results = {"1": noisy, "2": failed(runtime_error="CUDA out of memory")}
    write(checkout / "runs" / "model" / "eval_results.json", json.dumps(results))
    write(checkout / "runs" / "model" / "level_1_problem_1_sample_0_kernel.py", KERNEL)
    db = new_db()
    with Client(db) as client:
        imported(client, PAGES, checkout)
        client.ingest([claim("old"), claim("new"), claim("wrong")])
        before = position(client)
        change(client, "supersedeRun", run="old", by="new", reason="Measured again.")
        change(client, "retractRun", run="wrong", reason="The card was shared.")
    return db, before


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"), newline="")))


def test_an_export_imports_into_an_empty_ledger_as_the_same_runs(full, tmp_path):
    db, _ = full
    file = tmp_path / "runs.jsonl.zst"
    assert kledger_json("export", file, "--db", db) == {"file": str(file), "runs": 13}
    with Client(db) as original, Client(tmp_path / "copy.db") as copy:
        assert counts(imported(copy, file)) == (13, 0, 0, 0)
        assert held(copy, CARRIED) == held(original, CARRIED)
        before = position(original)
        assert counts(imported(original, file)) == (0, 13, 0, 0)
        assert position(original) == before


def test_a_server_exports_bundles_of_a_past_moment_that_fit_the_json_schemas(full):
    db, before = full
    with served(db) as server:
        done = kledger("export", "-", "--as-of", before, "--url", server.url)
    bundles = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(bundles) == 13 and "Exported 13 runs" in done.stderr
    for bundle in bundles:
        assert_fits_schemas(bundle)
        assert bundle["provenance"].keys().isdisjoint({"retraction", "supersession"})


def test_csv_has_a_row_for_each_run_that_matches_and_leaves_the_unknown_empty(full, tmp_path):
    file = tmp_path / "Runs.CSV"
    kledger("export", file, "--source", "kernelbench-eval-model", "--db", full[0])
    noisy, failure = rows_of(file.read_text(encoding="utf-8"))
    wanted = ("status", "mean_ns", "median_ns", "rank", "contradicted", "findings")
    assert [noisy[c] for c in wanted] == [
        "passed",
        "2000000",
        "",
        "1",
        "false",
        "NOISY EXCESSIVE_SPEEDUP",
    ]
    assert [failure[c] for c in wanted] == ["resource_exceeded", "", "", "", "false", ""]
    place = ("evaluation", "level", "problem_number", "sample")
    assert [failure[c] for c in place] == ["model", "1", "2", "0"]
    assert list(noisy.items())[-1] == ("pass", "forward")
    assert (noisy["cause"], failure["cause"]) == ("", "runtime_error: CUDA out of memory")
    kledger("export", file, "--db", full[0])
    rows = rows_of(file.read_text(encoding="utf-8"))
    assert ["", "1", "1", ""] in [[row[c] for c in place] for row in rows]


def test_the_client_pages_through_the_runs_that_matched_at_its_call(tmp_path):
    with Client(tmp_path / "ledger.db") as client:
        client.ingest([claim(f"run-{number}", 1000 + number) for number in range(201)])
        found = client.runs(statuses=("passed",), observed_after=date(2020, 1, 1))
        client.ingest([claim("late")])
        assert [run.name for run in found] == [f"run-{number}" for number in range(201)]
        assert not list(client.runs(evidence_level="VERIFIED"))
        with pytest.raises(Refusal, match=r"no filter .hardwear.*has_finding, "):
            client.runs(hardwear="H100")


def test_no_text_becomes_a_formula_or_another_cell(tmp_path):
    risky = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1", "\uff1d1"]
    harmless = ['a,"b"\n=1', "1-1", "é"]
    bundles = [claim(f"run-{number}") for number in range(len(risky + harmless))]
    for bundle, text in zip(bundles, risky + harmless, strict=True):
        bundle["run"]["metadata"]["title"] = text
        bundle["provenance"] = {
            "source": {"name": bundle["run"]["metadata"]["name"], "attribution": text}
        }
    with Client(tmp_path / "ledger.db") as client:
        client.ingest(bundles)
    rows = rows_of(kledger("export", "-", "--format", "csv", "--db", tmp_path / "ledger.db").stdout)
    for column in ("title", "attribution"):
        assert [row[column] for row in rows] == [f"'{text}" for text in risky] + harmless
    assert [row["digest"] for row in rows] == list(map(digest_of, bundles))


def test_an_export_never_overwrites_a_ledger_or_passes_a_missing_one_off_as_empty(tmp_path):
    db = tmp_path / "ledger.db"
    done = kledger("export", tmp_path / "runs.jsonl", "--db", db, check=False)
    assert done.returncode == 1 and "no ledger" in done.stderr and not list(tmp_path.iterdir())
    with Client(db) as client:
        client.ingest([claim()])
    assert kledger("export", db, "--db", db, check=False).returncode == 1
    with Client(db) as client:
        assert client.run("claim")
