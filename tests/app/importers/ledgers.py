"""Files imported into a real ledger, and what it then holds."""

from kledger.importers.entries import Options
from kledger.importers.job import import_paths
from kledger.workflows.queries import runs_matching
from kledger_domain.limits import Limits


def imported(client, *paths, approve=False, dry_run=False, **options):
    """What `kledger import --json` prints."""
    flags = {"approve": approve, "dry_run": dry_run}
    return import_paths(client, paths, Limits(), Options(**options), **flags).document()


def counts(report):
    return tuple(report[name] for name in ("added", "unchanged", "skipped", "rejected"))


def held(client, selection, **chosen):
    """Every run that matches, in the order of ingestion."""
    return list(runs_matching(client, chosen, selection))


def held_digests(client, **chosen):
    return [run["digest"] for run in held(client, "digest", **chosen)]
