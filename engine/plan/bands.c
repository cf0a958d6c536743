/* Gathers instructions into bands; see band.h.
 *
 * One band is open at a time. An instruction that cannot join it goes before it if it is independent of it, and
 * otherwise waits until after it. A large one that could be in a band, but not in this one, starts the next. */
#include "plan/plan.h"

enum {
    LEAST_CYCLES = 4000,        /* of an instruction that is worth a band */
    MAX_MEMBERS = 512,          /* and as many may wait */
    MAX_WEIGHT_BYTES = 8 << 20, /* of all members */
};

/* What some instructions do to a slot. It counts only if `band` is the open one's number. */
typedef struct usage {
    size_t band, count;
    bool written, touched; /* the second is for going through a closed band */
    bool across;           /* a part would touch bytes that are not those of its own samples */
} usage;

typedef struct former {
    dlr_plan *plan;
    dlr_plan_instr *ordered;
    size_t ordered_count;
    usage *by_members, *by_waiting; /* for each slot */

    size_t number, member_count, waiting_count;
    size_t members[MAX_MEMBERS], waiting[MAX_MEMBERS];
    dlr_cut cuts[MAX_MEMBERS];
    int64_t samples;
    int64_t least, tolerated; /* samples in a part: what its members need, and what those with weights can hold */
    size_t weight_bytes;
    bool effect_waits;
} former;

static usage *usage_of(const former *f, usage *table, const dlr_view *view) {
    usage *use = &table[dlr_slot_of(view)];
    if (use->band != f->number) *use = (usage){.band = f->number};
    return use;
}

static bool depends_on(const former *f, usage *table, const dlr_instr *instr) {
    DLR_EACH_VIEW (view, k, instr) {
        const usage *use = usage_of(f, table, view);
        if (use->written || (use->count && dlr_is_output(k))) return true;
    }
    return false;
}

/* Failures and writes to what existed before the step keep their order, which decides what a failure leaves. */
static bool has_effect(const dlr_plan *plan, const dlr_instr *instr) {
    return dlr_plan_updates_state(plan, instr) || dlr_plan_may_fail(instr);
}

/* Whether a part's view stays within that part's share of the slot. The back end cuts only rows that do not overlap,
 * so this holds at any offset. */
static bool keeps_to_samples(const dlr_plan *plan, const dlr_cut *cut, const dlr_view *view, int k) {
    const dlr_plan_slot *slot = dlr_slot_for(plan, view);
    return (cut->by_row >> k & 1) && slot->kind != DLR_SLOT_EXTERNAL &&
           (size_t)(view->stride[0] * cut->rows) * dlr_element_bytes(view->dtype) == slot->bytes;
}

static bool can_cut(const dlr_plan *plan, const dlr_instr *instr, dlr_cut *cut) {
    if (has_effect(plan, instr) || !plan->device->backend->cut(plan->device->state, instr, cut)) return false;
    for (int k = DLR_MAX_INPUTS; k < DLR_MAX_OPERANDS; k++) {
        const dlr_view *output = dlr_view_at(instr, k);
        if (!output) continue;
        if ((cut->by_row >> k & 1) && !keeps_to_samples(plan, cut, output, k)) return false;
        DLR_EACH_VIEW (view, other, instr) {
            if (other != k && dlr_slot_of(view) == dlr_slot_of(output) && !keeps_to_samples(plan, cut, view, other))
                return false;
        }
    }
    return cut->weight_bytes <= MAX_WEIGHT_BYTES;
}

static int64_t least_samples(const former *f, const dlr_cut *cut) {
    return dlr_ceil_div(cut->least_rows, cut->rows / f->samples);
}

/* A product slows down when its part leaves the cache. Other kernels gain from a band even then. */
static int64_t tolerated_samples(const former *f, const dlr_cut *cut) {
    return cut->weight_bytes ? dlr_max64(least_samples(f, cut), cut->most_rows / (cut->rows / f->samples)) : INT64_MAX;
}

static bool can_join(const former *f, const dlr_instr *instr, const dlr_cut *cut) {
    if (!f->member_count || f->member_count == MAX_MEMBERS || cut->rows % f->samples != 0) return false;
    if (f->weight_bytes + cut->weight_bytes > MAX_WEIGHT_BYTES) return false;
    if (dlr_max64(f->least, least_samples(f, cut)) > dlr_min64(f->tolerated, tolerated_samples(f, cut))) return false;
    DLR_EACH_VIEW (view, k, instr) {
        const usage *use = usage_of(f, f->by_members, view);
        bool clashes = use->written || (use->count && dlr_is_output(k));
        if (clashes && (use->across || !keeps_to_samples(f->plan, cut, view, k))) return false;
    }
    return true;
}

