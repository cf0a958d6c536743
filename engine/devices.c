/* Devices by name: opening them, the default one, and their settings. */
#include "context.h"
#include "cpu/cpu.h"
#include "plan/constants.h"
#include "self_check/parts.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool dlr_devices_start(dlr_context *ctx) {
    dlr_devices *devices = &ctx->devices;
    devices->cpu.ctx = ctx;
    devices->cpu.backend = &dlr_cpu_backend;
    devices->cpu.state = dlr_cpu_new(ctx);
    devices->cpu.class_bits = 2;
    devices->cpu.checked = DLR_CHECK_ALL;
    strcpy(devices->cpu.name, "cpu"); /* NOLINT(clang-analyzer-security.insecureAPI.strcpy) */
    devices->chosen = devices->working = &devices->cpu;
    devices->gpu_index = -1;
    return devices->cpu.state != NULL;
}

static void close_device(dlr_device *device) {
    dlr_blocks_free(device);
    device->backend->close(device->state);
}

void dlr_devices_free(dlr_devices *devices) {
    while (devices->cpu.next) {
        dlr_device *gpu = devices->cpu.next;
        devices->cpu.next = gpu->next;
        close_device(gpu);
        dlr_free(gpu);
    }
    close_device(&devices->cpu);
}

/* ---- Opening ---- */

static int current_index(const dlr_devices *devices, int count) {
    return devices->gpu_index >= 0 ? devices->gpu_index : count ? devices->local_rank % count : 0;
}

static dlr_device *opened(dlr_devices *devices, int index) {
    dlr_device *gpu = devices->cpu.next;
    while (gpu && gpu->index != index) gpu = gpu->next;
    return gpu;
}

static dlr_status open_gpu(dlr_context *ctx, const dlr_plugin *plugin, int index, dlr_device **result) {
    dlr_devices *devices = &ctx->devices;
    dlr_device *gpu = dlr_allocate(ctx, 1, sizeof *gpu);
    snprintf(devices->text, sizeof devices->text, "out of memory");
    dlr_status status = gpu ? plugin->open(index, &gpu->state, devices->text) : DLR_ERROR_MEMORY;
    if (status != DLR_OK) {
        dlr_free(gpu);
        return status;
    }
    dlr_device_info info = {.size = sizeof info};
    gpu->ctx = ctx;
    gpu->backend = plugin->backend;
    gpu->backend->describe(gpu->state, &info);
    gpu->backend->configure(gpu->state, devices->settings);
    gpu->build = plugin->build;
    gpu->index = index;
    gpu->class_bits = 4; /* unlike a host's, its unused bytes are real */
    gpu->uncached = getenv("DLR_CUDA_UNCACHED") != NULL;
    gpu->limit =
        devices->asked_limit && devices->asked_limit < info.total_bytes ? devices->asked_limit : info.total_bytes;
    snprintf(gpu->name, sizeof gpu->name, "cuda:%d", index);

    dlr_device **end = &devices->cpu.next, *working = devices->working;
    while (*end) end = &(*end)->next;
    *end = gpu;
    devices->working = gpu;
    bool passed = dlr_self_check_once(ctx, "device", DLR_CHECK_CORE);
    devices->working = working;
    if (passed) {
        *result = gpu;
        return DLR_OK;
    }
    dlr_plans_free(ctx);
    *end = gpu->next;
    close_device(gpu);
    dlr_free(gpu);
    return DLR_ERROR_DEVICE;
}

/* `index` is -1 for the current GPU. On failure the cause is in devices->text, unless it is on the context already.
 * DLR_ERROR_UNSUPPORTED means that there is no GPU which this build could use. */
