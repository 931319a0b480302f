"""Turning an exception in the child into a kind of failure and a sentence for the parent."""

import re
import traceback

from kledger_agent.harness.loading import is_user_file
from kledger_agent.protocol.messages import Failed, FailureKind

_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "bad_alloc", "_status_alloc_failed")
_COMPILERS = ("torch._dynamo", "torch._inductor", "triton.compiler")
_MOST_CHARS = 1000
_MOST_LINE_CHARS = 200
# As gcc, clang, nvcc, ptxas and the linker write them: `cuda.cu(7): error: ...`.
_DIAGNOSTIC = re.compile(
    r"(?<![\w-])(?:error|fatal)(?: #[\w-]+)? *: |undefined reference|cannot find -l"
)
MOST_DIAGNOSTICS = 5
_FRAME = re.compile(r'File "(.+)", line ([0-9]{1,9}) in ')
_LIBRARY = re.compile(r"/lib(?:64)?/python3|/kledger_agent/|^<")


class Failure(Exception):
    """A failure whose kind the harness knows."""

    def __init__(self, kind: FailureKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind


def describe(error: BaseException) -> Failed:
    """An exception as the parent is told of it."""
    return Failed(*_classify(error))


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an exception says that the host or the GPU ran out of memory."""
    text = str(error).lower()
    return isinstance(error, MemoryError) or any(sign in text for sign in _OUT_OF_MEMORY)


def diagnostics_in(output: str) -> list[str]:
    """A compiler's error lines, without the folders of the files that they name."""
    lines = (line for line in output.splitlines() if _DIAGNOSTIC.search(line))
    return [re.sub(r"(?<!\S)/\S*/", "", line.strip())[:300] for line in lines]


def place_of_crash(report: str) -> str:
    """The innermost line of user code in `faulthandler`'s report, as " at line 4 of x.py"."""
    frames = _FRAME.findall(report.rpartition("Current thread")[2])
    return next((_place(file, int(n)) for file, n in frames if not _LIBRARY.search(file)), "")


def _classify(error: BaseException) -> tuple[FailureKind, str]:
    if isinstance(error, Failure):
        return error.kind, str(error)
    if isinstance(error, SyntaxError):
        where = _place(error.filename or "", error.lineno)
        line = (error.text or "").strip()[:_MOST_LINE_CHARS]
        quoted = f" The line is: {line}" if line else ""
        return "syntax", f"has a syntax error{where}: {error.msg.rstrip('.')}.{quoted}"
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if is_user_file(frame.filename)]
    where = _place(own[-1].filename, own[-1].lineno) if own else ""
    if isinstance(error, ModuleNotFoundError) and error.name:
        return "package", f"imports {error.name}{where}, which is not installed. Install it."
    if isinstance(error, SystemExit):
        return "error", f"called sys.exit({error.code!r}){where}."
    text = f"{type(error).__name__}{where}: {_shortened(str(error))}"
    if str(error).startswith("Error building extension"):
        # The compiler quotes the kernel's source, whose own words prove nothing.
        found = diagnostics_in(str(error).partition(": ")[2])[:MOST_DIAGNOSTICS]
        detail = f"{str(error).partition(': ')[0]}{where}: {' '.join(found)}" if found else text
        return "compile", f"did not compile. {detail}"
    if is_out_of_memory(error):
        return "memory", f"ran out of memory. {text}"
    if type(error).__module__.startswith(_COMPILERS) or "Error building extension" in text:
        return "compile", f"did not compile. {text}"
    return "error", f"raised {text}"


def _place(file: str, line: int | None) -> str:
    return f" at line {line} of {file.rpartition('/')[2]}" if line else ""


def _shortened(text: str) -> str:
    # A compiler's message has its command first and its complaint last.
    half = _MOST_CHARS // 2
    return text if len(text) <= _MOST_CHARS else f"{text[:half]} ... {text[-half:]}"
