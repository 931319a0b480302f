"""Building a pack of C++ or CUDA files with torch's extension builder."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from types import ModuleType

import torch

from kledger_agent.harness.failures import Failure
from kledger_agent.harness.sources.source_trees import SourceTree

_COMPILED = (".c", ".cc", ".cpp", ".cu", ".cxx")
# Those that a solution may expect of its host. Any other missing file is the solution's fault.
_LIBRARIES = "cuda|cutlass|cute|cudnn|cublas|cusparse|cusolver|nccl|flashinfer|tvm|Python"
_LACKING = re.compile(rf"error: ((?:{_LIBRARIES})\S*): No such file|cannot find (-l[\w:.]*\w)")
# On these, the newest instructions need a build for exactly that GPU.
_SPECIFIC_MAJORS = (9, 10)


def build_extension(tree: SourceTree) -> ModuleType:
    """Compile and import the tree's files. Raises `Failure` if the host lacks the tools."""
    from torch.utils import cpp_extension

    flags, with_cuda = tree.pack["build"], tree.pack.get("needsCard", False)
    _require("a C++ compiler", cpp_extension.get_cxx_compiler())  # type: ignore[no-untyped-call]
    _require("ninja", "ninja")
    headers, cuda_flags, linked = [str(tree.root)], list(flags["cudaCflags"]), flags["ldFlags"]
    if with_cuda:
        nvcc = os.path.join(cpp_extension.CUDA_HOME or os.sep, "bin", "nvcc")
        _require("CUDA's nvcc, on PATH or under CUDA_HOME", nvcc)
        more_headers, libraries = _cuda_folders(nvcc)
        headers += more_headers
        # A driver may come without the name that -lcuda looks for.
        linked = ["-l:libcuda.so.1" if flag == "-lcuda" else flag for flag in linked]
        linked += [f"-L{folder}" for folder in libraries]
        major, minor = torch.cuda.get_device_capability()
        if major in _SPECIFIC_MAJORS and not any("arch" in flag for flag in cuda_flags):
            cuda_flags.append(f"-gencode=arch=compute_{major}{minor}a,code=sm_{major}{minor}a")
    try:
        built: ModuleType = cpp_extension.load(
            "kledger_solution",
            [str(tree.root / name) for name in tree.pack["files"] if name.endswith(_COMPILED)],
            extra_cflags=flags["cflags"],
            extra_cuda_cflags=cuda_flags,
            extra_ldflags=linked,
            extra_include_paths=headers,
            with_cuda=with_cuda,
        )
    except RuntimeError as error:
        if not (found := _LACKING.search(str(error))):
            raise
        advice = "Install it, and name its folders in CPATH and LIBRARY_PATH."
        message = f"needs {found[1] or found[2]}, which this host lacks. {advice}"
        raise Failure("unsupported", message) from None
    return built


def _require(name: str, program: str) -> None:
    if not shutil.which(program):
        raise Failure("unsupported", f"needs {name}, which this host lacks. Install it.")


def _cuda_folders(nvcc: str) -> tuple[list[str], list[str]]:
    """The folders of CUDA's headers, and those of its libraries.

    torch guesses them from where nvcc lies, which is wrong for a wrapper. And its own headers
    include cuBLAS's and others, which a small toolkit lacks but the packages beside torch have.
    """
    said = subprocess.run([nvcc, "--dryrun", "-E", "any.cu"], capture_output=True, text=True).stderr
    headers, libraries = (list(dict.fromkeys(re.findall(f'"-{k}([^"]+)"', said))) for k in "IL")
    packaged = sorted(Path(torch.__file__).parent.parent.glob("nvidia/*/include"))
    loaded_from = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    return [*headers, *map(str, packaged)], [*libraries, *loaded_from]
