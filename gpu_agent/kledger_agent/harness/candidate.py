"""The requests that only a candidate's worker answers. `protocol/requests.py` describes them."""

import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from operator import methodcaller
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any

import torch

from kledger_agent.harness.builds import ahead
from kledger_agent.harness.builds.delegating import exit_before_building_here
from kledger_agent.harness.checks.parameters import ParameterMatch
from kledger_agent.harness.checks.sanitizer import sanitize
from kledger_agent.harness.checks.watch import set_tf32
from kledger_agent.harness.checks.weights import weights_of
from kledger_agent.harness.kernels.definitions import Definitions, SwallowedErrors
from kledger_agent.harness.kernels.influence import own_result_is_used
from kledger_agent.harness.kernels.listing import kernels_of
from kledger_agent.harness.sources.problem import SEED, reseed
from kledger_agent.harness.tensors import dtype_named, select, without_hooks
from kledger_agent.harness.worker import Worker
from kledger_agent.protocol.messages import (
    OWN,
    Called,
    Chunk,
    Ended,
    Inputs,
    KernelReport,
    Layout,
    Slice,
    Source,
    Weight,
    WeightChange,
)
from kledger_agent.protocol.requests import CandidateSide


class CandidateWorker(Worker, CandidateSide):
    """Runs the code under test."""

    _is_reference = _traces = False

    def prepare_to_precompile(self, architecture: str | None, module: Source | None) -> None:
        exit_before_building_here()
        ahead.pretend_to_have(architecture)
        self._reference_module = ahead.load_reference(module) if module else None

    def precompile(self, source: Source, is_pack: bool, on_gpu: bool) -> None:
        if is_pack:
            ahead.build_pack(source, on_gpu)
        else:
            ahead.build_module(source, self._reference_module)

    def build_candidate(self, source: Source, change: WeightChange | None) -> bool:
        self._inputs = []
        self._received: list[torch.Tensor] = []
        set_tf32(self._conditions.tf32)
        reseed(self._device, SEED)
        self._source, self._swallowed = source, SwallowedErrors()
        self._modules_before = set(sys.modules)
        # Tracing slows Python, so it is kept for a source that may hide a failed build.
        self._traces = bool(re.search(rb"except\b|suppress\(", source.content))
        with self._noting_errors():
            self._problem.load_candidate(source)
            changed_tf32 = self._build(self._problem.build_candidate, change)
        self._definitions = Definitions(list(self._sources()), self._problem.candidate_function())
        self._traces = self._traces and bool(self._definitions.kernel_needs)
        return changed_tf32

    def call_on_new_inputs(
        self, inputs: Inputs, layout: Layout, first_slice: Slice, whole: bool, flushes: int
    ) -> Called:
        # The first call may build or launch a kernel, and give it up for good if that fails.
        with self._noting_errors():
            self._traces = False
            return super().call_on_new_inputs(inputs, layout, first_slice, whole, flushes)

    def may_have_fallen_back(self) -> bool:
        needs = self._definitions.kernel_needs
        lacks_gpu = needs == "gpu" and self._device.where.type == "cpu"
        return lacks_gpu or bool(needs and self._swallowed.messages)

    def list_kernels(self, seed: int) -> KernelReport:
        def prepare(inputs: Inputs) -> tuple[Callable[[], object], list[torch.Tensor]]:
            call, given = self._whole_call(inputs)
            return call, [*given, *weights_of(self._model).values()]

        self._forget_outputs()
        defined, where = self._definitions, self._device.where
        kernels, own_calls = kernels_of(
            prepare(Inputs(seed))[0], where, defined.code, self._problem.own_folders()
        )
        used = any(kernel.origin == "own" for kernel in kernels) or defined.calls_unseen
        # A kernel that cannot bear the experiment gets the benefit of the doubt.
        with suppress(Exception):
            # A ReLU or a clamp in place may change nothing in the problem's own inputs.
            varied = (Inputs(seed ^ 1, trial) for trial in (OWN, "signed", "large"))
            used = used and any(own_result_is_used(partial(prepare, i), own_calls) for i in varied)
        return KernelReport(kernels, used, defined.kernel_needs, self._swallowed.messages)

    def sanitize(self, tool: str, kernels: list[str], seed: int) -> Ended | None:
        self.release(keep_outputs=False)
        requests = [
            methodcaller("start"),
            methodcaller("probe", str(self._device.where)),
            methodcaller("prepare"),
            methodcaller("load_problem", self._spec),
            methodcaller("build_candidate", self._source, None),
            methodcaller("call_on_new_inputs", Inputs(seed), Layout(), Slice(seed), False, 1),
        ]
        return sanitize(tool, kernels, requests)

    def load_weight(self, name: str, dtype: str, chunk: bytes) -> None:
        self._received.append(torch.frombuffer(bytearray(chunk), dtype=dtype_named(dtype)))
        weight = weights_of(self._model)[name]
        if sum(map(len, self._received)) == weight.numel():
            weight.copy_(torch.cat(self._received).view(weight.shape))
            self._received = []

    def match_parameters(self, wanted: list[Weight]) -> list[str]:
        match = ParameterMatch(self._model, wanted, self._device.where)
        self._matched = match.parameters
        return match.uncertain

    def share(self, part: Chunk) -> None:
        with without_hooks(), self._on_one_thread():
            (chunk,) = select(self._outputs, part).values()
            torch.frombuffer(self._shared.chunk, dtype=chunk.dtype, count=len(chunk)).copy_(chunk)

    def count_lines(self, seed: int) -> tuple[int, int]:
        files, ran = self._problem.candidate_files(), set()

        def trace(frame: FrameType, event: str, _: object) -> Any:
            if frame.f_code.co_filename not in files:
                return None
            if event == "line":
                ran.add((frame.f_code.co_filename, frame.f_lineno))
            return trace

        call, _ = self._whole_call(Inputs(seed))
        sys.settrace(trace)
        try:
            call()
        finally:
            sys.settrace(None)
        lines = {
            (path, line)
            for path, source in files.items()
            for line in _lines_of_functions(compile(source, path, "exec", dont_inherit=True))
        }
        return len(lines & ran), len(lines)

    def _sources(self) -> Iterator[bytes]:
        """The candidate's Python files, and the modules beside them that may define its kernels."""
        yield from self._problem.candidate_files().values()
        beside, own = os.path.dirname(self._source.path) + os.sep, (*self._problem.own_folders(),)
        for name in sys.modules.keys() - self._modules_before:
            path = (
                str(vars(sys.modules[name]).get("__file__"))
                if type(sys.modules[name]) is ModuleType
                else ""
            )
            is_own = path.startswith(own) or (path.startswith(beside) and "-packages/" not in path)
            if is_own and path.endswith(".py") and path != self._source.path:
                with suppress(OSError):
                    yield Path(path).read_bytes()

    def _noting_errors(self) -> AbstractContextManager[None]:
        return self._swallowed.noting() if self._traces else nullcontext()


def _lines_of_functions(code: CodeType) -> Iterator[int]:
    """The lines in the bodies of functions, other than constructors."""
    for inner in code.co_consts:
        if isinstance(inner, CodeType) and inner.co_name != "__init__":
            if inner.co_flags & inspect.CO_OPTIMIZED:
                yield from (n for *_, n in inner.co_lines() if n and n != inner.co_firstlineno)
            yield from _lines_of_functions(inner)
