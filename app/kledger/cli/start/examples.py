"""`kledger examples`: the files that the manual's commands use."""

import shutil
from pathlib import Path
from typing import Annotated

import typer

from kledger.cli.output import say


def examples(
    folder: Annotated[Path, typer.Argument(help="Where to put them.")] = Path("examples"),
) -> None:
    """Write the manual's example files. A file that is there already is kept."""
    from importlib.metadata import distribution

    def copy_new(source: str, target: str) -> None:
        if not Path(target).exists():
            shutil.copyfile(source, target)

    packed = str(distribution("kernelledger").locate_file("kledger_examples"))
    no_bytecode = shutil.ignore_patterns("__pycache__")
    shutil.copytree(packed, folder, ignore=no_bytecode, copy_function=copy_new, dirs_exist_ok=True)
    say(f"The examples are in {folder}.")
