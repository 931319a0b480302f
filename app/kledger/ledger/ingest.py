"""Ingesting runs. Bundles are validated outside the lock, and kept or refused one by one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta

import orjson

from kledger.ledger.access import Actor, require
from kledger.ledger.contributions import as_contributor, named_files
from kledger.ledger.corrections import retract, successors_of
from kledger.ledger.definitions import IngestResult, Submission, approve_file, define, reconcile
from kledger.ledger.repeats import RepeatFinder
from kledger.ledger.unit_of_work import Ledger, UnitOfWork
from kledger.store import blobs
from kledger.views.runs.view import run_by_digest
from kledger_domain.aggregates import Definition, Run
from kledger_domain.aggregates.principal import Role
from kledger_domain.aggregates.run import Details, FileRef, merged
from kledger_domain.bundles import MOST_ARTIFACTS, Artifact, Bundle, parse_bundle
from kledger_domain.digests import Json, id_from_digest, short
from kledger_domain.errors import ErrorCode, Refusal, invalid
from kledger_domain.kernelbench.builtin import complete
from kledger_domain.limits import Limits
from kledger_domain.manifests.fields import instant, timestamp_of
from kledger_domain.proofs.entries import from_micros
from kledger_domain.provenance import MOST_ALIASES, MOST_FINDINGS, Provenance

_CLOCK_SKEW = timedelta(minutes=10)
_NOT_YOURS = (
    "Additions to runs that someone else submitted were left out, except for files that their "
    "manifests name by digest. A maintainer can import the same files again."
)


def ingest_runs(
    ledger: Ledger,
    actor: Actor | None,
    documents: Sequence[object],
    *,
    approve: bool = False,
    dry_run: bool = False,
    match_figures: bool = False,
) -> IngestResult:
    """Validate bundles, and record the valid ones in one transaction.

    `approve` also approves the source files that they carry. `match_figures` counts a bundle that
    repeats a stored run's external id, figures and modules as that run.
    """
    actor = require(actor, Role.CONTRIBUTOR, "ingest runs")
    if approve:
        require(actor, Role.MAINTAINER, "approve source")
    ledger.settings.check("max_bundles", len(documents), "The request has {} bundles")
    result, bundles = IngestResult(), {}
    for index, document in enumerate(documents):
        try:
            bundle = parse_bundle(document, ledger.settings)
            bundles[index] = complete(
                bundle if actor.is_maintainer else as_contributor(bundle, result.warnings)
            )
        except Refusal as refusal:
            result.refusals.append(refusal.under(index))
    if bundles:
        with ledger.write(actor) as uow:
            uow.transaction.keep = not dry_run
            batch = _Batch(uow, actor, result, list(bundles.values()), match_figures=match_figures)
            for index, bundle in bundles.items():
                try:
                    batch.take(bundle)
                except Refusal as refusal:
                    result.refusals.append(refusal.under(index))
            batch.finish()
            if approve:
                _approve_sources(uow, actor, [bundle for bundle, _ in batch.taken])
    return result.tidied()


def store_bundles(
    uow: UnitOfWork, actor: Actor, bundles: Sequence[Bundle], result: IngestResult
) -> None:
    """Write valid bundles within another command, and count them. Raises the first `Refusal`."""
    batch = _Batch(uow, actor, result, bundles)
    for bundle in bundles:
        batch.take(bundle)
    batch.finish()


class _Batch:
    """Adds bundles within one transaction. A bundle that is refused changes nothing."""

    def __init__(
        self,
        uow: UnitOfWork,
        actor: Actor,
        result: IngestResult,
        bundles: Sequence[Bundle],
        *,
        match_figures: bool = False,
    ) -> None:
        self._uow, self._actor, self._result = uow, actor, result
        self._repeats = RepeatFinder(uow.snapshot, actor.name, bundles if match_figures else ())
        self._latest = from_micros(uow.transaction.now) + _CLOCK_SKEW
        self._defined: set[tuple[str, str, int, str | None]] = set()
        self._contents: dict[str, bytes] = {}
        self.taken: list[tuple[Bundle, Run]] = []
        keys = {(given.role, given.key) for bundle in bundles for given in _definitions(bundle)}
        runs = [id_from_digest(self._repeats.original_of(bundle)) for bundle in bundles]
        uow.prefetch([*runs, *(Definition.id_of(*key) for key in keys)])

    def take(self, bundle: Bundle) -> None:
        """Add a bundle's run, or what is new about it. Raises `Refusal` before any change."""
        uow, actor, digest = self._uow, self._actor, self._repeats.original_of(bundle)
        run = uow.find(Run, id_from_digest(digest))
        if run is None:
            self._check_date(bundle)
            metadata, added = bundle.run.normalised["metadata"], _details(bundle)
            _check_details(uow.settings, digest, added)
        else:
            metadata, added = self._additions(run, bundle)
        # Skip a duplicate's definitions: they cite the later commit, and no run would use them.
        stated = _definitions(bundle) if digest == bundle.run.digest else ()
        in_use = added.source or (run and run.details.source)
        definitions = [
            (given, reconcile(uow, actor, given, self._result.warnings))
            for given in stated
            if given.identity not in self._defined
            and (given.role != "source" or given.key == in_use or actor.is_maintainer)
        ]

        for given, outcome in definitions:
            self._defined.add(given.identity)
            define(uow, actor, outcome)
        kept = {file.digest for file in added.artifacts}
        self._contents |= {f.digest: f.content for f in bundle.artifacts if f.digest in kept}
        self._result.digests.append(digest)
        if run is None:
            self._result.added += 1
            run = uow.add(Run.ingest(actor.name, bundle.run, added))
        else:
            self._result.unchanged += 1
            run.annotate(actor.name, metadata, added)
        self.taken.append((bundle, run))

    def finish(self) -> None:
        """Store the files, and put the runs' events after those of the definitions."""
        uow = self._uow
        blobs.artifacts.put(uow.transaction, self._contents)
        for run in {run.id: run for _, run in self.taken}.values():
            uow.add(run)
        for bundle, run in self.taken:
            if bundle.provenance:
                _apply_provenance(uow, self._actor, run, bundle.provenance, self._result)

    def _check_date(self, bundle: Bundle) -> None:
        observed = bundle.run.spec.observed_at
        if instant(observed) > self._latest:
            now = timestamp_of(self._latest - _CLOCK_SKEW)
            message = (
                f"{observed[:40]} lies in the future: the ledger's clock says {now}. "
                "Give the time in UTC, and check the clock of the host that measured."
            )
            raise invalid(message, "run", "spec", "observedAt")

    def _additions(self, run: Run, bundle: Bundle) -> tuple[Json, Details]:
        """The metadata that a stored run is to have, and the details that this actor may add."""
        uow, actor, offered = self._uow, self._actor, _details(bundle)
        given, overwrite = bundle.run.normalised["metadata"], actor.is_maintainer
        if run.digest != bundle.run.digest:
            given = {"labels": given["labels"]} if given.get("labels") else {}
            offered, overwrite = Details(artifacts=offered.artifacts), False
        elif offered.published_at and run.details.published_at is None:
            # This ledger's exports give the time of ingestion here, which adds nothing.
            uow.snapshot.named_runs.append(run.digest)
            stored = run_by_digest(uow.snapshot, run.digest)
            if stored and timestamp_of(stored.published_at) == offered.published_at:
                offered = replace(offered, published_at=None)
        metadata, added = run.additions(given, offered, overwrite=overwrite)
        if (metadata, added) == (run.metadata, Details()):
            return metadata, added
        if not (actor.is_maintainer or actor.name == run.editor):
            metadata, added = run.metadata, self._from_other_submitter(run, bundle, metadata, added)
        if metadata != run.metadata:
            size = len(orjson.dumps(bundle.run.normalised | {"metadata": metadata}))
            what = "With the metadata that the ledger holds, the manifest would have {} bytes"
            uow.settings.check("max_manifest_bytes", size, what, ("run", "metadata"))
        if added.artifacts or added.aliases:
            _check_details(uow.settings, run.digest, merged(run.details, added))
        return metadata, added

    def _from_other_submitter(
        self, run: Run, bundle: Bundle, metadata: Json, added: Details
    ) -> Details:
        """Limit additions to someone else's run to the files that its manifests name by digest."""
        new = {file.digest for file in added.artifacts}
        files = [file for file in bundle.artifacts if file.digest in new]
        allowed = _file_refs(named_files(self._uow, run.spec, bundle, files))
        if metadata != run.metadata or added.source or len(allowed) < len(new):
            self._result.warnings.append(_NOT_YOURS)
        return Details(artifacts=allowed)


