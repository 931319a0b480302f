"""A bare Starlette route that returns 4 KB of fixed bytes."""

import sys

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

_BODY = b"x" * 4096


async def _fixed(_: Request) -> Response:
    return Response(_BODY)


if __name__ == "__main__":
    app = Starlette(routes=[Route("/", _fixed)])
    uvicorn.run(app, port=int(sys.argv[1]), access_log=False, server_header=False)
