"""File locks that keep two processes of one host from measuring on the same GPU."""

import fcntl
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path

from kledger_agent.measuring import Probe, cuda_devices, probe
from kledger_agent.measuring.telemetry import gauge_of
from kledger_domain.errors import ErrorCode, Refusal

_SHARED_FOLDER = Path("/run/lock")


def take_device(wanted: str, locks: ExitStack) -> Probe:
    """Probe a device, and lock it until `locks` is closed. Raises `Refusal` if none is free.

    `auto` and `cuda` mean the first free GPU, if possible one that no other program uses, such as a
    trainer. A CPU is never locked.
    """
    first = probe(wanted)
    if not first.is_cuda:
        return first
    in_use = []
    for device in [first] if ":" in wanted else chain([first], _gpus_beside(first)):
        if _is_in_use(device):
            in_use.append(device)
        elif _lock(device, locks):
            return device
    if shared := next((device for device in in_use if _lock(device, locks)), None):
        return shared
    taken = wanted if ":" in wanted else "every CUDA device of this host"
    message = f"An agent or a command is measuring on {taken}."
    raise Refusal(
        ErrorCode.CONFLICT, f"{message} Wait for it, stop it, or choose another --device."
    )


def take_other_gpus(taken: Probe, locks: ExitStack) -> list[Probe]:
    """Likewise lock every further GPU that no program uses."""
    return [one for one in _gpus_beside(taken) if not _is_in_use(one) and _lock(one, locks)]


def _lock(device: Probe, locks: ExitStack) -> bool:
    descriptor = _lock_file(device.uuid)
    locks.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _gpus_beside(first: Probe) -> Iterator[Probe]:
    yield from (probe(name) for name in cuda_devices() if name != first.device)


def _is_in_use(device: Probe) -> bool:
    with gauge_of(device) as gauge:
        return bool(gauge().get("processes"))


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
