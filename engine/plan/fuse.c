/* Folds an addition, a ReLU or its gate into the kernel that produces its input, when nothing else reads that input. */
#include "kernels/functions.h"
#include "plan/sweep.h"

typedef struct rule {
    dlr_function function;
    dlr_epilogue epilogue;
    int value; /* the input that the producer makes */
    int other; /* the input that becomes its gate or addend, or -1 */
} rule;

static const rule relu = {DLR_FUNCTION_RELU, DLR_THEN_RELU, 0, -1};
static const rule gate = {DLR_FUNCTION_RELU_GRAD, DLR_THEN_GATE, 1, 0};
static const rule adds[] = {{DLR_FUNCTION_ADD, DLR_THEN_ADD, 0, 1}, {DLR_FUNCTION_ADD, DLR_THEN_ADD, 1, 0}};

static int count_uses(const dlr_instr *instr, size_t slot) {
    int count = 0;
    DLR_EACH_VIEW (view, k, instr) count += dlr_slot_of(view) == slot;
    return count;
}

/* If instruction `at` fits the rule, the earlier one that makes its input for it alone, and could write its result. */
static dlr_plan_instr *producer_for(const dlr_plan *plan, size_t at, const rule *r) {
    const dlr_instr *consumer = &plan->instrs[at].instr;
    if (consumer->kernel != DLR_KERNEL_POINTWISE || consumer->attr[0] != r->function || consumer->epilogue) return NULL;
    const dlr_view *value = consumer->in[r->value], *result = consumer->out[0];
    if (!value || !dlr_is_whole(plan, result) || !dlr_in_step(value, result)) return NULL;
    if (r->other >= 0) {
        const dlr_view *other = consumer->in[r->other];
        if (!other || !dlr_in_step(other, result)) return NULL;
        if (dlr_slot_of(other) == dlr_slot_of(result) || dlr_slot_of(other) == dlr_slot_of(value)) return NULL;
    }
    const dlr_plan_slot *between = dlr_slot_for(plan, value), *target = dlr_slot_for(plan, result);
    if (between != target && (between->kind != DLR_SLOT_TEMPORARY || between->uses != 1 || target->used_until))
        return NULL;
    dlr_plan_instr *producer = dlr_last_writer(plan, value);
    if (!producer || between->used_until != between->written_until || !dlr_is_whole(plan, value)) return NULL;
    const dlr_view *made = producer->instr.out[0];
    bool fits = made && dlr_slot_of(made) == dlr_slot_of(value) && made->dtype == value->dtype;
    return fits && dlr_is_whole(plan, made) && count_uses(&producer->instr, dlr_slot_of(value)) == 1 ? producer : NULL;
}

/* `view` in the geometry of `like`: the producer may see the same memory in another shape, as a matrix say. */
static const dlr_view *recast(dlr_plan *plan, const dlr_view *view, const dlr_view *like) {
    dlr_view *copy = dlr_plan_copy_view(plan, view);
    if (copy) *copy = *like;
    return copy;
}

/* Drops instruction `at`, whose result `producer` now writes. */
static void hand_over(dlr_plan *plan, size_t at, const dlr_plan_instr *producer) {
    dlr_plan_slot *target = dlr_slot_for(plan, producer->instr.out[0]);
    dlr_sweep_past(plan, at);
    target->written_until = target->used_until = (size_t)(producer - plan->instrs) + 1;
    plan->instrs[at].dropped = true;
}

/* The producer stays where it is if the other operand is ready there, and else takes the consumer's place. */
static bool try_rule(dlr_plan *plan, size_t at, const rule *r) {
    dlr_plan_instr *producer = producer_for(plan, at, r);
    if (!producer || producer->instr.epilogue & ~(r->epilogue == DLR_THEN_ADD ? 0u : DLR_THEN_ADD)) return false;
    const dlr_instr *consumer = &plan->instrs[at].instr;
    const dlr_view *other = r->other < 0 ? NULL : consumer->in[r->other], *made = producer->instr.out[0];
    bool moves = other && dlr_slot_for(plan, other)->written_until > (size_t)(producer - plan->instrs);
    if (moves && (producer->instr.out[1] || !dlr_inputs_stand(plan, producer))) return false;

    dlr_plan_instr fused = *producer;
    const dlr_view **extra = r->epilogue == DLR_THEN_ADD ? &fused.instr.addend : &fused.instr.gate;
    fused.instr.epilogue |= r->epilogue;
    if (other) *extra = made;
    if (!dlr_routine_for(plan, fused.instr)) return false;
    fused.instr.out[0] = recast(plan, consumer->out[0], made);
    if (other) *extra = recast(plan, other, made);
    if (plan->out_of_memory) return false;

    if (moves) {
        dlr_sweep_past(plan, at);
        DLR_EACH_VIEW (view, k, &fused.instr) dlr_slot_for(plan, view)->used_until = at + 1;
        producer->dropped = true;
        plan->instrs[at] = fused;
    } else {
        *producer = fused;
        hand_over(plan, at, producer);
    }
    return true;
}

