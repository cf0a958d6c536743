/* Contexts: their settings, their error and their generator's state. */
#include "autograd.h"
#include "cpu/cpu.h"
#include "cpu/host.h"
#include "plan/constants.h"
#include "profile/profile.h"
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *dlr_version(void) { return DLR_VERSION; }

void *dlr_fail(dlr_context *ctx, dlr_status status, const char *format, ...) {
    if (ctx->status != DLR_OK) return NULL;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(ctx->message, sizeof ctx->message, format, arguments);
    va_end(arguments);
    ctx->status = status;
    return NULL;
}

static dlr_text bytes_text(size_t bytes) {
    static const char *const units[] = {"bytes", "kB", "MB", "GB", "TB", "PB", "EB"};
    double amount = (double)bytes;
    int unit = 0;
    for (; amount >= 999.5; unit++) amount /= 1000;
    dlr_text text;
    snprintf(text.text, sizeof text.text, "%.3g %s", amount, units[unit]);
    return text;
}

void *dlr_fail_host_memory(dlr_context *ctx, const char *name) {
    return dlr_fail(ctx, DLR_ERROR_MEMORY, "%s: out of memory", name);
}

void *dlr_fail_device_memory(dlr_context *ctx, const char *name, const dlr_device *device, size_t bytes) {
    dlr_device_info info = {.size = sizeof info};
    device->backend->describe(device->state, &info);
    if (device == &ctx->devices.cpu || device->limit < info.total_bytes)
        return dlr_fail(ctx, DLR_ERROR_MEMORY, "%s: out of memory on %s: asked for %s with %s in use; the limit is %s",
                        name, device->name, bytes_text(bytes).text, bytes_text(device->in_use).text,
                        bytes_text(device->limit).text);
    return dlr_fail(
        ctx, DLR_ERROR_MEMORY,
        "%s: out of memory on %s: asked for %s with %s in use and %s free, of %s; a smaller batch needs less", name,
        device->name, bytes_text(bytes).text, bytes_text(device->in_use).text,
        bytes_text(info.free_bytes + device->cached).text, bytes_text(info.total_bytes).text);
}

void *dlr_take_memory(dlr_context *ctx, const char *name, dlr_device *device, size_t bytes) {
    void *block = dlr_block_take(device, bytes);
    if (!block && device->constant_bytes) {
        dlr_constants_free(ctx);
        block = dlr_block_take(device, bytes);
    }
    if (!block && bytes < device->limit && dlr_arena_free(device)) block = dlr_block_take(device, bytes);
    return block ? block : dlr_fail_device_memory(ctx, name, device, bytes);
}

void *dlr_fail_two_devices(dlr_context *ctx, const char *name, const dlr_device *one, const dlr_device *other) {
    return dlr_fail(ctx, DLR_ERROR_ARGUMENT,
                    "%s: expected all tensors on one device, got %s and %s; move a tensor or a model with :to(\"%s\")",
                    name, one->name, other->name, (one == &ctx->devices.cpu ? other : one)->name);
}

bool dlr_check_transfer(dlr_context *ctx, const char *name, dlr_status status, const char *message) {
    if (status == DLR_ERROR_ARGUMENT) /* an earlier op's bad data, under that op's name */
        dlr_fail(ctx, status, "%s", message);
    else if (status != DLR_OK)
        dlr_fail(ctx, status, "%s: %s", name, message);
    return status == DLR_OK;
}

const char *dlr_error(const dlr_context *ctx) { return ctx->status == DLR_OK ? NULL : ctx->message; }
dlr_status dlr_error_status(const dlr_context *ctx) { return ctx->status; }
void dlr_clear_error(dlr_context *ctx) { ctx->status = DLR_OK; }

void dlr_set_log_sink(dlr_context *ctx, dlr_log_sink sink, void *user) {
    ctx->sink = sink;
    ctx->sink_user = user;
}

void dlr_write_log(dlr_context *ctx, dlr_log_level level, const char *message) {
    if (ctx->sink) ctx->sink(ctx->sink_user, level, message);
}

/* A positive number from the environment, with an optional K, M, G or T if `sizes`; 0 if it is not set. */
static double environment_number(dlr_context *ctx, const char *variable, bool sizes, double most) {
    const char *text = getenv(variable);
    if (!text || !*text) return 0;
    char *end;
    double value = (double)strtoll(text, &end, 10);
    for (int i = 0; sizes && i < 4; i++) {
        if ((*end | 0x20) != "kmgt"[i]) continue;
        value *= (double)(1ull << (10 * (i + 1)));
        end += (end[1] | 0x20) == 'b' ? 2 : 1;
        break;
    }
    if (!*end && value >= 1 && value <= most) return value;
    dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s is '%s'; expected %s", variable, text,
             sizes ? "a size such as 500M or 8G" : "a whole number from 1 to 1024");
    return 0;
}

static void configure(dlr_context *ctx, const dlr_context_options *given) {
    dlr_context_options options = {.size = sizeof options};
    dlr_check_options(ctx, "context", &options, sizeof options, given);
    if (options.allocator && !dlr_has_host_allocator(ctx))
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "context: an allocator needs both allocate and release");

    size_t limit = options.memory_limit;
    if (!limit) limit = (size_t)environment_number(ctx, "DLR_MEMORY_LIMIT", true, 0x1p62);
    ctx->devices.asked_limit = (size_t)dlr_min64((int64_t)(limit & INT64_MAX), 1ll << 62);
    ctx->devices.cpu.limit = limit ? ctx->devices.asked_limit : dlr_host_memory();

    int threads = options.threads;
    if (!threads) threads = (int)environment_number(ctx, "DLR_THREADS", false, DLR_MAX_THREADS);
    dlr_set_threads(ctx, threads ? threads : dlr_host_cores());

    const char *isa = options.isa ? options.isa : getenv("DLR_ISA");
    if (isa && *isa && !dlr_cpu_set_path(ctx->devices.cpu.state, isa))
        dlr_fail(ctx, DLR_ERROR_UNSUPPORTED, "%s is '%s', but this processor and build have only these CPU paths: %s",
                 options.isa ? "isa" : "DLR_ISA", isa, dlr_cpu_paths().text);

    const char *winograd = getenv("DLR_WINOGRAD");
    if (winograd && strcmp(winograd, "0") == 0)
        dlr_cpu_set_winograd(ctx->devices.cpu.state, false);
    else if (winograd && *winograd && strcmp(winograd, "1") != 0)
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "DLR_WINOGRAD is '%s'; expected 0 or 1", winograd);
}

