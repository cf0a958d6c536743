/* Which instructions may be in a band, and how large its parts are. Only shapes and the number of threads decide. */
#include "cpu/bands.h"
#include "profile/profile.h"

enum {
    PART_BYTES =
        192 << 10,   /* of one member's operands: with its neighbours', they stay in a small second-level cache */
    MOST_SHARES = 8, /* for each thread */
    LEAST_BAND_CYCLES = 50000,
    OUT = DLR_MAX_INPUTS,
};

/* ---- Instructions ---- */

/* Whether the kernel treats each row by itself. With `pooled`, whether it may instead sum over them. */
static bool works_by_row(const dlr_instr *instr, bool pooled) {
    switch (instr->kernel) {
    case DLR_KERNEL_MOMENTS:
    case DLR_KERNEL_NORMALIZE_SUMS:
    case DLR_KERNEL_LOSS: return true;
    case DLR_KERNEL_REDUCE: return !pooled || instr->attr[0] == DLR_REDUCE_SUM;
    case DLR_KERNEL_SOFTMAX:
    case DLR_KERNEL_SOFTMAX_GRAD: return !pooled && instr->attr[0] != 0;
    case DLR_KERNEL_COPY:
    case DLR_KERNEL_POINTWISE:
    case DLR_KERNEL_CHAIN:
    case DLR_KERNEL_LOSS_GRAD:
    case DLR_KERNEL_NORMALIZE:
    case DLR_KERNEL_NORMALIZE_GRAD:
    case DLR_KERNEL_MAX_POOL:
    case DLR_KERNEL_MAX_POOL_GRAD:
    case DLR_KERNEL_RESAMPLE:
    case DLR_KERNEL_RESAMPLE_GRAD: return !pooled;
    default: return false;
    }
}

static bool cut_plain(const dlr_instr *instr, dlr_cut *cut) {
    const dlr_view *lead = instr->in[0] && instr->in[0]->ndim ? instr->in[0] : instr->out[0];
    cut->rows = lead->ndim ? lead->shape[0] : 1;
    DLR_EACH_VIEW (view, k, instr) {
        if (!view->ndim || view->shape[0] == 1) continue;
        if (view->shape[0] != cut->rows) return false;
        cut->by_row |= 1u << k;
    }
    bool pooled = !(cut->by_row >> OUT & 1);
    if (cut->rows < 2 || !works_by_row(instr, pooled)) return false;
    if (!pooled) return true;

    /* Each part's results go to a table, which must be small beside the part. */
    int64_t values = dlr_view_numel(instr->out[0]);
    for (int k = 0; k < 2 && instr->out[k]; k++)
        if (instr->out[k]->dtype != DLR_FLOAT32 || dlr_span_from(instr->out[k], 0) != values) return false;
    cut->least_rows = dlr_ceil_div(16 * values, dlr_max64(dlr_view_numel(lead) / cut->rows, 1));
    return !instr->epilogue && dlr_view_numel(lead) > 0;
}

static bool cut_product(const dlr_instr *instr, int threads, dlr_cut *cut) {
    enum { FLOPS_PER_CYCLE = 32 };
    cut->rows = instr->in[0]->shape[0];
    bool for_weight = instr->kernel == DLR_KERNEL_CONV_WEIGHT || instr->kernel == DLR_KERNEL_POOLED_WEIGHT;
    bool has_positions = instr->kernel == DLR_KERNEL_POOLED_DATA || instr->kernel == DLR_KERNEL_POOLED_WEIGHT;
    cut->by_row = 1u | 1u << (for_weight ? 1 : OUT) | (unsigned)has_positions << 2;
    for (int k = DLR_MAX_OPERANDS; k < DLR_ALL_OPERANDS; k++)
        cut->by_row |= (unsigned)(dlr_view_at(instr, k) != NULL) << k;
    dlr_stage_needs needs = {0};
    if (cut->rows < 2 || !dlr_stages_of(instr)->run || !dlr_stages_of(instr)->needs(instr, 1, &needs)) return false;
    cut->least_rows = dlr_max64(needs.samples, 1);
    cut->weight_bytes = needs.shared_bytes + needs.sums_bytes + 1;
    cut->cycles = dlr_count_flops(instr) / FLOPS_PER_CYCLE;
    /* One thread packs the weight or writes its gradient, where the whole routine would share that out. */
    return threads == 1 || (double)cut->weight_bytes / 4 <= 8000 + 0.05 * cut->cycles / threads;
}

bool dlr_cpu_cut(void *state, const dlr_instr *instr, dlr_cut *cut) {
    enum { BYTES_PER_CYCLE = 16 };
    *cut = (dlr_cut){.least_rows = 1};
    int threads = dlr_cpu_threads(state);
    if (!(dlr_stages_of(instr) ? cut_product(instr, threads, cut) : cut_plain(instr, cut))) return false;
    int64_t row_bytes = 1;
    DLR_EACH_VIEW (view, k, instr) {
        if (!(cut->by_row >> k & 1) || view->stride[0] == 0) continue;
        if (view->stride[0] < dlr_span_from(view, 1)) return false;
        row_bytes +=
            dlr_min64(dlr_view_numel(view) / cut->rows, view->stride[0]) * (int64_t)dlr_element_bytes(view->dtype);
    }
    cut->most_rows = dlr_max64(PART_BYTES / row_bytes, 1);
    cut->cycles += (double)row_bytes * (double)cut->rows / BYTES_PER_CYCLE;
    return threads == 1 || cut->least_rows * threads <= cut->rows;
}

