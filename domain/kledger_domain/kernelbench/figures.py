"""KernelBench's summary of a timing, and the fields of a run that state it."""

import math
import unicodedata
from typing import Annotated, Self

from pydantic import ConfigDict, Field, model_validator

from kledger_domain.digests import Json
from kledger_domain.manifests.fields import Positive, Strict

# Eleven days, which keeps every figure in nanoseconds below 2^53.
MOST_MS = 1e9
_LEAST_MS = 1e-6
_Z_95 = 1.96
_Milliseconds = Annotated[float, Field(ge=0, le=MOST_MS)]


class Figures(Strict):
    """In milliseconds. Forks add fields of their own, which are ignored."""

    model_config = ConfigDict(extra="ignore", alias_generator=None)

    mean: Annotated[float, Field(ge=_LEAST_MS, le=MOST_MS)]
    std: _Milliseconds
    min: _Milliseconds
    max: _Milliseconds
    num_trials: Positive
    hardware: object = None

    @model_validator(mode="after")
    def _mean_lies_among_the_samples(self) -> Self:
        if not self.min <= self.mean <= self.max:
            raise ValueError(
                f"The mean, {self.mean:g}, is not between min and max ({self.min:g} and "
                f"{self.max:g}). All three should be in milliseconds."
            )
        return self

    def run_fields(self) -> Json:
        half_width = _Z_95 * self.std / math.sqrt(self.num_trials)
        low = max(self.mean - half_width, self.min)
        latency = {
            "mean": nanoseconds(self.mean),
            "minimum": nanoseconds(self.min),
            "maximum": nanoseconds(self.max),
            "confidence95": [nanoseconds(low), nanoseconds(self.mean + half_width)],
        }
        std = {"metric": "latency", "statistic": "std", "unit": "ns"}
        return {
            "timing": {
                "primaryStatistic": "mean",
                "samples": self.num_trials,
                "latencyNs": latency,
            },
            "measurements": [std | {"value": nanoseconds(self.std)}],
        }

    def metrics(self) -> Json:
        return {"mean_ms": self.mean, "std_ms": self.std, "min_ms": self.min, "max_ms": self.max}


def nanoseconds(milliseconds: float) -> int:
    return math.floor(milliseconds * 1e6 + 0.5)


def card_name(stated: object) -> str | None:
    """The value of a `hardware` field, if it names anything."""
    name = " ".join(unicodedata.normalize("NFC", stated).split()) if isinstance(stated, str) else ""
    return name if name and name.isprintable() else None