static void join(former *f, size_t i, const dlr_cut *cut) {
    if (!f->member_count) f->samples = cut->rows;
    f->cuts[f->member_count] = *cut;
    f->members[f->member_count++] = i;
    f->least = dlr_max64(f->least, least_samples(f, cut));
    f->tolerated = dlr_min64(f->tolerated, tolerated_samples(f, cut));
    f->weight_bytes += cut->weight_bytes;
    DLR_EACH_VIEW (view, k, &f->plan->instrs[i].instr) {
        usage *use = usage_of(f, f->by_members, view);
        use->count++;
        use->written |= dlr_is_output(k);
        use->across |= !keeps_to_samples(f->plan, cut, view, k);
    }
}

static void make_wait(former *f, size_t i) {
    const dlr_instr *instr = &f->plan->instrs[i].instr;
    f->waiting[f->waiting_count++] = i;
    f->effect_waits |= has_effect(f->plan, instr);
    DLR_EACH_VIEW (view, k, instr) {
        usage *use = usage_of(f, f->by_waiting, view);
        use->count++;
        use->written |= dlr_is_output(k);
    }
}

/* Temporaries that only the members use shrink to one part. */
static void find_locals(const former *f, dlr_band *band) {
    for (size_t m = 0; m < band->count; m++) {
        DLR_EACH_VIEW (view, k, &f->plan->instrs[f->members[m]].instr) {
            usage *use = usage_of(f, f->by_members, view);
            dlr_plan_slot *slot = dlr_slot_for(f->plan, view);
            band->members[m].by_sample |= (unsigned)!use->across << k;
            if (slot->kind != DLR_SLOT_TEMPORARY || use->across || use->count != slot->uses) {
                if (!use->touched) band->members[m].fresh |= band->members[m].cut.by_row & 1u << k;
                use->touched = true;
                continue;
            }
            if (!slot->local) slot->bytes = slot->bytes / (size_t)band->samples * (size_t)band->part;
            slot->local = true;
            band->members[m].local |= 1u << k;
        }
    }
}

static dlr_band *make_band(const former *f) {
    if (f->member_count < 2) return NULL;
    dlr_plan *plan = f->plan;
    dlr_band *band = dlr_plan_allocate(plan, sizeof *band + f->member_count * sizeof *band->members);
    if (!band) return NULL;
    band->samples = f->samples;
    band->count = f->member_count;
    const dlr_instr *instrs[MAX_MEMBERS];
    for (size_t m = 0; m < band->count; m++) {
        band->members[m].cut = f->cuts[m];
        instrs[m] = &plan->instrs[f->members[m]].instr;
    }
    if (!plan->device->backend->prepare_band(plan->device->state, band, instrs)) return NULL;
    find_locals(f, band);
    return band;
}

static void emit(former *f, size_t i) { f->ordered[f->ordered_count++] = f->plan->instrs[i]; }

static void close_band(former *f) {
    if (f->member_count) f->plan->instrs[f->members[0]].band = make_band(f);
    for (size_t m = 0; m < f->member_count; m++) emit(f, f->members[m]);
    for (size_t w = 0; w < f->waiting_count; w++) emit(f, f->waiting[w]);
    f->number++;
    f->member_count = f->waiting_count = f->weight_bytes = 0;
    f->least = 1;
    f->tolerated = INT64_MAX;
    f->effect_waits = false;
}

static void place(former *f, size_t i) {
    const dlr_instr *instr = &f->plan->instrs[i].instr;
    dlr_cut cut;
    bool cuttable = !f->plan->instrs[i].unbanded && can_cut(f->plan, instr, &cut),
         large = cuttable && cut.cycles >= LEAST_CYCLES;
    bool held = depends_on(f, f->by_waiting, instr) || (f->effect_waits && has_effect(f->plan, instr));
    bool follows = depends_on(f, f->by_members, instr);
    if (cuttable && !held && (large || follows) && can_join(f, instr, &cut)) {
        join(f, i, &cut);
    } else if (large) {
        close_band(f);
        join(f, i, &cut);
    } else if (held || follows) {
        make_wait(f, i);
        if (f->waiting_count == MAX_MEMBERS) close_band(f);
    } else {
        emit(f, i);
    }
}

void dlr_plan_form_bands(dlr_plan *plan) {
    if (!plan->device->backend->cut || plan->instr_count < 2) return;
    former *f = dlr_allocate(plan->ctx, 1, sizeof *f);
    usage *usages = dlr_allocate(plan->ctx, 2 * plan->slot_count + 1, sizeof *usages);
    dlr_plan_instr *ordered = dlr_allocate(plan->ctx, plan->instr_count, sizeof *ordered);
    plan->out_of_memory |= !f || !usages || !ordered;
    if (f && usages && ordered) {
        f->plan = plan;
        f->ordered = ordered;
        f->by_members = usages;
        f->by_waiting = usages + plan->slot_count;
        dlr_plan_trace(plan);
        close_band(f);
        for (size_t i = 0; i < plan->instr_count; i++) place(f, i);
        close_band(f);
        ordered = plan->instrs;
        plan->instrs = f->ordered;
    }
    dlr_free(ordered);
    dlr_free(usages);
    dlr_free(f);
}
