"""KernelLedger's own measuring protocol, and what any protocol says about TF32 and the cache."""

from dataclasses import dataclass
from itertools import product

from kledger_domain.digests import Json
from kledger_domain.manifests import BenchmarkProtocol
from kledger_domain.manifests.envelope import manifest

HARNESS_NAME = "KernelLedger"
CUDA_TIMER = "cuda_events"
CPU_TIMER = "perf_counter_ns"


@dataclass(frozen=True)
class Tf32:
    """PyTorch's two TF32 switches, at its defaults, which KernelBench leaves alone."""

    matmul: bool = False
    cudnn: bool = True

    def __str__(self) -> str:
        return f"{_word(self.matmul)} for matmul, {_word(self.cudnn)} for cuDNN"


def _word(enabled: bool) -> str:
    return "on" if enabled else "off"


def _family(tf32: Tf32) -> str:
    return f"kernelledger_tf32_matmul_{_word(tf32.matmul)}_cudnn_{_word(tf32.cudnn)}"


_TF32_BY_FAMILY = {
    _family(Tf32(*flags)): Tf32(*flags) for flags in product((False, True), repeat=2)
}


def measuring_protocol(timer: str, tf32: Tf32) -> Json:
    """One protocol for references and candidates alike, so that they share a comparison group."""
    where = (
        "CUDA events around each call, with the L2 cache overwritten before it"
        if timer == CUDA_TIMER
        else "The CPU's perf_counter_ns around each call, with no cache flush and no GPU"
    )
    notes = (
        f"{where}. Fresh processes, seed 42, no_grad, training mode, warm-up excluded. "
        f"Up to 100 samples a process, at least 5. TF32 {tf32}."
    )
    spec = {
        "harness": {"name": HARNESS_NAME, "version": "1"},
        "measurement": {
            "timer": timer,
            "compileIncluded": False,
            "setupIncluded": False,
            "outlierPolicy": "Every sample is kept.",
            "primaryStatistic": "median",
        },
        "comparability": {"family": _family(tf32), "notes": notes},
    }
    name = f"kernelledger-{timer.replace('_', '-')}-v1"
    return manifest("BenchmarkProtocol", name, f"KernelLedger harness · {timer}", spec)


def stated_tf32(protocol: BenchmarkProtocol) -> Tf32 | None:
    """None where the protocol does not say; a rerun then uses PyTorch's defaults."""
    comparability = protocol.spec.comparability
    return _TF32_BY_FAMILY.get(comparability.family) if comparability else None


def is_ours(protocol: BenchmarkProtocol) -> bool:
    return stated_tf32(protocol) is not None
