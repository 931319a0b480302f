"""Sandboxes by bubblewrap, in which a worker has no network, no home and a read-only system."""

import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from kledger_agent.measuring.errors import HostError
from kledger_agent.measuring.processes.scratch import scratch_folder
from kledger_agent.measuring.processes.variables import (
    PACKAGE_ROOT,
    harness_variables,
    toolchain_paths,
)

_ROOT = Path("/")
# Sockets under /run and /tmp take connections even on a read-only mount.
_PRIVATE = ("/tmp", "/var/tmp", "/run", "/home", "/root")
_DRIVERS = ("/run/nvidia", "/run/opengl-driver")
_MOST_ENTRIES = 500
_TRIAL = "import importlib.util, kledger_agent; assert importlib.util.find_spec('torch')"
_CUDA_TRIAL = "; import ctypes; assert ctypes.CDLL('libcuda.so.1').cuInit(0) == 0, 'no CUDA'"
_JOIN_TRIAL = "from kledger_agent.harness.processes.sandbox import join_sandbox; join_sandbox({})"


@dataclass(frozen=True)
class Bubblewrap:
    """The program, once a trial has shown that it works here."""

    program: str
    can_be_joined: bool
    """Whether a running process may enter its sandboxes."""


class Sandbox:
    """An idle sandbox for a fork to join. Closing it ends every process inside."""

    def __init__(self, prefix: Sequence[str]) -> None:
        reading, writing = os.pipe()
        with open(reading, "rb") as info:
            with closing(open(writing, "wb")):
                self._process = process = subprocess.Popen(
                    [prefix[0], "--info-fd", str(writing), *prefix[1:], "cat"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    bufsize=0,
                    pass_fds=[writing],
                    env=harness_variables(cuda=True),
                    start_new_session=True,
                )
            assert process.stdin and process.stdout
            # Its mounts are whole only once the command inside answers.
            with suppress(BrokenPipeError):
                process.stdin.write(b"\n")
            if (answer := process.stdout.readline()) != b"\n":
                process.communicate()
                why = answer.decode(errors="replace")
                raise HostError("runtime_error", f"bubblewrap could not make a sandbox. {why}")
            self.pid: int = json.load(info)["child-pid"]

    def close(self) -> None:
        """Kill the sandbox's first process, which takes the others with it, and wait for that."""
        if self._process.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
        with self._process:
            pass


def find_bubblewrap(confine: str, cuda: bool) -> Bubblewrap | None:
    """What to confine workers with, if the setting asks for it and it works here."""
    if confine == "off":
        return None
    program = shutil.which("bwrap")
    found = _tried(program, cuda) if program else "it is not installed"
    if isinstance(found, str) and confine == "on":
        cause = f"KLEDGER_CONFINE is on, but bubblewrap cannot be used: {found}. Fix that first."
        raise HostError("runtime_error", cause)
    return None if isinstance(found, str) else found


@cache
def _tried(program: str, cuda: bool) -> Bubblewrap | str:
    """The program, or why it does not work.

    Containers and AppArmor often leave it installed but unable to make namespaces.
    """
    with scratch_folder() as scratch:
        prefix = confined(program, scratch, (), (), cuda)
        if fault := _fault_of(prefix, _TRIAL + (_CUDA_TRIAL if cuda else "")):
            return fault
        with closing(Sandbox(prefix)) as sandbox:
            return Bubblewrap(program, not _fault_of((), _JOIN_TRIAL.format(sandbox.pid)))


def _fault_of(prefix: Sequence[str], code: str) -> str | None:
    try:
        done = subprocess.run(
            [*prefix, sys.executable, "-P", "-c", code],
            env=harness_variables(cuda=True),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=60,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return type(error).__name__
    lines = done.stderr.decode(errors="replace").splitlines() or [f"status {done.returncode}"]
    return lines[-1] if done.returncode else None


def confined(
    program: str, scratch: Path, shown: Iterable[Path], hidden: Iterable[Path], cuda: bool
) -> list[str]:
    """The bubblewrap prefix for a command, whose only lasting writes are then in `scratch`."""
    command = [program, "--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
    command += ["--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
    if cuda:
        for node in (*Path("/dev").glob("nvidia*"), Path("/dev/dxg")):
            command += ["--dev-bind-try", str(node), str(node)]
    private = (Path(path).resolve() for path in (*_PRIVATE, os.path.expanduser("~")))
    visible = {path: False for path in private if path.is_dir() and path != _ROOT}
    for path in _with_links([*_toolchain(), *shown]):
        if not _is_visible(path, visible):
            visible[path] = True
    _hide([path.resolve() for path in hidden], visible)
    for path in sorted(visible):
        command += _mount(path, visible[path])
    return [*command, "--bind", str(scratch), str(scratch), "--chdir", str(scratch), "--"]


def _toolchain() -> Iterator[Path]:
    # The first entry of sys.path is the script's or the working folder, which a child lacks.
    imported = sys.path if sys.flags.safe_path else sys.path[1:]
    for path in (sys.prefix, sys.base_prefix, sys.executable, *_DRIVERS, *imported):
        if os.path.isabs(path):
            yield Path(path)
    yield from toolchain_paths()
    yield PACKAGE_ROOT


def _with_links(paths: Iterable[Path]) -> list[Path]:
    """The real paths, and each symbolic link on the way to them, parents first."""
    found: set[Path] = set()
    pending = [path for path in paths if os.path.exists(path)]
    while pending:
        path = pending.pop()
        found.add(path.resolve())
        for step in (path, *path.parents):
            link = step.parent.resolve() / step.name
            if link not in found and link.is_symlink():
                found.add(link)
                pending.append(link.parent / link.readlink() / path.relative_to(step))
    return sorted(found)


def _is_visible(path: Path, visible: dict[Path, bool]) -> bool:
    return next((visible[step] for step in (path, *path.parents) if step in visible), True)


def _hide(hidden: Sequence[Path], visible: dict[Path, bool]) -> None:
    """Mark paths as hidden, each with its companions, such as a `-wal`, present or yet to come."""
    for path in hidden:
        if path.is_dir():
            visible[path] = False
        if not _is_visible(path.parent, visible):
            continue
        entries: list[Path] = []
        with suppress(OSError):
            entries = list(path.parent.iterdir())
        private = {e for e in entries if any(_goes_with(e, other) for other in hidden)}
        if path.parent != _ROOT and 0 < len(entries) <= _MOST_ENTRIES:
            # A mount cannot take a name away, so the folder is rebuilt without it.
            visible[path.parent] = False
            visible.update({e: visible.get(e, True) for e in entries if e not in private})
        else:
            visible.update({entry: False for entry in private if not entry.is_symlink()})


def _goes_with(entry: Path, hidden: Path) -> bool:
    if entry == hidden or entry.parent != hidden.parent:
        return entry == hidden
    return not hidden.is_dir() and entry.name.startswith((f"{hidden.name}-", f"{hidden.name}."))


def _mount(path: Path, visible: bool) -> list[str]:
    if not visible:
        return ["--tmpfs", str(path)] if path.is_dir() else ["--ro-bind", os.devnull, str(path)]
    if path.is_symlink():
        return ["--symlink", str(path.readlink()), str(path)]
    return ["--ro-bind-try", str(path), str(path)]
