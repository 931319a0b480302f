"""Manifests that come without a bundle around them."""

from collections.abc import Iterator

from kledger.importers.disk_buffer import DiskBuffer
from kledger.importers.entries import Definition, Record, Rejected, Run
from kledger_domain.bundles import parse_sized_manifest
from kledger_domain.limits import Limits
from kledger_domain.manifests import KINDS

_NEEDED = ("protocol", "environment")


class LoneManifests:
    """Builds bundles from manifests that were given separately.

    A run is held until the import ends, since its protocol or environment may be in a later file.
    """

    def __init__(self, buffer: DiskBuffer, limits: Limits) -> None:
        self._buffer = buffer
        self._limits = limits

    def add(self, record: Record) -> Iterator[Definition]:
        """Yield a manifest as a definition or, if it is a run, keep it for `runs`."""
        manifest = parse_sized_manifest(record.value, self._limits)
        role = KINDS[record.value["kind"]][0]
        if role in ("run", *_NEEDED):
            self._buffer.put(role, manifest.digest, [record.where, record.value])
        if role != "run":
            yield Definition(record.where, record.value)

    def runs(self) -> Iterator[Run | Rejected]:
        """Yield each run with its protocol and environment, or rejected for the lack of one."""
        for where, run in self._buffer.unused("run"):
            named = {role: run["spec"][f"{role}Digest"] for role in _NEEDED}
            found = {role: self._buffer.get(role, digest) for role, digest in named.items()}
            if lacking := [f"the {role} {named[role]}" for role in _NEEDED if not found[role]]:
                yield Rejected(
                    where,
                    f"The run names {' and '.join(lacking)}, which this import lacks. Name their "
                    "files in the same command, or give a bundle: {run, protocol, environment}.",
                )
            else:
                yield Run(where, {"run": run} | {role: found[role][0][1] for role in _NEEDED})
