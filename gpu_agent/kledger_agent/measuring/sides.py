"""Starting a job's two sides, the reference and the candidate, with their models built."""

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from kledger_agent.measuring.errors import (
    CandidateRejected,
    MeasurementError,
    NotChecked,
    blaming_the_host,
)
from kledger_agent.measuring.job import Host, Job, SourceFile
from kledger_agent.measuring.measurement import Measurement
from kledger_agent.measuring.memory import GpuMemory
from kledger_agent.measuring.probing import Probe
from kledger_agent.measuring.processes.children import (
    Child,
)
from kledger_agent.measuring.processes.kept_references import KeptReference, Loan, ProblemFacts
from kledger_agent.measuring.processes.scratch import require_room
from kledger_agent.measuring.processes.starting import ChildProcesses
from kledger_agent.measuring.provisions import loan_for, options_for
from kledger_agent.measuring.weights import WeightMatch
from kledger_agent.protocol.messages import (
    CHUNK_ELEMENTS,
    Inputs,
    Loaded,
    ProblemSpec,
    Role,
    Slice,
    Source,
    WeightChange,
)
from kledger_agent.protocol.requests import CandidateSide, EitherSide, ReferenceSide
from kledger_domain.verification.kinds import module


@dataclass(frozen=True)
class Pair:
    """A reference and a candidate, each in a process of its own, on one device."""

    reference: Child
    candidate: Child
    memory: GpuMemory

    def close(self) -> None:
        """End both."""
        self.candidate.close()
        self.reference.close()


