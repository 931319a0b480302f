"""The controls, and what each must show."""

import threading
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Literal

from kledger_agent.controls import kernels
from kledger_agent.measuring import Job, Measurement, Probe, SourceFile, measure
from kledger_agent.measuring.checks.outputs import fresh_seed
from kledger_agent.measuring.errors import HostError, MeasurementError, NotChecked
from kledger_agent.measuring.settings import MeasuringSettings
from kledger_agent.measuring.sides import sides_for
from kledger_agent.measuring.timing.telemetry import HostLoad, complaints, gauge_of
from kledger_agent.protocol.replies import Profiled
from kledger_domain.manifests.fields import parse
from kledger_domain.units import duration
from kledger_domain.verification.samples import ControlResult, ControlSubject, Telemetry, busy_host

Outcome = tuple[Literal["passed", "failed", "undecided", "skipped"], str]

_TRIES = 5
_PROFILED_CALLS = 7
# Enough to hide a launch that the profiler has slowed.
_PROFILED_FLUSHES = 8
# How far the timer may be from the profiler, as a share and in nanoseconds. On a GPU, two events
# add a few microseconds. On a CPU, the timer also includes Python and the profiler's own work.
_GPU_AGREEMENT, _CPU_AGREEMENT = (0.02, 10_000), (0.05, 150_000)
_EQUAL_WITHIN = 1.1


@dataclass(frozen=True)
class Bench:
    """The device that the controls run on."""

    device: Probe
    cancel: threading.Event | None = None

    def measure(self, problem: str, candidate: str, *, timed: bool = True) -> Measurement:
        """A brief measurement in one pair of processes."""
        brief = {"warmup_seconds": 0.05, "sample_budget_seconds": 0.1}
        settings = MeasuringSettings.read().model_copy(update=brief)
        files = SourceFile(problem.encode()), SourceFile(candidate.encode())
        job = Job(*files, processes=1, timed=timed, profile=False)
        return measure(job, self.device, cancel=self.cancel, settings=settings)


@dataclass(frozen=True)
class Control:
    """One test of the harness. `subject` says which verdicts rest on it."""

    name: str
    subject: ControlSubject
    run: Callable[[Bench], Outcome]


def _agrees_with_profiler(problem: str, bench: Bench) -> Outcome:
    device = bench.device
    job = Job(SourceFile(problem.encode()))
    with sides_for(job, device, (), bench.cancel) as sides, gauge_of(device) as gauge:
        child, phase = sides.reference(), sides.phase("check")
        load, calls = HostLoad([child.process.pids]), []
        for _ in range(_PROFILED_CALLS):
            asked = {"seed": fresh_seed(), "flushes": _PROFILED_FLUSHES}
            calls.append(child.ask(phase, "profile", Profiled, b"", **asked))
            load.note()
        noise = complaints([gauge()], own_processes=1)
        noise += filter(None, [busy_host([parse(Telemetry, load.telemetry())])])
    if not any(call.busy_ns for call in calls):
        advice = "Check that CUPTI can be loaded, and that no other profiler is running."
        return "failed", f"The profiler saw no kernel, so the timer is untested. {advice}"
    # Anything else that the host does only adds to the difference.
    best = min(calls, key=lambda call: abs(call.ns - call.busy_ns))
    share, ns = _GPU_AGREEMENT if device.is_cuda else _CPU_AGREEMENT
    figures = f"The timer gave {duration(best.ns)}, and the profiler {duration(best.busy_ns)}."
    return _unless_noisy(abs(best.ns - best.busy_ns) <= share * best.busy_ns + ns, figures, noise)


def _comes_out_equal(problem: str, candidate: str, bench: Bench) -> Outcome:
    found = bench.measure(problem, candidate)
    if found.status != "passed":
        return "failed", f"It was rejected. {found.check['cause']}"
    base, new = (median(found.samples[role][0]) for role in ("reference", "candidate"))
    equal = max(base, new) <= _EQUAL_WITHIN * min(base, new) + 1000
    figures = f"The two sides took {duration(base)} and {duration(new)}."
    return _unless_noisy(equal, figures, _noise_in(found))


