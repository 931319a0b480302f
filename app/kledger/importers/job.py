"""Running one import, from the paths that the user named to its report."""

import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from kledger.client import Client
from kledger.importers.batches import Batches
from kledger.importers.entries import (
    Definition,
    Entry,
    Note,
    Options,
    Rejected,
    Run,
    SignedResults,
    Source,
    Unrecognised,
)
from kledger.importers.evaluation_folders import FolderNames, with_folder
from kledger.importers.folders import baselines_beside, files_under
from kledger.importers.log_export import send_results
from kledger.importers.reader import Reader
from kledger.importers.report import Report
from kledger.tasks import task
from kledger_domain.limits import Limits
from kledger_domain.units import counted, listed

STANDARD_INPUT = "-"
_MOST_REJECTED_IN_A_ROW = 10_000
_MOST_NAMED = 10


def import_paths(
    client: Client,
    paths: Sequence[str | Path],
    limits: Limits,
    options: Options | None = None,
    *,
    approve: bool = False,
    dry_run: bool = False,
) -> Report:
    """Import files, folders and `-`. Batches are committed as they go, so a repeat resumes."""
    report = Report(dry_run)
    named = [Path(os.path.realpath(path)) for path in paths if path != STANDARD_INPUT]
    baselines = [
        baseline
        for path in paths
        for baseline in baselines_beside(Path(path))
        if not any(Path(os.path.realpath(baseline)).is_relative_to(other) for other in named)
    ]

    def progress(name: str, share: float) -> None:
        importing.what = f"Importing {Path(name).name}, {share:.0%}"
        importing.done = report.accepted

    with (
        task("Importing", "records") as importing,
        closing(Reader(options or Options(), limits, progress, named)) as reader,
    ):
        batches = Batches(client, report, limits, approve)
        is_named = options and options.name
        names = None if is_named else FolderNames(client, reader, limits, batches.flush)
        job = _Job(client, reader, batches, report, names)
        for path in [*paths, *baselines]:
            job.read(path)
        job.finish()
    return report


class _Job:
    def __init__(
        self,
        client: Client,
        reader: Reader,
        batches: Batches,
        report: Report,
        names: FolderNames | None,
    ) -> None:
        self._names = names
        self._client = client
        self._reader = reader
        self._batches = batches
        self._report = report

    def read(self, given: str | Path) -> None:
        path = Path(given)
        if given != STANDARD_INPUT and os.path.isdir(path):
            self._read_folder(path)
            return
        source = (
            Source("standard input", None) if given == STANDARD_INPUT else Source(str(path), path)
        )
        if unrecognised := self._read_file(source):
            self._add(unrecognised)

    def finish(self) -> None:
        for entry in self._reader.waiting_runs():
            self._add(entry)
        self._batches.flush()

    def _read_folder(self, folder: Path) -> None:
        passed_over, read = [], 0
        for found in files_under(folder):
            fault = (
                self._read_file(Source(str(found), found, in_folder=True))
                if isinstance(found, Path)
                else found
            )
            if isinstance(fault, Unrecognised):
                passed_over.append(os.path.relpath(fault.where, folder))
                continue
            if fault:
                self._add(fault)
            read += 1
        if passed_over:
            names = listed(passed_over, _MOST_NAMED)
            files = counted(len(passed_over), "file")
            self._add(Note(f"Skipped {files} in {folder}, in no known format: {names}"))
        if not read:
            self._add(Rejected(str(folder), "The folder holds nothing to import."))

    def _read_file(self, source: Source) -> Unrecognised | None:
        if self._names and (objection := self._names.objection(source)):
            self._add(Rejected(source.name, objection))
            return None
        report = self._report
        accepted, rejected_before = report.accepted, report.rejected
        with closing(self._reader.read(source)) as entries:
            for entry in entries:
                if isinstance(entry, Unrecognised):
                    return entry
                self._add(with_folder(entry, source))
                if report.accepted > accepted:
                    accepted, rejected_before = report.accepted, report.rejected
                if report.rejected - rejected_before >= _MOST_REJECTED_IN_A_ROW:
                    self._batches.flush()
                    if report.accepted == accepted:
                        reason = (
                            f"{_MOST_REJECTED_IN_A_ROW:,} records in a row were rejected, which is "
                            "the limit. The rest of the file was not imported."
                        )
                        self._add(Rejected(source.name, reason))
                        self._add(Note(f"{source.name}: {reason}"))
                        break
        return None

    def _add(self, entry: Entry) -> None:
        if isinstance(entry, Run | Definition):
            self._batches.add(entry)
        elif isinstance(entry, SignedResults):
            # The claims that these results refer to may still be in the unsent batch.
            self._batches.flush()
            send_results(self._client, entry, self._report)
        elif isinstance(entry, Unrecognised):
            self._report.record(Rejected(entry.where, entry.reason))
        else:
            self._report.record(entry)
