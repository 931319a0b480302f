"""Running one call of a candidate under NVIDIA's compute-sanitizer, which needs a new process."""

import os
import pickle
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence

from kledger_agent.protocol.messages import Ended

_PREFIX = "========= "
_SUMMARY = re.compile(r"(?:ERROR SUMMARY: |RACECHECK SUMMARY: .*\()(\d+) errors?")
# Its own troubles, such as a GPU that it does not support, are counted as errors too.
_FAULT = re.compile(r"Invalid __\w+__ \w+|Error: (Potential \w+ hazard|Race reported)|misaligned")
_REPLAY = """
import pickle, sys
from kledger_agent.harness.builds.delegating import delegate_builds
from kledger_agent.harness.candidate import CandidateWorker
from kledger_agent.protocol import shared_memory

delegate_builds(None)
worker = CandidateWorker(shared_memory.SharedMemory(shared_memory.create()))
for request in pickle.load(sys.stdin.buffer):
    request(worker)
"""


def sanitize(tool: str, kernels: Sequence[str], requests: Sequence[object]) -> Ended | None:
    """Have a new worker answer `requests`, while a tool watches these kernels. None is a pass."""
    toolkit = os.path.join(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    if not (program := shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}:{toolkit}")):
        return Ended("skipped", "compute-sanitizer is not installed")
    command = [program, "--tool", tool, "--report-api-errors", "no"]
    command += [word for name in kernels for word in ("--kernel-name", f"kns={name}")]
    done = subprocess.run(
        [*command, sys.executable, "-P", "-c", _REPLAY],
        input=pickle.dumps(list(requests)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        # Inside one of torch's large blocks, an access outside a tensor would look valid.
        env=os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
    )
    return read_report(done.stdout.decode(errors="replace"), done.returncode)


def read_report(printed: str, status: int) -> Ended | None:
    """What compute-sanitizer's output shows: a fault, that it did not work, or None for a pass."""
    lines = [line.removeprefix(_PREFIX).strip() for line in printed.splitlines() if _PREFIX in line]
    for number, line in enumerate(lines):
        if _FAULT.search(line):
            return Ended("wrong", " ".join(lines[number : number + 4])[:500])
    if not status and _SUMMARY.findall(printed)[-1:] == ["0"]:
        return None
    return Ended("skipped", f"compute-sanitizer could not run it: {printed.strip()[-400:]}")
