"""The home page, and lists of runs."""

from starlette.responses import Response

from kledger.web.rendering import redirect, render
from kledger.web.visits import Visit
from kledger_domain.digests import Json
from kledger_domain.errors import invalid
from kledger_domain.evidence import EvidenceLevel

_TEXT_FILTERS = ("operation", "hardware", "dtype", "source", "status", "finding")
_FLAG_FILTERS = ("contradicted", "stale")


def home(visit: Visit) -> Response:
    return render(visit, "home.html", **visit.ask("Home", first=visit.room(6)))


def search(visit: Visit) -> Response:
    text = visit.given("q")
    if text is None:
        return redirect("/runs")
    found = visit.ask("Search", text=text, first=visit.room(25), after=visit.given("after"))
    return render(visit, "runs.html", text=text, chosen={}, found=found["search"])


def runs(visit: Visit) -> Response:
    chosen = _filter(visit)
    found = visit.ask(
        "Runs", filter=chosen, first=visit.room(25), after=visit.given("after"), asOf=visit.as_of
    )
    return render(visit, "runs.html", text=None, chosen=chosen, found=found["runs"])


def _filter(visit: Visit) -> Json:
    """The names are those of `RunFilter`."""
    chosen: Json = {name: value for name in _TEXT_FILTERS if (value := visit.given(name))}
    if level := visit.given("evidenceLevel"):
        if level.upper() not in EvidenceLevel.__members__:
            raise invalid(f"The levels are {', '.join(EvidenceLevel).lower()}.", "evidenceLevel")
        chosen["evidenceLevel"] = level.upper()
    for name in _FLAG_FILTERS:
        if (flag := visit.given(name)) not in (None, "true", "false"):
            raise invalid("Give true or false.", name)
        if flag:
            chosen[name] = flag == "true"
    return chosen
