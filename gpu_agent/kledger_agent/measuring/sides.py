"""Starting a job's processes, with the problem loaded and the models built."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path

from kledger_agent.measuring.errors import (
    CandidateRejected,
    MeasurementError,
    NotChecked,
    Role,
    blaming_the_host,
)
from kledger_agent.measuring.job import Job, Measurement, SourceFile
from kledger_agent.measuring.memory import CardMemory
from kledger_agent.measuring.probing import Probe
from kledger_agent.measuring.processes.children import Child, ChildProcesses, Phase
from kledger_agent.measuring.processes.confinement import find_bubblewrap
from kledger_agent.measuring.processes.scratch import require_room
from kledger_agent.measuring.settings import MeasuringSettings
from kledger_agent.measuring.weights import WeightMatch
from kledger_agent.protocol.replies import Built, DeviceFacts, Loaded, Reply, WeightChunk, Weights
from kledger_agent.protocol.wire import CHUNK_ELEMENTS
from kledger_domain.digests import Json
from kledger_domain.verification.kinds import module
from kledger_domain.verification.kinds.module import INTERFACES, Interface


@dataclass(frozen=True)
class Pair:
    """A reference and a candidate, each in a fresh process, on one device."""

    reference: Child
    candidate: Child
    memory: CardMemory

    def close(self) -> None:
        """End both."""
        self.candidate.close()
        self.reference.close()


class Sides:
    """Starts references and pairs for one job, and keeps what they report in `result`."""

    result: Measurement
    """There once the first reference has loaded the problem."""

    def __init__(
        self,
        job: Job,
        device: Probe,
        settings: MeasuringSettings,
        processes: ChildProcesses,
        at_start: Json,
    ) -> None:
        self.job, self.device, self.settings = job, device, settings
        self._processes, self.at_start = processes, at_start
        self.latest: Pair | None = None

    def phase(self, name: str) -> Phase:
        """A step whose deadline starts now."""
        return Phase(name, self.settings)

    def reference(self) -> Child:
        """Start a reference alone."""
        (reference,) = self.start(["reference"])
        self._build_reference(reference, None)
        return reference

    def pair(self, vary: Json | None = None, *, stand_in: bool = False) -> Pair:
        """Start a pair in place of the latest. `vary` says how both are to change their weights.

        With `stand_in`, a copy of the reference takes the candidate's place.
        """
        if self.latest:
            self.latest.close()
        reference, candidate = self.start(["reference", "candidate"])
        self._build_reference(reference, vary)
        self.latest = Pair(reference, candidate, CardMemory(reference, candidate, self.settings))
        if stand_in:
            self._load_problem(candidate, self.phase("load"))
            candidate.ask(self.phase("load"), "stand_in", Built)
        elif self._build_candidate(candidate, vary).set_tf32:
            self.result.tf32_set_by = "candidate"
        self.latest.memory.release(candidate)
        return self.latest

    def load(self, child: Child) -> None:
        """Make a child that was started on its own ready to be called."""
        if child.role == "reference":
            self._build_reference(child, None)
        else:
            self._build_candidate(child, None)

    def weights(self, pair: Pair) -> WeightMatch:
        """Each side's account of its weights. Ask before any call, which may change its state."""
        sides = (pair.reference, pair.candidate)
        return WeightMatch(*(s.ask(self.phase("check"), "weights", Weights).weights for s in sides))

    def copy_weights(self, pair: Pair) -> None:
        """Give the candidate the reference's weights, where it has others under their names."""
        phase = self.phase("load")
        for weight in self.weights(pair).to_copy:
            for start in range(0, math.prod(weight.shape), CHUNK_ELEMENTS):
                pair.reference.tell(phase, "show_weight", name=weight.name, start=start)
                chunk, content = pair.reference.answer(WeightChunk)
                named = {"name": weight.name, "dtype": chunk.dtype}
                pair.candidate.ask(phase, "load_weight", Reply, content, **named)

    def start(self, roles: Sequence[Role]) -> list[Child]:
        """Start children and check that they find the probed device. No user code runs yet."""
        wanted = self.device
        with blaming_the_host():
            children = self._processes.start(roles)
            for child in children:
                child.tell(self.phase("start"), "probe", device=wanted.device)
            for child in children:
                self._found = found = Probe(child.answer(DeviceFacts)[0])
                if (found.name, found.uuid) != (wanted.name, wanted.uuid):
                    cause = (
                        f"{wanted.device} is now {found.name} ({found.uuid}), not the one probed."
                    )
                    raise MeasurementError("runtime_error", f"{cause} Start again.")
            for child in children:
                child.tell(self.phase("start"), "prepare")
            for child in children:
                _wait_for_device(child)
        return children

    def _build_reference(self, reference: Child, vary: Json | None) -> None:
        job, loading = self.job, self.phase("load")
        loaded = self._load_problem(reference, loading)
        if not hasattr(self, "result"):
            confined, now = self._processes.confined, datetime.now(UTC)
            self.result = Measurement(job, self._found, confined, loaded, now, self.at_start)
        if loaded != self.result.loaded:
            cause = "The reference's input shapes or constants differ from process to process."
            raise MeasurementError("invalid_reference", f"{cause} Make them fixed.")
        how = INTERFACES.get(job.interface, Interface())
        # A host takes seconds to draw a billion weights. A built-in module is known to be the same
        # when built on the device, but a candidate must draw the same weights as its reference.
        on_device = bool(job.builtin) and not job.candidate
        options = {"backend": how.backend, "mode": how.mode, "on_device": on_device, "vary": vary}
        if reference.ask(loading, "build", Built, b"", **options).set_tf32:
            self.result.tf32_set_by = self.result.tf32_set_by or "reference"

    def _build_candidate(self, candidate: Child, vary: Json | None) -> Built:
        self._load_problem(candidate, self.phase("load"))
        file = self.job.candidate
        assert file
        path = _path(file, "candidate", candidate, self._processes)
        # An extension is compiled when its file is imported.
        phase = self.phase("compile")
        return candidate.ask(phase, "build", Built, file.content, path=path, vary=vary)

    def _load_problem(self, child: Child, phase: Phase) -> Loaded:
        job = self.job
        return child.ask(
            phase,
            "load_problem",
            Loaded,
            job.reference.content,
            kind=job.kind,
            point=job.point,
            one_thread=job.one_thread,
            path=_path(job.reference, "reference", child, self._processes),
            conditions=asdict(job.conditions),
            files={f.digest: _path(f, "input", child, self._processes) for f in job.input_files},
        )


