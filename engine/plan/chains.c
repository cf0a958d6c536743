/* Gathers element-wise instructions of one shape that depend on each other, or read the same tensor, into chains.
 *
 * A chain takes the place of its last member, so its other members move later. It stays open to new members until an
 * instruction outside it reads what it writes or writes what it uses; so the open chains never depend on each other. */
#include "kernels/chain.h"
#include "plan/sweep.h"

/* Past this many the oldest is closed, so that planning takes time in proportion to the step's length. */
enum { MAX_OPEN = 16 };

typedef struct draft {
    dlr_chain program;
    size_t members[DLR_MAX_LINKS];
    const dlr_view *in[DLR_MAX_INPUTS], *out[DLR_MAX_OUTPUTS];
    const dlr_view *written[DLR_MAX_LINKS]; /* by each link, unless a later one overwrites it */
    dlr_plan_number numbers[DLR_MAX_NUMS];
    int member_count, input_count, output_count, number_count;
    dlr_risks risks;
} draft;

typedef struct slot_state {
    unsigned users, writers; /* a bit for each open chain */
} slot_state;

typedef struct gathering {
    dlr_plan *plan;
    slot_state *slots;
    unsigned open;
    draft drafts[MAX_OPEN];
} gathering;

/* ---- Views ---- */

/* Dimensions of size 1 make no difference to a chain. */
static dlr_view squeezed(const dlr_view *view) {
    dlr_view result = {.dtype = view->dtype};
    for (int d = 0; d < view->ndim; d++) {
        if (view->shape[d] == 1) continue;
        result.shape[result.ndim] = view->shape[d];
        result.stride[result.ndim++] = view->stride[d];
    }
    return result;
}

/* Whether two outputs have one shape and one order in memory, so that one loop suits both. */
static bool walk_alike(const dlr_view *first, const dlr_view *second) {
    dlr_view a = squeezed(first), b = squeezed(second);
    bool alike = memcmp(a.shape, b.shape, sizeof a.shape) == 0;
    for (int d = 1; d < a.ndim; d++)
        for (int e = 0; e < d; e++) alike &= (a.stride[d] < a.stride[e]) == (b.stride[d] < b.stride[e]);
    return alike;
}

/* Offsets change between replays, but a view that reaches both ends of its slot can only start at 0. */
static bool spans_slot(const dlr_plan *plan, const dlr_view *view) {
    return (size_t)dlr_span_from(view, 0) * dlr_element_bytes(view->dtype) == dlr_slot_for(plan, view)->bytes;
}

static bool share_slot(const dlr_view *a, const dlr_view *b) { return a && b && dlr_slot_of(a) == dlr_slot_of(b); }

/* Whether two views of one shape and slot are the same elements on every replay. */
static bool coincide(const dlr_plan *plan, const dlr_view *first, const dlr_view *second) {
    dlr_view a = squeezed(first), b = squeezed(second);
    return a.dtype == b.dtype && memcmp(a.stride, b.stride, sizeof a.stride) == 0 && spans_slot(plan, first);
}

static const dlr_view *in_shape_of(dlr_plan *plan, const dlr_view *view, const dlr_view *like) {
    if (view->ndim == like->ndim && memcmp(view->shape, like->shape, (size_t)like->ndim * sizeof(int64_t)) == 0)
        return view;
    dlr_view plain = squeezed(view), *result = dlr_plan_copy_view(plan, view);
    for (int d = 0, next = 0; result && d < like->ndim; d++) {
        result->shape[d] = like->shape[d];
        result->stride[d] = like->shape[d] == 1 ? 0 : plain.stride[next++];
    }
    if (result) result->ndim = like->ndim;
    return result;
}

/* ---- Drafts ---- */

static bool is_elementwise(const dlr_instr *instr) {
    return (instr->kernel == DLR_KERNEL_POINTWISE || instr->kernel == DLR_KERNEL_COPY) && !dlr_plan_may_fail(instr) &&
           !(instr->epilogue & DLR_THEN_ADD);
}

/* Returns the source that has the values of `view`, or -1 if there can be none. */
static int source_of(const dlr_plan *plan, draft *d, const dlr_view *view) {
    for (int n = 0; n < d->program.length; n++)
        if (share_slot(d->written[n], view)) return coincide(plan, d->written[n], view) ? DLR_FROM_LINK + n : -1;
    for (int k = 0; k < d->input_count; k++)
        if (share_slot(d->in[k], view) && coincide(plan, d->in[k], view)) return DLR_FROM_INPUT + k;
    if (d->input_count == DLR_MAX_INPUTS) return -1;
    d->in[d->input_count] = view;
    return DLR_FROM_INPUT + d->input_count++;
}

static int number_source(draft *d, size_t recorded, int k) {
    if (d->number_count == DLR_MAX_NUMS) return -1;
    d->numbers[d->number_count] = (dlr_plan_number){recorded, k};
    return DLR_FROM_NUMBER + d->number_count++;
}

