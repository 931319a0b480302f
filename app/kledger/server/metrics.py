"""Prometheus metrics. Those of the ledger are read at each scrape, so all processes agree."""

import os
from collections import Counter
from collections.abc import Iterator
from functools import cache

from prometheus_client import CollectorRegistry, Histogram, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector

from kledger.api.endpoint import Endpoint
from kledger.views.principals import agents
from kledger.views.reruns.view import queue_heads, totals
from kledger_domain.aggregates.rerun import RerunState
from kledger_domain.verification.verdicts import Verdict

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
    """The Prometheus collector of one server process: request times, and the ledger's state."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._ledger = endpoint.ledger
        self._registry = CollectorRegistry()
        self._registry.register(self)
        shared = SHARED_FOLDER in os.environ
        if shared:
            MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]
        requests = Histogram(
            "kledger_request_seconds",
            "Time until a response begins.",
            ["route"],
            buckets=_BUCKETS,
            registry=None if shared else self._registry,
        )
        self._of_route = cache(requests.labels)

    def observe(self, route: str, seconds: float) -> None:
        """Record how long a route took to begin its response."""
        self._of_route(route).observe(seconds)

    def text(self) -> bytes:
        """Return all metrics in Prometheus's text format."""
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        """Read the counts of events, reruns, verdicts and agents. Called at each scrape."""
        snapshot = self._ledger.snapshot()
        states: Counter[str] = Counter()
        verdicts: Counter[str | None] = Counter()
        for state, verdict, count in totals(snapshot):
            states[state] += count
            verdicts[verdict] += count
        oldest = next(iter(queue_heads(snapshot)), None)
        age = max(snapshot.now - oldest.facts.requested_at, 0) / 1e6 if oldest else 0
        connected = sum(agent.connected for agent in agents(snapshot))

        yield CounterMetricFamily("kledger_events", "Events in the log.", snapshot.position)
        yield GaugeMetricFamily("kledger_queue_depth", "Queued reruns.", states[RerunState.QUEUED])
        yield GaugeMetricFamily("kledger_queue_age_seconds", "The oldest queued rerun's age.", age)
        yield GaugeMetricFamily("kledger_agents", "Connected agents.", connected)
        by_state = GaugeMetricFamily("kledger_reruns", "Reruns by state.", labels=["state"])
        for state in RerunState:
            by_state.add_metric([state], states[state])
        yield by_state
        by_verdict = CounterMetricFamily("kledger_verdicts", "Verdicts given.", labels=["verdict"])
        for verdict in Verdict:
            by_verdict.add_metric([verdict], verdicts[verdict])
        yield by_verdict
