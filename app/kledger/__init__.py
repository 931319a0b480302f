"""KernelLedger. These three names are its whole Python interface; the modules are internal."""

from typing import TYPE_CHECKING

from kledger_domain.errors import Refusal, Unavailable

if TYPE_CHECKING:
    from kledger.client import Client

__all__ = ["Client", "Refusal", "Unavailable"]


def __getattr__(name: str) -> object:
    # On demand, so that `kledger --help` and the server do not pay for it.
    if name == "Client":
        from kledger.client import Client

        return Client
    raise AttributeError(f"module 'kledger' has no attribute {name!r}")
