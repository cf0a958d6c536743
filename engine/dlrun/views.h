/* Views, copies and conversions. Part of dlrun.h. Gradients flow through all of them but dlr_detach(). */
#ifndef DLRUN_VIEWS_H
#define DLRUN_VIEWS_H

/* These always share memory with `x`, and keep that memory alive. */

DLR_API dlr_tensor *dlr_detach(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_narrow(dlr_context *ctx, dlr_tensor *x, int64_t dim, int64_t start, int64_t length);
/* Python's start:stop:step along `dim`: bounds are clamped, and `step` is positive. */
DLR_API dlr_tensor *dlr_slice(dlr_context *ctx, dlr_tensor *x, int64_t dim, int64_t start, int64_t stop, int64_t step);
DLR_API dlr_tensor *dlr_select(dlr_context *ctx, dlr_tensor *x, int64_t dim, int64_t index);
DLR_API dlr_tensor *dlr_permute(dlr_context *ctx, dlr_tensor *x, const int64_t *dims, int count);
DLR_API dlr_tensor *dlr_transpose(dlr_context *ctx, dlr_tensor *x, int64_t dim0, int64_t dim1);
DLR_API dlr_tensor *dlr_unsqueeze(dlr_context *ctx, dlr_tensor *x, int64_t dim);
/* Drops those of `dims` that have size 1; with `count` 0, all such dimensions. */
DLR_API dlr_tensor *dlr_squeeze(dlr_context *ctx, dlr_tensor *x, const int64_t *dims, int count);
/* Repeats dimensions of size 1 without copying; -1 keeps a size. Repeated elements cannot be written in place. */
DLR_API dlr_tensor *dlr_expand(dlr_context *ctx, dlr_tensor *x, const int64_t *shape, int ndim);
/* All windows of `size` elements, `step` apart, along `dim`; a new last dimension runs along each window. */
DLR_API dlr_tensor *dlr_unfold(dlr_context *ctx, dlr_tensor *x, int64_t dim, int64_t size, int64_t step);

/* These share memory when the strides allow and copy otherwise, so writing in place to their result is an error. One
 * size may be -1. */

DLR_API dlr_tensor *dlr_reshape(dlr_context *ctx, dlr_tensor *x, const int64_t *shape, int ndim);
DLR_API dlr_tensor *dlr_flatten(dlr_context *ctx, dlr_tensor *x, int64_t start_dim, int64_t end_dim);
/* As dlr_reshape(), but the result is writable whenever it does share memory, as it does for a contiguous `x`. */
DLR_API dlr_tensor *dlr_view_as_shape(dlr_context *ctx, dlr_tensor *x, const int64_t *shape, int ndim);

/* A writable copy, in the memory order of `x`. */
DLR_API dlr_tensor *dlr_clone(dlr_context *ctx, dlr_tensor *x);
/* `x` itself if it is row-major, else a row-major copy. */
DLR_API dlr_tensor *dlr_contiguous(dlr_context *ctx, dlr_tensor *x);
/* `x` itself if it has that type, else a converted copy. Floats become integers by truncation; NaN becomes 0. */
DLR_API dlr_tensor *dlr_cast(dlr_context *ctx, dlr_tensor *x, dlr_dtype dtype);

/* Calls whose name ends in _ write to `x` and return it. While gradients are tracked they refuse a leaf that requires
 * one, and its views. */

/* Assigns `source`, broadcast and converted. The two may overlap. */
DLR_API dlr_tensor *dlr_copy_(dlr_context *ctx, dlr_tensor *x, dlr_tensor *source);
DLR_API dlr_tensor *dlr_fill_(dlr_context *ctx, dlr_tensor *x, double value);

#endif
