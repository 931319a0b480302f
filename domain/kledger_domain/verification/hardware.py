"""The table of known GPUs, and deciding whether two hardware names mean the same model.

No digest covers the table, and verdicts record what they took from it. So a GPU can be added or
corrected by editing its row; ledgers then rebuild their views when they open.
"""

import re
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from kledger_domain.limits import MIB
from kledger_domain.manifests import Hardware
from kledger_domain.verification.verdicts import HardwareMatch

# GPU MODE states the name of its job runner as the form factor.
_RUNNER = re.compile(r"\s*\brunner:\S*")
_BRANDS = frozenset(("nvidia", "geforce", "tesla", "amd", "instinct", "tensor", "core", "gpu"))


def _words(text: str) -> frozenset[str]:
    """The words that distinguish one GPU model from another, whatever the spacing or brand."""
    plain = _RUNNER.sub("", text).casefold()
    plain = re.sub(r"(?<=\d)\s+(?=gb\b)", "", re.sub(r"\brtx(?=\d)", "rtx ", plain))
    return frozenset(re.findall(r"[^\W_]+", plain)) - _BRANDS


@dataclass(frozen=True)
class Card:
    """One GPU model with its vendor's specifications. Unpublished ones are None or absent."""

    model: str
    variant: str = ""
    also: str = ""
    """Extra words that sources and drivers may add to the GPU's name."""
    gb_per_second: float | None = None
    cache_mib: int | None = None
    """The size of the L2 cache, plus the Infinity Cache on AMD GPUs."""
    tflops: dict[str, float] = field(default_factory=dict)
    """Peak dense TFLOPS, by `fp32`, `tf32`, `fp16` and `bf16`."""

    @property
    def name(self) -> str:
        """The canonical name under which this GPU is displayed."""
        return f"{self.model} {self.variant}".strip()

    @cached_property
    def _vocabulary(self) -> frozenset[str]:
        return _words(f"{self.name} {self.also}")

    def fits(self, words: frozenset[str]) -> bool:
        """Whether the words include this GPU's model, and all of them are true of this GPU."""
        return _words(self.model) <= words <= self._vocabulary


def _rates(fp32: float, tf32: float, half: float) -> dict[str, float]:
    return {"fp32": fp32, "tf32": tf32, "fp16": half, "bf16": half}


_A100, _A100_RATES = "NVIDIA A100", _rates(19.5, 156, 312)
_H100, _H200 = "NVIDIA H100", "NVIDIA H200"
_RTX_3090_RATES = {"fp32": 35.6, "fp16": 142, "bf16": 71}
_RTX_4090_RATES = {"fp32": 82.6, "tf32": 82.6, "fp16": 330.3, "bf16": 165.2}
_MI355X_RATES = {"fp32": 157.3, "fp16": 2516.6, "bf16": 2516.6}

