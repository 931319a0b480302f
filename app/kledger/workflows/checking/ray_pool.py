"""Checking on a Ray cluster. Ray places the actors, restarts lost ones, and runs the builds."""

import logging
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, wait
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Any, TypeVar
from urllib.parse import urlsplit

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from kledger.workflows.checking.pool import (
    MOST_JOBS_FOR_A_DEVICE,
    POLL_SECONDS,
    Check,
    Checked,
    Pool,
    Seats,
    raise_if_set,
)
from kledger.workflows.checking.ray_workers import Built, Measurer, Place, build_task
from kledger.workflows.checking.results import not_checked
from kledger.workflows.session import Session
from kledger_agent.measuring import MeasuringSettings, Probe
from kledger_domain.errors import Refusal, invalid

Actor = Any
T = TypeVar("T")

_CONNECT_SECONDS, _CPU_SECONDS, _CLOSE_SECONDS = 10, 10, 30
_MEASURER, _BUILD = ray.remote(Measurer), ray.remote(build_task)


class RayPool(Pool):
    """Has one actor for each GPU that is free in the cluster, or for the CPU of each node.

    Raises `Refusal` if the cluster cannot be reached, or none of its devices can be used.
    """

    def __init__(self, session: Session, address: str, device: str, jobs: int | None) -> None:
        if device not in ("auto", "cpu", "cuda"):
            raise invalid(f"Ray chooses the GPUs, so use auto, cpu or cuda, and not {device!r}.")
        settings = MeasuringSettings.read()
        self._patience, self._note = settings.start_timeout_seconds, session.progress.note
        self._seats: Seats[Actor] = Seats()
        self._places: dict[Actor, Place] = {}
        """The actors that are known to work."""
        self._fault = "None started in time."
        self._turns, self._settled = count(), threading.Semaphore(0)
        self._connected = _connect(address)
        on_gpu = device == "cuda" or (device == "auto" and "GPU" in ray.cluster_resources())
        chosen = settings.model_dump(exclude_unset=True)
        arguments = "cuda" if on_gpu else "cpu", session.hidden, chosen
        self._actors: list[Actor] = [
            _MEASURER.options(num_cpus=0, max_restarts=-1, **where).remote(*arguments)
            for where in _placements(on_gpu)
        ]
        self._building: list[str] = []
        """The node of each of our builds that has a CPU."""
        super().__init__(jobs or MOST_JOBS_FOR_A_DEVICE * max(len(self._actors), 1))
        try:
            self._start()
        except BaseException:
            self.close()
            raise

    def devices(self) -> list[Probe]:
        """The devices of the actors that work."""
        return [place.host.device for place in list(self._places.values())]

    def close(self) -> None:
        """End the checks and the actors, and leave the cluster if this pool connected to it."""
        super().close()
        actors, self._actors = self._actors, []
        if actors and ray.is_initialized():
            closing = [actor.close.remote() for actor in list(self._places)]
            ray.wait(closing, num_returns=len(closing), timeout=_CLOSE_SECONDS)
            for actor in actors:
                ray.kill(actor)
        if self._connected:
            self._connected = False
            ray.shutdown()

    def _start(self) -> None:
        if not self._actors:
            raise invalid("The Ray cluster has no free GPU. Leave one free, or use the CPU.")
        give_up = time.monotonic() + self._patience
        for actor in self._actors:
            self._enlist(actor)
        for _ in self._actors:
            self._settled.acquire(timeout=max(give_up - time.monotonic(), 0))
        if not self._places:
            raise invalid(f"No device of the Ray cluster can measure. {self._fault}")
        if missing := len(self._actors) - len(self._places):
            self._note(f"{missing} of the cluster's devices cannot measure. {self._fault}")

    def _enlist(self, actor: Actor) -> None:
        """Give an actor work once it answers, which after a loss is when Ray has restarted it."""

        def answered(future: Future[Place]) -> None:
            if error := future.exception():
                self._fault = _described(error)
            else:
                self._places[actor] = future.result()
                self._seats.free(actor)
            self._settled.release()

        self._places.pop(actor, None)
        actor.place.options(max_task_retries=-1).remote().future().add_done_callback(answered)

    def _check(self, check: Check) -> Checked:
        """Try twice. The first try's time is not the candidate's fault, and so does not count."""
        failed = None
        for _ in range(2):
            time_limit, node = replace(check.time_limit), None
            if check.job.may_build and (places := self._places_apart_from(failed)):
                builder, place = list(places.items())[next(self._turns) % len(places)]
                # The actor builds what is not in its node's cache, so a lost build is no loss.
                with suppress(RayError):
                    failure, time_limit = self._build(check, builder, place)
                    if failure:
                        return failure
                    node = place.node
            try:
                (actor,) = self._seats.take(check.cancelled, self._chooser(node, failed))
            except Refusal as refusal:
                return Checked(not_checked(str(refusal)), None)
            here = self._places.get(actor)
            try:
                checked: Checked = _got(actor.check.remote(check.job, time_limit), check)
            except RayError as error:
                # Other actors of a lost node must not take this sample's second try.
                failed, self._fault = here.node if here else None, _described(error)
                for doubted in (actor, *self._seats.take_all()):
                    self._enlist(doubted)
                continue
            except BaseException:
                self._seats.free(actor)
                raise
            self._seats.free(actor)
            return checked
        return Checked(not_checked(f"It failed on two of Ray's workers. {self._fault}"), None)

    def _build(self, check: Check, actor: Actor, place: Place) -> Built:
        """Build in a task on an actor's node, or in the actor if others hold all its CPUs."""
        options = _BUILD.options(num_cpus=1, max_retries=1, **_on(place.node))
        task: Any = options.remote(check.job, place.host, check.time_limit)
        give_up = time.monotonic() + _CPU_SECONDS
        try:
            while not ray.wait([task], timeout=POLL_SECONDS)[0]:
                raise_if_set(check.cancelled)
                if place.node in self._building:
                    give_up = time.monotonic() + _CPU_SECONDS
                elif time.monotonic() > give_up:
                    ray.cancel(task)
                    there: ray.ObjectRef[Built] = actor.build.remote(check.job, check.time_limit)
                    return _got(there, check)
            self._building.append(place.node)
            try:
                ray.get(next(task))
                while not ray.wait([task], timeout=POLL_SECONDS)[0]:
                    raise_if_set(check.cancelled)
            finally:
                self._building.remove(place.node)
            built: Built = ray.get(next(task))
        except CancelledError:
            ray.cancel(task)
            raise
        return built

    def _places_apart_from(self, failed: str | None) -> dict[Actor, Place]:
        """The working actors, less those of a node that has failed if there are others."""
        places = dict(self._places)
        return {actor: place for actor, place in places.items() if place.node != failed} or places

    def _chooser(
        self, node: str | None, failed: str | None
    ) -> Callable[[list[Actor]], list[Actor]]:
        """Picks a free actor, on the node with the build if that lives."""
        give_up = time.monotonic() + self._patience

        def choose(free: list[Actor]) -> list[Actor]:
            nonlocal give_up
            if places := self._places_apart_from(failed):
                give_up = time.monotonic() + self._patience
            elif time.monotonic() > give_up:
                raise invalid(f"The Ray cluster has lost every device. {self._fault}")
            near = [actor for actor, place in places.items() if place.node == node] or list(places)
            return [actor for actor in free if actor in near][-1:]

        return choose


