import json

import pytest

from tests.app.importers.ledgers import counts, held, imported
from tests.app.importers.reading import read, write
from tests.shared_data import data_path

MEAN, NOISE = "nv/cold/time/gpu/mean", "nv/cold/time/gpu/stdev/relative"


def state(kind="I8", figures=(), **changes):
    figures = {MEAN: "0.002", NOISE: "0.01", "nv/cold/sample_size": "100"} | dict(figures)
    return {
        "device": 0,
        "axis_values": [
            {"name": "T{ct}", "type": "string", "value": kind},
            {"name": "Elements", "type": "int64", "value": "1024"},
        ],
        "summaries": [
            {"tag": tag, "data": [{"name": "value", "type": "float64", "value": value}]}
            for tag, value in figures.items()
        ],
    } | changes


def results(folder, *states, name="before.json", program="bin/reduce"):
    document = {
        "meta": {"argv": [program]},
        "devices": [{"id": 0, "name": "NVIDIA RTX A6000", "sm_version": 860}],
        "benchmarks": [{"name": "base", "states": states}],
    }
    return write(folder / name, json.dumps(document, indent=2))


def test_the_published_file_is_accounted_for():
    reading = read(data_path("nvbench", "test_ref.json.zst"))
    assert (len(set(reading.digests)), len(reading.skipped), reading.faults) == (88, 38, [])
    assert "InputType == OutputType" in reading.skipped[0]
    assert len({bundle.operation.digest for bundle in reading.bundles}) == 5
    cards = {bundle.environment.spec.hardware.architecture for bundle in reading.bundles}
    assert cards == {"sm_60", "sm_70"}


def test_a_state_is_its_cold_mean_with_that_means_interval(tmp_path):
    steady, brief = read(results(tmp_path, state(), state(figures={NOISE: "inf"}))).bundles
    spec = steady.run.spec
    assert (spec.primary.value, spec.timing.samples, spec.std_ns) == (2_000_000, 100, 20_000)
    assert spec.timing.latency_ns.confidence95 == [1_996_080, 2_003_920]
    assert (steady.workload.spec.axes, steady.workload.texts) == (
        {"elements": 1024},
        {"t_ct": "I8"},
    )
    assert brief.run.spec.timing.latency_ns.confidence95 is None


def test_two_builds_of_one_program_are_ranked_and_a_copy_adds_nothing(operator, tmp_path):
    faster = state(figures={MEAN: "0.001"})
    files = [
        results(tmp_path, state(), state("i8")),
        results(tmp_path, faster, name="after.json"),
        results(tmp_path, state(figures={MEAN: "1"}), name="scan.json", program="bin/scan"),
    ]
    assert counts(imported(operator, *files)) == (4, 0, 0, 0)
    ranks = [
        (r["implementation"]["title"], r["rank"])
        for r in held(operator, "rank implementation { title }")
    ]
    assert ranks == [("before", 2), ("before", 1), ("after", 1), ("scan", 1)]
    copy = results(tmp_path, faster, name="after (1).json")
    assert counts(imported(operator, copy)) == (0, 1, 0, 0)


def test_the_layout_of_2021_is_read_and_the_first_one_is_refused_by_name(tmp_path):
    names = ("Average GPU Time", "GPU Relative Standard Deviation", "Number of Samples")
    old = {
        "device": 0,
        "axis_values": {"Elements": {"type": "int64", "value": 1024}},
        "summaries": {
            f"{name} (Cold)": {"value": {"type": "float64", "value": value}}
            for name, value in zip(names, (0.002, "0.01", "100"), strict=True)
        },
    }

    def file(states):
        benchmarks = [{"name": "base", "states": states}]
        document = {"devices": [{"id": 0, "name": "Quadro GV100"}], "benchmarks": benchmarks}
        return read(write(tmp_path / "old.json", json.dumps(document)))

    (bundle,), (now,) = file({"Device=0": old}).bundles, read(results(tmp_path, state())).bundles
    assert bundle.run.spec.timing == now.run.spec.timing
    assert bundle.workload.spec.axes == {"elements": 1024}
    old["summaries"][f"{names[1]} (Cold)"]["value"]["value"] = None
    assert file({"Device=0": old}).bundles[0].run.spec.std_ns is None
    (fault,) = file([old | {"index": 0}]).faults
    assert "nvbench's first layout" in fault


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (state(figures={MEAN: "0,002"}), '"0,002"'),
        (state(figures={MEAN: "nan"}), "not a time"),
        (state(figures={MEAN: "-1"}), "not a time"),
        (state(summaries=[{"tag": NOISE, "data": []}]), 'no entry named "value"'),
        (state(device=3), "the id 3"),
        (None, "Expected an object"),
    ],
)
def test_a_bad_state_costs_only_itself(tmp_path, bad, cause):
    reading = read(results(tmp_path, bad, state(), state(summaries=None)))
    (fault,) = reading.faults
    assert "base: state 1" in fault and cause in fault
    assert (len(reading.bundles), len(reading.skipped)) == (1, 1)
