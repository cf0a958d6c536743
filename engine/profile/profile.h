/* The profiler, from the inside. Call these only while ctx->profiling; `start` is a reading of dlr_seconds(). */
#ifndef DLR_PROFILE_PROFILE_H
#define DLR_PROFILE_PROFILE_H

#include "context.h"

/* Spans hold kernels in the trace. */
typedef enum dlr_span { DLR_SPAN_NONE, DLR_SPAN_STEP, DLR_SPAN_PLANNING, DLR_SPAN_BAND } dlr_span;

typedef struct dlr_event {
    double start, seconds;
    uint32_t entry; /* unless it is a span */
    dlr_span span;
} dlr_event;

/* Past MAX_DETAILED entries, new ones tell neither shapes nor layers apart. Those are few, and fit in the rest. */
enum { DLR_MAX_DETAILED = 24576, DLR_MAX_ENTRIES = 32768, DLR_MAX_LAYERS = 32768, DLR_INDEX_SIZE = 65536 };

/* Finds the number of an entry or a layer by its 64-bit hash. A number of 0 marks a free place. */
typedef struct dlr_index {
    struct {
        uint64_t hash;
        uint32_t number;
    } places[DLR_INDEX_SIZE];
    uint32_t count;
} dlr_index;

/* The tables have a fixed size, and only the pages that are used take memory. */
typedef struct dlr_profile {
    double start;
    dlr_profile_totals totals;
    dlr_event *events;
    size_t event_capacity, max_events;
    dlr_index entry_index;
    dlr_profile_entry entries[DLR_MAX_ENTRIES];
} dlr_profile;

/* Outlives each profile, since graph nodes hold the numbers of layers. */
typedef struct dlr_layers {
    dlr_index index;
    char *names[DLR_MAX_LAYERS];
} dlr_layers;

/* The task has run from `start` until now. A band's time is shared out in proportion to its members' `nanoseconds`,
 * which are then cleared. */
void dlr_profile_task(dlr_context *ctx, const dlr_device *device, const dlr_task *task, double start);
void dlr_profile_span(dlr_context *ctx, dlr_span span, double start);
/* For any time. */
void dlr_profile_free(dlr_context *ctx);

/* Sets the op and the kernel; in detail, also the shapes and a chain's links. */
void dlr_describe_task(const dlr_task *task, bool in_detail, dlr_profile_entry *entry);
double dlr_count_flops(const dlr_instr *instr);
double dlr_count_bytes(const dlr_instr *instr);

static inline bool dlr_is_update(dlr_kernel kernel) {
    return kernel >= DLR_KERNEL_SGD && kernel <= DLR_KERNEL_ADADELTA;
}

#endif
