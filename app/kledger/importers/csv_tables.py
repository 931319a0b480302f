"""A CSV table as programs and spreadsheets write it: its separator, decimal mark and dates."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import product

from kledger.importers.entries import FileRefusal, Record, Rejected
from kledger.importers.text import BLANK, Text, checked_size
from kledger_domain.errors import Refusal, invalid
from kledger_domain.manifests.fields import quoted

_SEPARATORS = ",;\t"
_MOST_LINES_ABOVE = 20
_NUMBER = r"[+-]?(?:\d+(?:{0}\d*)?|{0}\d+)(?:[eE][+-]?\d{{1,3}})?"
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([,. '])\d{3}(?:\1\d{3}){0,5}")
_DAYS = (
    *("%m/%d/%Y", "%d/%m/%Y", "%m/%d/%y", "%d/%m/%y", "%d.%m.%Y", "%d.%m.%y", "%d-%m-%Y"),
    *("%m-%d-%Y", "%Y/%m/%d", "%Y-%m-%d", "%d %b %Y", "%d-%b-%y"),
)
# Spreadsheet day counts from March 2023 to 2064. Lower ones may count from 1904, so are refused.
_SERIAL = re.compile(r"(?:4[5-9]|5\d)\d{3}(?:[.,]\d+)?")
_SERIAL_ZERO = datetime(1899, 12, 30, tzinfo=UTC)
_TIMES = (" %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p", "")


class Table(dict[str, list[str]]):
    """A file's cells by column name. `lines` has the line on which each row ends."""

    def __init__(self, names: Iterable[str]) -> None:
        super().__init__((name, []) for name in names if name)
        self.lines: list[int] = []

    def rows(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Each row's line, and its cells that are not empty."""
        for at, line in enumerate(self.lines):
            yield line, {name: cells[at] for name, cells in self.items() if cells[at]}


def header_in(head: str, known: Collection[str]) -> tuple[int, str] | None:
    """The index and separator of a line near the top that names most of the `known` columns."""
    lines = head.split("\n", _MOST_LINES_ABOVE)[:_MOST_LINES_ABOVE]
    for (index, line), separator in product(enumerate(lines), _SEPARATORS):
        if 2 * len(set(_names(line[:5000].split(separator))) & set(known)) > len(known):
            return index, separator
    return None


def _names(cells: list[str]) -> list[str]:
    return [re.sub(r"[\s_]+", "_", cell.strip(f'{BLANK}"').lower()) for cell in cells]


def table_records(text: Text, name: str, known: Collection[str]) -> Iterator[Record | Rejected]:
    """Read a file as one `Table`, less the rows that do not fit its header, which are rejected."""
    above, separator = header_in(text.head, known) or (0, ",")
    content = text.start(text.limits.max_request_bytes)
    text.limits.check("max_request_bytes", len(content), "The table has {} bytes or more")
    lines = io.StringIO(content.split("\n", above)[-1])
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        names = _names(next(rows))
        if repeated := [column for column in known if names.count(column) > 1]:
            raise invalid(f"The column {repeated[0]} is repeated. Keep one of them.")
        table = Table(names)
        for row in rows:
            line = above + rows.line_num
            # A spreadsheet that expects another separator keeps a whole line in its first cell.
            whole = row and separator in row[0] and not any(row[1:])
            cells = next(csv.reader(row[:1], delimiter=separator)) if whole else row
            cells = [unicodedata.normalize("NFKC", cell).strip(BLANK) for cell in cells]
            if any(cells) and _names(cells) != names:
                try:
                    _add_row(table, names, cells, line)
                except Refusal as refusal:
                    yield Rejected(f"{name}:{line}", str(refusal))
    except csv.Error as error:
        text.line = above + rows.line_num
        raise invalid(f"Not valid CSV: {error}. Look for a quote that is not closed.") from None
    yield Record(name, table, len(content))


def _add_row(table: Table, names: list[str], cells: list[str], line: int) -> None:
    checked_size("".join(cells))
    row = dict(zip(names, cells, strict=False))
    if any(cells[len(names) :]) or table.keys() - row.keys():
        raise invalid(
            f"The header has {len(names)} cells, and this row has {len(cells)}. Remove it, or put "
            "quotes around a cell that holds the separator."
        )
    table.lines.append(line)
    for name, column in table.items():
        column.append(row[name])


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that most of these numbers unambiguously use; None if none has one."""
    clear = [cell for cell in cells if not _THOUSANDS.fullmatch(cell)]
    counts = {mark: sum(mark in cell for cell in clear) for mark in ".,"}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def number_in(cell: str, mark: str | None) -> float:
    """Parse a cell's number. Thousands separators are refused: they may be misread decimals."""
    mark = mark or "."
    if not re.fullmatch(_NUMBER.format(re.escape(mark)), cell):
        raise invalid(f"{quoted(cell)} is not a number. Write it as 1234{mark}5, with no grouping.")
    return float(cell.replace(mark, "."))


def size_in(cell: str, mark: str | None) -> int | float:
    """Parse a number that is usually an integer, and may have thousands separators."""
    grouped = _THOUSANDS.fullmatch(cell)
    if grouped and (grouped[1] in " '" or mark not in (None, grouped[1])):
        return int(cell.replace(grouped[1], ""))
    number = number_in(cell, mark)
    return int(number) if number.is_integer() else number


def dates_in(cells: Collection[str]) -> dict[str, datetime]:
    """Parse each cell that holds a date, as UTC unless it names a zone.

    A whole column has one format, so a single day above 12 decides whether day or month comes
    first.
    """
    found = {
        cell: moment for cell in set(cells) if (moment := _iso_date(cell) or _serial_date(cell))
    }
    others = sorted(set(cells) - found.keys())
    readings = [
        {cell: moment for cell in others if (moment := _date(cell, day))}
        for day in _DAYS
        if any(_date(cell, day) for cell in others[:: len(others) // 20 + 1])
    ]
    best = max(readings, key=len, default={})
    for reading in readings:
        unsure = [cell for cell in best if reading.get(cell) != best[cell]]
        if unsure and len(reading) == len(best):
            raise FileRefusal(
                f"In {quoted(unsure[0])}, either the day or the month may come first. Format the "
                "column as YYYY-MM-DD hh:mm:ss, or give all rows one date with --observed-at."
            )
    return found | best


def _iso_date(cell: str) -> datetime | None:
    with suppress(ValueError, OverflowError):
        if re.match(r"\d{4}-\d\d-", cell):
            moment = datetime.fromisoformat(cell)
            return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    return None


def _serial_date(cell: str) -> datetime | None:
    """A date that lost its format, which a spreadsheet shows as a count of days."""
    if not _SERIAL.fullmatch(cell):
        return None
    return _SERIAL_ZERO + timedelta(seconds=round(float(cell.replace(",", ".")) * 86_400))


def _date(cell: str, day: str) -> datetime | None:
    for time in _TIMES:
        with suppress(ValueError):
            return datetime.strptime(cell, day + time).replace(tzinfo=UTC)
    return None
