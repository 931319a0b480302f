"""Requests a second under wrk, beside the yardstick; import; memory; start-up."""

import json
import random
import re
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from benchmarks.bench import queries
from benchmarks.bench.processes import (
    ask,
    connection_to,
    peak_mb,
    seconds_to_first_answer,
    timed_import,
)
from kledger import Client
from kledger.workflows.queries import runs_matching
from kledger_domain.digests import Json, digest_bytes
from tests.commands import COMMAND
from tests.postgres import free_port
from tests.runners import new_token
from tests.servers import running, served

_SCRIPT = Path(__file__).with_name("requests.lua")
_VARIANTS = 300
_WRITES_PER_SECOND = 10


class _Writer:
    """Adds runs to the groups of the runs that are being read, at a steady rate.

    After each write it reads the group again, and stops the benchmark if that answer is stale.
    """

    def __init__(self, client: Client, refs: list[Json]) -> None:
        self._client = client
        self._bundles = [client.query(queries.BUNDLE, ref)["run"]["manifest"] for ref in refs]
        self._refs, self._numbers = refs, count()
        self._sizes = {group["id"]: group["runCount"] for group in map(self._group_of, refs)}
        self.rates: list[float] = []

    def _group_of(self, ref: Json) -> Json:
        group: Json = self._client.query(queries.GROUP_SIZE, ref)["run"]["comparisonGroup"]
        return group

    def _write(self) -> None:
        number = next(self._numbers)
        bundle = self._bundles[number % len(self._bundles)]
        logs = {"uri": f"https://example.com/{number}", "digest": digest_bytes(b"")}
        spec = bundle["run"]["spec"] | {"evidence": {"logs": logs}}
        if self._client.ingest([bundle | {"run": bundle["run"] | {"spec": spec}}]).added != 1:
            raise SystemExit("A write beside the reads added no run.")
        group = self._group_of(self._refs[number % len(self._refs)])
        self._sizes[group["id"]] += 1
        if group["runCount"] != self._sizes[group["id"]]:
            raise SystemExit(f"A read after a write was stale: {group}")

    def _write_until(self, stop: threading.Event) -> float:
        began, written = time.perf_counter(), 0
        while not stop.wait(began + written / _WRITES_PER_SECOND - time.perf_counter()):
            self._write()
            written += 1
        return written / (time.perf_counter() - began)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Write while the block runs, and note the rate that was reached."""
        stop = threading.Event()
        with ThreadPoolExecutor(1) as thread:
            rate = thread.submit(self._write_until, stop)
            try:
                yield
            finally:
                stop.set()
        self.rates.append(rate.result())


@dataclass
class _Load:
    title: str
    target: float | None
    arguments: list[str]
    answer_bytes: float = 4096
    writer: _Writer | None = None
    rates: list[float] = field(default_factory=list)

    def run(self, seconds: int) -> float:
        command = ["wrk", "-t1", "-c16", f"-d{seconds}s", "--timeout", "10s", *self.arguments]
        with self.writer.writing() if self.writer else nullcontext():
            report = subprocess.check_output(command, text=True)
        rate = re.search(r"Requests/sec:\s+([\d.]+)", report)
        if rate is None or "Non-2xx" in report or "Socket errors" in report:
            raise SystemExit(f"{self.title}: wrk met errors.\n{report}")
        return float(rate[1])


def _variables(client: Client) -> tuple[list[Json], list[Json], list[Json]]:
    """For runs, pages and searches, drawn from what the ledger holds."""
    chance = random.Random(1)
    selection = "id environment { product } operation { family } workload { tensors { dtype } }"
    runs = list(runs_matching(client, {}, selection))
    pages: list[Json] = [{}]
    while len(pages) < len(runs) // 100:
        pages.append(
            {"after": client.query(queries.PAGE, pages[-1])["runs"]["pageInfo"]["endCursor"]}
        )
    drawn = chance.sample(runs, _VARIANTS)
    texts = {
        f"{run['operation']['family']} {run['environment']['product'].split()[-1]}" for run in drawn
    }
    searches = [{"text": text} for text in sorted(texts)]
    full = [s for s in searches if len(client.query(queries.SEARCH, s)["search"]["nodes"]) == 20]
    return [{"ref": run["id"]} for run in drawn], pages, full


def measure(
    new_db: Callable[[], str], catalog: Path, folder: Path, rounds: int, seconds: int
) -> None:
    databases = [new_db() for _ in range(rounds)]
    imports = sorted((timed_import(catalog, db) for db in databases), key=lambda i: i.seconds)
    db, port = databases[0], free_port()
    starts = [seconds_to_first_answer(db) for _ in range(rounds)]
    with Client(db) as operator:
        token = new_token(operator, "writer")
    with (
        served(db, env={"KLEDGER_RESPONSE_CACHE_BYTES": 0}, program=COMMAND) as uncached,
        served(db, program=COMMAND) as cached,
        running(port, program=[sys.executable, "-m", "benchmarks.bench.yardstick"]) as bare,
        Client(url=uncached.url, token=token) as client,
    ):

        def load(title: str, target: float, url: str, query: str, each: list[Json]) -> _Load:
            with closing(connection_to(url)) as connection:
                size = statistics.fmean(len(ask(connection, query, given)) for given in each)
            bodies = folder / f"{title}.jsonl"
            bodies.write_text("\n".join(json.dumps({"query": query, "variables": v}) for v in each))
            return _Load(
                title, target, ["-s", str(_SCRIPT), f"{url}/graphql", "--", str(bodies)], size
            )

        bare.line_with("running on")
        runs, pages, searches = _variables(client)
        loads = [
            _Load("Yardstick", None, [f"http://127.0.0.1:{port}/"]),
            load("One whole run, never cached", 0.06, uncached.url, queries.WHOLE_RUN, runs),
            load("100 runs, never cached", 0.018, uncached.url, queries.PAGE, pages),
            load("Search, 20 results, never cached", 0.03, uncached.url, queries.SEARCH, searches),
            load("One run, repeated", 0.40, cached.url, queries.WHOLE_RUN, runs[:1]),
        ]
        writer = _Writer(client, runs)
        loads += [
            replace(quiet, title=f"{quiet.title}, beside writes", writer=writer, rates=[])
            for quiet in loads[1:4]
        ]
        for _ in range(rounds):
            for each in loads:
                each.rates.append(each.run(seconds))
        memory = max(peak_mb(server.process.pid) for server in (uncached, cached))

    for each in loads:
        shares = [rate / bare for rate, bare in zip(each.rates, loads[0].rates, strict=True)]
        spread = f"{min(each.rates):,.0f}-{max(each.rates):,.0f}"
        rate = f"{statistics.median(each.rates):,.0f}/s ({spread})"
        share = (
            f", share {statistics.median(shares):.3f}, target {each.target}" if each.target else ""
        )
        print(f"{each.title} ({each.answer_bytes / 1000:.1f} KB): {rate}{share}")
    writes = f"{statistics.median(writer.rates):.1f}/s, with no stale read after any"
    print(f"Those writes: {writes}; target {_WRITES_PER_SECOND}/s")
    print(f"Import of {imports[0].runs:,} runs: {imports[len(imports) // 2]}; target 1,600 runs/s")
    print(f"Server's peak memory: {memory:.0f} MB; target 200")
    print(f"Start to first answer: {statistics.median(starts):.2f} s; target 1.2")
