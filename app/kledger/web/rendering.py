"""From a template and its data to a response."""

from collections.abc import Callable
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.responses import HTMLResponse, RedirectResponse, Response

from kledger.web import wording
from kledger.web.page_request import PageRequest, address
from kledger.web.wording import clip
from kledger_domain.errors import ErrorCode, Refusal, Unavailable
from kledger_domain.units import field_words

HEAVIEST_PAGE = 150_000
_SHORTENINGS = (1, 2, 4, 12, 50)
_STATUS_AND_TITLE = {
    ErrorCode.NOT_FOUND: (404, "Not found"),
    ErrorCode.UNAUTHENTICATED: (401, "Sign in"),
    ErrorCode.FORBIDDEN: (403, "Not allowed"),
}

templates = Environment(
    loader=PackageLoader("kledger.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.filters.update(wording.FILTERS)
templates.globals["address"] = address


def render(request: PageRequest, template: str, status: int = 200, **shown: Any) -> Response:
    """Fill a template. It also gets the `request`, and who is signed in, as `viewer`."""
    page = templates.get_template(template).render(
        request=request, viewer=request.viewer(), **shown
    )
    return HTMLResponse(page, status)


def fitted(show: Callable[[PageRequest], Response], request: PageRequest) -> Response:
    """Render a page, and render it again with fewer rows for as long as it is too large."""
    for shortening in _SHORTENINGS:
        response = show(request.shortened(shortening))
        if not isinstance(response, HTMLResponse) or len(response.body) <= HEAVIEST_PAGE:
            break
    return response


def redirect(to: str) -> Response:
    """A 303 redirect, which a browser follows with GET even after a form."""
    return RedirectResponse(to, 303)


def status_of(error: Refusal | Unavailable) -> int:
    """The HTTP status for an error."""
    return _status_and_title(error)[0]


def _status_and_title(error: Refusal | Unavailable) -> tuple[int, str]:
    if isinstance(error, Unavailable):
        return 503, "The ledger cannot answer just now"
    return _STATUS_AND_TITLE.get(error.code, (400, "That did not work"))


def error_page(
    request: PageRequest, error: Refusal | Unavailable, status: int | None = None
) -> Response:
    """The page that explains an error. For status 401 it is the sign-in form."""
    usual, title = _status_and_title(error)
    status, message = status or usual, _message(request, error)
    if status == 401:
        return render(request, "sign_in.html", status, problem=message, back=request.here())
    lost = isinstance(error, Refusal) and "asOf" in error.field
    return render(request, "error.html", status, title=title, message=message, lost=lost)


def _message(request: PageRequest, error: Refusal | Unavailable) -> str:
    """An error that points at what its reader typed, and not at a field of a GraphQL query."""
    if isinstance(error, Unavailable):
        return str(error)
    if typed := next(filter(None, map(request.parameter, error.field)), None):
        named = repr(typed) in error.message and len(typed) <= 80
        return error.message if named else f"“{clip(typed, 80)}” cannot be used. {error.message}"
    if sent := next((name for name in reversed(error.field) if name in request.form), None):
        # The refusal of a successor names that run itself.
        return f"{field_words(sent).capitalize()}: " * (sent != "by") + error.message
    return error.message
