"""Importing a function from a source pack: in its repository, or unpacked into scratch."""

import base64
import hashlib
import importlib
import json
import linecache
import os
import sys
from collections.abc import Sequence
from importlib import metadata
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source, module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from kledger_agent.harness.failures import Failure
from kledger_agent.harness.loading import PACKAGE_FOLDERS, note_user_file
from kledger_agent.protocol.messages import FilesRead, Source

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_harness_modules: set[str] = set()
"""The top-level names that were loaded before any user code, and that no tree may replace."""
_opened: set[str] = set()
"""The files that were opened in any tree whose pack has no files yet."""


class SourceTree:
    """A source pack's files, as an import finder that is asked before all others.

    If the source's path is a folder, they lie there. What runs is still the pack's text, whatever
    the files hold by now, and never cached bytecode.
    """

    def __init__(self, source: Source) -> None:
        path, content = source.path, source.content
        self.pack: dict[str, Any] = json.loads(content)
        binary = {name: base64.b64decode(text) for name, text in self.pack["binaryFiles"].items()}
        files = {name: text.encode() for name, text in self.pack["files"].items()} | binary
        self.root = Path(path) if os.path.isdir(path) else _unpacked(content, files)
        self._held = {str(self.root / name): source for name, source in files.items()}
        self._folders = [str(self.root / folder) for folder in self.pack["folders"]]
        self.imported: dict[str, bytes] = {}
        if not _harness_modules:
            _harness_modules.update(sys.stdlib_module_names, map(_top_of, sys.modules))
        if not files:
            sys.addaudithook(self._note_open)

    def load(self, private_name: str) -> ModuleType:
        """Import the pack's entry; under `private_name` if it is no package's module."""
        name, entry = self.pack["module"], self.pack.get("entry")
        if entry is None:
            _require_versions(self.pack.get("installed", {}))
            return importlib.import_module(name)
        self._take_over()
        sys.meta_path.insert(0, self)
        if name.startswith("."):
            package = ModuleSpec(private_name, None, is_package=True)
            package.submodule_search_locations = [str(self.root)]
            sys.modules[private_name] = module_from_spec(package)
            return importlib.import_module(name, private_name)
        if self.find_spec(_top_of(name), None):
            return importlib.import_module(name)
        path = str(self.root / entry)
        spec = spec_from_file_location(private_name, path, loader=_Loader(name, path, self))
        assert spec and spec.loader
        module = sys.modules[private_name] = module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        """Find a module among the tree's files, as `sys.meta_path` asks."""
        if _top_of(name) in _harness_modules:
            return None
        own = [folder for folder in (sys.path if path is None else path) if self._has(folder)]
        spec = PathFinder.find_spec(name, self._folders + own if path is None else own)
        if spec and not spec.origin:
            # As in Python, a bare folder hides no module.
            usual = PathFinder.find_spec(name, path)
            spec.submodule_search_locations = list(spec.submodule_search_locations or ())
            return None if usual and usual.origin else spec
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.origin, self)
        return spec

    def read(self, path: str) -> bytes:
        """The source of one of the tree's modules, which is noted as imported."""
        source = self._held[path] if path in self._held else Path(path).read_bytes()
        self.imported[path] = source
        note_user_file(path)
        return source

    def files_read(self) -> FilesRead:
        """The tree's files that this process has imported, and the others that it has opened."""
        loaded = (_file_of(module) for module in list(sys.modules.values()))
        imported = {*self.imported, *filter(self._has, loaded)}
        opened = set(filter(self._has, _opened)) - imported
        return FilesRead(self._relative(imported), self._relative(opened))

    def _relative(self, paths: set[str]) -> list[str]:
        return sorted(os.path.relpath(path, self.root) for path in paths if os.path.isfile(path))

    def strays(self) -> list[str]:
        """The modules that were imported from the tree's folder, though the pack lacks them."""
        loaded = filter(self._has, map(_file_of, list(sys.modules.values())))
        extensions = (path for path in loaded if path.endswith(tuple(EXTENSION_SUFFIXES)))
        strays = {*self.imported, *extensions} - self._held.keys()
        return sorted(os.path.relpath(path, self.root) for path in strays)

    def _has(self, path: str) -> bool:
        # Conda and pixi may put Python's own library inside a repository.
        if not f"{path}/".startswith(f"{self.root}/") or path.startswith(_STANDARD_LIBRARY):
            return False
        return not PACKAGE_FOLDERS.intersection(Path(path).relative_to(self.root).parts)

    def _note_open(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("open", "ctypes.dlopen") and isinstance(arguments[0], str | os.PathLike):
            path = os.path.abspath(arguments[0])
            if self._has(path):
                _opened.add(path)

    def _take_over(self) -> None:
        """Reload from this source tree the modules that were already imported from another.

        They are kept if they, and the files that they may open, have the same content here, since
        a second import may fail.
        """
        tops = {top for top in set(map(_top_of, sys.modules)) if self.find_spec(top, None)}
        loaded = {name: m for name, m in sys.modules.items() if _top_of(name) in tops}
        specs: dict[str, ModuleSpec] = {}
        for name in sorted(loaded):
            parent = specs.get(name.rpartition(".")[0])
            spec = self.find_spec(
                name, (parent.submodule_search_locations or []) if parent else None
            )
            file = _file_of(loaded[name])
            if file and not (spec and spec.origin and self._is_copy(file, spec.origin)):
                for stale in loaded:
                    del sys.modules[stale]
                return
            if spec:
                specs[name] = spec
        for name, spec in specs.items():
            if spec.submodule_search_locations:
                loaded[name].__path__ = spec.submodule_search_locations

    def _is_copy(self, file: str, own: str) -> bool:
        """Whether another tree has one of this tree's modules as `file`, with the same data."""
        if file == own:
            return True
        folder, own_folder = os.path.dirname(file), os.path.dirname(own)
        expected = {
            os.path.join(folder, os.path.relpath(path, own_folder)): content
            for path, content in self._held.items()
            if not path.endswith(".py")
        } | {file: Path(own).read_bytes()}
        return all(
            os.path.isfile(path) and Path(path).read_bytes() == content
            for path, content in expected.items()
        )


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, tree: SourceTree) -> None:
        super().__init__(name, path)
        self._tree = tree

    def get_code(self, fullname: str) -> CodeType:
        source, path = self._tree.read(self.path), self.path
        code = compile(source, path, "exec", dont_inherit=True)
        # Triton and TorchScript read a function's source back.
        linecache.cache[path] = (len(source), None, decode_source(source).splitlines(True), path)
        return code


def _unpacked(content: bytes, files: dict[str, bytes]) -> Path:
    """Write the files where an earlier process did, so that what it compiled stays up to date."""
    root = Path.cwd() / f"source-{hashlib.sha256(content).hexdigest()[:16]}"
    for name, source in files.items():
        path = root / name
        if not (path.is_file() and path.read_bytes() == source):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(source)
    return root


def _require_versions(installed: dict[str, str]) -> None:
    for name, wanted in installed.items():
        found = [one.version for one in metadata.distributions(name=name)]
        if found[:1] != [wanted]:
            here = f"has {found[0]}" if found else "lacks it"
            raise Failure(
                "unsupported", f"is from {name} {wanted}, and this host {here}. Install it."
            )


def _top_of(name: str) -> str:
    return name.partition(".")[0]


def _file_of(module: object) -> str:
    # Not by getattr, which would make a lazy module load.
    file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    return file if isinstance(file, str) else ""
