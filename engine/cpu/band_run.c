/* Runs a band: packs its weights, takes each share of the samples through it, and makes the results that sum over all.
 * Sums belong to a share or a part and are added in order, so it does not matter which thread runs what. */
#include "cpu/bands.h"
#include "cpu/float_mode.h"
#include <stdatomic.h>
#include <string.h>

enum { FLOATS_PER_TASK = 8192, LEAST_SHARED_BYTES = 64 << 10, MOST_FETCHED_BYTES = 400 << 10 };

typedef struct band_run {
    dlr_band *band;
    const dlr_task *tasks;
    char *rooms, *shared;
    dlr_pool *alone;
    size_t adding; /* the member whose sums are being added */
} band_run;

static const dlr_stages *stages_of(const band_run *run, size_t m) { return dlr_stages_of(run->tasks[m].instr); }

/* The sums of a share, or the results of a part. */
static float *sums_of(const band_run *run, size_t m, int64_t number) {
    const dlr_band_member *member = &run->band->members[m];
    return (float *)(run->shared + member->sums_at + (size_t)number * member->sums_bytes);
}

/* A thread's turn at one member. */
typedef struct turn {
    double start;
    dlr_float_mode mode;
} turn;

static turn begin_turn(const band_run *run, size_t m) {
    return (turn){run->band->timed ? dlr_seconds() : 0, dlr_enter_float_mode(run->tasks[m].instr)};
}

static void end_turn(const band_run *run, size_t m, turn own) {
    dlr_restore_float_mode(own.mode);
    if (run->band->timed)
        atomic_fetch_add(&run->band->members[m].nanoseconds, (int64_t)((dlr_seconds() - own.start) * 1e9));
}

static void begin_member(void *argument, int64_t m, int thread) {
    (void)thread;
    const band_run *run = argument;
    const dlr_band_member *member = &run->band->members[m];
    if (member->idle || !member->staged || !stages_of(run, (size_t)m)->begin) return;
    turn own = begin_turn(run, (size_t)m);
    stages_of(run, (size_t)m)->begin(run->tasks[m].instr, run->shared + member->packed_at);
    end_turn(run, (size_t)m, own);
}

/* Lists what the members after `m` touch first, going on into the next part. Returns false if that would push the
 * present part out of the cache. */
static bool list_later(const band_run *run, size_t m, int64_t number, dlr_fetches *later) {
    const dlr_band *band = run->band;
    size_t last = m + 1;
    while (!band->members[last % band->count].staged) last++;
    later->count = 0;
    for (; last > m; last--) {
        const dlr_band_member *member = &band->members[last % band->count];
        int64_t part = number + (last >= band->count), each = member->cut.rows / band->samples;
        for (unsigned left = part < band->parts ? member->fresh : 0; left; left &= left - 1) {
            const dlr_view *view = dlr_view_at(run->tasks[last % band->count].instr, __builtin_ctz(left));
            int64_t bytes = view->stride[0] * each * (int64_t)dlr_element_bytes(view->dtype), first = part * band->part;
            dlr_add_fetch(later, view->data, first * bytes, (first + dlr_part_samples(band, part)) * bytes);
        }
    }
    return dlr_fetch_lines(later) <= MOST_FETCHED_BYTES / DLR_CACHE_LINE;
}

static void run_part(const band_run *run, size_t m, int64_t share, int64_t number, int thread) {
    const dlr_band *band = run->band;
    const dlr_band_member *member = &band->members[m];
    const dlr_instr *whole = run->tasks[m].instr;
    int64_t each = member->cut.rows / band->samples, first = number * band->part * each;
    size_t room = (size_t)thread * band->thread_bytes;
    dlr_part part;
    dlr_narrow_part(&part, whole, &member->cut, dlr_part_samples(band, number) * each);
    for (int k = 0; k < DLR_ALL_OPERANDS; k++) {
        if (!(member->cut.by_row >> k & 1)) continue;
        dlr_view *view = &part.views[k];
        size_t step = (size_t)view->stride[0] * dlr_element_bytes(view->dtype);
        view->data = (char *)view->data + (member->local >> k & 1 ? room : (size_t)first * step);
    }
    void *scratch = run->rooms + room + member->scratch_at;
    if (member->staged) {
        dlr_fetches later;
        dlr_stage_memory memory = {run->shared + member->packed_at, sums_of(run, m, share), scratch,
                                   list_later(run, m, number, &later) ? &later : NULL};
        stages_of(run, m)->run(whole, &part.instr, &memory);
        return;
    }
    for (int k = 0; k < 2 && dlr_is_pooled(member); k++)
        part.views[DLR_MAX_INPUTS + k].data = (char *)sums_of(run, m, number) + (size_t)k * member->sums_bytes / 2;
    const dlr_routine *routine = part.instr.routine = member->routines[number == band->parts - 1];
    routine->run(&part.instr, &(dlr_cpu_job){.pool = run->alone, .threads = 1, .workspace = scratch});
}

