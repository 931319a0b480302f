"""Sandboxes by bubblewrap: an empty root that holds the allow-list, with no network."""

import json
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

from kledger_agent.measuring.errors import HostError
from kledger_agent.measuring.processes.allow_list import AllowList, gpu_devices
from kledger_agent.measuring.processes.variables import harness_variables

_TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm")
# Each mount makes the next one slower, and bubblewrap takes 3,000 at most.
_MOST_MOUNTS_IN_A_FOLDER = 32
_MOST_COPIED_BYTES = 2**18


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


def mounts_for(allowed: AllowList, copies: Path) -> tuple[list[str], list[str]]:
    """The options that show an allow-list, and the mounts to make read-only after all others.

    Where a folder would take many mounts, its small files are copied under `copies`.
    """
    options: list[str] = []
    paths, sealed = dict.fromkeys([*allowed.paths, *allowed.links]), []
    for number, folder in enumerate(allowed.folders):
        inside = [path for path in paths if path.startswith(f"{folder}/")]
        is_writable = any(Path(path).is_relative_to(folder) for path in _TEMPORARY)
        if len(inside) > _MOST_MOUNTS_IN_A_FOLDER and not is_writable:
            copy = copies / str(number)
            copy.mkdir(parents=True)
            for path in inside:
                if _copied(path, copy / os.path.relpath(path, folder)):
                    del paths[path]
            options += ["--bind", str(copy), folder]
            sealed.append(folder)
    for path in sorted(paths):
        if os.path.islink(path):
            options += ["--symlink", os.readlink(path), path]
        else:
            options += ["--ro-bind-try", path, path]
    return options, sealed


def _copied(path: str, copy: Path) -> bool:
    with suppress(OSError):
        is_small = os.path.isfile(path) and os.path.getsize(path) <= _MOST_COPIED_BYTES
        if is_small or os.path.islink(path):
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, copy, follow_symlinks=False)
            return True
    return False


def command(
    program: str, mounts: tuple[list[str], list[str]], scratch: Path, temporary: Path, cuda: bool
) -> Iterator[str]:
    """The prefix for a command that can write only in `scratch` and under `temporary`.

    That must be a new folder, since bubblewrap would follow a link that it found there.
    """
    yield from (program, "--unshare-all", "--die-with-parent", "--cap-drop", "ALL")
    yield from ("--proc", "/proc", "--dev", "/dev")
    for node in gpu_devices() if cuda else ():
        yield from ("--dev-bind-try", node, node)
    for number, folder in enumerate(_TEMPORARY):
        (temporary / str(number)).mkdir()
        yield from ("--bind", str(temporary / str(number)), folder)
    yield from mounts[0]
    yield from ("--bind", str(scratch), str(scratch), "--chdir", str(scratch))
    for folder in (*mounts[1], "/dev", "/"):
        yield from ("--remount-ro", folder)
    yield "--"
