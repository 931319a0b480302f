"""Recording measured runs in a ledger."""

import threading
from collections.abc import Iterable

from kledger.client import Client
from kledger.workflows.queries import require_run
from kledger.workflows.session import Session
from kledger_agent.connection import retry
from kledger_agent.measuring.submissions import MeasuredRun
from kledger_domain.digests import Json, short
from kledger_domain.errors import ErrorCode, Refusal


class Recorder:
    """Records a session's results. With `approve`, agents may then execute their source files.

    Raises `Refusal` at once if the client may not do that, so that nothing is measured in vain.
    """

    def __init__(self, session: Session, client: Client, *, approve: bool) -> None:
        self.client, self.approve, self._session = client, approve, session
        for error in client.ingest([], approve=approve, dry_run=True).user_errors:
            raise Refusal(ErrorCode(error.code), error.message)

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