class Sides:
    """Starts references and pairs for one job, and keeps what they report in `result`."""

    def __init__(
        self, job: Job, host: Host, processes: ChildProcesses, loan: Loan | None = None
    ) -> None:
        self.job, self.host, self.processes, self._loan = job, host, processes, loan
        self.facts = loan.facts if loan else ProblemFacts()
        self.result = Measurement(job, host.device, bool(processes.options.sandbox), {})
        self.latest: Pair | None = None
        self.batch_calls: int | None = None
        """How many calls make a batch on a CPU. It is the same in every process of the job."""
        self._written: dict[tuple[Path, str, str], Path] = {}

    def reference(self) -> Child:
        """Start a reference alone."""
        (reference,) = self.start(["reference"])
        self.load(reference)
        return reference

    def pair(self, change: WeightChange | None = None, *, stand_in: bool = False) -> Pair:
        """Start a pair in place of the latest. Both sides make any `change` to their weights.

        With `stand_in`, a copy of the reference takes the candidate's place.
        """
        if self.latest:
            self.latest.close()
        if not (sides := None if change else self._start_with_kept_reference()):
            sides = self.start(["reference", "candidate"])
            self.load(sides[0], change)
        reference, candidate = sides
        self.latest = Pair(
            reference, candidate, GpuMemory(reference, candidate, self.result.loaded.input_bytes)
        )
        self.load(candidate, change, as_reference=stand_in)
        self.latest.memory.release(candidate)
        return self.latest

    def idle_processes(self) -> int:
        """How many kept references have the device open, and take no part just now."""
        return sum(one.is_idle for one in self._loan.references.values()) if self._loan else 0

    def _start_with_kept_reference(self) -> list[Child] | None:
        """A loaded reference and a started candidate. None if a fresh reference is needed."""
        loan, facts, number = self._loan, self.facts, len(self.result.rounds)
        if not (loan and facts.repeats):
            return None
        if number not in loan.references:
            options = options_for(replace(self.job, candidate=None), self.host)[0]
            loan.references[number] = KeptReference(options)
        kept, sides = loan.references[number], []
        is_used = kept.is_idle
        try:
            lend = partial(kept.lend, options=self.processes.options)
            sides = self.start(["reference", "candidate"], lend)
            kept.source = kept.source if is_used else self._source(self.job.reference, sides[0])
            self.load(sides[0], source=kept.source)
            weights = sides[0].ask("check", EitherSide.weights)
            outputs = sides[0].ask("check", ReferenceSide.expect, Inputs(0), Slice(0), False)
        except MeasurementError as error:
            if error.status == "cancelled" or not is_used:
                raise
        else:
            if not is_used:
                facts.behaviour = weights, outputs
            facts.repeats = facts.behaviour == (weights, outputs)
            if facts.repeats:
                return sides
        for side in sides:
            side.close()
        loan.close()
        return None

    def start(
        self, roles: Sequence[Role], reference: Callable[[int], Child] | None = None
    ) -> list[Child]:
        """Start children and check that they find the probed device. No user code runs yet."""
        wanted = self.host.device
        with blaming_the_host():
            children = self.processes.start(roles, reference=reference)
            for reply in [c.send("start", EitherSide.probe, wanted.device) for c in children]:
                self.result.device = found = Probe(reply())
                if (found.name, found.uuid) != (wanted.name, wanted.uuid):
                    cause = f"{wanted.device} is now {found.name} ({found.uuid}). Start again."
                    raise MeasurementError("runtime_error", cause)
            try:
                for prepared in [child.send("start", EitherSide.prepare) for child in children]:
                    prepared()
            except MeasurementError as error:
                raise (NotChecked(_EXCLUSIVE) if _REFUSED in error.cause else error) from None
        return children

    def load(
        self,
        child: Child,
        change: WeightChange | None = None,
        *,
        as_reference: bool = False,
        source: Source | None = None,
    ) -> None:
        """Have a started child load the problem and build its model."""
        job, details = self.job, self.result.details
        files = {f.digest: self._source(f, child, "input").path for f in job.input_files}
        source = source or self._source(job.reference, child)
        spec = ProblemSpec(job.kind, source, job.conditions, job.point, files, job.one_thread)
        loaded = child.ask("load", EitherSide.load_problem, spec)
        if child.role == "candidate" and not as_reference:
            assert job.candidate
            # An extension is compiled when its file is imported.
            source = self._source(job.candidate, child, "candidate")
            if child.ask("compile", CandidateSide.build_candidate, source, change):
                details.tf32_set_by = details.tf32_set_by or "candidate"
            return
        self._require_same_problem(loaded)
        if (
            (limit := self.host.time_limit)
            and limit.seconds < math.inf
            and child.role == "reference"
        ):
            began = time.monotonic()
            child.ask("load", EitherSide.move_to, job.point, job.conditions.passes)
            limit.drawing_seconds = time.monotonic() - began
        # A pair with varied weights is never timed, so nothing needs compiling for it.
        how = module.INTERFACES.get(module.EAGER if change else job.interface, module.Interface())
        # A host takes seconds to generate a billion weights. A built-in module is known to be the
        # same when built on the device, but a candidate must get the same weights as its reference.
        on_device = bool(job.builtin) and not job.candidate
        asked = how.backend, how.mode, on_device, change
        self.facts.sets_tf32 |= child.ask("load", EitherSide.build_reference, *asked)
        if self.facts.sets_tf32:
            details.tf32_set_by = "reference"

    def readable(self, role: Role, names: Iterable[str]) -> list[str]:
        """Those of a side's files that it can read, whatever it says that it has read."""
        source = self.job.candidate if role == "candidate" else self.job.reference
        root, sandbox = source and source.root, self.processes.options.sandbox
        return [name for name in names if not (root and sandbox) or sandbox[1].allows(root / name)]

    def weights(self, pair: Pair) -> WeightMatch:
        """Each side's account of its weights. Ask before any call, which may change its state."""
        sides = (pair.reference, pair.candidate)
        return WeightMatch(*(side.ask("check", EitherSide.weights) for side in sides))

    def copy_weights(self, pair: Pair) -> None:
        """Give the candidate the reference's weights, where it has others under their names."""
        for weight in self.weights(pair).to_copy:
            for start in range(0, math.prod(weight.shape), CHUNK_ELEMENTS):
                chunk = pair.reference.ask("load", ReferenceSide.show_weight, weight.name, start)
                pair.candidate.ask("load", CandidateSide.load_weight, weight.name, *chunk)

    def precompile(self) -> None:
        """Build a candidate's C++ or CUDA extension without the GPU, which others may be using."""
        job, architecture = self.job, self.processes.options.architecture
        assert job.candidate
        with blaming_the_host():
            (child,) = self.processes.start(["candidate"], with_gpu=False)
        is_pack = job.kind != module.NAME
        problem = None if is_pack else self._source(job.reference, child)
        source = self._source(job.candidate, child, "candidate")
        # Any other failure may be due to the hidden GPU, and will otherwise come again.
        final = {"cancelled"}
        try:
            child.ask("load", CandidateSide.prepare_to_precompile, architecture, problem)
            final |= {"compile_error", "timeout"}
            child.ask("compile", CandidateSide.precompile, source, is_pack, bool(architecture))
        except (MeasurementError, CandidateRejected) as error:
            if error.status in final:
                raise
        finally:
            child.close()

    def _require_same_problem(self, loaded: Loaded) -> None:
        if not hasattr(self.result, "loaded"):
            self.result.loaded = loaded
        if loaded != self.result.loaded:
            cause = "The reference's input shapes or constants differ from process to process."
            raise MeasurementError("invalid_reference", f"{cause} Make them fixed.")

    def _source(self, file: SourceFile, child: Child, name: str = "reference") -> Source:
        if place := file.path or file.root:
            return Source(str(place.resolve()), file.content)
        # The same path in each process, or what it compiles beside its file would be built again.
        path = self._written.get(key := (child.scratch, name, file.digest))
        if not (path and os.path.exists(path)):
            # A new folder: an earlier child could have left a link under a known name.
            path = self._written[key] = child.new_folder() / f"{name}.py"
            path.write_bytes(file.content)
        return Source(str(path), file.content)


_REFUSED = "busy or unavailable"
_EXCLUSIVE = (
    "The GPU refused another process, as it does in exclusive-process mode. The reference and the "
    "candidate each need one. Run: nvidia-smi --compute-mode=DEFAULT"
)


@contextmanager
def sides_for(job: Job, host: Host) -> Iterator[Sides]:
    """A job's sides, which can read the files that it needs. They end with the block."""
    require_room()
    options, reads_private = options_for(job, host)
    with loan_for(job, host) as loan, ChildProcesses(options) as processes:
        sides = Sides(job, host, processes, loan)
        sides.result.reads_private = reads_private
        try:
            yield sides
        except MeasurementError as error:
            error.reads_private = reads_private
            raise
        if sides.latest:
            processes.require_within_limits()
