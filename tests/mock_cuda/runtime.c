// The runtime API's errors, device and memory. Its streams, events and launches are in timeline.c.
#include "mock.h"

#include <err.h>
#include <sys/mman.h>
#include <unistd.h>

#define LOWEST_STREAM_PRIORITY 0
#define HIGHEST_STREAM_PRIORITY -5

static const struct cudaDeviceProp H100 = {
    .uuid = {{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}},  // Also in nvml.c.
    .major = 9,
    .minor = 0,
    .multiProcessorCount = 132,
    .l2CacheSize = 50 * MIB,
    .persistingL2CacheMaxSize = 30 * MIB,
    .memoryBusWidth = 5120,
    .warpSize = 32,
    .maxThreadsPerBlock = 1024,
    .maxThreadsPerMultiProcessor = 2048,
    .maxBlocksPerMultiProcessor = 32,
    .maxThreadsDim = {1024, 1024, 64},
    .maxGridSize = {INT_MAX, 65535, 65535},
    .regsPerBlock = 65536,
    .regsPerMultiprocessor = 65536,
    .sharedMemPerBlock = 48 * 1024,
    .sharedMemPerBlockOptin = 227 * 1024,
    .sharedMemPerMultiprocessor = 228 * 1024,
};

// Errors

static _Thread_local cudaError_t last_error;

cudaError_t remember_error(cudaError_t error) {
    last_error = error;
    return error;
}

cudaError_t cudaGetLastError(void) {
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorString(cudaError_t error) {
    if (error == cudaErrorDevicesUnavailable)
        return "CUDA-capable device(s) is/are busy or unavailable";
    return error == cudaErrorMemoryAllocation ? "out of memory" : "refused by the mock card";
}

// The device

cudaError_t cudaDriverGetVersion(int *version) {
    *version = CUDA_VERSION;
    return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int *version) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    *count = 1;
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device) {
    *device = 0;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    if (device != 0)
        return remember_error(cudaErrorInvalidDevice);
    if (card_is_taken())
        return remember_error(cudaErrorDevicesUnavailable);
    return card_create_context() ? cudaSuccess : remember_error(cudaErrorMemoryAllocation);
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
    *properties = H100;
    snprintf(properties->name, sizeof properties->name, "%s", card_name());
    properties->totalGlobalMem = card_total_bytes();
    return cudaSuccess;
}

static int attribute_value(enum cudaDeviceAttr attribute) {
    switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: return H100.major;
    case cudaDevAttrComputeCapabilityMinor: return H100.minor;
    case cudaDevAttrMultiProcessorCount: return H100.multiProcessorCount;
    case cudaDevAttrClockRate: return SM_CLOCK_MHZ * 1000;
    case cudaDevAttrMemoryClockRate: return MEMORY_CLOCK_MHZ * 1000;
    case cudaDevAttrGlobalMemoryBusWidth: return H100.memoryBusWidth;
    case cudaDevAttrL2CacheSize: return H100.l2CacheSize;
    case cudaDevAttrMaxPersistingL2CacheSize: return H100.persistingL2CacheMaxSize;
    case cudaDevAttrWarpSize: return H100.warpSize;
    case cudaDevAttrMaxThreadsPerBlock: return H100.maxThreadsPerBlock;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return H100.maxThreadsPerMultiProcessor;
    case cudaDevAttrMaxGridDimX: return H100.maxGridSize[0];
    case cudaDevAttrMaxRegistersPerBlock: return H100.regsPerBlock;
    case cudaDevAttrMaxRegistersPerMultiprocessor: return H100.regsPerMultiprocessor;
    case cudaDevAttrMaxSharedMemoryPerBlock: return H100.sharedMemPerBlock;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return H100.sharedMemPerBlockOptin;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return H100.sharedMemPerMultiprocessor;
    default: return 0;
    }
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
    *value = attribute_value(attribute);
    return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *lowest, int *highest) {
    *lowest = LOWEST_STREAM_PRIORITY;
    *highest = HIGHEST_STREAM_PRIORITY;
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *function) {
    int architecture = H100.major * 10 + H100.minor;
    *attributes = (struct cudaFuncAttributes){
        .ptxVersion = architecture,
        .binaryVersion = architecture,
        .maxThreadsPerBlock = H100.maxThreadsPerBlock,
        .numRegs = KERNEL_REGISTERS,
    };
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(
    int *blocks, const void *function, int block_size, size_t shared_bytes) {
    *blocks = H100.maxThreadsPerMultiProcessor / H100.maxThreadsPerBlock;
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int *blocks, const void *function, int block_size, size_t shared_bytes, unsigned flags) {
    return cudaOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks, function, block_size, shared_bytes);
}

// Memory

// A block is only a range of addresses, so it costs the host nothing and, as on a card, the host
// cannot read it. The page before it holds its size.
cudaError_t cudaMalloc(void **block, size_t bytes) {
    trace("cudaMalloc %zu", bytes);
    if (!card_reserve(bytes))
        return remember_error(cudaErrorMemoryAllocation);
    size_t page = getpagesize();
    size_t *header = mmap(NULL, page + bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (header == MAP_FAILED || mprotect(header, page, PROT_READ | PROT_WRITE))
        err(EXIT_FAILURE, "the mock card cannot map %zu bytes", bytes);
    *header = bytes;
    *block = (char *)header + page;
    return cudaSuccess;
}

cudaError_t cudaFree(void *block) {
    // Freeing nothing is the customary way to create the context.
    if (!block)
        return cudaSetDevice(0);
    size_t page = getpagesize();
    size_t *header = (size_t *)((char *)block - page);
    trace("cudaFree %zu", *header);
    card_release(*header);
    munmap(header, page + *header);
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    if (!card_create_context())
        return remember_error(cudaErrorMemoryAllocation);
    *total_bytes = card_total_bytes();
    *free_bytes = *total_bytes - card_used_bytes();
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **block, size_t bytes, unsigned flags) {
    if (posix_memalign(block, getpagesize(), bytes))
        return remember_error(cudaErrorMemoryAllocation);
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *block) {
    free(block);
    return cudaSuccess;
}
