import csv
import hashlib
import io
import json
import os
from datetime import UTC, datetime, timedelta

import pytest

from kledger.importers.entries import Run
from kledger.importers.text import zstd
from kledger_domain.manifests.envelope import manifest_digest
from tests.app.importers.ledgers import counts, held, imported
from tests.app.importers.reading import read, write
from tests.shared_data import data_path

ROW = {
    "kernel_name": "rms_norm",
    "kernel_provider": "liger",
    "kernel_operation_mode": "forward",
    "metric_name": "speed",
    "metric_unit": "ms",
    "x_name": "H",
    "x_label": "hidden size",
    "x_value": "1024",
    "y_value_50": "0.5324159860610962",
    "y_value_20": "0.5",
    "y_value_80": "0.75",
    "extra_benchmark_config_str": '{"M": 2048, "dtype": "torch.bfloat16", "eps": 1e-06, "H": null}',
    "gpu_name": "NVIDIA H100 PCIe",
    "timestamp": "2024-09-23 15:31:00",
    "liger_version": "0.2.1",
}

MEMORY = {"metric_name": "memory", "metric_unit": "MB"}
MEMORY |= dict.fromkeys(("y_value_50", "y_value_20", "y_value_80"), "68947.1015625")


def table(*rows, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(ROW), **dialect)
    writer.writeheader()
    writer.writerows(ROW | row for row in rows or [{}])
    return text.getvalue()


def read_table(folder, content, **options):
    return read(write(folder / "results.csv", content), **options)


def as_excel_saves_it(row):
    at = datetime.fromisoformat(row["timestamp"])
    times = {
        k: f"{float(v):.{10 - len(v.partition('.')[0])}f}" for k, v in row.items() if "y_v" in k
    }
    return row | times | {"timestamp": f"{at.month}/{at.day}/{at.year} {at.hour}:{at.minute:02}"}


def figures(reading):
    specs = (run.bundle["run"]["spec"] for run in reading.entries if hasattr(run, "bundle"))
    return [spec | {"observedAt": spec["observedAt"][:16]} for spec in specs]


def test_the_published_table_is_accounted_for_and_survives_a_spreadsheet(tmp_path):
    file = data_path("liger", "all_benchmark_data.csv.zst")
    clean = read(file)
    assert (len(figures(clean)), len(clean.skipped), clean.faults) == (2448, 0, [])
    assert len({spec["sourceNative"]["externalId"] for spec in figures(clean)}) == 2448
    runs = (entry.bundle["run"] for entry in clean.of(Run))
    timed = "".join(manifest_digest(run) for run in runs if "timing" in run["spec"])
    assert hashlib.sha256(timed.encode()).hexdigest().startswith("752a3b00579d883d")
    rows = csv.DictReader(io.StringIO(zstd.decompress(file.read_bytes()).decode()))
    saved = read_table(tmp_path, "\ufeff" + table(*map(as_excel_saves_it, rows)))
    assert figures(saved) == figures(clean)


def test_a_row_states_its_axes_and_invents_nothing(tmp_path):
    (bundle,) = read_table(tmp_path, table()).bundles
    spec, workload = bundle.run.spec, bundle.workload
    assert (spec.primary.statistic, spec.primary.value) == ("median", 532_416)
    assert spec.timing.latency_ns.confidence95 is None
    assert {m.statistic: m.value for m in spec.measurements} == {"p20": 500_000, "p80": 750_000}
    assert (workload.spec.axes, workload.spec.tensors) == ({"h": 1024, "m": 2048}, {})
    assert workload.texts == {"dtype": "torch.bfloat16"}
    assert bundle.provenance.source.license == "BSD-2-Clause"


def test_providers_are_ranked_within_a_workload_and_cannot_be_rerun(operator, tmp_path):
    other = json.loads(ROW["extra_benchmark_config_str"]) | {"dtype": "torch.float32"}
    rows = [
        {},
        {"kernel_provider": "huggingface", "y_value_50": "0.6"},
        {"extra_benchmark_config_str": json.dumps(other), "y_value_50": "0.7"},
        {"kernel_operation_mode": "backward", "y_value_50": "0.7"},
    ]
    assert counts(imported(operator, write(tmp_path / "a.csv", table(*rows)))) == (4, 0, 0, 0)
    runs = held(operator, "rank rerunRefusal { code } workload { summary }")
    assert [run["rank"] for run in runs] == [1, 2, 1, 1]
    assert all(run["rerunRefusal"] for run in runs)
    assert runs[2]["workload"]["summary"].endswith("dtype = torch.float32 · eps = 1e-06")
    later = table(*(as_excel_saves_it(ROW | row | {"timestamp": "2024-09-24"}) for row in rows))
    assert counts(imported(operator, write(tmp_path / "b.csv", later))) == (0, 4, 0, 0)


