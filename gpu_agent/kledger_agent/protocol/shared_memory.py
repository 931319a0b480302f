"""The memory that a pair's two processes share. It never holds an expected output.

A candidate's outputs reach the reference through its start, one chunk at a time. The rest holds the
inputs of a timed batch on a CPU, and takes up only as much memory as those do.
"""

import fcntl
import mmap
import os
import resource

from kledger_agent.protocol.messages import CHUNK_ELEMENTS

_CHUNK_BYTES = CHUNK_ELEMENTS * 16  # The widest dtype is complex128.


def create() -> int:
    """A descriptor of new shared memory. It is sealed, since shrinking it would crash a reader."""
    descriptor = os.memfd_create("kledger", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    size = _CHUNK_BYTES + os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
    largest_file = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    os.ftruncate(descriptor, size if largest_file < 0 else min(size, largest_file))
    seals = fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL
    fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, seals)
    return descriptor


class SharedMemory:
    """The shared memory, mapped into this process."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._inputs = descriptor, memoryview(bytearray())
        self.chunk = memoryview(mmap.mmap(descriptor, _CHUNK_BYTES))

    def inputs(self, size: int) -> memoryview:
        """Room for a batch's inputs. It is mapped at once, so that no call has page faults."""
        if size > len(self._inputs):
            flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
            self._inputs = memoryview(mmap.mmap(self._descriptor, size, flags, offset=_CHUNK_BYTES))
        return self._inputs
