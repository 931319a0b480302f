"""The kernels that one call runs, each with its time and its origin."""

import ctypes
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import BuiltinFunctionType
from typing import Any

import torch

from kledger_agent.harness.timing.profiling import Span, profiled
from kledger_agent.protocol.messages import Kernel, Origin

OwnCall = tuple[Any, object]
"""A native function and, if it was called through ctypes, what it returned."""

TORCH_NAMESPACES = {name.partition("::")[0] for name in torch._C._dispatch_get_all_op_names()}
"""Those of the operators that exist before any user code has run."""

_MOST_KERNELS = 30
_INSTALLED = re.compile(r"/(site|dist)-packages/|/lib-dynload/|^/(usr/)?lib(64)?/|/libpython|/bin/")
_GENERATED = re.compile(r"triton_(poi|red|per|tem|for|spl|unk|mm|bmm)_|triton_$")
_SOURCE_ELSEWHERE = re.compile(r"\.cu['\"]|\b(tilelang|cutlass|cute|helion|numba|cupy|kittens)\b")
_LIBRARY_KERNEL = re.compile(
    r"\b(at|at_cuda_detail|c10|cub|thrust|pytorch_flash)::|cudnn|cublas|xmma|nvjet|cutlass|gemv"
    r"|^(sm\d+|ampere|volta|turing|hopper|fmha)_|^Mem(cpy|set)|fft|cusparse|cusolver|nccl"
    r"|softmax_warp|convolve|winograd|splitKreduce|elementwise_kernel_with_index"
)


def kernels_of(
    call: Callable[[], object], device: torch.device, code: str, folders: list[str]
) -> tuple[list[Kernel], list[OwnCall]]:
    """Profile a call. `code` is the candidate's source, and `folders` its installed package.

    On a CPU it also returns the calls that Python made into the candidate's own code.
    """
    native = _NativeCalls(folders)
    times: Counter[tuple[str, Origin]] = Counter()
    if device.type == "cuda":
        for span in profiled(call, device)[1]:
            times[span.name[:200], origin_on_a_gpu(span.name, code)] += span.end - span.start
    else:
        operators = profiled(lambda: native.during(call), device)[1]
        spans = [(s, _origin_of_operator(s.name)) for s in operators if "::" in s.name]
        times = _own_times(spans + native.spans)
    kernels = [Kernel(*key, ns) for key, ns in times.most_common(_MOST_KERNELS)]
    rest: Counter[Origin] = Counter()
    for (_, origin), ns in times.most_common()[_MOST_KERNELS:]:
        rest[origin] += ns
    kernels += [Kernel("others", origin, ns) for origin, ns in rest.items()]
    return kernels, native.own_calls


def origin_on_a_gpu(name: str, code: str) -> Origin:
    """Whose a GPU kernel is, by its name and by what the candidate's `code` defines."""
    if _GENERATED.match(name):
        return "compiled"
    plain = re.split("[<(]", name.replace("(anonymous namespace)::", ""))[0]
    base = re.escape(re.split("::| ", plain.strip())[-1])
    if re.search(r"\b(at|at_cuda_detail|c10)::", plain):
        return "library"
    if re.search(rf"(def|void)\s+(__launch_bounds__\(.*?\)\s*)?{base}\s*\(", code):
        return "own"
    # CUTLASS is a library of templates, from which both cuBLAS and candidates make kernels.
    if "cutlass::" in name and "cutlass/" in code and "cutlass_" not in name:
        return "own"
    # Libraries' kernels have all sorts of names, so an unknown one is own only with a reason.
    return (
        "own" if _SOURCE_ELSEWHERE.search(code) and not _LIBRARY_KERNEL.search(name) else "library"
    )


def _origin_of_operator(name: str) -> Origin | None:
    """None for a view, an allocation or an operator in Python: only what it calls does work."""
    namespace, _, base = name.partition("::")
    if namespace in TORCH_NAMESPACES:
        schemas = torch._C._jit_get_schemas_for_operator(name)
        results = [result.alias_info for schema in schemas for result in schema.returns]
        is_view = any(alias and not alias.is_write for alias in results)
        return None if is_view or "empty" in base or base == "detach_" else "library"
    if not re.search(r"registered at \S+\.(c|cc|cpp|cu|cxx):", _registration_of(name)):
        return None
    module = getattr(sys.modules.get(namespace), "__file__", None) or ""
    return "library" if _INSTALLED.search(module) else "own"


