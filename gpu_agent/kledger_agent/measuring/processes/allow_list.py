"""All that confined code may read: the system, Python, the toolchain, and what its job needs."""

import glob
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

from cachetools.func import ttl_cache

from kledger_agent.harness.loading import PACKAGE_FOLDERS
from kledger_agent.measuring.errors import HostError
from kledger_agent.measuring.processes.project_files import INSTALLED, ProjectFolder
from kledger_agent.measuring.processes.variables import (
    build_cache_folder,
    harness_variables,
    nvcc_path,
    toolchain_paths,
)

# Not all of /usr or /etc: projects lie in /usr/src and /usr/share, and passwords in /etc.
_SYSTEM = """
    /bin /sbin /lib /lib32 /lib64 /usr/sbin /nix/store /gnu/store /run/nvidia/driver/usr/lib*
    /run/opengl-driver /usr/share/zoneinfo /usr/share/nvidia /usr/share/cmake*
    /etc/alternatives /etc/ld.so.cache /etc/localtime /etc/os-release /etc/passwd /etc/group
    /etc/machine-id /etc/nsswitch.conf /etc/python3* /etc/nvcc.profile
    /sys/bus /sys/class /sys/dev /sys/devices /sys/module /sys/fs/cgroup /sys/kernel/mm
"""
_SYSTEM_PREFIXES = "/usr /usr/local /usr/local/cuda* /usr/local/nvidia"
_TOOLS = "cc c++ gcc g++ clang clang++ as ld ninja ccache nvcc ptxas cuobjdump compute-sanitizer"
_COMPILER_MARKS = ("nvvm", "lib/gcc", "lib64/gcc", "libexec/gcc", "lib/clang")
# The harness runs on these, and their builds write files of every kind.
_WHOLE_PACKAGES = ("kledger", "kledger_agent", "kledger_domain", "torch", "triton")
_ASK_PYTHON = """
import importlib.metadata, importlib.util, glob, json, os, sys
packages = []
for one in importlib.metadata.distributions():
    if '"editable"' in (one.read_text("direct_url.json") or ""):
        for name in (one.read_text("top_level.txt") or one.name.replace("-", "_")).split():
            if name.isidentifier() and (spec := importlib.util.find_spec(name)):
                packages += spec.submodule_search_locations or [spec.origin]
libraries = {line.split(None, 5)[-1].strip() for line in open("/proc/self/maps") if ".so" in line}
# Some installers only link a package, or each of its files, into site-packages.
for entry in (one for root in sys.path if "-packages" in root for one in glob.glob(f"{root}/*")):
    if os.path.islink(entry):
        libraries.add(entry)
    elif os.path.islink(first := f"{entry}/__init__.py"):
        libraries.add(os.path.dirname(os.path.realpath(first)))
print("\\n" + json.dumps([sys.path, list(filter(None, packages)), list(libraries)]))
"""


@dataclass(frozen=True)
class AllowList:
    """What a sandbox holds. No path has a symbolic link in it, or lies under another."""

    paths: Collection[str]
    """Files, and folders with all that is in them."""
    links: dict[str, str]
    """The symbolic links on the way to those, with their targets."""
    folders: Sequence[str]
    """The folders of which only some entries are allowed, and that imports must list."""

    def allows(self, path: Path) -> bool:
        """Whether a file can be read."""
        return _is_under(os.path.realpath(path), self.paths)


def allow_list(
    needed: Iterable[str] = (), folders: Iterable[str] = (), hidden: Iterable[Path] = ()
) -> AllowList:
    """What every job may read, and the paths `needed` from some `folders`, less the `hidden`."""
    links: dict[str, str] = {}

    @cache
    def real(path: str) -> str:
        parent, name = os.path.split(path.rstrip("/"))
        step = os.path.normpath(os.path.join(real(parent), name)) if name else "/"
        if not os.path.islink(step):
            return step
        links[step] = os.readlink(step)
        return real(os.path.join(os.path.dirname(step), links[step]))

    def resolved(paths: Iterable[str]) -> set[str]:
        return {real(path) for path in paths if os.path.isabs(path) and os.path.exists(path)}

    roots, packages, libraries = _python(variables := tuple(harness_variables(cuda=True).items()))
    installed = resolved([*_installed(variables), *libraries])
    installed |= resolved(root for root in roots if _holds_installed_packages(root))
    wanted, partly = resolved(needed), resolved(folders)
    for folder in resolved([*roots, *packages]):
        if not _is_under(folder, installed):
            whole, some = _importable(folder, is_package=folder in resolved(packages))
            installed |= resolved(whole)
            wanted |= resolved(some)
            partly.add(folder)
    for path in resolved(map(str, toolchain_paths())):
        if not _is_under(path, installed):
            wanted |= resolved(ProjectFolder(path).toolchain() if os.path.isdir(path) else [path])
            partly.add(path)
    private = {os.path.realpath(path) for path in (*hidden, build_cache_folder())}
    # Python stays, even in a hidden folder: nothing could run without it.
    wanted = {path for path in wanted if not _is_under(path, private)}
    partly = {folder for folder in partly if not _is_under(folder, private)}
    paths = set(_without(private, _outermost(installed | wanted)))
    return AllowList(
        paths,
        {link: to for link, to in links.items() if not _is_under(link, paths)},
        sorted(f for f in _outermost(partly) if os.path.isdir(f) and not _is_under(f, paths)),
    )


