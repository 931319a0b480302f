"""Measuring an evaluation's samples side by side, and recording each as it ends."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict
from datetime import timedelta
from itertools import cycle, islice
from queue import SimpleQueue

from kledger.settings import read_settings
from kledger.workflows.approval import SOURCE_FILES, approve_all
from kledger.workflows.queries import runs_matching
from kledger.workflows.recording import Recorder
from kledger.workflows.sample_folders import Sample
from kledger.workflows.session import Session
from kledger_agent.measuring import Probe
from kledger_agent.measuring.job import Host
from kledger_agent.measuring.submissions import MeasuredRun, measure_candidate
from kledger_domain.bundles import parse_bundle
from kledger_domain.conditions import Conditions
from kledger_domain.digests import Json, digest
from kledger_domain.evidence.scores import OWN_RESULTS
from kledger_domain.kernelbench.own_evaluations import (
    INPUTS_LABEL,
    Place,
    as_result,
    kernelbench_entry,
)
from kledger_domain.units import counted
from kledger_domain.verification.checks import UNTIMED

# A measurement keeps two cores busy, and so does the build of a CUDA extension.
_CORES_FOR_A_JOB = 2
_MOST_JOBS_FOR_A_GPU = 8


class Evaluator:
    """Brings one evaluation up to date with a folder. The ledger is its only record of progress."""

    def __init__(self, session: Session, recorder: Recorder, name: str) -> None:
        self._session, self._recorder, self._name = session, recorder, name
        self._client, self._note = recorder.client, session.progress.note
        self._devices = [host.device for host in session.hosts]
        self._slots: SimpleQueue[tuple[Host, threading.Lock | None]] = SimpleQueue()

    def has_results(self) -> bool:
        """Whether any sample has been recorded."""
        return bool(self._runs())

    def kernelbench_results(self) -> dict[int, Json]:
        """Each level's results, in the form of KernelBench's `eval_results.json`."""
        levels: defaultdict[int, Json] = defaultdict(dict)
        for place, run in sorted(self._runs(with_files=True).items()):
            entry = kernelbench_entry(parse_bundle(run["manifest"], read_settings()))
            levels[place.level].setdefault(str(place.problem), []).append(entry)
        return levels

    def _runs(self, with_files: bool = False) -> dict[Place, Json]:
        """Each sample's newest run, among those that this client recorded."""
        viewer = self._client.query("{ viewer { name } }")["viewer"]["name"]
        selection = f"ingestedBy retraction {{ at }} manifest(artifacts: {str(with_files).lower()})"
        selection += f" {SOURCE_FILES}" if self._recorder.approve else ""
        found = {}
        for run in runs_matching(self._client, {"evaluation": self._name}, selection):
            native = run["manifest"]["run"]["spec"]["sourceNative"]
            ours = (run["ingestedBy"], native["source"]) == (viewer, OWN_RESULTS)
            if ours and not run["retraction"]:
                found[Place(*(native["metrics"][key] for key in Place._fields))] = run
        return found

    def still_to_measure(self, samples: Sequence[Sample], *, retry: bool) -> list[Sample]:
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
            self._note(
                f"{len(done):,} of {counted(len(samples), 'sample')} are recorded and unchanged."
            )
            if self._recorder.approve:
                approve_all(self._client, done, self._session.progress, lambda: True)
        if gone := len(recorded.keys() - {sample.place for sample in samples}):
            self._note(
                f"{self._name} also keeps {counted(gone, 'sample')} from outside this folder."
            )
        return left

    def measure(self, samples: Sequence[Sample], jobs: int | None) -> None:
        """Measure and record samples, with `jobs` of them in progress at a time."""
        if not samples:
            return
        jobs = jobs or self._default_jobs()
        shared = jobs > len(self._devices)
        slots = [(host, threading.Lock() if shared else None) for host in self._session.hosts]
        for slot in islice(cycle(slots), jobs):
            self._slots.put(slot)
        where = ", ".join(f"{device.name} ({device.device})" for device in self._devices[:jobs])
        self._note(f"Measuring {counted(len(samples), 'sample')} on {where}.")
        began, pool = time.monotonic(), ThreadPoolExecutor(jobs)
        try:
            pending = {pool.submit(self._measure, sample) for sample in samples}
            for done, future in enumerate(as_completed(pending), 1):
                pending.remove(future)
                run, bundle = future.result()
                recorded = self._recorder.record(bundle, run.file_name)
                outcome = _outcome(run) if recorded else "not recorded"
                seconds = round((time.monotonic() - began) / done * len(pending))
                left = f" ({timedelta(seconds=seconds)} left)" if pending else ""
                self._note(f"{done}/{len(samples)} {run.file_name}: {outcome}{left}")
        finally:
            self._session.cancel()
            pool.shutdown(cancel_futures=True)

    def _default_jobs(self) -> int:
        """A CPU takes one job at a time, since a build would disturb the times."""
        if not self._devices[0].is_cuda:
            return 1
        gpus, room = len(self._devices), len(os.sched_getaffinity(0)) // _CORES_FOR_A_JOB
        return max(gpus, min(room, gpus * _MOST_JOBS_FOR_A_GPU))

    def _measure(self, sample: Sample) -> tuple[MeasuredRun, Json]:
        host, lock = slot = self._slots.get()
        try:
            run = measure_candidate(sample.job, host, lock)[-1]
        finally:
            self._slots.put(slot)
        inputs = _inputs_of(sample, host.device)
        return run, as_result(
            run.bundle, self._name, sample.place, sample.level_problems, inputs, sample.origin
        )


def _inputs_of(sample: Sample, device: Probe) -> str:
    """A digest of what a result depends on. Ledgers hold it, so its form must not change."""
    job, given, usual = sample.job, asdict(sample.job.conditions), asdict(Conditions())
    files = [job.reference.digest, job.candidate and job.candidate.digest]
    always = [*files, given.pop("precision"), given.pop("eval_mode"), device.card]
    unusual = {name: value for name, value in given.items() if value != usual[name]}
    return digest({"of": always} | unusual | ({"strict": True} if job.strict else {}))


def _outcome(run: MeasuredRun) -> str:
    if run.cause:
        return f"{run.status}: {run.cause[:200]}"
    passed = f"passed, {run.speedup.speedup:.2f}×" if run.speedup else "passed"
    return ", ".join((passed, *run.findings))
