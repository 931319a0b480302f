"""Choosing how to confine workers: by bubblewrap, or else by Landlock with seccomp."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from kledger_agent.harness.processes import landlock, system_calls
from kledger_agent.measuring.errors import HostError
from kledger_agent.measuring.processes import bubblewrap
from kledger_agent.measuring.processes.allow_list import AllowList, allow_list, gpu_devices
from kledger_agent.measuring.processes.scratch import scratch_folder
from kledger_agent.measuring.processes.variables import harness_variables
from kledger_agent.measuring.settings import MeasuringSettings
from kledger_domain.digests import Json

_TRIAL = "import importlib.util, kledger_agent; assert importlib.util.find_spec('torch')"
_CUDA_TRIAL = "; import ctypes; assert ctypes.CDLL('libcuda.so.1').cuInit(0) == 0, 'no CUDA'"
_JOIN_TRIAL = "from kledger_agent.harness.processes.sandbox import join_sandbox; join_sandbox({})"


@dataclass(frozen=True)
class Bubblewrap:
    """The program, once a trial has shown that it works here."""

    program: str
    can_be_joined: bool
    """Whether a running process may enter its sandboxes."""

    def __str__(self) -> str:
        return "bubblewrap"


@dataclass(frozen=True)
class Landlock:
    """The kernel's Landlock, once a trial has shown that it works here."""

    version: int

    def __str__(self) -> str:
        return f"Landlock {self.version} with seccomp"


Mechanism = Bubblewrap | Landlock


@dataclass(frozen=True)
class Confinement:
    """A mechanism, what it lets a job read, and a folder that the job's code cannot write in."""

    mechanism: Mechanism
    allowed: AllowList
    folder: Path

    def prefix(self, scratch: Path, temporary: Path, cuda: bool) -> list[str]:
        """What confines a command. `temporary` is a new folder, for what it writes in /tmp."""
        if isinstance(self.mechanism, Bubblewrap):
            program = self.mechanism.program
            return list(bubblewrap.command(program, self._mounts, scratch, temporary, cuda))
        (rules := temporary / "rules.json").write_text(json.dumps(self.rules(scratch, cuda)))
        return [sys.executable, "-P", "-m", landlock.__name__, str(rules)]

    def rules(self, scratch: Path, cuda: bool) -> Json | None:
        """The arguments with which a process confines itself, if the mechanism is Landlock."""
        if not isinstance(self.mechanism, Landlock):
            return None
        return {
            # Landlock would follow a link, and allow all that it leads to.
            "readable": [path for path in self.allowed.paths if not os.path.islink(path)],
            "listed": self.allowed.folders,
            "devices": gpu_devices() if cuda else [],
            "scratch": str(scratch),
            "abi": self.mechanism.version,
        }

    @cached_property
    def _mounts(self) -> tuple[list[str], list[str]]:
        return bubblewrap.mounts_for(self.allowed, self.folder / "copies")


def find_mechanism(settings: MeasuringSettings, cuda: bool) -> Mechanism | str:
    """What confines workers here, or else why nothing does."""
    if settings.confine == "off":
        return "KLEDGER_CONFINE is off."
    first = find_bubblewrap(settings, cuda)
    if not isinstance(first, str):
        return first
    second = _tried_landlock(landlock.version(), settings.readable, cuda)
    if not isinstance(second, str):
        return second
    return f"bubblewrap cannot be used: {first}. Landlock cannot be used: {second}."


def require_mechanism(settings: MeasuringSettings, cuda: bool, own_code: bool) -> Mechanism | None:
    """What confines a job; None if it may run unconfined. Raises `HostError` if it may not."""
    found = find_mechanism(settings, cuda)
    if not isinstance(found, str):
        return found
    if settings.confine == "off" or (own_code and settings.confine == "auto"):
        return None
    refused = "KLEDGER_CONFINE is on" if settings.confine == "on" else "This code is not your own"
    raise HostError(
        "runtime_error",
        f"{refused}, and nothing on this host can confine it. {found} Fix one of those, or set "
        "KLEDGER_CONFINE=off to run the code with all of your user's rights.",
    )


def find_bubblewrap(settings: MeasuringSettings, cuda: bool) -> Bubblewrap | str:
    """The program, or why it does not work."""
    program = shutil.which("bwrap")
    return _tried_bubblewrap(program, settings.readable, cuda) if program else "it is not installed"


def readable_paths(setting: str) -> list[str]:
    """The paths that KLEDGER_READABLE names."""
    return [os.path.abspath(os.path.expanduser(path)) for path in setting.split(":") if path]


def plain_prefix(mechanism: Mechanism, readable: str, folder: Path, cuda: bool) -> list[str]:
    """What confines a command that needs no job's files. It can write in `folder/scratch`."""
    for name in ("scratch", "temporary"):
        (folder / name).mkdir()
    confinement = Confinement(mechanism, allow_list(readable_paths(readable)), folder)
    return confinement.prefix(folder / "scratch", folder / "temporary", cuda)


@cache
def _tried_bubblewrap(program: str, readable: str, cuda: bool) -> Bubblewrap | str:
    """Containers often leave it unable to make namespaces, or to mount /proc."""
    with scratch_folder() as folder:
        prefix = plain_prefix(Bubblewrap(program, False), readable, folder, cuda)
        if fault := _fault_of(prefix, _TRIAL + _CUDA_TRIAL * cuda):
            return fault
    with scratch_folder() as folder:
        prefix = plain_prefix(Bubblewrap(program, False), readable, folder, cuda)
        with closing(bubblewrap.Sandbox(prefix)) as sandbox:
            return Bubblewrap(program, not _fault_of((), _JOIN_TRIAL.format(sandbox.pid)))


@cache
def _tried_landlock(version: int, readable: str, cuda: bool) -> Landlock | str:
    if not version:
        return "it needs Linux 5.13 or later, with Landlock switched on and allowed in containers"
    if not system_calls.available():
        return "it needs seccomp, and the library libseccomp2"
    with scratch_folder() as folder:
        prefix = plain_prefix(Landlock(version), readable, folder, cuda)
        return _fault_of(prefix, _TRIAL + _CUDA_TRIAL * cuda) or Landlock(version)


def _fault_of(prefix: Sequence[str], code: str) -> str | None:
    try:
        done = subprocess.run(
            [*prefix, sys.executable, "-P", "-c", code],
            env=harness_variables(cuda=True),
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=60,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return type(error).__name__
    lines = done.stderr.decode(errors="replace").splitlines() or [f"status {done.returncode}"]
    return lines[-1].rstrip(".") if done.returncode else None
