"""Seeded series of times from disturbed hosts, for measuring how often a shift is marked.

`python -m tests.domain.disturbed_series` prints the figures in docs/trends.md.
"""

import math
import random
from itertools import accumulate

from kledger_domain.trends.shifts import Timed, find_shifts

LENGTHS = (8, 12, 20, 30, 60)
NOISES = (0.01, 0.02, 0.05)


def slowdown(rng):
    return rng.uniform(math.log(1.1), math.log(3))


def quiet(rng, count, noise):
    return [rng.gauss(0, noise) for _ in range(count)]


def stray_runs(rng, count, noise):
    return [one + (rng.random() < 0.1) * slowdown(rng) for one in quiet(rng, count, noise)]


def busy_spells(rng, count, noise):
    logs = quiet(rng, count, noise)
    for _ in range(math.ceil(count / 30)):
        length, size = rng.randint(2, 4), slowdown(rng)
        start = rng.randint(0, count - length)
        for index in range(start, start + length):
            logs[index] += size * rng.uniform(0.7, 1.3)
    return logs


def heavy_tails(rng, count, noise):
    """Student's t with two degrees of freedom."""
    return [one / math.sqrt(rng.expovariate(1)) for one in quiet(rng, count, noise)]


def drift(rng, count, noise):
    total = rng.uniform(-0.2, 0.2)
    return [one + total * index / count for index, one in enumerate(quiet(rng, count, noise))]


def wandering(rng, count, noise):
    """A random walk, whose steps are half the size of the noise."""
    walk = accumulate(quiet(rng, count, noise / 2))
    return [one + level for one, level in zip(quiet(rng, count, noise), walk, strict=True)]


def lasting_noise(rng, count, noise):
    """Each run keeps 60% of the deviation of the one before it."""
    return list(accumulate(quiet(rng, count, noise), lambda before, own: 0.6 * before + own))


KINDS = (quiet, stray_runs, busy_spells, heavy_tails, drift, wandering, lasting_noise)


def simulate(kind, trials, factor=1, lengths=LENGTHS):
    """Yield the points of each series, and the one from which the code took `factor` times as long.

    A third of the series state no intervals. A third are interleaved with a reference, which shares
    80 to 120% of each disturbance. No interval or finding gives a disturbance away.
    """
    rng = random.Random(f"{kind.__name__} {factor}")
    for trial in range(trials):
        count, noise = (
            rng.choice([n for n in lengths if factor == 1 or n >= 10]),
            rng.choice(NOISES),
        )
        at = rng.randint(5, count - 5) if factor != 1 else count
        points = []
        for index, host in enumerate(kind(rng, count, noise)):
            code = factor if index >= at else 1
            ns = 1e6 * code * math.exp(host)
            interval = (ns * (1 - noise), ns * (1 + noise)) if trial % 3 else None
            unshared = host * rng.uniform(-0.2, 0.2) + rng.gauss(0, noise)
            points.append(
                Timed(ns, interval, math.exp(unshared) / code if trial % 3 == 2 else None)
            )
        yield points, at


def false_share(kind, trials, lengths=LENGTHS):
    """The share of series of unchanged code in which any shift is marked."""
    return (
        sum(bool(find_shifts(points)) for points, _ in simulate(kind, trials, 1, lengths)) / trials
    )


def found_share(kind, trials, factor):
    """The share of series in which a real shift is marked, within one point of its place."""
    series = simulate(kind, trials, factor)
    return sum(any(abs(s.at - at) <= 1 for s in find_shifts(p)) for p, at in series) / trials


if __name__ == "__main__":
    for kind in KINDS:
        found = (f"{found_share(kind, 1000, factor):.0%}" for factor in (1.1, 1.3, 2, 0.5))
        false = false_share(kind, 5000), false_share(kind, 500, [300])
        print(kind.__name__, *(f"{share:.1%}" for share in false), *found, sep=" | ")
