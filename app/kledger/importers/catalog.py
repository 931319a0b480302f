"""KernelIndex's catalog export: rows of database tables, joined into bundles."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from kledger.importers.disk_buffer import DiskBuffer
from kledger.importers.entries import (
    Definition,
    Entry,
    LeftOut,
    Note,
    Progress,
    Record,
    Rejected,
    Run,
)
from kledger_domain.bundles import comparison_key, parse_sized_manifest
from kledger_domain.digests import Json
from kledger_domain.errors import ErrorCode, Refusal, at_field, invalid
from kledger_domain.limits import Limits
from kledger_domain.manifests import KINDS, BenchmarkRun
from kledger_domain.manifests.fields import parse
from kledger_domain.provenance import Source
from kledger_domain.units import counted

_ROLES = {f"{role}s": role for role in ("project", "operation", "workload", "implementation")}
_DIGEST_COLUMNS = {
    "operation": "semanticDigest",
    "workload": "workloadDigest",
    "implementation": "implementationDigest",
}
_RUN_COLUMNS = (
    *("id", "runDigest", "comparisonKey", "sourceId", "manifest"),
    *("publishedAt", "retractedAt", "retractionReason"),
)
_POLICY_FIELDS = ("license", "attribution", "url", "terms")
_MOST_TABLES = 100
_CACHED_ROWS = 256


def is_catalog_row(value: Json) -> bool:
    """Whether a record is a row of a catalog export: `{"table": ..., "row": ...}`."""
    return "table" in value and "row" in value


@dataclass(frozen=True)
class _Checked:
    """A definition's row, whose manifest has the digest that the row states."""

    document: Json
    model: Any
    project_id: str | None