def _check_details(limits: Limits, digest: str, details: Details) -> None:
    """Refuse more files or aliases than fit in one bundle, since the run must be exportable."""
    run, files = f"The run {short(digest)} would have", details.artifacts
    for field, held, most in (
        (("artifacts",), files, MOST_ARTIFACTS),
        (("provenance", "aliases"), details.aliases, MOST_ALIASES),
    ):
        if len(held) > most:
            message = f"{run} {len(held):,} {field[-1]}, and may have {most:,}. Leave some out."
            raise Refusal(ErrorCode.LIMIT_EXCEEDED, message, field)
    if files:
        total, listing = sum(file.size for file in files), len(orjson.dumps(files))
        limits.check("max_request_bytes", total, f"{run} {{}} bytes of files", ["artifacts"])
        what = f"{run} a list of files of {{}} bytes"
        limits.check("max_manifest_bytes", listing, what, ["artifacts"])


def _definitions(bundle: Bundle) -> Iterator[Submission]:
    if bundle.provenance and bundle.provenance.source and (key := bundle.source_key):
        yield Submission("source", key, bundle.provenance.source.normalised)
    for role, manifest in bundle.definitions():
        project = bundle.project.digest if bundle.project and role == "implementation" else None
        yield Submission(role, manifest.digest, manifest.normalised, project)


