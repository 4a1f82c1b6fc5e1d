/* A GPU that computes nothing. One library stands in for the CUDA driver, the runtime, cuBLAS,
 * NCCL and NVML, by their public names.
 *
 * Device memory is host memory, copies are real, and kernels never run. So the CUDA builds of
 * torch, Triton and vLLM take their real paths and compile for real, but every result and every
 * timing is meaningless.
 *
 *   NULL_GPUS         the installed models, from the table in device.c ("H100 H100")
 *   NULL_GPU_DRIVER   the driver's version ("580.82.07")
 *   NULL_GPU_SLICE    if set, each GPU has one MIG slice of this name
 *   NULL_GPU_LOG      a file that gets a line for each run of ptxas or nvcc
 */
#pragma once
#include <stddef.h>
#include <stdint.h>

#define CUDA_LEVEL 13000

/* The driver and the runtime give these errors the same numbers. */
enum { OK = 0, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, NO_DEVICE = 100, NO_FILE = 301, UNSUPPORTED = 801 };

struct model {
    const char *short_name, *name;
    int major, minor, multiprocessors, shared_kb, l2_mb, memory_gb;
};

struct kernel {
    const char *name;
    int registers;
};

/* What a cubin holds. */
struct module {
    unsigned count;
    struct kernel kernels[];
};

#pragma GCC visibility push(hidden)
extern __thread int current_device;
extern size_t memory_used;
extern struct kernel unknown_kernel;

int installed_count(void);
int visible_count(void);
const struct model *installed_model(int index);
const struct model *visible_model(int device);
size_t memory_size(const struct model *model);
int attribute(int which, int device);
int start(void);
int has_started(void);
void *new_handle(void);
struct module *read_cubin(const void *image);
#pragma GCC visibility pop

int cuGetProcAddress_v2(const char *name, void **out, int version, uint64_t flags, int *status);

/* For functions whose first parameter is all that matters. */
#define HANDLE(name) int name(void **out) { *out = new_handle(); return OK; }
#define ANSWER(name, value) int name(int *out) { *out = value; return OK; }
