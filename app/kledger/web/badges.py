"""A small image of a run's time and evidence level, for a README."""

from starlette.responses import Response

from kledger.web.page_request import PageRequest
from kledger.web.pages.run import find
from kledger.web.rendering import templates
from kledger.web.wording import clip, standing, words

_LABEL, _WARNING, _BAD = "#2b303a", "#8a5a00", "#b9301f"
_COLOURS = {
    "reported": "#626b78",
    "reproducible": "#1f63c6",
    "verified": "#17784a",
    "replicated": "#0b5d39",
    "superseded": _WARNING,
}
_THIN = frozenset(" .,fijlrtI")


def badge(request: PageRequest) -> Response:
    """A run's SVG badge, with its time and GPU, its evidence level or state, and any findings."""
    run = find(request, "Badge")["run"]
    state = standing(run)
    time = f"{run['headline']} on " if run["headline"] else ""
    # XML has no way to write most control characters, not even escaped.
    label = "".join(c if c.isprintable() else " " for c in time + run["card"])
    texts = [clip(label, 60), state + (", stale" if run["stale"] else "")]
    if findings := ", ".join(words(finding["code"]).lower() for finding in run["findings"]):
        texts.append(clip(findings, 80))
    image = templates.get_template("badge.svg").render(
        texts=texts,
        widths=list(map(_width, texts)),
        colours=(_LABEL, _COLOURS.get(state, _BAD), _WARNING),
    )
    return Response(image, media_type="image/svg+xml")


def _width(text: str) -> int:
    """Guess a text's width in pixels. It is stretched to that, and so fits in any font."""
    return sum(4 if character in _THIN else 7 for character in text)
