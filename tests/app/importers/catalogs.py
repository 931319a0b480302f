"""Catalog exports made from bundles."""

from kledger_domain.bundles import comparison_key, parse_bundle
from kledger_domain.limits import Limits

PUBLISHED_AT = "2026-08-16T15:02:56.511Z"
POLICY = {"license": "Apache-2.0", "attribution": "A lab", "freshnessDays": 10}


def catalog_rows(documents, policy=POLICY):
    rows = {("sources", "s"): {"slug": "lab", "name": "Lab results", "policy": policy}}
    for number, document in enumerate(documents):
        bundle = parse_bundle(document, Limits())
        rows["projects", "p"] = {"manifest": document["project"]}
        for role, column in (
            ("operation", "semanticDigest"),
            ("workload", "workloadDigest"),
            ("implementation", "implementationDigest"),
        ):
            digest = getattr(bundle, role).digest
            rows[f"{role}s", digest] = {
                column: digest,
                "manifest": document[role],
                "projectId": "p",
            }
        rows["benchmark_runs", f"run-{number}"] = {
            "runDigest": bundle.run.digest,
            "comparisonKey": comparison_key(bundle.run, bundle.workload),
            "sourceId": "s",
            "manifest": {role: document[role] for role in ("run", "protocol", "environment")},
            "publishedAt": PUBLISHED_AT,
            "reproducedByKernelindex": True,
            "supersedesId": None,
            "retractedAt": None,
            "retractionReason": None,
        }
    return [{"table": table, "row": {"id": key} | row} for (table, key), row in rows.items()]


def table(rows, name):
    return [item["row"] for item in rows if item["table"] == name]
