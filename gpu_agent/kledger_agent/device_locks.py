"""File locks that keep two processes of one host from measuring on the same GPU."""

import fcntl
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path

from kledger_agent.measuring import Probe, cuda_devices, probe
from kledger_domain.errors import ErrorCode, Refusal

_SHARED_FOLDER = Path("/run/lock")


@contextmanager
def take_devices(wanted: str, most: int | None = None) -> Iterator[list[Probe]]:
    """Probe devices and lock them while the block runs. Raises `Refusal` if none is free.

    `auto` and `cuda` mean every free GPU, or `most` of them. A CPU is never locked.
    """
    first = probe(wanted)
    if not first.is_cuda:
        yield [first]
        return
    with ExitStack() as locks:
        free = list(islice((d for d in _choices(first, wanted) if _lock(d, locks)), most))
        if not free:
            taken = wanted if ":" in wanted else "every CUDA device of this host"
            message = f"An agent or a command is measuring on {taken}."
            message += " Wait for it, stop it, or choose another --device."
            raise Refusal(ErrorCode.CONFLICT, message)
        yield free


def _lock(device: Probe, locks: ExitStack) -> bool:
    descriptor = _lock_file(device.uuid)
    locks.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _choices(first: Probe, wanted: str) -> Iterator[Probe]:
    yield first
    if ":" not in wanted:
        yield from (probe(name) for name in cuda_devices() if name != first.device)


def _lock_file(uuid: str) -> int:
    """Open a GPU's lock file.

    It is named by UUID, since an index means another GPU under another CUDA_VISIBLE_DEVICES.
    """
    folder = _SHARED_FOLDER if os.access(_SHARED_FOLDER, os.W_OK) else Path(tempfile.gettempdir())
    path = folder / f"kledger-{re.sub(r'[^A-Za-z0-9-]', '_', uuid)}.lock"
    # In a shared folder, Linux refuses O_CREAT on another user's file; reading is enough to lock.
    with suppress(FileExistsError):
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
        os.fchmod(descriptor, 0o444)
        return descriptor
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
