/* Integer division by zero is found before anything is written. */
#ifndef DLR_CPU_DIVISOR_H
#define DLR_CPU_DIVISOR_H

#include "cpu/element.h"
#include "cpu/routine.h"
#include "kernels/functions.h"

/* For a POINTWISE instruction. */
static inline bool dlr_check_divisor(const dlr_instr *instr, dlr_cpu_job *job) {
    if (instr->attr[1] != DLR_INT64 || !dlr_function_divides((dlr_function)instr->attr[0])) return true;
    const dlr_view *divisor = instr->in[1];
    bool zero = !divisor && instr->numbers.num[1] == 0;
    for (int64_t i = 0, count = divisor ? dlr_view_numel(divisor) : 0; i < count && !zero; i++)
        zero = dlr_load_int(divisor, dlr_offset_of(divisor, i)) == 0;
    if (zero) dlr_cpu_fail(job, "integer division by zero");
    return !zero;
}

#endif
