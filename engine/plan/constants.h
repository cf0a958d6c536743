/* Constants: what plans have made of weights, kept for later runs. plan/preparations.c says what they hold.
 *
 * Each belongs to the storage of its largest source, and goes when that is written or freed. That only saves memory:
 * whether one is current is decided by its key and `versions`. */
#ifndef DLR_PLAN_CONSTANTS_H
#define DLR_PLAN_CONSTANTS_H

#include "context.h"

typedef struct dlr_constant {
    void *block;
    size_t bytes;
    uint64_t versions; /* the sum of its sources', which only grow */
    uint64_t last_run;
    dlr_storage *storage;
    struct dlr_constant *sibling;      /* the storage's next */
    struct dlr_constant *next, **link; /* among the context's; `link` points to this one */
    size_t key_size;
    int64_t key[];
} dlr_constant;

/* Returns the current one with this key, which then stays until the plan has run, or NULL. */
dlr_constant *dlr_constant_find(dlr_context *ctx, dlr_storage *storage, const int64_t *key, size_t key_size,
                                uint64_t versions);
/* The caller fills the block. Returns NULL, and leaves no error, if there is no room. */
dlr_constant *dlr_constant_new(dlr_context *ctx, dlr_storage *storage, const int64_t *key, size_t key_size,
                               uint64_t versions, size_t bytes);

/* None of these may be called while a plan runs. */
void dlr_constant_free(dlr_constant *constant);
static inline void dlr_constants_drop(dlr_storage *storage) {
    while (storage->constants) dlr_constant_free(storage->constants);
}
void dlr_constants_free(dlr_context *ctx);

#endif