def test_memory_is_a_run_of_its_own_and_never_a_peak_beyond_the_inputs(operator, tmp_path):
    imported(operator, write(tmp_path / "a.csv", table()))
    report = imported(operator, write(tmp_path / "b.csv", table({}, MEMORY)))
    assert counts(report) == (1, 1, 0, 0)
    timed, memory = held(operator, "rank headline peakBytes primary { value } comparisonKey")
    assert (memory["primary"]["value"], memory["headline"]) == (
        68947.1015625 * 2**20,
        "72.3 GB total",
    )
    assert (timed["rank"], timed["peakBytes"], memory["peakBytes"]) == (1, None, None)
    assert timed["comparisonKey"] != memory["comparisonKey"]


GERMAN = {"y_value_50": "0,532415986", "y_value_20": "0,5", "y_value_80": "7,5E-01"}
HEADER, LINE = table().splitlines()


@pytest.mark.parametrize(
    "content",
    [
        table(GERMAN | {"timestamp": "23.09.2024 15:31"}, delimiter=";"),
        table({"timestamp": "23/09/2024 3:31 PM"}, delimiter="\t").encode("utf-16"),
        table({"x_value": "1024.0", "kernel_provider": " Liger "}, quoting=csv.QUOTE_ALL),
        f"sep=,\nResults\n\n{HEADER.title().replace('_', ' ')},\n\n{LINE},\n,,,\n",
        f"{HEADER}\n{HEADER}\n" + '"' + LINE.replace('"', '""') + '"\n',
        table({"x_value": "1,024", "timestamp": "45558.6465277778"}),
        table(GERMAN | {"x_value": "1.024", "timestamp": "45558,64653"}, delimiter=";"),
        table(GERMAN | {"x_value": "1\u202f024"}, dict.fromkeys(ROW) | {"y_value_50": "9,5"}),
    ],
    ids=["german", "unicode", "typed", "titled", "one column", "formats", "points", "totals"],
)
def test_a_table_as_people_save_it_gives_the_same_run(tmp_path, content):
    reading = read_table(tmp_path, content)
    assert not reading.faults and reading.digests == read_table(tmp_path, table()).digests


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"x_value": "40,96"}, 'x_value: "40,96" is not a number'),
        ({"y_value_80": "1,234"}, 'y_value_80: "1,234" is not a number'),
        ({"y_value_50": "#VALUE!"}, "y_value_50"),
        ({"y_value_50": ""}, "y_value_50"),
        ({"y_value_50": "532.415"}, "is not between"),
        ({"kernel_operation_mode": "forward."}, "kernel_operation_mode"),
        ({"metric_unit": "s"}, "metric_unit"),
        (MEMORY | {"metric_unit": "ms"}, "metric_unit"),
        ({"timestamp": "44096.6"}, "--observed-at"),
        ({"extra_benchmark_config_str": "[1]"}, "extra_benchmark_config_str"),
        ({"gpu_name": "H100\0"}, "gpu_name"),
    ],
)
def test_a_bad_row_costs_only_itself(tmp_path, row, cause):
    reading = read_table(tmp_path, table(row, {}, {"y_value_50": "nan"}))
    (fault,) = reading.faults
    assert fault.startswith("results.csv:2: ") and cause in fault
    assert (len(reading.bundles), len(reading.skipped)) == (1, 1)


def test_a_thousands_mark_is_not_guessed_where_no_time_shows_the_decimal_mark(tmp_path):
    whole = {"x_value": "1,024", "y_value_50": "2", "y_value_20": "1", "y_value_80": "3"}
    (fault,) = read_table(tmp_path, table(whole)).faults
    assert 'x_value: "1,024" is not a number' in fault


def test_the_order_of_day_and_month_is_never_guessed(tmp_path):
    unsure = {"timestamp": "9/3/2024 15:31"}
    (fault,) = read_table(tmp_path, table(unsure, unsure)).faults
    assert "either the day or the month" in fault
    settled = read_table(tmp_path, table(unsure, {"timestamp": "23/3/2024 15:31"}))
    assert settled.bundles[0].run.spec.observed_at == "2024-03-09T15:31:00.000Z"
    assert read_table(tmp_path, table(unsure), observed_at="2024-09-03T00:00:00.000Z").bundles


def test_a_fresh_row_from_east_of_utc_is_not_in_the_future(tmp_path):
    written = datetime(2025, 1, 1, tzinfo=UTC)
    local = f"{written + timedelta(hours=8):%Y-%m-%d %H:%M:%S}"
    file = write(tmp_path / "results.csv", table({"timestamp": local}))
    os.utime(file, (written.timestamp(),) * 2)
    assert read(file).bundles[0].run.spec.observed_at == "2025-01-01T00:00:00.000Z"


def test_a_missing_column_is_named(tmp_path):
    (fault,) = read_table(tmp_path, table().replace("gpu_name", "card")).faults
    assert "gpu_name" in fault
