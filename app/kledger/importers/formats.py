"""The formats that `kledger import` reads, as tables of (detect, read). The first match is used.

`SYNTAXES` splits a file into records, judging by how its text begins. `FORMATS` turns a record into
runs and definitions, judging by its keys.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from kledger.importers import liger
from kledger.importers.catalog import Catalog, is_catalog_row
from kledger.importers.csv_tables import Table, header_in, table_records
from kledger.importers.cuda_l1 import is_release_row, read_release_row
from kledger.importers.datasets import Datasets, is_dataset_record
from kledger.importers.entries import Entry, Progress, Record, Run, Source, Unrecognised
from kledger.importers.json_records import has_a_value_a_line, json_documents, json_lines
from kledger.importers.kernelbench.checkout import Origins
from kledger.importers.kernelbench.evaluation_run import read_evaluation
from kledger.importers.kernelbench.tables import is_evaluation, is_timing_file
from kledger.importers.kernelbench.timing_file import read_timings
from kledger.importers.log_export import is_log_or_receipt, read_log
from kledger.importers.lone_manifests import LoneManifests
from kledger.importers.nvbench import is_nvbench_file, read_nvbench
from kledger.importers.pages import has_page_words, is_page, page_records
from kledger.importers.pytest_benchmark import (
    AS_WRITTEN,
    is_pytest_benchmark_file,
    read_pytest_benchmark,
    records_without_rounds,
)
from kledger.importers.text import Text
from kledger.importers.yaml_records import yaml_records
from kledger_domain.bundles import DEFINITION_ROLES
from kledger_domain.digests import Json
from kledger_domain.limits import Limits
from kledger_domain.strict_json import NOT_JSON

WHAT_IS_READ = (
    "Import reads bundles and manifests (JSON, JSON Lines or YAML), KernelIndex run pages and "
    "catalog exports, KernelBench timing files and evaluation runs, CUDA-L1's release, Liger's "
    "CSV, nvbench's and pytest-benchmark's JSON, FlashInfer-Bench and SOL-ExecBench datasets, "
    "and the results in a ledger's log export."
)
_BINARY = (
    "This is not text, gzip or Zstandard. If it is an archive, unpack it first; "
    "if it is a workbook, save it as CSV."
)
_OUR_CSV = (
    "A CSV export lacks the manifests, so it cannot be imported. "
    "Export JSON Lines instead: kledger export runs.jsonl"
)
_JSON = re.compile(r'\s*+(?:\{|\[\s*+(?:[{\[\]"\d-]|null|$))')
_FLOW_YAML = re.compile(r"[\s\[]*+\{\s*+[a-zA-Z]++: ")
_YAML_KEY = r"^[ -]*+{0}(?:apiVersion|kind|spec|run|artifacts){0} *:(?:\s|$)"
_YAML = re.compile(_YAML_KEY.format(""), re.MULTILINE)
_QUOTED_YAML = re.compile(_YAML_KEY.format("[\"']"), re.MULTILINE)
_CSV_HEADER = re.compile(r'(?=.*\b(?:run_?)?digest\b)[\w" ]++(?:[,;\t][\w" ]++){3,}', re.IGNORECASE)


@dataclass(frozen=True)
class Reading:
    """The file that a record is from, and what the import has gathered so far."""

    source: Source
    origins: Origins
    catalog: Catalog
    lone: LoneManifests
    datasets: Datasets
    progress: Progress
    limits: Limits
    rest: Iterator[Record | Entry]
    """The file's remaining records, for a format that consumes the whole file."""


def _is_json_lines(head: str) -> bool:
    return has_a_value_a_line(head) and not (_JSON.match(head) and head.lstrip().startswith("["))


def _is_yaml(head: str) -> bool:
    plain = _YAML.search(head) and not (_JSON.match(head) or is_page(head))
    return bool(_FLOW_YAML.match(head) or plain)


def _unknown_syntax(text: Text, name: str) -> list[Unrecognised]:
    first = text.head.strip().partition("\n")[0][:40]
    reason = f"A file that begins with {first!r} is not recognised. {WHAT_IS_READ}"
    if first.startswith(NOT_JSON):
        reason += " If that line is a comment or a code fence around JSON, remove it."
    return [Unrecognised(name, reason)]


SYNTAXES: list[tuple[Callable[[str], object], Callable[[Text, str], Iterable[Record | Entry]]]] = [
    (lambda head: head.startswith(AS_WRITTEN), records_without_rounds),
    (_is_json_lines, json_lines),
    (
        lambda head: header_in(head, liger.COLUMNS),
        lambda text, name: table_records(text, name, liger.COLUMNS),
    ),
    (lambda head: "\0" in head and not _JSON.match(head), lambda _, f: [Unrecognised(f, _BINARY)]),
    (has_page_words, page_records),
    (_is_yaml, yaml_records),
    (lambda head: _JSON.match(head) or not head.strip(), json_documents),
    (lambda head: _CSV_HEADER.match(head[:2000]), lambda _, name: [Unrecognised(name, _OUR_CSV)]),
    (is_page, page_records),
    (_QUOTED_YAML.search, yaml_records),
    (lambda _: True, _unknown_syntax),
]

FORMATS: list[
    tuple[Callable[[Json], object], Callable[[Record, Reading], Iterable[Entry] | None]]
] = [
    (is_log_or_receipt, lambda record, r: read_log(record, r.rest, r.source.name, r.limits)),
    (
        lambda value: isinstance(value, Table),
        lambda record, r: liger.read_liger(record.value, r.source, r.origins.options, r.limits),
    ),
    (is_catalog_row, lambda record, r: r.catalog.add(record)),
    (is_dataset_record, lambda record, r: r.datasets.add(record, r.source)),
    (
        lambda value: value.keys() & {"run", *DEFINITION_ROLES},
        lambda record, _: [Run(record.where, record.value)],
    ),
    (
        lambda value: "apiVersion" in value or value.keys() >= {"kind", "spec"},
        lambda record, r: r.lone.add(record),
    ),
    (is_nvbench_file, lambda record, r: read_nvbench(record.value, r.source, r.origins.options)),
    (
        is_pytest_benchmark_file,
        lambda record, r: read_pytest_benchmark(record.value, r.source, r.origins.options),
    ),
    (is_timing_file, lambda record, r: read_timings(record.value, r.source, r.origins, r.progress)),
    (
        is_evaluation,
        lambda record, r: read_evaluation(record.value, r.source, r.origins, r.progress),
    ),
    (is_release_row, lambda record, r: read_release_row(record, r.source, r.origins.options)),
]
