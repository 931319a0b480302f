"""Starting a job's child processes, each in its sandbox and within its limits."""

import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from kledger_agent.measuring.processes.children import Child, ChildOptions
from kledger_agent.measuring.processes.confinement import (
    Bubblewrap,
    Confinement,
)
from kledger_agent.measuring.processes.forks import WorkerProcess
from kledger_agent.measuring.processes.limits import ResourceLimits
from kledger_agent.measuring.processes.scratch import scratch_folder
from kledger_agent.measuring.processes.variables import gpu_variables, scratch_variables
from kledger_agent.measuring.processes.watchdog import Watchdog
from kledger_agent.protocol import shared_memory
from kledger_agent.protocol.messages import Role
from kledger_agent.protocol.requests import EitherSide


class ChildProcesses(ExitStack):
    """Starts children. As a context manager, it ends them all and removes what they wrote."""

    def __init__(self, options: ChildOptions) -> None:
        super().__init__()
        self.options = options
        self._folder = self.enter_context(scratch_folder())
        self._limits = ResourceLimits.of(options.settings, self._folder)
        self._confinement = options.sandbox and Confinement(*options.sandbox, self._folder)
        self._started: list[Child] = []

    def require_within_limits(self) -> None:
        """End all children. Raises `MeasurementError` if the candidate's went over a limit."""
        for child in self._started:
            child.close()
        for child in self._started:
            if child.role == "candidate":
                child.raise_unnoticed_excess()

    def _scratch(self, role: Role) -> Path:
        """A role's scratch folder, shared so that later processes find what the first compiled."""
        scratch = self.options.builds.get(role, self._folder / role)
        scratch.mkdir(exist_ok=True)
        scratch.chmod(0o700)
        return scratch

    def start(
        self,
        roles: Sequence[Role],
        *,
        with_gpu: bool = True,
        reference: Callable[[int], Child] | None = None,
    ) -> list[Child]:
        """Start one child for each role, side by side, and wait until all are ready.

        `reference` gives that role's child for the shared memory, where its process is another's.
        """
        shared, children = shared_memory.create(), []
        try:
            for role in roles:
                if reference and role == "reference":
                    children.append(self._own(reference(shared)))
                else:
                    children.append(self.spawn(role, shared, with_gpu=with_gpu))
            replies = [child.send("start", EitherSide.start) for child in children]
        finally:
            os.close(shared)
        for child, reply in zip(children, replies, strict=True):
            reply()
            child.watch_for_exit()
        for child in children:
            child.others = [other for other in children if other is not child]
        return children

    def spawn(self, role: Role, shared: int, *, with_gpu: bool = True) -> Child:
        """Start a child, without waiting for it."""
        options, scratch, confinement = self.options, self._scratch(role), self._confinement
        temporary = Path(tempfile.mkdtemp(dir=self._folder))
        on_gpu, variables = options.architecture is not None, scratch_variables(scratch)
        cuda = on_gpu and with_gpu
        if options.architecture is not None:
            variables |= gpu_variables(options.architecture, visible=cuda)
        prefix, join, rules = [], False, None
        mechanism = confinement.mechanism if confinement else None
        if confinement and isinstance(mechanism, Bubblewrap):
            prefix, join = confinement.prefix(scratch, temporary, cuda), mechanism.can_be_joined
        elif confinement:
            rules = confinement.rules(scratch, cuda)
            # Inductor's pool of processes needs semaphores in /dev/shm, which is the host's.
            variables["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
        limits = self._limits.for_the_kernel(on_gpu)
        place = {
            "folder": str(scratch),
            "variables": variables,
            "limits": limits,
            "landlock": rules,
        }
        process = WorkerProcess(
            place, prefix, shared, join=join, cuda=cuda, settings=options.settings
        )
        watchdog = Watchdog(
            role, self._limits, scratch, temporary, shared, on_gpu=on_gpu, mechanism=mechanism
        )
        self.callback(process.close)
        return self._own(Child(role, process, options, watchdog))

    def _own(self, child: Child) -> Child:
        self.callback(child.close)
        self._started.append(child)
        return child
