"""The site: pages over the same queries as the API."""

from starlette.applications import Starlette
from starlette.types import ASGIApp

from kledger.api.endpoint import Endpoint


def site(endpoint: Endpoint) -> ASGIApp:
    return Starlette()
