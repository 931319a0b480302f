"""Reading text copied from KernelIndex run pages, where a bundle is surrounded by other text."""

import re
from collections.abc import Iterator

from kledger.importers.entries import Record, Rejected
from kledger.importers.json_records import Splitter
from kledger.importers.text import Text, too_long
from kledger_domain.bundles import DEFINITION_ROLES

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
# If a no-break space follows a key's colon, every space on that line was converted to one.
_UNBROKEN = re.compile(r'^"\w++":\xa0.*', re.MULTILINE)


def has_page_words(text: str) -> bool:
    """Whether a line begins with one of a run page's headings."""
    return bool(_PAGE_WORDS.search(text))


def is_page(text: str) -> bool:
    """Whether text may be a copied run page: it has such a heading, or a bundle's opening."""
    return has_page_words(text) or bool(_BUNDLE.search(text))


def page_records(source: Text, name: str) -> Iterator[Record | Rejected]:
    """Read the bundles in copied pages one by one, so that a truncated one affects no other."""
    limits = source.limits
    if len(text := source.start(limits.max_request_bytes)) > limits.max_request_bytes:
        raise too_long(limits)
    text = _UNBROKEN.sub(lambda line: line[0].replace("\xa0", " "), _MARGIN.sub("", text))
    sections = _SECTION.split(text)
    line = 1
    for section in sections:
        splitter = Splitter(iter([section]), limits, line)
        while splitter.skip_to(_BUNDLE, 0):
            yield splitter.record(f"{name}:{splitter.line}")
        if not _BUNDLE.search(section) and (section.startswith(_HEADING) or len(sections) == 1):
            yield Rejected(f"{name}:{line}", _without_manifest(section))
        line += section.count("\n")


def _without_manifest(section: str) -> str:
    fault = "Part of its manifest is missing" if "apiVersion" in section else "It has no manifest"
    return (
        f'This looks like a KernelIndex run page. {fault}: expand "Show manifest" before '
        "copying, and copy the whole page as plain text."
    )
