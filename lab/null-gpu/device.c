/* Which devices there are, and what they say of themselves. */
#include "device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const struct model MODELS[] = {
    {"H100", "NVIDIA H100 80GB HBM3", 9, 0, 132, 228, 50, 80},
    {"H200", "NVIDIA H200", 9, 0, 132, 228, 50, 140},
    {"A100", "NVIDIA A100-SXM4-80GB", 8, 0, 108, 164, 40, 80},
};

__thread int current_device;
size_t memory_used;
static pid_t owner;

static int count_items(const char *list, char separator) {
    int count = *list != 0;
    for (; *list; list++) count += *list == separator;
    return count;
}

static const char *item(const char *list, char separator, int index) {
    for (; index > 0 && strchr(list, separator); index--) list = strchr(list, separator) + 1;
    return list;
}

static const char *installed(void) { return getenv("NULL_GPUS") ?: "H100 H100"; }

int installed_count(void) { return count_items(installed(), ' '); }

int visible_count(void) {
    const char *chosen = getenv("CUDA_VISIBLE_DEVICES");
    return chosen ? count_items(chosen, ',') : installed_count();
}

const struct model *installed_model(int index) {
    const char *name = item(installed(), ' ', index);
    for (size_t each = 0; each < sizeof MODELS / sizeof *MODELS; each++)
        if (!strncmp(name, MODELS[each].short_name, strlen(MODELS[each].short_name))) return &MODELS[each];
    fprintf(stderr, "null-gpu: NULL_GPUS names an unknown model: %s\n", name);
    abort();
}

/* A UUID in CUDA_VISIBLE_DEVICES stands for the first GPU. */
const struct model *visible_model(int device) {
    const char *chosen = getenv("CUDA_VISIBLE_DEVICES");
    return installed_model(chosen ? atoi(item(chosen, ',', device)) : device);
}

size_t memory_size(const struct model *model) { return (size_t)model->memory_gb << 30; }

/* By the numbers of CUdevice_attribute, which cudaDeviceAttr shares. */
int attribute(int which, int device) {
    const struct model *model = visible_model(device);
    switch (which) {
    case 1: case 2: case 3: return 1024;                /* threads in a block, and along x and y */
    case 4: return 64;                                  /* along z */
    case 5: return INT32_MAX;                           /* blocks in a grid, along x */
    case 6: case 7: return 65535;                       /* along y and z */
    case 8: return 48 << 10;                            /* shared memory for a block */
    case 10: return 32;                                 /* threads in a warp */
    case 12: case 82: return 65536;                     /* registers for a block, a multiprocessor */
    case 13: return 1980000;                            /* clock, kHz */
    case 16: return model->multiprocessors;
    case 36: return 2619000;                            /* memory clock, kHz */
    case 37: return 5120;                               /* memory bus, bits */
    case 38: return model->l2_mb << 20;
    case 39: return 2048;                               /* threads on a multiprocessor */
    case 41: case 95: return 1;                         /* unified addressing, cooperative launch */
    case 75: return model->major;
    case 76: return model->minor;
    case 81: return model->shared_kb << 10;             /* shared memory on a multiprocessor */
    case 97: return (model->shared_kb - 1) << 10;       /* of that, for a block that opts in */
    case 106: return 32;                                /* blocks on a multiprocessor */
    case 120: return model->major >= 9;                 /* cluster launch */
    default: return 0;
    }
}

/* As with the real driver, a child that is forked after its first use cannot use it. */
int start(void) {
    owner = owner ?: getpid();
    return has_started() ? OK : NOT_INITIALIZED;
}

int has_started(void) { return owner == getpid(); }

void *new_handle(void) {
    static uintptr_t last = 0x10000;
    return (void *)__atomic_add_fetch(&last, 64, __ATOMIC_RELAXED);
}
