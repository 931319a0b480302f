"""Recording measured runs in a ledger."""

import os
import threading
from collections.abc import Iterable, Sequence

from kledger.client import Client
from kledger.workflows.queries import require_run
from kledger.workflows.session import Session
from kledger_agent.connection import retry
from kledger_agent.measuring.job import Batch, SourceFile
from kledger_agent.measuring.processes.scratch import is_scratch
from kledger_agent.measuring.submissions import MeasuredRun
from kledger_domain.digests import Json, short
from kledger_domain.errors import ErrorCode, Refusal
from kledger_domain.functions.packs import parse_pack
from kledger_domain.verification.kinds import function


class Recorder:
    """Records a session's results. With `approve`, agents may then execute their source files.

    Raises `Refusal` at once if the client may not do that, so that nothing is measured in vain.
    """

    def __init__(self, session: Session, client: Client, *, approve: bool) -> None:
        self.client, self.approve, self._session = client, approve, session
        for error in client.ingest([], approve=approve, dry_run=True).user_errors:
            raise Refusal(ErrorCode(error.code), error.message)

    def announce(self, batches: Sequence[Batch]) -> None:
        """List the files that recording these jobs can publish, before any is measured."""
        sources = {
            source.digest: (source, batch.job.kind)
            for batch in batches
            for source in (batch.job.reference, batch.job.candidate, *batch.others)
            if source
        }
        names = [name for source, kind in sources.values() for name in _files_in(source, kind)]
        names += [_shown(file) for batch in batches for file in batch.job.input_files]
        files = ", ".join(dict.fromkeys(names))
        self._session.progress.note(f"Publishing the results, and no files but these: {files}.")

    def record(self, bundle: Json, name: str) -> str | None:
        """Record one bundle, waiting for a server that restarts. Returns its run's id, if taken."""
        note = self._session.progress.note
        ingested = retry(
            lambda: self.client.ingest([bundle], approve=self.approve), note, threading.Event()
        )
        for warning in ingested.warnings:
            note(warning)
        for error in ingested.user_errors:
            self._session.leave_out(f"{name} was not recorded: {error.message}")
        return next((run.id for run in ingested.runs), None)

    def record_all(self, results: Iterable[MeasuredRun], point: str | None) -> None:
        """Record results, and say what each became. `point` is the title of a sweep's point."""
        for result in results:
            name = f"{result.file_name} at {point}" if point else result.file_name
            if id := self.record(result.bundle, name):
                run = require_run(self.client, id, "digest evidenceLevel")
                what = f"{short(run['digest'])}: {result.status}, {run['evidenceLevel']}"
                self._session.progress.note(f"Recorded {name} as {what}.")


def _files_in(source: SourceFile, kind: str) -> list[str]:
    if kind != function.NAME:
        return [_shown(source)]
    pack = parse_pack(source.content)
    root = None if source.root and is_scratch(source.root) else source.root
    return [
        os.path.relpath(root / name) if root else f"{name} of {source.name}"
        for name in sorted([*pack.files, *pack.binary_files])
    ]


def _shown(file: SourceFile) -> str:
    return os.path.relpath(file.path) if file.path else file.name
