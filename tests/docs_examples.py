"""The fenced examples in the README and the docs."""

import re
import subprocess
import sysconfig

from tests.commands import environment
from tests.shared_data import ROOT


def blocks(page, language):
    """`page` is a path from the repository's root."""
    return re.findall(rf"^```{language}\n(.*?)^```$", (ROOT / page).read_text(), re.M | re.S)


def run_shell(script, cwd, env=None):
    """In one shell that stops at the first failure. Returns all that it printed."""
    given = environment(env)
    given["PATH"] = f"{sysconfig.get_path('scripts')}:{given['PATH']}"
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        cwd=cwd,
        env=given,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def run_shell_blocks(page, cwd, env=None):
    found = blocks(page, "sh")
    assert found, f"{page} has no shell example"
    return run_shell("".join(found), cwd, env)