/* ---- Bands ---- */

/* The largest part that stays in cache and keeps all threads about equally busy; 0 if there is none. */
static int64_t choose_part(const dlr_band *band) {
    int64_t unit = 1, most = INT64_MAX, samples = band->samples, threads = band->threads;
    for (const dlr_band_member *member = band->members; member < band->members + band->count; member++) {
        int64_t each = member->cut.rows / samples;
        unit = dlr_max64(unit, dlr_ceil_div(member->cut.least_rows, each));
        most = dlr_min64(most, member->cut.most_rows / each);
    }
    int64_t parts = dlr_ceil_div(dlr_ceil_div(samples, dlr_max64(most / unit, 1) * unit), threads) * threads;
    int64_t part = dlr_ceil_div(dlr_ceil_div(samples, parts), unit) * unit;
    for (int64_t least = dlr_max64(part / 2, 1); part >= least; part -= unit) {
        int64_t longest = dlr_ceil_div(dlr_ceil_div(samples, part), threads) * part;
        if (threads == 1 || (double)(longest * threads) <= 1.13 * (double)samples) return part;
    }
    return 0;
}

/* More shares than threads let one that is ahead help the others, but each share has sums of its own. */
static int64_t choose_shares(const dlr_band *band, double cycles) {
    double share_cycles = 20000;
    for (size_t m = 0; m < band->count; m++)
        if (band->members[m].staged) share_cycles += (double)band->members[m].sums_bytes / 4;
    int64_t each = 1;
    while (each < MOST_SHARES && (double)(2 * each * band->threads) * share_cycles <= 0.02 * cycles &&
           (band->parts % (2 * each * band->threads) == 0 || band->parts >= 8 * each * band->threads))
        each *= 2;
    return band->threads == 1 ? 1 : dlr_min64(band->parts, each * band->threads);
}

/* A part may suit another routine than the whole does. */
static bool prepare_parts(void *state, const dlr_band *band, dlr_band_member *member, const dlr_instr *whole) {
    for (int last = 0; last < 2; last++) {
        dlr_part part;
        char message[DLR_MESSAGE_SIZE];
        int64_t samples = dlr_part_samples(band, last ? band->parts - 1 : 0);
        dlr_narrow_part(&part, whole, &member->cut, samples * (member->cut.rows / band->samples));
        if (dlr_cpu_backend.prepare(state, &part.instr, message) != DLR_OK) return false;
        const dlr_routine *routine = member->routines[last] = part.instr.routine;
        size_t scratch = routine->workspace ? routine->workspace(&part.instr, 1) : 0;
        if (scratch > member->scratch_bytes) member->scratch_bytes = scratch;
    }
    if (dlr_is_pooled(member)) member->sums_bytes = 2 * dlr_padded_bytes(dlr_view_numel(whole->out[0]), sizeof(float));
    return true;
}

static bool prepare_stages(dlr_band *band, dlr_band_member *member, const dlr_instr *whole) {
    dlr_stage_needs needs = {0};
    if (!dlr_stages_of(whole)->needs(whole, band->part * (member->cut.rows / band->samples), &needs)) return false;
    member->scratch_bytes = needs.scratch_bytes;
    member->sums_bytes = dlr_padded_bytes(1, needs.sums_bytes);
    member->packed_at = band->shared_bytes;
    band->shared_bytes += dlr_padded_bytes(1, needs.shared_bytes);
    return true;
}

bool dlr_cpu_prepare_band(void *state, dlr_band *band, const dlr_instr *const *instrs) {
    double cycles = 0;
    for (size_t m = 0; m < band->count; m++) cycles += band->members[m].cut.cycles;
    band->threads = dlr_cpu_threads(state);
    band->part = choose_part(band);
    if (cycles < LEAST_BAND_CYCLES || !band->part || band->part >= band->samples) return false;
    band->parts = dlr_ceil_div(band->samples, band->part);
    for (size_t m = 0; m < band->count; m++) {
        dlr_band_member *member = &band->members[m];
        member->staged = dlr_stages_of(instrs[m]) != NULL;
        if (!(member->staged ? prepare_stages(band, member, instrs[m]) : prepare_parts(state, band, member, instrs[m])))
            return false;
    }
    band->shares = choose_shares(band, cycles);
    for (dlr_band_member *member = band->members; member < band->members + band->count; member++) {
        member->sums_at = band->shared_bytes;
        band->shared_bytes += member->sums_bytes * (size_t)(member->staged ? band->shares : band->parts);
    }
    return true;
}
