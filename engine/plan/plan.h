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

typedef struct dlr_plan_instr {
    dlr_instr instr;
    size_t recorded;                /* the recording's instruction that gives its numbers and its name */
    const dlr_plan_number *numbers; /* of a chain, which takes them from several */
    int number_count;
    bool dropped;
    bool unbanded;       /* it works on a weight, whose rows are not samples */
    bool skipped;        /* in this run, since a constant has its result */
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

    /* Among the instructions that are not dropped; see dlr_plan_trace(). */
    size_t uses, first;
    size_t written_until; /* one past the last instruction that writes to it, or 0 */
    size_t used_until;    /* the same for any use */
} dlr_plan_slot;

typedef struct dlr_plan {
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

/* An instruction's operands in a plan: the inputs, the outputs, the gate, the addend. */
enum { DLR_PLAN_OPERANDS = DLR_MAX_OPERANDS + 2 };

static inline const dlr_view **dlr_plan_operand_of(dlr_instr *instr, int k) {
    return k < DLR_MAX_OPERANDS ? dlr_instr_operand(instr, k) : k == DLR_MAX_OPERANDS ? &instr->gate : &instr->addend;
}

static inline const dlr_view *dlr_plan_view(const dlr_instr *instr, int k) {
    return *dlr_plan_operand_of((dlr_instr *)instr, k);
}

static inline bool dlr_is_output(int k) { return k >= DLR_MAX_INPUTS && k < DLR_MAX_OPERANDS; }
static inline size_t dlr_slot_of(const dlr_view *view) { return ((const dlr_plan_operand *)view)->slot; }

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
