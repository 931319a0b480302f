"""How a run's manifest records memory: as one of its `measurements`, in bytes."""

from collections.abc import Iterable

from kledger_domain.bundles import Bundle
from kledger_domain.digests import Json

BYTES = "bytes"
PEAK = "peak_memory_beyond_inputs"
"""The most that one call holds at once, less what was allocated before the call."""
TOTAL = "peak_memory_with_inputs"
"""The most that a whole process holds on its GPU, as Liger reports. It is never a `PEAK`."""


def peak_measurement(peak: int) -> Json:
    """One call's peak as an entry of a timed run's `measurements`.

    A run with no `timing` must not get one, since its first measurement is its primary figure.
    """
    return {"metric": PEAK, "unit": BYTES, "statistic": "max", "value": peak}


def peak_bytes(bundle: Bundle) -> int | None:
    """One call's peak memory beyond its inputs; None if the run does not state it."""
    return peak_in(bundle.run.normalised["spec"].get("measurements", ()))


def peak_in(measurements: Iterable[Json]) -> int | None:
    """The same, from the `measurements` of a run's manifest."""
    for stated in measurements:
        if (stated["metric"], stated["unit"]) == (PEAK, BYTES) and 0 <= stated["value"] < 2**53:
            return round(float(stated["value"]))
    return None