# docs/evidence.md names the documents that the figures come from.
CARDS = (
    Card(_A100, "SXM4-40GB", "SXM HBM2", 1555, 40, _A100_RATES),
    Card(_A100, "SXM4-80GB", "SXM HBM2e", 2039, 40, _A100_RATES),
    Card(_A100, "PCIe 40GB", "HBM2", 1555, 40, _A100_RATES),
    Card(_A100, "PCIe 80GB", "HBM2e", 1935, 40, _A100_RATES),
    Card(_H100, "80GB HBM3", "SXM SXM5", 3350, 50, _rates(67, 495, 989)),
    Card(_H100, "PCIe", "80GB HBM2e", 2040, 50, _rates(51, 378, 756)),
    Card(_H100, "NVL", "PCIe 94GB HBM3", 3938, None, _rates(60, 417.5, 835.5)),
    # The driver calls the SXM variant plain "NVIDIA H200".
    Card(_H200, "", "SXM SXM5 141GB HBM3e", 4800, None, _rates(67, 495, 989)),
    Card(_H200, "NVL", "PCIe 141GB HBM3e", 4800, None, _rates(60, 417.5, 835.5)),
    Card("NVIDIA H20", "", "SXM SXM5 96GB HBM3"),
    Card("NVIDIA B200", "", "SXM SXM6 HGX 180GB 192GB HBM3e", 8000, 126, _rates(75, 1100, 2250)),
    Card("NVIDIA GB200", "", "NVL72 186GB HBM3e", 8000, 126, _rates(80, 1250, 2500)),
    Card("NVIDIA L4", "", "PCIe 24GB", 300, 48, _rates(30.3, 60, 121)),
    Card("NVIDIA L40", "", "PCIe 48GB", 864, None, _rates(90.5, 90.5, 181)),
    Card("NVIDIA L40S", "", "PCIe 48GB", 864, 96, _rates(91.6, 183, 362)),
    Card("NVIDIA A10G", "", "PCIe 24GB", 600, None, {"fp32": 35, "fp16": 70, "bf16": 70}),
    Card("NVIDIA T4", "", "PCIe 16GB", 320, 4, {"fp32": 8.1, "fp16": 65}),
    Card("NVIDIA GeForce RTX 3090", "", "PCIe 24GB", 936, 6, _RTX_3090_RATES),
    Card("NVIDIA GeForce RTX 4090", "", "PCIe 24GB", 1008, 72, _RTX_4090_RATES),
    Card("AMD Instinct MI300X", "", "OAM 192GB HBM3", 5325, 288, _rates(163.4, 653.7, 1307.4)),
    Card("AMD Instinct MI355X", "", "OAM 288GB HBM3E", 8000, 288, _MI355X_RATES),
)


@lru_cache(maxsize=1024)
def _gpus_matching(label: str) -> tuple[Card, ...]:
    """The GPUs that a hardware label could mean: none if unlisted, several if it has no variant.

    A driver names a MIG slice `<GPU> MIG <profile>`, so a slice never matches the whole GPU.
    """
    words = _words(label)
    fitting = tuple(gpu for gpu in CARDS if gpu.fits(words))
    return tuple(gpu for gpu in fitting if _words(gpu.name) == words) or fitting


def card_of(label: str) -> Card | None:
    """The GPU that a hardware label names; None unless exactly one in the table matches."""
    fitting = _gpus_matching(label)
    return fitting[0] if len(fitting) == 1 else None


def card_name(label: str) -> str:
    """The display name for a hardware label: its GPU's, or its model's if it has no variant."""
    if fitting := _gpus_matching(label):
        return fitting[0].name if len(fitting) == 1 else fitting[0].model
    return _RUNNER.sub("", label) or label


def match(actual: Hardware, claimed: Hardware) -> HardwareMatch:
    """Whether `actual` is the `claimed` hardware, one of the variants it could mean, or other."""
    meant, used = _gpus_matching(claimed.label), _gpus_matching(actual.label)
    if len(meant) == 1:
        return HardwareMatch.SAME if used == meant else HardwareMatch.OTHER
    if meant and used:
        fits = any(gpu in meant for gpu in used)
    else:
        fits = _words(claimed.label) in (_words(actual.label), _words(actual.product))
    if not fits:
        return HardwareMatch.OTHER
    return HardwareMatch.SOME_VARIANT if meant else HardwareMatch.SAME


def satisfies(actual: Hardware, claimed: Hardware) -> bool:
    """Whether `actual` is hardware that a claim about `claimed` could mean."""
    return match(actual, claimed) is not HardwareMatch.OTHER


def floor_ns(hardware: Hardware, input_bytes: int) -> float | None:
    """The minimum time for a GPU to read its input from memory; None if its specs are unknown."""
    gpu = card_of(hardware.label)
    if gpu is None or gpu.gb_per_second is None or gpu.cache_mib is None:
        return None
    return max(input_bytes - gpu.cache_mib * MIB, 0) / gpu.gb_per_second
