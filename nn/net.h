/* A dlr_net, from the inside. */
#ifndef DLR_NN_NET_H
#define DLR_NN_NET_H

#include "context.h"

enum { DLR_MAX_KEY = 255, DLR_MOST_MOMENTS = 3 };

typedef struct dlr_net_notes {
    bool used; /* by a layer, which says whether it is a parameter */
    /* The optimiser's state. */
    dlr_kernel rule;
    int64_t steps;
    dlr_tensor *moments[DLR_MOST_MOMENTS];
} dlr_net_notes;

/* The three arrays run in step, sorted by key. */
struct dlr_net {
    dlr_context *ctx;
    char **keys;
    dlr_tensor **tensors;
    dlr_net_notes *notes;
    size_t count, key_capacity, tensor_capacity, note_capacity;
    bool training;
    bool sealed; /* it was filled by a load, so a missing entry is a mistake */
};

/* What a layer asks for. It starts uniform within `bound` if that is not 0, else normal, or as `mean` if `std` is 0. */
typedef struct dlr_net_wish {
    const char *name, *suffix; /* the key is "name.suffix", or one of them if the other is empty */
    const int64_t *shape;
    int ndim;
    bool is_buffer, is_count;
    double bound, mean, std;
} dlr_net_wish;

/* These leave an error that blames `op`, and fail on a pending one. */
bool dlr_check_net(dlr_context *ctx, const char *op, const dlr_net *net);
dlr_tensor *dlr_net_entry(dlr_context *ctx, const char *op, dlr_net *net, dlr_net_wish wish);

void dlr_net_forget_moments(dlr_context *ctx, dlr_net_notes *notes);

#endif
