/* Tensors and their storage, from the inside. */
#ifndef DLR_TENSOR_H
#define DLR_TENSOR_H

#include "binding.h"
#include "instr.h"

typedef struct dlr_node dlr_node;

/* The bytes behind one or more tensors. They are allocated when first needed, and never for a temporary of a plan. */
typedef struct dlr_storage {
    void *data;
    size_t bytes;
    struct dlr_device *device;
    int64_t refs;     /* tensors that use it */
    int64_t slot;     /* its number in the pending recording, which keeps it alive; or -1 */
    uint64_t version; /* counts writes, so that autograd notices a changed saved tensor */
    bool lost;        /* the step that should have computed it failed */
    bool exposed;     /* the user has its address, so `version` may miss writes */
    /* See dlr_wrap(). */
    bool foreign, read_only;
    void (*release)(void *owner);
    void *owner;
    /* See plan/constants.h. */
    uint64_t identity;              /* unique in the context, or 0 until that is needed */
    struct dlr_constant *constants; /* what plans have made of its values */
} dlr_storage;

struct dlr_tensor {
    dlr_dtype dtype;
    int ndim;
    int64_t shape[DLR_MAX_DIMS];
    int64_t stride[DLR_MAX_DIMS];
    int64_t offset; /* in elements */
    dlr_storage *storage;
    int64_t refs;

    bool read_only; /* came from reshape, so it may or may not share memory; or its storage is read-only */
    bool is_number; /* came from dlr_number() */
    double number;

    bool requires_grad;
    bool untracked_view; /* a view taken, with tracking off, of a tensor that requires a gradient */
    dlr_node *node;      /* how it was computed; NULL for a leaf */
    dlr_tensor *grad;
    struct dlr_callback *hooks; /* of a leaf; another tensor's are its node's */
    dlr_node *collector;        /* of a leaf whose whole gradient a running backward pass needs in one piece */
    struct dlr_member *member;  /* its place in a cohort, if it has one; see cohort.h */
    dlr_tensor *base;           /* for a view: the tensor, no view itself, whose elements it shows */
    uint64_t rewrites; /* tracked in-place writes: of a base, how many; of a view, how many its node knows of */
};

/* New tensors belong to the current scope and have no values yet. They are NULL on a pending error, a negative size or
 * an overflow; `name` is the op that the message blames. They are on the device of the tensors that DLR_GIVEN() saw
 * last, which in an op are its own. */

/* In place of DLR_GIVEN(), for an op that makes a tensor from nothing. */
bool dlr_on_default_device(dlr_context *ctx);

DLR_API dlr_tensor *dlr_new(dlr_context *ctx, const char *name, dlr_dtype dtype, const int64_t *shape, int ndim);
/* Dense, with its dimensions ordered in memory as `like`'s are. `shape` has like->ndim entries. */
dlr_tensor *dlr_new_ordered(dlr_context *ctx, const char *name, dlr_dtype dtype, const int64_t *shape,
                            const dlr_tensor *like);
DLR_API dlr_tensor *dlr_new_like(dlr_context *ctx, const dlr_tensor *like, dlr_dtype dtype);
/* Has the shape [n, c, ...], with c the fastest dimension in memory. */
dlr_tensor *dlr_new_channels_last(dlr_context *ctx, const char *name, dlr_dtype dtype, const int64_t *shape, int ndim);
/* Dense, with its dimensions ordered in memory as the given strides are. */
dlr_tensor *dlr_new_strided_like(dlr_context *ctx, const char *name, dlr_dtype dtype, const int64_t *shape,
                                 const int64_t *stride, int ndim);
/* A second header on the storage of `x`, unknown to autograd. The caller may change its geometry, within bounds. */
DLR_API dlr_tensor *dlr_alias(dlr_context *ctx, const dlr_tensor *x);

/* Whether the products kernels of its device take float16 and bfloat16. */
bool dlr_has_half_products(const dlr_tensor *x);
/* Whether the elements fill a block of memory without gaps or repeats, in any order. */
DLR_API bool dlr_is_dense(const dlr_tensor *x);
bool dlr_is_channels_last(const dlr_tensor *x);
/* Whether two positions may share one address. */
DLR_API bool dlr_overlaps_itself(const dlr_tensor *x);
bool dlr_same_shape(const dlr_tensor *a, const dlr_tensor *b);
/* Same shape, and same strides wherever the size is above 1. */
bool dlr_same_layout(const dlr_tensor *a, const dlr_tensor *b);

/* For the engine's core. */

static inline int64_t dlr_byte_offset(const dlr_tensor *x) { return x->offset * (int64_t)dlr_dtype_size(x->dtype); }
/* As dlr_alias(), but owned by the caller instead of a scope. */
dlr_tensor *dlr_snapshot(dlr_context *ctx, const dlr_tensor *x);
bool dlr_storage_realize(dlr_context *ctx, const char *name, dlr_storage *storage);
void dlr_storage_drop_if_unused(dlr_context *ctx, dlr_storage *storage);

#endif