static bool add_link(draft *d, dlr_link link, const int *sources) {
    if (d->program.length == DLR_MAX_LINKS || sources[0] < 0 || sources[1] < 0 || sources[2] < 0) return false;
    link.a = (unsigned)sources[0], link.b = (unsigned)sources[1], link.c = (unsigned)sources[2];
    d->program.links[d->program.length++] = link;
    return true;
}

/* Whether a write to `view` reaches each element only after the chain's other uses of that element. */
static bool may_write(const dlr_plan *plan, const draft *d, const dlr_view *view) {
    for (int k = 0; k < d->input_count; k++)
        if (share_slot(d->in[k], view) && !coincide(plan, d->in[k], view)) return false;
    for (int n = 0; n < d->program.length; n++)
        if (share_slot(d->written[n], view) && !coincide(plan, d->written[n], view)) return false;
    return !d->member_count || walk_alike(d->written[d->program.length - 1], view);
}

static dlr_link link_for(const dlr_instr *instr) {
    dlr_link link = {.kind = DLR_LINK_COPY, .dtype = instr->out[0]->dtype};
    if (instr->kernel == DLR_KERNEL_COPY) return link;
    link.function = (unsigned)instr->attr[0];
    link.kind = instr->attr[1] == DLR_FLOAT32   ? DLR_LINK_FLOAT32
                : instr->attr[1] == DLR_FLOAT64 ? DLR_LINK_FLOAT64
                                                : DLR_LINK_INT64;
    return link;
}

/* An epilogue that an earlier pass folded in becomes a link again. */
static bool add_epilogue(const dlr_plan *plan, draft *d, const dlr_instr *instr) {
    dlr_dtype dtype = instr->out[0]->dtype;
    dlr_link link = {.kind = dtype == DLR_FLOAT64 ? DLR_LINK_FLOAT64 : DLR_LINK_FLOAT32,
                     .function = instr->gate ? DLR_FUNCTION_RELU_GRAD : DLR_FUNCTION_RELU,
                     .dtype = dtype};
    int value = DLR_FROM_LINK + d->program.length - 1;
    int sources[DLR_LINK_SOURCES] = {instr->gate ? source_of(plan, d, instr->gate) : value, instr->gate ? value : 0};
    return dlr_is_float(dtype) && add_link(d, link, sources);
}

static bool add_risks(draft *d, dlr_risks risks) {
    d->risks.fatal |= risks.fatal;
    d->risks.survived |= risks.survived;
    return !(d->risks.fatal & d->risks.survived);
}

/* After returning false, the draft is spoilt. */
static bool add_member(const dlr_plan *plan, draft *d, size_t at) {
    const dlr_instr *instr = &plan->instrs[at].instr;
    if (!may_write(plan, d, instr->out[0]) || !add_risks(d, plan->instrs[at].risks)) return false;
    dlr_link link = link_for(instr);
    int sources[DLR_LINK_SOURCES] = {0};
    for (int k = 0; k < dlr_link_arity(link); k++)
        sources[k] = instr->in[k] ? source_of(plan, d, instr->in[k]) : number_source(d, plan->instrs[at].recorded, k);
    if (!add_link(d, link, sources) || (instr->epilogue && !add_epilogue(plan, d, instr))) return false;
    for (int n = 0; n < d->program.length; n++)
        if (share_slot(d->written[n], instr->out[0])) d->written[n] = NULL;
    d->written[d->program.length - 1] = instr->out[0];
    d->members[d->member_count++] = at;
    return true;
}

static bool ends_inside(const dlr_plan *plan, const draft *d, const dlr_view *view) {
    const dlr_plan_slot *slot = dlr_slot_for(plan, view);
    for (int m = 0; m < d->member_count && slot->kind == DLR_SLOT_TEMPORARY; m++)
        if (d->members[m] + 1 == slot->used_until) return true;
    return false;
}

/* The last link's value is out[0]. The others are outputs only if something outside needs them. */
static bool choose_outputs(const dlr_plan *plan, draft *d) {
    d->output_count = 0;
    memset(d->program.result, 0, sizeof d->program.result);
    for (int n = d->program.length; n-- > 0;) {
        if (!d->written[n] || (d->output_count && ends_inside(plan, d, d->written[n]))) continue;
        if (d->output_count == DLR_MAX_OUTPUTS) return false;
        d->program.result[d->output_count] = (uint8_t)n;
        d->out[d->output_count++] = d->written[n];
    }
    return true;
}

/* Whether waiting for more members would keep several temporaries alive, as a sum of gradients over time would. */
static bool hoards(const dlr_plan *plan, const draft *d) {
    int held = 0;
    for (int k = 0; k < d->input_count; k++) held += ends_inside(plan, d, d->in[k]);
    return held > d->output_count + 1;
}

