"""The forms that act on a run. One that is refused comes back with all that was typed."""

import re
from collections.abc import Callable
from functools import partial
from hashlib import sha256

from starlette.responses import Response

from kledger.web.page_request import PageRequest, address, local_path
from kledger.web.pages import run
from kledger.web.rendering import fitted, redirect, render, status_of
from kledger_domain.digests import Json
from kledger_domain.errors import ErrorCode, Refusal, Unavailable, conflict, invalid
from kledger_domain.manifests.fields import nanoseconds


def back_to_page(request: PageRequest) -> Response:
    """Redirect a GET of a form's address, left in the browser by an error, to the run's page."""
    return redirect(address("runs", request.path_part("ref")))


def _attest(request: PageRequest) -> Response:
    def given() -> Json:
        return _post(request, "type", "environmentSummary") | {"observedNs": _observed(request)}

    return _contribute(request, "attestations", "Attest", given)


def _report(request: PageRequest) -> Response:
    return _contribute(request, "issues", "Report", lambda: _post(request, "category"))


def _rerun(request: PageRequest) -> Response:
    given = {name: name in request.form for name in ("anyHardware", "checkOnly")}
    return _contribute(request, "reruns", "Rerun", lambda: given)


def _contribute(
    request: PageRequest, section: str, name: str, given: Callable[[], Json]
) -> Response:
    """Submit an attestation, report or rerun request. Errors are shown on the run's page."""
    ref = request.path_part("ref")
    try:
        done = request.mutate(name, input=given() | {"run": ref})
    except (Refusal, Unavailable) as error:
        if isinstance(error, Refusal) and error.code is ErrorCode.UNAUTHENTICATED:
            raise
        message = error.message if isinstance(error, Refusal) else error.problem
        field = error.field[-1] if isinstance(error, Refusal) and error.field else None
        refused = run.Refused(section, field, message, status_of(error))
        return fitted(lambda again: run.page(again, refused), request)
    already = done["rerun"]["id"] if done.get("alreadyOpen") else None
    return _done(request, f"{address('runs', ref, already=already)}#{section}")


def _done(request: PageRequest, next_page: str) -> Response:
    """Redirect after a form has worked, and tell `drafts.js` that it may forget the text."""
    response, draft = redirect(next_page), request.form.get("draft", "")
    if re.fullmatch(r"[a-z0-9-]{1,80}", draft):
        response.set_cookie("kledger_sent", draft, max_age=60)
    return response


def _decide(name: str, fields: tuple[str, ...], request: PageRequest) -> Response:
    """Submit a moderation form with its reason, and redirect back to the page that it was on.

    If someone else acted first, the form is gone from that page. So errors go to the error page,
    which keeps what was typed.
    """
    typed = request.form | {"run": request.path_part("ref")}
    request.mutate(name, input={key: typed.get(key, "").strip() for key in ("reason", *fields)})
    return _done(request, local_path(typed.get("next"), address("runs", typed["run"])))


def _supersede(request: PageRequest) -> Response:
    """Show the run that `by` names, and supersede only when the form comes back from that page."""
    by, reason = (request.form.get(name, "").strip() for name in ("by", "reason"))
    if by == request.form.get("shown"):
        return _decide("Supersede", ("run", "by"), request)
    given = {"run": request.path_part("ref"), "by": by, "reason": reason, "dryRun": True}
    request.mutate("Supersede", input=given)
    both = run.find(request, "Succession", by=by)
    return render(request, "supersede.html", **both, reason=reason)


def _approve(request: PageRequest) -> Response:
    """Approve a run's source, unless its files have changed since the page showed them."""
    ref = request.path_part("ref")
    held = {file["digest"] for file in run.find(request, "Source")["run"]["sourceFiles"] or ()}
    if held != set(request.form.get("shown", "").split()):
        message = "The run has other source files than those shown. Read its source again."
        raise conflict(message)
    request.mutate("Approve", run=ref)
    return redirect(f"{address('runs', ref)}#reruns")


def _post(request: PageRequest, *more: str) -> Json:
    typed = {name: request.form.get(name, "").strip() or None for name in ("evidenceUrl", *more)}
    # The key makes a double click harmless, while filling in the form again makes a new post.
    assert request.unsent
    key = sha256(repr(sorted(request.unsent.fields.items())).encode()).hexdigest()
    return typed | {"body": request.form.get("body", ""), "idempotencyKey": key}


def _observed(request: PageRequest) -> object:
    text = request.form.get("observedNs", "").strip()
    try:
        return nanoseconds(text) if text else None
    except ValueError:
        message = "Give a time with its unit, such as 9.4 ms or 810 us, in whole nanoseconds."
        raise invalid(message, "observedNs") from None


FORMS: dict[str, Callable[[PageRequest], Response]] = {
    "attestations": _attest,
    "issues": _report,
    "reruns": _rerun,
    "approve": _approve,
    "answer": partial(_decide, "Answer", ("id",)),
    "hide": partial(_decide, "Hide", ("id",)),
    "erase": partial(_decide, "Erase", ("id",)),
    "cancel": partial(_decide, "Cancel", ("id",)),
    "withdraw": partial(_decide, "Withdraw", ("id",)),
    "retract": partial(_decide, "Retract", ("run",)),
    "supersede": _supersede,
}
"""Each form's handler, by the last part of its address."""
