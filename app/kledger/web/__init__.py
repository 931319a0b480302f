"""The site: pages over the same queries as the API."""

from kledger.web.routes import site

__all__ = ["site"]