def _file_refs(files: Sequence[Artifact]) -> tuple[FileRef, ...]:
    refs = {f.digest: FileRef(f.digest, f.name, f.media_type, len(f.content)) for f in files}
    return tuple(refs.values())


def _details(bundle: Bundle) -> Details:
    given = bundle.provenance
    return Details(
        source=bundle.source_key,
        published_at=given.published_at if given else None,
        aliases=tuple(dict.fromkeys(given.aliases or ())) if given else (),
        artifacts=_file_refs(bundle.artifacts),
    )


def _apply_provenance(
    uow: UnitOfWork, actor: Actor, run: Run, given: Provenance, result: IngestResult
) -> None:
    for finding in given.findings or ():
        if len(run.findings | {finding.code}) > MOST_FINDINGS:
            result.warnings.append(
                f"Left out findings of {short(run.digest)}: it has {MOST_FINDINGS}."
            )
        else:
            run.record_finding(actor.name, finding.code, finding.message)
    if given.retraction:
        retract(uow, actor, run, given.retraction.reason, given.retraction.at)
    if given.supersession:
        try:
            successors = successors_of(uow, given.supersession.by)
            run.supersede(actor.name, successors, given.supersession.reason)
        except Refusal as refusal:
            result.warnings.append(f"Left out the supersession of {short(run.digest)}: {refusal}")


def _approve_sources(uow: UnitOfWork, actor: Actor, bundles: Sequence[Bundle]) -> None:
    """Approve only source that was sent: naming a digest must not approve someone else's file."""
    files = {
        file.digest: file.name
        for bundle in bundles
        for file in bundle.artifacts
        if (bundle.implementation and file.digest == bundle.implementation.source_digest)
        or (bundle.operation and file.digest == bundle.operation.reference_digest)
    }
    uow.prefetch([Definition.id_of("file", digest) for digest in files])
    for digest, name in files.items():
        approve_file(uow, actor, digest, name)
