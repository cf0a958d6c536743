/* Where the time goes, by kernel. Part of dlrun.h.
 *
 * A profile times the kernels of eager ops and of planned steps as they run. Results do not change. A GPU is waited for
 * after each kernel, so it runs no graphs meanwhile. */
#ifndef DLRUN_PROFILE_H
#define DLRUN_PROFILE_H

/* The settings of a profile. */
typedef struct dlr_profile_options {
    size_t size;
    size_t max_events; /* in the trace, at 24 bytes each; 0 means 200,000. Entries and totals count all calls */
} dlr_profile_options;

/* Discards the last profile and starts another. It is an error if one is running. `options` may be NULL. */
DLR_API dlr_status dlr_profile_start(dlr_context *ctx, const dlr_profile_options *options);
/* What a step has recorded but not run yet is left out. Does nothing if no profile is running. */
DLR_API void dlr_profile_stop(dlr_context *ctx);
/* Ascribes the ops called from now on, and later their gradients, to the layer `name`, which is copied; NULL is none.
 * Does nothing if no profile is running. */
DLR_API void dlr_profile_set_layer(dlr_context *ctx, const char *name);

/* The part of a training step in which a kernel ran. */
typedef enum dlr_profile_pass { DLR_PASS_FORWARD, DLR_PASS_BACKWARD, DLR_PASS_UPDATE } dlr_profile_pass;

/* The calls of one kernel, for one op of one layer, on operands of the same shapes. The figures are their sums. */
typedef struct dlr_profile_entry {
    char op[128];     /* with what was fused into it, as in "conv2d + relu" */
    char kernel[24];  /* such as "conv_weight"; "action" is work of the host, such as a collective */
    char shapes[200]; /* as in "[8, 4] [4, 2] -> [8, 2]"; "" once there are too many entries to tell shapes apart */
    const char *layer, *device; /* the layer is "" if there is none */
    dlr_profile_pass pass;
    uint64_t calls;
    double seconds, least_seconds; /* the second is of the quickest call */
    double flops; /* of products, by a direct count that includes padding, whatever the algorithm; else 0 */
    double bytes; /* of the operands, each read or written once */
} dlr_profile_entry;

/* The figures of a whole profile. */
typedef struct dlr_profile_totals {
    size_t size;
    double seconds;          /* from the start to the stop, or to now */
    double kernel_seconds;   /* the sum over all entries */
    double planning_seconds; /* spent building plans */
    uint64_t events, dropped_events;
} dlr_profile_totals;

/* These three read the running profile, or else the last one. */

/* Entries are numbered from 0 in the order of their first calls, and live until the next start. NULL past the last. */
DLR_API const dlr_profile_entry *dlr_profile_entry_at(const dlr_context *ctx, size_t index);
DLR_API void dlr_profile_get_totals(const dlr_context *ctx, dlr_profile_totals *totals);
/* Writes JSON in Chrome's trace format, which Perfetto opens. `rank` names the process there. */
DLR_API dlr_status dlr_profile_write_trace(dlr_context *ctx, const char *path, int rank);

#endif