static dlr_status find_gpu(dlr_context *ctx, int index, dlr_device **gpu, bool *has_driver) {
    dlr_devices *devices = &ctx->devices;
    int count;
    *gpu = index < 0 ? NULL : opened(devices, index);
    if (*gpu) return DLR_OK;
    const dlr_plugin *plugin = dlr_load_cuda(&count, has_driver, devices->text);
    if (!plugin) return DLR_ERROR_UNSUPPORTED;
    if (index < 0) index = devices->gpu_index = current_index(devices, count);
    *gpu = opened(devices, index);
    if (*gpu) return DLR_OK;
    if (index < count) return open_gpu(ctx, plugin, index, gpu);
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    snprintf(devices->text, sizeof devices->text, "this process sees %d GPU%s, numbered from 0%s%.200s", count,
             count == 1 ? "" : "s", visible ? ", as CUDA_VISIBLE_DEVICES is " : "", visible ? visible : "");
    return DLR_ERROR_ARGUMENT;
}

static void log_choice(dlr_context *ctx, const dlr_device *device, bool has_driver) {
    dlr_devices *devices = &ctx->devices;
    char line[DLR_MESSAGE_SIZE + 64];
    dlr_device_info info = {.size = sizeof info};
    device->backend->describe(device->state, &info);
    if (device != &devices->cpu)
        snprintf(line, sizeof line, "using %s (%s)", device->name, info.name);
    else if (has_driver)
        snprintf(line, sizeof line, "using cpu, because %s", devices->text);
    else
        snprintf(line, sizeof line, "using cpu (%s, %d thread%s)", info.name, info.processors,
                 info.processors == 1 ? "" : "s");
    dlr_write_log(ctx, device != &devices->cpu ? DLR_LOG_INFO : has_driver ? DLR_LOG_WARNING : DLR_LOG_DEBUG, line);
    devices->choice_logged = true;
}

/* The index in "cuda:N"; -1 for "cuda" or "auto", and -2 for anything else. */
static int parse_gpu(const char *device) {
    if (strcmp(device, "cuda") == 0 || strcmp(device, "auto") == 0) return -1;
    if (strncmp(device, "cuda:", 5) != 0) return -2;
    size_t digits = strspn(device + 5, "0123456789");
    return digits >= 1 && digits <= 6 && !device[5 + digits] ? (int)strtol(device + 5, NULL, 10) : -2;
}

dlr_device *dlr_find_device(dlr_context *ctx, const char *name, const char *device) {
    dlr_devices *devices = &ctx->devices;
    if (dlr_failed(ctx)) return NULL;
    if (device && strcmp(device, "cpu") == 0) return &devices->cpu;
    int index = device ? parse_gpu(device) : -2;
    if (index < -1)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: unknown device '%.60s'; expected cpu, cuda, cuda:N or auto", name,
                        device ? device : "");
    bool automatic = strcmp(device, "auto") == 0, has_driver = true;
    dlr_device *found;
    dlr_status status = find_gpu(ctx, index < 0 ? devices->gpu_index : index, &found, &has_driver);
    if (status == DLR_ERROR_UNSUPPORTED && automatic)
        found = &devices->cpu;
    else if (status != DLR_OK)
        return dlr_fail(ctx, status == DLR_ERROR_ARGUMENT ? status : DLR_ERROR_DEVICE,
                        "%s: the device '%s' is not available: %s. --device cpu needs no GPU", name,
                        automatic ? "cuda" : device, devices->text);
    if (automatic && !devices->choice_logged) log_choice(ctx, found, has_driver);
    return found;
}

const char *dlr_open_device(dlr_context *ctx, const char *device) {
    const dlr_device *found = dlr_find_device(ctx, "device", device);
    return found ? found->name : NULL;
}

/* ---- The default device ---- */

dlr_status dlr_set_default_device(dlr_context *ctx, const char *device) {
    bool later = device && strcmp(device, "auto") == 0;
    dlr_device *found = later ? NULL : dlr_find_device(ctx, "set_default_device", device);
    if (!dlr_failed(ctx)) ctx->devices.chosen = found;
    return ctx->status;
}

bool dlr_on_default_device(dlr_context *ctx) {
    dlr_devices *devices = &ctx->devices;
    if (!devices->chosen) devices->chosen = dlr_find_device(ctx, "device", "auto");
    if (devices->chosen) devices->working = devices->chosen;
    return !dlr_failed(ctx);
}

const char *dlr_default_device(dlr_context *ctx) {
    return dlr_on_default_device(ctx) ? ctx->devices.chosen->name : NULL;
}

