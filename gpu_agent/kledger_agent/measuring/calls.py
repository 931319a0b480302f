"""Having a child call its model on new inputs, and show random elements of the outputs."""

import secrets
import time
from dataclasses import dataclass, field, replace

from kledger_agent.measuring.processes.children import Child, Phase, PhaseName
from kledger_agent.protocol.messages import Called, Elements, Inputs, Layout, Sample, Slice
from kledger_agent.protocol.requests import EitherSide
from kledger_domain.conditions import Pass


def fresh_seed() -> int:
    """A seed that no candidate can predict."""
    return secrets.randbelow(2**32)


def timed_inputs() -> Inputs:
    """New inputs for a timed call. Their upstream gradients do not follow from their seed."""
    return Inputs(fresh_seed(), upstream_seed=fresh_seed())


@dataclass(frozen=True)
class MadeCall:
    """One call, with a second slice of its outputs that was named after it reported its time."""

    inputs: Inputs
    call: Called
    sample: Sample
    """Its timings, with the parent's round trip."""
    later_part: Slice | Elements
    later_slice: bytes


@dataclass
class Caller:
    """Makes calls in the same way on both sides of a pair."""

    layout: Layout = field(default_factory=Layout)
    first_slice: Slice = field(default_factory=lambda: Slice(fresh_seed()))
    flushes: int = 1
    """How many times a GPU's cache is flushed before each call."""
    passes: Pass = "forward"

    def call(
        self, child: Child, phase: Phase | PhaseName, inputs: Inputs, *, whole: bool = False
    ) -> MadeCall:
        """Have one side time a call. With `whole`, it notices any change to its inputs."""
        if self.passes == "backward" and inputs.upstream_seed is not None:
            child.ask(phase, EitherSide.run_forward, replace(inputs, upstream_seed=None))
        part, began = Slice(fresh_seed()), time.perf_counter_ns()
        asked = inputs, self.layout, self.first_slice, whole, self.flushes
        call = child.ask(phase, EitherSide.call_on_new_inputs, *asked)
        shown = child.ask(phase, EitherSide.show, part)
        sample = replace(call.sample, round_trip_ns=time.perf_counter_ns() - began)
        # This takes a millisecond. In the round trip, a kernel that skipped it could hide as much.
        call = replace(call, replaced=child.ask(phase, EitherSide.find_replaced))
        return MadeCall(inputs, call, sample, part, shown)
