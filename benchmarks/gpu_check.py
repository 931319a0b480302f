"""`python -m benchmarks.gpu_check [N]`: check the project on cuda:N. Exits 1 on any failure.

It runs `kledger doctor` and the tests that need a GPU, and then takes the sample claims through a
real server and a real agent to their verdicts.
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx

from kledger import Client
from kledger_agent.measuring import probe
from kledger_domain.digests import Json
from kledger_domain.errors import Refusal, Unavailable
from kledger_domain.kernelbench.builtin import sample_bundles
from kledger_domain.kernelbench.timings import MODAL_HOST

_KLEDGER = [sys.executable, "-m", "kledger"]
_START_SECONDS = 60
_AGENT_SECONDS = 1200
# Any card may take them, so that the whole path is tried also where the verdict is OTHER_HARDWARE.
_REQUEST = """mutation($run: String!) {
  requestRerun(input: {run: $run, anyHardware: true}) { rerun { id } userErrors { message } }
}"""
_OUTCOME = "query($id: ID!) { rerun(id: $id) { state verdict reasons run { externalId } } }"


class Check(NamedTuple):
    met: bool
    text: str


def modal_claims() -> list[Json]:
    return [
        bundle
        for bundle in sample_bundles()
        if bundle["run"]["spec"]["sourceNative"]["externalId"].startswith(f"{MODAL_HOST}/")
    ]


def rerun_checks(claims: Sequence[Json], device: str) -> Iterator[Check]:
    """Each must get a verdict. Which one depends on the host, so it is only shown."""
    with tempfile.TemporaryDirectory(prefix="kledger-gpu-check-") as folder:
        # The user's own ledger, server and runner key stay out of this.
        own = ("KLEDGER_URL", "KLEDGER_TOKEN", "KLEDGER_DB", "KLEDGER_SIGNING_KEY")
        variables = {name: value for name, value in os.environ.items() if name not in own}
        variables["XDG_STATE_HOME"] = f"{folder}/state"
        db = Path(folder, "ledger.db")
        with _served(db, variables) as url:
            maintainer, runner = (_token(db, role, variables) for role in ("maintainer", "runner"))
            with Client(url=url, token=maintainer) as client:
                ingested = client.ingest(claims)
                yield from (Check(False, error.message) for error in ingested.user_errors)
                asked = [client.query(_REQUEST, {"run": run.id}) for run in ingested.runs]
                subprocess.run(
                    [*_KLEDGER, "agent", "--url", url, "--device", device, "--drain"],
                    env=variables | {"KLEDGER_TOKEN": runner},
                    check=True,
                    timeout=_AGENT_SECONDS,
                )
                yield from (_outcome(client, answer["requestRerun"]) for answer in asked)


def _outcome(client: Client, request: Json) -> Check:
    if not request["rerun"]:
        return Check(False, " ".join(error["message"] for error in request["userErrors"]))
    rerun = client.query(_OUTCOME, request["rerun"])["rerun"]
    ending = f"{rerun['verdict'] or rerun['state']}. {' '.join(rerun['reasons'])}"
    return Check(rerun["state"] == "COMPLETED", f"{rerun['run']['externalId']}: {ending}")


def _token(db: Path, role: str, variables: Mapping[str, str]) -> str:
    command = [*_KLEDGER, "token", "create", f"gpu-check-{role}", "--role", role, "--db", str(db)]
    return subprocess.check_output(command, env=variables, text=True).strip()


@contextmanager
def _served(db: Path, variables: Mapping[str, str]) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = [*_KLEDGER, "serve", "--db", str(db), "--port", str(port)]
    with subprocess.Popen(command, env=variables) as server:
        try:
            end = time.monotonic() + _START_SECONDS
            while not _answers(url):
                if server.poll() is not None or time.monotonic() > end:
                    raise Unavailable(url, "kledger serve did not start. Its output is above.")
                time.sleep(0.1)
            yield url
        finally:
            server.terminate()


def _answers(url: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/healthz", trust_env=False).is_success
    return False


def _ran(title: str, command: list[str], device: str) -> Check:
    # With the GPU named, its tests cannot skip.
    variables = os.environ | {"GPU_CHECK_DEVICE": device}
    status = subprocess.run(command, cwd=Path(__file__).parents[1], env=variables).returncode
    return Check(status == 0, f"{title} exited with status {status}")


def main() -> None:
    try:
        device = probe(f"cuda:{sys.argv[1] if sys.argv[1:] else 0}").device
    except Refusal as refusal:
        sys.exit(f"gpu-check needs a GPU, and checked nothing. {refusal}")
    tests = [sys.executable, "-m", "pytest", "-q", "tests/gpu_agent/test_on_a_gpu.py"]
    checks = [
        _ran("kledger doctor", [*_KLEDGER, "doctor", "--device", device], device),
        _ran("pytest", tests, device),
        *rerun_checks(modal_claims(), device),
    ]
    for check in checks:
        print(f"{'passed' if check.met else 'FAILED':7}{check.text}")
    sys.exit(not all(check.met for check in checks))


if __name__ == "__main__":
    main()
