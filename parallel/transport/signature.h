/* What a rank says that it is about to do. Ranks compare signatures before they rely on each other's data. */
#ifndef DLR_PARALLEL_SIGNATURE_H
#define DLR_PARALLEL_SIGNATURE_H

#include "dlrun/dlrun.h"
#include "instr.h"

typedef enum dlr_pattern {
    DLR_BARRIER,
    DLR_ALL_REDUCE,
    DLR_BROADCAST,
    DLR_ALL_GATHER,
    DLR_REDUCE_SCATTER,
    DLR_SEND,
    DLR_RECEIVE
} dlr_pattern;

/* Has no padding, and is zero where unused, so that its bytes can be compared. */
typedef struct dlr_signature {
    char name[32];
    uint8_t pattern, combine, dtype, ndim;
    uint8_t on_gpu;
    uint8_t plain_bytes; /* the host's memory, not a tensor */
    uint16_t unused;
    uint32_t group;              /* 0 for the world */
    int32_t peer;                /* the root, receiver or sender, by its rank in the world */
    int64_t shape[DLR_MAX_DIMS]; /* of this rank's input */
} dlr_signature;

typedef struct dlr_phrase {
    char text[320];
} dlr_phrase;

void dlr_signature_name(dlr_signature *signature, const char *name);
uint64_t dlr_signature_hash(const dlr_signature *signature);
/* Whether two ranks' calls belong together: they are equal, or a send and its receive. */
bool dlr_signatures_match(const dlr_signature *a, const dlr_signature *b);
/* Such as "all_reduce (sum) of float32 [2, 3]". */
dlr_phrase dlr_signature_text(const dlr_signature *signature);

#endif
