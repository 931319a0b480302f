"""Audit checks of single events: that each is well formed, in order, and has the right verdict."""

from dataclasses import replace
from typing import Any, Protocol, TypeVar
from uuid import UUID

from pydantic import ValidationError

from kledger.store.mapper import Recorded, decode
from kledger_domain.aggregates import EVENTS, Definition, Principal, Rerun, Run
from kledger_domain.aggregates.principal import Role
from kledger_domain.aggregates.rerun import Progress, RerunState
from kledger_domain.bundles import DEFINITION_ROLES, Artifact, Bundle, stored_manifest
from kledger_domain.digests import Json, id_from_digest
from kledger_domain.errors import Refusal, VerificationError, verifying
from kledger_domain.manifests import KINDS, Manifest, parse_manifest
from kledger_domain.proofs import statements
from kledger_domain.proofs.checkpoints import Checkpoint, VerifierKey
from kledger_domain.proofs.entries import Entry
from kledger_domain.verification.rules import WrongWorkload, judge_result
from kledger_domain.verification.rules.common import BAND_MULTIPLE
from kledger_domain.verification.verdicts import Judgement, Lease

E = TypeVar("E")


class Records(Protocol):
    """A source of events and blobs: a whole log, or the part of one that a receipt holds."""

    def stream(self, aggregate: UUID) -> list[Recorded]:
        """Return one aggregate's events, oldest first."""

    def blob(self, digest: str) -> bytes | None:
        """Return the artifact with this digest, or None if it is absent."""


def checked(entry: Entry) -> Recorded:
    """Decode an entry, and check that its digest and aggregate id match its content."""
    if entry.topic not in EVENTS:
        problem = (
            f"The event type {entry.topic[:80]!r} is unknown. A newer KernelLedger may know it."
        )
        raise VerificationError(problem, entry.position)
    try:
        recorded = decode(entry)
    except (ValidationError, ValueError, TypeError, OverflowError):
        problem = f"The event is not a valid {entry.topic}."
        raise VerificationError(problem, entry.position) from None
    with verifying(entry.position):
        _check_names(recorded)
    return recorded


def _parsed(document: Json) -> Manifest:
    """Validate a manifest through the cache, in which the projection looks for it next."""
    try:
        return stored_manifest(document)[1]
    except TypeError:
        return parse_manifest(document)


def _check_names(recorded: Recorded) -> None:
    entry, event = recorded
    expected, document, role, digest = event.originator_id, None, "run", ""
    if isinstance(event, Run.Created):
        document, digest = event.manifest, event.run
    elif isinstance(event, Definition.Created | Definition.Annotated):
        role, digest = event.role, event.key
        document = event.document if role in DEFINITION_ROLES else None
    if document is not None:
        manifest = _parsed(document)
        if (KINDS[document["kind"]][0], manifest.digest) != (role, digest):
            problem = f"The manifest is not the {role} with digest {digest}."
            raise VerificationError(problem, entry.position)
    if isinstance(event, Run.Event):
        well_formed = len(event.run) == 71 and not event.run[7:].strip("0123456789abcdef")
        expected = id_from_digest(event.run) if well_formed else UUID(int=0)
    elif isinstance(event, Definition.Event):
        expected = Definition.id_of(event.role, event.key)
    elif isinstance(event, Principal.Event):
        expected = Principal.id_of(event.name)
    if entry.aggregate != str(expected):
        problem = "The event is filed under another aggregate than its own."
        raise VerificationError(problem, entry.position)


class EventsBefore:
    """A view of the log's events and blobs that includes only events before a position."""

    def __init__(self, records: Records, position: int) -> None:
        self._records = records
        self._position = position

    def events(self, aggregate: UUID, kind: type[E]) -> list[E]:
        """Return an aggregate's events of one class, oldest first."""
        found = self._records.stream(aggregate)
        return [e for at, e in found if at.position < self._position and isinstance(e, kind)]

    def bundle(self, digest: str) -> Bundle:
        """Rebuild a run with the definitions that it names. Raises `VerificationError`."""
        for created in self.events(id_from_digest(digest), Run.Created):
            parts: dict[str, Any] = {"run": _parsed(created.manifest)}
            for role in ("protocol", "environment", "workload", "implementation"):
                parts[role] = self._definition(role, created.manifest["spec"][f"{role}Digest"])
            if workload := parts["workload"]:
                operation = workload.spec.operation_spec_digest
                parts["operation"] = self._definition("operation", operation)
            if parts["protocol"] and parts["environment"]:
                return Bundle(**parts)
        raise VerificationError(f"The run {digest}, its protocol or its environment is missing.")

    def artifact(self, digest: str) -> Artifact:
        """Return a blob as a nameless artifact. Raises `VerificationError` if it is missing."""
        content = self._records.blob(digest)
        if content is None:
            raise VerificationError(f"The blob {digest} is missing.")
        return Artifact.of("", "", content)

    def _definition(self, role: str, digest: str) -> object:
        found = self.events(Definition.id_of(role, digest), Definition.Created)
        return _parsed(found[0].document) if found else None


def progress_of(past: EventsBefore, event: Rerun.Event) -> Progress:
    """Replay a rerun up to just before this event of it. Raises `Refusal` or `ValueError`."""
    progress = Progress()
    for earlier in past.events(event.originator_id, Rerun.Event):
        earlier.advance(progress)
    return progress


