"""Measuring what a user names: modules, sweeps, datasets or a claim, with any candidates."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from kledger.client import Client
from kledger.settings import read_settings
from kledger.workflows.datasets import DatasetFolders, is_dataset
from kledger.workflows.problem_files import problems_in
from kledger.workflows.progress import Progress
from kledger.workflows.queries import require_run
from kledger.workflows.recording import Recorder
from kledger.workflows.session import Session
from kledger.workflows.sweep import Sweeps
from kledger_agent.measuring import Job
from kledger_agent.measuring.job import Batch
from kledger_agent.measuring.rerun import planned_job
from kledger_agent.measuring.sources.locating import names_a_function
from kledger_agent.measuring.sources.sweeps import Narrowing, is_sweep
from kledger_agent.measuring.submissions import MeasuredRun, measure_job, read_source
from kledger_domain.bundles import parse_bundle
from kledger_domain.conditions import Conditions
from kledger_domain.errors import Misuse, invalid
from kledger_domain.verification.kinds.module import EAGER
from kledger_domain.verification.plan import plan_code, with_files

Planner = Callable[[Session], list[Batch]]
"""Makes the jobs, which may need the session's device."""


def plan_files(
    paths: Sequence[Path],
    candidates: Sequence[str],
    narrowing: Narrowing,
    conditions: Conditions,
    interface: str,
    progress: Progress,
    included: Sequence[Path] = (),
) -> Planner:
    """Read every file that is named, so that a mistake shows before a device is taken."""
    functions: DatasetFolders | Sweeps
    if any(map(is_dataset, paths)):
        if other := next((path for path in paths if not is_dataset(path)), None):
            raise invalid("It is not a dataset, so it cannot be measured with one.", str(other))
        functions = DatasetFolders(paths, candidates, narrowing, included)
    else:
        problems = problems_in(paths, progress)
        if candidates and len(problems) > 1:
            message = "A candidate is checked against one problem. Name just that file."
            raise Misuse(message, "--candidate")
        has_sweep = any(is_sweep(file.content) for file in problems)
        if not (has_sweep or any(map(names_a_function, candidates))):
            if narrowing:
                raise Misuse("A module has no axes to narrow.", "--axis")
            if included:
                raise Misuse("A module's source is its one file.", "--include")
            kernels = [read_source(Path(text)) for text in candidates]
            jobs = [Job(one, next(iter(kernels), None), interface, conditions) for one in problems]
            return lambda _: [Batch(str(job.reference.path), job, kernels[1:]) for job in jobs]
        functions = Sweeps(problems, candidates, narrowing, included)
    if conditions.precision or conditions.eval_mode or interface != EAGER:
        raise Misuse("--compile, --precision and --eval are for modules, not functions.")
    return partial(functions.batches, conditions=conditions)


def plan_stored_run(client: Client, ref: str) -> Planner:
    """Plan the job that measures a stored run's code, even if it failed. Raises `Refusal`."""
    run = require_run(client, ref, "manifest(artifacts: true) artifacts { digest name approved }")
    claim = parse_bundle(run["manifest"], read_settings())
    held = {file["digest"]: SimpleNamespace(**file) for file in run["artifacts"]}
    job = planned_job(claim, with_files(plan_code(claim), claim, held))
    return lambda _: [Batch(ref, job)]


def with_options(
    plan: Planner,
    session: Session,
    processes: int,
    seed: int | None,
    *,
    strict: bool,
    sanitize: bool,
) -> list[Batch]:
    """Make a plan's jobs, with the options that apply to all. Raises `Misuse` if one cannot."""
    if sanitize and not session.host.device.is_cuda:
        message = "compute-sanitizer checks CUDA kernels, and this is a CPU. Measure on a GPU."
        raise Misuse(message, "--sanitize")
    batches = plan(session)
    if (strict or sanitize) and not any(batch.job.candidate for batch in batches):
        message = "It applies to the check of a candidate, and there is none. Name one."
        raise Misuse(message, "--sanitize" if sanitize else "--strict")
    return [
        replace(
            b, job=replace(b.job, processes=processes, seed=seed, strict=strict, sanitize=sanitize)
        )
        for b in batches
    ]


def is_swept(batches: Sequence[Batch]) -> bool:
    """Whether the batches are several workloads of functions, and not whole problems."""
    return len(batches) > 1 and batches[0].job.point is not None


def measure_batches(
    session: Session, batches: Sequence[Batch], recorder: Recorder | None, *, count_work: bool
) -> Iterator[tuple[Batch, list[MeasuredRun]]]:
    """Yield each batch with its runs, the reference's first, and then record those."""
    for number, batch in enumerate(batches, 1):
        job = replace(batch.job, count_work=count_work, find_weakness=True)
        with session.progress.activity(f"{number}/{len(batches)} {batch.title}"):
            results = measure_job(job, session.host, batch.others)
        yield batch, results
        if recorder:
            recorder.record_all(results, batch.title if is_swept(batches) else None)
