/* A plan: a recording's instructions after the planner's passes, ready to run again with new data. */
#ifndef DLR_PLAN_PLAN_H
#define DLR_PLAN_PLAN_H

#include "band.h"
#include "context.h"
#include "kernels/functions.h"

#define DLR_PLAN_NONE SIZE_MAX

typedef struct dlr_plan_operand {
    dlr_view view; /* first, so that an instruction's view leads back here */
    size_t slot;
    size_t recorded; /* the recording's operand that gives its offset in the slot; with DLR_PLAN_NONE that is 0 */
} dlr_plan_operand;

/* num[k] of one of the recording's instructions. */
typedef struct dlr_plan_number {
    size_t recorded;
    int k;
} dlr_plan_number;

/* Sets of failures, with a bit for each instruction that may fail; past 64 the bits are used again. What a pass ties
 * together is computed or lost as a whole, so it may do that only if no bit is then in both sets. */
typedef struct dlr_risks {
    uint64_t fatal;    /* those that would keep it from being computed */
    uint64_t survived; /* those that a kept result which needs it would survive */
} dlr_risks;

typedef struct dlr_plan_instr {
    dlr_instr instr;
    size_t recorded;                /* the recording's instruction that gives its numbers and its name */
    const dlr_plan_number *numbers; /* of a chain, which takes them from several */
    int number_count;
    bool dropped;
    bool unbanded; /* it works on a weight, whose rows are not samples */
    bool skipped;  /* in this run, since a constant has its result */
    dlr_risks risks;
    size_t workspace_at; /* in the arena */
    dlr_band *band;      /* that starts here, or NULL */
} dlr_plan_instr;

/* The recording's slots come first. Those that passes add are temporaries. */
typedef struct dlr_plan_slot {
    dlr_slot_kind kind;
    size_t bytes; /* of an external one, 0 unless the first view of it is all of it */
    size_t at;    /* in the arena, or if `local` in a band's room */
    bool local;
    bool passed_on;         /* a later temporary has taken over that place */
    const void *last_block; /* of a kept one */
    size_t group;           /* the last group of tasks that used it, from 1; see dlr_plan_list_tasks() */
    bool group_writes;
    bool written, tainted; /* after a kernel has failed */
    dlr_risks risks;       /* of all that write to it, and all that use it */

    /* Among the instructions that are not dropped; see dlr_plan_trace(). */
    size_t uses, first;
    size_t written_until; /* one past the last instruction that writes to it, or 0 */
    size_t used_until;    /* the same for any use */
} dlr_plan_slot;

typedef struct dlr_plan {
    dlr_context *ctx;
    dlr_device *device;
    int64_t *key;
    size_t key_size;
    size_t recorded_instrs, recorded_slots;
    dlr_plan_instr *instrs;
    dlr_plan_slot *slots;
    dlr_task *tasks; /* one for each instruction */
    void **graphs;   /* the back end's, at the first task of each stretch; NULL if it takes none */
    size_t instr_count, slot_count, slot_capacity, task_count;
    size_t arena_bytes;
    struct dlr_preparation *preparations;

    struct dlr_plan_memory *memory;
    struct dlr_plan_insertion *insertions;
    size_t insertion_count, insertion_capacity;
    bool out_of_memory;
} dlr_plan;

/* These return NULL after leaving an error. */
dlr_plan *dlr_plan_for_recording(dlr_context *ctx, size_t key_size);
dlr_plan *dlr_plan_build(dlr_context *ctx, const int64_t *key, size_t key_size);

void dlr_plan_free(dlr_plan *plan);

/* Editing. When memory runs out these return NULL, DLR_PLAN_NONE or false, and the pass may just return: the plan is
 * then thrown away. */

