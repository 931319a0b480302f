"""Writing to a terminal or a pipe. Data goes to stdout, and everything else to stderr."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from kledger.cli.status_line import StatusLine
from kledger.workflows.progress import Progress
from kledger_domain.units import size

# Control characters move the cursor, and these marks reorder what is shown.
_UNSAFE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
_PIPED_WIDTH = 10_000
_GAP = "  "
# Wrapping takes a millisecond or two a row.
_MOST_WRAPPED_ROWS = 500


def _console(stderr: bool) -> Console:
    piped = not (sys.stderr if stderr else sys.stdout).isatty()
    width = _PIPED_WIDTH if piped else None
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


out = _console(stderr=False)
err = _console(stderr=True)


def _escaped(text: object, keep: str = "") -> str:
    def shown(found: re.Match[str]) -> str:
        return found[0] if found[0] in keep else found[0].encode("unicode_escape").decode()

    return _UNSAFE.sub(shown, str(text))


def plain(text: object, style: str = "", *, keep: str = "") -> Text:
    """Escape control characters for the terminal, except for those listed in `keep`."""
    return Text(_escaped(text, keep), style)


def _fitted(text: str, width: int) -> str:
    line = plain(text)
    line.truncate(width)
    return line.plain


STATUS = StatusLine(_fitted)


def say(text: object = "", style: str = "") -> None:
    """Print a line to stdout, with control characters escaped."""
    with STATUS.hidden():
        out.print(plain(text, style), soft_wrap=True)


def tell(text: object, style: str = "") -> None:
    """Print a line to stderr, with control characters escaped."""
    with STATUS.hidden():
        err.print(plain(text, style), soft_wrap=True)


class _Terminal(Progress):
    def note(self, text: str) -> None:
        tell(text)

    @contextmanager
    def activity(self, text: str) -> Iterator[Callable[[str], None]]:
        with STATUS.paused(), err.status(plain(text)) as status:
            yield lambda text: status.update(plain(text))


TERMINAL = _Terminal()
"""Prints a workflow's progress to stderr."""


def print_json(document: object) -> None:
    """Print a document to stdout as one line of JSON."""
    with STATUS.hidden():
        print(json.dumps(document), flush=True)


def print_table(
    rows: Iterable[Sequence[object]], header: Sequence[str] = (), indent: int = 0
) -> None:
    """Print rows to stdout in aligned columns. None is an empty cell."""
    listed = [[_escaped("" if cell is None else cell) for cell in row] for row in rows]
    lines = [list(map(_escaped, header)), *listed] if header else listed
    widths = [max(map(cell_len, column)) for column in zip_longest(*lines, fillvalue="")]
    fits = indent + sum(widths) + len(_GAP) * (len(widths) - 1) <= out.width
    with STATUS.hidden():
        if not fits and len(listed) <= _MOST_WRAPPED_ROWS:
            _print_wrapped(listed, header, indent)
            return
        aligned = (" " * indent + _GAP.join(map(_padded, line, widths)) for line in lines)
        if header:
            say(next(aligned).rstrip(), "bold")
        print("".join(f"{line.rstrip()}\n" for line in aligned), end="", file=out.file, flush=True)


def _padded(cell: str, width: int) -> str:
    return cell + " " * (width - cell_len(cell))


def _print_wrapped(listed: list[list[str]], header: Sequence[str], indent: int) -> None:
    from rich.table import Table

    table = Table(box=None, show_header=bool(header), pad_edge=False, header_style="bold")
    for column in range(len(header or listed[0])):
        # An id that is wrapped over two lines cannot be copied.
        cells = (row[column] for row in listed)
        short = all(len(cell) <= (14 if " " in cell else 40) for cell in cells)
        table.add_column(header[column] if header else "", overflow="fold", no_wrap=short)
    for row in listed:
        table.add_row(*map(Text, row))
    options = out.options.update(width=out.width - indent)
    for segments in out.render_lines(table, options, pad=False):
        line = Text.assemble(" " * indent, *((s.text, s.style or "") for s in segments))
        line.rstrip()
        out.print(line, soft_wrap=True)


def with_memory(
    rows: Sequence[Sequence[object]], header: Sequence[str], peaks: Sequence[int | None], at: int
) -> tuple[Sequence[Sequence[object]], Sequence[str]]:
    """A table with each row's peak memory as its column `at`, if any row has one."""
    if all(peak is None for peak in peaks):
        return rows, header
    cells = (None if peak is None else size(peak) for peak in peaks)
    rows = [(*row[:at], cell, *row[at:]) for row, cell in zip(rows, cells, strict=True)]
    return rows, (*header[:at], "Memory", *header[at:])
