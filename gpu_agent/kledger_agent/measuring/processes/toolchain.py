"""What this host can build, and whether a job failed only because the host lacks something.

A candidate writes its own error messages, so each lack is confirmed here, outside its process.
"""

import importlib.metadata
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

from kledger_agent.harness.failures import diagnostics_in
from kledger_agent.measuring.processes.allow_list import tools
from kledger_agent.measuring.processes.confinement import Mechanism, find_mechanism, plain_prefix
from kledger_agent.measuring.processes.scratch import scratch_folder
from kledger_agent.measuring.processes.variables import (
    harness_variables,
    nvcc_path,
    scratch_variables,
)
from kledger_agent.measuring.settings import MeasuringSettings
from kledger_agent.protocol.builds import COMPILER_VARIABLES

# What kernels are written with. Any other missing package is the candidate's own mistake.
_KERNEL_PACKAGES = {
    *("triton", "tilelang", "cutlass", "cuda", "cupy", "pycuda", "numba", "nvidia", "helion"),
    *("flash_attn", "flashinfer", "xformers", "tvm", "tvm_ffi", "einops", "setuptools", "ninja"),
}
# For each library: the headers that kernels include from it, one that it always has, and the
# variable that may name its folder.
_LIBRARIES = (
    ("CUTLASS", r"(cutlass|cute)/.*", "cutlass/cutlass.h", "CUTLASS_DIR"),
    ("ThunderKittens", r"kittens\.cuh|pyutils/.*", "kittens.cuh", "THUNDERKITTENS_ROOT"),
    ("cuDNN", r"cudnn\w*\.h", "cudnn.h", "CPATH"),
    ("cuBLAS", r"cublas\w*\.h", "cublas_v2.h", "CPATH"),
    ("cuSPARSE", r"cusparse\w*\.h", "cusparse.h", "CPATH"),
    ("cuSOLVER", r"cusolver\w*\.h", "cusolverDn.h", "CPATH"),
    ("cuRAND", r"curand\w*\.h", "curand.h", "CPATH"),
    ("cuFFT", r"cufft\w*\.h", "cufft.h", "CPATH"),
    ("NCCL", r"nccl\.h", "nccl.h", "CPATH"),
)
_MISSING_PACKAGE = re.compile(r"imports (\w+)[\w.]*( at line .*)?, which is not installed")
_MISSING_HEADER = re.compile(r"error: '?([\w./]+)'?(?:: No such file| file not found)")
_USES_NVCC = re.compile(r"CUDA_HOME|nvcc|\.cu\b|cuda_runtime|/cuda/|-lcudart")
_USES_CXX = re.compile(
    r"building extension|Ninja is required|C(\+\+)? compiler|CxxCompiler|Python\.h"
    r"|(?<![\w+])(g\+\+|c\+\+|gcc|cc)(?![\w+])"
)
_NEEDS_GPU = re.compile(
    r"not compiled with CUDA|No CUDA GPUs|no NVIDIA driver|CUDA_HOME|0 active drivers|is_cuda"
    r"|(must|should) be (an?|on) (CUDA|GPU)|requires? (a )?(CUDA|GPU)|CUDA (is )?(not |un)available"
    r"|CUDA tensors?|cpu tensor\?|libcuda\.so|libcudart\.so",
    re.IGNORECASE,
)
_TRIAL_SECONDS = 120
_MOST_NAMED = 100
_UNSEEN = "If it builds outside the sandbox, name the missing folder in KLEDGER_READABLE."


def lack_behind(failure: str, architecture: str | None) -> str | None:
    """A sentence on what the host lacks, if that explains a failure.

    `architecture` is the GPU's, such as `sm_90`, or None for a job on the CPU.
    """
    if found := _MISSING_PACKAGE.search(failure):
        lacking = found[1] in _KERNEL_PACKAGES and not importlib.util.find_spec(found[1])
        return f"This host lacks the package {found[1]}." if lacking else None
    if architecture is None and _NEEDS_GPU.search(failure):
        return "It needs a GPU, and this job ran on the CPU."
    if _USES_NVCC.search(failure) and (problem := cuda_problem(architecture)):
        return problem
    if _USES_CXX.search(failure) and (problem := cxx_problem()):
        return problem
    if "cannot find -lcudart" in failure and not _has_cuda_runtime():
        return "torch cannot find this host's libcudart. Set CUDA_HOME to the toolkit's folder."
    for header in _MISSING_HEADER.findall(failure):
        for name, pattern, marker, variable in _LIBRARIES:
            if re.fullmatch(pattern, header) and not _has_header(marker, variable):
                return f"This host lacks {name}. Install it, and name its folder in {variable}."
    return None


def cxx_path() -> str | None:
    """The C++ compiler that torch would use, if it is installed."""
    variables = harness_variables(cuda=True)
    return shutil.which(variables.get("CXX", "c++").split(" ")[0], path=variables["PATH"])


