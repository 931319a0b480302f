"""Choosing the pool: this machine's devices, or a Ray cluster's."""

from importlib.util import find_spec

from kledger.workflows.checking.local_pool import LocalPool
from kledger.workflows.checking.pool import Pool
from kledger.workflows.session import Session
from kledger_domain.errors import invalid


def open_pool(session: Session, device: str, ray: str | None, jobs: int | None = None) -> Pool:
    """The pool of the cluster at the address `ray`, or else of the session's own device."""
    if ray is None:
        return LocalPool(session, jobs)
    if not find_spec("ray"):
        raise invalid("This needs the ray package. Install KernelLedger with its [ray] extra.")
    from kledger.workflows.checking.ray_pool import RayPool

    return RayPool(session, ray, device, jobs)
