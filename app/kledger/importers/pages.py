"""The copied text of KernelIndex run pages, where a bundle lies amid other text."""

import re
from collections.abc import Iterator

from kledger.importers.entries import Record, Rejected
from kledger.importers.json_records import next_record
from kledger.importers.text_window import TextWindow
from kledger_domain.bundles import DEFINITION_ROLES
from kledger_domain.limits import Limits

_HEADING = "Canonical manifest"
_PAGE_WORDS = re.compile(
    rf"^[>\s}}]{{0,20}}(?:{_HEADING}|Show manifest|Primary measurement|Cite this record)",
    re.MULTILINE,
)
_SECTION = re.compile(rf"^(?={_HEADING})", re.MULTILINE)
_KEYS = "|".join(("run", *DEFINITION_ROLES, "artifacts", "provenance"))
_BUNDLE = re.compile(rf'\{{\s*+"(?:{_KEYS})"\s*+:\s*+[{{\[]')
# Browsers indent with no-break spaces, and mail programs quote with ">".
_MARGIN = re.compile(r"^[> \t\xa0]+", re.MULTILINE)
# Where one follows a key's colon, every space of the line was turned into one.
_UNBROKEN = re.compile(r'^"\w++":\xa0.*', re.MULTILINE)


def has_page_words(text: str) -> bool:
    return bool(_PAGE_WORDS.search(text))


def is_page(text: str) -> bool:
    return has_page_words(text) or bool(_BUNDLE.search(text))


def page_records(text: str, name: str, limits: Limits) -> Iterator[Record | Rejected]:
    """Each page's section is read apart, so that one cut short does not swallow the next."""
    text = _UNBROKEN.sub(lambda line: line[0].replace("\xa0", " "), _MARGIN.sub("", text))
    sections = _SECTION.split(text)
    line = 1
    for section in sections:
        window = TextWindow(iter([section]), limits, line)
        window.grow()
        while found := _BUNDLE.search(window.text, window.at):
            window.take(found.start() - window.at)
            yield next_record(window, f"{name}:{window.line}")
        if window.at == 0 and (section.startswith(_HEADING) or len(sections) == 1):
            yield Rejected(f"{name}:{line}", _without_manifest(section))
        line += section.count("\n")


def _without_manifest(section: str) -> str:
    fault = "Part of its manifest is missing" if "apiVersion" in section else "It has no manifest"
    return (
        f'This looks like a KernelIndex run page. {fault}: expand "Show manifest" before '
        "copying, and copy the whole page as plain text."
    )
