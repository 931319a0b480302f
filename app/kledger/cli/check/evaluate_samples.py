"""Measuring an evaluation's samples side by side, and recording each as it ends."""

import os
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from datetime import timedelta
from itertools import cycle, islice
from pathlib import Path
from queue import SimpleQueue

from kledger import Client
from kledger.cli.check.evaluate_files import Sample
from kledger.cli.lookup import runs_matching
from kledger.cli.maintain.approve import SOURCE_FILES, approve_all
from kledger.cli.output import tell
from kledger_agent.connection import retry
from kledger_agent.measuring import Probe
from kledger_agent.measuring.submissions import MeasuredRun, measure_candidate
from kledger_domain.digests import Json, digest
from kledger_domain.evidence.scores import OWN_RESULTS
from kledger_domain.kernelbench.own_evaluations import INPUTS_LABEL, Place, as_result
from kledger_domain.units import counted
from kledger_domain.verification.checks import UNTIMED

# A measurement keeps two cores busy, and so does the build of a CUDA extension.
_CORES_FOR_A_JOB = 2
_MOST_JOBS_FOR_A_CARD = 8


class Evaluator:
    """Brings one evaluation up to date with a folder. The ledger is its only record of progress."""

    def __init__(
        self,
        client: Client,
        name: str,
        devices: Sequence[Probe],
        hidden: Sequence[Path],
        *,
        approve: bool,
    ) -> None:
        self._client, self._name, self._approve = client, name, approve
        self._devices, self._hidden = devices, hidden
        self._seats: SimpleQueue[tuple[Probe, threading.Lock | None]] = SimpleQueue()
        self._cancel = threading.Event()
        self.refused = 0

    def recorded(self, *, with_files: bool = False) -> dict[Place, Json]:
        """The bundle of each sample's newest result."""
        return {place: run["manifest"] for place, run in self._runs(with_files).items()}

    def _runs(self, with_files: bool = False) -> dict[Place, Json]:
        """Each sample's newest run, among those that this client brought."""
        viewer = self._client.query("{ viewer { name } }")["viewer"]["name"]
        selection = f"ingestedBy retraction {{ at }} manifest(artifacts: {str(with_files).lower()})"
        selection += f" {SOURCE_FILES}" if self._approve else ""
        found = {}
        for run in runs_matching(self._client, {"evaluation": self._name}, selection, hints=False):
            native = run["manifest"]["run"]["spec"]["sourceNative"]
            ours = (run["ingestedBy"], native["source"]) == (viewer, OWN_RESULTS)
            if ours and not run["retraction"]:
                found[Place(*(native["metrics"][key] for key in Place._fields))] = run
        return found

    def left_of(self, samples: Sequence[Sample], *, retry: bool) -> list[Sample]:
        """The samples that were not checked yet, or whose files, options or GPU have changed.

        The others are not ingested again, so any approval that was asked for is given here.
        """
        recorded = self._runs()

        def is_done(sample: Sample) -> bool:
            if sample.place not in recorded:
                return False
            bundle = recorded[sample.place]["manifest"]
            inputs = bundle["run"]["metadata"].get("labels", {}).get(INPUTS_LABEL)
            same = any(inputs == _inputs_of(sample, device) for device in self._devices)
            status = bundle["run"]["spec"]["status"]
            return same and status != UNTIMED and not (retry and status != "passed")

        left = [sample for sample in samples if not is_done(sample)]
        if done := [recorded[sample.place] for sample in samples if is_done(sample)]:
            tell(f"{len(done):,} of {counted(len(samples), 'sample')} are recorded and unchanged.")
            if self._approve:
                approve_all(self._client, done, dry_run=False, ask=False)
        if gone := len(recorded.keys() - {sample.place for sample in samples}):
            tell(f"{self._name} also keeps {counted(gone, 'sample')} from outside this folder.")
        return left

    def measure(self, samples: Sequence[Sample], jobs: int | None) -> None:
        """Measure and record samples, with `jobs` of them in progress at a time."""
        if not samples:
            return
        jobs = jobs or self._default_jobs()
        shared = jobs > len(self._devices)
        turns = [(device, threading.Lock() if shared else None) for device in self._devices]
        for seat in islice(cycle(turns), jobs):
            self._seats.put(seat)
        where = ", ".join(f"{device.name} ({device.device})" for device in self._devices[:jobs])
        tell(f"Measuring {counted(len(samples), 'sample')} on {where}.")
        began, pool = time.monotonic(), ThreadPoolExecutor(jobs)
        try:
            pending = {pool.submit(self._measure, sample) for sample in samples}
            for done, future in enumerate(as_completed(pending), 1):
                pending.remove(future)
                run, bundle = future.result()
                outcome = self._record(bundle) or _outcome(run)
                seconds = round((time.monotonic() - began) / done * len(pending))
                left = f" ({timedelta(seconds=seconds)} left)" if pending else ""
                tell(f"{done}/{len(samples)} {run.file_name}: {outcome}{left}")
        finally:
            self._cancel.set()
            pool.shutdown(cancel_futures=True)

    def _default_jobs(self) -> int:
        """On a CPU one, since a build would disturb the times."""
        if not self._devices[0].is_cuda:
            return 1
        cards, room = len(self._devices), len(os.sched_getaffinity(0)) // _CORES_FOR_A_JOB
        return max(cards, min(room, cards * _MOST_JOBS_FOR_A_CARD))

    def _measure(self, sample: Sample) -> tuple[MeasuredRun, Json]:
        device, turn = seat = self._seats.get()
        try:
            run = measure_candidate(
                sample.job, device, self._hidden, turn=turn, cancel=self._cancel
            )[-1]
        finally:
            self._seats.put(seat)
        inputs = _inputs_of(sample, device)
        return run, as_result(run.bundle, self._name, sample.place, sample.level_problems, inputs)

    def _record(self, bundle: Json) -> str | None:
        """Returns why a result was refused, if it was. A server that restarts is waited for."""
        ingested = retry(
            lambda: self._client.ingest([bundle], approve=self._approve), tell, threading.Event()
        )
        self.refused += len(ingested.user_errors)
        return next((f"not recorded. {error.message}" for error in ingested.user_errors), None)


def _inputs_of(sample: Sample, device: Probe) -> str:
    job = sample.job
    files = [job.reference.digest, job.candidate and job.candidate.digest]
    return digest({"of": [*files, job.conditions.precision, job.conditions.eval_mode, device.card]})


def _outcome(run: MeasuredRun) -> str:
    if run.cause:
        return f"{run.status}: {run.cause[:200]}"
    passed = f"passed, {run.speedup:.2f}×" if run.speedup else "passed"
    return ", ".join((passed, *run.findings))