class Catalog:
    """Collects the rows of one catalog export, and joins them into bundles at its end.

    Rows are buffered on disk, since they may refer to later rows. A manifest is validated as it
    leaves the buffer, so that it is still in the parse cache when the ledger needs it.
    """

    def __init__(self, name: str, buffer: DiskBuffer, limits: Limits) -> None:
        self._name = name
        self._buffer = buffer
        self._limits = limits
        self._runs = 0
        self._left_out: Counter[str] = Counter()
        self._lacking: Counter[str] = Counter()
        self._superseded = False
        self._rejected: dict[str, Rejected] = {}
        self._find = lru_cache(_CACHED_ROWS)(self._load_definition)
        self._sources = lru_cache(_CACHED_ROWS)(partial(buffer.get, "source"))

    def add(self, record: Record) -> None:
        """Buffer a row, or count it if its table is not imported. Refuses a malformed one."""
        self._limits.check("max_line_bytes", record.size_bytes, "The line has {} bytes")
        table, row = _text(record.value, "table"), record.value["row"]
        if not isinstance(row, dict):
            raise invalid("Expected an object.", "row")
        with at_field("row"):
            if table == "benchmark_runs":
                self._add_run(record.where, row)
            elif table in _ROLES:
                self._add_definition(record.where, row, _ROLES[table])
            elif table == "sources":
                self._buffer.put("source", _text(row, "id"), _source(row))
            elif table == "operation_aliases":
                self._buffer.put("alias", _text(row, "operationId"), _text(row, "alias"))
            else:
                known = table in self._left_out or len(self._left_out) < _MOST_TABLES
                self._left_out[table if known else "other tables"] += 1

    def entries(self, progress: Progress) -> Iterator[Entry]:
        """Yield the runs, the definitions that no run uses, then the faults. Call it last."""
        for done, (where, row) in enumerate(self._buffer.unused("run"), 1):
            progress(self._name, done / self._runs)
            try:
                yield Run(where, self._bundle(row))
            except Refusal as refusal:
                yield Rejected(where, str(refusal.under("row")))
        for role in _ROLES.values():
            for item in self._buffer.unused(role):
                if found := self._checked(role, item):
                    yield Definition(item["where"], found.document)
        yield from self._rejected.values()
        yield from (LeftOut(table, rows) for table, rows in self._left_out.items())
        for role, runs in self._lacking.items():
            unchecked = " Their comparison keys were not checked." if role == "workload" else ""
            yield Note(f"{self._name} lacks the {role} of {counted(runs, 'run')}.{unchecked}")

    def _add_run(self, where: str, row: Json) -> None:
        run_id, digest = _text(row, "id"), _text(row, "runDigest")
        _text(row, "comparisonKey")
        self._buffer.put("run", run_id, [where, {key: row.get(key) for key in _RUN_COLUMNS}])
        self._runs += 1
        if row.get("supersedesId") is not None:
            self._buffer.put("successor", _text(row, "supersedesId"), digest)
            self._superseded = True

    def _add_definition(self, where: str, row: Json, role: str) -> None:
        key = _text(row, _DIGEST_COLUMNS.get(role, "id"))
        item = {"where": where, "id": _text(row, "id"), "key": key, "manifest": row.get("manifest")}
        if role == "implementation" and row.get("projectId") is not None:
            item["projectId"] = _text(row, "projectId")
        self._buffer.put(role, key, item)

    def _checked(self, role: str, item: Json) -> _Checked | None:
        try:
            model = self._parsed(item["manifest"], role, "manifest")
            if role in _DIGEST_COLUMNS:
                _check_equal(item["key"], model.digest, _DIGEST_COLUMNS[role])
        except Refusal as refusal:
            self._rejected[item["where"]] = Rejected(item["where"], str(refusal.under("row")))
            return None
        if role == "operation":
            self._add_aliases(item["manifest"]["metadata"], item["id"])
        return _Checked(item["manifest"], model, item.get("projectId"))

    def _parsed(self, document: Any, role: str, *field: str) -> Any:
        with at_field(*field):
            manifest = parse_sized_manifest(document, self._limits)
        if KINDS[document["kind"]][0] != role:
            raise invalid(f"Expected the manifest of a {role}.", *field, "kind")
        return manifest

    def _bundle(self, row: Json) -> Json:
        if not isinstance(row["manifest"], dict):
            raise invalid("Expected an object with run, protocol and environment.", "manifest")
        bundle: Json = row["manifest"]
        run: BenchmarkRun = self._parsed(bundle.get("run"), "run", "manifest", "run")
        _check_equal(row["runDigest"], run.digest, "runDigest")
        if workload := self._join(bundle, "workload", run.spec.workload_digest):
            _check_equal(row["comparisonKey"], comparison_key(run, workload.model), "comparisonKey")
            self._join(bundle, "operation", workload.model.spec.operation_spec_digest)
        implementation = self._join(bundle, "implementation", run.spec.implementation_digest)
        if implementation and implementation.project_id:
            self._join(bundle, "project", implementation.project_id)
        return bundle | {"provenance": self._provenance(row)}

    def _join(self, bundle: Json, role: str, key: str) -> _Checked | None:
        if item := self._find(role, key):
            bundle[role] = item.document
        else:
            self._lacking[role] += 1
        return item

    def _provenance(self, row: Json) -> Json:
        source = (
            next(iter(self._sources(_text(row, "sourceId"))), None) if row["sourceId"] else None
        )
        if source is None:
            self._lacking["source"] += 1
        stated = {"aliases": [row["id"]], "source": source, "publishedAt": row["publishedAt"]}
        if row["retractedAt"] is not None:
            reason = row["retractionReason"]
            reason = reason.get("reason") if isinstance(reason, dict) else reason
            reason = reason or "Retracted on KernelIndex, which gives no reason."
            stated["retraction"] = {"reason": reason, "at": row["retractedAt"]}
        if self._superseded and (successors := self._buffer.get("successor", row["id"])):
            stated["supersession"] = {"by": successors[0]}
        return {field: value for field, value in stated.items() if value is not None}

    def _load_definition(self, role: str, key: str) -> _Checked | None:
        found = [self._checked(role, item) for item in self._buffer.get(role, key)]
        self._buffer.mark_used(role, key)
        return next(filter(None, found), None)

    def _add_aliases(self, metadata: Json, operation_id: str) -> None:
        """Add an operation's other names to its labels, which are outside its digest."""
        names = {metadata["name"], metadata.get("title")}
        aliases = sorted(set(self._buffer.get("alias", operation_id)) - names)
        for number, alias in enumerate(aliases, 1):
            metadata.setdefault("labels", {}).setdefault(f"alias_{number}", alias)


def _text(row: Json, column: str) -> str:
    value = row.get(column)
    if not isinstance(value, str) or not 0 < len(value) <= 200 or not value.isprintable():
        raise invalid("Expected text of 1 to 200 printable characters.", column)
    return value


def _source(row: Json) -> Json:
    policy = row.get("policy") or {}
    if not isinstance(policy, dict):
        raise invalid("Expected an object or null.", "policy")
    stated = {"slug": row.get("slug"), "name": row.get("name")}
    stated |= {field: policy.get(field) for field in _POLICY_FIELDS}
    source = {field: value for field, value in stated.items() if value is not None}
    parse(Source, source)
    return source


def _check_equal(stated: str, computed: str, column: str) -> None:
    if stated != computed:
        raise Refusal(
            ErrorCode.DIGEST_MISMATCH,
            f"The export says {stated}, but its manifests give {computed}. "
            "The row was changed or damaged: get the export again.",
            (column,),
        )
