"""Which controls a host has passed, kept on disk until its hardware or software changes."""

import hashlib
import importlib.metadata
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

import kledger_agent
from kledger_agent.controls.suite import controls_for, run_controls
from kledger_agent.measuring import Host, Probe
from kledger_agent.measuring.processes.confinement import find_mechanism
from kledger_agent.measuring.processes.toolchain import cxx_path
from kledger_agent.measuring.processes.variables import nvcc_path
from kledger_agent.measuring.settings import MeasuringSettings
from kledger_domain.verification.samples import ControlResult

_RESULTS = TypeAdapter(list[ControlResult])
_RETRY_SECONDS = 3600


class ControlRecord:
    """A device's controls. Only passes are kept in `folder`, so a new agent retries the rest."""

    def __init__(self, device: Probe, folder: Path, say: Callable[[str], None]) -> None:
        self._device, self._folder, self._say = device, folder, say
        self._path: Path | None = None
        self._results: dict[str, ControlResult] = {}
        self._retry_at = 0.0

    def current(self, cancel: threading.Event) -> list[ControlResult]:
        """The outcome of every control, after running those that are due."""
        path = self._folder / f"{_fingerprint(self._device)}.json"
        if path != self._path:
            self._path, self._results = path, {}
            with suppress(OSError, ValidationError):
                self._results = {r.name: r for r in _RESULTS.validate_json(path.read_bytes())}
        standing = ["passed"]
        if time.monotonic() < self._retry_at:
            standing += ["failed", "skipped"]
        else:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
        done = [name for name, result in self._results.items() if result.outcome in standing]
        if any(control.name not in done for control in controls_for(self._device)):
            self._run(path, done, cancel)
        return list(self._results.values())

    def _run(self, path: Path, done: list[str], cancel: threading.Event) -> None:
        if not self._results:
            self._say("This hardware or software is new, so the harness tests itself first.")
        for result in run_controls(Host(self._device, cancel=cancel), skip=done):
            self._results[result.name] = result
            if result.outcome == "failed":
                self._say(
                    f"The control {result.name} failed, so the verdicts that rest on it will be "
                    f"INCONCLUSIVE. {result.detail} `kledger doctor` says more."
                )
        passed = [result for result in self._results.values() if result.outcome == "passed"]
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            path.write_bytes(_RESULTS.dump_json(passed, by_alias=True))


def _fingerprint(device: Probe) -> str:
    """A digest of the device, the harness's own code, and the software that runs kernels."""
    confined = str(find_mechanism(MeasuringSettings.read(), device.is_cuda))
    tools = [Path(tool).stat().st_mtime for tool in (cxx_path(), nvcc_path()) if tool]
    triton = [found.version for found in importlib.metadata.distributions(name="triton")]
    digest = hashlib.sha256(repr((device.facts, confined, tools, triton)).encode())
    for file in sorted(Path(kledger_agent.__file__).parent.rglob("*.py")):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:32]
