"""Running as much of a candidate as builds its extensions, in a process that has no GPU."""

import os
import re
from contextlib import suppress
from pathlib import Path
from types import ModuleType

import torch

from kledger_agent.harness.builds.delegating import ANSWERS
from kledger_agent.harness.loading import load_module
from kledger_agent.harness.sources.extensions import build_extension
from kledger_agent.harness.sources.source_trees import SourceTree
from kledger_agent.protocol.messages import Source


def pretend_to_have(architecture: str | None) -> None:
    """Answer as the job's GPU will, since code chooses its sources and flags by that."""
    if found := re.fullmatch(r"sm_(\d+)(\d)", architecture or ""):
        capability = int(found[1]), int(found[2])
        vars(torch.cuda).update(
            is_available=lambda: True,
            device_count=lambda: 1,
            current_device=lambda: 0,
            get_device_capability=lambda device=None: capability,
        )


def load_reference(reference: Source) -> ModuleType | None:
    """The problem's module, if it loads without a GPU."""
    with suppress(Exception):
        return load_module("kledger_reference", reference)
    return None


def build_module(source: Source, problem: ModuleType | None) -> None:
    """Import a candidate's file, construct its model and call it, until one of those builds.

    The tensors have shapes but no values, so they take no memory and tell it nothing.
    """
    before = _builds()
    module = load_module("kledger_candidate", source)
    if not problem or _builds() != before:
        return
    try:
        arguments = problem.get_init_inputs()
        with torch.device("meta"):
            model = (getattr(module, "ModelNew", None) or module.Model)(*arguments)
    except Exception as error:
        # Any other failure may be due to the missing values.
        if str(error).startswith("Error building extension"):
            raise
        return
    # It may choose another kernel for these inputs than for the real ones, so no failure counts.
    with suppress(Exception), torch.device("meta"):
        if _builds() == before:
            model(*problem.get_inputs())


def build_pack(source: Source, on_gpu: bool) -> None:
    """Compile or import a function's source pack."""
    tree = SourceTree(source)
    if on_gpu or not tree.pack.get("needsCard"):
        build_extension(tree) if "build" in tree.pack else tree.load("kledger_candidate")


def _builds() -> set[Path]:
    return set(Path(os.environ["HOME"]).glob(f"{ANSWERS}/*"))