/* Only one that can be used; configure() reports what is wrong with the options. */
static const dlr_allocator *allocator_in(const dlr_context_options *options) {
    bool present =
        options && options->size > offsetof(dlr_context_options, allocator) && options->size <= sizeof *options;
    const dlr_allocator *allocator = present ? options->allocator : NULL;
    return allocator && allocator->allocate && allocator->release ? allocator : NULL;
}

dlr_context *dlr_context_new(const dlr_context_options *options) {
    const dlr_allocator *allocator = allocator_in(options);
    dlr_context *ctx = dlr_allocate_with(allocator, sizeof *ctx);
    if (!ctx) return NULL;
    if (allocator) ctx->allocator = *allocator;
    ctx->small.ctx = ctx;
    if (!dlr_devices_start(ctx)) {
        dlr_free(ctx);
        return NULL;
    }
    ctx->grad_enabled = true;
    configure(ctx, options);
    return ctx;
}

void dlr_context_free(dlr_context *ctx) {
    if (!ctx) return;
    dlr_backward_unwind(ctx, 0);
    dlr_averagers_free(ctx);
    dlr_recording_free(ctx);
    dlr_plans_free(ctx);
    ctx->scope_count = 0;
    dlr_sweep(ctx, false);
    while (ctx->retired) dlr_next_retired(ctx);
    dlr_site_release(ctx, ctx->site);
    dlr_free(ctx->held);
    dlr_free(ctx->scopes);
    dlr_free(ctx->pass.nodes);
    dlr_free(ctx->pass.dx);
    dlr_profile_free(ctx);
    dlr_loans_close(ctx);
}

dlr_status dlr_set_threads(dlr_context *ctx, int threads) {
    if (threads < 1 || threads > DLR_MAX_THREADS) {
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "threads: expected 1 to %d, got %d", DLR_MAX_THREADS, threads);
    } else if (threads != dlr_threads(ctx)) {
        dlr_plans_free(ctx); /* their workspaces were sized for the old count */
        if (!dlr_cpu_set_threads(ctx->devices.cpu.state, threads)) dlr_fail_host_memory(ctx, "threads");
    }
    return ctx->status;
}

bool dlr_set_winograd(dlr_context *ctx, bool allowed) {
    bool earlier = dlr_winograd(ctx);
    if (allowed == earlier) return earlier;
    dlr_flush(ctx); /* what was recorded runs as it was meant to */
    dlr_plans_free(ctx);
    dlr_cpu_set_winograd(ctx->devices.cpu.state, allowed);
    return earlier;
}

bool dlr_winograd(const dlr_context *ctx) { return dlr_cpu_winograd(ctx->devices.cpu.state); }
int dlr_threads(const dlr_context *ctx) { return dlr_cpu_threads(ctx->devices.cpu.state); }
const char *dlr_isa(const dlr_context *ctx) { return dlr_cpu_path(ctx->devices.cpu.state); }

static void stats_of(const dlr_context *ctx, const dlr_device *device, dlr_stats *stats) {
    if (stats->size < sizeof *stats) return;
    *stats = (dlr_stats){.size = stats->size,
                         .bytes_in_use = device->in_use,
                         .bytes_cached = device->cached,
                         .bytes_peak = device->peak,
                         .bytes_limit = device->limit,
                         .system_allocations = device->system_allocations,
                         .kernels_run = ctx->kernels_run,
                         .plans_built = ctx->plans.built,
                         .plans_replayed = ctx->plans.replayed,
                         .bytes_constant = device->constant_bytes};
    if (device->backend->count) device->backend->count(device->state, stats);
}

void dlr_get_stats(const dlr_context *ctx, dlr_stats *stats) {
    stats_of(ctx, ctx->devices.chosen ? ctx->devices.chosen : &ctx->devices.cpu, stats);
}

dlr_status dlr_get_device_stats(dlr_context *ctx, const char *device, dlr_stats *stats) {
    const dlr_device *found = dlr_find_device(ctx, "stats", device);
    if (found) stats_of(ctx, found, stats);
    return ctx->status;
}

dlr_status dlr_reset_peak(dlr_context *ctx, const char *device) {
    dlr_device *found = dlr_find_device(ctx, "reset_peak", device);
    if (found) found->peak = found->in_use;
    return ctx->status;
}

void dlr_set_dropout_stream(dlr_context *ctx, uint64_t stream) { ctx->dropout_stream = stream; }
uint64_t dlr_dropout_stream(const dlr_context *ctx) { return ctx->dropout_stream; }

void dlr_manual_seed(dlr_context *ctx, uint64_t seed) { dlr_set_random_state(ctx, seed, 0); }

void dlr_get_random_state(const dlr_context *ctx, uint64_t *seed, uint64_t *draws) {
    *seed = ctx->seed;
    *draws = ctx->draws;
}

void dlr_set_random_state(dlr_context *ctx, uint64_t seed, uint64_t draws) {
    ctx->seed = seed;
    ctx->draws = draws;
}
