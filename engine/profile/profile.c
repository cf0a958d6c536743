/* Taking a profile: the sums for each entry, and the events of the trace. */
#include "profile/profile.h"
#include "band.h"
#include <string.h>

enum { DEFAULT_EVENTS = 200000 };

dlr_status dlr_profile_start(dlr_context *ctx, const dlr_profile_options *given) {
    dlr_profile_options options = {.size = sizeof options};
    if (ctx->profiling) dlr_fail(ctx, DLR_ERROR_STATE, "profile: one is running already; stop it first");
    if (!dlr_check_options(ctx, "profile", &options, sizeof options, given)) return ctx->status;
    if (!ctx->layers) ctx->layers = dlr_allocate(ctx, 1, sizeof *ctx->layers);
    dlr_profile *profile = ctx->layers ? dlr_allocate(ctx, 1, sizeof *profile) : NULL;
    if (!profile) {
        dlr_fail_host_memory(ctx, "profile");
        return ctx->status;
    }
    if (ctx->profile) dlr_free(ctx->profile->events);
    dlr_free(ctx->profile);
    profile->max_events = options.max_events ? options.max_events : DEFAULT_EVENTS;
    profile->start = dlr_seconds();
    ctx->profile = profile;
    ctx->profiling = true;
    return DLR_OK;
}

void dlr_profile_stop(dlr_context *ctx) {
    if (ctx->profiling) ctx->profile->totals.seconds = dlr_seconds() - ctx->profile->start;
    ctx->profiling = false;
    ctx->origin.layer = 0;
}

void dlr_profile_free(dlr_context *ctx) {
    for (uint32_t i = 0; ctx->layers && i < ctx->layers->index.count; i++) dlr_free(ctx->layers->names[i]);
    if (ctx->profile) dlr_free(ctx->profile->events);
    dlr_free(ctx->profile);
    dlr_free(ctx->layers);
}

const dlr_profile_entry *dlr_profile_entry_at(const dlr_context *ctx, size_t index) {
    return ctx->profile && index < ctx->profile->entry_index.count ? &ctx->profile->entries[index] : NULL;
}

void dlr_profile_get_totals(const dlr_context *ctx, dlr_profile_totals *totals) {
    size_t size = totals->size;
    if (size < sizeof *totals) return;
    *totals = ctx->profile ? ctx->profile->totals : (dlr_profile_totals){0};
    totals->size = size;
    if (ctx->profile && ctx->profiling) totals->seconds = dlr_seconds() - ctx->profile->start;
}

/* ---- Finding layers and entries ---- */

static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15) + 1;
    return hash ^ hash >> 29;
}

static uint64_t hash_text(const char *text) {
    uint64_t hash = 0;
    while (*text) hash = mix(hash, (unsigned char)*text++);
    return hash;
}

/* The number, from 1, that goes with `hash`. If there is none, it is 0 and the caller may set it. */
static uint32_t *find(dlr_index *index, uint64_t hash) {
    size_t at = hash % DLR_INDEX_SIZE;
    while (index->places[at].number && index->places[at].hash != hash) at = (at + 1) % DLR_INDEX_SIZE;
    index->places[at].hash = hash;
    return &index->places[at].number;
}

void dlr_profile_set_layer(dlr_context *ctx, const char *name) {
    ctx->origin.layer = 0;
    if (!ctx->profiling || !name || !*name) return;
    dlr_index *index = &ctx->layers->index;
    uint32_t *number = find(index, hash_text(name));
    if (!*number && index->count < DLR_MAX_LAYERS) {
        ctx->layers->names[index->count] = dlr_copy_text(ctx, name);
        if (ctx->layers->names[index->count]) *number = ++index->count;
    }
    ctx->origin.layer = *number;
}

