"""Everything that an operator can set, each as a `KLEDGER_*` environment variable."""

import os
from pathlib import Path

from pydantic import Field, PositiveFloat

from kledger_domain.limits import Limits, from_variables

DEFAULT_SITE = "http://127.0.0.1:8000"


class Settings(Limits, allow_inf_nan=False):
    """The limits on input, and the options of the ledger and its server."""

    tolerance: float = Field(
        default=0.10,
        gt=0,
        le=0.5,
        description="How far a rerun may differ from a claim and confirm it: 0.1 is ±10%.",
    )
    lease_seconds: PositiveFloat = Field(
        default=30, description="How long a rerun stays with an agent that sends no heartbeat."
    )
    drain_patience_seconds: PositiveFloat = Field(
        default=30, description="How long `agent --drain` waits for a ledger that does not answer."
    )
    lock_timeout_seconds: PositiveFloat = Field(
        default=60, description="How long a write waits for the one before it."
    )
    contributor_daily_bytes: int = Field(
        default=256 * 1024 * 1024,
        ge=0,
        description="What one contributor may add to the ledger in 24 hours.",
    )
    signing_key: Path | None = Field(
        default=None,
        description="The checkpoint key's file. Unset, it lies beside a SQLite file, or under "
        "`$XDG_STATE_HOME/kledger` for PostgreSQL.",
    )
    public_url: str | None = Field(
        default=None,
        pattern=r"^https?://[A-Za-z0-9.:\[\]-]+/?$",
        description="The server's address in permalinks and citations; it also answers to that "
        "name. Unset, links use the request's own.",
    )
    response_cache_bytes: int = Field(
        default=16 * 1024 * 1024,
        ge=0,
        description="The size of each server process's response cache; 0 turns it off.",
    )


def read_settings() -> Settings:
    """Read the settings from this process's environment variables."""
    return from_variables(Settings, os.environ)
