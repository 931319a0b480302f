"""Hosts with one way to confine code or none, and a project with dummy secrets in it."""

import sys
from dataclasses import replace

import pytest

from kledger_agent.git import git
from kledger_agent.harness.processes import landlock, system_calls
from kledger_agent.measuring import MeasuringSettings
from kledger_agent.measuring.processes import confinement, forks
from tests.gpu_agent.modules import written

SECRET = "dummy-hush"
_PRIVATE = (
    *(".env", "gpu-1.token", "hf_token.txt", "ledger.db", "ledger.db.key", "deploy.pem"),
    *("local_settings.py", "customers.csv", "ledger.db.agent/runner.key", ".aws/config"),
)
_WITHOUT_LANDLOCK = """
import errno, os, sys, pyseccomp
calls = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
calls.add_rule(pyseccomp.ERRNO(errno.ENOSYS), "landlock_create_ruleset")
calls.load()
os.execve(sys.argv[2], sys.argv[2:], os.environ | {"PATH": f"{sys.argv[1]}:{os.environ['PATH']}"})
"""


def secrets_in(folder):
    return [written(folder / name, f"# {SECRET} of {name}") for name in _PRIVATE]


def commit_all(folder, ignored):
    written(folder / ".gitignore", ignored)
    git(folder, "init")
    git(folder, "add", "--all")
    git(folder, "-c", "user.name=A", "-c", "user.email=a@example.com", "commit", "-m", "All")


def require(name):
    if name == "Landlock":
        works = landlock.version() and system_calls.available()
    else:
        works = not isinstance(confinement.find_bubblewrap(MeasuringSettings(), False), str)
    if not works:
        pytest.skip(f"{name} is absent or cannot work here")


def broken_bubblewrap(folder):
    script = written(folder / "broken/bwrap", "#!/bin/sh\necho 'no namespaces' >&2; exit 1\n")
    script.chmod(0o755)
    return script.parent


def unconfinable(folder):
    """The prefix for a command that finds a kernel with neither namespaces nor Landlock."""
    return [sys.executable, "-c", _WITHOUT_LANDLOCK, str(broken_bubblewrap(folder))]


@pytest.fixture(params=["bubblewrap", "Landlock"])
def sandbox(request, monkeypatch):
    """Leaves the host only this mechanism. `Landlock 1` is that of Linux 5.13 to 5.18."""
    name = request.param
    require("Landlock" if "Landlock" in name else "bubblewrap")
    if "Landlock" in name:
        monkeypatch.setattr(confinement, "find_bubblewrap", lambda *_: "it is not installed")
    if name == "Landlock 1":
        monkeypatch.setattr(landlock, "version", lambda: 1)
    if name == "setuid bubblewrap":
        found = confinement.find_bubblewrap(MeasuringSettings(), False)
        closed = replace(found, can_be_joined=False)
        for module in (confinement, forks):
            monkeypatch.setattr(module, "find_bubblewrap", lambda *_, **__: closed)
    found = confinement.find_mechanism(MeasuringSettings(), False)
    assert str(found).startswith(name.removeprefix("setuid ")), found
    return name
