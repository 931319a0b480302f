"""A run's bundle, and the text of its files."""

import base64

from starlette.responses import Response

from kledger.web.pages.run import find
from kledger.web.rendering import render
from kledger.web.visits import Visit, missing
from kledger.web.wording import indented

_LONGEST_SHOWN = 100_000


def bundle(visit: Visit) -> Response:
    run = find(visit, "Bundle", artifacts=visit.given("artifacts") == "true")["run"]
    return Response(indented(run["manifest"]) + "\n", media_type="application/json")


def page(visit: Visit) -> Response:
    file = visit.ask("File", digest=visit.part("digest"))["artifact"]
    if file is None:
        raise missing("No artifact has this digest.")
    content = base64.b64decode(file["base64"])
    start = content[: _LONGEST_SHOWN // visit.squeeze]
    text = None if b"\0" in start else _visible(start.decode(errors="backslashreplace"))
    return render(visit, "file.html", file=file, text=text, cut=len(start) < len(content))


def _visible(text: str) -> str:
    """Whoever approves a file must see all that is in it, marks that reorder text included."""
    return "".join(
        c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text.replace("\r\n", "\n")
    )
