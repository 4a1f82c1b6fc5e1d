/* NVML. A GPU's handle is its index plus one. It needs none of CUDA's headers. */
#include "device.h"

#include <stdio.h>
#include <stdlib.h>

enum { INVALID_ARGUMENT = 2, NOT_FOUND = 6 };
enum { SLICE = 1000 }; /* the handle of every MIG slice */
#define UUID "GPU-00000000-0000-0000-0000-"

static const char *slice(void) { return getenv("NULL_GPU_SLICE"); }

int nvmlInit(void) { return OK; }
int nvmlInit_v2(void) { return OK; }
int nvmlInitWithFlags(void) { return OK; }
int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(void) { return "Not Supported"; }
ANSWER(nvmlDeviceGetCount_v2, installed_count())

int nvmlSystemGetDriverVersion(char *out, int room) {
    snprintf(out, room, "%s", getenv("NULL_GPU_DRIVER") ?: "580.82.07");
    return OK;
}

int nvmlDeviceGetHandleByIndex_v2(int index, uintptr_t *out) {
    *out = index + 1;
    return index < installed_count() ? OK : INVALID_ARGUMENT;
}

/* Like the real one, it takes no shortened UUID. */
int nvmlDeviceGetHandleByUUID(const char *uuid, uintptr_t *out) {
    return sscanf(uuid, UUID "%lu", out) == 1 ? OK : NOT_FOUND;
}

int nvmlDeviceGetUUID(uintptr_t gpu, char *out, int room) {
    snprintf(out, room, UUID "%012lu", gpu);
    return OK;
}

int nvmlDeviceGetName(uintptr_t gpu, char *out, int room) {
    snprintf(out, room, "%s", gpu == SLICE ? slice() : installed_model(gpu - 1)->name);
    return OK;
}

int nvmlDeviceGetCudaComputeCapability(uintptr_t gpu, int *major, int *minor) {
    *major = installed_model(gpu - 1)->major, *minor = installed_model(gpu - 1)->minor;
    return OK;
}

int nvmlDeviceGetMemoryInfo(uintptr_t gpu, struct { size_t total, free, used; } *out) {
    out->total = memory_size(installed_model(gpu - 1));
    out->used = memory_used, out->free = out->total - memory_used;
    return OK;
}

int nvmlDeviceGetP2PStatus(uintptr_t one, uintptr_t other, int kind, int *status) {
    enum { NO_PEER_ACCESS = 5 };
    *status = NO_PEER_ACCESS;
    return OK;
}

int nvmlDeviceGetMigMode(uintptr_t gpu, int *now, int *next) { *now = *next = slice() != NULL; return OK; }
int nvmlDeviceGetMaxMigDeviceCount(uintptr_t gpu, int *out) { *out = 7; return OK; }

/* As on a real GPU, the slices that a container has need not be the first. */
int nvmlDeviceGetMigDeviceHandleByIndex(uintptr_t gpu, int index, uintptr_t *out) {
    *out = SLICE;
    return index == 3 ? OK : NOT_FOUND;
}
