/* When the self-check runs, and the stamps that remember a pass. Its cases are in self_check/. */
#include "context.h"
#include "cpu/cpu.h"
#include "self_check/compare.h"
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The check has a state of its own, so that the device's settings, counts and pending faults stay as they are. */
static void *open_twin(const dlr_device *device, char *message) {
    void *state = NULL;
    if (device->backend == &dlr_cpu_backend) {
        snprintf(message, DLR_MESSAGE_SIZE, "out of memory");
        state = dlr_cpu_new(device->ctx);
        if (state) dlr_cpu_set_path(state, dlr_cpu_path(device->state));
        return state;
    }
    int count;
    bool has_driver;
    const dlr_plugin *plugin = dlr_load_cuda(&count, &has_driver, message);
    return plugin && plugin->open(device->index, &state, message) == DLR_OK ? state : NULL;
}

/* The way around a failure, unless its message has it. */
static const char *remedy(const dlr_device *device, unsigned parts, const char *message) {
    if (device->backend == &dlr_cpu_backend || strstr(message, "DLR_CUDA_PRODUCTS=own")) return "";
    return parts & DLR_CHECK_CORE ? ". --device cpu needs no GPU" : ". DLR_CUDA_PRODUCTS=own does without cuDNN";
}

static bool check(dlr_context *ctx, const char *name, const dlr_device *device, unsigned parts) {
    char message[DLR_MESSAGE_SIZE];
    void *state = open_twin(device, message);
    if (!state) return dlr_fail(ctx, DLR_ERROR_DEVICE, "%s: %s cannot be checked: %s", name, device->name, message);
    bool passed = dlr_compare_backend(ctx, device->backend, state, parts, DLR_KERNEL_NONE, message);
    device->backend->close(state);
    return passed || dlr_fail(ctx, DLR_ERROR_DEVICE, "%s: %s failed its self-check %s%s", name, device->name, message,
                              remedy(device, parts, message));
}

/* 64-bit FNV-1a, with the final zero. */
static uint64_t hash_text(uint64_t hash, const char *text) {
    for (size_t i = 0, length = strlen(text); i <= length; i++)
        hash = (hash ^ (unsigned char)text[i]) * UINT64_C(0x100000001b3);
    return hash;
}

/* CUDA's own number for a driver is the same for all of its releases in a branch. */
static uint64_t hash_driver_release(uint64_t hash) {
    char line[256] = "";
    FILE *file = fopen("/proc/driver/nvidia/version", "re");
    if (!file) return hash;
    if (fgets(line, sizeof line, file)) hash = hash_text(hash, line);
    fclose(file);
    return hash;
}

/* Sets `path`, which has PATH_MAX bytes, or returns false if the user has no cache folder. */
static bool stamp_path(const dlr_device *device, dlr_check_part part, char *path) {
    dlr_device_info info = {.size = sizeof info};
    device->backend->describe(device->state, &info);
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME"), *products = getenv("DLR_CUDA_PRODUCTS");
    uint64_t hash = hash_text(hash_text(UINT64_C(0xcbf29ce484222325), device->build), info.name);
    hash = hash_driver_release(hash_text(hash, products ? products : ""));
    bool given = cache && cache[0] == '/';
    if (!given && !(home && home[0] == '/')) return false;
    return snprintf(path, PATH_MAX, "%s%s/dlrun/checked-%d-%016" PRIx64 "-%d", given ? cache : home,
                    given ? "" : "/.cache", info.driver_version, hash, (int)part) < PATH_MAX;
}

/* A stamp is an empty file, so any number of ranks may make it at once. Without one the check only runs again. */
static void make_stamp(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    int descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (descriptor >= 0) close(descriptor);
}

static bool check_unless_stamped(dlr_context *ctx, const char *name, const dlr_device *device, dlr_check_part part) {
    const char *setting = getenv("DLR_SELF_CHECK");
    char path[PATH_MAX];
    if (setting && strcmp(setting, "off") == 0) return true;
    bool has_path = stamp_path(device, part, path);
    if (has_path && access(path, F_OK) == 0) return true;
    if (!check(ctx, name, device, part)) return false;
    if (has_path) make_stamp(path);
    return true;
}

bool dlr_self_check_once(dlr_context *ctx, const char *name, dlr_check_part part) {
    dlr_device *device = ctx->devices.working;
    if (!(device->checked & part) && check_unless_stamped(ctx, name, device, part)) device->checked |= part;
    return device->checked & part;
}

dlr_status dlr_check_device(dlr_context *ctx, const char *device) {
    const dlr_device *found = dlr_find_device(ctx, "check_device", device);
    if (found) check(ctx, "device", found, DLR_CHECK_ALL);
    return ctx->status;
}
