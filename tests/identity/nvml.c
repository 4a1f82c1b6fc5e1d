/* Stands in for NVIDIA's driver. $FAKE_GPUS lists the models, and $FAKE_DRIVER is its version. */
#include <stdlib.h>
#include <string.h>

int nvmlInitWithFlags(int flags) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlSystemGetDriverVersion(char *out, int size) { strcpy(out, getenv("FAKE_DRIVER")); return 0; }
int nvmlDeviceGetCount_v2(int *count) { *count = (strlen(getenv("FAKE_GPUS")) + 1) / 5; return 0; }
int nvmlDeviceGetHandleByIndex_v2(int index, char **out) { *out = getenv("FAKE_GPUS") + 5 * index; return 0; }
int nvmlDeviceGetName(char *handle, char *out, int size) { strncpy(out, handle, 4); return 0; }
