/* The self-check's cases: instructions, with the shapes and ranges of their operands. */
#ifndef DLR_SELF_CHECK_CASES_H
#define DLR_SELF_CHECK_CASES_H

#include "instr.h"
#include "self_check/parts.h"

typedef enum dlr_check_layout {
    DLR_CHECK_ABSENT,
    DLR_CHECK_ROWS,
    DLR_CHECK_COLUMNS,  /* the last two dimensions are swapped in memory */
    DLR_CHECK_CHANNELS, /* dimension 1 is last in memory */
    DLR_CHECK_GAPS,     /* every second element, from an odd address */
    DLR_CHECK_REPEATED  /* broadcast along the last dimension */
} dlr_check_layout;

/* Outputs start with values too, which only a kernel that updates them may keep. */
typedef struct dlr_check_operand {
    dlr_check_layout layout;
    dlr_dtype dtype;
    double low, high; /* its values are in [low, high), rounded down for integers */
    int64_t shape[4]; /* up to the first 0 */
} dlr_check_operand;

typedef struct dlr_check_case {
    dlr_kernel kernel;
    const char *about;
    dlr_check_operand in[DLR_MAX_INPUTS], out[DLR_MAX_OUTPUTS];
    int64_t attr[DLR_MAX_ATTRS];
    double num[DLR_MAX_NUMS];
    unsigned epilogue; /* left out where the back end does not have it; out[0] is dense */
    /* Mends the inputs, where they must agree with each other. */
    void (*adjust)(const dlr_instr *instr);
    bool refused; /* its data is bad, and the device must say so */
    bool hasty;   /* runs with the deterministic mode off; the others need it on, to be sure to reach the libraries */
    int changing; /* in the replayed stretch: the number that changes every round */
    bool joins;   /* and as in dlr_task */
} dlr_check_case;

/* Sets `result` to the case `index`, counted from 0, or returns false past the last. */
bool dlr_check_case_at(size_t index, dlr_check_case *result);
dlr_check_part dlr_check_part_of(const dlr_check_case *about);

/* Independent instructions that run together, again and again, as a stretch of a plan does. */
enum { DLR_CHECK_REPLAYED = 9 };
extern const dlr_check_case dlr_check_replayed[DLR_CHECK_REPLAYED];

#endif