/* Puts the chain in the place of its members, unless the back end refuses it. */
static void replace_members(dlr_plan *plan, const draft *d) {
    dlr_instr chain = {.kernel = DLR_KERNEL_CHAIN};
    memcpy(chain.attr, &d->program, sizeof chain.attr);
    for (int k = 0; k < d->input_count; k++) chain.in[k] = in_shape_of(plan, d->in[k], d->out[0]);
    for (int k = 0; k < d->output_count; k++) chain.out[k] = in_shape_of(plan, d->out[k], d->out[0]);
    dlr_plan_number *numbers = dlr_plan_allocate(plan, sizeof d->numbers);
    char message[DLR_MESSAGE_SIZE];
    if (plan->out_of_memory || plan->device->backend->prepare(plan->device->state, &chain, message) != DLR_OK) return;
    dlr_plan_instr *last = &plan->instrs[d->members[d->member_count - 1]];
    for (int m = 0; m < d->member_count - 1; m++) {
        plan->instrs[d->members[m]].dropped = true;
        last->unbanded |= plan->instrs[d->members[m]].unbanded;
    }
    last->instr = chain;
    last->numbers = memcpy(numbers, d->numbers, sizeof d->numbers);
    last->number_count = d->number_count;
}

/* ---- The open chains ---- */

static void set_open(gathering *g, int chain, bool open) {
    const draft *d = &g->drafts[chain];
    unsigned bit = 1u << chain, value = open ? bit : 0;
    g->open = (g->open & ~bit) | value;
    for (int k = 0; k < d->input_count + d->program.length; k++) {
        const dlr_view *view = k < d->input_count ? d->in[k] : d->written[k - d->input_count];
        if (!view) continue;
        slot_state *slot = &g->slots[dlr_slot_of(view)];
        slot->users = (slot->users & ~bit) | value;
        if (k >= d->input_count) slot->writers = (slot->writers & ~bit) | value;
    }
}

static void close_chains(gathering *g, unsigned chains) {
    for (chains &= g->open; chains; chains &= chains - 1) {
        int chain = __builtin_ctz(chains);
        set_open(g, chain, false);
        if (g->drafts[chain].member_count > 1) replace_members(g->plan, &g->drafts[chain]);
    }
}

static void open_chain(gathering *g, const draft *d) {
    int chain = __builtin_ctz(~g->open);
    if (chain == MAX_OPEN) {
        chain = 0;
        for (int other = 1; other < MAX_OPEN; other++)
            if (g->drafts[other].members[0] < g->drafts[chain].members[0]) chain = other;
        close_chains(g, 1u << chain);
    }
    g->drafts[chain] = *d;
    set_open(g, chain, true);
}

/* The open chains that must run before an instruction. */
static unsigned predecessors(const gathering *g, const dlr_instr *instr) {
    unsigned chains = 0;
    DLR_EACH_VIEW (view, k, instr) {
        chains |= dlr_is_output(k) ? g->slots[dlr_slot_of(view)].users : g->slots[dlr_slot_of(view)].writers;
    }
    return chains;
}

/* The open chains with which an instruction would share the reading of a whole tensor. */
static unsigned siblings(const gathering *g, const dlr_instr *instr) {
    unsigned chains = 0;
    for (int k = 0; k < DLR_LINK_SOURCES; k++) {
        const dlr_view *view = instr->in[k];
        if (view && (size_t)dlr_view_numel(view) * dlr_element_bytes(view->dtype) == dlr_slot_for(g->plan, view)->bytes)
            chains |= g->slots[dlr_slot_of(view)].users;
    }
    return chains;
}

/* Takes over each of `chains` whose members fit between `earlier` and the instruction `at`. `whole` is all of those. */
static void absorb(gathering *g, unsigned chains, size_t at, draft *earlier, draft *whole) {
    for (chains &= g->open; chains; chains &= chains - 1) {
        int chain = __builtin_ctz(chains);
        const draft *other = &g->drafts[chain];
        draft merged = earlier->member_count ? *earlier : *other;
        bool fits = true;
        for (int m = 0; fits && earlier->member_count && m < other->member_count; m++)
            fits = add_member(g->plan, &merged, other->members[m]);
        draft trial = merged;
        if (!fits || !add_member(g->plan, &trial, at) || !choose_outputs(g->plan, &trial)) continue;
        *earlier = merged;
        *whole = trial;
        set_open(g, chain, false);
    }
}

static void visit(gathering *g, size_t at) {
    const dlr_instr *instr = &g->plan->instrs[at].instr;
    unsigned before = predecessors(g, instr);
    draft earlier = {0}, whole = {0};
    if (is_elementwise(instr) && add_member(g->plan, &whole, at) && choose_outputs(g->plan, &whole)) {
        absorb(g, before, at, &earlier, &whole);
        close_chains(g, before);
        absorb(g, siblings(g, instr), at, &earlier, &whole);
        open_chain(g, &whole);
        return;
    }
    /* What eager mode does before a failure must be done before it here too. */
    for (int chain = 0; chain < MAX_OPEN; chain++)
        if (g->open >> chain & 1 && (dlr_plan_may_fail(instr) || hoards(g->plan, &g->drafts[chain])))
            before |= 1u << chain;
    close_chains(g, before);
}

void dlr_plan_gather_chains(dlr_plan *plan) {
    gathering g = {.plan = plan, .slots = dlr_sweep_notes(plan, sizeof *g.slots)};
    if (!g.slots) return;
    dlr_plan_trace(plan);
    dlr_plan_assess_risks(plan);
    for (size_t at = 0; at < plan->instr_count; at++) visit(&g, at);
    close_chains(&g, g.open);
    dlr_free(g.slots);
}
