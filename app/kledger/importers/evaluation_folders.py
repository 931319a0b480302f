"""Keeping two folders of KernelBench's results that share a name from becoming one evaluation."""

import os
import shlex
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import cache
from pathlib import Path

from kledger.client import Client
from kledger.importers.batches import Batches
from kledger.importers.entries import Entry, Run, Source
from kledger.importers.folders import results_for
from kledger.importers.kernelbench.checkout import located
from kledger.importers.reader import Reader
from kledger.importers.report import Report
from kledger_domain.digests import digest_bytes
from kledger_domain.evidence.scores import KERNELBENCH_RESULTS
from kledger_domain.kernelbench.own_evaluations import PATH_LABEL
from kledger_domain.limits import Limits

_RESULTS = """query($name: String!, $after: String) {
  runs(filter: { evaluation: $name }, after: $after) {
    nodes { retraction { at } manifest } pageInfo { hasNextPage endCursor }
  }
}"""


def folder_digest(folder: Path) -> str:
    """What stands for a folder's path in its results, which are published."""
    return digest_bytes(os.fsencode(folder.resolve()))


def with_folder(entry: Entry, source: Source) -> Entry:
    """Label an evaluation's result with the folder that it was read from. No digest covers that."""
    if not (isinstance(entry, Run) and _evaluation_of(entry) and (path := located(source))):
        return entry
    run = entry.bundle["run"]
    labels = run["metadata"].get("labels", {}) | {PATH_LABEL: folder_digest(path.parent)}
    labelled = run | {"metadata": run["metadata"] | {"labels": labels}}
    return replace(entry, bundle=entry.bundle | {"run": labelled})


def _evaluation_of(entry: Run) -> str | None:
    """The evaluation of a run that was made from KernelBench's results, and not read whole."""
    native = entry.bundle["run"]["spec"].get("sourceNative", {}) if entry.match_figures else {}
    return native["benchmark"] if native.get("source") == KERNELBENCH_RESULTS else None


class FolderNames:
    """Finds the folders whose name is that of another folder's evaluation in the ledger."""

    def __init__(
        self, client: Client, reader: Reader, limits: Limits, flush: Callable[[], None]
    ) -> None:
        self._client, self._reader, self._limits, self._flush = client, reader, limits, flush
        self._taken = cache(self._taken_name)

    def objection(self, source: Source) -> str | None:
        """Why a file of results, or a baseline beside one, cannot go under its folder's name."""
        results = source.path and results_for(source.path)
        if not (results and (name := self._taken(results))):
            return None
        return (
            f"The evaluation {name} holds another folder's results. Give --name NAME for a new "
            f"evaluation, or --name {shlex.quote(name)} to add to that one."
        )

    def _taken_name(self, results: Path) -> str | None:
        source = Source(str(results), results)
        with closing(self._reader.read(source)) as entries:
            first = next((entry for entry in entries if isinstance(entry, Run)), None)
        if not (first and (name := _evaluation_of(first)) and (path := located(source))):
            return None
        self._flush()
        folders = self._folders_of(name)
        if not folders or folder_digest(path.parent) in folders:
            return None
        # A folder that was only moved or copied adds nothing.
        report = Report(dry_run=True)
        batches = Batches(self._client, report, self._limits, approve=False)
        for entry in self._reader.read(source):
            if isinstance(entry, Run):
                batches.add(entry)
        batches.flush()
        return name if report.added else None

    def _folders_of(self, name: str) -> set[str]:
        """The digests of the folders that an evaluation's unretracted results came from."""
        folders, page = set(), {"hasNextPage": True, "endCursor": None}
        while page["hasNextPage"]:
            runs = self._client.query(_RESULTS, {"name": name, "after": page["endCursor"]})["runs"]
            standing = (run["manifest"]["run"] for run in runs["nodes"] if not run["retraction"])
            folders |= {run["metadata"].get("labels", {}).get(PATH_LABEL) for run in standing}
            page = runs["pageInfo"]
        return folders - {None}
