"""What runs on a Ray cluster's nodes: an actor that holds one device, and a task that builds."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import ray

from kledger.workflows.checking.local_pool import LocalPool
from kledger.workflows.checking.pool import Checked
from kledger.workflows.checking.results import result_of
from kledger.workflows.session import Session
from kledger_agent.measuring import Host, Job, SourceFile
from kledger_agent.measuring.processes.children import TimeLimit
from kledger_agent.measuring.submissions import build_candidate

Built = tuple[Checked | None, TimeLimit]
"""The result if the build failed, and the time that the candidate has left."""


@dataclass(frozen=True)
class Place:
    """Where an actor is: Ray's id of its node, and what a build there must know."""

    node: str
    host: Host


class Measurer:
    """The actor. Cancelling a call of `check` ends its work."""

    def __init__(self, device: str, hidden: list[Path], settings: dict[str, object]) -> None:
        self._device, self._hidden, self._settings = device, hidden, settings

    @cached_property
    def _session(self) -> Session:
        # Not in the constructor, whose refusal Ray would report as the actor's death.
        return Session(self._device, hidden=self._hidden)

    @cached_property
    def _pool(self) -> LocalPool:
        return LocalPool(self._session, settings=self._settings)

    async def place(self) -> Place:
        """Take the device, and say where it is. Raises `Refusal` if it cannot be used."""
        host = replace(self._session.host, cancel=None, settings=self._pool.settings())
        return Place(ray.get_runtime_context().get_node_id(), host)

    async def check(self, job: Job, time_limit: TimeLimit) -> Checked:
        """Check a candidate, and time both sides on this actor's device."""
        return await self._pool.submit(_as_found_here(job), time_limit).wait()

    async def build(self, job: Job, time_limit: TimeLimit) -> Built:
        """Build here, where the node has no CPU for a task. The device measures meanwhile."""
        cancel = threading.Event()
        host = replace((await self.place()).host, cancel=cancel)
        try:
            return await asyncio.to_thread(build, job, host, time_limit)
        finally:
            cancel.set()

    async def close(self) -> None:
        """End its processes, and remove their files."""
        await asyncio.to_thread(self._pool.close)
        self._session.close()


def build(job: Job, host: Host, time_limit: TimeLimit) -> Built:
    """Build a candidate into this node's cache."""
    runs = build_candidate(_as_found_here(job), replace(host, time_limit=time_limit))
    return Checked(result_of(runs, host.device), host.device) if runs else None, time_limit


def build_task(job: Job, host: Host, time_limit: TimeLimit) -> Iterator[Built | None]:
    """The task. It first yields None, to tell that it has got a CPU."""
    yield None
    yield build(job, host, time_limit)


def _as_found_here(job: Job) -> Job:
    """The job without the paths of files that this node does not share with the caller."""

    def found(file: SourceFile) -> SourceFile:
        with suppress(OSError):
            if not file.path or file.path.read_bytes() == file.content:
                return file
        return SourceFile(file.content, name=file.path.name if file.path else file.name)

    assert job.candidate
    return replace(job, reference=found(job.reference), candidate=found(job.candidate))
