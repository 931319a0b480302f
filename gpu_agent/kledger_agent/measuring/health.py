"""Whether a card's readings allow its times to be trusted. A CPU's load never counts."""

from collections.abc import Sequence

from kledger_domain.digests import Json
from kledger_domain.units import counted

# The power cap is not among them: large matrix products run at it on a sound card.
_SLOWDOWNS = {
    "hardware_slowdown": "The card's hardware slowed its clocks.",
    "hardware_power_brake": "The power supply braked the card's clocks.",
    "hardware_thermal_slowdown": "The card was too hot, and its hardware slowed its clocks.",
    "software_thermal_slowdown": "The card was too hot, and its driver slowed its clocks.",
}


def complaints(readings: Sequence[Json], own_processes: int) -> list[str]:
    found = [
        f"The card's health could not be read through NVML: {reading['unreadable']}."
        for reading in readings
        if "unreadable" in reading
    ][:1]
    reasons = {reason for reading in readings for reason in reading.get("throttleReasons") or ()}
    found += [complaint for reason, complaint in _SLOWDOWNS.items() if reason in reasons]
    others = max((reading.get("processes") or 0 for reading in readings), default=0) - own_processes
    if others > 0:
        found.append(f"The card was shared with {counted(others, 'other program')}.")
    return found
