"""Runs and definitions sent to a ledger in requests of bounded size."""

from collections.abc import Iterable
from typing import Any

import orjson

from kledger.client import Client
from kledger.importers.entries import Definition, Note, Rejected, Run
from kledger.importers.report import Report
from kledger_domain.bundles import parse_bundle
from kledger_domain.digests import Json
from kledger_domain.errors import ErrorCode, Refusal
from kledger_domain.evidence.findings import derive_findings
from kledger_domain.kernelbench.builtin import complete
from kledger_domain.limits import MIB, Limits

# Parsing makes a batch ten times larger. Bigger ones are no faster, and hold the lock longer.
_MOST_BYTES = 8 * MIB
_MOST_ENTRIES = 250


class Batches:
    """Gathers runs and definitions into requests, and records their outcomes in a report."""

    def __init__(self, client: Client, report: Report, limits: Limits, approve: bool) -> None:
        self._client = client
        self._report = report
        self._limits = limits
        self._approve = approve
        self._waiting: list[Run | Definition] = []
        self._bytes = 0

    def add(self, entry: Run | Definition) -> None:
        """Queue an entry, first sending those that wait if it cannot share their request."""
        try:
            size = len(orjson.dumps(_document(entry)))
        except TypeError as error:
            self._report.record(Rejected(entry.where, self._unsendable(entry, error)))
            return
        if self._waiting and (
            _kind(entry) != _kind(self._waiting[0])
            or len(self._waiting) >= min(_MOST_ENTRIES, self._limits.max_bundles)
            or self._bytes + size > min(_MOST_BYTES, self._limits.max_request_bytes // 2)
        ):
            self.flush()
        self._waiting.append(entry)
        self._bytes += size

    def flush(self) -> None:
        """Send the entries that wait. A request that exceeds a limit is halved and sent again."""
        batch, self._waiting, self._bytes = self._waiting, [], 0
        if batch:
            self._send(batch)

    def _send(self, batch: list[Run | Definition]) -> None:
        try:
            self._request(batch)
        except Refusal as refusal:
            # A server's limits may be lower than ours.
            if refusal.code is not ErrorCode.LIMIT_EXCEEDED:
                raise
            if len(batch) == 1:
                self._report.record(Rejected(batch[0].where, str(refusal)))
            else:
                self._send(batch[: len(batch) // 2])
                self._send(batch[len(batch) // 2 :])

    def _request(self, batch: list[Run | Definition]) -> None:
        report, first = self._report, batch[0]
        documents = [_document(entry) for entry in batch]
        if isinstance(first, Definition):
            result = self._client.register(documents, dry_run=report.dry_run)
            report.definitions_added += result.added
            report.definitions_unchanged += result.unchanged
        else:
            result = self._client.ingest(
                documents,
                approve=self._approve,
                dry_run=report.dry_run,
                match_figures=first.match_figures,
            )
            report.added += result.added
            report.unchanged += result.unchanged
            refused = {int(error.field[0]) for error in result.user_errors}
            found: Iterable[Iterable[Any]] = (
                (self._findings(item) for at, item in enumerate(documents) if at not in refused)
                if report.dry_run
                else (run.findings for run in result.runs)
            )
            for findings in found:
                report.record_findings({finding.code for finding in findings}, first.timing_file)
        for error in result.user_errors:
            index, *path = error.field
            reason = Refusal(ErrorCode(error.code), error.message, path)
            report.record(Rejected(batch[int(index)].where, str(reason)))
        for warning in result.warnings:
            report.record(Note(warning))

    def _findings(self, document: Json) -> list[Any]:
        """The findings that a run would get, since a dry run leaves none to ask about."""
        try:
            bundle = complete(parse_bundle(document, self._limits))
        except Refusal:
            # A server's limits may also be higher than ours.
            return []
        hardware = bundle.environment.spec.hardware
        has_source = bool(bundle.implementation and bundle.implementation.source_digest)
        return [
            *derive_findings(
                bundle.run,
                bundle.protocol,
                hardware,
                bundle.operation,
                bundle.workload,
                implementation=bundle.implementation,
                reference_source=bundle.content,
                has_source=has_source,
            ),
            *((bundle.provenance and bundle.provenance.findings) or ()),
        ]

    def _unsendable(self, entry: Run | Definition, error: TypeError) -> str:
        """Explain why an entry cannot be encoded as JSON, in the ledger's own words if possible.

        Such an entry is rejected here, since it would make its whole request fail.
        """
        try:
            parse_bundle(_document(entry), self._limits)
        except Refusal as refusal:
            return str(refusal)
        return f"Holds a value that cannot be sent: {error}."


def _document(entry: Run | Definition) -> Json:
    return entry.bundle if isinstance(entry, Run) else entry.manifest


def _kind(entry: Run | Definition) -> tuple[bool, str | None] | None:
    """A key that is equal for entries that can share a request."""
    return (entry.match_figures, entry.timing_file) if isinstance(entry, Run) else None
