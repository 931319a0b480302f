"""Files and folders as entries, each format recognised by what it holds."""

import os
import sys
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from typing import BinaryIO

from kledger.importers.catalog import Catalog, is_catalog_row
from kledger.importers.entries import (
    Entry,
    Options,
    Progress,
    Record,
    Rejected,
    Run,
    Source,
    Unrecognised,
)
from kledger.importers.kernelbench.evaluation_run import read_evaluation
from kledger.importers.kernelbench.origin import Origins
from kledger.importers.kernelbench.tables import is_evaluation, is_timing_file
from kledger.importers.kernelbench.timing_file import read_timings
from kledger.importers.lone_manifests import LoneManifests
from kledger.importers.records import FORMATS, records_of
from kledger.importers.shelf import Shelf
from kledger.importers.text_window import TextWindow
from kledger.importers.unpacking import check_packing, text_of
from kledger_domain.bundles import DEFINITION_ROLES
from kledger_domain.errors import Refusal
from kledger_domain.limits import Limits

_BUNDLE_KEYS = frozenset(("run", *DEFINITION_ROLES))
_BUNDLE_NEEDS = "A bundle needs run, protocol and environment."
_MOST_FOREIGN = 5000
_LOG_FORMAT = "kernelledger.log/"


class Reader:
    """Reads the files of one import."""

    def __init__(self, options: Options, limits: Limits, progress: Progress) -> None:
        self._limits = limits
        self._progress = progress
        self._origins = Origins(options, limits)
        self._shelf = Shelf()
        self._lone = LoneManifests(self._shelf, limits)

    def read(self, source: Source) -> Generator[Entry, None, None]:
        try:
            with _opened(source) as file, closing(Shelf()) as shelf:
                if file.seekable():
                    check_packing(file, self._limits)
                catalog = Catalog(source.name, shelf, self._limits)
                window = TextWindow(self._text(source, file), self._limits)
                yield from self._entries(source, window, catalog)
                yield from catalog.entries(self._progress)
        except OSError as error:
            yield Rejected(source.name, f"Cannot be read: {error.strerror or error}.")
        except Refusal as refusal:
            yield Rejected(source.name, str(refusal))

    def lone_runs(self) -> Iterator[Entry]:
        """The runs that came without a bundle. Call it after the last file."""
        return self._lone.runs()

    def close(self) -> None:
        self._shelf.close()

    def _text(self, source: Source, file: BinaryIO) -> Iterator[str]:
        size = os.fstat(file.fileno()).st_size if source.path and file.seekable() else 0
        for piece in text_of(file, self._limits):
            self._progress(source.name, file.tell() / size if size else 0)
            yield piece

    def _entries(self, source: Source, window: TextWindow, catalog: Catalog) -> Iterator[Entry]:
        # A file whose records are all foreign is one fault, not one a row.
        foreign: list[Rejected] = []
        first_fault, read = "", 0
        for record in records_of(window, source.name):
            read += 1
            if not isinstance(record, Record):
                yield record
                continue
            value = record.value if isinstance(record.value, dict) else {}
            try:
                if is_catalog_row(value):
                    catalog.add(record)
                elif not _BUNDLE_KEYS.isdisjoint(value):
                    yield Run(record.where, value)
                elif "apiVersion" in value or ("kind" in value and "spec" in value):
                    yield from self._lone.add(record)
                elif is_timing_file(value):
                    yield from read_timings(value, source, self._origins, self._progress)
                elif is_evaluation(value):
                    yield from read_evaluation(value, source, self._origins, self._progress)
                elif read == 1 and str(value.get("format")).startswith(_LOG_FORMAT):
                    reason = "This is a ledger's event log. Load it with: kledger log restore FILE"
                    yield Unrecognised(source.name, reason)
                    return
                else:
                    fault = _unknown(record.value)
                    first_fault = first_fault or fault
                    foreign.append(Rejected(record.where, f"{fault} {_BUNDLE_NEEDS}"))
            except Refusal as refusal:
                yield Rejected(record.where, str(refusal))
            if len(foreign) < read or read > _MOST_FOREIGN:
                yield from foreign
                foreign.clear()
        if foreign and len(foreign) == read:
            yield Unrecognised(source.name, f"{first_fault} {FORMATS}")
        else:
            yield from foreign


def _unknown(value: object) -> str:
    if not isinstance(value, dict):
        return "Expected an object."
    if not value:
        return "The object is empty."
    keys = ", ".join(repr(key[:40]) for key in list(value)[:5])
    return f"An object with {keys} is not recognised."


@contextmanager
def _opened(source: Source) -> Iterator[BinaryIO]:
    if source.path is None:
        yield sys.stdin.buffer
    else:
        with source.path.open("rb") as file:
            yield file
