/* All the operands of an instruction that the planner has worked on, by number: the inputs, the outputs, the gate, the
 * addend. */
#ifndef DLR_OPERANDS_H
#define DLR_OPERANDS_H

#include "instr.h"

enum { DLR_ALL_OPERANDS = DLR_MAX_OPERANDS + 2 };

/* Where operand `k` is kept, for changing it. */
static inline const dlr_view **dlr_any_operand(dlr_instr *instr, int k) {
    return k < DLR_MAX_OPERANDS ? dlr_instr_operand(instr, k) : k == DLR_MAX_OPERANDS ? &instr->gate : &instr->addend;
}

static inline const dlr_view *dlr_view_at(const dlr_instr *instr, int k) {
    return *dlr_any_operand((dlr_instr *)instr, k);
}

static inline bool dlr_is_output(int k) { return k >= DLR_MAX_INPUTS && k < DLR_MAX_OPERANDS; }

/* Runs the next statement for each operand that is present. `break` does not leave it. */
#define DLR_EACH_VIEW(view, k, instr) \
    for (int k = 0; k < DLR_ALL_OPERANDS; k++) \
        for (const dlr_view *view = dlr_view_at(instr, k); view; view = NULL)

/* The elements from a view's first to its last, over the dimensions from `first` on. */
static inline int64_t dlr_span_from(const dlr_view *view, int first) {
    int64_t span = 1;
    for (int d = first; d < view->ndim; d++) span += (view->shape[d] - 1) * view->stride[d];
    return span;
}

#endif
