"""What an import did."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from kledger.importers.entries import LeftOut, Note, Rejected, Skipped
from kledger_domain.digests import Json
from kledger_domain.evidence.findings import FASTER_THAN_HARDWARE
from kledger_domain.units import counted, listed

_MOST_LISTED = 100_000
_MOST_PRINTED = 50
_MOST_NAMED = 12
# One impossibly fast baseline is a mistake. One in twenty suggests different problem sizes.
_SUSPECT_SHARE = 0.05


@dataclass
class Report:
    """The counts, rejections and notes of one import. `added` and `unchanged` count runs."""

    dry_run: bool = False
    added: int = 0
    unchanged: int = 0
    skipped: int = 0
    rejected: int = 0
    definitions_added: int = 0
    definitions_unchanged: int = 0
    problems: list[Skipped | Rejected] = field(default_factory=list)
    findings: Counter[str] = field(default_factory=Counter)
    verdicts: Counter[str] = field(default_factory=Counter)
    """The verdicts that this ledger gave to results imported from another ledger's log."""
    left_out: Counter[str] = field(default_factory=Counter)
    _notes: dict[str, None] = field(default_factory=dict)
    _baselines: Counter[str] = field(default_factory=Counter)
    _impossible_baselines: Counter[str] = field(default_factory=Counter)

    @property
    def accepted(self) -> int:
        """How many runs and definitions were added, or were in the ledger already."""
        return self.added + self.unchanged + self.definitions_added + self.definitions_unchanged

    @property
    def notes(self) -> list[str]:
        """The importers' remarks, then a warning for each implausible timing file."""
        return [*self._notes, *self._timing_file_warnings()]

    def record(self, entry: Skipped | Rejected | LeftOut | Note) -> None:
        """Count an entry that is not sent to the ledger, and keep it while there is room."""
        if isinstance(entry, LeftOut):
            self.left_out[entry.table] += entry.rows
        elif isinstance(entry, Note):
            if len(self._notes) < _MOST_LISTED:
                self._notes[_encodable(entry.text)] = None
        else:
            self.skipped += isinstance(entry, Skipped)
            self.rejected += entry.count if isinstance(entry, Rejected) else 0
            if len(self.problems) < _MOST_LISTED:
                where, reason = _encodable(entry.where), _encodable(entry.reason)
                self.problems.append(replace(entry, where=where, reason=reason))

    def record_findings(self, codes: set[str], timing_file: str | None) -> None:
        """Count one accepted run's findings."""
        self.findings.update(codes)
        if timing_file:
            self._baselines[timing_file] += 1
            self._impossible_baselines[timing_file] += FASTER_THAN_HARDWARE in codes

    def record_result(self, verdict: str | None) -> None:
        """Count an imported result: as added with this verdict, or as unchanged if that is None."""
        if verdict:
            self.added += 1
            self.verdicts[verdict] += 1
        else:
            self.unchanged += 1

    def document(self) -> Json:
        """The report as `--json` prints it."""
        return {
            "added": self.added,
            "unchanged": self.unchanged,
            "skipped": self.skipped,
            "rejected": self.rejected,
            "problems": [
                {"where": item.where, "reason": item.reason, "outcome": _outcome(item)}
                for item in self.problems
            ],
            "definitions": {
                "added": self.definitions_added,
                "unchanged": self.definitions_unchanged,
            },
            "findings": dict(sorted(self.findings.items())),
            "verdicts": dict(sorted(self.verdicts.items())),
            "leftOut": dict(self.left_out),
            "notes": self.notes,
            "dryRun": self.dry_run,
        }

    def rejection_lines(self) -> Iterator[str]:
        """A line for each of the first rejections, then how many more there are."""
        shown = [item for item in self.problems if isinstance(item, Rejected)][:_MOST_PRINTED]
        yield from (f"Rejected {item.where}: {item.reason}" for item in shown)
        yield from _rest(self.rejected - sum(item.count for item in shown))

    def summary_lines(self) -> Iterator[str]:
        """The lines on skipped entries, notes and findings, ending with the totals."""
        yield from self._skip_lines()
        yield from (f"Note: {note}" for note in self.notes)
        if self.left_out:
            tables = ", ".join(f"{table} ({rows:,})" for table, rows in self.left_out.items())
            yield f"Rows left out, by table: {tables}."
        if self.findings:
            found = ", ".join(f"{runs:,} {code}" for code, runs in self.findings.most_common())
            advice = "" if self.dry_run else " List them: kledger runs --finding CODE"
            yield f"Findings: {found}.{advice}"
        if self.verdicts:
            yield f"Verdicts: {', '.join(f'{n:,} {v}' for v, n in self.verdicts.most_common())}."
        verb = "to add" if self.dry_run else "added"
        if self.definitions_added or self.definitions_unchanged:
            yield (
                f"{counted(self.definitions_added, 'definition')} {verb}, "
                f"{self.definitions_unchanged:,} unchanged."
            )
        yield (
            f"{counted(self.added, 'run')} {verb}, {self.unchanged:,} unchanged, "
            f"{self.skipped:,} skipped, {self.rejected:,} rejected."
            + (" This was a dry run: nothing was written." if self.dry_run else "")
        )

    def _skip_lines(self) -> Iterator[str]:
        """One line for the entries of a file that share a reason."""
        groups: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        for item in self.problems:
            if isinstance(item, Skipped):
                file, _, entry = item.where.rpartition(": ")
                groups[file, item.reason].append(entry)
        shown = list(groups.items())[:_MOST_PRINTED]
        for (file, reason), entries in shown:
            yield f"Skipped {len(entries):,} in {file} ({listed(entries, _MOST_NAMED)}). {reason}"
        yield from _rest(self.skipped - sum(len(entries) for _, entries in shown))

    def _timing_file_warnings(self) -> Iterator[str]:
        for name, runs in self._baselines.items():
            if (impossible := self._impossible_baselines[name]) >= _SUSPECT_SHARE * runs:
                yield _encodable(
                    f"{name} was probably measured on other versions of the problems: in "
                    f"{impossible:,} of its {counted(runs, 'run')} the GPU could not have read "
                    "the input in time. Give --problems a checkout from when it was measured."
                )


def _rest(unlisted: int) -> Iterator[str]:
    if unlisted:
        yield f"... and {unlisted:,} more; --json lists them."


def _outcome(item: Skipped | Rejected) -> str:
    return "skipped" if isinstance(item, Skipped) else "rejected"


def _encodable(text: str) -> str:
    """Escape lone surrogates, which file names and JSON keys can hold but no output can."""
    return text.encode(errors="backslashreplace").decode()
