import pytest

from kledger.importers.entries import Definition, LeftOut
from kledger_domain.limits import Limits
from tests.app.importers.catalogs import PUBLISHED_AT, catalog_rows, table
from tests.app.importers.reading import digests, lines, read, samples, write

DIGESTS = digests(samples(3))
OTHER_DIGEST = "sha256:" + "0" * 64


@pytest.fixture
def rows():
    return catalog_rows(samples(3))


@pytest.fixture
def read_rows(tmp_path):
    return lambda rows, **more: read(write(tmp_path / "catalog", lines(rows)), **more)


@pytest.mark.parametrize("order", [1, -1])
def test_runs_are_joined_to_their_definitions_in_any_row_order(rows, read_rows, order):
    reading = read_rows(rows[::order])
    assert (reading.digests, reading.faults, reading.notes) == (DIGESTS[::order], [], "")
    assert all(len(list(bundle.definitions())) == 6 for bundle in reading.bundles)


def test_a_run_keeps_its_id_date_licence_and_attribution_and_nothing_else(rows, read_rows):
    source = {"slug": "lab", "name": "Lab results", "license": "Apache-2.0", "attribution": "A lab"}
    assert read_rows(rows).bundles[1].provenance.document() == {
        "aliases": ["run-1"],
        "publishedAt": PUBLISHED_AT,
        "source": source,
    }


def test_a_source_without_a_policy_claims_no_licence(read_rows):
    (bundle,) = read_rows(catalog_rows(samples(1), policy=None)).bundles
    assert bundle.provenance.source.document() == {"slug": "lab", "name": "Lab results"}


def test_retraction_and_supersession_land_on_the_run_that_they_end(rows, read_rows):
    _, second, third = table(rows, "benchmark_runs")
    second |= {"retractedAt": PUBLISHED_AT, "retractionReason": {"reason": "Hot", "actor": "x"}}
    third["supersedesId"] = "run-0"
    old, retracted, new = (bundle.provenance for bundle in read_rows(rows).bundles)
    assert (old.supersession.by, new.supersession) == (DIGESTS[2], None)
    assert retracted.retraction.document() == {"reason": "Hot", "at": PUBLISHED_AT}


@pytest.mark.parametrize("column", ["runDigest", "comparisonKey"])
def test_a_run_that_disagrees_with_its_row_is_rejected_with_both_digests(rows, read_rows, column):
    row = table(rows, "benchmark_runs")[1]
    computed, row[column] = row[column], OTHER_DIGEST
    reading = read_rows(rows)
    assert reading.digests == DIGESTS[::2]
    (fault,) = reading.faults
    assert f"row.{column}" in fault and computed in fault and OTHER_DIGEST in fault


def test_a_bad_definition_is_rejected_and_its_runs_are_kept_without_it(rows, read_rows):
    table(rows, "workloads")[0]["manifest"]["spec"]["axes"]["batch_size"] = 11
    reading = read_rows(rows)
    assert reading.digests == DIGESTS and reading.bundles[0].workload is None
    assert len(reading.faults) == 1 and "row.workloadDigest" in reading.faults[0]
    assert "lacks the workload of 3 runs" in reading.notes


def test_other_tables_are_counted_as_left_out(rows, read_rows):
    reading = read_rows(rows + [{"table": "serving_runs", "row": {}}] * 2)
    assert reading.of(LeftOut) == [LeftOut("serving_runs", 2)]


def test_definitions_that_no_run_names_are_still_registered(rows, read_rows):
    unused = [row for row in catalog_rows(samples(5)[4:]) if row["table"] == "workloads"]
    found = read_rows(rows + unused).of(Definition)
    assert [item.manifest for item in found] == [unused[0]["row"]["manifest"]]


def test_an_operations_other_names_become_labels(rows, read_rows):
    operation = table(rows, "operations")[0]["id"]
    for alias in ("LSTM", "long_short_term_memory"):
        rows.append(
            {"table": "operation_aliases", "row": {"operationId": operation, "alias": alias}}
        )
    labels = read_rows(rows).bundles[0].operation.metadata.labels
    assert labels == {"alias_1": "long_short_term_memory"}


def test_a_catalog_line_has_a_limit_of_its_own(rows, read_rows):
    table(rows, "benchmark_runs")[0]["padding"] = "x" * 10_000
    reading = read_rows(rows, limits=Limits(max_line_bytes=10_000))
    assert reading.digests == DIGESTS[1:] and "KLEDGER_MAX_LINE_BYTES" in reading.faults[0]