def gpu_devices() -> list[str]:
    """The device nodes through which CUDA reaches a GPU."""
    return [*glob.glob("/dev/nvidia*"), *glob.glob("/dev/dxg")]


@ttl_cache(maxsize=8, ttl=10)
def _installed(variables: tuple[tuple[str, str], ...]) -> list[str]:
    """The system's files and the toolchain. Finding them takes a twentieth of a small check.

    `variables`, which decide them, are the cache's key.
    """
    return [*_system(), *tools()]


def _system() -> Iterator[str]:
    yield from _matching(_SYSTEM)
    for prefix in (*_matching(_SYSTEM_PREFIXES), sys.prefix, sys.base_prefix):
        yield from _installation(prefix)
    yield from (sys.executable, os.path.join(sys.prefix, "pyvenv.cfg"))
    for file in _matching("/etc/ld.so.conf /etc/ld.so.conf.d/*.conf"):
        with suppress(OSError):
            for folder in re.findall(r"^/\S+", Path(file).read_text(errors="replace"), re.M):
                is_usual = any(map(INSTALLED.fullmatch, Path(folder).parts))
                yield from [folder] if is_usual else ProjectFolder(folder).toolchain()


def _matching(patterns: str) -> list[str]:
    return [path for pattern in patterns.split() for path in glob.glob(pattern)]


def _installation(prefix: str) -> Iterator[str]:
    with suppress(OSError):
        yield from (os.path.join(prefix, n) for n in os.listdir(prefix) if INSTALLED.fullmatch(n))


def tools() -> Iterator[str]:
    """The programs that a build runs, those that they wrap, and each compiler's installation."""
    variables = harness_variables(cuda=True)
    named = " ".join(variables.get(name, "") for name in ("CC", "CXX", "CUDAHOSTCXX", "NVCC_CCBIN"))
    # A version manager's shims would need all of its folder. The programs behind them serve.
    folders = [f for f in variables["PATH"].split(os.pathsep) if not f.endswith("/shims")]
    pending = [os.path.join(f, name) for name in f"{_TOOLS} {named}".split() for f in folders]
    pending.append(str(nvcc_path()))
    seen = set()
    for tool in pending:
        if tool in seen or not shutil.which(tool):
            continue
        seen.add(tool)
        yield tool
        prefix = Path(os.path.realpath(tool)).parent.parent
        if any(os.path.isdir(prefix / mark) for mark in _COMPILER_MARKS):
            yield from _installation(str(prefix))
        with suppress(OSError), open(tool, "rb") as file:
            if (start := file.read(4096)).startswith(b"#!"):
                pending += re.findall(r"(?<![\w}])/[\w./+-]+", os.fsdecode(start))


@lru_cache(maxsize=8)
def _python(variables: tuple[tuple[str, str], ...]) -> list[list[str]]:
    """A worker's import path, the packages that are installed as editable, and other libraries."""
    done = subprocess.run(
        [sys.executable, "-P", "-c", _ASK_PYTHON],
        env=dict(variables),
        cwd="/",
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if done.returncode:
        why = done.stderr.decode(errors="replace")[-400:]
        raise HostError("runtime_error", f"Python could not be started. {why}")
    return list(json.loads(done.stdout.splitlines()[-1]))


def _holds_installed_packages(root: str) -> bool:
    return os.path.basename(root) in PACKAGE_FOLDERS or os.path.isfile(root)


def _importable(folder: str, *, is_package: bool) -> tuple[list[str], list[str]]:
    """Of a project on Python's path, the harness's packages, and what else may be imported."""
    if os.path.isfile(folder) or (is_package and os.path.basename(folder) in _WHOLE_PACKAGES):
        return [folder], []
    whole = [os.path.join(folder, name) for name in _WHOLE_PACKAGES]
    whole = [package for package in whole if os.path.isfile(f"{package}/__init__.py")]
    with suppress(OSError):
        if len(os.listdir(folder)) == len(whole):
            return whole, []
    return whole, ProjectFolder(folder).importable(is_package=is_package)


def _is_under(path: str, others: Collection[str]) -> bool:
    while path not in others and path != "/":
        path = os.path.dirname(path)
    return path in others


def _outermost(paths: Collection[str]) -> list[str]:
    return [path for path in paths if path == "/" or not _is_under(os.path.dirname(path), paths)]


def _without(hidden: Collection[str], paths: Iterable[str]) -> Iterator[str]:
    """Take out hidden paths, each with its companions, such as a `-wal`, present or yet to come."""
    companions = tuple(f"{path}{end}" for path in hidden if not os.path.isdir(path) for end in "-.")
    for path in paths:
        if path in hidden or path.startswith(companions):
            continue
        if any(one.startswith(f"{path.rstrip('/')}/") for one in hidden):
            with suppress(OSError), os.scandir(path) as entries:
                yield from _without(hidden, [entry.path for entry in entries])
        else:
            yield path
