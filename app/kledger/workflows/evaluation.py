"""Measuring an evaluation's samples side by side, and recording each as it ends."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import as_completed
from dataclasses import asdict
from datetime import timedelta

from kledger.settings import read_settings
from kledger.workflows.approval import SOURCE_FILES, approve_all
from kledger.workflows.checking.pool import Pool
from kledger.workflows.checking.results import CheckResult
from kledger.workflows.queries import runs_matching
from kledger.workflows.recording import Recorder
from kledger.workflows.sample_folders import Sample
from kledger.workflows.session import Session
from kledger_agent.measuring import Probe
from kledger_agent.measuring.processes.children import TimeLimit
from kledger_domain.bundles import parse_bundle
from kledger_domain.conditions import Conditions
from kledger_domain.digests import Json, digest
from kledger_domain.evidence.findings import UNVERIFIED_TIME
from kledger_domain.evidence.scores import OWN_RESULTS
from kledger_domain.evidence.speedups import doubt_on_times
from kledger_domain.kernelbench.own_evaluations import (
    INPUTS_LABEL,
    Place,
    as_result,
    kernelbench_entry,
)
from kledger_domain.units import counted
from kledger_domain.verification.checks import UNTIMED
from kledger_domain.verification.kinds.module import EAGER
from kledger_domain.verification.samples import samples_of


class Evaluator:
    """Brings one evaluation up to date with a folder. The ledger is its only record of progress."""

    def __init__(
        self, session: Session, pool: Pool, recorder: Recorder, name: str, timeout: float | None
    ) -> None:
        self._session, self._recorder, self._name = session, recorder, name
        self._client, self._note = recorder.client, session.progress.note
        self._pool, self._devices, self._timeout = pool, pool.devices(), timeout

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
        recorded = self._runs(with_files=retry)

        def is_done(sample: Sample) -> bool:
            if sample.place not in recorded:
                return False
            bundle = recorded[sample.place]["manifest"]
            inputs = bundle["run"]["metadata"].get("labels", {}).get(INPUTS_LABEL)
            same = any(inputs == _inputs_of(sample, device) for device in self._devices)
            status = bundle["run"]["spec"]["status"]
            return same and status != UNTIMED and not (retry and _fell_short(bundle))

        kept = {sample.place for sample in samples if is_done(sample)}
        if done := [recorded[place] for place in sorted(kept)]:
            self._note(
                f"{len(done):,} of {counted(len(samples), 'sample')} are recorded and unchanged."
            )
            if self._recorder.approve:
                approve_all(self._client, done, self._session.progress, lambda: True)
        if gone := len(recorded.keys() - {sample.place for sample in samples}):
            self._note(
                f"{self._name} also keeps {counted(gone, 'sample')} from outside this folder."
            )
        return [sample for sample in samples if sample.place not in kept]

    def measure(self, samples: Sequence[Sample]) -> None:
        """Measure samples side by side, and record each as it ends."""
        if not samples:
            return
        names = Counter(device.name for device in self._devices)
        where = ", ".join(name if n == 1 else f"{n} × {name}" for name, n in names.items())
        self._note(f"Measuring {counted(len(samples), 'sample')} on {where}.")
        began = time.monotonic()
        pending = {
            self._pool.submit(sample.job, TimeLimit(self._timeout or math.inf)).future: sample
            for sample in samples
        }
        for done, future in enumerate(as_completed(pending), 1):
            sample = pending.pop(future)
            assert sample.job.candidate
            outcome = self._record(sample, sample.job.candidate.name, *future.result())
            seconds = round((time.monotonic() - began) / done * len(pending))
            left = f" ({timedelta(seconds=seconds)} left)" if pending else ""
            self._note(f"{done}/{len(samples)} {sample.job.candidate.name}: {outcome}{left}")

    def _record(self, sample: Sample, name: str, result: CheckResult, device: Probe | None) -> str:
        """Record a result, and return it in a few words."""
        if not device:
            self._session.leave_out(f"{name} was not checked. {result.cause}")
            return "not recorded"
        place = sample.place, sample.level_problems, _inputs_of(sample, device), sample.origin
        if not self._recorder.record(as_result(result.bundles[-1], self._name, *place), name):
            return "not recorded"
        if result.cause:
            return f"{result.status}: {result.cause[:200]}"
        passed = f"passed, {result.speedup:.2f}×" if result.speedup else "passed"
        doubt = result.findings.get(UNVERIFIED_TIME)
        return ", ".join((passed, *result.findings)) + f". {doubt} Then add --retry." * bool(doubt)


def _fell_short(bundle: Json) -> bool:
    """Whether a result failed, or passed without a time that counts."""
    result = parse_bundle(bundle, read_settings())
    return result.run.spec.status != "passed" or bool(doubt_on_times(samples_of(result)))


def _inputs_of(sample: Sample, device: Probe) -> str:
    """A digest of what a result depends on. Ledgers hold it, so its form must not change."""
    job, given, usual = sample.job, asdict(sample.job.conditions), asdict(Conditions())
    files = [job.reference.digest, job.candidate and job.candidate.digest]
    always = [*files, given.pop("precision"), given.pop("eval_mode"), device.card]
    unusual = {name: value for name, value in given.items() if value != usual[name]}
    unusual |= {"strict": True} if job.strict else {}
    unusual |= {} if job.interface == EAGER else {"baseline": job.interface}
    return digest({"of": always} | unusual)
