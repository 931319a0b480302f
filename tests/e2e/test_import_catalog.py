"""KernelIndex's catalog export, restored into a ledger."""

import json

import pytest
import zstandard

from kledger import Client
from kledger_domain.manifests.envelope import manifest
from tests.app.importers.catalogs import PUBLISHED_AT, catalog_rows, table
from tests.app.importers.ledgers import counts, held, imported
from tests.app.importers.reading import digests, lines, samples, write
from tests.asking import position, run_of
from tests.claims import claim, digest_of
from tests.shared_data import data_path

pytestmark = pytest.mark.sqlite_in_ci


@pytest.fixture
def client(db):
    with Client(db) as client:
        yield client


def import_rows(client, tmp_path, rows):
    return imported(client, write(tmp_path / "catalog", zstandard.compress(lines(rows).encode())))


def test_the_flashinfer_catalog_is_restored_whole(client):
    path = data_path("kernelindex", "catalog-flashinfer.jsonl.zst")
    with zstandard.open(path, "rt", encoding="utf-8") as file:
        rows = table(map(json.loads, file), "benchmark_runs")
    report = imported(client, path)
    assert counts(report) == (1937, 0, 0, 0)
    assert report["leftOut"] == {"measurements": 1851, "record_events": 1622}

    selection = "digest comparisonKey aliases status rank unrankedReasons evidenceLevel card"
    runs = held(client, selection + " source { license attribution }")
    assert [(run["digest"], run["comparisonKey"], run["aliases"]) for run in runs] == [
        (row["runDigest"], row["comparisonKey"], [row["id"]]) for row in rows
    ]
    assert {run["card"] for run in runs} == {"NVIDIA B200", "NVIDIA GB200"}
    unranked = [run for run in runs if run["rank"] is None]
    assert len(unranked) == 86
    for run in unranked:
        assert run["status"].replace("_", " ") in run["unrankedReasons"][0].replace("_", " ")
    assert {(run["evidenceLevel"], run["source"]["license"]) for run in runs} == {
        ("REPORTED", "Apache-2.0")
    }
    assert all(run["source"]["attribution"] for run in runs)
    for row in rows[::200]:
        assert client.run(row["id"]).digest == row["runDigest"]


def test_retraction_and_supersession_carry_over_once(client, tmp_path):
    rows = catalog_rows(samples(3))
    _, second, third = table(rows, "benchmark_runs")
    second |= {"retractedAt": PUBLISHED_AT, "retractionReason": "The card was hot."}
    third["supersedesId"] = "run-0"
    import_rows(client, tmp_path, rows)
    old, retracted, new = held(client, "rank retraction { reason } supersession { by { digest } }")
    assert old["supersession"]["by"]["digest"] == digests(samples(3))[2]
    assert retracted["retraction"] == {"reason": "The card was hot."}
    assert (old["rank"], retracted["rank"], new["rank"]) == (None, None, 1)
    before = position(client)
    assert counts(import_rows(client, tmp_path, rows[::-1])) == (0, 3, 0, 0)
    assert position(client) == before


def suite_run(seconds, statistic):
    """A leaderboard entry: a score over several cases, on an AMD card."""
    base = claim(files=False)
    suite = {
        "operationSpecDigest": digest_of(base["operation"]),
        "cases": [{"externalId": f"case-{size}", "axes": {"size": size}} for size in (64, 128)],
        "correctness": {"comparator": "leaderboard_check"},
        "aggregation": {"metric": "score", "statistic": statistic},
    }
    card = {"vendor": "amd", "product": "AMD Instinct MI300X", "architecture": "gfx942"}
    host = {"hardware": card, "software": {}}
    parts = {
        "workload": manifest("WorkloadSuite", "board", None, suite),
        "environment": manifest("ExecutionEnvironment", "amd-host", None, host),
    }
    score = {"metric": "score", "unit": "s", "statistic": statistic, "value": seconds}
    spec = {key: value for key, value in base["run"]["spec"].items() if key != "timing"}
    spec |= {f"{role}Digest": digest_of(part) for role, part in parts.items()}
    spec |= {"measurements": [score], "sourceNative": {"source": "lab"}}
    return base | parts | {"run": manifest("BenchmarkRun", "entry", None, spec)}


def test_a_leaderboard_of_260_scores_in_seconds_is_ranked(client, tmp_path):
    board = [suite_run((260 - number) / 1e6, "geomean") for number in range(260)]
    rows = catalog_rows([*board, suite_run(0.5, "unspecified")], policy=None)
    assert counts(import_rows(client, tmp_path, rows)) == (261, 0, 0, 0)
    assert [run["rank"] for run in held(client, "rank")] == [*range(260, 0, -1), 1]
    selection = "hardware primaryNs primary { metric statistic unit } workload { cases }"
    assert run_of(client, "run-260", selection + " source { name license }") == {
        "hardware": "AMD Instinct MI300X",
        "primaryNs": 500_000_000,
        "primary": {"metric": "score", "statistic": "unspecified", "unit": "s"},
        "workload": {"cases": 2},
        "source": {"name": "Lab results", "license": None},
    }


def test_a_latency_of_eleven_seconds_is_served(client, tmp_path):
    import_rows(client, tmp_path, catalog_rows([claim(ns=11 * 10**9)]))
    run = run_of(client, "run-0", "headline timing { medianNs }")
    assert run == {"headline": "11.0 s", "timing": {"medianNs": 11 * 10**9}}
