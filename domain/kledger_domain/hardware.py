"""The cards that the ledger knows, and when two pieces of hardware count as the same."""

from dataclasses import dataclass, field

from kledger_domain.limits import MIB
from kledger_domain.manifests import Hardware

CPU_FORM_FACTOR = "CPU"


@dataclass(frozen=True)
class Card:
    product: str
    architecture: str
    form_factor: str | None = None
    bytes_per_second: float | None = None
    l2_bytes: int | None = None
    peak_flops: dict[str, float] = field(default_factory=dict)
    """Dense FLOP/s by `fp32`, `tf32`, `fp16` and `bf16`."""


def _flops(fp32: float, tf32: float, half: float) -> dict[str, float]:
    return {"fp32": fp32 * 1e12, "tf32": tf32 * 1e12, "fp16": half * 1e12, "bf16": half * 1e12}


CARDS = {
    "NVIDIA H100 80GB HBM3": Card(
        "NVIDIA H100", "sm_90", "80GB HBM3", 3.35e12, 50 * MIB, _flops(67, 495, 989)
    ),
    "NVIDIA H100 PCIe": Card(
        "NVIDIA H100", "sm_90", "PCIe", 2.04e12, 50 * MIB, _flops(51, 378, 756)
    ),
    "NVIDIA H100 NVL": Card("NVIDIA H100", "sm_90", "NVL"),
    "NVIDIA H200": Card("NVIDIA H200", "sm_90"),
    "NVIDIA A100-SXM4-80GB": Card("NVIDIA A100", "sm_80", "SXM4-80GB"),
    "NVIDIA A100-SXM4-40GB": Card("NVIDIA A100", "sm_80", "SXM4-40GB"),
    "NVIDIA B200": Card("NVIDIA B200", "sm_100"),
    "NVIDIA GeForce RTX 4090": Card("NVIDIA GeForce RTX 4090", "sm_89"),
}
"""By the name that the driver reports. A card's entry is inside its runs' digests: never edit its
product, architecture or form factor."""

_BY_IDENTITY = {(card.product, card.form_factor): card for card in CARDS.values()}
_WITH_VARIANTS = frozenset(card.product for card in CARDS.values() if card.form_factor)


def hardware_named(device_name: str) -> Hardware:
    """The hardware for a name such as `NVIDIA H100 PCIe`. An unlisted card keeps its name.

    The driver names a MIG slice `<card> MIG <profile>`, so a slice is never its card.
    """
    name = device_name.strip()[:200]
    card = CARDS.get(name, Card(name, "unknown"))
    words = set(name.lower().split())
    nvidia = words & {"nvidia", "tesla", "geforce", "quadro"}
    vendor = "nvidia" if nvidia else next(iter(sorted(words & {"amd", "intel"})), "unknown")
    form_factor = {"formFactor": card.form_factor} if card.form_factor else {}
    return Hardware.model_validate(
        {"vendor": vendor, "product": card.product, "architecture": card.architecture} | form_factor
    )


def card_of(hardware: Hardware) -> Card | None:
    return _BY_IDENTITY.get((hardware.product, hardware.form_factor))


def satisfies(actual: Hardware, claimed: Hardware) -> bool:
    """Whether a measurement on `actual` can speak for a claim about `claimed`."""
    return (
        (actual.vendor, actual.product, actual.architecture)
        == (claimed.vendor, claimed.product, claimed.architecture)
    ) and claimed.form_factor in (None, actual.form_factor)


def names_no_variant(claimed: Hardware) -> bool:
    return claimed.form_factor is None and claimed.product in _WITH_VARIANTS


def floor_ns(hardware: Hardware, input_bytes: int) -> float | None:
    """The least time in which the card can read its input, or None without figures for it."""
    card = card_of(hardware)
    if card is None or card.bytes_per_second is None or card.l2_bytes is None:
        return None
    return max(input_bytes - card.l2_bytes, 0) / card.bytes_per_second * 1e9
