"""Whatever a file holds, a reader gives results or refusals, and never fails or stays silent."""

import copy
import gzip
import json

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from kledger.importers.entries import Note
from tests.app.importers.catalogs import catalog_rows
from tests.app.importers.checkouts import NAMES, make_checkout, timing
from tests.app.importers.reading import lines, read, samples, write
from tests.app.importers.test_evaluation_runs import PASSED, failed
from tests.app.importers.test_saved_files import LSTM, PROJECT

ODD_VALUES = st.sampled_from(
    [None, True, -1, 0, 2**70, 1e308, 1e-9, float("nan"), "", "\0", "\ud800", "x" * 300, [], {}]
) | st.sampled_from([[None], [[1]], {"1": {}}, {"reason": 3}, "../x", "level9"])
SCRAPS = st.sampled_from([b"", b"{", b"}", b"[", b"]", b'"', b"\\", b",", b": ", b"\n", b"\xff"])
SCRAPS |= st.sampled_from([b"\0", b"\n---\n", b"&a ", b"*a", b"!", b"? ", b"\t", b"%", b'"\\U9'])
TEXTS = {
    "page": LSTM.encode(),
    "lines": lines(samples(2)).encode(),
    "array": json.dumps(samples(2), indent=1).encode(),
    "utf-16": lines(samples(1)).encode("utf-16"),
    "yaml": f"{PROJECT}spec:\n  name: &a p\n  packages:\n  - {{name: *a, ecosystem: x}}\n".encode(),
    "gzip": gzip.compress(lines(samples(2)).encode(), mtime=0),
    "zstd": zstandard.compress(lines(samples(2)).encode()),
}
KERNELBENCH_FILES = {
    "timings": {"level1": {NAMES[0]: timing(), NAMES[1]: None}},
    "evaluation": {"1": [PASSED], "2": failed(runtime_error="x", hardware="NVIDIA L4")},
}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    checkout = make_checkout(tmp_path_factory.mktemp("checkout"), with_git=False)
    return checkout / "lab" / "baseline_time_torch.json"


def places(value, depth):
    """Every container and key in a value, down to a depth."""
    if depth and isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key], depth - 1)


def spoil(document, data, depth):
    document = copy.deepcopy(document)
    found = list(places(document, depth))
    container, key = found[data.draw(st.integers(0, len(found) - 1))]
    if data.draw(st.integers(0, 4)) == 4:
        del container[key]
    else:
        container[key] = data.draw(ODD_VALUES)
    return document


def assert_answered(reading):
    assert any(not isinstance(entry, Note) for entry in reading.entries)


@pytest.mark.parametrize("form", TEXTS)
@given(data=st.data())
def test_damaged_bytes_get_an_answer(file, form, data):
    content = TEXTS[form]
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(content)))
        end = start + data.draw(st.sampled_from([0, 1, 20, len(content)]))
        content = content[:start] + data.draw(SCRAPS) + content[end:]
    assert_answered(read(write(file, content)))


@given(data=st.data())
def test_a_catalog_with_an_odd_value_gets_an_answer(file, data):
    rows = spoil(catalog_rows(samples(2)), data, depth=4)
    assert_answered(read(write(file, "\n".join(map(json.dumps, rows)))))


@pytest.mark.parametrize("kind", KERNELBENCH_FILES)
@given(data=st.data())
def test_kernelbench_results_with_an_odd_value_give_valid_bundles_or_refusals(file, kind, data):
    document = spoil(KERNELBENCH_FILES[kind], data, depth=4)
    reading = read(write(file, json.dumps(document)), level=1)
    assert reading.bundles or reading.faults or reading.skipped
