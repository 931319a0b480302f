"""What native code a candidate's source defines, and the errors that it catches."""

import ast
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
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
    """The code of a candidate's Python files, without their comments and docstrings.

    A `function` defines only the kernels that it refers to, directly or not.
    """

    def __init__(self, sources: Sequence[bytes], function: str | None) -> None:
        texts = [source.decode(errors="replace") for source in sources]
        patterns = _FOR_A_GPU, _FOR_A_CPU, _UNSEEN
        may_define = any(pattern.search(text) for text in texts for pattern in patterns)
        statements = (
            [one for source in sources for one in _statements(source)] if may_define else []
        )
        self.code = "\n".join(map(ast.unparse, statements))
        self.calls_unseen = bool(_UNSEEN.search(self.code))
        own = "\n".join(map(ast.unparse, _reached(statements, function))) if function else self.code
        self.kernel_needs: Literal["cpu", "gpu"] | None = None
        """What its native code runs on, if it has any."""
        if _FOR_A_GPU.search(own):
            self.kernel_needs = "gpu"
        elif _UNSEEN.search(own) or _FOR_A_CPU.search(own):
            self.kernel_needs = "cpu"


def _statements(source: bytes) -> list[ast.stmt]:
    with suppress(SyntaxError, ValueError, RecursionError):
        tree = ast.parse(source)
        for node in ast.walk(tree):
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                node.value.value = None
        return tree.body
    return []


def _reached(statements: list[ast.stmt], name: str) -> list[ast.stmt]:
    """The top-level statements that define a name, and those that define what they use."""
    defining = defaultdict(list)
    for statement in statements:
        for defined in _names_defined(statement):
            defining[defined].append(statement)
    found, names = [], [name]
    for used in names:
        for statement in defining.pop(used, ()):
            found.append(statement)
            nodes = ast.walk(statement)
            names += (getattr(n, "id", None) or getattr(n, "attr", "") for n in nodes)
    return found


def _names_defined(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif isinstance(node, ast.alias):
        yield node.asname or node.name
    else:
        for child in ast.iter_child_nodes(node):
            yield from _names_defined(child)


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
