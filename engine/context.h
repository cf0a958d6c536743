/* The context, from the inside. Only the engine's core includes this; ops use op.h. */
#ifndef DLR_CONTEXT_H
#define DLR_CONTEXT_H

#include "choices.h"
#include "devices.h"
#include "loans.h"
#include "pass.h"
#include "plan/recording.h"

struct dlr_context {
    dlr_status status;
    char message[1024];

    dlr_allocator allocator; /* all NULL for the C library's */
    dlr_log_sink sink;
    void *sink_user;

    dlr_devices devices;
    dlr_small_cache small;
    dlr_loans loans;

    dlr_tensor **held; /* one reference each; an inner scope's come last */
    size_t held_count, held_capacity;
    size_t *scopes; /* where each open scope starts in `held` */
    size_t scope_count, scope_capacity;
    size_t sweep_depth;   /* see dlr_set_sweep_depth() */
    size_t foreign_bytes; /* wrapped, and waiting for their release() */

    bool grad_enabled;
    uint64_t node_sequence;
    dlr_node *dead_nodes;
    bool burying;
    dlr_pass pass;
    dlr_callback *newest_hook, *retired; /* see dlr_next_retired() */
    int64_t hooks_made;
    bool detects_anomaly;
    struct dlr_site *site; /* of the nodes that are made now, while that is on */
    dlr_averager *averagers;
    bool no_sync;         /* see dlr_set_gradient_sync() */
    dlr_tensor *received; /* see dlr_keep_received() */
    const void *received_for;

    uint64_t seed, draws, dropout_stream;

    int step_depth;
    dlr_recording recording;
    dlr_plan_cache plans;
    dlr_choice choices[DLR_CHOICES]; /* forgotten with the plans */
    uint64_t kernels_run;

    bool profiling;
    dlr_origin origin; /* of the ops that are called now */
    struct dlr_profile *profile;
    struct dlr_layers *layers;
};

/* These leave an error that blames `name`, and return NULL. */
void *dlr_fail_host_memory(dlr_context *ctx, const char *name);
void *dlr_fail_device_memory(dlr_context *ctx, const char *name, const dlr_device *device, size_t bytes);
void *dlr_fail_two_devices(dlr_context *ctx, const char *name, const dlr_device *one, const dlr_device *other);

/* These return NULL or false after leaving an error. */

/* A block, for which the plans' constants and arena make way if they must. */
void *dlr_take_memory(dlr_context *ctx, const char *name, dlr_device *device, size_t bytes);
/* Takes in what a back end's upload(), download() or wait() returned. */
bool dlr_check_transfer(dlr_context *ctx, const char *name, dlr_status status, const char *message);
/* Until the device has done what is queued. */
bool dlr_wait_for(dlr_context *ctx, dlr_device *device, const char *name);
/* The address on its device of the first element, once all that was recorded for it has been run or queued. */
char *dlr_settle(dlr_context *ctx, const char *name, dlr_tensor *x);
/* Notes that the user has the address, and may write through it. */
void dlr_expose(dlr_storage *storage);
/* As dlr_to_device(). */
dlr_tensor *dlr_move(dlr_context *ctx, dlr_tensor *x, dlr_device *device);

/* Runs or records the op's kernel, and nothing more. */
bool dlr_issue(dlr_context *ctx, const dlr_op *op, const dlr_call *call);
bool dlr_prepare(dlr_context *ctx, dlr_device *device, const char *name, dlr_instr *instr);
bool dlr_run_task(dlr_context *ctx, dlr_device *device, const dlr_task *task);
/* Refuses a tensor that a failed step did not compute. */
bool dlr_check_computed(dlr_context *ctx, const char *name, const dlr_tensor *x);

#endif
