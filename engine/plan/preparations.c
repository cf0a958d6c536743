/* Keeps, between runs, the work that a plan does on weights which have not changed.
 *
 * A preparation is all that one instruction, its user, needs done to its weights: the instructions that compute them
 * from tensors that the plan does not write, and the back end's packing. The second time that a run brings the same
 * sources, the preparation runs ahead of the plan and into a constant; while that is current, it is skipped. The plan
 * is the same either way, and so are the bits. */
#include "plan/constants.h"
#include "plan/plan.h"
#include <string.h>

enum { WEIGHT = 1, SIGHTINGS = 16 };

/* An operand whose offset, and whose storage if it is a source, go into the key. */
typedef struct member {
    dlr_plan_operand *operand;
    bool is_source;
    size_t at; /* in the constant's block; DLR_PLAN_NONE unless the user reads that slot */
} member;

typedef struct dlr_preparation {
    struct dlr_preparation *next;
    size_t user, *instrs, instr_count;
    member *members;
    size_t member_count, largest_source; /* a slot */
    size_t packed_bytes, bytes;          /* the packed weight comes first */
    /* The recipe, which spells out the work; then what a run brings: numbers, offsets and storages. */
    int64_t *key;
    size_t recipe_size, key_size;
    uint64_t sightings[SIGHTINGS], misses; /* digests of what the last runs without a constant brought */
} dlr_preparation;

/* ---- Finding them ---- */

/* Owners are numbered by their user, from 1. */
#define SHARED SIZE_MAX

typedef struct slot_note {
    size_t owner;
    size_t number, at; /* from 1 within its preparation; in the constant's block */
} slot_note;

typedef struct instr_note {
    size_t owner, next; /* the next instruction of that owner */
    /* As a user. */
    size_t first, count, packed_bytes;
    bool spoilt;
} instr_note;

typedef struct finder {
    dlr_plan *plan;
    slot_note *slots;
    instr_note *instrs;
} finder;

static bool is_weight(const dlr_instr *instr, int k) {
    switch (instr->kernel) {
    case DLR_KERNEL_MATMUL:
    case DLR_KERNEL_CONV:
    case DLR_KERNEL_CONV_DATA:
    case DLR_KERNEL_NORMALIZE: return k >= WEIGHT && k < DLR_MAX_INPUTS;
    case DLR_KERNEL_RECURRENT: return k == WEIGHT;
    default: return false;
    }
}

static bool can_prepare(const dlr_instr *instr) {
    switch (instr->kernel) {
    case DLR_KERNEL_COPY:
    case DLR_KERNEL_POINTWISE:
    case DLR_KERNEL_CHAIN:
    case DLR_KERNEL_REDUCE: return !dlr_plan_may_fail(instr);
    default: return false;
    }
}

static bool is_external(const dlr_plan *plan, const dlr_view *view) {
    return dlr_slot_for(plan, view)->kind == DLR_SLOT_EXTERNAL;
}

/* The owner of all that the instruction writes, or 0. */
static size_t owner_of_outputs(const finder *f, const dlr_instr *instr) {
    size_t owner = f->slots[dlr_slot_of(instr->out[0])].owner;
    for (int k = 1; k < DLR_MAX_OUTPUTS; k++)
        if (instr->out[k] && f->slots[dlr_slot_of(instr->out[k])].owner != owner) return 0;
    return owner == SHARED ? 0 : owner;
}

static void spoil(const finder *f, size_t owner) {
    if (owner && owner != SHARED) f->instrs[owner - 1].spoilt = true;
}

/* A preparation may read what the plan does not write, and use temporaries that nothing else does. */
static void claim(const finder *f, const dlr_view *view, size_t owner) {
    const dlr_plan_slot *slot = dlr_slot_for(f->plan, view);
    size_t *present = &f->slots[dlr_slot_of(view)].owner;
    if (slot->kind == DLR_SLOT_EXTERNAL) {
        if (slot->written_until) spoil(f, owner);
    } else if (slot->kind == DLR_SLOT_KEPT || (*present && *present != owner)) {
        spoil(f, *present);
        spoil(f, owner);
        *present = SHARED;
    } else {
        *present = owner;
    }
}

static void assign_owners(const finder *f) {
    dlr_plan *plan = f->plan;
    for (size_t i = 0; i < plan->instr_count; i++)
        for (size_t m = 0; plan->instrs[i].band && m < plan->instrs[i].band->count; m++)
            f->instrs[i + m].owner = SHARED;
    for (size_t i = plan->instr_count; i-- > 0;) {
        const dlr_instr *instr = &plan->instrs[i].instr;
        instr_note *note = &f->instrs[i];
        bool banded = note->owner == SHARED; /* a band packs its own weights, once for all samples */
        note->owner = !banded && can_prepare(instr) ? owner_of_outputs(f, instr) : 0;
        if (note->owner) {
            instr_note *user = &f->instrs[note->owner - 1];
            note->next = user->first;
            user->first = i;
            user->count++;
        } else if (!banded && is_weight(instr, WEIGHT)) {
            note->packed_bytes = plan->device->backend->packed_bytes(plan->device->state, instr);
        }
        DLR_EACH_VIEW (view, k, instr) {
            claim(f, view, note->owner ? note->owner : is_weight(instr, k) ? i + 1 : SHARED);
        }
    }
}