/* A sum goes to the later of its two producers if that takes it, since then nothing has to move. */
static bool try_add(dlr_plan *plan, size_t at) {
    const dlr_view *const *in = plan->instrs[at].instr.in;
    if (!in[0] || !in[1] || !dlr_is_float(in[0]->dtype)) return false;
    int later = dlr_slot_for(plan, in[1])->written_until > dlr_slot_for(plan, in[0])->written_until;
    return try_rule(plan, at, &adds[later]) || try_rule(plan, at, &adds[!later]);
}

void dlr_plan_fuse(dlr_plan *plan) {
    dlr_sweep_start(plan);
    for (size_t at = 0; at < plan->instr_count; at++)
        if (!try_rule(plan, at, &relu) && !try_rule(plan, at, &gate) && !try_add(plan, at)) dlr_sweep_past(plan, at);
}

static bool is_all_of(const dlr_plan *plan, const dlr_view *view, const dlr_view *other) {
    return other && dlr_slot_of(view) == dlr_slot_of(other) && dlr_in_step(view, other) && dlr_is_whole(plan, view);
}

/* The result of the max pool that `gradient` belongs to, if that pooled `x` and neither has changed since. */
static const dlr_view *pooled_from(const dlr_plan *plan, const dlr_instr *gradient, const dlr_view *x) {
    const dlr_plan_instr *pool = dlr_last_writer(plan, gradient->in[1]);
    if (!pool || pool->instr.kernel != DLR_KERNEL_MAX_POOL || !dlr_inputs_stand(plan, pool)) return NULL;
    const dlr_view *y = pool->instr.out[0];
    bool fits = is_all_of(plan, x, pool->instr.in[0]) && is_all_of(plan, gradient->in[1], pool->instr.out[1]);
    return fits && dlr_last_writer(plan, y) == pool && dlr_is_whole(plan, y) && y->dtype == gradient->in[0]->dtype
               ? y
               : NULL;
}

/* A max pool's gradient reaches only the pixels that its result copied, so a gate on the pool's input can be one on its
 * result. That is smaller, and the input need not last until the backward pass. */
static bool try_gating_pool(dlr_plan *plan, size_t at) {
    dlr_plan_instr *gradient = producer_for(plan, at, &gate), early = plan->instrs[at];
    if (!gradient || gradient->instr.kernel != DLR_KERNEL_MAX_POOL_GRAD) return false;
    const dlr_view *result = early.instr.out[0], *pooled = pooled_from(plan, &gradient->instr, early.instr.in[0]);
    if (!pooled || !dlr_in_step(result, gradient->instr.out[0])) return false;
    early.instr.in[gate.other] = pooled;
    early.instr.in[gate.value] = gradient->instr.in[0];
    early.instr.out[0] = dlr_plan_add_view(plan, pooled, dlr_plan_add_slot(plan, dlr_slot_for(plan, pooled)->bytes));
    if (!early.instr.out[0] || !dlr_plan_insert(plan, (size_t)(gradient - plan->instrs), &early)) return false;
    gradient->instr.in[0] = early.instr.out[0];
    gradient->instr.out[0] = result;
    hand_over(plan, at, gradient);
    return true;
}

void dlr_plan_gate_pooled(dlr_plan *plan) {
    dlr_sweep_start(plan);
    for (size_t at = 0; at < plan->instr_count; at++)
        if (!try_gating_pool(plan, at)) dlr_sweep_past(plan, at);
}
