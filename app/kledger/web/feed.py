"""The Atom feed of verdicts, findings, retractions and records."""

import base64
import re
from contextlib import suppress
from dataclasses import replace
from urllib.parse import unquote_plus

from starlette.responses import Response

from kledger.settings import DEFAULT_SITE
from kledger.web.page_request import PageRequest
from kledger.web.pages.run_list import run_filter
from kledger.web.rendering import error_page, templates
from kledger_domain.digests import id_from_names
from kledger_domain.errors import ErrorCode, Refusal

# XML 1.0 cannot hold these, even escaped.
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_OF_THE_LIST = ("sort", "after")


def feed(request: PageRequest) -> Response:
    """The news of the runs that `/runs` lists for the same query string, or of one `run`."""
    request = _with_password(request)
    chosen = run_filter(request, "q", "run", *_OF_THE_LIST)
    given = {"text": request.parameter("q"), "run": request.parameter("run"), "asOf": request.as_of}
    try:
        data = request.query("Feed", filter=chosen, first=request.page_size(25), **given)
    except Refusal as refusal:
        response = error_page(request, refusal)
        if refusal.code is ErrorCode.UNAUTHENTICATED:
            response.headers["www-authenticate"] = 'Basic realm="A token, as the password"'
        return response
    site = request.caller.ledger.settings.public_url or request.caller.site or DEFAULT_SITE
    here = request.here(**dict.fromkeys(_OF_THE_LIST))
    text = templates.get_template("feed.xml").render(
        request=request,
        site=site.rstrip("/"),
        here=here,
        about=unquote_plus(here.partition("?")[2].replace("&", ", ")),
        uuid=id_from_names,
        **data,
    )
    return Response(_NOT_XML.sub("\ufffd", text), media_type="application/atom+xml; charset=utf-8")


def _with_password(request: PageRequest) -> PageRequest:
    """Take HTTP Basic's password as the token, since most feed readers can send nothing else."""
    scheme, _, encoded = request.http.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            token = base64.b64decode(encoded).decode().partition(":")[2]
            return replace(request, caller=replace(request.caller, secret=token, kind="bearer"))
    return request
