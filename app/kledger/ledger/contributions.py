"""Restricting a contributor's bundle to the parts that a contributor may submit."""

from collections.abc import Iterator
from dataclasses import replace

from kledger.ledger.unit_of_work import UnitOfWork
from kledger_domain.aggregates import Definition
from kledger_domain.bundles import Artifact, Bundle
from kledger_domain.digests import Json
from kledger_domain.kernelbench.timings import PUBLISHED_SOURCE
from kledger_domain.provenance import MEASURED_SOURCE, RERUN_SOURCE, Source

_MAINTAINERS_ONLY = ("aliases", "published_at", "findings", "retraction", "supersession")
_BUILTIN_SOURCES = {s["slug"]: s for s in (PUBLISHED_SOURCE, MEASURED_SOURCE, RERUN_SOURCE)}
_FILE_DIGEST_FIELDS = ("digest", "contentDigest")


def as_contributor(bundle: Bundle, warnings: list[str]) -> Bundle:
    """Drop the provenance that only a maintainer may give, with a warning if there was any."""
    given = bundle.provenance
    if given is None:
        return bundle
    changes: dict[str, Source | None] = {}
    if any(getattr(given, name) for name in _MAINTAINERS_ONLY):
        changes = dict.fromkeys(_MAINTAINERS_ONLY)
        warnings.append(
            "Aliases, publication dates, findings, retractions and supersessions were left out: "
            "only a maintainer may submit those. A maintainer can import the same files again."
        )
    builtin = _BUILTIN_SOURCES.get(bundle.source_slug or "")
    if builtin and given.source and given.source.normalised != builtin:
        changes["source"] = Source.model_validate(builtin)
        if not given.source.normalised.items() <= builtin.items():
            warnings.append(
                f"The description of the source {builtin['slug']} was left out: it is built in. "
                "To describe a source of your own, give it another slug."
            )
    return replace(bundle, provenance=given.model_copy(update=changes)) if changes else bundle


def named_files(
    uow: UnitOfWork, run: Json, bundle: Bundle, files: list[Artifact]
) -> list[Artifact]:
    """Keep the files that a run's manifests name by digest, under any name that they state."""
    names = dict(pair for spec in _specs(uow, run, bundle) for pair in _file_names(spec))
    return [replace(f, name=names[f.digest] or f.name) for f in files if f.digest in names]


def _specs(uow: UnitOfWork, run: Json, bundle: Bundle) -> Iterator[Json]:
    """Yield the specs that a run's digest covers, ignoring a bundle's unrelated operation."""

    def spec_of(role: str, digest: str) -> Json:
        sent = getattr(bundle, role)
        known = uow.find(Definition, Definition.id_of(role, digest))
        document = known.document if known else sent and sent.digest == digest and sent.normalised
        return document["spec"] if document else {}

    yield run
    if workload := spec_of("workload", run["workloadDigest"]):
        yield workload
        yield spec_of("operation", workload["operationSpecDigest"])
    yield spec_of("implementation", run["implementationDigest"])


def _file_names(value: object) -> Iterator[tuple[str, str | None]]:
    """Yield each file digest in part of a spec, with the file's name if the spec gives one."""
    if isinstance(value, dict):
        for field in _FILE_DIGEST_FIELDS:
            if isinstance(digest := value.get(field), str):
                yield digest, value.get("fileName")
        value = list(value.values())
    for part in value if isinstance(value, list) else ():
        yield from _file_names(part)
