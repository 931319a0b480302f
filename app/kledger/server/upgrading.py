"""What a server logs and answers while it rebuilds the views of an older release's ledger."""

import math
import time
from collections.abc import Sequence

from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from kledger import tasks
from kledger.api.execution import UNAVAILABLE
from kledger.server.logs import logger

_LOG_SECONDS = 5
_HEADERS = {"cache-control": "no-store", "retry-after": "5", "connection": "close"}
_MESSAGE = "The server is upgrading its ledger. Try again in a few minutes."


class TaskLog:
    """Logs the newest of a server's long tasks every few seconds."""

    def __init__(self) -> None:
        self._logged = -math.inf

    def __call__(self, running: Sequence[tasks.Task]) -> None:
        if running and time.monotonic() - self._logged >= _LOG_SECONDS:
            self._logged, newest = time.monotonic(), running[0]
            counts = {"done": newest.done, "total": newest.total} if newest.unit else {}
            logger.info("progress", extra={"task": newest.what, **counts})


async def answer_upgrading(scope: Scope, receive: Receive, send: Send) -> None:
    """The ASGI application that answers every request with 503, and the upgrade's progress."""
    if scope["type"] == "websocket":
        return await send({"type": "websocket.close"})
    error = {"message": _MESSAGE, "extensions": {"code": UNAVAILABLE}}
    body: dict[str, object] = {"data": None, "errors": [error]}
    if scope["path"] == "/healthz":
        # Anyone may ask, even of a private server, so this leaves out the size of the log.
        newest = next(iter(tasks.under_way()), tasks.Task("Starting"))
        percent = {"percent": 100 * newest.done // newest.total} if newest.total else {}
        body = {"status": "upgrading", "task": newest.what, **percent}
    return await JSONResponse(body, 503, _HEADERS)(scope, receive, send)