const char *dlr_default_device_request(const dlr_context *ctx) {
    return ctx->devices.chosen ? ctx->devices.chosen->name : "auto";
}

/* ---- GPUs ---- */

int dlr_cuda_device_count(dlr_context *ctx) {
    int count;
    bool has_driver;
    return dlr_load_cuda(&count, &has_driver, ctx->devices.text) ? count : 0;
}

const char *dlr_cuda_problem(dlr_context *ctx, bool *expected) {
    int count;
    return dlr_load_cuda(&count, expected, ctx->devices.text) ? NULL : ctx->devices.text;
}

void dlr_set_local_rank(dlr_context *ctx, int local_rank) { ctx->devices.local_rank = local_rank < 0 ? 0 : local_rank; }

int dlr_cuda_device(dlr_context *ctx) { return current_index(&ctx->devices, dlr_cuda_device_count(ctx)); }

dlr_status dlr_set_cuda_device(dlr_context *ctx, int index) {
    char device[24];
    snprintf(device, sizeof device, "cuda:%d", index);
    dlr_devices *devices = &ctx->devices;
    dlr_device *found = dlr_find_device(ctx, "set_device", device);
    if (!found) return ctx->status;
    if (devices->chosen && devices->chosen == opened(devices, dlr_cuda_device(ctx))) devices->chosen = found;
    devices->gpu_index = index;
    return DLR_OK;
}

dlr_status dlr_get_device_info(dlr_context *ctx, const char *device, dlr_device_info *info) {
    const dlr_device *found = dlr_find_device(ctx, "device_info", device);
    if (!found) return ctx->status;
    if (!info || info->size != sizeof *info) {
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "device_info: set the struct's size field to %zu", sizeof *info);
        return ctx->status;
    }
    *info = (dlr_device_info){.size = sizeof *info, .total_bytes = found->limit};
    info->free_bytes = found->limit - found->in_use;
    found->backend->describe(found->state, info);
    return DLR_OK;
}

const char *dlr_device_libraries(dlr_context *ctx, const char *device) {
    const dlr_device *found = dlr_find_device(ctx, "libraries", device);
    if (!found || !found->backend->libraries) return found ? "" : NULL;
    dlr_status status = found->backend->libraries(found->state, ctx->devices.text);
    return status == DLR_OK ? ctx->devices.text : dlr_fail(ctx, status, "%s: %s", found->name, ctx->devices.text);
}

void dlr_empty_cache(dlr_context *ctx) {
    dlr_constants_free(ctx);
    DLR_EACH_DEVICE(device, ctx) {
        dlr_arena_free(device);
        dlr_blocks_trim(device, 0);
    }
}

/* ---- Settings ---- */

/* What was recorded runs as it was meant to, and plans go, because their routines were chosen for the old setting. */
static bool change(dlr_context *ctx, bool *setting, bool value) {
    bool earlier = *setting;
    if (value == earlier) return earlier;
    if (ctx->devices.cpu.next) {
        dlr_flush(ctx);
        dlr_plans_free(ctx);
    }
    *setting = value;
    for (dlr_device *gpu = ctx->devices.cpu.next; gpu; gpu = gpu->next)
        gpu->backend->configure(gpu->state, ctx->devices.settings);
    return earlier;
}

bool dlr_set_tf32(dlr_context *ctx, bool allowed) { return change(ctx, &ctx->devices.settings.tf32, allowed); }

bool dlr_set_deterministic(dlr_context *ctx, bool deterministic) {
    return change(ctx, &ctx->devices.settings.deterministic, deterministic);
}

bool dlr_set_autocast(dlr_context *ctx, bool enabled) {
    bool earlier = ctx->devices.autocast;
    ctx->devices.autocast = enabled;
    return earlier;
}

bool dlr_tf32(const dlr_context *ctx) { return ctx->devices.settings.tf32; }
bool dlr_deterministic(const dlr_context *ctx) { return ctx->devices.settings.deterministic; }
bool dlr_autocast(const dlr_context *ctx) { return ctx->devices.autocast; }