static size_t aligned(const dlr_plan *plan, size_t bytes) {
    size_t unit = plan->device->backend->alignment;
    return (bytes + unit - 1) / unit * unit;
}

static void add_member(const finder *f, dlr_preparation *p, const dlr_view *view, bool of_user) {
    const dlr_plan *plan = f->plan;
    slot_note *slot = &f->slots[dlr_slot_of(view)];
    bool is_source = is_external(plan, view);
    if (!is_source && !slot->number) {
        slot->number = p->member_count + 1;
        slot->at = of_user ? p->bytes : DLR_PLAN_NONE;
        if (of_user) p->bytes += aligned(plan, dlr_slot_for(plan, view)->bytes);
    }
    p->members[p->member_count++] = (member){(dlr_plan_operand *)view, is_source, is_source ? DLR_PLAN_NONE : slot->at};
}

/* The user comes first, so that the slots which it reads are known as such. */
static void spell_out(const finder *f, dlr_preparation *p, const dlr_instr *instr, bool is_user) {
    int64_t *word = p->key + p->recipe_size;
    *word++ = (intptr_t)instr->routine;
    *word++ = instr->epilogue;
    for (int a = 0; a < DLR_MAX_ATTRS; a++) *word++ = instr->attr[a];
    DLR_EACH_VIEW (view, k, instr) {
        bool is_temporary = !is_external(f->plan, view);
        bool belongs = !is_user || (is_temporary ? is_weight(instr, k) : k == WEIGHT && p->packed_bytes);
        if (belongs) add_member(f, p, view, is_user);
        size_t number = belongs && is_temporary ? f->slots[dlr_slot_of(view)].number : 0;
        *word++ = k | view->dtype << 8 | view->ndim << 16 | (int64_t)number << 24;
        if (number) *word++ = (int64_t)dlr_slot_for(f->plan, view)->bytes;
        for (int d = 0; d < view->ndim; d++) *word++ = view->shape[d];
        for (int d = 0; d < view->ndim; d++) *word++ = view->stride[d];
    }
    *word++ = -1;
    p->recipe_size = (size_t)(word - p->key);
}

/* Adds up the operands of an instruction, and the most words that it takes in a key. */
static void measure(const dlr_instr *instr, size_t *operands, size_t *words) {
    *words += 3 + DLR_MAX_ATTRS + DLR_MAX_NUMS;
    DLR_EACH_VIEW (view, k, instr) {
        *operands += 1;
        *words += 4 + 2 * (size_t)view->ndim;
    }
}

static void add_preparation(const finder *f, size_t user) {
    dlr_plan *plan = f->plan;
    const instr_note *note = &f->instrs[user];
    dlr_preparation *p = dlr_plan_allocate(plan, sizeof *p);
    size_t *instrs = dlr_plan_allocate(plan, note->count * sizeof *instrs), operands = 0, words = 0;
    if (!p || !instrs) return;
    measure(&plan->instrs[user].instr, &operands, &words);
    for (size_t n = 0, i = note->first; n < note->count; n++, i = f->instrs[i].next) {
        instrs[n] = i;
        measure(&plan->instrs[i].instr, &operands, &words);
    }
    *p = (dlr_preparation){plan->preparations,
                           user,
                           instrs,
                           note->count,
                           .members = dlr_plan_allocate(plan, operands * sizeof(member)),
                           .packed_bytes = note->packed_bytes,
                           .bytes = aligned(plan, note->packed_bytes),
                           .key = dlr_plan_allocate(plan, words * sizeof(int64_t))};
    if (plan->out_of_memory) return;
    spell_out(f, p, &plan->instrs[user].instr, true);
    for (size_t n = 0; n < p->instr_count; n++) spell_out(f, p, &plan->instrs[instrs[n]].instr, false);

    int64_t most = -1;
    for (const member *m = p->members; m < p->members + p->member_count; m++) {
        if (!m->is_source || dlr_view_numel(&m->operand->view) <= most) continue;
        most = dlr_view_numel(&m->operand->view);
        p->largest_source = m->operand->slot;
    }
    if (most >= 0) plan->preparations = p;
}

