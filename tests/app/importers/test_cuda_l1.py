import statistics

import pytest

from kledger_domain.evidence.scores import evaluation_of
from kledger_domain.verification.kinds import module as module_kind
from tests.app.importers.checkouts import module
from tests.app.importers.ledgers import counts, held, imported
from tests.app.importers.reading import lines, read, write
from tests.shared_data import data_path

CARD = "NVIDIA H100 80GB HBM3"
KERNEL = "class ModelNew:\n    pass\n"


def row(task=1, **changes):
    stated = {"level_id": 2, "task_id": task, "ref_code": module(task), "custom_code": KERNEL}
    return stated | {"score_default": 2.75, "score_cudnn": 2.9, "score_cuda_graph": None} | changes


def release(folder, *rows, name="h100.json"):
    return write(folder / name, lines(rows))


def test_the_published_mean_and_median_follow_from_the_runs():
    reading = read(data_path("cuda-l1", "h100.json.zst"), card=CARD, name="paper")
    bundles = reading.bundles
    assert not reading.faults and {evaluation_of(bundle.run) for bundle in bundles} == {"paper"}
    scores = [b.run.spec.primary.speedup if b.run.spec.primary else 1 for b in bundles]
    assert len(scores) == 250
    assert (round(statistics.mean(scores), 2), round(statistics.median(scores), 2)) == (3.85, 1.32)
    kinds = [(b.run.spec.status, bool(b.implementation.source_digest)) for b in bundles]
    assert kinds.count(("passed", True)) == 210 and kinds.count(("passed", False)) == 17
    assert kinds.count(("incomplete_evidence", False)) == 23
    described = [bundle.operation.metadata.description for bundle in bundles]
    assert all(described)
    assert described[7].endswith("multiplication (C = A * B) with irregular shapes. Uses matmul.")
    assert bundles[7].operation.digest.startswith("sha256:e9c42d1ec8d8f94f")


def test_a_row_has_a_speedup_and_no_time_and_is_checked_as_it_was(tmp_path):
    (bundle,) = read(release(tmp_path, row(7)), card=CARD).bundles
    spec = bundle.run.spec
    assert (spec.primary.speedup, spec.primary.nanoseconds, spec.timing) == (2.75, None, None)
    assert spec.source_native.external_id == "cuda-l1-h100/level2/7/0"
    assert spec.source_native.metrics["score_cudnn"] == 2.9
    assert bundle.provenance.source.license == "MIT"
    plan = module_kind.plan(bundle)
    assert bundle.content(plan.candidate) == KERNEL.encode()
    assert bundle.content(plan.reference) == module(7).encode()
    assert (plan.eval_mode, plan.loose_tolerance) == (True, 0.01)


def test_a_missing_card_is_asked_for_once(tmp_path):
    (fault,) = read(release(tmp_path, row(1), row(2))).faults
    assert "--card" in fault


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"score_default": 0}, "score_default"),
        ({"score_default": "2,75"}, "score_default"),
        ({"ref_code": "def get_inputs(:"}, "ref_code"),
        ({"ref_code": None}, "ref_code"),
        ({"level_id": -1}, "level_id"),
    ],
)
def test_a_bad_row_costs_only_itself(tmp_path, changes, field):
    reading = read(release(tmp_path, row(1, **changes), row(2)), card=CARD)
    assert len(reading.bundles) == 1 and reading.faults[0].startswith(f"h100.json:1: {field}")


def test_a_folder_does_not_give_one_card_to_the_files_of_others(operator, tmp_path):
    release(tmp_path / "all", row(1))
    release(tmp_path / "all", row(1, score_default=9), name="a100.json")
    report = imported(operator, tmp_path / "all", card=CARD)
    assert counts(report) == (1, 0, 0, 1) and "a100.json" in report["problems"][0]["where"]


def test_the_same_rows_at_a_later_date_add_nothing(operator, tmp_path):
    file = release(tmp_path, row(1), row(2, custom_code=None, score_default=None))
    assert counts(imported(operator, file, card=CARD)) == (2, 0, 0, 0)
    again = imported(operator, file, card=CARD, observed_at="2025-08-10T00:00:00.000Z")
    assert counts(again) == (0, 2, 0, 0)
    assert len(held(operator, "id", evaluation="cuda-l1-h100")) == 2
