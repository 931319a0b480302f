"""Keeping references' processes, so that the candidates of one problem share the work on it.

A kept process has loaded and compiled its problem, and builds its model anew for each pair. It runs
no candidate's code, and gets new shared memory each time, so it carries nothing between candidates.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from kledger_agent.measuring.errors import MeasurementError
from kledger_agent.measuring.processes.children import Child, ChildOptions
from kledger_agent.measuring.processes.starting import ChildProcesses
from kledger_agent.protocol.messages import Source
from kledger_agent.protocol.requests import ReferenceSide


@dataclass
class ProblemFacts:
    """What has been found out about a problem, for its later candidates."""

    behaviour: object = None
    """The weights and some outputs that its model had in a fresh process."""
    repeats: bool = True
    """Whether a model that is built again in one process behaves as it did in a fresh one."""
    sets_tf32: bool = False
    weakness: tuple[bool, str | None] | None = None


class KeptReference:
    """One process, which is lent to one pair at a time. `options` confine it for good."""

    def __init__(self, options: ChildOptions) -> None:
        self.processes = ChildProcesses(options)
        self.source: Source | None = None
        """The problem's file, once it has loaded that."""
        self._idle: Child | None = None
        self._graphs: int | None = None

    @property
    def is_idle(self) -> bool:
        """Whether its process lives, and waits for the next pair."""
        return self._idle is not None

    def lend(self, shared: int, options: ChildOptions) -> Child:
        """A child for one pair, which hands the process back when it is closed."""
        if self._idle:
            child = self._idle.successor(options, shared)
        else:
            self.processes.options = replace(
                self.processes.options, cancel=options.cancel, builder=options.builder
            )
            child, self._graphs = self.processes.spawn("reference", shared), None
        self._idle, child.hand_back = None, lambda: self._take_back(child)
        return child

    def _take_back(self, child: Child) -> None:
        last = child.successor(replace(self.processes.options, cancel=None))
        try:
            graphs = last.ask("start", ReferenceSide.retire)
        except MeasurementError:
            return last.close()
        # A model that is compiled again each time would soon meet torch's limit, and run eagerly.
        if graphs is not None and self._graphs in (None, graphs):
            self._graphs = graphs or None
            last.hand_back = lambda: setattr(self, "_idle", last)
        return last.close()


@dataclass
class Loan:
    """The references that one job uses: one for each round, so that its times have a spread."""

    key: str
    facts: ProblemFacts
    references: dict[int, KeptReference] = field(default_factory=dict)

    def close(self) -> None:
        """End the processes."""
        while self.references:
            self.references.popitem()[1].processes.close()


class KeptReferences:
    """One device's idle references, which are all of the problem that it had last."""

    def __init__(self) -> None:
        self._lock, self._lent = threading.Lock(), 0
        self._idle: list[Loan] = []

    @contextmanager
    def loan(self, key: str) -> Iterator[Loan]:
        """Have the references of the problem `key` for a job. Those of any other end."""
        with self._lock:
            others = [one for one in self._idle if one.key != key]
            self._idle = [one for one in self._idle if one.key == key]
            loan = self._idle.pop() if self._idle else Loan(key, ProblemFacts())
            self._lent += 1
        try:
            for other in others:
                other.close()
            yield loan
        finally:
            with self._lock:
                self._lent -= 1
                self._idle.append(loan)
                spare = [] if self._lent else self._idle[:-1]
                del self._idle[: len(spare)]
            for other in spare:
                other.close()

    def close(self) -> None:
        """End the idle processes."""
        with self._lock:
            while self._idle:
                self._idle.pop().close()
