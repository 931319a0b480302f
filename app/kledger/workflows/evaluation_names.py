"""The default name of a folder's evaluation, which no other folder's samples may share."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from enum import Enum, auto
from itertools import count, islice
from pathlib import Path

from filelock import FileLock, Timeout

from kledger.client import Client
from kledger.importers.entries import Options
from kledger.store.keys import state_home
from kledger.workflows.progress import Progress
from kledger.workflows.queries import runs_matching
from kledger.workflows.sample_folders import Sample
from kledger_domain.digests import digest
from kledger_domain.errors import Refusal
from kledger_domain.evidence.scores import OWN_RESULTS
from kledger_domain.kernelbench.own_evaluations import Origin, Place, origin_of

_SELECTION = "ingestedBy retraction { at } manifest(artifacts: false)"
_NUMBERED_STEM = 90


class _Holds(Enum):
    """Whose results an evaluation holds."""

    NOTHING = auto()
    THIS_FOLDER = auto()
    OTHERS = auto()


@contextmanager
def default_name(
    client: Client, ledger: str, folder: Path, samples: Sequence[Sample], progress: Progress
) -> Iterator[str]:
    """Provide the name that holds this folder's results, or else the first that is free.

    `ledger` is the client's path or URL. A free name is locked until the block ends, since it
    stays free in the ledger until the first sample has been measured.
    """
    folder, taken = folder.resolve(), set(client.query("{ evaluations }")["evaluations"])
    holds = {name: _holds(client, name, samples) for name in sorted(taken) if _is_for(name, folder)}
    name = next((name for name, held in holds.items() if held is _Holds.THIS_FOLDER), None)
    with ExitStack() as locks:
        name = name or next(
            name
            for name in _names_for(folder)
            if holds.get(name) is not _Holds.OTHERS
            and _reserve(ledger, name, locks)
            # Another command may have used the name, and ended, since the list was read.
            and _holds(client, name, samples) is not _Holds.OTHERS
        )
        if name != (usual := next(_names_for(folder))):
            progress.note(
                f"The evaluation {usual} is not this folder's, so this one is called {name}. "
                "To add to an evaluation, give its --name."
            )
        yield name


def _names_for(folder: Path) -> Iterator[str]:
    """The folder's name, then that with its parent's, and then that with a number."""
    own = Options().name_or(folder.name, "evaluation")
    yield own
    with suppress(Refusal):
        yield Options().name_or(f"{folder.parent.name or 'root'}-{own}", "evaluation")
    yield from (f"{own[:_NUMBERED_STEM]}-{number}" for number in count(2))


def _is_for(name: str, folder: Path) -> bool:
    """Whether `_names_for` can give this name."""
    own, second = islice(_names_for(folder), 2)
    stem, _, number = name.rpartition("-")
    return name in (own, second) or (stem == own[:_NUMBERED_STEM] and number.isdecimal())


def _holds(client: Client, name: str, samples: Sequence[Sample]) -> _Holds:
    viewer = client.query("{ viewer { name } }")["viewer"]["name"]
    runs = runs_matching(client, {"evaluation": name}, _SELECTION)
    standing = [run for run in runs if not run["retraction"]]
    kernels: dict[Place, str | None] = {}
    origin = None
    for run in standing:
        bundle = run["manifest"]
        native = bundle["run"]["spec"]["sourceNative"]
        if (run["ingestedBy"], native["source"]) == (viewer, OWN_RESULTS):
            source = bundle.get("implementation", {}).get("spec", {}).get("source", {})
            place = Place(*(native["metrics"][key] for key in Place._fields))
            kernels[place], origin = source.get("contentDigest"), origin or origin_of(bundle)
    if kernels and _is_same_folder(origin, kernels, samples):
        return _Holds.THIS_FOLDER
    return _Holds.OTHERS if standing else _Holds.NOTHING


def _is_same_folder(
    origin: Origin | None, kernels: dict[Place, str | None], samples: Sequence[Sample]
) -> bool:
    """Whether recorded kernels, by their digests, came from the folder that has these samples."""
    here = samples[0].origin
    now = {sample.place: sample.job.candidate and sample.job.candidate.digest for sample in samples}
    unchanged = sum(place in now and now[place] == kernel for place, kernel in kernels.items())
    if origin == here:
        # A folder that was emptied and filled with other samples is another folder.
        return bool(unchanged) or kernels.keys() <= now.keys()
    # A cluster's nodes may share the path, or each have their own. Older results name no folder.
    return (origin is None or origin.path == here.path) and 2 * unchanged > len(kernels)


def _reserve(ledger: str, name: str, locks: ExitStack) -> bool:
    """Lock a name against this user's other commands. False if one of them has it."""
    place = ledger if "://" in ledger else os.path.realpath(ledger)
    key = digest({"ledger": ascii(place), "name": name}).partition(":")[2]
    try:
        state_home().mkdir(parents=True, exist_ok=True, mode=0o700)
        locks.enter_context(FileLock(state_home() / "evaluations" / f"{key}.lock", timeout=0))
    except Timeout:
        return False
    except OSError:
        # A read-only home folder, as in some containers, must not stop an evaluation.
        pass
    return True
