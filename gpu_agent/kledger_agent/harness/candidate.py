"""The requests that only a candidate's worker answers."""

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
from kledger_agent.harness.tensors import FLOATS, select, without_hooks
from kledger_agent.harness.worker import Answer, Worker
from kledger_agent.protocol.wire import Message


class CandidateWorker(Worker):
    """Runs the code under test. It never sees an expected output."""

    def build(self, path: str, vary: Message | None, payload: bytes = b"") -> Answer:
        """Run the candidate's source, in `payload`, and build its model."""
        self._inputs = []
        self._received: list[torch.Tensor] = []
        set_tf32(*self._tf32)
        reseed(self._device, SEED)
        self._problem.load_candidate(path, bytes(payload))
        return self._build(self._problem.build_candidate, vary)

    def stand_in(self) -> Answer:
        """Build the reference in the candidate's place, to be tested in the same way."""
        return self._build(lambda: self._problem.build_reference(on_device=False), None)

    def share(self, part: Message) -> Answer:
        """Copy one chunk of the last call's outputs into the shared memory."""
        with without_hooks(), self._on_one_thread():
            (chunk,) = select(self._outputs, part).values()
            torch.frombuffer(self._shared, dtype=chunk.dtype, count=len(chunk)).copy_(chunk)
        return {}, b""

    def precompile(self, path: str, payload: bytes = b"") -> Answer:
        """Run the candidate's source, so that later processes find its extensions built."""
        load_module("kledger_candidate", path, bytes(payload))
        return {}, b""

    def load_weight(self, name: str, dtype: str, payload: bytearray) -> Answer:
        """Take the next chunk of one of the reference's weights. The last one puts it in place."""
        kind = FLOATS.get(dtype) or getattr(torch, dtype)
        self._received.append(torch.frombuffer(payload, dtype=kind))
        weight = weights_of(self._model)[name]
        if sum(map(len, self._received)) == weight.numel():
            weight.copy_(torch.cat(self._received).view(weight.shape))
            self._received = []
        return {}, b""

    def count_lines(self, seed: int) -> Answer:
        """Report how many lines the candidate's functions have, and how many one call runs."""
        files, ran = self._problem.candidate_files(), set()

        def trace(frame: FrameType, event: str, _: object) -> Any:
            if frame.f_code.co_filename not in files:
                return None
            if event == "line":
                ran.add((frame.f_code.co_filename, frame.f_lineno))
            return trace

        self._draw(seed, "own")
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
        return {"ran": len(lines & ran), "lines": len(lines)}, b""


def _lines_of_functions(code: CodeType) -> Iterator[int]:
    """The lines in the bodies of functions, other than constructors."""
    for inner in code.co_consts:
        if isinstance(inner, CodeType) and inner.co_name != "__init__":
            if inner.co_flags & inspect.CO_OPTIMIZED:
                yield from (n for *_, n in inner.co_lines() if n and n != inner.co_firstlineno)
            yield from _lines_of_functions(inner)
