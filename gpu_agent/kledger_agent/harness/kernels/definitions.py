"""What native code a candidate's source defines, and the errors that it catches."""

import ast
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from subprocess import CalledProcessError
from types import FrameType
from typing import Any, Literal

from kledger_agent.harness.failures import describe, diagnostics_in
from kledger_agent.harness.loading import is_user_file

_FOR_A_GPU = re.compile(
    r"__global__|\.cu['\"]|@(triton|gluon|cuda|cute|tilelang|helion|T|ct)\.(jit|kernel|prim_func)"
    r"|\b(Raw|Elementwise|Reduction)Kernel\("
)
_FOR_A_CPU = re.compile(
    r'extern \\?"C|#include|load_inline\(|cpp_extension\.load\(|\.(c|cc|cpp)[\'"]'
)
# These call native code in ways that no profiler hook sees.
_UNSEEN = re.compile(r"^\s*(import|from) (numba|cffi|pyximport)\b", re.MULTILINE)
_MOST_ERRORS = 2


class Definitions:
    """The code of a candidate's Python files, without their comments and docstrings."""

    def __init__(self, sources: Iterable[bytes]) -> None:
        self.code = "\n".join(map(_code_of, sources))
        self.calls_unseen = bool(_UNSEEN.search(self.code))

    @property
    def kernel_needs(self) -> Literal["cpu", "gpu"] | None:
        """What its native code runs on, if it has any."""
        if _FOR_A_GPU.search(self.code):
            return "gpu"
        return "cpu" if self.calls_unseen or _FOR_A_CPU.search(self.code) else None


def _code_of(source: bytes) -> str:
    """A file without its comments and docstrings. Empty if it can define no kernel anyway."""
    text = source.decode(errors="replace")
    if not any(pattern.search(text) for pattern in (_FOR_A_GPU, _FOR_A_CPU, _UNSEEN)):
        return ""
    with suppress(SyntaxError, ValueError, RecursionError):
        tree = ast.parse(source)
        for node in ast.walk(tree):
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                node.value.value = None
        return ast.unparse(tree)
    return ""


class SwallowedErrors:
    """The first errors that pass through the user's code. If it goes on, it has caught them."""

    def __init__(self) -> None:
        self.messages: list[str] = []
        self._latest: BaseException | None = None

    @contextmanager
    def noting(self) -> Iterator[None]:
        """Note them while the block runs, which makes Python slower."""
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(None)
            self._latest = None

    def _on_call(self, frame: FrameType, event: str, _: object) -> Any:
        if not is_user_file(frame.f_code.co_filename):
            return None
        frame.f_trace_lines = False
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, raised: Any) -> Any:
        if event == "exception" and len(self.messages) < _MOST_ERRORS:
            _, error, traceback = raised
            is_error = isinstance(error, Exception) and not isinstance(error, StopIteration)
            if is_error and error is not self._latest:
                self._latest, message = error, _described(error.with_traceback(traceback))
                self.messages += [message] * (message not in self.messages)
        return self._on_event


def _described(error: BaseException) -> str:
    message = describe(error).message
    if isinstance(error, CalledProcessError):
        # Its own text is the whole command line.
        message = f"{message.partition(': ')[0]}: a command exited with {error.returncode}."
        said = error.stderr or error.output or ""
        text = said.decode(errors="replace") if isinstance(said, bytes) else str(said)
        message += f" It printed: {' '.join(diagnostics_in(text)) or text}" * bool(text)
    return message[:2000]