def _registration_of(operator: str) -> str:
    try:
        lines = torch._C._dispatch_dump(operator).splitlines()
    except RuntimeError:
        return ""
    return "\n".join(line for line in lines if re.match("CPU|CUDA|Composite", line))


def _own_times(spans: list[tuple[Span, Origin | None]]) -> Counter[tuple[str, Origin]]:
    """Each span's time less that of the spans in it, but a library's operator counts whole."""
    times: Counter[tuple[str, Origin]] = Counter()
    around: list[tuple[Span, Origin]] = []
    for span, origin in sorted(spans, key=lambda pair: (pair[0].start, -pair[0].end)):
        around = [outer for outer in around if outer[0].end > span.start]
        if not origin or (around and around[-1][1] == origin == "library"):
            continue
        if around:
            times[around[-1][0].name, around[-1][1]] -= (
                min(span.end, around[-1][0].end) - span.start
            )
        around.append((span._replace(name=span.name[:200]), origin))
        times[span.name[:200], origin] += span.end - span.start
    return Counter({key: max(ns, 0) for key, ns in times.items()})


@contextmanager
def intercepting_ctypes(wrapper: Callable[[Any, Callable[[], object]], object]) -> Iterator[None]:
    """Hand each ctypes function that is called to a wrapper, with what makes the real call.

    Python's profiler does not see ctypes, but each library's functions have a class of their own.
    """
    base: Any = ctypes._CFuncPtr  # type: ignore[attr-defined]
    classes = [one for one in base.__subclasses__() if "__call__" not in vars(one)]
    for one in classes:
        one.__call__ = lambda self, *args: wrapper(self, partial(base.__call__, self, *args))
    try:
        yield
    finally:
        for one in classes:
            del one.__call__


class _NativeCalls:
    """Notes the calls from Python into native code other than torch's and Python's own."""

    def __init__(self, folders: list[str]) -> None:
        self.spans: list[tuple[Span, Origin | None]] = []
        self._folders = tuple(folders)
        self.own_calls: list[OwnCall] = []
        self._began: list[int] = []
        self._calls: list[tuple[Any, int, int, object]] = []

    def during(self, call: Callable[[], object]) -> None:
        """Make a call, and fill `spans`."""
        with intercepting_ctypes(self._timed):
            sys.setprofile(self._on_event)
            try:
                call()
            finally:
                sys.setprofile(None)
        self._files = list(_mapped_files())
        for function, start, end, result in self._calls:
            if origin := self._origin_of(function):
                name = getattr(function, "__name__", "a function pointer")
                name = "torch.compile's kernels" if origin == "compiled" else name
                self.spans.append((Span(start, end, name), origin))
                self.own_calls += [(function, result)] * (origin == "own")

    def _on_event(self, frame: object, event: str, function: object) -> None:
        if event == "c_call":
            self._began.append(time.time_ns())
        elif event in ("c_return", "c_exception") and self._began:
            start = self._began.pop()
            # A method would keep its tensor alive, and is never a kernel.
            if type(function) is BuiltinFunctionType and function.__module__:
                self._calls.append((function, start, time.time_ns(), None))

    def _timed(self, function: object, call: Callable[[], object]) -> object:
        start = time.time_ns()
        result = call()
        self._calls.append((function, start, time.time_ns(), result))
        return result

    def _origin_of(self, function: Any) -> Origin | None:
        is_builtin = type(function) is BuiltinFunctionType
        address = (
            _address_of(function) if is_builtin else ctypes.cast(function, ctypes.c_void_p).value
        )
        path = next((path for low, high, path in self._files if low <= (address or 0) < high), "")
        if path.startswith(os.environ.get("TORCHINDUCTOR_CACHE_DIR") or "\0"):
            return "compiled"
        if _INSTALLED.search(path) and not path.startswith(self._folders):
            return "library" if "-packages/" in path and "/torch/" not in path else None
        return "own"


_address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(
    ("PyCFunction_GetFunction", ctypes.pythonapi)
)


def _mapped_files() -> Iterator[tuple[int, int, str]]:
    """The code in this process's memory: where each part begins and ends, and its file."""
    with open("/proc/self/maps", errors="replace") as lines:
        for span, permissions, *rest in (line.split(None, 5) for line in lines):
            if "x" in permissions:
                low, high = (int(bound, 16) for bound in span.split("-"))
                yield low, high, "".join(rest[3:]).strip()
