"""The commands whose work grows with the ledger, each timed whole, with its start-up."""

import json
import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

from benchmarks.bench.catalog import CARDS, write_bundles, write_catalog
from benchmarks.bench.processes import connection_to
from kledger.store.database import Database
from kledger_domain.bundles import Artifact
from kledger_domain.digests import Json
from kledger_domain.kernelbench.definitions import PYTHON, KernelBenchProblem, ModuleFile
from kledger_domain.kernelbench.evaluations import EvalResult, Evaluation, evaluation_bundle
from kledger_domain.kernelbench.module_reader import read_module
from tests.claims import module
from tests.commands import COMMAND
from tests.postgres import free_port
from tests.servers import running

RUNS = 100_000
_SAMPLES = 100
_EVALUATION = Evaluation("generated", 250, "2026-03-05T08:00:00.000Z", CARDS[0])


def _results(runs: int) -> Iterator[Json]:
    """An evaluation with its source files, in which every second kernel passed."""
    for number in range(1, runs // _SAMPLES + 2):
        name, source = f"{number}_Add.py", module(shape=(64, 256 + number)).encode()
        problem = KernelBenchProblem(1, ModuleFile.of(name, source), read_module(source), None)
        for sample in range(_SAMPLES):
            kernel = source.replace(b"Model", b"ModelNew") + b"# Sample %d\n" % sample * 100
            outcome = EvalResult(
                sample_id=sample, compiled=True, correctness=sample % 2 == 0, runtime=1.0 + sample
            )
            file = Artifact.of(f"kernel_{number}_{sample}.py", PYTHON, kernel)
            bundle = evaluation_bundle(_EVALUATION, problem, number, outcome, file, [])
            bundle["artifacts"].insert(0, Artifact.of(name, PYTHON, source).document())
            yield bundle


def write_files(folder: Path, runs: int) -> list[Path]:
    """Three quarters of the runs as a catalog, and the rest as an evaluation."""
    results = runs // 4
    return [
        write_catalog(folder / "large.jsonl.zst", runs - results),
        write_bundles(folder / "evaluation.jsonl.zst", islice(_results(results), results)),
    ]


def _timed(title: str, *arguments: str | Path, rounds: int = 1) -> None:
    taken = []
    for _ in range(rounds):
        began = time.perf_counter()
        with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"{title}: the command failed.")
        cpu = usage.ru_utime + usage.ru_stime
        taken.append((time.perf_counter() - began, cpu, usage.ru_maxrss / 1024))
    seconds, cpu, peak_mb = map(statistics.median, zip(*taken, strict=True))
    print(f"{title}: {seconds:.2f} s, {cpu:.2f} s of CPU, {peak_mb:.0f} MB", flush=True)


def _upgrade(db: str) -> None:
    with closing(Database(db, 60)) as database, database.transaction() as transaction:
        transaction.head = transaction.head._replace(views_version=0)
    port, began = free_port(), time.perf_counter()
    first_said: dict[str, float] = {}
    with running("serve", "--db", db, "--port", port, program=COMMAND) as server:
        while "ok" not in first_said:
            if server.process.poll() is not None:
                raise SystemExit("The server stopped during its upgrade.")
            time.sleep(0.2)
            with suppress(ConnectionError), closing(connection_to(f"127.0.0.1:{port}")) as http:
                http.request("GET", "/healthz")
                status = json.load(http.getresponse())["status"]
                first_said.setdefault(status, time.perf_counter() - began)
    said = ", ".join(f"{status} after {seconds:.1f} s" for status, seconds in first_said.items())
    print(f"The first start after an upgrade: /healthz says {said}", flush=True)


def measure(db: str, folder: Path, runs: int, rounds: int) -> None:
    _timed(
        f"Importing {runs:,} runs", "import", *write_files(folder, runs), "--approve", "--db", db
    )
    _timed("show", "show", "run-5", "--db", db, rounds=rounds)
    chosen = ("--evaluation", _EVALUATION.name, "--status", "passed")
    _timed(f"Queueing {runs // 8:,} reruns", "rerun", *chosen, "--db", db)
    _timed("queue", "queue", "--db", db, rounds=rounds)
    _timed("queue --json", "queue", "--json", "--db", db, rounds=rounds)
    _timed("log verify", "log", "verify", "--db", db)
    _upgrade(db)
