"""The inputs of an import, and the entries that reading them yields."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from kledger_domain.digests import Json
from kledger_domain.errors import ErrorCode, Refusal, invalid
from kledger_domain.manifests.fields import timestamp_of

EAGER_MODE = "eager"
MODE = r"[a-z][a-z0-9]{0,30}(?:_[a-z0-9][a-z0-9_-]{0,40})?"
"""A backend and its mode, as a timing file's name has them."""

Progress = Callable[[str, float], None]
"""A callback that gets a file's name and the fraction of it that has been read."""

_MOST_NAME_CHARACTERS = 100


class FileRefusal(Refusal):
    """An error that applies to a whole file, and so stops it from being read further."""

    def __init__(self, message: str) -> None:
        super().__init__(ErrorCode.INVALID, message)


@dataclass(frozen=True)
class Options:
    """The facts that the user gives, where the files do not state them."""

    problems: Path | None = None
    commit: str | None = None
    observed_at: str | None = None
    level: int | None = None
    name: str | None = None
    mode: str | None = None
    card: str | None = None

    def __post_init__(self) -> None:
        if self.commit is not None and not re.fullmatch(r"[0-9a-f]{7,40}", self.commit):
            raise invalid("Expected a commit's 7 to 40 lowercase hex digits.", "--commit")
        if self.mode is not None and not re.fullmatch(MODE, self.mode):
            raise invalid("Expected eager, or a backend such as inductor_max-autotune.", "--mode")

    def name_or(self, default: str, what: str) -> str:
        """The name given for `what`, such as a timing host, or else the default."""
        name = unicodedata.normalize("NFC", self.name or default)
        if not 0 < len(name) <= _MOST_NAME_CHARACTERS or not name.isprintable() or "/" in name:
            raise FileRefusal(
                f"The {what} needs a name of up to {_MOST_NAME_CHARACTERS} characters with no "
                "slash. Add --name NAME."
            )
        return name


@dataclass(frozen=True)
class Source:
    """A file to import, or standard input."""

    name: str
    """The file's name as it appears in messages."""
    path: Path | None
    """The file's path; None for standard input."""
    in_folder: bool = False
    """Whether the file was found in a folder, and not named by the user."""

    @property
    def stem(self) -> str:
        """The file's name without its format's and compression's suffixes; empty for a pipe."""
        name = self.path.name if self.path else ""
        return re.sub(r"(?i)(\.(jsonl?|txt|gz|zst))+$", "", name)

    @cached_property
    def written_at(self) -> str:
        """The fallback date for results: the file's modification time, or now for a pipe."""
        if self.path and self.path.is_file():
            return timestamp_of(datetime.fromtimestamp(self.path.stat().st_mtime, UTC))
        return timestamp_of(datetime.now(UTC))

    @property
    def how_dated(self) -> str:
        """A clause for the import's report, which says that the fallback date was used."""
        is_file = self.path and self.path.is_file()
        when = "when the file was last written" if is_file else "the time of this import"
        return f"it is dated {self.written_at}, {when} (or give --observed-at)"


@dataclass(frozen=True, slots=True)
class Record:
    """One JSON or YAML value of a file, not yet recognised."""

    where: str
    value: Any
    size_bytes: int


@dataclass(frozen=True, slots=True)
class Run:
    """A run's bundle to ingest, and where it was read."""

    where: str
    bundle: Json
    match_figures: bool = False
    timing_file: str | None = None


@dataclass(frozen=True, slots=True)
class Definition:
    """A manifest other than a run to register, and where it was read."""

    where: str
    manifest: Json


@dataclass(frozen=True, slots=True)
class SignedResults:
    """The results in another ledger's log. They must be used before the next entry is read."""

    where: str
    source: Json
    """The export's `key` and `checkpoint`."""
    results: Iterator[tuple[int, Json]]


@dataclass(frozen=True, slots=True)
class Skipped:
    """A place in a file that holds no result, which is not an error."""

    where: str
    reason: str


@dataclass(frozen=True, slots=True)
class Rejected:
    """A record or a file that could not be imported, and why."""

    where: str
    reason: str
    count: int = 1
    """The number of records that this rejection covers."""


@dataclass(frozen=True, slots=True)
class Unrecognised:
    """A file in no known format: an error if the user named it, but not if it was in a folder."""

    where: str
    reason: str


@dataclass(frozen=True, slots=True)
class LeftOut:
    """Rows of a catalog table that the ledger has no place for."""

    table: str
    rows: int


@dataclass(frozen=True, slots=True)
class Note:
    """A remark for the import's report."""

    text: str


Entry = Run | Definition | SignedResults | Skipped | Rejected | Unrecognised | LeftOut | Note
