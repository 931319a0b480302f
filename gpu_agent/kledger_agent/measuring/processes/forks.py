"""Starting and ending workers. They are forked from a server that has imported torch already."""

import atexit
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress

from kledger_agent.harness.processes.descendants import signal_descendants
from kledger_agent.measuring.processes.bubblewrap import Sandbox
from kledger_agent.measuring.processes.confinement import Bubblewrap, find_bubblewrap
from kledger_agent.measuring.processes.variables import harness_variables
from kledger_agent.measuring.settings import MeasuringSettings
from kledger_agent.protocol.wire import Closed, json_frame, read_frame
from kledger_domain.digests import Json

# Freeing tens of gigabytes on a GPU takes a while, and the next worker must find it empty.
_EXIT_SECONDS = 30


class ForkServer:
    """A process that forks workers, and ends when this one does. `prefix` confines it."""

    def __init__(
        self,
        variables: dict[str, str],
        bubblewrap: Bubblewrap | None = None,
        prefix: Sequence[str] = (),
    ) -> None:
        self.started_with = variables, bubblewrap
        self._stack = stack = ExitStack()
        program = None
        if bubblewrap:
            # A fork keeps /proc/self/exe, which must lead to a read-only mount like all else.
            view = stack.enter_context(
                closing(Sandbox([bubblewrap.program, "--ro-bind", "/", "/"]))
            )
            program = f"/proc/{view.pid}/root{os.path.realpath(sys.executable)}"
        self._requests, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [
                    *prefix,
                    sys.executable,
                    "-P",
                    "-m",
                    "kledger_agent.harness",
                    str(theirs.fileno()),
                ],
                executable=program,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=variables,
                cwd="/",
                start_new_session=True,
            )

    def fork(self, descriptors: Sequence[int]) -> None:
        """Ask for a worker. If the server has died, that shows as the worker's closed channel."""
        with suppress(ConnectionError):
            socket.send_fds(self._requests, [b"."], descriptors)

    def close(self) -> None:
        """End the server, once it has forked what it was asked to. Its workers go on."""
        self._requests.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_EXIT_SECONDS)
        self.process.kill()
        self.process.wait()
        self._stack.close()


_servers: dict[bool, ForkServer] = {}
_lock = threading.Lock()


def _fork_from_shared_server(
    descriptors: Sequence[int], cuda: bool, settings: MeasuringSettings
) -> None:
    found = None if settings.confine == "off" else find_bubblewrap(settings, cuda=False)
    joined = found if isinstance(found, Bubblewrap) and found.can_be_joined else None
    wanted = harness_variables(cuda), joined
    with _lock:
        server = _servers.get(cuda)
        if server and (server.started_with != wanted or server.process.poll() is not None):
            _servers.pop(cuda).close()
        if cuda not in _servers:
            _servers[cuda] = ForkServer(*wanted)
        _servers[cuda].fork(descriptors)


@atexit.register
def close_fork_servers() -> None:
    """End the servers that this process keeps warm. The next measurement starts one again."""
    with _lock:
        while _servers:
            _servers.popitem()[1].close()


class WorkerProcess:
    """One worker with all that it starts: its channel, its output and its end.

    `place` has its folder, variables, limits and any rules for Landlock. `prefix` is bubblewrap's
    command for it. Where no fork can `join` that sandbox, as under a setuid bubblewrap, it gets a
    server of its own inside.
    """

    def __init__(
        self,
        place: Json,
        prefix: Sequence[str],
        shared: int,
        *,
        join: bool,
        cuda: bool,
        settings: MeasuringSettings,
    ) -> None:
        with ExitStack() as stack, ExitStack() as theirs:
            (self.channel, channel), (self.lifeline, lifeline) = (
                (stack.enter_context(ours), theirs.enter_context(other))
                for ours, other in (socket.socketpair(), socket.socketpair())
            )
            self.output, output = os.pipe()
            stack.callback(os.close, self.output)
            theirs.callback(os.close, output)
            descriptors = (channel.fileno(), lifeline.fileno(), output, shared)
            self.pids: list[int] = []
            """The processes under which all of the worker's run."""
            self._own_server = bool(prefix) and not join
            sandbox = None
            if self._own_server:
                server = ForkServer(harness_variables(cuda), prefix=prefix)
                stack.callback(server.close)
                self.pids.append(server.process.pid)
                server.fork(descriptors)
            else:
                if prefix:
                    sandbox = stack.enter_context(closing(Sandbox(prefix))).pid
                    self.pids.append(sandbox)
                _fork_from_shared_server(descriptors, cuda, settings)
            with suppress(ConnectionError):
                self.lifeline.sendall(
                    json_frame(place | {"sandbox": sandbox, "in_bubblewrap": bool(prefix)})
                )
            self._stack = stack.pop_all()
        self._keeper: int | None = None

    def started(self) -> None:
        """Learn the keeper's id. Call it once the worker has answered."""
        if self._keeper:
            return
        self._keeper = self._from_keeper(_EXIT_SECONDS).get("keeper")
        if self._keeper and not self._own_server:
            self.pids.append(self._keeper)

    def exit_code(self) -> int | None:
        """The worker's exit status, or minus its signal; None if it has not ended in 5 seconds."""
        found = self._from_keeper(5)
        code: int | None = (self._from_keeper(5) if "keeper" in found else found).get("code")
        return code

    def close(self) -> None:
        """End the worker and every process that it started. A repeat does nothing."""
        if self._own_server:
            signal_descendants(self.pids, signal.SIGCONT)
        with suppress(OSError):
            self.lifeline.shutdown(socket.SHUT_WR)
        while self._keeper and self._from_keeper(_EXIT_SECONDS):
            pass
        self._stack.close()
        self.pids, self._keeper = [], None

    def _from_keeper(self, seconds: float) -> dict[str, int]:
        self.lifeline.settimeout(seconds)
        try:
            return dict(json.loads(read_frame(self.lifeline.recv_into)))
        except (Closed, OSError):
            return {}
