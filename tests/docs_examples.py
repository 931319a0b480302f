"""The fenced examples in the README and the docs."""

import os
import re
import signal
import subprocess
import sysconfig
from contextlib import suppress

from tests.commands import environment
from tests.shared_data import ROOT


def blocks(page, language):
    """`page` is a path from the repository's root."""
    return re.findall(rf"^```{language}\n(.*?)^```$", (ROOT / page).read_text(), re.M | re.S)


def run_shell(script, cwd, env=None):
    """In one shell that stops at the first failure. Returns all that it printed."""
    given = environment(env)
    given["PATH"] = f"{sysconfig.get_path('scripts')}:{given['PATH']}"
    shell = subprocess.Popen(
        ["bash", "-euo", "pipefail", "-c", script],
        cwd=cwd,
        env=given,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    try:
        printed = shell.communicate()[0]
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    assert shell.returncode == 0, printed
    return printed


def run_shell_blocks(page, cwd, env=None):
    found = blocks(page, "sh")
    assert found, f"{page} has no shell example"
    return run_shell("".join(found), cwd, env)