def _connect(address: str) -> bool:
    """Connect to a cluster, unless the job has done so already. Returns whether this did."""
    if ray.is_initialized():
        return False
    try:
        # Ray itself would go on trying a wrong address for minutes.
        if (url := urlsplit(address if "://" in address else f"//{address}")).port:
            socket.create_connection((url.hostname, url.port), _CONNECT_SECONDS).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError) as error:
        advice = "Give the head's HOST:PORT, or auto on one of its nodes."
        raise invalid(f"There is no Ray cluster at {address!r} ({error}). {advice}") from None
    return True


def _placements(on_gpu: bool) -> list[dict[str, Any]]:
    if on_gpu:
        # The strategy is named, so that no actor joins the placement group of a trainer.
        free = int(ray.available_resources().get("GPU", 0))
        return [{"num_gpus": 1, "scheduling_strategy": "DEFAULT"}] * free
    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    return [_on(node["NodeID"]) for node in nodes if node["Alive"] and "CPU" in node["Resources"]]


def _on(node: str) -> dict[str, Any]:
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


def _got(reference: "ray.ObjectRef[T]", check: Check) -> T:
    """What a remote call returns. It is cancelled if the check is."""
    future: Future[T] = reference.future()
    while not wait([future], POLL_SECONDS).done:
        if check.cancelled.is_set():
            ray.cancel(reference)
            raise CancelledError
    return future.result()


def _described(error: BaseException) -> str:
    cause = error.cause if isinstance(error, RayTaskError) else error
    return str(cause).strip().rpartition("\n")[2]
