"""200 samples in one process, and on two Ray nodes of which one is killed; and Ray's overhead."""

import statistics
import threading
import time
from collections import Counter

from kledger import Checker
from tests.gpu_agent.modules import candidate, problem
from tests.ray_cluster import two_nodes

_SAMPLES, _PAIRS = 200, 100
_PROBLEM = problem("return x + 1")
_FORWARDS = (
    *("return 1 + x", "return x", "return x[1:]", "return x.double() + 1", "return (", "1 / 0"),
    *("os._exit(3)", "return x.abs() + 1", "return x.add_(1)", "return torch.add(x, 1)"),
)


def measure() -> None:
    kernels = [f"{candidate(_FORWARDS[n % len(_FORWARDS)])}# {n}" for n in range(_SAMPLES)]
    with Checker("cpu", timed=False) as local, two_nodes() as (address, kill_node):
        began = time.monotonic()
        expected = [result.status for result in local.check_many(_PROBLEM, kernels)]
        seconds = time.monotonic() - began
        print(f"In one process: {dict(Counter(expected))}, in {seconds:.0f} s", flush=True)
        with Checker("cpu", timed=False, ray=address) as remote:
            _print_overhead(local, remote)
            began, killing = time.monotonic(), threading.Timer(seconds / 2, kill_node)
            killing.start()
            found = [result.status for result in remote.check_many(_PROBLEM, kernels)]
            on_ray = time.monotonic() - began
            killing.join()
    same = sum(one == other for one, other in zip(found, expected, strict=True))
    killed = f"with a node killed after {seconds / 2:.0f} s of {on_ray:.0f}"
    print(f"On Ray, {killed}: {same} of {_SAMPLES} have the same status", flush=True)


def _print_overhead(local: Checker, remote: Checker) -> None:
    """What a sample takes longer on Ray, and how much of the caller's CPU time it takes there."""

    def cost(checker: Checker) -> tuple[float, float]:
        began, used = time.perf_counter(), time.process_time()
        checker.check(_PROBLEM, candidate("return x"))
        return time.perf_counter() - began, time.process_time() - used

    pairs = [(cost(local), cost(remote)) for _ in range(_PAIRS)]
    longer = statistics.median(there[0] - here[0] for here, there in pairs)
    used = statistics.median(there[1] for _, there in pairs)
    print(
        f"A sample takes {longer * 1e3:.1f} ms longer on Ray, and {used * 1e3:.1f} ms of the caller's CPU"
    )
