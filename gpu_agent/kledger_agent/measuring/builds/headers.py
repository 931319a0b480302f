"""Precompiling `torch/extension.h`, which is most of what a C++ extension's compiler reads.

gcc itself refuses a precompiled header that does not fit a source, and reads the real one.
"""

import re
from pathlib import Path

from kledger_agent.protocol.builds import OUTPUT, SOURCES, Recipe

LEAST_CACHE_BYTES = 2 * 10**9
"""A header takes most of a gigabyte, and would crowd the libraries out of a smaller cache."""

_HEADER = "torch/extension.h"
_FOLDER = "kledger-precompiled"
_INCLUDE = re.compile(rb'#[ \t]*include[ \t]*[<"]([^>"\n]{1,200})')
_COMPILED_BY_CXX = (".c", ".cc", ".cpp", ".cxx")
_OF_ONE_EXTENSION = ("-DTORCH_EXTENSION_NAME=", f"-I{SOURCES}/")
_NINJA = f"""{{compiler}}
{{flags}}
rule compile
  command = $cxx -MD -MF $out.d $cflags -x c++-header -c $in -o $out
  depfile = $out.d
  deps = gcc
build {OUTPUT}: compile header.h
"""


def header_for(recipe: Recipe) -> Recipe | None:
    """The recipe of the header under a build's own flags, if a source begins by including it."""
    sources = (text for name, text in recipe.files.items() if name.endswith(_COMPILED_BY_CXX))
    firsts = (found[1] for found in map(_INCLUDE.search, sources) if found)
    compiler, flags = (re.search(rf"(?m)^{name} = .*", recipe.ninja) for name in ("cxx", "cflags"))
    if not (compiler and flags and _HEADER.encode() in firsts) or "clang" in compiler[0]:
        return None
    shared = " ".join(
        flag for flag in flags[0].split(" ") if not flag.startswith(_OF_ONE_EXTENSION)
    )
    ninja = _NINJA.format(compiler=compiler[0], flags=shared)
    return Recipe(ninja, {"header.h": f"#include <{_HEADER}>\n".encode()})


def using(recipe: Recipe, header: Path) -> tuple[Recipe, dict[str, str]]:
    """The recipe changed to find a precompiled header, and the links that it then needs."""
    ninja = recipe.ninja.replace("\ncflags = ", f"\ncflags = -fpch-deps -isystem {_FOLDER} ", 1)
    # A second #include looks for the header's text beside the precompiled one.
    files = recipe.files | {f"{_FOLDER}/{_HEADER}": f"#include_next <{_HEADER}>\n".encode()}
    return Recipe(ninja, files), {f"{_FOLDER}/{_HEADER}.gch": str(header)}
