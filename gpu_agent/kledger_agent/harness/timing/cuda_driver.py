"""The calls of CUDA's driver API that the timer needs and torch does not offer."""

import ctypes

import torch

_RELEASE_THRESHOLD = 4  # CU_MEMPOOL_ATTR_RELEASE_THRESHOLD


class CudaDriver:
    """The driver, for the context that is current. The context must exist already."""

    def __init__(self) -> None:
        self._cuda = cuda = ctypes.CDLL("libcuda.so.1")
        self._context, self._pool, device = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_int()
        cuda.cuCtxGetCurrent(ctypes.byref(self._context))
        cuda.cuCtxGetDevice(ctypes.byref(device))
        # By default every synchronisation gives cudaMallocAsync's pool back to the system. Each
        # timed call would then map its memory again, which torch's own allocator never does.
        if cuda.cuDeviceGetDefaultMemPool(ctypes.byref(self._pool), device) == 0:
            keep_all = ctypes.byref(ctypes.c_uint64(2**64 - 1))
            cuda.cuMemPoolSetAttribute(self._pool, _RELEASE_THRESHOLD, keep_all)

    def release_persisting_l2(self) -> None:
        """Unmark the cache lines that were marked as persisting, which would outlast a flush."""
        self._cuda.cuCtxResetPersistingL2Cache()

    def record_all_streams(self, event: torch.cuda.Event) -> bool:
        """Make an event stand for the work queued on every stream. False before CUDA 12.5."""
        record = getattr(self._cuda, "cuCtxRecordEvent", None)
        return record is not None and record(self._context, ctypes.c_void_p(event.cuda_event)) == 0

    def trim_pool(self) -> None:
        """Give back the memory that cudaMallocAsync's pool holds and nothing uses."""
        if self._pool:
            self._cuda.cuMemPoolTrimTo(self._pool, ctypes.c_size_t(0))
