"""Running git, for the code that measures commits and for the importer of KernelBench checkouts."""

import os
import subprocess
from pathlib import Path

from kledger_domain.errors import ErrorCode, Refusal, invalid

# Inside a git hook, these would point git at another tree or index.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
# A partial clone would otherwise fetch, through a transport that its own config chooses.
_NO_FETCHING = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "", "GIT_TERMINAL_PROMPT": "0"}
_UNTRUSTED_SECONDS = 60


def git(folder: Path, *arguments: str, trusted: bool = True, **variables: str) -> str:
    """Run git in a folder with extra environment variables, and return its output.

    In a repository that is not `trusted`, git fetches nothing, starts no file monitor and has a
    time limit. Raises `Refusal` if git fails.
    """
    env = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
    options = ["--no-pager", "--no-optional-locks", "--literal-pathspecs"]
    if not trusted:
        kept = (name for name in env if name.startswith("GIT_CONFIG") or name[:4] != "GIT_")
        env = {name: env[name] for name in kept} | _NO_FETCHING
        options += ["-c", "core.fsmonitor=false"]
    try:
        done = subprocess.run(
            ["git", "-C", str(folder), *options, *arguments],
            env=env | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=None if trusted else _UNTRUSTED_SECONDS,
        )
    except OSError:
        raise Refusal(ErrorCode.NOT_FOUND, "git cannot be run. Install it.") from None
    except subprocess.TimeoutExpired:
        raise invalid(f"git did not finish in {folder} within {_UNTRUSTED_SECONDS} s.") from None
    if done.returncode:
        raise invalid(f"git failed in {folder}: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")
