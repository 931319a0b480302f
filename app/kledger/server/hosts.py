"""Which names the server answers to, as a defence against DNS rebinding.

A web page can point its own name at this server, and the browser then lets it read the answers.
Its requests still carry that name in `Host`. An IP address cannot be pointed elsewhere.
"""

import ipaddress
import re
import socket
from collections.abc import Iterable
from functools import lru_cache

from starlette.types import Scope

from kledger_domain.errors import ErrorCode, Refusal, invalid

_HOST = re.compile(
    r"(?:(?P<name>[a-z0-9_-]+(?:\.[a-z0-9_-]+)*)\.?|\[(?P<address>[0-9a-f:.]+)(?:%[\w.-]+)?\])"
    r"(?::[0-9]{0,5})?",
    re.ASCII,
)
_LONGEST_NAME = 253


class AllowedHosts:
    """Any IP address, `localhost`, this machine's name, and the names that the operator gave."""

    def __init__(
        self, given: Iterable[str] = (), public_url: str | None = None, listening: str = ""
    ) -> None:
        machine, public = socket.gethostname(), (public_url or "").partition("://")[2].rstrip("/")
        own = ("localhost", machine, machine.partition(".")[0], listening, public)
        self.names = frozenset(filter(None, (*map(_name_in, own), *map(_checked, given))))

    def refusal(self, scope: Scope) -> Refusal | None:
        """Why a request is not for this server; None if it is.

        A request without a host, as some health checks send, cannot be a browser's.
        """
        for header, value in scope["headers"]:
            if header == b"host" and value:
                name = _name_in(value.decode("latin-1"))
                if name is None:
                    return Refusal(ErrorCode.FORBIDDEN, "The Host header holds no host name.")
                if name not in self.names and not _is_address(name):
                    message = (
                        f"This server does not answer to the name {name}. Use its IP address, or "
                        f"start it with `kledger serve --allow-host {name}`."
                    )
                    return Refusal(ErrorCode.FORBIDDEN, message)
        return None


def _name_in(host: str) -> str | None:
    """A host's name or address in lower case, without its port; None if it is malformed."""
    found = _HOST.fullmatch(host.strip().lower())
    name = found and (found["name"] or found["address"])
    return name if name and len(name) <= _LONGEST_NAME else None


@lru_cache(maxsize=64)
def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _checked(text: str) -> str:
    name = text if _is_address(text) else _name_in(text)
    if name is None:
        raise invalid(
            f"{text!r} is not a host name. Give one name in ASCII, with no scheme, path or "
            "wildcard, such as ledger.example.com. Repeat the option for more.",
            "--allow-host",
        )
    return name
