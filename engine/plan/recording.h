/* What a planned step records, and the cache of its plans.
 *
 * A recording has two parts. Its `words` spell out all that a plan depends on: kernels, attributes, shapes, strides,
 * and which operands share storage. They are the plan's key, and the planner's only input. Addresses, offsets and
 * numbers stay apart, as the data that each replay brings. */
#ifndef DLR_PLAN_RECORDING_H
#define DLR_PLAN_RECORDING_H

#include "memory.h"
#include "op.h"

/* A storage that the recording touches. Slots are numbered in the order of first use. */
typedef enum dlr_slot_kind {
    DLR_SLOT_EXTERNAL,  /* had values before */
    DLR_SLOT_KEPT,      /* new, and a tensor still refers to it */
    DLR_SLOT_TEMPORARY, /* new, and no tensor does: it lives in the arena, if at all */
} dlr_slot_kind;

typedef struct dlr_slot {
    dlr_storage *storage;
    bool external;
    bool whole; /* its first view is all of it, so that its size may be in the key */
} dlr_slot;

typedef struct dlr_recorded {
    const char *name;
    dlr_origin origin;
    dlr_numbers numbers;
} dlr_recorded;

typedef struct dlr_recording {
    dlr_device *device; /* of all its operands */
    /* For each instruction: kernel, a bit for each operand present, the attributes; then for each such operand: slot,
     * type, ndim, shape, strides. Closing the recording adds each slot's kind and size, and the three counts. */
    int64_t *words;
    size_t word_count, word_capacity;
    dlr_recorded *instrs;
    size_t instr_count, instr_capacity;
    int64_t *offsets; /* in bytes, for each operand */
    size_t operand_count, operand_capacity;
    dlr_slot *slots;
    size_t slot_count, slot_capacity;
    bool has_actions;
} dlr_recording;

enum { DLR_MAX_PLANS = 64 };

typedef struct dlr_plan_cache {
    struct dlr_plan *plans[DLR_MAX_PLANS]; /* the most recently used first */
    int count;
    uint64_t built, replayed;
    struct dlr_constant *constants; /* see constants.h */
    uint64_t identities, tidied;    /* the last that a storage was given; the last run that freed idle constants */
} dlr_plan_cache;

bool dlr_record(dlr_context *ctx, dlr_device *device, const dlr_op *op, const dlr_call *call,
                const dlr_numbers *numbers);
void dlr_recording_free(dlr_context *ctx);

/* Finds or builds the plan whose key is the first `key_size` words of the recording, and runs it. Returns false if that
 * could not start, and then nothing has run. */
bool dlr_run_recording(dlr_context *ctx, size_t key_size);
void dlr_plans_free(dlr_context *ctx);

#endif
