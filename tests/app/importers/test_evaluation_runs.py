import json
import os
import tempfile
from pathlib import Path

import pytest

from tests.app.importers.checkouts import TIMING_FILE, module, timing, timings
from tests.app.importers.ledgers import counts, held, imported
from tests.app.importers.reading import read, write
from tests.databases import sqlite_only

BASELINE = "baseline_time_torch.json"
CARD = {"hardware": "NVIDIA H100 PCIe"}
PASSED = {"sample_id": 0, "compiled": True, "correctness": True, "metadata": CARD}
PASSED |= {"runtime": 2.0, "runtime_stats": timing()}
KERNEL = "class ModelNew:\n    pass\n"


def failed(compiled=True, **metadata):
    outcome = {"compiled": compiled, "correctness": False, "metadata": metadata}
    return PASSED | outcome | {"runtime": -1.0, "runtime_stats": {}}


@pytest.fixture
def folder(checkout):
    return checkout / "runs" / "my model"


def evaluate(folder, results, config="level: 1\n", **options):
    if config:
        write(folder / "generation_config.yaml", config)
    file = write(folder / "eval_results.json", json.dumps(results))
    return read(file, observed_at="2026-04-01T00:00:00.000Z", **options)


def test_both_layouts_give_the_same_runs(folder):
    older = evaluate(folder, {"1": PASSED, "2": failed(**CARD)})
    newer = evaluate(folder, {"1": [PASSED], "2": [failed(**CARD)]})
    assert len(older.digests) == 2 and older.digests == newer.digests


def test_a_result_says_where_it_stands_and_shares_the_baselines_workload(checkout, folder):
    (bundle,) = evaluate(folder, {"2": [PASSED | {"sample_id": 3}]}).bundles
    native = bundle.run.spec.source_native
    assert (native.source, native.benchmark) == ("kernelbench-eval", "my model")
    assert native.external_id == "my model/level1/2/3"
    wanted = {"level": 1, "problem": 2, "sample": 3, "level_problems": 3, "compiled": 1}
    assert native.metrics.items() >= wanted.items()
    assert bundle.run.spec.primary.value == 2_000_000
    assert bundle.workload.digest == read(checkout / TIMING_FILE).bundles[1].workload.digest
    assert bundle.provenance.source.license is None


def test_a_kernel_is_stored_beside_its_reference_and_tells_the_level(folder):
    write(folder / "level_1_problem_1_sample_0_kernel.py", KERNEL.replace("\n", "\r\n"))
    reading = evaluate(folder, {"1": PASSED, "2": PASSED}, config=None)
    stored, lacking = reading.bundles
    assert stored.implementation.spec.callable.interface == "kernelbench_model_new"
    assert stored.content(stored.implementation.source_digest) == KERNEL.encode()
    assert stored.content(stored.operation.reference_digest) == module(4).encode()
    assert lacking.implementation.source_digest is None
    assert "1 result without a kernel" in reading.notes


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="there is no /dev/shm")
def test_a_folder_in_shared_memory_is_read_like_any_other(checkout):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        assert len(evaluate(Path(folder), {"1": PASSED}, problems=checkout).bundles) == 1


def test_an_empty_kernel_file_does_not_cost_its_result(folder):
    write(folder / "level_1_problem_1_sample_0_kernel.py", "")
    (bundle,) = evaluate(folder, {"1": failed(compiled=False)}).bundles
    assert bundle.content(bundle.implementation.source_digest) == b""


def test_a_link_brings_in_no_kernel_from_elsewhere(folder, tmp_path):
    folder.mkdir(parents=True)
    (folder / "level_1_problem_1_sample_0_kernel.py").symlink_to(write(tmp_path / "key", "secret"))
    reading = evaluate(folder, {"1": PASSED, "2": PASSED})
    assert [bundle.implementation.source_digest for bundle in reading.bundles] == [None, None]
    assert not reading.faults and "leads out of what was named" in reading.notes


@pytest.mark.parametrize(
    ("target", "named", "followed"),
    [
        ("generated/1.py", ["."], True),
        ("generated/1.py", ["my model", "generated/1.py"], True),
        ("generated/1.py", ["my model"], False),
        (".env", ["."], False),
    ],
)
@sqlite_only
def test_a_link_is_followed_inside_what_was_named(operator, folder, target, named, followed):
    evaluate(folder, {"1": PASSED})
    write(folder.parent / target, KERNEL)
    (folder / "level_1_problem_1_sample_0_kernel.py").symlink_to(f"../{target}")
    imported(operator, *(folder.parent / name for name in named))
    (run,) = held(operator, "artifacts { name }")
    assert len(run["artifacts"]) == 1 + followed


@sqlite_only
def test_stray_files_are_passed_over_and_broken_data_is_not(operator, folder):
    evaluate(folder, {"1": PASSED})
    strays = {"empty.txt": "", "reply.txt": "{}\n```python", "a.log": "run: [1", "b.txt": "[1, 2"}
    for name, text in (strays | {"cut.json": '{"1": [', "page.txt": "Show manifest"}).items():
        write(folder.parent / "logs" / name, text)
    report = imported(operator, folder.parent)
    rejected = {Path(p["where"]).stem for p in report["problems"] if p["outcome"] == "rejected"}
    assert report["added"] == 1 and rejected == {"cut", "page"}
    assert all(f"logs/{name}" in report["notes"][-1] for name in strays)