/* Zeroed memory that lasts as long as the plan. */
void *dlr_plan_allocate(dlr_plan *plan, size_t bytes);
/* Adds a temporary, and may move `slots`. */
size_t dlr_plan_add_slot(dlr_plan *plan, size_t bytes);
/* A view with the geometry of `like`, at the start of `slot`. Instructions may share a view. */
dlr_view *dlr_plan_add_view(dlr_plan *plan, const dlr_view *like, size_t slot);
/* A copy of one of the plan's views, at the same address. */
dlr_view *dlr_plan_copy_view(dlr_plan *plan, const dlr_view *view);
/* Notes a copy of `instr` for the place before instruction `before`, after any that were noted for it earlier. */
bool dlr_plan_insert(dlr_plan *plan, size_t before, const dlr_plan_instr *instr);
/* Makes the insertions and removes what is dropped, which moves `instrs`. It follows every pass. */
bool dlr_plan_settle(dlr_plan *plan);

/* The passes, in order. */
void dlr_plan_drop_unused(dlr_plan *plan);
void dlr_plan_fold_norms(dlr_plan *plan);
void dlr_plan_drop_outputs(dlr_plan *plan);
void dlr_plan_rename(dlr_plan *plan);
void dlr_plan_gate_pooled(dlr_plan *plan);
void dlr_plan_skip_pooled_zeros(dlr_plan *plan);
void dlr_plan_fuse(dlr_plan *plan);
void dlr_plan_recompute(dlr_plan *plan);
void dlr_plan_join(dlr_plan *plan);
void dlr_plan_gather_chains(dlr_plan *plan);
void dlr_plan_form_bands(dlr_plan *plan);
void dlr_plan_lay_out(dlr_plan *plan);
void dlr_plan_list_tasks(dlr_plan *plan);
void dlr_plan_find_preparations(dlr_plan *plan);

/* For a plan that has its memory and addresses: puts constants in place of the work that they save. */
void dlr_plan_take_constants(dlr_context *ctx, dlr_plan *plan);

/* Counts each slot's uses, and notes the first one, the last one and the last write. */
void dlr_plan_trace(dlr_plan *plan);
/* Sets the `risks` of instructions and slots. */
void dlr_plan_assess_risks(dlr_plan *plan);
/* After task `failed` has failed: computes what can still be computed, and marks the step's other results as lost. */
void dlr_plan_salvage(dlr_context *ctx, dlr_plan *plan, size_t failed);

static inline size_t dlr_slot_of(const dlr_view *view) { return ((const dlr_plan_operand *)view)->slot; }

static inline dlr_plan_slot *dlr_slot_for(const dlr_plan *plan, const dlr_view *view) {
    return &plan->slots[dlr_slot_of(view)];
}

/* Whether it writes to a tensor that had values before the step. */
static inline bool dlr_plan_updates_state(const dlr_plan *plan, const dlr_instr *instr) {
    for (int k = 0; k < DLR_MAX_OUTPUTS; k++)
        if (instr->out[k] && dlr_slot_for(plan, instr->out[k])->kind == DLR_SLOT_EXTERNAL) return true;
    return false;
}

/* Runs a task, or the band that starts there. Returns false after leaving an error. */
static inline bool dlr_plan_run_task(dlr_context *ctx, const dlr_plan *plan, size_t t) {
    return plan->instrs[t].skipped || dlr_run_task(ctx, plan->device, &plan->tasks[t]);
}

/* Whether bad data, or another rank, can make an instruction fail. */
static inline bool dlr_plan_may_fail(const dlr_instr *instr) {
    switch (instr->kernel) {
    case DLR_KERNEL_ACTION:
    case DLR_KERNEL_GATHER:
    case DLR_KERNEL_SCATTER:
    case DLR_KERNEL_LABELS: return true;
    case DLR_KERNEL_LOSS: return instr->attr[0] == DLR_LOSS_BINARY;
    case DLR_KERNEL_POINTWISE: return instr->attr[1] == DLR_INT64 && dlr_function_divides((dlr_function)instr->attr[0]);
    default: return false;
    }
}

#endif
