import json

import pytest

from kledger.cli.read.trend import trends_of
from kledger_domain.limits import Limits
from tests.app.importers.ledgers import counts, imported
from tests.app.importers.reading import read, write
from tests.e2e.libraries import library as library

STATS = {"min": 0.001, "max": 0.009, "mean": 0.0025, "median": 0.002, "stddev": 1e-4, "rounds": 50}


def result(id="1024", params=None, **stats):
    return {
        "fullname": f"tests/test_ops.py::TestNorm::test_rms[{id}]",
        "params": params or {"rows": 1024},
        "options": {"disable_gc": False, "timer": "perf_counter"},
        "stats": STATS | stats,
    }


def results(file, *benchmarks, day=1, **commit):
    stated = {"id": "a" * 40, "time": "2026-01-01T09:00:00+01:00", "dirty": False, "project": "lib"}
    document = {
        "machine_info": {
            "node": f"runner-{day}",
            "machine": "x86_64",
            "python_version": f"3.12.{day}",
            "cpu": {"brand_raw": "AMD EPYC 7763", "count": 4},
        },
        "commit_info": stated | commit,
        "benchmarks": benchmarks or [result()],
        "datetime": f"2026-02-{day:02}T10:00:00.5",
    }
    return write(file, json.dumps(document, indent=4))


def test_a_benchmark_is_its_median_at_its_parameters_on_its_cpu(tmp_path):
    params = {"rows": 1024, "dtype": "UNSERIALIZABLE[torch.float16]", "data": [2, 3]}
    rounds = result("a[b]::c", params, data=[0.00123456789] * 5000)
    file = results(tmp_path / "a.json", rounds)
    (bundle,) = read(file, limits=Limits(max_request_bytes=20_000)).bundles
    spec = bundle.run.spec
    assert (spec.primary.value, spec.timing.samples, spec.std_ns) == (2_000_000, 50, 100_000)
    assert (spec.observed_at, spec.timing.latency_ns.confidence95) == (
        "2026-02-01T10:00:00.500Z",
        None,
    )
    assert bundle.operation.metadata.title == "tests/test_ops.py::TestNorm::test_rms (lib)"
    assert bundle.workload.spec.axes == {"rows": 1024}
    assert bundle.workload.texts == {"data": "[2, 3]", "dtype": "torch.float16"}
    assert bundle.environment.spec.hardware.label == "AMD EPYC 7763 CPU"
    assert read(write(file, json.dumps(json.loads(file.read_text())))).digests == [
        bundle.run.digest
    ]
    (on_gpu,) = read(file, card="NVIDIA B200").bundles
    assert on_gpu.environment.spec.hardware.label == "NVIDIA B200"


def test_functions_as_parameters_are_told_apart_by_their_ids_and_not_their_addresses(tmp_path):
    cases = [
        result(id, {"f": f"UNSERIALIZABLE[<function sum at 0x{address}>]"})
        for id, address in (("sum0", 10), ("sum1", 10), ("sum0", 20))
    ]
    one, other, again = (
        b.workload.digest for b in read(results(tmp_path / "a.json", *cases)).bundles
    )
    assert one == again != other


def test_a_parameters_spelling_matters_only_between_cases_of_one_file(tmp_path):
    def workloads(*values):
        cases = (result(repr(value), {"rows": value}) for value in values)
        return [b.workload.digest for b in read(results(tmp_path / "a.json", *cases)).bundles]

    assert workloads(8) == workloads(8.0) == workloads("8") != workloads("08")
    assert len(set(workloads(8, 8.0))) == 2


def test_commits_of_one_second_make_a_trend_in_order_of_history(library, operator):
    commits = [library.commit(f"Change {n}", {"mylib/unused.py": f"# {n}"}) for n in range(8)]
    folder = library.root / ".benchmarks"
    for n, commit in enumerate(commits):
        results(folder / f"{n}.json", result(median=0.002 * (1 + (n >= 3))), day=9 - n, id=commit)
    results(folder / "edited.json", id=commits[0], dirty=True)
    assert counts(imported(operator, folder)) == (9, 0, 0, 0)
    (trend,) = trends_of(operator, "test_rms", 30)
    assert [(p["commit"], p["runCount"]) for p in trend["points"]] == [(c, 1) for c in commits]
    (shift,) = trend["shifts"]
    assert (shift["after"]["subject"], shift["ratio"], shift["commitsBetween"]) == (
        "Change 3",
        2,
        0,
    )
    copy = write(library.root.parent / "copy.json", (folder / "0.json").read_text())
    assert counts(imported(operator, copy)) == (0, 1, 0, 0)


def test_outside_a_clone_commits_go_by_time_and_results_without_any_by_date(operator, tmp_path):
    stated = [{"id": "f" * 40}, {"id": "1" * 40}, {"id": "2" * 40, "time": "2026-01-01T07:59:00Z"}]
    stated += [{"id": "unversioned", "time": None}] * 2
    for day, commit in enumerate(stated, 1):
        results(tmp_path / "saved" / f"{9 - day}.json", result(rounds=day), day=day, **commit)
    imported(operator, tmp_path / "saved")
    labels = [[point["label"] for point in t["points"]] for t in trends_of(operator, "test_rms", 9)]
    assert labels == [["2222222", "fffffff", "1111111"], ["2026-02-04 10:00", "2026-02-05 10:00"]]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (result(median=2), "not between min and max"),
        (result(median="0,002"), "stats.median"),
        (result(rounds=0), "stats.rounds"),
        (None, "Expected an object"),
    ],
)
def test_a_bad_benchmark_costs_only_itself(tmp_path, bad, cause):
    reading = read(results(tmp_path / "a.json", bad, result()))
    (fault,) = reading.faults
    assert "benchmark 1" in fault and cause in fault and len(reading.bundles) == 1