@pytest.mark.parametrize("named", [["."], ["eval_results.json"], ["eval_results.json", BASELINE]])
@sqlite_only
def test_a_baseline_beside_the_results_is_imported_and_an_old_copy_is_not(operator, folder, named):
    evaluate(folder, {"1": PASSED, "2": PASSED, "3": PASSED})
    write(folder / BASELINE, timings())
    write(folder / "eval_results.json.old", json.dumps({"1": failed()}))
    report = imported(operator, *(folder / name for name in named))
    assert counts(report) == (6, 0, 0, 0)
    assert ("eval_results.json.old" in report["notes"][-1]) == (named == ["."])
    scored = operator.query('{ score(name: "my model") { baseline } }')
    assert scored["score"]["baseline"] == "my model"


def test_without_a_level_the_user_is_asked_for_one(folder):
    assert "--level" in evaluate(folder, {"1": PASSED}, config=None).faults[0]
    assert len(evaluate(folder, {"1": PASSED}, config=None, level=1).bundles) == 1


def test_precision_reaches_floating_point_inputs_only(folder):
    config = "level: 1\nprecision: bf16\nsubset: !!python/tuple [null, null]\n"
    (bundle,) = evaluate(folder, {"1": PASSED}, config).bundles
    assert [tensor.dtype for tensor in bundle.workload.spec.tensors.values()] == ["bf16", "int64"]
    assert "precision" in evaluate(folder, {"1": PASSED}, "level: 1\nprecision: fp7").faults[0]


@pytest.mark.parametrize(
    ("entry", "status"),
    [
        (PASSED | {"runtime_stats": {}}, "passed"),
        (PASSED | {"runtime": -1.0, "runtime_stats": {}}, "incomplete_evidence"),
        (failed(runtime_error="CUDA out of memory. Tried to allocate"), "resource_exceeded"),
        (failed(False, other_error_name="torch.OutOfMemoryError"), "resource_exceeded"),
        (failed(False, compilation_error='k.cu(3): error: puts("out of memory")'), "compile_error"),
        (failed(False, error="Evaluation timed out"), "timeout"),
        (failed(False, error="Kernel not found for problem 1 sample 0"), "incomplete_evidence"),
        (failed(False, cuda_error="illegal memory access"), "runtime_error"),
        (failed(correctness_issue="Output shape mismatch"), "incorrect_shape"),
        (failed(correctness_issue="Output mismatch"), "incorrect_numerical"),
    ],
)
def test_the_status_says_what_really_went_wrong(folder, entry, status):
    (bundle,) = evaluate(folder, {"1": entry}).bundles
    assert bundle.run.spec.status == status


def test_a_failures_text_is_kept_as_its_log(folder):
    (bundle,) = evaluate(folder, {"1": failed(runtime_error="bad launch", **CARD)}).bundles
    assert bundle.content(bundle.run.spec.evidence.logs.digest) == b"runtime_error: bad launch\n"


def test_an_excessive_speedup_is_a_finding(folder):
    entry = PASSED | {"metadata": CARD | {"excessive_speedup": True}}
    (bundle,) = evaluate(folder, {"1": entry}).bundles
    assert [finding.code for finding in bundle.provenance.findings] == ["EXCESSIVE_SPEEDUP"]


def test_a_row_without_hardware_takes_the_runs_card_only_if_there_is_just_one(folder):
    one_card = evaluate(folder, {"1": failed(), "2": PASSED})
    assert one_card.bundles[0].environment.spec.hardware.label == "NVIDIA H100 PCIe"
    assert one_card.bundles[0].run.spec.source_native.metrics["hardware_assumed"] == 1
    assert "1 row without hardware (problems 1)" in one_card.notes
    two_cards = evaluate(folder, {"1": failed(), "2": PASSED, "3": failed(hardware="NVIDIA L4")})
    assert two_cards.bundles[0].environment.spec.hardware.product == "unknown"


def test_a_missing_problem_is_skipped_only_if_the_run_asked_for_it(folder):
    reading = evaluate(folder, {"1": PASSED}, "level: 1\nproblem_ids: [1, 2]")
    assert [line.split(": ")[1] for line in reading.skipped] == ["problem 2"]
    assert "missing 2 of the 3 problems" in reading.notes


def test_a_bad_entry_costs_only_itself(folder):
    bad = [PASSED | {"compiled": "yes"}, PASSED | {"runtime": float("nan")}]
    reading = evaluate(folder, {"1": [PASSED, *bad], "77": PASSED, "x": PASSED})
    assert len(reading.bundles) == 1
    places = sorted(fault.split(": ")[1] for fault in reading.faults)
    assert places == ["problem 1, entry 2", "problem 1, entry 3", "problem 77", "problem x"]


@sqlite_only
def test_another_folder_of_the_same_name_needs_a_name_of_its_own(operator, checkout):
    def folder_of(parent, runtime):
        folder = checkout / "runs" / parent / "run"
        results = {"1": PASSED | {"runtime": runtime, "runtime_stats": {}}}
        write(folder / "generation_config.yaml", "level: 1\n")
        write(folder / BASELINE, (checkout / TIMING_FILE).read_text())
        write(folder / "eval_results.json", json.dumps(results))
        return folder

    first, second = folder_of("a", 1.0), folder_of("b", 2.0)
    report = imported(operator, first, second)
    assert report["rejected"] == 2 and "--name run to add" in json.dumps(report)
    assert counts(imported(operator, second / "eval_results.json")) == (0, 0, 0, 2)
    assert len(held(operator, "id", evaluation="run")) == 1
    copied = imported(operator, folder_of("copy", 1.0))
    assert (copied["added"], copied["rejected"]) == (0, 0)
    assert imported(operator, folder_of("a", 3.0))["added"] == 1
    assert imported(operator, second, name="run")["added"] == 1
    assert imported(operator, folder_of("b", 4.0))["added"] == 1
