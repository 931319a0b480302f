"""The text that `kledger measure` prints about a measurement."""

import math
import shlex
import statistics
from collections.abc import Iterator, Sequence

from kledger_agent.measuring import Measurement, Probe
from kledger_agent.measuring.submissions import MeasuredRun
from kledger_domain.conditions import Tf32
from kledger_domain.evidence.comparison import ComparisonAnswer, Speedup, compare_processes
from kledger_domain.evidence.findings import UNVERIFIED_TIME
from kledger_domain.units import counted, duration, size
from kledger_domain.verification.checks import WEAKNESS, CheckDetails
from kledger_domain.verification.hardware import CARDS, card_of
from kledger_domain.verification.verdicts import WEAK_PROBLEM

_BARS = " ▁▂▃▄▅▆▇█"
_BINS = 24
# A few interrupted calls would otherwise squeeze the rest into one bar.
_SHOWN_SHARE = 0.98
_SLOW_LAUNCH_NS = 200_000
# Each second, a core at 6 GHz loads two 64-byte lines a cycle at most, and does 64 FLOPs a cycle
# in fp32, or 1,024 in half precision on a matrix unit.
_CORE_BYTES, _CORE_FLOPS, _CORE_HALF_FLOPS = 6e9 * 128, 6e9 * 64, 6e9 * 1024
_BEYOND = "no rate: the device cannot do the reference's work in this time, so the call does less"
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
        for label, text in (*_figures(result), *_warnings(result, claim)):
            yield f"  {label:<11}{text}"
        if result.role == "candidate" and isinstance(result.outcome, Measurement):
            yield from _speedup(result.outcome)


def notes(result: MeasuredRun, claim: str | None = None) -> Iterator[str]:
    """A result's warnings as lines, for when its bundle is printed in place of the report."""
    return (f"{result.file_name}: {label}: {text}" for label, text in _warnings(result, claim))


def _warnings(result: MeasuredRun, claim: str | None) -> Iterator[tuple[str, str]]:
    measurement, samples = result.outcome, result.samples
    if result.cause:
        yield (
            "Skipped" if result.status == "not_checked" else "Failed",
            f"{result.status}: {result.cause}",
        )
    if samples and samples.details.miss and isinstance(measurement, Measurement):
        yield "Repeat", _command(measurement, claim, samples.details.miss.seed)
    if samples and samples.details.weak:
        yield "Weak", f"{WEAK_PROBLEM}: {WEAKNESS}"
    if samples and samples.tf32_reset:
        yield "Caution", samples.tf32_reset
    if result.cause or not (samples and isinstance(measurement, Measurement)):
        return
    if samples.details.timing_doubt:
        yield "Caution", f"{UNVERIFIED_TIME}: {samples.details.timing_doubt}"
    if samples.busy:
        yield "Caution", f"{samples.busy} Its times do not stand by themselves."
    launch = statistics.median(process.launch_ns for process in samples.telemetry)
    if launch > max(_SLOW_LAUNCH_NS, statistics.median(samples.by_process[0])):
        yield (
            "Caution",
            f"The host takes {duration(launch)} to launch a call, which is longer than the call. "
            "A program that cannot queue work ahead will wait for that too.",
        )
    yield from (("Unhealthy", complaint) for complaint in measurement.unhealthy)
    if result.role == "candidate" and not (samples.details.outputs_varied or samples.details.weak):
        yield "Caution", "Every seed gave the same outputs, so a cached answer would pass too."
    if names := ", ".join(result.neighbours):
        advice = "Put the code in one file to let an agent rerun it."
        yield "Caution", f"It needs {names} from beside it, so no source is recorded. {advice}"


def _command(measurement: Measurement, claim: str | None, seed: int) -> str:
    job, words = measurement.job, ["kledger", "measure"]
    if claim:
        words += ["--run", claim]
    elif job.candidate:
        words += job.reference.words or [str(job.reference.path)]
        words += job.candidate.words or ["--candidate", str(job.candidate.path)]
        words += ["--precision", job.conditions.precision] if job.conditions.precision else []
        words += ["--eval"] * job.conditions.eval_mode
        if job.conditions.tf32 != Tf32():
            words += [
                "--tf32",
                ("on" if job.conditions.tf32.cudnn else "matmul")
                if job.conditions.tf32.matmul
                else "off",
            ]
    return shlex.join([*words, "--device", measurement.device.device, "--seed", str(seed)])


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
        yield from _check(details, passed=not result.cause, has_weights=not measurement.job.point)
    if result.cause:
        return
    processes = measurement.samples[result.role]
    samples = sorted(ns for process in processes for ns in process)
    latency = result.bundle["run"]["spec"]["timing"]["latencyNs"]
    bounds = " to ".join(map(duration, latency.get("confidence95", ())))
    interval = f"95% interval {bounds}" if bounds else "one process gives no interval"
    yield "Median", f"{duration(latency['median'])} ({interval})"
    where = f"{len(processes)} processes" if len(processes) > 1 else "1 process"
    yield "Mean", f"{duration(latency['mean'])} of {counted(len(samples), 'sample')} in {where}"
    yield "Histogram", _histogram(samples)
    if not (details.weak and result.role == "candidate"):
        yield from _rates(measurement, latency["median"])


