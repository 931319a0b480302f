"""How long the score of a large evaluation takes, on each load."""

import json
import random
import statistics
import subprocess
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks.bench.processes import connection_to, get_page
from kledger import Client
from kledger.cli.read.score import find_score
from tests.app.importers.checkouts import module, timing
from tests.app.importers.reading import write
from tests.commands import COMMAND
from tests.servers import served

_LEVELS = {1: 100, 2: 100, 3: 50}
_SAMPLES = {"large": 100, "small": 1}


def _write_checkout(folder: Path) -> None:
    """KernelBench's layout, with a baseline and two evaluations in which half the kernels pass."""
    chance, baseline = random.Random(1), {}
    for level, problems in _LEVELS.items():
        files = {number: f"{number}_ReLU.py" for number in range(1, problems + 1)}
        for number, file in files.items():
            write(folder / f"KernelBench/level{level}" / file, f"# {level}\n{module(number)}")
        baseline[f"level{level}"] = {file: timing(4.0) for file in files.values()}
    write(folder / "results/timing/lab/baseline_time_torch.json", json.dumps(baseline))
    for name, samples in _SAMPLES.items():
        for level, problems in _LEVELS.items():
            run = folder / "runs" / f"level{level}" / name
            write(run / "generation_config.yaml", f"level: {level}\n")
            results = {
                number: [_result(chance, sample) for sample in range(samples)]
                for number in range(1, problems + 1)
            }
            write(run / "eval_results.json", json.dumps(results))


def _result(chance: random.Random, sample: int) -> dict[str, object]:
    ms, correct = round(chance.uniform(1, 9), 3), chance.random() < 0.5
    stats = timing(ms, std=0.0, min=ms, max=ms)
    timed = {"runtime": ms, "runtime_stats": stats} if correct else {"runtime": -1.0}
    stated = {"sample_id": sample, "compiled": True, "correctness": correct}
    return stated | timed | {"metadata": {"hardware": stats["hardware"]}}


def _fill(db: str, checkout: Path) -> None:
    _write_checkout(checkout)
    imports: list[list[str | Path]] = [[checkout / "results"]]
    imports += ([run, "--name", run.name] for run in sorted(checkout.glob("runs/*/*")))
    for given in imports:
        command = [*COMMAND, "import", *given, "--problems", checkout / "KernelBench", "--db", db]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def measure(db: str, folder: Path, rounds: int) -> None:
    _fill(db, folder / "scores")
    with (
        served(db, env={"KLEDGER_RESPONSE_CACHE_BYTES": 0}, program=COMMAND) as server,
        Client(url=server.url) as client,
        closing(connection_to(server.url)) as connection,
    ):
        found = find_score(client, "large")
        assert (found["problems"], len(found["samples"]), found["baseline"]) == (250, 100, "lab")
        pages = ("/scores/large", "/scores", "/scores?evaluation=large&evaluation=small")
        cases = {"The query of `kledger score`": partial(find_score, client, "large")}
        print("The score of 250 problems × 100 samples, with no answer cached; target 300 ms:")
        for title, case in (cases | {p: partial(get_page, connection, p) for p in pages}).items():
            taken = []
            for _ in range(rounds + 1):
                began = time.perf_counter()
                case()
                taken.append((time.perf_counter() - began) * 1000)
            # The first load compiles the query, and the very first reads every sample.
            first = taken.pop(0)
            usual = f"{statistics.median(taken):.0f} ms ({min(taken):.0f}-{max(taken):.0f})"
            print(f"{title}: {usual}, and {first:.0f} ms at first")