static uint64_t hash_details(uint64_t hash, const dlr_task *task) {
    const dlr_instr *instr = task->instr;
    hash = mix(hash, task->origin.layer);
    for (int a = 0; a < DLR_MAX_ATTRS && instr->kernel != DLR_KERNEL_ACTION; a++)
        hash = mix(hash, (uint64_t)instr->attr[a]);
    for (int k = 0; k < DLR_MAX_OPERANDS; k++) {
        const dlr_view *view = k < DLR_MAX_INPUTS ? instr->in[k] : instr->out[k - DLR_MAX_INPUTS];
        hash = mix(hash, view ? (uint64_t)view->ndim * DLR_DTYPE_COUNT + view->dtype + 1 : 0);
        for (int d = 0; view && d < view->ndim; d++) hash = mix(hash, (uint64_t)view->shape[d]);
    }
    return hash;
}

static uint32_t entry_for(dlr_context *ctx, const dlr_device *device, const dlr_task *task) {
    const dlr_instr *instr = task->instr;
    dlr_index *index = &ctx->profile->entry_index;
    uint64_t hash = mix(mix(hash_text(task->name), (uintptr_t)device), instr->kernel);
    hash = mix(mix(hash, instr->epilogue), task->origin.backward);
    uint32_t *number = find(index, hash_details(hash, task));
    bool detailed = *number || index->count < DLR_MAX_DETAILED;
    if (!detailed) number = find(index, hash);
    if (*number) return *number - 1;
    if (index->count == DLR_MAX_ENTRIES) return DLR_MAX_ENTRIES - 1;
    dlr_profile_entry *entry = &ctx->profile->entries[index->count];
    dlr_describe_task(task, detailed, entry);
    entry->layer = detailed && task->origin.layer ? ctx->layers->names[task->origin.layer - 1] : "";
    entry->device = device->name;
    entry->pass = task->origin.backward          ? DLR_PASS_BACKWARD
                  : dlr_is_update(instr->kernel) ? DLR_PASS_UPDATE
                                                 : DLR_PASS_FORWARD;
    *number = ++index->count;
    return *number - 1;
}

/* ---- Recording ---- */

static void add_event(dlr_context *ctx, dlr_event event) {
    dlr_profile *profile = ctx->profile;
    size_t count = profile->totals.events;
    if (count < profile->max_events && DLR_RESERVE(ctx, profile->events, profile->event_capacity, count + 1))
        profile->events[profile->totals.events++] = event;
    else
        profile->totals.dropped_events++;
}

static void add_call(dlr_context *ctx, const dlr_device *device, const dlr_task *task, double start, double seconds) {
    uint32_t number = entry_for(ctx, device, task);
    dlr_profile_entry *entry = &ctx->profile->entries[number];
    if (!entry->calls++ || seconds < entry->least_seconds) entry->least_seconds = seconds;
    entry->seconds += seconds;
    entry->flops += dlr_count_flops(task->instr);
    entry->bytes += dlr_count_bytes(task->instr);
    ctx->profile->totals.kernel_seconds += seconds;
    add_event(ctx, (dlr_event){start, seconds, number, DLR_SPAN_NONE});
}

void dlr_profile_task(dlr_context *ctx, const dlr_device *device, const dlr_task *task, double start) {
    double seconds = dlr_seconds() - start, busy = 0;
    dlr_band *band = task->band;
    if (!band) {
        add_call(ctx, device, task, start, seconds);
        return;
    }
    dlr_profile_span(ctx, DLR_SPAN_BAND, start);
    for (size_t m = 0; m < band->count; m++) busy += (double)++band->members[m].nanoseconds; /* so never 0 */
    for (size_t m = 0; m < band->count; m++) {
        double share = seconds * (double)band->members[m].nanoseconds / busy;
        band->members[m].nanoseconds = 0;
        add_call(ctx, device, &task[m], start, share);
        start += share;
    }
}

void dlr_profile_span(dlr_context *ctx, dlr_span span, double start) {
    double seconds = dlr_seconds() - start;
    if (span == DLR_SPAN_PLANNING) ctx->profile->totals.planning_seconds += seconds;
    add_event(ctx, (dlr_event){start, seconds, 0, span});
}
