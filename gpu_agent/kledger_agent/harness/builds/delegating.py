"""Having the parent build what `torch.utils.cpp_extension` would, in a process of its own.

None of this is trusted. Code that goes around it builds in its own scratch folder, for itself.
"""

import os
import pickle
import re
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType

from kledger_agent.harness.builds.recipes import Extension, Unportable
from kledger_agent.protocol.builds import COMPILER_VARIABLES, Built
from kledger_agent.protocol.wire import json_frame, read_frame

ANSWERS = "kledger-builds"
"""The folder in a side's home that has the parent's answer to each recipe."""

_MODULE = "torch.utils.cpp_extension"
_TOOLS = ("c++", "g++", "cc", "gcc", "as", "ld")
# The other process cannot see all that this one can.
_MISSING = re.compile(
    r"No such file|not found|cannot find|(can't|cannot|could not) open|Permission denied"
    r"|no known rule|\bPCH\b",
    re.IGNORECASE,
)


def delegate_builds(channel: socket.socket | None) -> None:
    """Call it before any user code. Without a channel, only the side's earlier builds are found."""
    sys.meta_path.insert(0, _Builds(channel))


def exit_before_building_here() -> None:
    """For a process whose scratch folder is about to go, with whatever it has built there."""
    _Builds.may_run_here = False


class _Builds:
    """An import finder, since torch's builder takes half a second to import and few jobs use it."""

    may_run_here = True

    def __init__(self, channel: socket.socket | None) -> None:
        self._channel, self._asker = channel, (os.getpid(), threading.get_ident())
        self._variables = dict(os.environ)
        if _MODULE in sys.modules:
            self.take_over(sys.modules[_MODULE])

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _MODULE else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin, self.take_over)
        return spec

    def take_over(self, module: ModuleType) -> None:
        if run_here := vars(module).get("_run_ninja_build"):
            vars(module)["_run_ninja_build"] = partial(self._run, run_here)

    def _run(
        self, run_here: Callable[..., None], build_directory: str, verbose: bool, error_prefix: str
    ) -> None:
        """Build, print and raise as torch's `_run_ninja_build` does."""
        built = None
        with suppress(Unportable, OSError, ValueError, subprocess.CalledProcessError):
            built = self._installed(Extension(build_directory, self._variables))
        if built is None:
            if not self.may_run_here:
                sys.exit()
            run_here(build_directory, verbose, error_prefix)
        elif built.library is None:
            if verbose:
                with open(1, "wb", closefd=False) as output:
                    output.write(built.printed.encode())
            raise RuntimeError(error_prefix if verbose else f"{error_prefix}: {built.printed}")

    def _installed(self, extension: Extension) -> Built | None:
        if _toolchain(dict(os.environ)) != _toolchain(self._variables):
            return None
        if not (built := self._answer_for(extension)):
            return None
        if built.library is not None:
            extension.install(built.library)
            return built
        complaints = (line for line in built.printed.splitlines() if " | " not in line)
        if any(map(_MISSING.search, complaints)):
            return None
        return Built(None, extension.in_own_words(built.printed))

    def _answer_for(self, extension: Extension) -> Built | None:
        """The answer is kept for the side's later processes, even if the build failed."""
        kept = Path(self._variables["HOME"], ANSWERS, extension.digest)
        if not kept.exists():
            # The channel is free only while this thread carries out a request.
            if not self._channel or self._asker != (os.getpid(), threading.get_ident()):
                return None
            self._channel.sendall(json_frame({"build": extension.recipe}))
            answer = read_frame(self._channel.recv_into)
            kept.parent.mkdir(exist_ok=True)
            (draft := kept.with_suffix(f".{os.getpid()}")).write_bytes(answer)
            draft.replace(kept)
        built: Built | None = pickle.loads(kept.read_bytes())
        return built


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, then: Callable[[ModuleType], None]) -> None:
        super().__init__(name, path)
        self._then = then

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        self._then(module)


def _toolchain(variables: dict[str, str]) -> object:
    """What user code could change in the environment, so that the same commands build otherwise."""
    found = (shutil.which(tool, path=variables.get("PATH")) for tool in _TOOLS)
    read = {name: variables[name] for name in filter(COMPILER_VARIABLES.fullmatch, variables)}
    return read, [tool and os.path.realpath(tool) for tool in found]
