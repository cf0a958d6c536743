/* Bands on the CPU; see band.h. */
#ifndef DLR_CPU_BANDS_H
#define DLR_CPU_BANDS_H

#include "band.h"
#include "cpu/cpu.h"
#include "cpu/stages.h"

bool dlr_cpu_cut(void *state, const dlr_instr *instr, dlr_cut *cut);
bool dlr_cpu_prepare_band(void *state, dlr_band *band, const dlr_instr *const *instrs);
/* `alone` is a pool of one thread, on which the parts run. */
void dlr_cpu_run_band(const dlr_task *tasks, dlr_cpu_job *job, dlr_pool *alone);

/* A member's instruction, narrowed to some samples. */
typedef struct dlr_part {
    dlr_instr instr;
    dlr_view views[DLR_ALL_OPERANDS];
} dlr_part;

/* Narrows the operands that have rows to `rows` of them, and leaves their addresses. Outputs without rows get views of
 * their own too. */
static inline void dlr_narrow_part(dlr_part *part, const dlr_instr *whole, const dlr_cut *cut, int64_t rows) {
    part->instr = *whole;
    for (int k = 0; k < DLR_ALL_OPERANDS; k++) {
        const dlr_view **view = dlr_any_operand(&part->instr, k);
        if (!*view) continue;
        part->views[k] = **view;
        if (cut->by_row >> k & 1) part->views[k].shape[0] = rows;
        *view = &part->views[k];
    }
}

/* Whether the member's outputs, one or two, are pooled from a table with a row for each part. */
static inline bool dlr_is_pooled(const dlr_band_member *member) {
    return !member->staged && !(member->cut.by_row >> DLR_MAX_INPUTS & 1);
}

static inline int64_t dlr_part_samples(const dlr_band *band, int64_t part) {
    return dlr_min64(band->part, band->samples - part * band->part);
}

#endif
