/* How CPU kernels are written and found.
 *
 * engine/cpu/reference/ holds a plain loop for every kernel, which takes all types, strides and sizes.
 * engine/cpu/vector/ holds the fast routines, and is compiled once for each CPU path; see simd.h.
 * In both, a file named NAME_kernels.c ends with DLR_ROUTINES(NAME) = {..., {0}}; and the build lists those tables. An
 * instruction goes to the first vector routine that accepts it, or else to the first such reference routine. */
#ifndef DLR_CPU_ROUTINE_H
#define DLR_CPU_ROUTINE_H

#include "cpu/pool.h"
#include "instr.h"

typedef struct dlr_cpu_job {
    dlr_pool *pool;
    int threads;
    void *workspace; /* aligned to 64 bytes; its contents are arbitrary */
    char *message;
    bool failed;
    /* NULL, or what begin() of the routine's stages made of this instruction's weight in an earlier run, which all
     * threads may read instead of packing it again. The result has the same bits either way. */
    const void *packed;
} dlr_cpu_job;

typedef struct dlr_routine {
    dlr_kernel kernel;
    void (*run)(const dlr_instr *instr, dlr_cpu_job *job);
    /* These two see neither addresses nor numbers. NULL means "everything" and "none". */
    bool (*accepts)(const dlr_instr *instr);
    size_t (*workspace)(const dlr_instr *instr, int threads);
    unsigned epilogues;              /* the dlr_epilogue values that run() honours, or-ed */
    const struct dlr_stages *stages; /* or NULL; see stages.h */
} dlr_routine;

/* Reports bad data, such as an index out of range; the engine adds the op's name. Not for use inside a task. */
void dlr_cpu_fail(dlr_cpu_job *job, const char *format, ...) __attribute__((format(printf, 2, 3)));

#ifndef DLR_PATH
#define DLR_PATH reference
#endif
#define DLR_PASTE_NOW(a, b) a##_##b
#define DLR_PASTE(a, b) DLR_PASTE_NOW(a, b)
/* Gives a function that vector files share a different symbol on each path. */
#define DLR_ON_PATH(name) DLR_PASTE(name, DLR_PATH)
#define DLR_ROUTINES(name) const dlr_routine DLR_ON_PATH(dlr_routines_##name)[]

#endif
