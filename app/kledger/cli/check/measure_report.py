"""The text that `kledger measure` prints about a measurement."""

import math
from collections.abc import Iterator, Sequence

from kledger.workflows.cautions import cautions_of
from kledger.workflows.throughput import Rate, Throughput, throughput_of
from kledger_agent.measuring import Job, Measurement
from kledger_agent.measuring.submissions import MeasuredRun
from kledger_domain.conditions import Pass
from kledger_domain.evidence.comparison import ComparisonAnswer, Speedup
from kledger_domain.evidence.coverage import coverage_lines, kernels_in, trials_in
from kledger_domain.evidence.speedups import why_no_speedup
from kledger_domain.units import counted, duration, size
from kledger_domain.verification.samples import RawSamples

_BARS = " ▁▂▃▄▅▆▇█"
_BINS = 24
# A few interrupted calls would otherwise squeeze the rest into one bar.
_SHOWN_SHARE = 0.98
_BEYOND = "no rate: the device cannot do the reference's work in this time, so the call does less"
PASS_WORDS: dict[Pass, str] = {
    "forward": "the forward pass",
    "backward": "the backward pass alone",
    "full": "the forward and backward passes",
}
_ANSWERS = {
    ComparisonAnswer.FASTER: "faster",
    ComparisonAnswer.SLOWER: "slower",
    ComparisonAnswer.SAME: "the same, within 5%",
    ComparisonAnswer.CANNOT_TELL: "cannot tell; more --processes would narrow it",
}


def report(results: Sequence[MeasuredRun], claim: str | None = None) -> Iterator[str]:
    """The report's lines for a reference and its candidates, which may be those of a `claim`."""
    for result in results:
        way = result.bundle["implementation"]["metadata"]["title"]
        yield f"{result.file_name} · {'candidate' if result.role == 'candidate' else way}"
        for label, text in (*_figures(result), *cautions_of(result, claim)):
            yield f"  {label:<11}{text}"
        if result.role == "candidate":
            yield from _speedup(result)


def _figures(result: MeasuredRun) -> Iterator[tuple[str, str]]:
    measurement = result.outcome
    if not (result.samples and isinstance(measurement, Measurement)):
        return
    details = result.samples.details
    if result.role == "reference":
        inputs = [f"{t.dtype} {t.shape}" for t in measurement.loaded.inputs]
        yield "Inputs", ", ".join(inputs) or "no tensors"
        yield "Conditions", _conditions(measurement)
        if details.weak is False:
            yield "Problem", "not weak: its exact output depends on its inputs"
    else:
        yield from _check(result.samples, measurement.job, passed=not result.cause)
    if result.cause:
        return
    processes = measurement.samples[result.role]
    samples = sorted(ns for process in processes for ns in process)
    latency = result.bundle["run"]["spec"]["timing"]["latencyNs"]
    interval = _interval(" to ".join(map(duration, latency.get("confidence95", ()))))
    yield "Median", f"{duration(latency['median'])} ({interval})"
    where = f"{len(processes)} processes" if len(processes) > 1 else "1 process"
    yield "Mean", f"{duration(latency['mean'])} of {counted(len(samples), 'sample')} in {where}"
    yield "Histogram", _histogram(samples)
    if result.peak_bytes is not None:
        yield "Peak", f"{size(result.peak_bytes)} of memory in one call, beyond its inputs"
    if not (details.weak and result.role == "candidate"):
        yield from _rates(throughput_of(measurement, latency["median"]))


def _conditions(measurement: Measurement) -> str:
    timer = "CUDA events, L2 flushed" if measurement.device.is_cuda else "CPU timer"
    confined = "confined" if measurement.confined else "not confined"
    mode = "eval mode; " if measurement.job.conditions.eval_mode else "training mode; "
    mode = "" if measurement.job.point else mode
    timed = measurement.job.conditions.timed_pass
    timer += f"; {PASS_WORDS[timed]}" * (timed != "forward")
    return f"{timer}; TF32 {measurement.job.conditions.tf32}; {mode}{confined}"


def _check(samples: RawSamples, job: Job, *, passed: bool) -> Iterator[tuple[str, str]]:
    details = samples.details
    if passed:
        tolerance = f"at {details.tolerance:g}, scaled" if details.tolerance else "exactly"
        whole = counted(details.whole_outputs, "seed")
        timed = counted(details.timed_calls, "timed call")
        what = "outputs and gradients" if job.conditions.timed_pass != "forward" else "outputs"
        yield "Check", f"passed {tolerance}: whole {what} for {whole}, slices of {timed}"
    lines = coverage_lines(trials_in(samples), kernels_in(samples), details.own_share)
    yield from ((label.capitalize(), line) for label, line in lines.items())
    weights = ["the reference's, in place of its own" if details.weights_copied else "its own"]
    if details.weights_varied:
        weights.append(f"also with ones and zeros varied {details.weights_varied} construction")
    if not job.point:
        yield "Weights", "; ".join(weights)
    for trial, why in details.skipped.items():
        yield (
            "Skipped",
            f"{'varied weights' if trial == 'weights' else f'the {trial} trial'}: {why}",
        )
    if details.no_fp64:
        yield "No fp64", f"The reference's exact answer is not known: {details.no_fp64}."


def _histogram(ordered: Sequence[int]) -> str:
    low, high = ordered[0], ordered[math.ceil(_SHOWN_SHARE * len(ordered)) - 1]
    counts = [0] * _BINS
    for ns in ordered:
        if ns <= high:
            counts[(ns - low) * _BINS // (high - low + 1)] += 1
    bars = "".join(_BARS[math.ceil(count / max(counts) * (len(_BARS) - 1))] for count in counts)
    beyond = len(ordered) - sum(counts)
    rest = f", and {beyond} up to {duration(ordered[-1])}" if beyond else ""
    return f"{duration(low)} |{bars}| {duration(high)}{rest}"


def _rates(found: Throughput | None) -> Iterator[tuple[str, str]]:
    if found:
        yield "Memory", _rate(found.memory, "B/s of inputs, weights and outputs", "peak")
    if found and found.arithmetic.per_second:
        what = "FLOP/s of matrix products and convolutions"
        yield "Arithmetic", _rate(found.arithmetic, what, f"{found.unit} peak")


def _rate(rate: Rate, what: str, peak: str) -> str:
    share = f", {rate.per_second / rate.peak:.0%} of the GPU's {peak}" if rate.peak else ""
    return f"{size(rate.per_second).removesuffix('B')}{what}{share}" if rate.possible else _BEYOND


def _speedup(result: MeasuredRun) -> Iterator[str]:
    if found := result.speedup:
        interval = _interval(interval_of(found))
        unhealthy = result.samples and result.samples.unhealthy
        answer = "cannot tell on an unhealthy GPU" if unhealthy else _ANSWERS[found.answer]
        yield f"Speed-up {found.speedup:.2f}× ({interval}): {answer}"
    elif result.samples and not result.cause:
        yield f"No speed-up is given, as {why_no_speedup(result.samples)}."


def interval_of(speedup: Speedup) -> str:
    """A speed-up's interval as text, which is empty if it has none."""
    return " to ".join(f"{bound:.3g}×" for bound in speedup.interval or ())


def _interval(bounds: str) -> str:
    return f"95% interval {bounds}" if bounds else "one process gives no interval"
