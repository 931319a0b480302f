"""Source packs: a function, its files and its calling convention, stored as one artifact.

One digest then identifies everything that a rerun executes, and one approval covers it.
"""

import base64
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import orjson
from pydantic import AfterValidator, Field

from kledger_domain.digests import Json
from kledger_domain.errors import invalid
from kledger_domain.manifests.fields import Opt, Strict, Text200, parse

FORMAT = "kernelledger.source/v1"


def _inside(path: str) -> str:
    if path != "." and (re.search(r"[\0\\]", path) or {"", ".", ".."} & set(path.split("/"))):
        raise ValueError(f"{path[:80]!r} is not a path inside the folder, such as lib/ops.py.")
    return path


InnerPath = Annotated[str, Field(max_length=500), AfterValidator(_inside)]


class Build(Strict):
    """The flags for torch's extension builder."""

    cflags: list[str]
    cuda_cflags: list[str]
    ld_flags: list[str]


class SourcePack(Strict):
    """A function and the files that it needs."""

    format: Literal["kernelledger.source/v1"]
    function: Text200
    module: Opt[Text200] = None
    """The name under which Python imports the entry file. C++ has none.

    A leading dot means a module inside the package that the pack's files form.
    """
    entry: Opt[InnerPath] = None
    """The file that defines the function; absent for an installed package."""
    installed: Opt[dict[Text200, Text200]] = None
    """The version of the distribution that provides the module."""
    folders: list[InnerPath] = Field(default_factory=list)
    """The folders that are put at the front of Python's import path."""
    files: dict[InnerPath, str] = Field(default_factory=dict)
    binary_files: dict[InnerPath, str] = Field(default_factory=dict)
    """The files that are not UTF-8, encoded in base64."""
    build: Opt[Build] = None
    needs_card: Opt[bool] = None
    """Whether the function's language runs only on a CUDA GPU."""
    fills_outputs: bool = False
    """Whether the function writes into output tensors that are passed after its inputs."""
    definition: Opt[dict[str, Any]] = None
    """The inputs and outputs of a dataset's reference. A sweep has `get_inputs` instead."""

    @classmethod
    def of(cls, fields: Json) -> "SourcePack":
        """Make a pack from its JSON fields, ignoring those that are None. Raises `Refusal`."""
        return parse(cls, {"format": FORMAT} | {k: v for k, v in fields.items() if v is not None})

    def with_files(self, contents: Mapping[str, bytes]) -> "SourcePack":
        """A copy of the pack with these files. Raises `Refusal` for a path that is not allowed."""
        text, binary = {}, {}
        for path, content in contents.items():
            try:
                text[path] = content.decode()
            except UnicodeDecodeError:
                binary[path] = base64.b64encode(content).decode()
        return parse(SourcePack, self.document() | {"files": text, "binaryFiles": binary})

    @property
    def content(self) -> bytes:
        """The pack serialised as JSON, with sorted keys so that equal packs have equal bytes."""
        return orjson.dumps(self.document(), option=orjson.OPT_SORT_KEYS)

    @property
    def name(self) -> str:
        """The function as a user names it, such as `mylib/ops.py:rms_norm`."""
        return f"{self.entry or self.module}:{self.function}"


def parse_pack(content: bytes) -> SourcePack:
    """Read a source pack. Raises `Refusal`."""
    try:
        return parse(SourcePack, orjson.loads(content))
    except orjson.JSONDecodeError:
        raise invalid(f"A function's source must be a pack in the format {FORMAT}.") from None


def readable(pack: SourcePack) -> str:
    """A pack's settings and files as plain text, for a maintainer to read before approving."""
    how = {k: v for k, v in pack.document().items() if k not in ("files", "binaryFiles")}
    parts = [f"# Called as: {orjson.dumps(how).decode()}"]
    parts += [f"# File: {path}\n{text.rstrip()}" for path, text in pack.files.items()]
    parts += [f"# File: {path}, in base64\n{text}" for path, text in pack.binary_files.items()]
    return "\n\n".join(parts)
