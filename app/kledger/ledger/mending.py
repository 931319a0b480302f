"""`kledger mend`: removing bad files and metadata from a run, or from a shared definition."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from kledger.ledger.access import Actor, require
from kledger.ledger.corrections import checked_reason
from kledger.ledger.unit_of_work import Ledger
from kledger.views.runs.lookup import require_run
from kledger.views.runs.view import RunView
from kledger_domain.aggregates import Definition
from kledger_domain.aggregates.principal import Role
from kledger_domain.bundles import DEFINITION_ROLES
from kledger_domain.digests import Json, short
from kledger_domain.errors import invalid, not_found
from kledger_domain.units import listed

_METADATA = ("title", "description", "labels", "authors", "sourceRefs")
_FIELDS: dict[str, tuple[str, ...]] = dict.fromkeys(("run", *DEFINITION_ROLES), _METADATA)
_FIELDS["source"] = ("license", "attribution", "url", "terms")


def mend_run(
    ledger: Ledger,
    actor: Actor | None,
    ref: str,
    detach: Sequence[str],
    drop: Sequence[str],
    reason: str,
) -> str:
    """Remove files from a run, and fields such as `protocol.labels` from its definitions.

    Afterwards only maintainers can edit what was corrected, so that the submitter cannot undo it.
    Returns the run's digest.
    """
    actor = require(actor, Role.MAINTAINER, "correct a run")
    reason = checked_reason(ledger.settings, reason)
    if not (detach or drop):
        raise invalid("Name a file to detach, or a field to drop, such as protocol.labels.")
    fields = _fields_by_role(drop)
    with ledger.write(actor) as uow:
        view = require_run(uow.snapshot, ref)
        files = list(dict.fromkeys(digest for name in detach for digest in _attached(view, name)))
        run = uow.run(view.digest)
        run.mend(actor.name, _without(run.metadata, "run", fields.pop("run", ())), files, reason)
        for role, names in fields.items():
            key = view.definition_key(role)
            known = uow.find(Definition, Definition.id_of(role, key)) if key else None
            if known is None:
                raise not_found(f"The run has no {role} here.", "drop")
            document = known.described_as(_without(known.description, role, names))
            known.annotate(actor.name, document, known.project, by_maintainer=True, reason=reason)
    return view.digest


def _fields_by_role(paths: Sequence[str]) -> dict[str, list[str]]:
    fields = defaultdict(list)
    for path in paths:
        role, _, name = path.partition(".")
        if role not in _FIELDS:
            raise invalid(f"{path[:80]!r} must start with one of {', '.join(_FIELDS)}.", "drop")
        if name not in _FIELDS[role]:
            choices = ", ".join(f"{role}.{field}" for field in _FIELDS[role])
            raise invalid(f"{path[:80]!r} cannot be dropped. Choose from {choices}.", "drop")
        fields[role].append(name)
    return fields


def _without(description: Json, role: str, names: Collection[str]) -> Json:
    for name in names:
        if name not in description:
            message = f"The {role} has no {name}. `kledger show REF --manifest` has its fields."
            raise not_found(message, "drop")
    return {name: value for name, value in description.items() if name not in names}


def _attached(run: RunView, wanted: str) -> list[str]:
    """The digests of the attachments that have this digest, short digest or name."""
    files = [file for file in run.facts.details.artifacts if file.digest not in run.named_digests]
    found = [file.digest for file in files if wanted in (file.digest, short(file.digest))]
    found = found or [file.digest for file in files if file.name == wanted]
    if not found:
        names = listed([file.name for file in files], 10) or "none"
        message = (
            f"{wanted[:200]!r} is not an attachment of this run, which has {names}. "
            "A file that its manifests name is part of the claim, and stays."
        )
        raise not_found(message, "detach")
    return found
