/* How a routine with a weight runs on a few samples at a time, and still pays for the weight only once.
 *
 * A plan runs neighbouring instructions as a band: each thread takes a share of the samples through all of them, in
 * parts small enough to stay in cache. A routine without stages is simply run on each part, if its kernel allows. */
#ifndef DLR_CPU_STAGES_H
#define DLR_CPU_STAGES_H

#include "cpu/fetches.h"
#include "cpu/routine.h"

typedef struct dlr_stage_needs {
    size_t shared_bytes;  /* what begin() makes: the packed weight, and any tables */
    size_t sums_bytes;    /* one share's sums over samples, such as a weight's gradient */
    size_t scratch_bytes; /* for one call of run() */
    int64_t samples;      /* parts should be a multiple of this, to run at full speed; any size gives right results */
} dlr_stage_needs;

/* The first three are aligned to 64 bytes. */
typedef struct dlr_stage_memory {
    const void *shared;
    void *sums;    /* floats, which the caller has zeroed before a share's first part */
    void *scratch; /* its contents are arbitrary */
    /* NULL, or what the band is about to touch for the first time, up to and including its next routine with stages. */
    dlr_fetches *later;
} dlr_stage_memory;

/* `whole` is the instruction as prepared. `part` is the same but for the addresses of the operands that hold samples,
 * and their sizes in dimension 0. Dimension 0 of x and y holds the samples of CONV, CONV_DATA and CONV_WEIGHT,
 * and that of in[0] and out[0] those of a MATMUL whose in[1] is one matrix, broadcast or not. */
typedef struct dlr_stages {
    /* For parts of up to `samples`, on which only `scratch_bytes` may depend. It sees neither addresses nor numbers.
     * Returns false if the instruction is better run whole. */
    bool (*needs)(const dlr_instr *whole, int64_t samples, dlr_stage_needs *needs);
    /* May be NULL. Runs on one thread, with no workspace, and reads the values of the weight in[1] and nothing else (of
     * no operand for CONV_WEIGHT). What it makes holds no address, so it serves later runs while the weight stays. */
    void (*begin)(const dlr_instr *whole, void *shared);
    /* Runs on one thread, beside other parts. Honours the routine's epilogues, and cannot fail. NULL if the
     * routine joins no band, and only has its packed weight kept. */
    void (*run)(const dlr_instr *whole, const dlr_instr *part, const dlr_stage_memory *memory);
    /* NULL without sums. Writes the outputs from the sums of all shares, which the caller has added up float by float.
     * Runs on one thread, and may overwrite `sums`. */
    void (*end)(const dlr_instr *whole, const void *shared, void *sums);
} dlr_stages;

/* Those of a prepared instruction, or NULL. */
static inline const dlr_stages *dlr_stages_of(const dlr_instr *instr) {
    return ((const dlr_routine *)instr->routine)->stages;
}

#endif
