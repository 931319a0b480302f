"""What `kledger measure` reads, and the jobs that it makes of that."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import typer

from kledger import Client
from kledger.cli.check.measure_datasets import DatasetFolders, is_dataset
from kledger.cli.check.measure_session import Session
from kledger.cli.lookup import require_run
from kledger.cli.output import err, tell
from kledger.settings import read_settings
from kledger_agent.measuring import Job, SourceFile
from kledger_agent.measuring.job import Batch
from kledger_agent.measuring.rerun import planned_job
from kledger_agent.measuring.sources.locating import locate, names_a_function
from kledger_agent.measuring.sources.sweeps import DEFINES_MODEL, Narrowing, SweepPlanner, is_sweep
from kledger_agent.measuring.submissions import read_source
from kledger_domain.bundles import parse_bundle
from kledger_domain.conditions import Conditions
from kledger_domain.errors import ErrorCode, Refusal, invalid
from kledger_domain.units import counted
from kledger_domain.verification.kinds.module import EAGER
from kledger_domain.verification.plan import plan_rerun


def narrowing_in(options: Sequence[str]) -> Narrowing:
    """The values that `--axis` options keep, by axis."""
    found: dict[str, list[str]] = {}
    for option in options:
        name, _, values = option.partition("=")
        if not (name.strip() and values.strip()):
            message = f"Write an axis and its values, such as rows=1,128, not {option!r}."
            raise typer.BadParameter(message, param_hint="--axis")
        found.setdefault(name.strip().lower(), []).extend(values.split(","))
    return found


def batches_of(
    paths: Sequence[Path],
    candidates: Sequence[str],
    narrowing: Narrowing,
    conditions: Conditions,
    interface: str,
) -> Callable[[Session], list[Batch]]:
    """Read all that is named, so that a mistake shows early. What is returned needs the device."""
    if any(map(is_dataset, paths)):
        if other := next((path for path in paths if not is_dataset(path)), None):
            raise invalid(
                "It is no dataset's folder, so it cannot be measured with one.", str(other)
            )
        _refuse_conditions(conditions, interface)
        return partial(DatasetFolders(paths, candidates, narrowing).batches, conditions=conditions)
    problems = problems_in(paths)
    if candidates and len(problems) > 1:
        message = "A candidate is checked against one problem. Name just that file."
        raise typer.BadParameter(message, param_hint="--candidate")
    sweeps = [file.path for file in problems if file.path and is_sweep(file.content)]
    if not sweeps and not any(map(names_a_function, candidates)):
        if narrowing:
            raise typer.BadParameter("A module has no axes to narrow.", param_hint="--axis")
        kernels = [read_source(Path(text)) for text in candidates]
        jobs = [Job(file, next(iter(kernels), None), interface, conditions) for file in problems]
        return lambda _: [Batch(str(job.reference.path), job, kernels[1:]) for job in jobs]
    if other := next((file.path for file in problems if file.path not in sweeps), None):
        why = "so it cannot be measured with one" if sweeps else "which a function needs"
        form = "A sweep defines AXES, get_inputs(...) and reference(...), and no class Model."
        raise invalid(f"It is no sweep, {why}. {form}", str(other))
    _refuse_conditions(conditions, interface)
    located = {text: locate(text) for text in candidates}

    def plan(session: Session) -> list[Batch]:
        planner = SweepPlanner(session.device, session.hidden, session.new_folder)
        with err.status("Finding the points, and the files that each side needs"):
            return [
                b for file in sweeps for b in planner.batches(file, located, narrowing, conditions)
            ]

    return plan


def _refuse_conditions(conditions: Conditions, interface: str) -> None:
    if conditions.precision or conditions.eval_mode or interface != EAGER:
        raise typer.BadParameter(
            "--compile, --precision and --eval are for modules, not functions."
        )


def problems_in(paths: Sequence[Path]) -> list[SourceFile]:
    """Read all the problem files at or under the paths, so that a wrong path fails early."""
    found: list[SourceFile] = []
    for path in paths:
        found += _problems_under(path) if path.is_dir() else [read_source(path)]
    return found


def _problems_under(folder: Path) -> list[SourceFile]:
    files = [read_source(path) for path in sorted(_python_files(folder), key=_by_number)]
    problems = [file for file in files if DEFINES_MODEL.search(file.content)]
    if not problems:
        message = (
            f"{folder}: no Python file there defines class Model, and it has no definition.json."
        )
        message += " Name a problem's file."
        raise Refusal(ErrorCode.NOT_FOUND, message)
    if others := len(files) - len(problems):
        tell(f"{folder}: left out {counted(others, 'file')} without a class Model.")
    return problems


def _python_files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [
            name
            for name in folders
            if not name.startswith(".") and not Path(parent, name, "pyvenv.cfg").exists()
        ]
        paths = (Path(parent, name) for name in names if name.endswith(".py"))
        yield from (path for path in paths if path.is_file())


def _by_number(path: Path) -> str:
    """A sort key that puts 2_Matmul.py before 10_Conv.py."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))


def job_of_run(client: Client, ref: str) -> Job:
    """The job that a rerun of a claim would be. Raises `Refusal` unless its files are approved."""
    run = require_run(client, ref, "manifest(artifacts: true) artifacts { digest name approved }")
    claim = parse_bundle(run["manifest"], read_settings())
    held = {file["digest"]: SimpleNamespace(**file) for file in run["artifacts"]}
    return planned_job(claim, plan_rerun(claim, held, retracted=False))


def check_access(client: Client, approve: bool) -> None:
    """Check that the client may submit, so that a refusal comes before the measuring."""
    for error in client.ingest([], approve=approve, dry_run=True).user_errors:
        raise Refusal(ErrorCode(error.code), error.message)
