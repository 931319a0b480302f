"""Recording definitions, and approving source files."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import orjson

from kledger.ledger.access import Actor, require
from kledger.ledger.unit_of_work import Ledger, UnitOfWork
from kledger.views.runs.bundles import source_files
from kledger.views.runs.lookup import require_run
from kledger_domain.aggregates import Definition
from kledger_domain.aggregates.principal import Role
from kledger_domain.bundles import parse_sized_manifest
from kledger_domain.digests import Json
from kledger_domain.errors import Refusal, invalid
from kledger_domain.manifests import KINDS


@dataclass
class IngestResult:
    """The outcome of submitting bundles or manifests: how many were new, and which were refused."""

    added: int = 0
    unchanged: int = 0
    digests: list[str] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def tidied(self) -> "IngestResult":
        """The result with its refusals in the order of the input, and each warning once."""
        refusals = sorted(self.refusals, key=lambda refusal: int(refusal.field[0]))
        return replace(self, refusals=refusals, warnings=list(dict.fromkeys(self.warnings)))


class Submission(NamedTuple):
    """A definition as someone submitted it."""

    role: str
    key: str
    document: Json
    project: str | None = None

    @property
    def identity(self) -> tuple[str, str, int, str | None]:
        """A cheap key that is equal for submissions that share one parsed manifest."""
        return self.role, self.key, id(self.document), self.project


def reconcile(
    uow: UnitOfWork,
    actor: Actor,
    given: Submission,
    warnings: list[str],
    *,
    deliberate: bool = False,
) -> Submission:
    """Merge a submitted definition with the stored one, without saving. Refuses if too large."""
    role, key, trusted = given.role, given.key, actor.is_maintainer
    known = uow.find(Definition, Definition.id_of(role, key))
    if known is None:
        return given
    held = Submission(role, key, known.document, known.project)
    merged = Submission(
        role,
        key,
        *known.merged(given.document, given.project, by_maintainer=trusted, deliberate=deliberate),
    )
    if merged == held:
        return held
    if not (trusted or known.is_editable_by(actor.name)):
        warnings.append(
            f"Additions to the {role} that someone else submitted were left out. "
            "A maintainer can import the same files again."
        )
        return held
    size = len(orjson.dumps(merged.document))
    if trusted and not known.by_maintainer and size > uow.settings.max_manifest_bytes:
        # Otherwise a contributor could block a maintainer's import by filling up the size limit.
        return merged._replace(document=given.document)
    what = f"With the metadata that the ledger holds, the {role} would have {{}} bytes"
    uow.settings.check("max_manifest_bytes", size, what, () if deliberate else (role,))
    return merged


def define(uow: UnitOfWork, actor: Actor, outcome: Submission) -> bool:
    """Register or update a definition after merging it. Returns whether it was new."""
    role, key, document, project = outcome
    name, trusted = actor.name, actor.is_maintainer
    if known := uow.find(Definition, Definition.id_of(role, key)):
        known.annotate(name, document, project, by_maintainer=trusted)
    else:
        uow.add(Definition(name, role, key, document, by_maintainer=trusted, project=project))
    return known is None


def register_definitions(
    ledger: Ledger, actor: Actor | None, documents: Sequence[object], *, dry_run: bool = False
) -> IngestResult:
    """Record manifests other than runs. Each is accepted or refused on its own."""
    actor = require(actor, Role.CONTRIBUTOR, "register definitions")
    ledger.settings.check("max_bundles", len(documents), "The request has {} manifests")
    result, accepted = IngestResult(), {}
    for index, document in enumerate(documents):
        try:
            manifest = parse_sized_manifest(document, ledger.settings)
            role = KINDS[manifest.normalised["kind"]][0]
            if role == "run":
                raise invalid("A run needs its protocol and environment. Use ingestRuns.", "kind")
            accepted[index] = Submission(role, manifest.digest, manifest.normalised)
        except Refusal as refusal:
            result.refusals.append(refusal.under(index))
    with ledger.write(actor) as uow:
        uow.transaction.keep = not dry_run
        uow.prefetch([Definition.id_of(given.role, given.key) for given in accepted.values()])
        for index, given in accepted.items():
            try:
                new = define(
                    uow,
                    actor,
                    reconcile(uow, actor, given, result.warnings, deliberate=True),
                )
                result.added += new
                result.unchanged += not new
            except Refusal as refusal:
                result.refusals.append(refusal.under(index))
    return result.tidied()


def approve_file(uow: UnitOfWork, actor: Actor, digest: str, name: str) -> None:
    """Allow agents to execute the source file with this digest."""
    file = uow.find(Definition, Definition.id_of("file", digest)) or uow.add(
        Definition(actor.name, "file", digest, {"name": name}, by_maintainer=True, project=None)
    )
    file.approve(actor.name)


def approve_source(ledger: Ledger, actor: Actor | None, ref: str) -> list[str]:
    """Approve the files that a rerun of this run executes. Returns their digests."""
    actor = require(actor, Role.MAINTAINER, "approve source")
    with ledger.write(actor) as uow:
        files = source_files(require_run(uow.snapshot, ref))
        for file in files:
            approve_file(uow, actor, file.digest, file.name)
    return [file.digest for file in files]