static void run_share(void *argument, int64_t share, int thread) {
    const band_run *run = argument;
    const dlr_band *band = run->band;
    int64_t first = band->parts * share / band->shares, end = band->parts * (share + 1) / band->shares;
    for (int64_t number = first; number < end; number++) {
        for (size_t m = 0; m < band->count; m++) {
            if (band->members[m].idle) continue;
            turn own = begin_turn(run, m);
            if (number == first && band->members[m].staged)
                memset(sums_of(run, m, share), 0, band->members[m].sums_bytes);
            run_part(run, m, share, number, thread);
            end_turn(run, m, own);
        }
    }
}

/* Adds a stretch of the other shares' sums to the first's. */
static void add_shares(void *argument, int64_t stretch, int thread) {
    (void)thread;
    const band_run *run = argument;
    enum { LINE = 16 };
    int64_t first = stretch * FLOATS_PER_TASK,
            floats = (int64_t)(run->band->members[run->adding].sums_bytes / sizeof(float));
    int64_t count = dlr_min64(FLOATS_PER_TASK, floats - first);
    float *restrict total = sums_of(run, run->adding, 0) + first;
    for (int64_t share = 1; share < run->band->shares; share++) {
        const float *restrict sums = sums_of(run, run->adding, share) + first;
        for (int64_t line = 0; line < count; line += LINE)
            for (int i = 0; i < LINE; i++) total[line + i] += sums[line + i];
    }
}

/* The parts' sums add up. A variance is that within the parts plus that between them. */
static void pool_parts(const band_run *run, size_t m) {
    enum { BLOCK = 64 };
    const dlr_band *band = run->band;
    const dlr_instr *instr = run->tasks[m].instr;
    bool moments = instr->kernel == DLR_KERNEL_MOMENTS;
    size_t second = band->members[m].sums_bytes / 2 / sizeof(float);
    for (int64_t first = 0, values = dlr_view_numel(instr->out[0]); first < values; first += BLOCK) {
        int64_t count = dlr_min64(BLOCK, values - first);
        double totals[2][BLOCK] = {{0}};
        for (int k = 0; k < 2 && instr->out[k]; k++) {
            for (int64_t number = 0; number < band->parts; number++) {
                const float *means = sums_of(run, m, number) + first, *results = means + (size_t)k * second;
                double weight = moments ? (double)dlr_part_samples(band, number) / (double)band->samples : 1;
                for (int64_t i = 0; i < count; i++) {
                    double apart = moments && k == 1 ? means[i] - totals[0][i] : 0;
                    totals[k][i] += weight * (results[i] + apart * apart);
                }
            }
            for (int64_t i = 0; i < count; i++) ((float *)instr->out[k]->data)[first + i] = (float)totals[k][i];
        }
    }
}

static void end_member(void *argument, int64_t m, int thread) {
    (void)thread;
    const band_run *run = argument;
    const dlr_band_member *member = &run->band->members[m];
    if (member->idle || !member->sums_bytes) return;
    turn own = begin_turn(run, (size_t)m);
    if (member->staged)
        stages_of(run, (size_t)m)
            ->end(run->tasks[m].instr, run->shared + member->packed_at, sums_of(run, (size_t)m, 0));
    else
        pool_parts(run, (size_t)m);
    end_turn(run, (size_t)m, own);
}

void dlr_cpu_run_band(const dlr_task *tasks, dlr_cpu_job *job, dlr_pool *alone) {
    dlr_band *band = tasks->band;
    char *rooms = job->workspace;
    band_run run = {band, tasks, rooms, rooms + (size_t)band->threads * band->thread_bytes, alone, 0};
    dlr_pool *pool = band->shared_bytes >= LEAST_SHARED_BYTES ? job->pool : alone;
    dlr_parallel(pool, (int64_t)band->count, begin_member, &run);
    dlr_parallel(job->pool, band->shares, run_share, &run);
    for (; run.adding < band->count && band->shares > 1; run.adding++) {
        const dlr_band_member *member = &band->members[run.adding];
        int64_t floats = member->staged && !member->idle ? (int64_t)(member->sums_bytes / sizeof(float)) : 0;
        dlr_parallel(pool, dlr_ceil_div(floats, FLOATS_PER_TASK), add_shares, &run);
    }
    dlr_parallel(pool, (int64_t)band->count, end_member, &run);
}
