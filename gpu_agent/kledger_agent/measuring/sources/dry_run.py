"""A dry run: one side is loaded and called once at each point, to learn what it needs."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kledger_agent.measuring.errors import CandidateRejected, MeasurementError
from kledger_agent.measuring.job import Host, Job
from kledger_agent.measuring.sides import Sides, sides_for
from kledger_agent.protocol.messages import Loaded, Point, Role
from kledger_agent.protocol.requests import EitherSide
from kledger_domain.conditions import Pass
from kledger_domain.errors import invalid


class DryRun:
    """One side in a process of its own. Its faults are noted, and left for the measurement."""

    def __init__(self, sides: Sides, role: Role) -> None:
        self._sides, self._role = sides, role
        self.imported: set[str] = set()
        self.opened: set[str] = set()
        self.error: MeasurementError | CandidateRejected | None = None
        """The latest fault."""
        self._start()

    def call_at(self, point: Point | None, passes: Pass | None) -> Loaded | None:
        """Call the side at a point, and return the inputs there if they could be made."""
        if self.loads and self.child.closed:
            self._start()
        loaded = None
        if self.loads:
            with self._noting_files():
                loaded = self.child.ask("load", EitherSide.move_to, point, passes)
                self.child.ask("compile", EitherSide.call, 1)
        return loaded

    def _start(self) -> None:
        (self.child,) = self._sides.start([self._role])
        self.loads = False
        with self._noting_files():
            self._sides.load(self.child)
            self.loads = True

    @contextmanager
    def _noting_files(self) -> Iterator[None]:
        failed = False
        try:
            yield
        except (MeasurementError, CandidateRejected) as error:
            self.error, failed = error, True
            if error.status == "timeout":
                self.child.close()
        if not self.child.closed:
            with suppress(MeasurementError, CandidateRejected):
                found = self.child.ask("check", EitherSide.files_read)
                # They go into the side's pack, which it is sent and which may be published.
                self.imported.update(self._sides.readable(self._role, found.imported))
                self.opened.update(self._sides.readable(self._role, found.opened))
        if failed and self._sides.host.device.is_cuda:
            # After a failed kernel, its process can no longer use the GPU.
            self.child.close()


@contextmanager
def dry_run(job: Job, host: Host, role: Role) -> Iterator[DryRun]:
    """Load one side of a job. Raises `Refusal` if the host cannot run it at all."""
    try:
        with sides_for(job, host) as sides:
            yield DryRun(sides, role)
    except MeasurementError as error:
        raise invalid(error.cause) from None
