"""Deadlines, budgets and confinement, from `KLEDGER_*` variables."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from kledger_domain.errors import invalid


class MeasuringSettings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="KLEDGER_", env_ignore_empty=True, allow_inf_nan=False
    )

    start_timeout_seconds: PositiveFloat = Field(
        default=120, description="For a child to import torch and open the device."
    )
    load_timeout_seconds: PositiveFloat = Field(
        default=180, description="To import the problem, draw its inputs and build its model."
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
    confine: Literal["auto", "on", "off"] = Field(
        default="auto", description="Run children in bubblewrap: where it works, always or never."
    )


def current_settings() -> MeasuringSettings:
    try:
        return MeasuringSettings()
    except ValidationError as error:
        fault = error.errors()[0]
        message = f"{fault['msg']}; got {fault['input']!r}. Correct it or unset it."
        raise invalid(message, f"KLEDGER_{str(fault['loc'][0]).upper()}") from None
