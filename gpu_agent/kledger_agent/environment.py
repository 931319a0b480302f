"""Settings that are read from `KLEDGER_*` variables."""

from typing import Self

from pydantic import ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from kledger_domain.errors import invalid


class FromEnvironment(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="KLEDGER_", env_ignore_empty=True, allow_inf_nan=False
    )

    @classmethod
    def read(cls) -> Self:
        try:
            return cls()
        except ValidationError as error:
            fault = error.errors()[0]
            message = f"{fault['msg']}; got {fault['input']!r}. Correct it or unset it."
            raise invalid(message, f"KLEDGER_{str(fault['loc'][0]).upper()}") from None
