#include "plan/constants.h"
#include <string.h>

/* When a bound is reached, only those that have long been idle make way. Otherwise models that take turns would push
 * each other's out, and pay for making them at every run. */
enum { MOST_BYTES = 256 << 20, LIMIT_SHARE = 8, MOST_SIBLINGS = 16, IDLE_RUNS = 64 };

static uint64_t this_run(const dlr_context *ctx) { return ctx->plans.built + ctx->plans.replayed; }

void dlr_constant_free(dlr_constant *constant) {
    dlr_constant **place = &constant->storage->constants;
    while (*place != constant) place = &(*place)->sibling;
    *place = constant->sibling;
    *constant->link = constant->next;
    if (constant->next) constant->next->link = constant->link;
    dlr_device *device = constant->storage->device;
    device->constant_bytes -= constant->bytes;
    dlr_block_give(device, constant->block, constant->bytes);
    dlr_free(constant);
}

void dlr_constants_free(dlr_context *ctx) {
    for (dlr_constant *constant = ctx->plans.constants, *next; constant; constant = next) {
        next = constant->next;
        dlr_constant_free(constant);
    }
}

dlr_constant *dlr_constant_find(dlr_context *ctx, dlr_storage *storage, const int64_t *key, size_t key_size,
                                uint64_t versions) {
    dlr_constant *constant = storage->constants;
    while (constant && (constant->key_size != key_size || memcmp(constant->key, key, key_size * sizeof *key) != 0))
        constant = constant->sibling;
    if (constant && constant->versions != versions) {
        dlr_constant_free(constant);
        return NULL;
    }
    if (constant) constant->last_run = this_run(ctx);
    return constant;
}

static bool has_room(const dlr_storage *storage, size_t bytes) {
    const dlr_device *device = storage->device;
    int siblings = 0;
    for (const dlr_constant *constant = storage->constants; constant; constant = constant->sibling) siblings++;
    size_t total = device->constant_bytes + bytes;
    return siblings < MOST_SIBLINGS && total <= MOST_BYTES && total <= device->limit / LIMIT_SHARE;
}

/* Looks at most once in a run, since every weight of a model that does not fit would ask. */
static void free_idle(dlr_context *ctx) {
    if (ctx->plans.tidied == this_run(ctx)) return;
    ctx->plans.tidied = this_run(ctx);
    for (dlr_constant *constant = ctx->plans.constants, *next; constant; constant = next) {
        next = constant->next;
        if (this_run(ctx) - constant->last_run > IDLE_RUNS) dlr_constant_free(constant);
    }
}

dlr_constant *dlr_constant_new(dlr_context *ctx, dlr_storage *storage, const int64_t *key, size_t key_size,
                               uint64_t versions, size_t bytes) {
    if (!has_room(storage, bytes)) free_idle(ctx);
    if (!has_room(storage, bytes)) return NULL;
    dlr_constant *constant = dlr_allocate(ctx, 1, sizeof *constant + key_size * sizeof *key);
    void *block = constant ? dlr_block_take(storage->device, bytes) : NULL;
    if (!block) {
        dlr_free(constant);
        return NULL;
    }
    dlr_constant **first = &ctx->plans.constants;
    *constant =
        (dlr_constant){block, bytes, versions, this_run(ctx), storage, storage->constants, *first, first, key_size};
    memcpy(constant->key, key, key_size * sizeof *key);
    if (*first) (*first)->link = &constant->next;
    *first = storage->constants = constant;
    storage->device->constant_bytes += bytes;
    return constant;
}
