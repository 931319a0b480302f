"""Checking on this machine: builds run on spare cores while the devices measure."""

import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from kledger.workflows.checking.pool import (
    MOST_JOBS_FOR_A_DEVICE,
    Check,
    Checked,
    Pool,
    Seats,
    raise_if_set,
    refusing_once_closed,
)
from kledger.workflows.checking.results import result_of
from kledger.workflows.session import Session
from kledger_agent.measuring import Host, Job, MeasuringSettings, Probe
from kledger_agent.measuring.processes.kept_references import KeptReferences
from kledger_agent.measuring.submissions import build_candidate, measure_candidate
from kledger_domain.verification.kinds.module import EAGER

# A measurement keeps two cores busy, and so does the build of a CUDA extension.
_CORES_FOR_A_JOB = 2
_MOST_COMPILED_PROBLEMS = 512


class LocalPool(Pool):
    """Uses a session's device, and every other free GPU once a check would have to wait for it.

    A GPU takes one check at a time. A CPU takes several builds or untimed checks, or a timed one
    alone, since other work would disturb its times. `settings` override the environment's.
    """

    def __init__(
        self, session: Session, jobs: int | None = None, settings: dict[str, object] | None = None
    ) -> None:
        self._session, self._settings = session, settings or {}
        self._on_gpu, self._turnstile = session.host.device.is_cuda, threading.Lock()
        room = max(len(os.sched_getaffinity(0)) // _CORES_FOR_A_JOB, 2)
        self._at_once = 1 if self._on_gpu else min(room, MOST_JOBS_FOR_A_DEVICE)
        super().__init__(jobs or (room + MOST_JOBS_FOR_A_DEVICE if self._on_gpu else self._at_once))
        self._builds = threading.Semaphore(jobs or room)
        self._hosts: list[Host] = []
        self._seats: Seats[Host] = Seats()
        self._add([session.host])
        self._compiled: dict[str, Path] = {}

    def devices(self) -> list[Probe]:
        """Take every free GPU, and return all the devices."""
        with self._lock:
            self._add(self._session.every_host()[len(self._hosts) :])
        return [host.device for host in self._hosts]

    def close(self) -> None:
        """End the checks in progress, and the references that were kept."""
        super().close()
        for host in self._hosts:
            assert host.references
            host.references.close()

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Keep checks and kept references off the session's own device while the block runs."""
        host = self._hosts[0]
        assert host.cancel and host.references
        with refusing_once_closed(), self._seat(host.cancel, self._at_once, host):
            raise_if_set(host.cancel)
            host.references.close()
            yield

    def settings(self) -> MeasuringSettings:
        """The settings as they are just now."""
        return MeasuringSettings.read().model_copy(update=self._settings)

    def _host_for(self, check: Check, host: Host) -> Host:
        return replace(
            host, settings=self.settings(), cancel=check.cancelled, time_limit=check.time_limit
        )

    def _add(self, hosts: list[Host]) -> None:
        for host in hosts:
            self._hosts.append(replace(host, references=KeptReferences()))
            self._seats.free(*self._hosts[-1:] * self._at_once)

    def _check(self, check: Check) -> Checked:
        job, host, runs = self._sharing_compiled_code(check.job), self._session.host, []
        if len(self._open) > 1:
            self.devices()
        if job.may_build:
            with self._builds, nullcontext() if self._on_gpu else self._seat(check.cancelled, 1):
                runs = build_candidate(job, self._host_for(check, host))
        if not runs:
            with self._seat(check.cancelled, self._at_once if job.timed else 1) as host:
                runs = measure_candidate(job, self._host_for(check, host))
        return Checked(result_of(runs, host.device), host.device)

    def _sharing_compiled_code(self, job: Job) -> Job:
        """The job with one folder for all that its problem's references compile."""
        if job.interface == EAGER:
            return job
        with self._lock:
            digest, folders = job.reference.digest, self._compiled
            folder = folders.pop(digest) if digest in folders else self._session.new_folder()
            folders[digest] = folder
            if len(folders) > _MOST_COMPILED_PROBLEMS:
                shutil.rmtree(folders.pop(next(iter(folders))), ignore_errors=True)
        return replace(job, reference=replace(job.reference, builds=folder))

    @contextmanager
    def _seat(
        self, cancelled: threading.Event, count: int, only: Host | None = None
    ) -> Iterator[Host]:
        def choose(free: list[Host]) -> list[Host]:
            fitting = [host for host in free if only in (None, host)]
            return fitting[-count:] if len(fitting) >= count else []

        # One waits at a time, so that a check which needs every seat gets its turn.
        with self._turnstile:
            taken = self._seats.take(cancelled, choose)
        try:
            yield taken[0]
        finally:
            self._seats.free(*taken)
