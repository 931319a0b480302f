"""Turning the build that torch has prepared into a recipe, which is the same in every process."""

import hashlib
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from kledger_agent.protocol.builds import OUTPUT, SOURCES, Recipe
from kledger_agent.protocol.wire import json_frame

_MOST_BYTES = 2**25
_SOURCE = re.compile(r"^(build .*: (?:cuda_)?compile )(.+)$", re.MULTILINE)
_HEADER_FOLDER = re.compile(r"""(?<!\S)-I *('[^'\n]*'|"[^"\n]*"|\S+)""")
_INCLUDE = re.compile(rb'(?:#\s*include\w*|__has_include\s*\()\s*[<"]([^>"\n]+)')
_NAME = "TORCH_EXTENSION_NAME"
_MODULE = re.compile(rb"PYBIND11_MODULE\s*\(\s*TORCH_EXTENSION_NAME\b")
_TOOLCHAIN_VARIABLE = re.compile(r"(CUDA|CUDNN|CUTLASS|THUNDERKITTENS)_\w+|CPATH|\w+_INCLUDE_PATH")
_INSTALLED = re.compile(r"/(site|dist)-packages/|^/usr/local/cuda")


class Unportable(Exception):
    """A build may give something else in another process."""


class Extension:
    """The build in a folder, by its `build.ninja`. `variables` are those of the host."""

    def __init__(self, folder: str, variables: Mapping[str, str]) -> None:
        self._folder, self._installed = os.path.abspath(folder), _installed_folders(variables)
        ninja = Path(folder, "build.ninja").read_text()
        target = re.search(r"^default (\w+)\.so$", ninja, re.MULTILINE | re.ASCII)
        compiler = re.search(r"^cxx = (.+)", ninja, re.MULTILINE)
        # Those signs make the shell read a variable or run a command.
        if not (target and compiler) or "$$" in ninja or "`" in ninja:
            raise Unportable
        self.name, self._compiler = target[1], shlex.split(compiler[1])
        sources = [path.replace("$ ", " ") for _, path in _SOURCE.findall(ninja)]
        searched = [self._absolute(word) for word in _HEADER_FOLDER.findall(ninja)]
        files, self._roots = self._own_files(sources, list(filter(self._is_own, searched)))

        ninja = _SOURCE.sub(self._moved_source, ninja)
        ninja = _HEADER_FOLDER.sub(self._moved_folder, ninja)
        ninja = re.sub(rf"(?m)^(build|default) {self.name}\.so\b", rf"\1 {OUTPUT}", ninja)
        # So that the system's headers are listed too, and a change in one is noticed.
        ninja = ninja.replace("$cxx -MMD ", "$cxx -MD ")
        files = {self._moved(path): content for path, content in files.items()}
        # A name that only names the module is left out: it may be random, or differ between
        # candidates. The library then takes its name from its content.
        self._modules = sum(len(_MODULE.findall(content)) for content in files.values())
        uses = sum(content.count(_NAME.encode()) for content in files.values())
        if uses == self._modules and all(map(self._is_own, sources)):
            ninja = ninja.replace(f"-D{_NAME}={self.name} ", f"-D{_NAME}= ")
        self.digest = hashlib.sha256(json_frame(Recipe(ninja, files))).hexdigest()[:32]
        self._built_as = f"kledger_{self.digest}"
        self.recipe = Recipe(ninja.replace(f"-D{_NAME}= ", f"-D{_NAME}={self._built_as} "), files)

    def in_own_words(self, printed: str) -> str:
        """A compiler's messages, with the paths and the name that the user's code gave."""
        for number, root in enumerate(self._roots):
            printed = printed.replace(f"{SOURCES}/{number}/", os.path.join(root, ""))
        return printed.replace(self._built_as, self.name)

    def install(self, library: bytes) -> None:
        """Put the library where torch will load it."""
        if not self._modules and self._built_as.encode() in library:
            # An installed header has used the name.
            raise Unportable
        place = Path(self._folder, f"{self.name}.so")
        # A new file each time, since a process may have loaded the old one.
        place.unlink(missing_ok=True)
        if f"PyInit_{self._built_as}".encode() not in library:
            place.write_bytes(library)
            return
        real = Path(self._folder, self.digest, place.name)
        real.parent.mkdir(exist_ok=True)
        real.unlink(missing_ok=True)
        real.write_bytes(library)
        entry = f"PyInit_{self._built_as}"
        stub = f"void *{entry}(void); void *PyInit_{self.name}(void) {{ return {entry}(); }}"
        flags = ["-shared", "-fPIC", "-nostdlib", "-o", str(place), "-xc", "-", "-xnone", str(real)]
        subprocess.run(
            [*self._compiler, *flags], input=stub.encode(), capture_output=True, check=True
        )

    def _own_files(
        self, sources: Sequence[str], searched: Sequence[str]
    ) -> tuple[dict[str, bytes], list[str]]:
        """The sources with all that they may include, and the outermost folders that hold them."""
        files: dict[str, bytes] = {}
        folders, pending, total = list(searched), list(filter(self._is_own, sources)), 0
        for found in pending:
            if (path := os.path.normpath(found)) in files:
                continue
            if (total := total + os.path.getsize(found)) > _MOST_BYTES or not path.isprintable():
                raise Unportable
            files[path] = Path(found).read_bytes()
            folders.append(os.path.dirname(path))
            for name in map(os.fsdecode, _INCLUDE.findall(files[path])):
                for folder in (os.path.dirname(found), *searched):
                    header = os.path.join(folder, name)
                    if os.path.isfile(header) and self._is_own(header):
                        if os.path.isabs(name):
                            raise Unportable
                        pending.append(header)
                        folders.append(
                            os.path.commonpath([*map(os.path.normpath, (folder, header))])
                        )
        distinct = dict.fromkeys(map(Path, folders))
        return files, [str(one) for one in distinct if distinct.keys().isdisjoint(one.parents)]

    def _is_own(self, path: str) -> bool:
        """A wrong guess costs only time: the build then fails for want of a file, and runs here."""
        return not (_INSTALLED.search(path) or f"{path}/".startswith(self._installed))

    def _absolute(self, word: str) -> str:
        return os.path.normpath(os.path.join(self._folder, "".join(shlex.split(word))))

    def _moved(self, path: str) -> str:
        number, root = next(
            (n, r) for n, r in enumerate(self._roots) if Path(path).is_relative_to(r)
        )
        return os.path.normpath(f"{SOURCES}/{number}/{os.path.relpath(path, root)}")

    def _moved_source(self, line: re.Match[str]) -> str:
        path = line[2].replace("$ ", " ")
        return line[1] + self._moved(path).replace(" ", "$ ") if self._is_own(path) else line[0]

    def _moved_folder(self, flag: re.Match[str]) -> str:
        path = self._absolute(flag[1])
        return f"-I{shlex.quote(self._moved(path))}" if self._is_own(path) else flag[0]


def _installed_folders(variables: Mapping[str, str]) -> tuple[str, ...]:
    prefixes = ("/usr", "/usr/local", sys.prefix, sys.base_prefix)
    folders = [f"{prefix}/{name}" for prefix in prefixes for name in ("include", "lib", "lib64")]
    for name in filter(_TOOLCHAIN_VARIABLE.fullmatch, variables):
        folders += filter(os.path.isabs, variables[name].split(os.pathsep))
    return tuple(os.path.join(folder, "") for folder in folders)
