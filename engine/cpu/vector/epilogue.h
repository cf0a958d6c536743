/* An instruction's epilogue, for routines that apply it a vector at a time. */
#ifndef DLR_CPU_VECTOR_EPILOGUE_H
#define DLR_CPU_VECTOR_EPILOGUE_H

#include "lanes.h"

enum { DLR_THEN_ANY = DLR_THEN_ADD | DLR_THEN_RELU | DLR_THEN_GATE };

typedef struct dlr_ending {
    const float *out, *addend, *gate; /* the last two are NULL if absent */
    bool relu;
} dlr_ending;

DLR_INLINE dlr_ending dlr_ending_of(const dlr_instr *instr) {
    return (dlr_ending){instr->out[0]->data, instr->epilogue & DLR_THEN_ADD ? instr->addend->data : NULL,
                        instr->epilogue & DLR_THEN_GATE ? instr->gate->data : NULL, instr->epilogue & DLR_THEN_RELU};
}

/* Writes `value` to `to`, which lies in out[0], after the epilogue. */
DLR_INLINE void v_write_ended(const dlr_ending *ending, float *to, vfloat value, int64_t lanes) {
    if (ending->addend) value += v_read(ending->addend + (to - ending->out), lanes);
    if (ending->gate) value = v_gate(value, v_read(ending->gate + (to - ending->out), lanes));
    v_write(to, ending->relu ? v_relu(value) : value, lanes);
}

#endif
