"""A request for a page. Pages read the ledger only through the queries in `queries/*.graphql`."""

import json
import re
import shlex
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from difflib import get_close_matches
from importlib.resources import files
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from graphql import parse, print_ast, separate_operations
from starlette.requests import Request as HttpRequest

from kledger.api.callers import Caller
from kledger.api.execution import Request, execute
from kledger_domain.api_calls import data_of, payload_of
from kledger_domain.digests import Json
from kledger_domain.errors import Refusal, Unavailable, invalid
from kledger_domain.units import is_position, time_in

_TEXT = "\n".join(
    file.read_text(encoding="utf-8") for file in (files("kledger.web") / "queries").iterdir()
)
DOCUMENTS = {name: print_ast(found) for name, found in separate_operations(parse(_TEXT)).items()}

# Browsers read `//host` and `/\host` as another site.
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")
# Other sites add these to the links that people share.
_TRACKING = re.compile(r"utm_\w+|\w+clid")
_NEEDS_URL = re.compile(r"kledger (?!demo|serve|log verify|log restore|.*--(url|db|local)\b)")


@dataclass
class PageRequest:
    """An HTTP request with its caller and form, which can query the ledger and make links."""

    http: HttpRequest
    caller: Caller
    form: dict[str, str] = field(default_factory=dict)
    shortening: int = 1
    """The factor by which to shorten lists and texts, when a page has come out too large."""
    query_link: str | None = None
    """A link that opens the page's first query in the GraphQL console."""
    offline: bool = False
    """Whether the page must be made without reading the ledger."""
    began: datetime = field(default_factory=lambda: datetime.now(UTC))

    def query(self, name: str, /, **variables: Any) -> Json:
        """Run the named query and return its data. Variables that are None are left out."""
        given = {key: value for key, value in variables.items() if value is not None}
        data = self._run(name, given)
        self.query_link = self.query_link or "/graphql?" + urlencode(
            {"page": name, "variables": json.dumps(given)}
        )
        return data

    def mutate(self, name: str, /, **variables: Any) -> Json:
        """Run the named mutation and return its payload. A user error raises `Refusal`."""
        return payload_of(self._run(name, variables))

    def _run(self, name: str, variables: Json) -> Json:
        return data_of(execute(self.caller, Request(DOCUMENTS[name], variables)).document())

    def viewer(self) -> Json | None:
        """The signed-in user, with the number of `openIssues` for a maintainer; or None.

        An expired session also gives None, since its user may still read a public ledger.
        """
        if self.offline:
            return None
        try:
            viewer: Json | None = self._run("Viewer", {})["viewer"]
            if viewer and viewer["role"] == "MAINTAINER":
                return viewer | {"openIssues": self._run("OpenIssues", {})["issues"]["totalCount"]}
        except (Refusal, Unavailable):
            return None
        return viewer

    def shortened(self, shortening: int) -> "PageRequest":
        """A copy with which to make the page again, with lists `shortening` times shorter."""
        return replace(self, shortening=shortening, query_link=None)

    def page_size(self, usual: int) -> int:
        """How many rows of a list to ask for."""
        return max(1, min(usual // self.shortening, self.caller.ledger.settings.max_page_size))

    def paging(self, usual: int) -> Json:
        """The `first`, `after` and `asOf` variables of a query for one page of a list."""
        after = self.parameter("after")
        return {"first": self.page_size(usual), "after": after, "asOf": self.as_of}

    def path_part(self, name: str) -> str:
        """A parameter of the path."""
        return str(self.http.path_params[name])

    def parameter(self, name: str) -> str | None:
        """The last value of a parameter that is not blank, stripped; None if there is none."""
        values = (value.strip() for value in reversed(self.http.query_params.getlist(name)))
        return next(filter(None, values), None)

    def number(self, name: str) -> int | None:
        """A whole number from the query string, or None. Any other text is refused."""
        text = self.parameter(name)
        if text is not None and not is_position(text):
            raise invalid("Give a whole number.", name)
        return None if text is None else int(text)

    def choice(self, name: str, choices: Collection[str]) -> str | None:
        """A parameter that must be one of `choices`, or None."""
        text = self.parameter(name)
        if text is not None and text not in choices:
            raise invalid(f"Choose from {', '.join(choices)}.", name)
        return text

    def flag(self, name: str) -> bool | None:
        """A parameter that is `true` or `false`, or None."""
        if (text := self.parameter(name)) not in (None, "true", "false"):
            raise invalid("Give true or false.", name)
        return None if text is None else text == "true"

    def takes_only(self, *names: str) -> None:
        """Refuse any other parameter, since a misspelt filter would look like one that matched."""
        known = sorted({*names, "asOf"})
        for name in self.http.query_params:
            if name not in known and not _TRACKING.fullmatch(name):
                near = get_close_matches(name[:80], known, n=1)
                advice = f"Did you mean `{near[0]}`?" if near else f"It takes {', '.join(known)}."
                raise invalid(f"This page has no parameter {name[:80]!r}. {advice}")

    @property
    def as_of(self) -> Json | None:
        """The `asOf` parameter as GraphQL's `AsOf`; None is the present. No zone means UTC.

        A time that has not come yet is the present too.
        """
        text = self.parameter("asOf")
        if text is None:
            return None
        if is_position(text):
            return {"position": int(text)}
        try:
            time = time_in(text, end_of_day=True)
        except ValueError:
            message = "Give a log position or a time, such as 1200 or 2026-03-05T08:00:00Z."
            raise invalid(message, "asOf") from None
        time = time.replace(tzinfo=time.tzinfo or UTC)
        # The current second counts as the past, since an event may have been recorded in it.
        return None if time.replace(microsecond=0) > self.began else {"time": time.isoformat()}

    def link(self, *parts: str, **given: object) -> str:
        """The address of another page, at the same moment as this one."""
        return address(*parts, **{"asOf": self.parameter("asOf"), **given})

    def here(self, **changed: object) -> str:
        """This page's address, with some of its query string changed. None leaves a name out."""
        kept = [pair for pair in self.http.query_params.multi_items() if pair[0] not in changed]
        query = urlencode([*kept, *(pair for pair in changed.items() if pair[1] is not None)], True)
        return quote(self.path, safe="/:") + (f"?{query}" if query else "")

    @property
    def path(self) -> str:
        """This page's path or, for a form that was sent, that of the page which holds it."""
        path = "/" + self.http.scope["path"].lstrip("/")
        return (path.rpartition("/")[0] or "/") if self.http.method == "POST" else path

    @property
    def unsent(self) -> "Unsent | None":
        """The form that this request sent, or carried through signing in; None for a GET."""
        action = local_path(self.form.get("resend") or quote(self.http.scope["path"], safe="/:"))
        if self.http.method != "POST" or not action.startswith("/runs/"):
            return None
        return Unsent(action, {n: v for n, v in self.form.items() if n not in ("token", "resend")})

    def command(self, line: str) -> str:
        """A `kledger` command as it must be typed to reach this ledger. Other text is unchanged."""
        site = self.caller.ledger.settings.public_url or self.caller.site
        if not (site and _NEEDS_URL.match(line)):
            return line
        return f"{line} --url {shlex.quote(site.rstrip('/'))}"


class Unsent(NamedTuple):
    """A submitted form that was not acted on: its target address and all of its fields."""

    action: str
    fields: dict[str, str]


def local_path(path: str | None, otherwise: str = "/") -> str:
    """Return `path` if it is an address on this site, and `otherwise` if not."""
    return path if path and _OWN_PATH.fullmatch(path) else otherwise


def address(*parts: str, **given: object) -> str:
    """An address on this site, from path segments and query parameters. None leaves a name out."""
    query = urlencode({name: value for name, value in given.items() if value is not None}, True)
    return "/" + "/".join(quote(part, safe=":") for part in parts) + (f"?{query}" if query else "")