def cxx_problem() -> str | None:
    """Why no C++ extension can be built here, with what to do; None if one can."""
    if not (compiler := cxx_path()):
        return "This host has no C++ compiler. Install g++, or name a compiler in CXX."
    if not shutil.which("ninja", path=harness_variables(cuda=True)["PATH"]):
        return "This host lacks ninja, which torch builds with. Run: pip install ninja"
    command = (compiler, "-fsyntax-only", f"-I{sysconfig.get_path('include')}", "-xc++")
    if error := _compile_error(command, "#include <Python.h>\n#include <vector>"):
        return f"This host cannot build C++ ({error}). Install g++ and Python's headers. {_UNSEEN}"
    return None


def cuda_problem(architecture: str | None) -> str | None:
    """Why no CUDA extension can be built here, with what to do; None if one can."""
    if not (nvcc := nvcc_path()):
        return "This host has no CUDA toolkit. Install it, and put nvcc on PATH or set CUDA_HOME."
    target = [f"-arch={architecture}"] if architecture else []
    if error := _compile_error((str(nvcc), *target, "-ptx", "-x", "cu"), "__global__ void k() {}"):
        advice = f"Install a toolkit that can. {_UNSEEN}"
        return f"This host's nvcc cannot build for it ({error}). {advice}"
    return None


def describe_toolchain() -> object:
    """All that decides what a build's commands give, apart from the files that they read."""
    variables = harness_variables(cuda=True)
    read = sorted(item for item in variables.items() if COMPILER_VARIABLES.fullmatch(item[0]))
    files = filter(os.path.isfile, tools())
    found = (os.path.realpath(tool) for tool in files if not tool.endswith("/ninja"))
    programs = {path: (os.path.getsize(path), os.path.getmtime(path)) for path in found}
    return read, programs, _platform()


def files_named_in(commands: str) -> list[str]:
    """The programs, objects and static libraries that commands may use. No compiler lists these."""

    def named(pattern: str) -> list[str]:
        return list(dict.fromkeys(re.findall(pattern, commands)))[:_MOST_NAMED]

    paths = named(r"(?:[\s=,@'\"]|-L)(/[^\s,'\"]+)")
    searched = harness_variables(cuda=True).get("LIBRARY_PATH", "").split(os.pathsep)
    folders = filter(os.path.isdir, [*paths, *searched, "/usr/local/lib", "/usr/lib"])
    libraries = [f"lib{name}.a" for name in named(r"\s-l([\w.+-]+)")] + named(r"\s-l:(\S+)")
    return paths + [f"{folder}/{library}" for folder in folders for library in libraries]


@cache
def _platform() -> list[str]:
    """Python, torch and the CPU, for which `-march=native` builds. Hosts may share a home."""
    found = [sys.version, os.uname().machine]
    with suppress(importlib.metadata.PackageNotFoundError):
        found.append(importlib.metadata.version("torch"))
    with suppress(OSError):
        first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
        found += re.findall(r"(?m)^(?:model name|flags|Features|CPU part)\b.*", first)
    return found


def _has_cuda_runtime() -> bool:
    """torch seeks it beside nvcc, which may be only a wrapper."""
    home = (nvcc_path() or Path()).parent.parent
    linking = (cxx_path() or "c++", "-shared", f"-L{home}/lib64", f"-L{home}/lib", "-lcudart")
    return not _compile_error((*linking, "-xc++"), "")


def _has_header(header: str, variable: str) -> bool:
    if variable != "CPATH" and (root := harness_variables(cuda=True).get(variable)):
        return Path(root, "include", header).exists()
    nvcc = nvcc_path()
    command = (str(nvcc), "-E", "-x", "cu") if nvcc else (cxx_path() or "c++", "-E", "-xc++")
    return not _compile_error(command, f"#include <{header}>")


def _compile_error(command: Sequence[str], source: str) -> str | None:
    variables = tuple(harness_variables(cuda=True).items())
    settings = MeasuringSettings.read()
    found = find_mechanism(settings, cuda=False)
    mechanism = None if isinstance(found, str) else found
    return _cached_compile_error(tuple(command), source, variables, mechanism, settings.readable)


@lru_cache(maxsize=32)
def _cached_compile_error(
    command: tuple[str, ...],
    source: str,
    variables: tuple[tuple[str, str], ...],
    mechanism: Mechanism | None,
    readable: str,
) -> str | None:
    """Compile as a worker would, so that a part which the sandbox lacks counts as lacking."""
    with scratch_folder() as folder:
        prefix = plain_prefix(mechanism, readable, folder, cuda=False) if mechanism else []
        (scratch := folder / "scratch").mkdir(exist_ok=True)
        (scratch / "trial").write_text(f"{source}\n")
        try:
            done = subprocess.run(
                [*prefix, *command, "trial"],
                cwd=scratch,
                env=dict(variables) | scratch_variables(scratch),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=_TRIAL_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return str(error)
    lines = diagnostics_in(done.stderr) or done.stderr.splitlines() or ["it failed"]
    return lines[0] if done.returncode else None
