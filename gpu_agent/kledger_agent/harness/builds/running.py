"""Carrying out a recipe, in a worker that does nothing else."""

import os
import re
import subprocess
from pathlib import Path

from kledger_agent.protocol.builds import Compiled, Recipe

_MOST_PRINTED_BYTES = 2**22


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
    done = _ninja("-v", *["-j", jobs] * jobs.isdigit())
    printed = done.stdout[:_MOST_PRINTED_BYTES].decode(errors="replace")
    listed = _ninja("-t", "deps").stdout.decode(errors="replace").splitlines()
    inputs = {line[4:] for line in listed if line.startswith("    /")}
    # ninja leaves the list of a command that failed where the compiler wrote it.
    for left in Path().glob("*.d"):
        words = re.findall(r"(?<!\S)/(?:\\ |\S)+", left.read_text(errors="replace"))
        inputs.update(word.replace("\\ ", " ") for word in words)
    return Compiled(not done.returncode, printed if done.returncode else "", sorted(inputs))


def _ninja(*arguments: str) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(["ninja", *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
