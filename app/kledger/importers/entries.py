"""What readers are given, and what they find."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kledger_domain.digests import Json
from kledger_domain.errors import invalid

EAGER_MODE = "eager"
MODE = r"[a-z][a-z0-9]{0,30}(?:_[a-z0-9][a-z0-9_-]{0,40})?"
"""A backend and its mode, as a timing file's name has them."""

Progress = Callable[[str, float], None]
"""Told a file's name and the share of it that is done."""


@dataclass(frozen=True)
class Options:
    """What the user says about KernelBench files that they do not say themselves."""

    problems: Path | None = None
    commit: str | None = None
    observed_at: str | None = None
    level: int | None = None
    name: str | None = None
    mode: str | None = None

    def __post_init__(self) -> None:
        if self.commit is not None and not re.fullmatch(r"[0-9a-f]{7,40}", self.commit):
            raise invalid("Expected a commit's 7 to 40 lowercase hex digits.", "--commit")
        if self.mode is not None and not re.fullmatch(MODE, self.mode):
            raise invalid("Expected eager, or a backend such as inductor_max-autotune.", "--mode")


@dataclass(frozen=True)
class Source:
    name: str
    """As messages give it."""
    path: Path | None
    """None for standard input."""


@dataclass(frozen=True, slots=True)
class Record:
    """One JSON or YAML value of a file, not yet recognised."""

    where: str
    value: Any
    size_bytes: int


@dataclass(frozen=True, slots=True)
class Run:
    where: str
    bundle: Json
    match_figures: bool = False
    timing_file: str | None = None


@dataclass(frozen=True, slots=True)
class Definition:
    where: str
    manifest: Json


@dataclass(frozen=True, slots=True)
class Skipped:
    """The file holds no result there."""

    where: str
    reason: str


@dataclass(frozen=True, slots=True)
class Rejected:
    where: str
    reason: str


@dataclass(frozen=True, slots=True)
class Unrecognised:
    """A whole file in no format that is read: a fault if it was named, not if it was come upon."""

    where: str
    reason: str


@dataclass(frozen=True, slots=True)
class LeftOut:
    """Rows of a catalog table that the ledger has no place for."""

    table: str
    rows: int


@dataclass(frozen=True, slots=True)
class Note:
    text: str


Entry = Run | Definition | Skipped | Rejected | Unrecognised | LeftOut | Note
