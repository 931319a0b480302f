// Streams, events, launches and copies. Nothing is computed: each piece of work only keeps its
// stream busy for a fixed time. That time passes on the host's clock, so a host that is late with
// a launch leaves the card idle, as it would a real one.
#include "mock.h"

#include <math.h>
#include <time.h>

#define FLUSH_US 85.0
#define COPY_US 2.0
#define KERNEL_US 10.0

// Streams run side by side, and never slow each other or those of another process.
struct CUstream_st {
    double busy_until_us;
};

struct CUevent_st {
    double reached_at_us;
};

static struct CUstream_st default_stream;
static double device_busy_until_us;
static _Thread_local cudaStream_t library_stream;
static _Thread_local const char *last_kernel = "";

static double now_us(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

static double *busy_until_us(cudaStream_t stream) {
    bool is_default = !stream || stream == cudaStreamLegacy || stream == cudaStreamPerThread;
    return is_default ? &default_stream.busy_until_us : &stream->busy_until_us;
}

// Returns when the work will have ended.
static double enqueue(cudaStream_t stream, double duration_us) {
    double end_us = fmax(*busy_until_us(stream), now_us()) + duration_us;
    *busy_until_us(stream) = end_us;
    device_busy_until_us = fmax(device_busy_until_us, end_us);
    return end_us;
}

// It spins, as the driver does. A sleep would overshoot by more than a kernel takes.
static cudaError_t wait_until(double time_us) {
    while (now_us() < time_us)
        continue;
    return cudaSuccess;
}

static cudaError_t query(double time_us) {
    return now_us() < time_us ? cudaErrorNotReady : cudaSuccess;
}

// Work

static double kernel_us(const char *name, void **arguments) {
    // torch.cuda._sleep(cycles).
    if (arguments && strstr(name, "spin_kernelEl"))
        return (double)*(int64_t *)arguments[0] / SM_CLOCK_MHZ;
    // torch's fills of int32 and int64, as their names are mangled.
    if (strstr(name, "FillFunctorIi") || strstr(name, "FillFunctorIl"))
        return FLUSH_US;
    return strstr(name, "copy") ? COPY_US : KERNEL_US;
}

void queue_kernel(const char *name, void **arguments, cudaStream_t stream) {
    trace("launch %s", name);
    last_kernel = name;
    enqueue(stream, kernel_us(name, arguments));
}

// torch names the stream before each call to cuBLAS or cuDNN, so their handles need not keep it.
void set_library_stream(cudaStream_t stream) {
    library_stream = stream;
}

void queue_library_kernel(const char *name) {
    queue_kernel(name, NULL, library_stream);
}

// A scalar reads back as zero, except that an integer sum, all() and any() are 1. Anything longer
// differs each time. The harness then finds that outputs match, and that they depend on the inputs.
static void read_back(void *destination, size_t bytes) {
    static uint64_t reads;
    memset(destination, 0, bytes);
    if (bytes > sizeof reads)
        *(uint16_t *)destination = (uint16_t)++reads;
    else if (bytes && (strstr(last_kernel, "sum_functorIlll") ||
                       strstr(last_kernel, "and_kernel_cuda") ||
                       strstr(last_kernel, "or_kernel_cuda")))
        *(char *)destination = 1;
}

cudaError_t cudaMemcpyAsync(void *destination, const void *source, size_t bytes,
                            enum cudaMemcpyKind kind, cudaStream_t stream) {
    trace("cudaMemcpyAsync %zu, kind %d", bytes, kind);
    enqueue(stream, COPY_US);
    if (kind == cudaMemcpyDeviceToHost)
        read_back(destination, bytes);
    return cudaSuccess;
}

cudaError_t cudaMemcpy(
    void *destination, const void *source, size_t bytes, enum cudaMemcpyKind kind) {
    cudaMemcpyAsync(destination, source, bytes, kind, NULL);
    return cudaStreamSynchronize(NULL);
}

cudaError_t cudaDeviceSynchronize(void) {
    trace("cudaDeviceSynchronize");
    wait_until(device_busy_until_us);
    release_pools();
    return cudaSuccess;
}

CUresult cuCtxRecordEvent(CUcontext context, CUevent event) {
    if (card_setting("CUDA_MOCK_OLD_DRIVER", false))
        return CUDA_ERROR_NOT_SUPPORTED;
    event->reached_at_us = fmax(device_busy_until_us, now_us());
    return CUDA_SUCCESS;
}

// Streams

cudaError_t cudaStreamCreate(cudaStream_t *stream) {
    *stream = calloc(1, sizeof **stream);
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    return cudaStreamCreate(stream);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) {
    return cudaStreamCreate(stream);
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    return query(*busy_until_us(stream));
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    trace("cudaStreamSynchronize %p", stream);
    return wait_until(*busy_until_us(stream));
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    trace("cudaStreamWaitEvent %p", stream);
    *busy_until_us(stream) = fmax(*busy_until_us(stream), event->reached_at_us);
    return cudaSuccess;
}

// Graphs are refused, since a replay would take no time.

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
    *status = cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(
    cudaStream_t stream, enum cudaStreamCaptureStatus *status, unsigned long long *id,
    cudaGraph_t *graph, const cudaGraphNode_t **dependencies, const cudaGraphEdgeData **edges,
    size_t *dependency_count) {
    return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    return remember_error(cudaErrorNotSupported);
}

// Events

cudaError_t cudaEventCreate(cudaEvent_t *event) {
    *event = calloc(1, sizeof **event);
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    return cudaEventCreate(event);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    free(event);
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    trace("cudaEventRecord %p", stream);
    event->reached_at_us = enqueue(stream, 0);
    return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
    return cudaEventRecord(event, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    return query(event->reached_at_us);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    trace("cudaEventSynchronize");
    return wait_until(event->reached_at_us);
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
    *milliseconds = (end->reached_at_us - start->reached_at_us) / 1e3;
    return query(fmax(start->reached_at_us, end->reached_at_us));
}
