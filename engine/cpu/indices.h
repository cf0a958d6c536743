/* What the plain and the fast GATHER and SCATTER routines share. */
#ifndef DLR_CPU_INDICES_H
#define DLR_CPU_INDICES_H

#include "cpu/routine.h"

/* Whether every index in in[1] is in range for `indexed`. If not, fails the job and names the first that is not. */
bool dlr_check_indices(const dlr_instr *instr, const dlr_view *indexed, dlr_cpu_job *job);

#endif
