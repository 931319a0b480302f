// The stream-ordered allocator. As in CUDA, a synchronisation gives a pool's unused memory back
// unless the pool's release threshold says otherwise, and that takes the host some time.
#include "mock.h"

#include <unistd.h>

#define RELEASE_US 500

struct CUmemPoolHandle_st {
    cuuint64_t release_threshold;
    size_t held_bytes;
};

// A process's default pool, and the one that it may create.
static struct CUmemPoolHandle_st pools[2];

void release_pools(void) {
    for (int i = 0; i < 2; i++)
        if (pools[i].held_bytes > pools[i].release_threshold) {
            trace("release pool %d", i);
            pools[i].held_bytes = 0;
            usleep(RELEASE_US);
        }
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device) {
    *pool = &pools[0];
    return CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties) {
    *pool = &pools[1];
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        pool->release_threshold = *(cuuint64_t *)value;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocFromPoolAsync(
    CUdeviceptr *block, size_t bytes, CUmemoryPool pool, CUstream stream) {
    // Memory that the pool does not hold must be mapped first.
    if (bytes > pool->held_bytes) {
        pool->held_bytes = bytes;
        usleep(5 * RELEASE_US);
    }
    *block = (CUdeviceptr)OPAQUE_HANDLE;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocAsync(CUdeviceptr *block, size_t bytes, CUstream stream) {
    return cuMemAllocFromPoolAsync(block, bytes, &pools[0], stream);
}
