"""KernelLedger's own measuring protocols, and the conditions that a protocol states."""

from dataclasses import replace
from functools import cache
from itertools import product

from kledger_domain.conditions import Conditions, Pass, Tf32
from kledger_domain.digests import Json
from kledger_domain.manifests import BenchmarkProtocol
from kledger_domain.manifests.envelope import manifest, manifest_digest

HARNESS_NAME = "KernelLedger"
CUDA_TIMER = "cuda_events"
CUPTI_TIMER = "cupti"
CPU_TIMER = "perf_counter_ns"

# The conditions that our protocols state, all of them flags. The workload states the precision.
_STATED = ("tf32_matmul", "tf32_cudnn", "eval_mode", "cover_launch", "idle_start", "cast_inputs")
# Rules read a protocol's pass from these sentences, so they never change.
_PASSES: dict[Pass, str] = {
    "backward": "The backward pass alone is timed, under a seeded upstream gradient.",
    "full": "The forward and backward passes are timed together, under a seeded upstream gradient.",
}


def _family(tf32: Tf32) -> str:
    matmul, cudnn = ("on" if allowed else "off" for allowed in (tf32.matmul, tf32.cudnn))
    return f"kernelledger_tf32_matmul_{matmul}_cudnn_{cudnn}"


_TF32_BY_FAMILY = {
    _family(Tf32(*flags)): Tf32(*flags) for flags in product((False, True), repeat=2)
}


def measuring_protocol(timer: str, conditions: Conditions, *, batches: bool = True) -> Json:
    """The protocol manifest of KernelLedger's own harness. Stored CPU runs may lack `batches`.

    References and candidates have the same one, so that they share a comparison group. Its text is
    inside digests, so a new condition must leave the text as it is at its default value.
    """
    version = "1"
    method = "The CPU's perf_counter_ns around each call, with no cache flush and no GPU"
    if timer != CUDA_TIMER and batches:
        version = "2"
        method += (
            ". A sample is the mean of a batch of calls on different inputs, less any wait for a "
            "core, and no shorter than the parent process's clock allows"
        )
    if timer == CUDA_TIMER:
        method = "CUDA events around each call, with the L2 cache overwritten before it"
        if conditions.idle_start:
            method += ", and the GPU idle when it starts"
        elif conditions.cover_launch:
            version, method = (
                "2",
                f"{method} until the host has launched the call, for 2 ms at most",
            )
    mode = "eval mode" if conditions.eval_mode else "training mode"
    timed = conditions.timed_pass
    autograd = "no_grad" if timed == "forward" else "with gradients"
    notes = (
        f"{method}. Fresh processes, seed 42, {autograd}, {mode}, warm-up excluded. "
        f"Up to 100 samples a process, at least 5. TF32 {conditions.tf32}."
    )
    notes += " Integer and boolean inputs are cast to floating point." * conditions.cast_inputs
    notes += "" if timed == "forward" else f" {_PASSES[timed]}"
    spec = {
        "harness": {"name": HARNESS_NAME, "version": version},
        "measurement": {
            "timer": timer,
            "compileIncluded": False,
            "setupIncluded": False,
            "outlierPolicy": "Every sample is kept.",
            "primaryStatistic": "median",
        },
        "comparability": {"family": _family(conditions.tf32), "notes": notes},
    }
    name = f"kernelledger-{timer.replace('_', '-')}-v{version}" + "-eval" * conditions.eval_mode
    title = f"KernelLedger harness · {timer}" + f" · {mode}" * conditions.eval_mode
    if timed != "forward":
        name, title = f"{name}-{timed}", f"{title} · {timed} pass"
    return manifest("BenchmarkProtocol", name, title, spec)


def stated_tf32(protocol: BenchmarkProtocol) -> Tf32 | None:
    """The TF32 flags that a protocol states, or None: a rerun then uses PyTorch's defaults."""
    comparability = protocol.spec.comparability
    return _TF32_BY_FAMILY.get(comparability.family) if comparability else None


def stated_pass(protocol: BenchmarkProtocol) -> Pass:
    """The pass that one of our own protocols times. Any other protocol gives `forward`."""
    comparability = protocol.spec.comparability
    notes = (comparability and comparability.notes) or ""
    return next((name for name, sentence in _PASSES.items() if sentence in notes), "forward")


def own_conditions(protocol: BenchmarkProtocol) -> Conditions | None:
    """The conditions that one of our own protocols stands for; None for any other protocol."""
    if (tf32 := stated_tf32(protocol)) is None:
        return None
    passes = None if (stated := stated_pass(protocol)) == "forward" else stated
    known = _conditions_by_digest(protocol.spec.measurement.timer == CUDA_TIMER, passes)
    edited = Conditions(tf32_matmul=tf32.matmul, tf32_cudnn=tf32.cudnn, cover_launch=False)
    return known.get(protocol.digest) or replace(edited, passes=passes)


def timed_single_calls(protocol: BenchmarkProtocol) -> bool:
    """Whether a protocol is version 1 of our CPU timer."""
    is_ours_on_cpu = stated_tf32(protocol) and protocol.spec.measurement.timer == CPU_TIMER
    return bool(is_ours_on_cpu) and protocol.spec.harness.version == "1"


@cache
def _conditions_by_digest(on_gpu: bool, passes: Pass | None) -> dict[str, Conditions]:
    """Each of our protocols' digests, with its conditions. One that it does not state is False."""
    found: dict[str, Conditions] = {}
    for values in product((False, True), repeat=len(_STATED)):
        conditions = Conditions(**dict(zip(_STATED, values, strict=True)), passes=passes)  # type: ignore[arg-type]
        for batches in (True,) if on_gpu else (True, False):
            timer = CUDA_TIMER if on_gpu else CPU_TIMER
            protocol = measuring_protocol(timer, conditions, batches=batches)
            found.setdefault(manifest_digest(protocol), conditions)
    return found
