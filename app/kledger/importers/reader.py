"""Files and folders as entries, each format recognised by what it holds."""

import os
import sys
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, nullcontext
from itertools import chain, islice
from pathlib import Path

from kledger.importers.catalog import Catalog
from kledger.importers.datasets import Datasets
from kledger.importers.disk_buffer import DiskBuffer
from kledger.importers.entries import (
    Entry,
    FileRefusal,
    Options,
    Progress,
    Record,
    Rejected,
    Source,
    Unrecognised,
)
from kledger.importers.formats import FORMATS, SYNTAXES, WHAT_IS_READ, Reading
from kledger.importers.kernelbench.checkout import Origins
from kledger.importers.lone_manifests import LoneManifests
from kledger.importers.pages import is_page
from kledger.importers.text import Text, check_packing
from kledger_domain.errors import Refusal
from kledger_domain.limits import Limits

_BUNDLE_NEEDS = "A bundle needs run, protocol and environment."
_MOST_UNRECOGNISED = 5000
_DATA_SUFFIXES = (".json", ".jsonl", ".ndjson", ".yaml", ".yml", ".csv", ".tsv", ".gz", ".zst")


class Reader:
    """Reads the files of one import. `named` are the real paths of what the user named."""

    def __init__(
        self, options: Options, limits: Limits, progress: Progress, named: Sequence[Path] = ()
    ) -> None:
        self._limits = limits
        self._progress = progress
        self._origins = Origins(options, limits, named)
        self._buffer = DiskBuffer()
        self._lone = LoneManifests(self._buffer, limits)
        self.datasets = Datasets(self._buffer, limits)

    def read(self, source: Source) -> Generator[Entry, None, None]:
        """Yield a file's entries. A fault in the file is yielded as one too, not raised."""
        try:
            opened = source.path.open("rb") if source.path else nullcontext(sys.stdin.buffer)
            with opened as file, closing(DiskBuffer()) as buffer:
                size = 0
                if file.seekable():
                    check_packing(file, self._limits)
                    size = os.fstat(file.fileno()).st_size if source.path else 0
                text = Text(
                    file, self._limits, lambda at: self._progress(source.name, size and at / size)
                )
                catalog = Catalog(source.name, buffer, self._limits)
                records = _records(text, source.name)
                reading = Reading(
                    source,
                    self._origins,
                    catalog,
                    self._lone,
                    self.datasets,
                    self._progress,
                    self._limits,
                    records,
                )
                entries = _entries(records, reading)
                yield from (
                    _unless_stray(entries, source) if _may_be_stray(source, text) else entries
                )
                yield from catalog.entries(self._progress)
        except OSError as error:
            yield Rejected(source.name, f"Cannot be read: {error.strerror or error}.")
        except Refusal as refusal:
            yield Rejected(source.name, str(refusal))

    def waiting_runs(self) -> Iterator[Entry]:
        """The runs whose parts lie in several files. Call it after the last file."""
        yield from self._lone.runs()
        for path in self.datasets.files_wanted():
            # Errors here are ignored: they show up later as a trace's missing part.
            deque(self.read(Source(str(path), path, in_folder=True)), maxlen=0)
        yield from self.datasets.entries()

    def close(self) -> None:
        """Discard the buffered manifests."""
        self._buffer.close()


def _records(text: Text, name: str) -> Iterator[Record | Entry]:
    read, empty = next(read for detect, read in SYNTAXES if detect(text.head)), True
    try:
        for record in read(text, name):
            empty = False
            yield record
    except Refusal as refusal:
        yield Rejected(f"{name}:{text.line}", f"{refusal} Nothing after this was read.")
    else:
        if text.fault or empty:
            yield Rejected(name, str(text.fault or "The file is empty: it holds no record."))


def _entries(records: Iterator[Record | Entry], reading: Reading) -> Iterator[Entry]:
    # If no record in a file is recognised, report one error and not one for each record.
    unrecognised: list[Rejected] = []
    first_fault, count = "", 0
    for count, record in enumerate(records, 1):
        if not isinstance(record, Record):
            yield record
            continue
        value = record.value if isinstance(record.value, dict) else {}
        if read := next((read for detect, read in FORMATS if detect(value)), None):
            try:
                for entry in read(record, reading) or ():
                    yield entry
                    if isinstance(entry, Unrecognised):
                        return
            except FileRefusal:
                raise
            except Refusal as refusal:
                yield Rejected(record.where, str(refusal))
        else:
            fault = _why_unrecognised(record.value)
            first_fault = first_fault or fault
            unrecognised.append(Rejected(record.where, f"{fault} {_BUNDLE_NEEDS}"))
        if len(unrecognised) < count or count > _MOST_UNRECOGNISED:
            yield from unrecognised
            unrecognised.clear()
    if unrecognised and len(unrecognised) == count:
        yield Unrecognised(reading.source.name, f"{first_fault} {WHAT_IS_READ}")
    else:
        yield from unrecognised


def _may_be_stray(source: Source, text: Text) -> bool:
    """Whether a file was only found in a folder, and does not look like data to import."""
    named_as_data = source.name.lower().endswith(_DATA_SUFFIXES)
    return source.in_folder and not (
        named_as_data or "apiVersion" in text.head or is_page(text.head)
    )


def _unless_stray(entries: Iterator[Entry], source: Source) -> Iterator[Entry]:
    """Pass entries on, but report the file as unrecognised if all of them are errors."""
    faults: list[Rejected] = []
    for entry in islice(entries, _MOST_UNRECOGNISED):
        if not isinstance(entry, Rejected):
            yield from (
                [entry] if isinstance(entry, Unrecognised) else chain(faults, [entry], entries)
            )
            return
        faults.append(entry)
    if faults:
        yield Unrecognised(source.name, faults[0].reason)


def _why_unrecognised(value: object) -> str:
    if not isinstance(value, dict):
        return "Expected an object."
    if not value:
        return "The object is empty."
    keys = ", ".join(repr(key[:40]) for key in list(value)[:5])
    return f"An object with {keys} is not recognised."
