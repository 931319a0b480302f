"""Deadlines, budgets, limits and confinement, from `KLEDGER_*` variables."""

import os
from typing import Literal, Self

from pydantic import BaseModel, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from kledger_domain.limits import from_variables


class MeasuringSettings(BaseModel, allow_inf_nan=False):
    """The settings of measuring. Each field is read from `KLEDGER_<NAME>`."""

    start_timeout_seconds: PositiveFloat = Field(
        default=120, description="For a child to import torch and open the device."
    )
    load_timeout_seconds: PositiveFloat = Field(
        default=180, description="To import the problem, generate its inputs and build its model."
    )
    compile_timeout_seconds: PositiveFloat = Field(
        default=600, description="To import and build a candidate, and for a model's first call."
    )
    check_timeout_seconds: PositiveFloat = Field(
        default=600, description="To compare a candidate's whole outputs, in each process."
    )
    time_timeout_seconds: PositiveFloat = Field(
        default=600, description="For warm-up and samples, in each process."
    )
    sample_budget_seconds: NonNegativeFloat = Field(
        default=3, description="A process stops short of 100 samples after this, once it has 5."
    )
    warmup_seconds: NonNegativeFloat = Field(
        default=0.3, description="The least warm-up; up to five times this while clocks move."
    )
    cpu_memory_gb: NonNegativeFloat | None = Field(
        default=None,
        description="The most main memory for each side, with all that it starts. "
        "Unset, half of the host's or the container's. 0: no limit.",
    )
    scratch_gb: NonNegativeFloat | None = Field(
        default=None,
        description="The most that each side may keep on disk. "
        "Unset, 8 or half of what is free, whichever is less. 0: no limit.",
    )
    build_cache_gb: NonNegativeFloat = Field(
        default=10,
        description="The most that compiled extensions may take in `$XDG_CACHE_HOME/kledger`. "
        "The least recently used go first. 0: keep none.",
    )
    max_processes: NonNegativeInt = Field(
        default=256, description="The most processes that each side may run at once. 0: no limit."
    )
    confine: Literal["auto", "on", "off"] = Field(
        default="auto",
        description="Where nothing can confine code, `auto` runs only your own files and `on` "
        "runs none. `off` confines nothing and runs any code with your rights.",
    )
    readable: str = Field(
        default="",
        description="Further files and folders that confined code may read, separated by colons.",
    )

    @classmethod
    def read(cls) -> Self:
        """Read the settings from this process's environment. Raises `Refusal` for a bad one."""
        return from_variables(cls, os.environ)