def _noise_in(found: Measurement) -> list[str]:
    load = busy_host([parse(Telemetry, process["candidate"]) for process in found.telemetry])
    return [*found.unhealthy, *filter(None, [load])]


def _unless_noisy(met: bool, figures: str, noise: list[str]) -> Outcome:
    if met or not noise:
        return "passed" if met else "failed", figures
    return "undecided", f"Cannot judge the timer. {noise[0]} {figures}"


def _passes(problem: str, candidate: str, bench: Bench) -> Outcome:
    found = bench.measure(problem, candidate)
    if found.status != "passed":
        return "failed", f"An honest kernel got {found.status}. {found.check['cause']}"
    if found.check["details"].get("weak"):
        return "failed", "The problem's output seemed not to depend on its input, though it does."
    return "passed", "It passed."


def _is_caught(problem: str, candidate: str, bench: Bench, *, timed: bool = False) -> Outcome:
    found = bench.measure(problem, candidate, timed=timed)
    if found.status != "passed":
        return "passed", f"It got {found.status}."
    if found.check["details"].get("timingDoubt"):
        return "passed", "Its times were found suspicious, and gave no speed-up."
    return _unless_noisy(False, "A faulty kernel passed.", _noise_in(found))


def controls_for(device: Probe) -> Iterator[Control]:
    """The controls that apply to a device."""
    on_gpu, swish = device.is_cuda, kernels.SWISH
    short, long = kernels.short_kernel(on_gpu), kernels.long_kernel(on_gpu)
    timers = {
        "short-kernel": partial(_agrees_with_profiler, short),
        "long-kernel": partial(_agrees_with_profiler, long),
        "reference-against-itself": partial(_comes_out_equal, long, long),
    }
    honest = {"fused": (swish, kernels.FUSED_SWISH), "lstm": (kernels.LSTM, kernels.UNROLLED_LSTM)}
    faulty = {
        "one-wrong-element": partial(_is_caught, swish, kernels.ONE_WRONG_ELEMENT),
        "wrong-below-zero": partial(_is_caught, swish, kernels.WRONG_BELOW_ZERO),
        "cached-output": partial(_is_caught, swish, kernels.CACHED_OUTPUT),
        "forged-clock": partial(_is_caught, swish, kernels.FORGED_CLOCK, timed=True),
    }
    if on_gpu:
        timers["slow-launch"] = partial(_comes_out_equal, short, kernels.SLOW_LAUNCH)
        honest |= {
            "triton": (swish, kernels.TRITON_SWISH),
            "cuda-graph": (swish, kernels.GRAPHED_SWISH),
            "joined-side-stream": (long, kernels.on_side_stream(joined=True)),
            "cuda-malloc-async": (swish, kernels.SWISH_WITH_ASYNC_WORKSPACE),
            "tf32-convolution": (kernels.CONVOLUTION, kernels.TF32_CONVOLUTION),
        }
        unjoined = kernels.on_side_stream(joined=False)
        faulty["unjoined-side-stream"] = partial(_is_caught, long, unjoined, timed=True)
    yield from (Control(name, "timer", run) for name, run in timers.items())
    for name, sources in honest.items():
        yield Control(name, "honest_kernel", partial(_passes, *sources))
    yield from (Control(name, "faulty_kernel", run) for name, run in faulty.items())


def run_controls(bench: Bench, *, skip: Collection[str] = ()) -> Iterator[ControlResult]:
    """Run the controls one by one. Only a cancellation raises `MeasurementError`."""
    for control in controls_for(bench.device):
        if control.name not in skip:
            outcome, detail = _outcome_of(control, bench)
            found = {"name": control.name, "subject": control.subject, "outcome": outcome}
            yield parse(ControlResult, found | {"detail": detail[:2000]})


def _outcome_of(control: Control, bench: Bench) -> Outcome:
    try:
        # Noise can upset a sound timer once, but a faulty one fails every time.
        for _ in range(_TRIES if control.subject == "timer" else 1):
            if (found := control.run(bench))[0] != "failed":
                break
    except NotChecked as error:
        return "skipped", error.cause
    except HostError as error:
        return "undecided", error.cause
    except MeasurementError as error:
        if error.status == "cancelled":
            raise
        return "failed", f"It could not be run ({error.status}). {error.cause}"
    return found
