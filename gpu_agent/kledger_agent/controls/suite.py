"""The controls, and what each must show."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from statistics import median
from typing import Literal

from kledger_agent.controls import kernels
from kledger_agent.measuring import Host, Job, Measurement, Probe, SourceFile, measure
from kledger_agent.measuring.errors import HostError, MeasurementError, NotChecked
from kledger_agent.measuring.sides import sides_for
from kledger_agent.measuring.telemetry import HostLoad, complaints, gauge_of
from kledger_agent.protocol.requests import EitherSide
from kledger_domain.units import duration
from kledger_domain.verification.samples import ControlResult, ControlSubject, busy_host

Outcome = tuple[Literal["passed", "failed", "undecided", "skipped"], str]

_TRIES = 5
_PROFILED_CALLS = 7
# Enough to hide a launch that the profiler has slowed.
_PROFILED_FLUSHES = 8
# How far the timer may be from the profiler, as a share and in nanoseconds. On a GPU, two events
# add a few microseconds. On a CPU, the timer also includes Python and the profiler's own work.
_GPU_AGREEMENT, _CPU_AGREEMENT = (0.02, 10_000), (0.05, 150_000)
_EQUAL_WITHIN = 1.1


def _measure(problem: str, candidate: str, host: Host, *, timed: bool = True) -> Measurement:
    """A brief measurement in one pair of processes."""
    brief = host.settings.model_copy(update={"warmup_seconds": 0.05, "sample_budget_seconds": 0.1})
    files = SourceFile(problem.encode()), SourceFile(candidate.encode())
    return measure(
        Job(*files, processes=1, timed=timed, profile=False), replace(host, settings=brief)
    )


@dataclass(frozen=True)
class Control:
    """One test of the harness. `subject` says which verdicts rest on it."""

    name: str
    subject: ControlSubject
    run: Callable[[Host], Outcome]


def _agrees_with_profiler(problem: str, host: Host) -> Outcome:
    device = host.device
    job = Job(SourceFile(problem.encode()))
    with sides_for(job, host) as sides, gauge_of(device) as gauge:
        child = sides.reference()
        load, calls = HostLoad([child.process.pids]), []
        for _ in range(_PROFILED_CALLS):
            sample, busy_ns = child.ask("check", EitherSide.profile, 0, _PROFILED_FLUSHES)
            calls.append((sample.ns, busy_ns))
            load.note()
        noise = complaints([gauge()], own_processes=1)
        noise += filter(None, [busy_host([load.telemetry()])])
    if not any(busy_ns for _, busy_ns in calls):
        advice = "Check that CUPTI can be loaded, and that no other profiler is running."
        return "failed", f"The profiler saw no kernel, so the timer is untested. {advice}"
    # Anything else that the host does only adds to the difference.
    timed, profiled = min(calls, key=lambda call: abs(call[0] - call[1]))
    share, ns = _GPU_AGREEMENT if device.is_cuda else _CPU_AGREEMENT
    figures = f"The timer gave {duration(timed)}, and the profiler {duration(profiled)}."
    return _unless_noisy(abs(timed - profiled) <= share * profiled + ns, figures, noise)


def _comes_out_equal(problem: str, candidate: str, host: Host) -> Outcome:
    found = _measure(problem, candidate, host)
    if found.status != "passed":
        return "failed", f"It was rejected. {found.cause}"
    base, new = (median(found.samples[role][0]) for role in ("reference", "candidate"))
    equal = max(base, new) <= _EQUAL_WITHIN * min(base, new) + 1000
    figures = f"The two sides took {duration(base)} and {duration(new)}."
    return _unless_noisy(equal, figures, _noise_in(found))


def _noise_in(found: Measurement) -> list[str]:
    load = busy_host([one.host_load for one in found.rounds])
    return [*found.unhealthy, *filter(None, [load])]


def _unless_noisy(met: bool, figures: str, noise: list[str]) -> Outcome:
    if met or not noise:
        return "passed" if met else "failed", figures
    return "undecided", f"Cannot judge the timer. {noise[0]} {figures}"


def _passes(problem: str, candidate: str, host: Host) -> Outcome:
    found = _measure(problem, candidate, host)
    if found.status != "passed":
        return "failed", f"An honest kernel got {found.status}. {found.cause}"
    if found.details.weak:
        return "failed", "The problem's output seemed not to depend on its input, though it does."
    return "passed", "It passed."


def _is_caught(problem: str, candidate: str, host: Host, *, timed: bool = False) -> Outcome:
    found = _measure(problem, candidate, host, timed=timed)
    if found.status != "passed":
        return "passed", f"It got {found.status}."
    if found.details.timing_doubt:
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


def run_controls(host: Host, *, skip: Collection[str] = ()) -> Iterator[ControlResult]:
    """Run the controls one by one. Only a cancellation raises `MeasurementError`."""
    for control in controls_for(host.device):
        if control.name not in skip:
            outcome, detail = _outcome_of(control, replace(host, own_code=True))
            name, subject = control.name, control.subject
            yield ControlResult(name=name, subject=subject, outcome=outcome, detail=detail[:2000])


def _outcome_of(control: Control, host: Host) -> Outcome:
    try:
        # Noise can upset a sound timer once, but a faulty one fails every time.
        for _ in range(_TRIES if control.subject == "timer" else 1):
            if (found := control.run(host))[0] != "failed":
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