def check_succession(records: Records, recorded: Recorded) -> None:
    """Raise `VerificationError` if an event of a rerun or post contradicts its earlier events."""
    entry, event = recorded
    past = EventsBefore(records, entry.position)
    # Without this check, one signed result could be counted any number of times.
    if isinstance(event, Rerun.Event) and not isinstance(event, Rerun.Created):
        earlier_events = past.events(event.originator_id, Rerun.Event)
        if not earlier_events or len(earlier_events) != entry.version - 1:
            raise VerificationError("An earlier event of this rerun is missing.", entry.position)
        problem = f"A {recorded.type} cannot follow this rerun's earlier events."
        try:
            event.advance(progress_of(past, event))
        except (Refusal, ValueError):
            raise VerificationError(problem, entry.position) from None
        if earlier_events[-1].run != event.run:
            raise VerificationError(problem, entry.position)

    # Without this check, hiding one text could cover up the removal of another.
    elif isinstance(event, Run.AttestationHidden | Run.TextErased):
        posts = {
            (earlier.post, earlier.text)
            for earlier in past.events(event.originator_id, Run.Event)
            if isinstance(earlier, Run.AttestationAdded | Run.IssueReported)
        }
        if (event.post, event.text) not in posts:
            problem = "The event hides or erases a text that its post never had."
            raise VerificationError(problem, entry.position)


class ResultChecker:
    """Verifies the rerun results in one log, in order, and that none is counted twice."""

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._runs: set[str] = set()
        self._times: set[tuple[str, str]] = set()

    def __len__(self) -> int:
        return len(self._runs)

    def check(self, records: Records, position: int, event: Rerun.Completed) -> None:
        """Raise `VerificationError` unless a result's lease, signature and verdict are valid."""
        past, times = EventsBefore(records, position), (event.run, event.result.samples)
        try:
            _check_result(past, event, self._origin)
        except (VerificationError, Refusal, WrongWorkload, ValueError, LookupError) as error:
            raise VerificationError(str(error), position) from None
        if event.result.run in self._runs or times in self._times:
            raise VerificationError("This measurement has already been counted.", position)
        self._runs.add(event.result.run)
        # A result without times may well have the same samples as another.
        if event.judgement.observed_ns or event.judgement.observed_speedups:
            self._times.add(times)


def _check_result(past: EventsBefore, event: Rerun.Completed, origin: str) -> None:
    # 1. The result came from the runner that held the lease.
    progress = progress_of(past, event)
    lease = progress.lease
    if not (progress.state is RerunState.RUNNING and lease and lease.runner == event.actor):
        raise VerificationError(f"{event.actor} completed a rerun that it did not hold.")

    # 2. This ledger gave that lease, or else it names the signed log that the result came from.
    rerun = str(event.originator_id)
    if imported := lease.imported:
        Checkpoint.open(imported.checkpoint, VerifierKey.parse(imported.key))
        rerun = imported.rerun
    elif lease.ledger not in (None, origin):
        raise VerificationError("The lease is another ledger's, but no import is recorded.")

    # 3. That runner's key signed this rerun, lease, ledger, plan, claim and result (DSSE).
    claim = past.bundle(event.run)
    result = replace(
        past.bundle(event.result.run), artifacts=(past.artifact(event.result.samples),)
    )
    statements.verify(event.result.envelope, _key_of(past, lease), rerun, lease, claim, result)

    # 4. The samples give the result's timing and the recorded verdict, by the lease's rules and
    #    the recorded facts. Its wording is not checked, nor that the runner is honest.
    recorded = event.judgement
    findings = [found.code for found in past.events(id_from_digest(event.run), Run.FindingRecorded)]
    tolerance = recorded.tolerance / (BAND_MULTIPLE if recorded.claimed_speedup else 1)
    again, sound = judge_result(claim, findings, result, lease, tolerance, recorded.facts)
    if event.result.sound != sound:
        raise VerificationError("The record of the device's health is not what the samples say.")
    if (again.rules, again.facts) != (recorded.rules, recorded.facts):
        problem = f"The verdict is not one of its lease's rules, version {again.rules}."
        raise VerificationError(problem)
    if again.verdict is not recorded.verdict:
        problem = f"The verdict is {recorded.verdict}, but the samples give {again.verdict}."
        raise VerificationError(problem)
    ours, theirs = _grounds(again), _grounds(recorded)
    if differing := [name for name in ours if ours[name] != theirs[name]]:
        raise VerificationError(
            "The verdict's figures are not those of the claim and the samples: "
            f"see its {', '.join(differing)}."
        )
    if not 0 < tolerance <= 0.5:
        raise VerificationError(f"No ledger allows a band of {recorded.tolerance:.0%}.")


def _grounds(judgement: Judgement) -> dict[str, object]:
    """A judgement's fields for comparison, without the wording of its reasons and findings."""
    codes = [finding.code for finding in judgement.findings]
    return vars(judgement) | {"reasons": (), "findings": codes}


def _key_of(past: EventsBefore, lease: Lease) -> str:
    match past.events(Principal.id_of(lease.runner), Principal.Event):
        case [
            Principal.Created(role=Role.RUNNER, owner=lease.owner),
            Principal.KeyRegistered() as key,
        ]:
            return key.public_key
    problem = f"{lease.runner} was not a runner of {lease.owner} with a key and in good standing."
    raise VerificationError(problem)
