"""Which syntax a file is in, told from its text."""

import re
from collections.abc import Iterator

from kledger.importers.entries import Record, Rejected, Unrecognised
from kledger.importers.json_records import has_a_value_a_line, json_records
from kledger.importers.pages import has_page_words, is_page, page_records
from kledger.importers.text_window import TextWindow
from kledger.importers.yaml_records import yaml_records
from kledger_domain.errors import Refusal

FORMATS = (
    "Import reads bundles and manifests (JSON, JSON Lines or YAML), KernelIndex run pages and "
    "catalog exports, and KernelBench timing files and evaluation runs."
)

_HEAD_CHARACTERS = 256 * 1024
_JSON = re.compile(r'\s*+(?:\{|\[\s*+(?:[{\[\]"\d-]|null|$))')
_FLOW_YAML = re.compile(r"[\s\[]*+\{\s*+[a-zA-Z]++: ")
_YAML_KEY = r"^[ -]*+{0}(?:apiVersion|kind|spec|run|artifacts){0} *:(?:\s|$)"
_YAML = re.compile(_YAML_KEY.format(""), re.MULTILINE)
_QUOTED_YAML = re.compile(_YAML_KEY.format("[\"']"), re.MULTILINE)
_CSV_HEADER = re.compile(r'(?=.*\b(?:run_?)?digest\b)[\w" ]++(?:[,;\t][\w" ]++){3,}', re.IGNORECASE)


def records_of(window: TextWindow, name: str) -> Iterator[Record | Rejected | Unrecognised]:
    empty = True
    try:
        for record in _by_syntax(window, name):
            empty = False
            yield record
    except Refusal as refusal:
        yield Rejected(f"{name}:{window.line}", f"{refusal} Nothing after this was read.")
    else:
        if window.fault:
            yield Rejected(name, str(window.fault))
        elif empty:
            yield Rejected(name, "The file is empty: it holds no record.")


def _by_syntax(window: TextWindow, name: str) -> Iterator[Record | Rejected | Unrecognised]:
    head = window.peek(_HEAD_CHARACTERS)
    is_json = bool(_JSON.match(head))
    if has_a_value_a_line(head) and not (is_json and head.lstrip().startswith("[")):
        yield from json_records(window, name, by_line=True)
    elif "\0" in head and not is_json:
        reason = "This is not text, gzip or Zstandard. If it is an archive, unpack it first."
        yield Unrecognised(name, reason)
    elif has_page_words(head):
        yield from _as_page(window, name)
    elif _FLOW_YAML.match(head) or (_YAML.search(head) and not is_json and not is_page(head)):
        yield from yaml_records(window, name)
    elif is_json or not head.strip():
        yield from json_records(window, name, by_line=False)
    elif _CSV_HEADER.match(head[:2000]):
        yield Unrecognised(
            name,
            "A CSV export lacks the manifests, so it cannot be imported. "
            "Export JSON Lines instead: kledger export runs.jsonl",
        )
    elif is_page(head):
        yield from _as_page(window, name)
    elif _QUOTED_YAML.search(head):
        yield from yaml_records(window, name)
    else:
        first = head.strip().partition("\n")[0][:40]
        yield Unrecognised(name, f"A file that begins with {first!r} is not recognised. {FORMATS}")


def _as_page(window: TextWindow, name: str) -> Iterator[Record | Rejected]:
    most = window.limits.max_request_bytes
    text = window.peek(most + 1)
    if len(text) > most:
        raise window.too_long()
    return page_records(text, name, window.limits)
