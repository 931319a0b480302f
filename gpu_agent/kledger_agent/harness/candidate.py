"""The requests that only a candidate's worker answers. `protocol/requests.py` describes them."""

import inspect
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

import torch

from kledger_agent.harness.checks.watch import set_tf32
from kledger_agent.harness.checks.weights import weights_of
from kledger_agent.harness.loading import load_module
from kledger_agent.harness.sources.problem import SEED, reseed
from kledger_agent.harness.tensors import dtype_named, select, without_hooks
from kledger_agent.harness.worker import Worker
from kledger_agent.protocol.messages import Chunk, Inputs, Source, WeightChange
from kledger_agent.protocol.requests import CandidateSide


class CandidateWorker(Worker, CandidateSide):
    """Runs the code under test."""

    def precompile(self, source: Source) -> None:
        load_module("kledger_candidate", source)

    def build_candidate(self, source: Source, change: WeightChange | None) -> bool:
        self._inputs = []
        self._received: list[torch.Tensor] = []
        set_tf32(self._conditions.tf32)
        reseed(self._device, SEED)
        self._problem.load_candidate(source)
        return self._build(self._problem.build_candidate, change)

    def load_weight(self, name: str, dtype: str, chunk: bytes) -> None:
        self._received.append(torch.frombuffer(bytearray(chunk), dtype=dtype_named(dtype)))
        weight = weights_of(self._model)[name]
        if sum(map(len, self._received)) == weight.numel():
            weight.copy_(torch.cat(self._received).view(weight.shape))
            self._received = []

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

        self._generate(Inputs(seed))
        sys.settrace(trace)
        try:
            self._model(*self._inputs)
        finally:
            sys.settrace(None)
        lines = {
            (path, line)
            for path, source in files.items()
            for line in _lines_of_functions(compile(source, path, "exec", dont_inherit=True))
        }
        return len(lines & ran), len(lines)


def _lines_of_functions(code: CodeType) -> Iterator[int]:
    """The lines in the bodies of functions, other than constructors."""
    for inner in code.co_consts:
        if isinstance(inner, CodeType) and inner.co_name != "__init__":
            if inner.co_flags & inspect.CO_OPTIMIZED:
                yield from (n for *_, n in inner.co_lines() if n and n != inner.co_firstlineno)
            yield from _lines_of_functions(inner)
