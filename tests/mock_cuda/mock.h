// What the parts of the mock share. build.py writes every library call that they leave out.
#pragma once

#define _GNU_SOURCE
// Keeps NVML's old names, which torch looks up, apart from their versioned successors.
#define NVML_NO_UNVERSIONED_FUNC_DEFS

#include <cublasLt.h>
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>
#include <nvml.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define MIB ((size_t)1 << 20)
#define SM_CLOCK_MHZ 1980
#define MEMORY_CLOCK_MHZ 2619
#define KERNEL_REGISTERS 32
#define MAX_PROCESSES 64

// For handles that carry no state. Callers only check that they are not null.
#define OPAQUE_HANDLE ((void *)8)

// card.c
typedef struct {
    uint64_t pid;
    uint64_t bytes;
} Process;

const char *card_name(void);
size_t card_total_bytes(void);
size_t card_used_bytes(void);
int card_list_processes(Process processes[MAX_PROCESSES]);
bool card_has_context(void);
bool card_is_exclusive(void);
// Whether exclusive-process mode keeps this process from creating a context.
bool card_is_taken(void);
unsigned card_setting(const char *name, unsigned fallback);
// Both return false if the card lacks the memory. Reserving also creates the context.
bool card_create_context(void);
bool card_reserve(size_t bytes);
void card_release(size_t bytes);

// timeline.c
void queue_kernel(const char *name, void **arguments, cudaStream_t stream);
void queue_library_kernel(const char *name);
void set_library_stream(cudaStream_t stream);

// pools.c
void release_pools(void);

// runtime.c
cudaError_t remember_error(cudaError_t error);

// trace.c
void trace(const char *format, ...) __attribute__((format(printf, 1, 2)));
