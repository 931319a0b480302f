"""Signing in and out."""

from contextlib import suppress

from starlette.responses import RedirectResponse, Response

from kledger.api.headers import session_cookie
from kledger.ledger import principals
from kledger.web.page_request import PageRequest, local_path
from kledger.web.rendering import redirect, render
from kledger_domain.errors import Refusal


def page(request: PageRequest) -> Response:
    """The sign-in form, which afterwards leads to the path in `next`."""
    return render(request, "sign_in.html", problem=None, back=local_path(request.parameter("next")))


def by_token(request: PageRequest) -> Response:
    """Handle the sign-in form: exchange a token for a session cookie.

    If it carries a form that needed signing in, the browser is told to send all of it there.
    """
    back = local_path(request.form.get("next"))
    try:
        session = principals.sign_in(request.caller.ledger, request.form.get("token", "").strip())
    except Refusal as refusal:
        return render(request, "sign_in.html", 401, problem=refusal.message, back=back)
    if unsent := request.unsent:
        return _signed_in(request, session, RedirectResponse(unsent.action, 307))
    return _signed_in(request, session, redirect(back))


def by_link(request: PageRequest) -> Response:
    """Sign in with a one-time link, and go to the home page."""
    if request.http.method == "HEAD":
        # Link checkers must not use it up.
        return Response()
    try:
        session = principals.sign_in(request.caller.ledger, request.path_part("secret"), link=True)
    except Refusal:
        if request.viewer():
            return redirect("/")
        problem = "This link has been used, or is more than an hour old. Sign in with a token."
        return render(request, "sign_in.html", 401, problem=problem, back="/")
    return _signed_in(request, session, redirect("/"))


def leave(request: PageRequest) -> Response:
    """Sign out: end the session and delete its cookie."""
    _end_session(request)
    response = redirect("/")
    response.delete_cookie(session_cookie(request.http), httponly=True)
    return response


def _end_session(request: PageRequest) -> None:
    if session := request.http.cookies.get(session_cookie(request.http)):
        with suppress(Refusal):
            principals.sign_out(request.caller.ledger, session)


def _signed_in(request: PageRequest, session: str, response: Response) -> Response:
    _end_session(request)
    public_url = request.caller.ledger.settings.public_url or ""
    # Lax, so that a link from elsewhere opens a private ledger. No GET writes.
    response.set_cookie(
        session_cookie(request.http),
        session,
        max_age=int(principals.SESSION_LIFETIME.total_seconds()),
        httponly=True,
        samesite="lax",
        secure=request.http.scope["scheme"] == "https" or public_url.startswith("https:"),
    )
    return response
