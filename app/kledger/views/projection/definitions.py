"""The projection of definitions and files, and of the keys that operations are found by."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any, cast

import orjson
from sqlalchemy import bindparam, select, update

from kledger.store import blobs
from kledger.store.database import Transaction
from kledger.store.mapper import Recorded
from kledger.views import tables, words
from kledger.views.operations import keys_of, name_key
from kledger.views.projection.versions import RowValues, Versions
from kledger.views.tables import among, current
from kledger.views.traits import MAX_VALUE_CHARS
from kledger_domain.aggregates import Definition, Run
from kledger_domain.aggregates.run import FileRef
from kledger_domain.bundles import decode_manifest, stored_manifest
from kledger_domain.digests import Json
from kledger_domain.manifests import OperationSpec
from kledger_domain.proofs.entries import Entry

NAMED_BY_RUNS = ("workload", "implementation", "protocol", "environment")

_DEFINITIONS = select(tables.definitions).where(
    among(tables.definitions.c.key), current(tables.definitions)
)
_FILES = select(tables.files.c.digest).where(among(tables.files.c.digest))
_APPROVE = update(tables.files).where(tables.files.c.digest == bindparam("approved"))


class DefinitionProjection:
    """Projects one batch's definitions and files, and looks them up as of its latest event."""

    def __init__(self, transaction: Transaction, batch: Sequence[Recorded]) -> None:
        self._transaction = transaction
        self._rows: dict[str, dict[str, RowValues]] = {}
        self._models: dict[tuple[str, str], Any] = {}
        self._versions = Versions(tables.definitions)
        self._has_file: dict[str, bool] = {}
        self._new_files: list[RowValues] = []
        self.file_bytes: Counter[int] = Counter()
        """The size of the files that were new to the ledger, by position."""
        self._approvals: list[RowValues] = []
        self._prefetch(batch)

    def _prefetch(self, batch: Sequence[Recorded]) -> None:
        keys: set[str] = set()
        digests: set[str] = set()
        implementations: list[Json] = []
        for _, event in batch:
            if isinstance(event, Run.Created):
                keys.update(event.manifest["spec"][f"{role}Digest"] for role in NAMED_BY_RUNS)
            if isinstance(event, Run.Created | Run.Annotated):
                digests.update(file.digest for file in event.details.artifacts)
            elif isinstance(event, Definition.Event):
                keys.add(event.key)
                if isinstance(event, Definition.Created) and event.role == "implementation":
                    implementations.append(event.document)
        self._load(keys)
        stored = (r["implementation"] for r in self._rows.values() if "implementation" in r)
        implementations += (orjson.loads(row["document"]) for row in stored)
        sources = (document["spec"].get("source") for document in implementations)
        self._load_files(digests.union(source["contentDigest"] for source in sources if source))

    def _load(self, keys: Collection[str]) -> None:
        self._rows.update((key, {}) for key in keys)
        for row in self._transaction.rows_for(_DEFINITIONS, keys):
            self._rows[row.key][row.role] = row._asdict()

    def _load_files(self, digests: Collection[str]) -> None:
        found = {row.digest for row in self._transaction.rows_for(_FILES, digests)}
        self._has_file.update((digest, digest in found) for digest in digests)

    def row(self, role: str, key: str) -> RowValues | None:
        """Return a definition's current row, or None while the ledger lacks it."""
        if key not in self._rows:
            self._load([key])
        return self._rows[key].get(role)

    def manifest(self, role: str, key: str | None) -> Any:
        """Return a definition's parsed manifest, or None while the ledger lacks it."""
        if key is None:
            return None
        model = self._models.get((role, key))
        if model is None and (row := self.row(role, key)):
            model = self._models[role, key] = decode_manifest(row["document"])
        return model

    def holds(self, digest: str) -> bool:
        """Whether the file with this digest has arrived by now."""
        if digest not in self._has_file:
            self._load_files([digest])
        return self._has_file[digest]

    def content(self, digest: str) -> bytes:
        """Return a file's bytes, which are empty if it is not stored."""
        return blobs.artifacts.get(self._transaction, digest) or b""

    def apply(self, entry: Entry, event: Definition.Event) -> None:
        """Apply a definition's registration, annotation or approval, in memory until `flush`."""
        if isinstance(event, Definition.Approved):
            self._approvals.append({"approved": event.key, "approved_since": entry.position})
        elif isinstance(event, Definition.Created | Definition.Annotated):
            row = {
                "key": event.key,
                "role": event.role,
                "project": event.project,
                "document": orjson.dumps(event.document),
            }
            before = self.row(event.role, event.key)
            self._rows[event.key][event.role] = self._versions.replace(before, row, entry.position)
            self._models.pop((event.role, event.key), None)

    def add_files(self, files: Iterable[FileRef], position: int) -> list[str]:
        """Note the files that an event carries. Returns the digests that are new to the ledger."""
        arrived = []
        for file in files:
            if not self.holds(file.digest):
                self._has_file[file.digest] = True
                self._new_files.append(vars(file) | {"since": position, "approved_since": None})
                self.file_bytes[position] += file.size
                arrived.append(file.digest)
        return arrived

    def flush(self) -> None:
        """Write the batch's definitions, files and approvals. Call it once, at the batch's end."""
        self._versions.flush(self._transaction)
        self._transaction.insert(tables.files, self._new_files)
        self._transaction.execute(_APPROVE, self._approvals)


def project_operations(transaction: Transaction, batch: Sequence[Recorded]) -> None:
    """Write the lookup keys and the problem of each operation in a batch."""
    keys, problems, names = [], [], []
    for entry, event in batch:
        if (
            isinstance(event, Definition.Created | Definition.Annotated)
            and event.role == "operation"
        ):
            operation = cast("OperationSpec", stored_manifest(event.document)[1])
            keys += [{"key": key, "digest": event.key} for key in keys_of(operation, event.key)]
            title = name_key(operation.metadata.title or operation.metadata.name)
            problems.append({"id": operation.problem, "sort_title": title, "since": entry.position})
            called = " ".join(
                [title, name_key(operation.metadata.name), name_key(operation.spec.family)]
            )
            described = " ".join(words.split(operation.metadata.description or ""))
            for text in filter(None, (called, described[:MAX_VALUE_CHARS])):
                names.append({"id": operation.problem, "names": text, "since": entry.position})
    transaction.insert_new(tables.operation_keys, keys)
    transaction.insert_new(tables.problem_names, names)
    transaction.insert_new(tables.problems, problems)
