"""Building an extension: the one thing that a child asks of the parent."""

import re
from dataclasses import dataclass
from typing import Annotated

from annotated_types import MaxLen

SOURCES = "kledger-sources"
"""The folder of a recipe's files. No path in a recipe depends on where the child had them."""
OUTPUT = "output"
"""The file that a recipe makes."""
MOST_LIBRARY_BYTES = 2**26
COMPILER_VARIABLES = re.compile(
    r"CPATH|(C|CPLUS)_INCLUDE_PATH|(LD_)?LIBRARY_PATH|LD_RUN_PATH|COMPILER_PATH|(GCC|NVCC)_\w+"
)
"""The environment variables that change what a compiler's command does."""


@dataclass(frozen=True)
class Recipe:
    """A ninja file, and all that it reads apart from the host's toolchain and libraries."""

    ninja: str
    files: dict[str, bytes]


@dataclass(frozen=True)
class Compiled:
    """How a recipe's commands ended, and which of the host's files they read."""

    succeeded: bool
    printed: str
    inputs: Annotated[list[str], MaxLen(100_000)]


@dataclass(frozen=True)
class Built:
    """The parent's answer to a recipe: the library, or None and the compiler's messages."""

    library: bytes | None
    printed: str = ""
