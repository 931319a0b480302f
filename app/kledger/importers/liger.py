"""Liger-Kernel's table of benchmark results, such as `all_benchmark_data.csv`."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta

from kledger.importers.csv_tables import Table, dates_in, decimal_mark, number_in, size_in
from kledger.importers.entries import Entry, Note, Options, Rejected, Run, Skipped, Source
from kledger_domain import strict_json
from kledger_domain.digests import Json
from kledger_domain.errors import Refusal, at_field, invalid
from kledger_domain.harnesses.liger import MemoryRow, Row, TimedRow, liger_bundle
from kledger_domain.limits import Limits
from kledger_domain.manifests.fields import instant, parse, quoted, timestamp_of

COLUMNS = (*Row.model_fields, "metric_name", "timestamp")

_VALUES = ("y_value_50", "y_value_20", "y_value_80")
_ROWS: dict[str, type[TimedRow | MemoryRow]] = {"speed": TimedRow, "memory": MemoryRow}
_CONFIGURATION = "extra_benchmark_config_str"
_MOST_AHEAD_OF_UTC = timedelta(hours=14)


def read_liger(table: Table, source: Source, options: Options, limits: Limits) -> Iterator[Entry]:
    """Yield a run for each row that holds a time or memory, and account for every other row."""
    if missing := [name for name in COLUMNS if name not in table]:
        raise invalid(f"Liger's table lacks these columns: {', '.join(missing)}. Restore them.")
    if not table.lines:
        raise invalid("The table is empty: it holds no row.")
    mark = decimal_mark(cell for name in _VALUES for cell in table[name])
    dates = {} if options.observed_at else dates_in(table["timestamp"])
    if dates:
        yield Note(f"Liger's timestamps name no time zone. Those of {source.name} are read as UTC.")
    for line, row in table.rows():
        where, place = f"{source.name}:{line}", f"{source.name}: line {line}"
        metric = row.get("metric_name", "").lower()
        try:
            if not row.keys() & {"metric_name", "kernel_provider", "gpu_name"}:
                yield Skipped(place, "It names no metric, provider or GPU, like a row of totals.")
            elif metric not in _ROWS:
                raise invalid(f"Expected speed or memory, not {quoted(metric)}.", "metric_name")
            elif row.get("y_value_50", "").lower() == "nan":
                yield Skipped(place, "Its value is nan: Liger could not measure it.")
            else:
                stated = parse(_ROWS[metric], _typed(row, mark, limits))
                at = options.observed_at or _date(row.get("timestamp", ""), dates, source)
                yield Run(where, liger_bundle(stated, at), match_figures=True)
        except Refusal as refusal:
            yield Rejected(where, str(refusal))


def _typed(row: dict[str, str], mark: str | None, limits: Limits) -> Json:
    """A row with its numbers and its configuration parsed."""
    typed: Json = dict(row)
    for name, cell in row.items():
        with at_field(name):
            if name in _VALUES:
                typed[name] = None if cell.lower() == "nan" else number_in(cell, mark)
            elif name == "x_value" and re.fullmatch(r"[\d\s.,'+-]+(?:[eE][+-]?\d+)?", cell):
                typed[name] = size_in(cell, mark)
            elif name == _CONFIGURATION:
                typed[name] = strict_json.loads(cell, limits) or {}
    return typed


def _date(cell: str, dates: dict[str, datetime], source: Source) -> str:
    if cell not in dates:
        advice = "Write it as 2024-09-03 15:31:39, or give --observed-at."
        raise invalid(f"{quoted(cell)} is not a date. {advice}", "timestamp")
    # East of UTC, a fresh row's local time lies in the future, which a ledger refuses.
    ahead = dates[cell] - instant(source.written_at)
    is_local = timedelta(0) < ahead <= _MOST_AHEAD_OF_UTC
    return source.written_at if is_local else timestamp_of(dates[cell])
