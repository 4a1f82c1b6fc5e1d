/* Stands in for NVIDIA's driver. $FAKE_GPUS lists the models, and $FAKE_DRIVER is its version.
   $FAKE_SLICE names a MIG slice of each. It serves as NVML, and as CUDA. */
#include <stdlib.h>
#include <string.h>

int nvmlInitWithFlags(int flags) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlSystemGetDriverVersion(char *out, int size) { strcpy(out, getenv("FAKE_DRIVER")); return 0; }
int nvmlDeviceGetCount_v2(int *count) { *count = (strlen(getenv("FAKE_GPUS")) + 1) / 5; return 0; }
int nvmlDeviceGetHandleByIndex_v2(int index, char **out) { *out = getenv("FAKE_GPUS") + 5 * index; return 0; }
int nvmlDeviceGetName(char *handle, char *out, int size) { strncpy(out, handle, 4); return 0; }
int nvmlDeviceGetHandleByUUID(char *uuid, char **out) { return 6; /* as for a shortened one */ }
int nvmlDeviceGetMigMode(char *handle, int *now, int *next) { *now = !!getenv("FAKE_SLICE"); return 0; }
int nvmlDeviceGetMaxMigDeviceCount(char *handle, int *count) { *count = 7; return 0; }
int nvmlDeviceGetMigDeviceHandleByIndex(char *handle, int index, char **out) { *out = getenv("FAKE_SLICE"); return index == 3 ? 0 : 6; }

int cuInit(int flags) { return 0; }
int cuDriverGetVersion(int *out) { *out = atoi(getenv("FAKE_DRIVER")); return 0; }
int cuDeviceGetCount(int *count) { return nvmlDeviceGetCount_v2(count); }
int cuDeviceGet(int *out, int index) { *out = index; return 0; }
int cuDeviceGetName(char *out, int size, int index) { strncpy(out, getenv("FAKE_GPUS") + 5 * index, 4); return 0; }
