"""Which address shows which page, and what every response has in common."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from urllib.parse import parse_qsl

from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kledger.api.bodies import read_body
from kledger.api.callers import Caller, identified
from kledger.api.endpoint import Endpoint
from kledger.api.headers import from_own_pages
from kledger.web import badges, feed, signing_in
from kledger.web.page_request import PageRequest
from kledger.web.pages import console, files, forms, lists, problems, run, run_list, scores, trends
from kledger.web.rendering import error_page, fitted, redirect
from kledger_domain.errors import ErrorCode, Refusal, Unavailable, invalid

Handler = Callable[[PageRequest], Response]

_RUN_FORMS = {f"/runs/{{ref}}/{name}": handler for name, handler in forms.FORMS.items()}
_PAGES: dict[str, Handler] = {
    "/": lists.home,
    "/search": run_list.runs,
    "/runs": run_list.runs,
    "/runs/{ref}/badge.svg": badges.badge,
    "/runs/{ref}/bundle.json": run.bundle,
    "/runs/{ref}/source": files.source,
    **dict.fromkeys(_RUN_FORMS, forms.back_to_page),
    "/runs/{ref:path}": run.page,
    "/files/{digest}": files.page,
    "/problems": problems.listing,
    "/problems/{ref:path}": problems.page,
    "/groups/{key}": problems.group,
    "/trends/{ref:path}": trends.page,
    "/compare": problems.compare,
    "/queue": lists.queue,
    "/issues": lists.issues,
    "/approvals": lists.approvals,
    "/events": lists.log,
    "/feed.atom": feed.feed,
    "/scores": scores.listing,
    "/scores/{name:path}": scores.page,
    "/graphql": console.page,
    "/schema": console.index,
    "/schema/{name}": console.reference,
    "/sign-in": signing_in.page,
    "/sign-in/{secret}": signing_in.by_link,
    "/sign-out": lambda _: redirect("/"),
}
_FORMS: dict[str, Handler] = {
    **_RUN_FORMS,
    "/sign-in": signing_in.by_token,
    "/sign-out": signing_in.leave,
}
_MOST_FIELDS = 1000
# nginx's status for a client that disconnected. It appears only in the log.
_CLIENT_LEFT = 499
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "private, no-cache",
}


def site(endpoint: Endpoint) -> ASGIApp:
    """The ASGI application for the pages, forms and static files, on the endpoint's threads."""

    def wrap(request: Request) -> PageRequest:
        return PageRequest(request, endpoint.caller(request))

    async def read(handler: Handler, sent: PageRequest) -> Response:
        """Make a page on a reader, for as long as its client waits and its time lasts."""
        try:
            return await endpoint.read(sent.http, sent.caller, partial(_handled, handler, sent))
        except ClientDisconnect:
            return Response(status_code=_CLIENT_LEFT)
        except (Refusal, Unavailable) as error:
            # No reader thread is available, so render this page without looking up the viewer.
            return error_page(replace(sent, offline=True), error, 503)

    def page(path: str, show: Handler) -> Route:
        async def respond(request: Request) -> Response:
            return await read(partial(fitted, show), wrap(request))

        return Route(path, respond)

    def form(path: str, handle: Handler) -> Route:
        async def respond(request: Request) -> Response:
            sent = wrap(request)
            try:
                sent.caller = await identified(sent.caller)
                sent.form = await _fields(request, sent.caller)
            except (Refusal, Unavailable) as error:
                return await read(partial(error_page, error=error), sent)
            except ClientDisconnect:
                return Response(status_code=_CLIENT_LEFT)
            if sent.caller.principal is None:
                return await read(handle, sent)
            return await endpoint.threads.write(_handled, handle, sent)

        return Route(path, respond, methods=["POST"])

    async def not_found(request: Request, _: Exception) -> Response:
        refusal = Refusal(ErrorCode.NOT_FOUND, "There is no page at this address.")
        return await read(partial(error_page, error=refusal), wrap(request))

    async def server_error(request: Request, _: Exception) -> Response:
        error = Unavailable("This page", "An unexpected error occurred; the server's log has it.")
        return await read(partial(error_page, error=error, status=500), wrap(request))

    routes = [
        *(form(*entry) for entry in _FORMS.items()),
        *(page(*entry) for entry in _PAGES.items()),
        Mount("/static", StaticFiles(packages=[("kledger.web", "static")])),
    ]
    handlers = {HTTPException: not_found, Exception: server_error}
    # The Back button shows a cached page without asking the server, even after signing out.
    headers = _HEADERS | ({"cache-control": "no-store"} if endpoint.private else {})
    return _with_headers(Starlette(routes=routes, exception_handlers=handlers), headers)


def _handled(handler: Handler, request: PageRequest) -> Response:
    try:
        return handler(request)
    except (Refusal, Unavailable) as error:
        return error_page(request, error)


async def _fields(request: Request, caller: Caller) -> dict[str, str]:
    if not from_own_pages(request.headers):
        message = "This form was sent from another site, so nothing was done. Send it from here."
        raise Refusal(ErrorCode.FORBIDDEN, message)
    body = await read_body(request, caller)
    try:
        fields = parse_qsl(body.decode(errors="replace"), max_num_fields=_MOST_FIELDS)
    except ValueError:
        raise invalid("The form has too many fields. Send it from its page.") from None
    # Browsers send each line break as two characters, which would count twice against a limit.
    return {name: value.replace("\r\n", "\n") for name, value in fields}


def _with_headers(app: ASGIApp, headers: dict[str, str]) -> ASGIApp:
    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(headers)
            await send(message)

        await app(scope, receive, send_with_headers)

    return wrapped