def _wait_for_device(child: Child) -> None:
    try:
        child.answer(Reply)
    except MeasurementError as error:
        if "busy or unavailable" not in error.cause:
            raise
        raise NotChecked(
            "The GPU refused another process, as it does in exclusive-process mode. The reference "
            "and the candidate each need one. Run: nvidia-smi --compute-mode=DEFAULT"
        ) from None


def processes_for(
    job: Job,
    device: Probe,
    settings: MeasuringSettings,
    hidden: Sequence[Path],
    cancel: threading.Event | None = None,
) -> ChildProcesses:
    """What starts a job's children, which can see the folders of its sources."""
    require_room()
    files: dict[Role, SourceFile] = {"reference": job.reference}
    if job.candidate:
        files["candidate"] = job.candidate
    read = (*files.values(), *job.input_files)
    folders = dict.fromkeys(f.path.resolve().parent if f.path else f.root for f in read)
    return ChildProcesses(
        settings,
        bubblewrap=find_bubblewrap(settings.confine, device.is_cuda),
        cuda=device.is_cuda,
        architecture=device.facts.architecture,
        states_needs=job.kind != module.NAME,
        shown=[folder for folder in folders if folder],
        hidden=hidden,
        cancel=cancel,
        builds={role: file.builds for role, file in files.items() if file.builds},
    )


@contextmanager
def sides_for(
    job: Job, device: Probe, hidden: Sequence[Path], cancel: threading.Event | None = None
) -> Iterator[Sides]:
    """A job's sides, for other work than a measurement. Its children end with the block."""
    settings = MeasuringSettings.read()
    with processes_for(job, device, settings, hidden, cancel) as processes:
        yield Sides(job, device, settings, processes, {})


def precompile(file: SourceFile, processes: ChildProcesses, settings: MeasuringSettings) -> None:
    """Build a candidate's C++ or CUDA extension without the card, which others may be using."""
    if b"cpp_extension" not in file.content:
        return
    with blaming_the_host():
        (child,) = processes.start(["candidate"], with_card=False)
    path = _path(file, "candidate", child, processes)
    try:
        child.ask(Phase("compile", settings), "precompile", Reply, file.content, path=path)
    except MeasurementError as error:
        # Any other failure may be for want of the GPU, and will otherwise come again.
        if error.status in ("compile_error", "timeout", "cancelled"):
            raise
    except CandidateRejected:
        pass
    finally:
        child.close()


def _path(file: SourceFile, name: str, child: Child, processes: ChildProcesses) -> str:
    if place := file.path or file.root:
        return str(place.resolve())
    # A new folder each time: an earlier child could have left a link under a known name.
    path = processes.new_folder(child.role) / f"{name}.py"
    path.write_bytes(file.content)
    return str(path)
