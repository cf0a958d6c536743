/* Places temporaries and workspaces in one arena. Memory is reused as soon as its last reader has run, which keeps the
 * arena small and the reused lines in cache. */
#include "plan/plan.h"
#include <string.h>

typedef struct gap {
    size_t at, bytes;
} gap;

/* Past this many gaps the smallest is forgotten, so that planning takes time in proportion to the step's length. */
enum { MAX_GAPS = 256 };

typedef struct layout {
    gap gaps[MAX_GAPS + 1]; /* by address, never adjacent */
    size_t count, top, alignment;
} layout;

static size_t padded(const layout *l, size_t bytes) { return (bytes + l->alignment - 1) & ~(l->alignment - 1); }

static void remove_gap(layout *l, size_t i) { memmove(&l->gaps[i], &l->gaps[i + 1], (--l->count - i) * sizeof(gap)); }

/* Takes the tightest gap; failing that, grows the arena, from inside a gap at its end if there is one. */
static size_t take(layout *l, size_t bytes) {
    bytes = padded(l, bytes);
    if (!bytes) return 0;
    size_t best = l->count;
    for (size_t i = 0; i < l->count; i++)
        if (l->gaps[i].bytes >= bytes && (best == l->count || l->gaps[i].bytes < l->gaps[best].bytes)) best = i;
    if (best == l->count) {
        const gap *last = l->count ? &l->gaps[l->count - 1] : NULL;
        size_t at = last && last->at + last->bytes == l->top ? l->gaps[--l->count].at : l->top;
        if (__builtin_add_overflow(at, bytes, &l->top)) l->top = SIZE_MAX; /* which no device will grant */
        return at;
    }
    size_t at = l->gaps[best].at;
    l->gaps[best].at += bytes;
    l->gaps[best].bytes -= bytes;
    if (!l->gaps[best].bytes) remove_gap(l, best);
    return at;
}

static void give(layout *l, size_t at, size_t bytes) {
    bytes = padded(l, bytes);
    if (!bytes) return;
    size_t i = l->count;
    while (i && l->gaps[i - 1].at > at) i--;
    memmove(&l->gaps[i + 1], &l->gaps[i], (l->count++ - i) * sizeof(gap));
    l->gaps[i] = (gap){at, bytes};
    for (size_t next = i + 1; next > 0 && next >= i; next--) {
        if (next >= l->count || l->gaps[next - 1].at + l->gaps[next - 1].bytes != l->gaps[next].at) continue;
        l->gaps[next - 1].bytes += l->gaps[next].bytes;
        remove_gap(l, next);
    }
    if (l->count <= MAX_GAPS) return;
    size_t smallest = 0;
    for (i = 1; i < l->count; i++)
        if (l->gaps[i].bytes < l->gaps[smallest].bytes) smallest = i;
    remove_gap(l, smallest);
}

static dlr_plan_slot *temporary(dlr_plan *plan, const dlr_instr *instr, int k) {
    const dlr_view *view = dlr_plan_view(instr, k);
    dlr_plan_slot *slot = view ? &plan->slots[dlr_slot_of(view)] : NULL;
    return slot && slot->kind == DLR_SLOT_TEMPORARY ? slot : NULL;
}

void dlr_plan_lay_out(dlr_plan *plan) {
    layout l = {.alignment = plan->device->backend->alignment};
    dlr_plan_trace(plan);
    for (size_t i = 0; i < plan->instr_count && l.top != SIZE_MAX; i++) {
        dlr_plan_instr *step = &plan->instrs[i];
        for (int k = 0; k < DLR_PLAN_OPERANDS; k++) {
            dlr_plan_slot *slot = temporary(plan, &step->instr, k);
            if (!slot || slot->first != i) continue;
            slot->at = take(&l, slot->bytes);
            slot->first = SIZE_MAX; /* it may be an operand twice */
        }
        step->workspace_at = take(&l, step->instr.workspace_bytes);
        give(&l, step->workspace_at, step->instr.workspace_bytes);
        for (int k = 0; k < DLR_PLAN_OPERANDS; k++) {
            dlr_plan_slot *slot = temporary(plan, &step->instr, k);
            if (slot && --slot->uses == 0) give(&l, slot->at, slot->bytes);
        }
    }
    plan->arena_bytes = l.top;
}
