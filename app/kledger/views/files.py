"""Artifacts: source files, raw samples and logs."""

import base64
from collections.abc import Collection

from sqlalchemy import bindparam, select

from kledger.store import blobs
from kledger.store.database import AnyRow
from kledger.views.snapshot import Snapshot, lazy
from kledger.views.tables import among, files
from kledger_domain.bundles import Artifact
from kledger_domain.errors import Unavailable

_HELD = select(files).where(among(files.c.digest), files.c.since <= bindparam("position"))


class ArtifactView:
    def __init__(self, snapshot: Snapshot, row: AnyRow, name: str | None = None) -> None:
        self.snapshot = snapshot
        self.digest: str = row.digest
        self.name: str = name or row.name
        self.media_type: str = row.media_type
        self.size: int = row.size
        self.approved = row.approved_since is not None and row.approved_since <= snapshot.position
        self.url = f"{snapshot.site}/artifacts/{self.digest}"

    @lazy
    def content(self) -> bytes:
        self.snapshot.spend(self.size)
        content = blobs.artifacts.get(self.snapshot.reader, self.digest)
        if content is None:
            raise Unavailable(self.digest, "An artifact is missing. Run `kledger log verify`.")
        return content

    @property
    def base64(self) -> str:
        return base64.b64encode(self.content).decode()

    def whole(self) -> Artifact:
        return Artifact(self.digest, self.name, self.media_type, self.content)


def fetch_files(snapshot: Snapshot, digests: Collection[str]) -> dict[str, AnyRow]:
    return {row.digest: row for row in snapshot.rows_for(_HELD, digests)}


def find_artifact(snapshot: Snapshot, digest: str) -> ArtifactView | None:
    row = fetch_files(snapshot, [digest]).get(digest)
    return None if row is None else ArtifactView(snapshot, row)
