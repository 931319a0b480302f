"""The forms on a run's page. One that is refused comes back with all that was typed."""

from collections.abc import Callable
from hashlib import sha256

from starlette.responses import Response

from kledger.web.pages import run
from kledger.web.rendering import fitted, redirect, status_of
from kledger.web.visits import Visit, address
from kledger_domain.digests import Json
from kledger_domain.errors import Refusal, Unavailable, invalid
from kledger_domain.manifests.fields import nanoseconds


def attest(visit: Visit) -> Response:
    def given() -> Json:
        return _post(visit, "type", "environmentSummary") | {"observedNs": _observed(visit)}

    return _submit(visit, "attestations", "Attest", given)


def report(visit: Visit) -> Response:
    return _submit(visit, "issues", "Report", lambda: _post(visit, "category"))


def rerun(visit: Visit) -> Response:
    return _submit(visit, "reruns", "Rerun", lambda: {"anyHardware": "anyHardware" in visit.form})


def _submit(visit: Visit, section: str, mutation: str, given: Callable[[], Json]) -> Response:
    ref = visit.part("ref")
    try:
        visit.change(mutation, given() | {"run": ref})
    except (Refusal, Unavailable) as error:
        message = error.message if isinstance(error, Refusal) else error.problem
        field = error.field[-1] if isinstance(error, Refusal) and error.field else None
        refused = run.Refused(section, field, message, status_of(error))
        return fitted(lambda again: run.page(again, refused), visit)
    return redirect(f"{address('runs', ref)}#{section}")


def _post(visit: Visit, *more: str) -> Json:
    typed = {name: visit.form.get(name, "").strip() or None for name in ("evidenceUrl", *more)}
    # A second click adds nothing, but the same form filled in anew does.
    key = sha256(repr(sorted(visit.form.items())).encode()).hexdigest()
    return typed | {"body": visit.form.get("body", ""), "idempotencyKey": key}


def _observed(visit: Visit) -> object:
    text = visit.form.get("observedNs", "").strip()
    try:
        return nanoseconds(text) if text else None
    except ValueError:
        message = "Give a time with its unit, such as 9.4 ms or 810 us, in whole nanoseconds."
        raise invalid(message, "observedNs") from None
