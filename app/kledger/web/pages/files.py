"""The pages that show stored files: one file, or all the source of a run."""

import base64
from contextlib import suppress
from operator import itemgetter

from starlette.responses import Response

from kledger.web.page_request import PageRequest
from kledger.web.pages import run
from kledger.web.rendering import render
from kledger_domain.digests import Json
from kledger_domain.errors import Refusal, not_found
from kledger_domain.functions.packs import parse_pack, readable

_LONGEST_SHOWN = 100_000


def page(request: PageRequest) -> Response:
    """A file's page, which shows its beginning unless it is binary."""
    file = _read(request, request.path_part("digest"), _LONGEST_SHOWN // request.shortening)
    return render(request, "file.html", file=file)


def source(request: PageRequest) -> Response:
    """A run's source, with the form by which a maintainer who has read it approves it."""
    found = run.find(request, "Source")["run"]
    held = found["sourceFiles"] or []
    room, read = _LONGEST_SHOWN // request.shortening, {}
    # The shortest come first, so that one long file does not cut them all.
    for file in sorted(held, key=itemgetter("size")):
        read[file["digest"]] = _read(request, file["digest"], room) | file
        room = max(room - file["size"], 0)
    kernel_first = [read[file["digest"]] for file in reversed(held)]
    return render(request, "source.html", run=found, files=kernel_first)


def _read(request: PageRequest, digest: str, room: int) -> Json:
    """A file with the `text` of its first `room` bytes, and whether that is `cut` short."""
    file: Json | None = request.query("File", digest=digest)["artifact"]
    if file is None:
        raise not_found("No artifact has this digest.")
    content = base64.b64decode(file["base64"])
    with suppress(Refusal):
        # A function's files are packed into one line of JSON.
        content = readable(parse_pack(content)).encode()
    start = content[:room]
    text = None if b"\0" in start else _visible(start.decode(errors="backslashreplace"))
    return file | {"text": text, "cut": len(start) < len(content)}


def _visible(text: str) -> str:
    """Escape what is unprintable, such as marks that reorder text: an approver must see it all."""
    return "".join(
        c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text.replace("\r\n", "\n")
    )
