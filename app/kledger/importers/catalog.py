"""KernelIndex's catalog export: rows of database tables, joined into bundles."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, cast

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
from kledger.importers.shelf import Shelf
from kledger_domain.bundles import comparison_key, parse_sized_manifest
from kledger_domain.digests import Json
from kledger_domain.errors import ErrorCode, Refusal, invalid
from kledger_domain.limits import Limits
from kledger_domain.manifests import KINDS, BenchmarkRun, Workload, parse_manifest
from kledger_domain.manifests.fields import parse
from kledger_domain.provenance import Source
from kledger_domain.units import counted

_DEFINITIONS = {
    "projects": ("project", None),
    "operations": ("operation", "semanticDigest"),
    "workloads": ("workload", "workloadDigest"),
    "implementations": ("implementation", "implementationDigest"),
}
"""For each table, the role of its manifests and the column that states their digest."""
_RUN_COLUMNS = (
    *("id", "runDigest", "comparisonKey", "sourceId", "manifest"),
    *("publishedAt", "retractedAt", "retractionReason"),
)
_POLICY_FIELDS = ("license", "attribution", "url", "terms")
_MOST_TABLES = 100
_CACHED_ROWS = 256


def is_catalog_row(value: Json) -> bool:
    return "table" in value and "row" in value


class Catalog:
    """Rows wait on a shelf: a run's successor, and any row of a reordered file, comes later."""

    def __init__(self, name: str, shelf: Shelf, limits: Limits) -> None:
        self._name = name
        self._shelf = shelf
        self._limits = limits
        self._runs = 0
        self._left_out: Counter[str] = Counter()
        self._lacking: Counter[str] = Counter()
        self._find = lru_cache(_CACHED_ROWS)(self._take_down)
        self._workload = lru_cache(_CACHED_ROWS)(self._parsed_workload)

    def add(self, record: Record) -> None:
        self._limits.check("max_line_bytes", record.size_bytes, "The line has {} bytes")
        table, row = _text(record.value, "table"), record.value["row"]
        if not isinstance(row, dict):
            raise invalid("Expected an object.", "row")
        try:
            if table == "benchmark_runs":
                self._add_run(record.where, row)
            elif table in _DEFINITIONS:
                self._add_definition(record.where, row, *_DEFINITIONS[table])
            elif table == "sources":
                self._shelf.put("source", _text(row, "id"), _source(row))
            elif table == "operation_aliases":
                self._shelf.put("alias", _text(row, "operationId"), _text(row, "alias"))
            else:
                known = table in self._left_out or len(self._left_out) < _MOST_TABLES
                self._left_out[table if known else "other tables"] += 1
        except Refusal as refusal:
            raise refusal.under("row") from None

    def entries(self, progress: Progress) -> Iterator[Entry]:
        for done, (where, row) in enumerate(self._shelf.unused("run"), 1):
            progress(self._name, done / self._runs)
            try:
                yield Run(where, self._bundle(row))
            except Refusal as refusal:
                yield Rejected(where, str(refusal.under("row")))
        for role, _ in _DEFINITIONS.values():
            for item in self._shelf.unused(role):
                yield Definition(item["where"], self._with_aliases(role, item)["manifest"])
        yield from (LeftOut(table, rows) for table, rows in self._left_out.items())
        for role, runs in self._lacking.items():
            unchecked = " Their comparison keys were not checked." if role == "workload" else ""
            yield Note(f"{self._name} lacks the {role} of {counted(runs, 'run')}.{unchecked}")

    def _add_run(self, where: str, row: Json) -> None:
        run_id, digest = _text(row, "id"), _text(row, "runDigest")
        _text(row, "comparisonKey")
        self._shelf.put("run", run_id, [where, {key: row.get(key) for key in _RUN_COLUMNS}])
        self._runs += 1
        if row.get("supersedesId") is not None:
            self._shelf.put("successor", _text(row, "supersedesId"), digest)

    def _add_definition(self, where: str, row: Json, role: str, digest_column: str | None) -> None:
        digest = self._parsed(row.get("manifest"), role, "manifest").digest
        if digest_column:
            _agree(_text(row, digest_column), digest, digest_column)
        item = {"where": where, "id": _text(row, "id"), "manifest": row["manifest"]}
        if role == "implementation" and row.get("projectId") is not None:
            item["projectId"] = _text(row, "projectId")
        self._shelf.put(role, digest if digest_column else item["id"], item)

    def _parsed(self, document: Any, role: str, *field: str) -> Any:
        try:
            manifest = parse_sized_manifest(document, self._limits)
        except Refusal as refusal:
            raise refusal.under(*field) from None
        if KINDS[document["kind"]][0] != role:
            raise invalid(f"Expected the manifest of a {role}.", *field, "kind")
        return manifest

    def _bundle(self, row: Json) -> Json:
        if not isinstance(row["manifest"], dict):
            raise invalid("Expected an object with run, protocol and environment.", "manifest")
        bundle: Json = row["manifest"]
        run: BenchmarkRun = self._parsed(bundle.get("run"), "run", "manifest", "run")
        _agree(row["runDigest"], run.digest, "runDigest")
        if workload := self._join(bundle, "workload", run.spec.workload_digest):
            key = comparison_key(run, self._workload(run.spec.workload_digest))
            _agree(row["comparisonKey"], key, "comparisonKey")
            self._join(bundle, "operation", workload["manifest"]["spec"]["operationSpecDigest"])
        implementation = self._join(bundle, "implementation", run.spec.implementation_digest)
        if implementation and "projectId" in implementation:
            self._join(bundle, "project", implementation["projectId"])
        return bundle | {"provenance": self._provenance(row)}

    def _join(self, bundle: Json, role: str, key: str) -> Json | None:
        if item := self._find(role, key):
            bundle[role] = item["manifest"]
        else:
            self._lacking[role] += 1
        return item

    def _provenance(self, row: Json) -> Json:
        source = self._find("source", _text(row, "sourceId")) if row["sourceId"] else None
        if source is None:
            self._lacking["source"] += 1
        stated = {"aliases": [row["id"]], "source": source, "publishedAt": row["publishedAt"]}
        if row["retractedAt"] is not None:
            reason = row["retractionReason"]
            reason = reason.get("reason") if isinstance(reason, dict) else reason
            reason = reason or "Retracted on KernelIndex, which gives no reason."
            stated["retraction"] = {"reason": reason, "at": row["retractedAt"]}
        if successors := self._shelf.get("successor", row["id"]):
            stated["supersession"] = {"by": successors[0]}
        return {field: value for field, value in stated.items() if value is not None}

    def _take_down(self, role: str, key: str) -> Json | None:
        found = self._shelf.get(role, key)
        self._shelf.mark_used(role, key)
        return self._with_aliases(role, found[0]) if found else None

    def _parsed_workload(self, digest: str) -> Workload:
        item = self._find("workload", digest)
        assert item is not None
        return cast("Workload", parse_manifest(item["manifest"]))

    def _with_aliases(self, role: str, item: Json) -> Json:
        """An operation's other names become labels, which are outside its digest."""
        if role == "operation":
            metadata = item["manifest"]["metadata"]
            names = {metadata["name"], metadata.get("title")}
            aliases = sorted(set(self._shelf.get("alias", item["id"])) - names)
            for number, alias in enumerate(aliases, 1):
                metadata.setdefault("labels", {}).setdefault(f"alias_{number}", alias)
        return item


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


def _agree(stated: str, computed: str, column: str) -> None:
    if stated != computed:
        raise Refusal(
            ErrorCode.DIGEST_MISMATCH,
            f"The export says {stated}, but its manifests give {computed}. "
            "The row was changed or damaged: get the export again.",
            (column,),
        )
