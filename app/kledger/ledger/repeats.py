"""Recognising a measurement that is imported again from a later commit of its source."""

from collections.abc import Sequence

from kledger.views.principals import find_principal
from kledger.views.runs.lookup import with_external_ids
from kledger.views.snapshot import Snapshot
from kledger_domain.aggregates.principal import Role
from kledger_domain.bundles import Bundle
from kledger_domain.digests import Json, canonical_json

_FIGURES = ("status", "timing", "measurements", "sourceNative", "environmentDigest")


def _identity(run: Json, module: str | None, problem: str | None) -> bytes:
    figures = {name: run["spec"][name] for name in _FIGURES if name in run["spec"]}
    return canonical_json(figures | {"module": module or "", "problem": problem or ""})


def _external_id(bundle: Bundle) -> str | None:
    native = bundle.run.spec.source_native
    return native.external_id if native and bundle.implementation and bundle.operation else None


class RepeatFinder:
    """Recognises bundles that repeat a stored run's measurement under another digest.

    Another contributor's run is never the original: it could be a look-alike with a false protocol.
    """

    def __init__(self, snapshot: Snapshot, actor: str, bundles: Sequence[Bundle]) -> None:
        self._external_ids = {found for bundle in bundles if (found := _external_id(bundle))}
        stored = sorted(with_external_ids(snapshot, self._external_ids), key=lambda run: -run.seq)
        self._stored = {run.digest for run in stored}
        other_contributors = {
            name
            for name in {run.facts.ingested_by for run in stored} - {actor}
            if (principal := find_principal(snapshot, name)) and principal.role is Role.CONTRIBUTOR
        }
        self._first = {
            _identity(run.document, run.module, run.problem): run.digest
            for run in stored
            if run.facts.ingested_by not in other_contributors
        }

    def original_of(self, bundle: Bundle) -> str:
        """Return the digest of the run with this external id, figures and modules, or its own."""
        digest = bundle.run.digest
        if digest in self._stored or _external_id(bundle) not in self._external_ids:
            return digest
        assert bundle.implementation and bundle.operation
        module, problem = bundle.implementation.source_digest, bundle.operation.problem
        return self._first.setdefault(_identity(bundle.run.normalised, module, problem), digest)
