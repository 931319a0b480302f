"""The fork server, and the keeper: a process that outlives each worker, to end all it started.

The server never runs user code, never opens a GPU and is told no seed, so every fork starts clean.
Each fork is confined on its own, and can reach neither the server nor the keeper.
"""

import ctypes
import json
import os
import resource
import select
import signal
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from kledger_agent.harness.processes import landlock, system_calls
from kledger_agent.harness.processes.descendants import signal_descendants
from kledger_agent.harness.processes.sandbox import join_sandbox
from kledger_agent.protocol.wire import json_frame, read_frame

_PR_SET_CHILD_SUBREAPER = 36
_SWEEP_SECONDS = 3
_STACKS_FOR_A_CORE = 2 * 2**23


def fork_on_request(
    requests: socket.socket, preload: Callable[[], object]
) -> tuple[socket.socket, int]:
    """Fork for each request, and exit when they end. Returns in a worker only.

    A request is four descriptors: the worker's channel, the keeper's lifeline, their output, and
    the shared memory. The worker is given the first and the last.
    """
    nowhere = os.open(os.devnull, os.O_RDWR)
    # Each library is found by running a program, which a worker should not have to repeat.
    for library in (system_calls.available, landlock.version):
        library()
    signal.signal(signal.SIGCHLD, lambda *_: list(_reaped()))
    while descriptors := socket.recv_fds(requests, 1, 4)[1]:
        channel, lifeline, output, shared = descriptors
        _print_to(output)
        # The worker meets any failure again, and reports it.
        with suppress(Exception):
            preload()
        if not os.fork():
            # No user code may ask for a fork, which could start outside any sandbox.
            os.dup2(channel, requests.fileno(), inheritable=False)
            for descriptor in (channel, output, nowhere):
                os.close(descriptor)
            _fork_under_keeper(requests, socket.socket(fileno=lifeline))
            return requests, shared
        _print_to(nowhere)
        for descriptor in descriptors:
            os.close(descriptor)
    os._exit(0)


def _print_to(descriptor: int) -> None:
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)


def _reaped() -> Iterator[tuple[int, int]]:
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            yield ended


def _fork_under_keeper(channel: socket.socket, lifeline: socket.socket) -> None:
    """Returns in the worker only. `lifeline` brings its sandbox, and takes its exit code back."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    place = json.loads(read_frame(lifeline.recv_into))
    lifeline.sendall(json_frame({"keeper": os.getpid()}))
    if place["sandbox"]:
        join_sandbox(place["sandbox"])
    else:
        # Orphans then become the keeper's children, so that a daemon cannot slip away.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if worker := os.fork():
        channel.close()
        _keep(worker, lifeline, sweep=not place["sandbox"])
    lifeline.close()
    # A signal to its own group must reach nothing else.
    os.setsid()
    os.environ.update(place["variables"])
    os.chdir(place["folder"])
    tempfile.tempdir = None
    _set_limits(**place["limits"])
    # When memory runs out, the kernel should take the worker and not the agent.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    if place["landlock"]:
        landlock.restrict(**place["landlock"])
    elif place["in_bubblewrap"] and system_calls.available():
        system_calls.restrict_in_bubblewrap()


def _set_limits(data_bytes: int, file_bytes: int, tasks: int) -> None:
    """Set the limits that the kernel enforces at once. 0 sets none. The parent watches the sums."""
    limits = {resource.RLIMIT_CORE: 0}
    if data_bytes:
        # The kernel counts what is only reserved too: torch's buffers so far, and threads' stacks.
        pages = [int(n) for n in Path("/proc/self/statm").read_text().split()]
        reserved = max(0, pages[5] - (pages[1] - pages[2])) * resource.getpagesize()
        stacks = _STACKS_FOR_A_CORE * len(os.sched_getaffinity(0))
        limits[resource.RLIMIT_DATA] = data_bytes + reserved + stacks
    if file_bytes:
        limits[resource.RLIMIT_FSIZE] = file_bytes
    if tasks:
        # The kernel counts all of the user's threads, which are at most the host's.
        running = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])
        limits[resource.RLIMIT_NPROC] = running + 2 * tasks
    for kind, most in limits.items():
        lowest = min(n for n in (most, *resource.getrlimit(kind)) if n != resource.RLIM_INFINITY)
        resource.setrlimit(kind, (lowest, lowest))


def _keep(worker: int, lifeline: socket.socket, sweep: bool) -> NoReturn:
    """Wait for the worker, killing it once the parent lets go of the lifeline, however it ends."""
    woken, wake = socket.socketpair()
    wake.setblocking(False)
    signal.set_wakeup_fd(wake.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while (status := dict(_reaped()).get(worker)) is None:
        if lifeline in select.select([lifeline, woken], [], [])[0]:
            os.kill(worker, signal.SIGKILL)
            status = os.waitpid(worker, 0)[1]
            break
        woken.recv(4096)
    with suppress(OSError):
        os.killpg(worker, signal.SIGKILL)
    give_up = time.monotonic() + _SWEEP_SECONDS
    while sweep and signal_descendants([os.getpid()], signal.SIGKILL):
        if time.monotonic() > give_up:
            break
        time.sleep(0.002)
        list(_reaped())
    # Staying until the parent lets go keeps this process's id from going to another.
    with suppress(OSError):
        lifeline.sendall(json_frame({"code": os.waitstatus_to_exitcode(status)}))
        lifeline.recv(1)
    os._exit(0)
