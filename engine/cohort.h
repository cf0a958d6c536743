/* How a backward pass weighs gradients, and where parallel/ joins in. Exported for that library, but not stable.
 *
 * A cohort is the parameters that share a tally of samples, usually an optimiser's. After a pass each has
 *
 *     gradient = the sum over ranks of (keep * its earlier gradient + count / total * this pass's)
 *
 * The second factor costs no pass over the gradients, as it scales the root's. That is also where synchronised batch
 * norm needs it, since the ranks' gradients mix on the way down.
 *
 * A tensor owns its membership, and not the other way round: when an optimiser is collected differs among ranks, and so
 * must not decide whether a pass is collective. */
#ifndef DLR_COHORT_H
#define DLR_COHORT_H

#include "op.h"

typedef struct dlr_averager dlr_averager;

typedef struct dlr_member {
    struct dlr_cohort *cohort;
    dlr_tensor *tensor; /* NULL once it has been freed, or has joined another cohort */
    double samples;     /* this rank's share of those behind the gradient */
    uint64_t version;   /* of the gradient's storage when `samples` was set; of a buffer's when it was last shared */
    bool unshared;      /* its gradient has a part that only this rank knows */

    /* Zero between passes. */
    size_t ready_after; /* so many nodes; 0 if the pass does not reach it */
    size_t stage;       /* the collective nodes among those */
    bool fed;           /* samples are behind what reaches it */
    bool wanted;        /* it ends with a gradient, even if none arrives */
    bool rescaled;
} dlr_member;

typedef struct dlr_cohort {
    int64_t refs;
    dlr_averager *averager; /* NULL within one process */
    size_t parameter_count, count;

    /* During a pass that it is enlisted in. */
    bool enlisted;
    bool agreed; /* its averager has set the next three */
    double keep, total;
    double share; /* what the members' `samples` become */
    struct dlr_cohort *next;

    dlr_member members[]; /* the parameters, then the buffers */
} dlr_cohort;

/* The pass in hand. All is zero for one that needs no weights. */
typedef struct dlr_weighing {
    bool active, counted;
    double count;       /* 1 unless `counted` */
    double divisor;     /* the root's gradient is scaled by count / divisor; the same on all ranks */
    size_t collectives; /* the nodes that are */
    int averagers;      /* that take part */
    bool planned;       /* it is being recorded in a step */
    dlr_cohort *cohorts;

    bool decided, prepared;
    size_t scaled;      /* the roots whose gradients have been */
    size_t done, stage; /* the nodes that have been passed, and the collective ones among them */
} dlr_weighing;

/* Averages cohorts over one group. Tracking is off in its calls, and one that runs out of memory is made again. */
struct dlr_averager {
    /* Meets the other ranks. Enlists the cohorts that any of them reaches, and sets the divisor if it is 0. */
    bool (*agree)(dlr_context *ctx, dlr_averager *self, dlr_weighing *weighing);
    /* Before each node. */
    bool (*progress)(dlr_context *ctx, dlr_averager *self, const dlr_weighing *weighing);
    bool (*finish)(dlr_context *ctx, dlr_averager *self);
    /* After any pass that it took part in, finished or not. */
    void (*end)(dlr_context *ctx, dlr_averager *self, const dlr_weighing *weighing);
    void (*free)(dlr_context *ctx, dlr_averager *self);

    bool expected; /* see dlr_expect_backward() */
    bool taking_part, agreed;
    dlr_averager *next;
};

/* The context's list, oldest first. Those that are added belong to the context. */
DLR_API dlr_averager **dlr_averagers(dlr_context *ctx);

/* Refuses NULL, repeats and parameters that are no leaves. */
DLR_API bool dlr_check_members(dlr_context *ctx, const char *name, dlr_tensor *const *tensors, int parameter_count,
                               int buffer_count);
/* An empty cohort that the caller owns, or NULL. */
DLR_API dlr_cohort *dlr_cohort_new(dlr_context *ctx, const char *name, size_t parameter_count, size_t buffer_count);
/* Moves the tensors in, from whatever cohorts they were in. */
DLR_API void dlr_cohort_fill(dlr_cohort *cohort, dlr_tensor *const *tensors);
DLR_API void dlr_cohort_release(dlr_cohort *cohort);
/* The samples behind its gradients on this rank: 0 if one was written to since they were counted. */
DLR_API double dlr_cohort_samples(const dlr_cohort *cohort);
DLR_API void dlr_cohort_enlist(dlr_weighing *weighing, dlr_cohort *cohort);

/* For the engine's core. */

void dlr_cohort_leave(dlr_tensor *x);
void dlr_averagers_free(dlr_context *ctx);
/* Refuses the gradient of a replicated parameter that has not been averaged. */
bool dlr_check_averaged(dlr_context *ctx, const char *name, const dlr_tensor *parameter);

/* The stages of a pass, in order. A negative `count` is none. All but the first may be repeated. */
bool dlr_weighing_begin(dlr_context *ctx, double count);
bool dlr_weighing_prepare(dlr_context *ctx);
bool dlr_weighing_progress(dlr_context *ctx);
bool dlr_weighing_finish(dlr_context *ctx);
void dlr_weighing_end(dlr_context *ctx);
/* What a gradient must be multiplied by on reaching `leaf`. It is 1 for the cohort that set the divisor. */
double dlr_weighing_factor(const dlr_weighing *weighing, const dlr_tensor *leaf);

#endif
