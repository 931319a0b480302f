import argparse
import itertools
import os
import platform
import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from benchmarks.bench import (
    abuse,
    bisection,
    builds,
    checker,
    counts,
    gate,
    growth,
    honest,
    large,
    live,
    outputs,
    ray_cluster,
    scale,
    scores,
    speed,
)
from benchmarks.bench.catalog import write_catalog
from tests import postgres

_CATALOG_RUNS = 7857
_USUAL = ["speed", "growth", "counts", "large", "abuse", "checker", "builds"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench ARGS=")
    parser.add_argument(
        "part",
        nargs="?",
        choices=[*_USUAL, "outputs", "gate", "bisect", "honest", "ray", "scale", "scores", "live"],
        help=f"default: {', '.join(_USUAL)}",
    )
    parser.add_argument("--database", choices=["postgresql", "sqlite"], default="postgresql")
    parser.add_argument(
        "--catalog", type=Path, help="speed: a file to use instead of generated runs"
    )
    parser.add_argument("--runs", type=int, help="counts, large: the ledger; scale: the larger one")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=4, help="speed, abuse: for each load")
    parser.add_argument("--tries", type=int, default=20, help="gate: for each change; bisect")
    parser.add_argument(
        "--spinners", type=int, default=2, help="gate, honest: busy processes beside it"
    )
    parser.add_argument("--checks", type=int, default=200, help="honest: how many in all")
    given = parser.parse_args()
    parts = [given.part] if given.part else _USUAL
    if "speed" in parts and not shutil.which("wrk"):
        raise SystemExit("Install wrk, as with `apt install wrk`.")
    if given.database == "postgresql" and not postgres.programs():
        raise SystemExit("Install PostgreSQL, or give --database sqlite.")

    print(
        f"{given.database}; {os.cpu_count()} cores; Python {platform.python_version()}", flush=True
    )
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kledger-bench-")))
        os.environ["XDG_STATE_HOME"] = os.environ["XDG_CACHE_HOME"] = str(folder)
        new_db: Callable[[], str] = (str(folder / f"{n}.db") for n in itertools.count()).__next__
        if given.database == "postgresql":
            new_db = stack.enter_context(postgres.cluster(durable=True)).new_database
        if "speed" in parts:
            catalog = given.catalog or write_catalog(folder / "runs.jsonl.zst", _CATALOG_RUNS)
            speed.measure(new_db, catalog, folder, given.rounds, given.seconds)
        if "growth" in parts:
            growth.measure(new_db, given.rounds)
        if "counts" in parts:
            counts.measure(new_db(), folder, given.runs or counts.RUNS, given.rounds)
        if "large" in parts:
            large.measure(new_db(), folder, given.runs or large.RUNS, given.rounds)
        if "abuse" in parts:
            abuse.measure(new_db(), folder, given.seconds)
        if "checker" in parts:
            checker.measure(folder, given.rounds)
        if "builds" in parts:
            builds.measure(folder)
        if "outputs" in parts:
            outputs.measure(given.rounds)
        if "gate" in parts:
            gate.measure(folder, given.tries, given.spinners)
        if "bisect" in parts:
            bisection.measure(folder, given.tries)
        if "honest" in parts:
            honest.measure(given.checks, given.spinners)
        if "ray" in parts:
            ray_cluster.measure()
        if "scale" in parts:
            scale.measure(new_db, folder, given.runs or 1_000_000, given.rounds)
        if "scores" in parts:
            scores.measure(new_db(), folder, given.rounds)
        if "live" in parts:
            live.measure(new_db(), folder)


if __name__ == "__main__":
    main()
