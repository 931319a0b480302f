"""KernelLedger. These four names are its whole Python interface; the modules are internal."""

from importlib import import_module
from typing import TYPE_CHECKING

from kledger_domain.errors import Refusal, Unavailable

if TYPE_CHECKING:
    from kledger.checker import Checker
    from kledger.client import Client

__all__ = ["Checker", "Client", "Refusal", "Unavailable"]


def __getattr__(name: str) -> object:
    # Imported on first use, so that `kledger --help` and the server start faster.
    if name in ("Checker", "Client"):
        return getattr(import_module(f"kledger.{name.lower()}"), name)
    raise AttributeError(f"module 'kledger' has no attribute {name!r}")
