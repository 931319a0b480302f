"""Carrying out a recipe, in a worker that does nothing else."""

import os
import re
import subprocess
from pathlib import Path

from kledger_agent.protocol.builds import Compiled, Recipe

_MOST_PRINTED_BYTES = 2**22
_ABSOLUTE_PATH = re.compile(r"(?<!\S)/(?:\\ |\S)+")


def run_recipe(recipe: Recipe, links: dict[str, str]) -> Compiled:
    """Build in the working folder, with symbolic `links` beside the recipe's files."""
    for name in (*recipe.files, *links):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
    for name, content in recipe.files.items():
        Path(name).write_bytes(content)
    for name, target in links.items():
        os.symlink(target, name)
    Path("build.ninja").write_text(recipe.ninja)
    # It steadies a kernel's times, and only slows a compiler.
    os.environ.pop("GLIBC_TUNABLES", None)
    jobs = os.environ.get("MAX_JOBS", "")
    command = ["ninja", "-v", "-d", "keepdepfile", *["-j", jobs] * jobs.isdigit()]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    printed = done.stdout[:_MOST_PRINTED_BYTES].decode(errors="replace")
    listed = " ".join(file.read_text(errors="replace") for file in Path().glob("*.d"))
    inputs = {re.sub(r"\\(?=[ #])", "", path) for path in _ABSOLUTE_PATH.findall(listed)}
    return Compiled(not done.returncode, printed if done.returncode else "", sorted(inputs))