def _conditions(measurement: Measurement) -> str:
    timer = "CUDA events, L2 flushed" if measurement.device.is_cuda else "CPU timer"
    confined = "in bubblewrap" if measurement.confined else "not confined"
    mode = "eval mode; " if measurement.job.conditions.eval_mode else "training mode; "
    mode = "" if measurement.job.point else mode
    return f"{timer}; TF32 {measurement.job.conditions.tf32}; {mode}{confined}"


def _check(details: CheckDetails, *, passed: bool, has_weights: bool) -> Iterator[tuple[str, str]]:
    if passed:
        tolerance = f"at {details.tolerance:g}, scaled" if details.tolerance else "exactly"
        whole, timed = (
            counted(details.whole_outputs, "seed"),
            counted(details.timed_calls, "timed call"),
        )
        yield (
            "Check",
            f"passed {tolerance}: whole outputs for {whole}, slices of {timed}",
        )
    yield "Draws", ", ".join(details.draws)
    weights = ["the reference's, in place of its own" if details.weights_copied else "its own"]
    if details.weights_varied:
        weights.append(f"also with ones and zeros varied {details.weights_varied} construction")
    if has_weights:
        yield "Weights", "; ".join(weights)
    for trial, why in details.skipped.items():
        yield "Skipped", f"{'varied weights' if trial == 'weights' else f'the {trial} draw'}: {why}"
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


def _rates(measurement: Measurement, ns: int) -> Iterator[tuple[str, str]]:
    """The reference's work over a time. A kernel that does less would seem to beat the device."""
    work, card = measurement.work, card_of(measurement.device.hardware.label)
    if not work or not ns:
        return
    unit, tf32 = measurement.loaded.precision or "fp32", measurement.job.conditions.tf32
    if unit == "fp32" and (tf32.cudnn if work.mostly_convolution else tf32.matmul):
        unit = "tf32"
    most_bytes, most_flops = _ceilings(measurement.device, unit)
    moved, rate = work.bytes_moved / ns * 1e9, work.flops / ns * 1e9
    peak = _share(moved / 1e9, card.gb_per_second if card else None, "peak")
    yield (
        "Memory",
        _BEYOND if moved > most_bytes else f"{size(moved)}/s of inputs, weights and outputs{peak}",
    )
    if work.flops:
        peak = _share(rate / 1e12, card.tflops.get(unit) if card else None, f"{unit} peak")
        flops = f"{size(rate).removesuffix('B')}FLOP/s of matrix products and convolutions{peak}"
        yield "Arithmetic", _BEYOND if rate > most_flops else flops


def _ceilings(device: Probe, unit: str) -> tuple[float, float]:
    """The most bytes and FLOPs a second. An unknown figure is that of the best such device."""
    if not device.is_cuda:
        threads = device.facts.threads or 1
        flops = _CORE_HALF_FLOPS if unit in ("fp16", "bf16") else _CORE_FLOPS
        return threads * _CORE_BYTES, threads * flops
    card = card_of(device.hardware.label)
    gigabytes = (card and card.gb_per_second) or max(c.gb_per_second or 0 for c in CARDS)
    tflops = (card and card.tflops.get(unit)) or max(
        max(c.tflops.values(), default=0) for c in CARDS
    )
    return gigabytes * 1e9, tflops * 1e12


def _share(rate: float, peak: float | None, name: str) -> str:
    return f", {rate / peak:.0%} of the card's {name}" if peak else ""


def _speedup(measurement: Measurement) -> Iterator[str]:
    if not measurement.samples:
        return
    if measurement.check["details"].get("weak"):
        yield "No speed-up is given, as the problem is weak."
        return
    if measurement.check["details"].get("timingDoubt"):
        yield "No speed-up is given, as its times could not be verified."
        return
    found = speedup_of(measurement)
    bounds = " to ".join(f"{bound:.3g}×" for bound in found.interval or ())
    interval = f"95% interval {bounds}" if bounds else "one process gives no interval"
    answer = "cannot tell on an unhealthy card" if measurement.unhealthy else _ANSWERS[found.answer]
    yield f"Speed-up {found.speedup:.2f}× ({interval}): {answer}"


def speedup_of(measurement: Measurement) -> Speedup:
    """A timed candidate's speed-up over its reference, by the medians of their processes."""
    reference, candidate = (
        [statistics.median(process) for process in processes]
        for processes in (measurement.samples["reference"], measurement.samples["candidate"])
    )
    return compare_processes(reference, candidate)
