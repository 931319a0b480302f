"""What `Checker.measure` returns, and how that looks in a terminal and in a notebook."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from html import escape

from kledger_domain.units import duration, size

_HEADER = (
    *("Workload", "Implementation", "Pass", "Time", "Base", "Speed-up", "Interval"),
    *("Peak memory", "Base peak", "Result"),
)


@dataclass(frozen=True)
class PointResult:
    """One implementation at one point. Its *base* is the reference, or else its old version."""

    workload: str
    axes: dict[str, int | float | bool | str]
    passes: str
    """`forward`, `backward` or `full`."""
    passed: bool
    """Whether it was right. `answer` says whether it was slower."""
    status: str
    cause: str | None
    implementation: str = ""
    time_ns: float | None = None
    base_ns: float | None = None
    speedup: float | None = None
    speedup_interval: tuple[float, float] | None = None
    answer: str | None = None
    """Such as `faster`, `slower`, `cannot tell` or, against a commit, `not slower`."""
    peak_bytes: int | None = None
    base_peak_bytes: int | None = None
    larger: bool | None = None
    """Against a commit, whether its peak memory grew beyond the margin."""
    findings: dict[str, str] = field(default_factory=dict)


class PointResults(list[PointResult]):
    """A list that prints as a table. `notes` has the cautions that the command would print."""

    def __init__(self, results: Iterable[PointResult] = (), notes: Sequence[str] = ()) -> None:
        super().__init__(results)
        self.notes = list(notes)

    def __repr__(self) -> str:
        return "\n".join((*lines_of(table_of(self)), *self.notes))

    def _repr_html_(self) -> str:
        header, *rows = ([escape(cell) for cell in row] for row in table_of(self))
        body = "".join(f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in rows)
        head = f"<thead><tr><th>{'</th><th>'.join(header)}</th></tr></thead>"
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        return f"<table>{head}<tbody>{body}</tbody></table>{notes}"


def table_of(results: Iterable[PointResult]) -> list[list[str]]:
    """The header, and a row for each result."""
    return [list(_HEADER), *map(_row, results)]


def lines_of(table: Sequence[Sequence[str]]) -> list[str]:
    """A table as plain text, without the columns that are empty under the header."""
    columns = [
        ["".join(c if c.isprintable() else " " for c in cell) for cell in column]
        for column in zip(*table, strict=True)
        if any(column[1:])
    ]
    padded = ([cell.ljust(max(map(len, column))) for cell in column] for column in columns)
    return ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]


def _row(one: PointResult) -> list[str]:
    answer = one.answer if one.passed else None
    outcome = one.status, answer, "larger" if one.larger else None, *one.findings
    return [
        one.workload,
        one.implementation,
        one.passes,
        *("" if ns is None else duration(ns) for ns in (one.time_ns, one.base_ns)),
        f"{one.speedup:.2f}×" if one.speedup else "",
        " to ".join(f"{bound:.2f}×" for bound in one.speedup_interval or ()),
        *("" if peak is None else size(peak) for peak in (one.peak_bytes, one.base_peak_bytes)),
        ", ".join(filter(None, outcome)),
    ]