/* Such a plan's weights are about to change. */
static bool trains(const dlr_plan *plan) {
    for (const dlr_plan_instr *step = plan->instrs; step < plan->instrs + plan->instr_count; step++)
        if (step->instr.kernel == DLR_KERNEL_CONV_WEIGHT || step->instr.kernel == DLR_KERNEL_POOLED_WEIGHT ||
            step->instr.kernel == DLR_KERNEL_RECURRENT_GRAD)
            return true;
    return false;
}

void dlr_plan_find_preparations(dlr_plan *plan) {
    if (!plan->device->backend->pack || trains(plan)) return;
    finder f = {plan, dlr_allocate(plan->ctx, plan->slot_count + 1, sizeof *f.slots),
                dlr_allocate(plan->ctx, plan->instr_count + 1, sizeof *f.instrs)};
    plan->out_of_memory |= !f.slots || !f.instrs;
    if (f.slots && f.instrs) {
        dlr_plan_trace(plan);
        assign_owners(&f);
        for (size_t i = plan->instr_count; i-- > 0;)
            if (!f.instrs[i].spoilt && (f.instrs[i].count || f.instrs[i].packed_bytes)) add_preparation(&f, i);
    }
    dlr_free(f.slots);
    dlr_free(f.instrs);
}

/* ---- In a run ---- */

static int64_t offset_of(const dlr_context *ctx, const dlr_plan_operand *operand) {
    return operand->recorded == DLR_PLAN_NONE ? 0 : ctx->recording.offsets[operand->recorded];
}

/* Completes the key, and sums the sources' versions. Returns false if those cannot be trusted. */
static bool identify(dlr_context *ctx, const dlr_plan *plan, dlr_preparation *p, uint64_t *versions) {
    int64_t *word = p->key + p->recipe_size;
    for (size_t n = 0; n < p->instr_count; n++, word += DLR_MAX_NUMS)
        memcpy(word, plan->instrs[p->instrs[n]].instr.numbers.num, DLR_MAX_NUMS * sizeof *word);
    for (const member *m = p->members; m < p->members + p->member_count; m++) {
        *word++ = offset_of(ctx, m->operand);
        if (!m->is_source) continue;
        dlr_storage *storage = ctx->recording.slots[m->operand->slot].storage;
        if (storage->exposed) return false;
        if (!storage->identity) storage->identity = ++ctx->plans.identities;
        *word++ = (int64_t)storage->identity;
        *versions += storage->version;
    }
    p->key_size = (size_t)(word - p->key);
    return true;
}

/* Whether a recent run brought the same. A wrong yes would only cost memory. */
static bool seen_before(dlr_preparation *p, uint64_t versions) {
    uint64_t digest = versions;
    for (size_t w = p->recipe_size; w < p->key_size; w++)
        digest = (digest ^ digest >> 29) * 0x9e3779b97f4a7c15u + (uint64_t)p->key[w];
    for (int n = 0; n < SIGHTINGS; n++)
        if (p->sightings[n] == digest) return true;
    p->sightings[p->misses++ % SIGHTINGS] = digest;
    return false;
}

static void use_block(const dlr_context *ctx, const dlr_preparation *p, char *block) {
    for (const member *m = p->members; m < p->members + p->member_count; m++)
        if (m->at != DLR_PLAN_NONE) m->operand->view.data = block + m->at + offset_of(ctx, m->operand);
}

/* Its other temporaries use their places in the arena, which holds nothing yet. None of its kernels can fail. */
static void fill(dlr_context *ctx, const dlr_plan *plan, const dlr_preparation *p, void *block) {
    dlr_device *device = plan->device;
    for (size_t n = 0; n < p->instr_count; n++) dlr_run_task(ctx, device, &plan->tasks[p->instrs[n]]);
    if (p->packed_bytes) device->backend->pack(device->state, plan->tasks[p->user].instr, block);
}

/* Returns the block of a current constant, which the members then use, or NULL. */
static void *take_constant(dlr_context *ctx, const dlr_plan *plan, dlr_preparation *p) {
    uint64_t versions = 0;
    if (!identify(ctx, plan, p, &versions)) return NULL;
    dlr_storage *storage = ctx->recording.slots[p->largest_source].storage;
    const dlr_constant *found = dlr_constant_find(ctx, storage, p->key, p->key_size, versions), *constant = found;
    if (!found && seen_before(p, versions))
        constant = dlr_constant_new(ctx, storage, p->key, p->key_size, versions, p->bytes);
    if (!constant) return NULL;
    use_block(ctx, p, constant->block);
    if (!found) fill(ctx, plan, p, constant->block);
    return constant->block;
}

void dlr_plan_take_constants(dlr_context *ctx, dlr_plan *plan) {
    for (dlr_preparation *p = plan->preparations; p; p = p->next) {
        void *block = take_constant(ctx, plan, p);
        plan->tasks[p->user].packed = p->packed_bytes ? block : NULL;
        for (size_t n = 0; n < p->instr_count; n++) plan->instrs[p->instrs[n]].skipped = block != NULL;
    }
}
