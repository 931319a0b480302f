"""The API reached over HTTP, and over a WebSocket for subscriptions."""

import asyncio
import json
import ssl
from collections.abc import Awaitable, Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import httpx
import orjson

from kledger_domain.api_calls import data_of
from kledger_domain.digests import Json
from kledger_domain.errors import Unavailable, invalid

_TIMEOUT = httpx.Timeout(600, connect=10)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class HttpTransport:
    """A `Transport` to a server. It uses the environment's proxy, except for this machine."""

    def __init__(self, url: str, token: str | None) -> None:
        self._base = _base_of(url)
        token = (token or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise invalid("The token holds characters that no token has. Copy it again.")
        self._authorization = {"Authorization": f"Bearer {token}"} if token else {}
        self._proxied = self._base.host not in _LOOPBACK
        self._http = httpx.Client(
            base_url=self._base,
            headers=self._authorization,
            timeout=_TIMEOUT,
            trust_env=self._proxied,
            # Loading the certificate authorities takes longer than most commands do.
            verify=self._base.scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        )

    def execute(self, document: str, variables: Json) -> Json:
        """POST a query or a mutation. Raises `Unavailable` if no ledger answers."""
        request = {"query": document, "variables": variables}
        # The standard encoder keeps NaN, so that the server can say where it is.
        body, headers = json.dumps(request), {"Content-Type": "application/json"}
        with self._as_unavailable():
            return self._document(self._http.post("graphql", content=body, headers=headers))

    def subscribe(self, document: str, variables: Json) -> Generator[Json]:
        """Yield a response for each event. Raises `Unavailable` when the WebSocket is down."""
        from gql import Client, GraphQLRequest
        from gql.transport.exceptions import TransportError, TransportQueryError
        from gql.transport.websockets import WebsocketsTransport
        from graphql import GraphQLSyntaxError
        from websockets.exceptions import WebSocketException

        transport = WebsocketsTransport(
            "ws" + str(self._base.join("graphql")).removeprefix("http"),
            init_payload=self._authorization,
            subprotocols=[WebsocketsTransport.GRAPHQLWS_SUBPROTOCOL],
            connect_args={"max_size": None, "proxy": self._proxied or None},
        )
        try:
            request = GraphQLRequest(document, variable_values=variables)
        except GraphQLSyntaxError as error:
            raise invalid(error.message) from None
        client: Any = Client(transport=transport)
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner, ExitStack() as stack:
            loop = runner.get_loop()

            def at_the_end(step: Callable[[], Awaitable[None]]) -> None:
                stack.enter_context(suppress(TransportError, WebSocketException, OSError))
                stack.callback(lambda: loop.run_until_complete(step()))

            async def receive() -> Json:
                data: Json = await anext(events)
                return data

            try:
                session = runner.run(client.connect_async())
                at_the_end(client.close_async)
                # The transport waits for every open subscription, so this is closed before it.
                events = session.subscribe(request)
                at_the_end(events.aclose)
                while True:
                    yield {"data": runner.run(receive())}
            except TransportQueryError as error:
                yield {"data": error.data, "errors": error.errors}
            except (TransportError, WebSocketException, OSError, StopAsyncIteration):
                problem = "The subscription's connection is down. Resume it with `after`."
                raise Unavailable(str(self._base), problem) from None

    def log_export(self) -> Iterator[bytes]:
        """Download the log as JSON Lines, in pieces of any size."""
        with self._as_unavailable(), self._http.stream("GET", "log") as response:
            if not response.is_success:
                response.read()
                data_of(self._document(response))
            yield from response.iter_bytes()

    def close(self) -> None:
        """Close the HTTP connections. A subscription's socket closes with its generator."""
        self._http.close()

    def _document(self, response: httpx.Response) -> Json:
        with suppress(ValueError):
            document = orjson.loads(response.content)
            if isinstance(document, dict) and "data" in document:
                return document
        problem = f"It answered HTTP {response.status_code}, and not as a ledger does. Check --url."
        raise Unavailable(str(self._base), problem)

    @contextmanager
    def _as_unavailable(self) -> Iterator[None]:
        try:
            yield
        except httpx.HTTPError as error:
            cause = str(error).rstrip(".") or type(error).__name__
            problem = f"No answer ({cause}). Check --url, and that `kledger serve` is running."
            raise Unavailable(str(self._base), problem) from None


def _base_of(url: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        base = httpx.URL(url.strip().rstrip("/").removesuffix("/graphql") + "/")
        if base.scheme in ("http", "https") and base.host and not base.userinfo:
            return base
    raise invalid("Give the server's address, such as http://127.0.0.1:8000.", "--url")
