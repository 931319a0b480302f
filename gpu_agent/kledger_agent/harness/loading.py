"""Running a user's file as a module that can import its neighbours.

A neighbour may share its name with the standard library or an installed package. The user's code
then gets the neighbour, and torch, which imports much only when it needs it, still gets its own.
"""

import builtins
import linecache
import os
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import decode_source, find_spec, module_from_spec
from types import ModuleType

from kledger_agent.protocol.messages import Source

PACKAGE_FOLDERS = frozenset(("site-packages", "dist-packages"))
"""The names of the folders into which packages are installed."""

_plain_import = builtins.__import__
_folder_of: dict[str, str] = {}
"""For each top-level module of the user's, the folder whose files it may import."""
_user_files: set[str] = set()
_neighbours: dict[str, set[str]] = {}


def load_module(name: str, file: Source) -> ModuleType:
    """Run the bytes that the parent hashed as the module `name`, whatever the file holds by now."""
    path, source = file.path, file.content
    folder = os.path.dirname(path)
    _folder_of[name] = folder
    _user_files.add(path)
    sys.path.append(folder)
    builtins.__import__ = _import
    lines = _text_of(source, path).splitlines(True)
    code = compile(source, path, "exec", dont_inherit=True)
    # Triton and TorchScript read a function's source back.
    linecache.cache[path] = (len(source), None, lines, path)
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = path
    exec(code, vars(module))
    return module


def neighbours_of(name: str) -> list[str]:
    """The files and packages beside it that a loaded module has imported so far."""
    return sorted(_neighbours.get(name, ()))


def note_user_file(path: str) -> None:
    """Count a file as the user's, so that an error names its line."""
    _user_files.add(path)


def is_user_file(path: str) -> bool:
    """Whether the file is a loaded module of the user's, or a neighbour that one imported."""
    return path in _user_files


def _text_of(source: bytes, path: str) -> str:
    """Decode a file as Python does, whose own errors would not say that the encoding is wrong."""
    try:
        return decode_source(source)
    except (SyntaxError, UnicodeDecodeError):
        try:
            source.decode()
        except UnicodeDecodeError as error:
            place = (path, source.count(b"\n", 0, error.start) + 1, None, None)
            raise SyntaxError("the text is not UTF-8. Save it as UTF-8", place) from None
        raise


def _import(
    name: str,
    globals: Mapping[str, object] | None = None,
    locals: Mapping[str, object] | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> ModuleType:
    importer = str((globals or {}).get("__name__")).partition(".")[0]
    folder = None if level else _folder_of.get(importer)
    top = name.partition(".")[0]
    beside = PathFinder.find_spec(top, [folder]) if folder else None
    if folder is None or beside is None:
        return _plain_import(name, globals, locals, fromlist, level)
    usual = _usual_origin(top)
    taken = _folder_of.get(top, folder) != folder
    if usual in ("built-in", "frozen") or (usual and not beside.origin and not taken):
        # As in Python: nothing hides the interpreter's own modules, and a bare folder hides none.
        return _plain_import(name, globals, locals, fromlist, level)
    _neighbours.setdefault(importer, set()).add(top)
    if beside.origin:
        _user_files.add(beside.origin)
    if usual == beside.origin and not taken:
        _folder_of[top] = folder
        return _plain_import(name, globals, locals, fromlist, level)
    package = _package_for(folder)
    module = _plain_import(f"{package}.{name}", globals, locals, fromlist, 0)
    return module if fromlist else sys.modules[f"{package}.{top}"]


def _usual_origin(name: str) -> str | None:
    try:
        spec = find_spec(name)
    except ValueError:
        return "a loaded module without a file"
    return spec.origin if spec else None


def _package_for(folder: str) -> str:
    name = f"kledger_neighbours_{sys.path.index(folder)}"
    if name not in sys.modules:
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [folder]
        sys.modules[name] = module_from_spec(spec)
        _folder_of[name] = folder
    return name
