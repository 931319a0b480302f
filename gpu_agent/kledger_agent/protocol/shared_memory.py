"""The memory through which a candidate's outputs reach the reference, one chunk at a time.

Only the candidate writes to it, so it never holds an expected output.
"""

import fcntl
import mmap
import os

from kledger_agent.protocol.messages import CHUNK_ELEMENTS

_BYTES = CHUNK_ELEMENTS * 16  # The widest dtype is complex128.


def create() -> int:
    """A descriptor of new shared memory. It is sealed, since shrinking it would crash a reader."""
    descriptor = os.memfd_create("kledger", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    os.ftruncate(descriptor, _BYTES)
    seals = fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL
    fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, seals)
    return descriptor


def attach(descriptor: int) -> memoryview:
    """Map shared memory into this process."""
    return memoryview(mmap.mmap(descriptor, _BYTES))
