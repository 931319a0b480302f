"""Letting agents execute the source files of runs."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from kledger.tasks import counting
from kledger.workflows.progress import Progress
from kledger_domain.api_calls import mutation
from kledger_domain.digests import Json
from kledger_domain.errors import not_found
from kledger_domain.units import counted

if TYPE_CHECKING:
    from kledger.client import Client

SOURCE_FILES = "id sourceFiles { digest name approved }"
"""The fields of a run that `approve_all` reads."""

_APPROVE = mutation("approveSource", "artifacts { digest name }", run="String!")


def approve_files(client: "Client", ref: str) -> list[Json]:
    """Approve one run's source files, and return them."""
    files: list[Json] = client.mutate(_APPROVE, {"run": ref})["artifacts"]
    return files


def approve_all(
    client: "Client", runs: list[Json], progress: Progress, confirm: Callable[[], bool]
) -> list[Json]:
    """Return the runs' files that lack approval, and approve them if `confirm` agrees."""
    if not runs:
        raise not_found("No run matches. Try the filters with `kledger runs`.")
    waiting = {
        file["digest"]: (file["name"], run["id"])
        for run in runs
        for file in run["sourceFiles"] or ()
        if not file["approved"]
    }
    if lacking := sum(run["sourceFiles"] is None for run in runs):
        progress.note(f"Left out {counted(lacking, 'run')} whose source the ledger lacks.")
    files, owners = counted(len(waiting), "file"), counted(len(runs) - lacking, "run")
    progress.note(f"{files} to approve, for {owners}." if waiting else "No file lacks approval.")
    if waiting and confirm():
        due = dict.fromkeys(run for _, run in waiting.values())
        for run in counting(due, "Approving", "runs", len(due)):
            approve_files(client, run)
    return [{"digest": digest, "name": name} for digest, (name, _) in waiting.items()]
