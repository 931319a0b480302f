"""The environment variables that a worker gets. No secret is among them."""

import os
import re
import shutil
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

import kledger_agent

_PASSED = re.compile(
    r"PATH|LANG|LC_\w+|TZ|CC|CXX|C(XX|PP)?FLAGS|LDFLAGS|CPATH|(C|CPLUS)_INCLUDE_PATH|MAX_JOBS"
    r"|((DY)?LD_)?LIBRARY_PATH|SDKROOT|CONDA_PREFIX|PYTHONHOME|PYTHONPYCACHEPREFIX"
    r"|(CUTLASS|CUTE_DSL|THUNDERKITTENS|TILELANG)_\w+|CUDAHOSTCXX"
    r"|(CUDA|CUDNN|CUBLAS|NVCC|TORCH|TORCHINDUCTOR|PYTORCH|TRITON|OMP|GOMP|KMP|MKL|OPENBLAS)_\w+"
)
# Those that name the toolchain's folders or programs, in lists or among compiler flags.
_FOLDER_LISTS = re.compile(
    r"((LD_)?LIBRARY_|(C|CPLUS)_INCLUDE_|C)PATH"
    r"|(CUDA|CUDNN|CUTLASS|THUNDERKITTENS)_(\w+_)?(HOME|ROOT|DIR|PATH)"
)
_COMMAND_WORDS = re.compile(r"CC|CXX|CUDAHOSTCXX|\w*FLAGS|NVCC_CCBIN|PYTORCH_NVCC|TRITON_\w+_PATH")
# An address may hold a password too, and is of no use without a network.
_SECRET = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|KEY")
# These would make the recorded conditions untrue.
_OVERRIDES = ("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "CUDA_LAUNCH_BLOCKING", "TORCH_COMPILE_DISABLE")

# glibc's per-thread cache holds on to the scraps beside an aligned block, so that a freed tensor's
# place does not fit the next. A candidate's heap then grows, and half its calls meet page faults.
_STEADY_HEAP = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}

PACKAGE_ROOT = Path(kledger_agent.__file__).resolve().parent.parent


def harness_variables(cuda: bool) -> dict[str, str]:
    """What the harness starts with: the variables that toolchains and libraries read."""
    variables = {
        name: value
        for name, value in os.environ.items()
        if _PASSED.fullmatch(name) and name not in _OVERRIDES
        if not _SECRET.search(name) and "://" not in value
    }
    for name in filter(_FOLDER_LISTS.fullmatch, variables):
        # A worker starts in another folder. An empty entry would mean that one.
        folders = filter(None, variables[name].split(os.pathsep))
        variables[name] = os.pathsep.join(map(os.path.abspath, folders))
    imports = [os.path.abspath(p) for p in os.environ.get("PYTHONPATH", "").split(os.pathsep) if p]
    if Path(sysconfig.get_path("purelib")).resolve() != PACKAGE_ROOT:
        imports.append(str(PACKAGE_ROOT))
    # An extension's build looks for ninja on the path, also where the environment is not active.
    programs = [variables.get("PATH", os.defpath), os.path.dirname(sys.executable)]
    own = {
        "PATH": os.pathsep.join(programs),
        "PYTHONPATH": os.pathsep.join(imports),
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONUNBUFFERED": "1",
        "USER": "kledger",
    }
    return variables | own | ({} if cuda else _STEADY_HEAP)


def nvcc_path() -> Path | None:
    """The nvcc that torch would use, if it is installed."""
    variables = harness_variables(cuda=True)
    if home := variables.get("CUDA_HOME") or variables.get("CUDA_PATH"):
        found = shutil.which("nvcc", path=os.path.join(home, "bin"))
    else:
        found = shutil.which("nvcc", path=f"{variables['PATH']}:/usr/local/cuda/bin")
    return Path(found) if found else None


def toolchain_paths() -> Iterator[Path]:
    """The folders and programs that the variables name for building and loading code."""
    for name, value in harness_variables(cuda=True).items():
        if _FOLDER_LISTS.fullmatch(name):
            yield from (Path(part) for part in value.split(os.pathsep) if os.path.isabs(part))
        elif _COMMAND_WORDS.fullmatch(name):
            yield from map(Path, re.findall(r"(?:^|[\s=,]|-[IL]|-isystem)(/[^\s,:\"']+)", value))


def build_cache_folder() -> Path:
    """Where compiled extensions are kept. No worker is told, or may read it."""
    named = os.environ.get("XDG_CACHE_HOME", "")
    caches = named if os.path.isabs(named) else os.path.expanduser("~/.cache")
    return Path(os.path.realpath(os.path.join(caches, "kledger", "builds")))


def scratch_variables(scratch: Path) -> dict[str, str]:
    """What each worker gets besides, so that its home and caches are in `scratch`."""
    return {
        "HOME": str(scratch),
        "TMPDIR": str(scratch),
        "CUDA_CACHE_PATH": str(scratch / "cuda"),
        "TORCH_EXTENSIONS_DIR": str(scratch / "extensions"),
        "TORCHINDUCTOR_CACHE_DIR": str(scratch / "inductor"),
        "TRITON_CACHE_DIR": str(scratch / "triton"),
    }


def gpu_variables(architecture: str, *, visible: bool) -> dict[str, str]:
    """The variables that make an extension build the same, whether the GPU is visible or not."""
    variables = {} if visible else {"CUDA_VISIBLE_DEVICES": ""}
    if "TORCH_CUDA_ARCH_LIST" not in os.environ and re.fullmatch(r"sm_\d{2,}", architecture):
        variables["TORCH_CUDA_ARCH_LIST"] = f"{architecture[3:-1]}.{architecture[-1]}+PTX"
    return variables
