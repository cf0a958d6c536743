/* Ranges, joining, indexing and sorting. Part of dlrun.h. Results are new tensors, except from calls that end in _. */
#ifndef DLRUN_INDEXING_H
#define DLRUN_INDEXING_H

/* ---- Ranges ---- */

/* start, start + step, ... short of `end`. */
DLR_API dlr_tensor *dlr_arange(dlr_context *ctx, dlr_dtype dtype, double start, double end, double step);
/* `steps` evenly spaced values, with both ends. */
DLR_API dlr_tensor *dlr_linspace(dlr_context *ctx, dlr_dtype dtype, double start, double end, int64_t steps);
DLR_API dlr_tensor *dlr_eye(dlr_context *ctx, dlr_dtype dtype, int64_t rows, int64_t columns);

/* ---- Joining and rearranging ----
 * Results keep the memory order of the (first) input, so channels stay last. */

/* Types are promoted. An input of shape [0] fits any others. */
DLR_API dlr_tensor *dlr_cat(dlr_context *ctx, dlr_tensor *const *tensors, int count, int64_t dim);
DLR_API dlr_tensor *dlr_stack(dlr_context *ctx, dlr_tensor *const *tensors, int count, int64_t dim);

/* What dlr_pad() adds: a value, a mirror image, copies of the edge, or the opposite end. */
typedef enum dlr_pad_mode { DLR_PAD_CONSTANT = 0, DLR_PAD_REFLECT, DLR_PAD_REPLICATE, DLR_PAD_CIRCULAR } dlr_pad_mode;

/* `amounts` has `count` entries: before and after the last dimension, then the one before it, and so on. Negative
 * amounts crop. `value` is for DLR_PAD_CONSTANT. */
DLR_API dlr_tensor *dlr_pad(dlr_context *ctx, dlr_tensor *x, const int64_t *amounts, int count, dlr_pad_mode mode,
                            double value);
DLR_API dlr_tensor *dlr_flip(dlr_context *ctx, dlr_tensor *x, const int64_t *dims, int count);
/* Rotates by shifts[k] along dims[k]. With `dims` NULL, rotates the flattened tensor by the one shift. */
DLR_API dlr_tensor *dlr_roll(dlr_context *ctx, dlr_tensor *x, const int64_t *shifts, const int64_t *dims, int count);
/* Tiles `x`. `count` is at least its number of dimensions; extra entries add leading ones. */
DLR_API dlr_tensor *dlr_repeat(dlr_context *ctx, dlr_tensor *x, const int64_t *repeats, int count);
/* Repeats each slice along `dim`. `repeats` is a dlr_number(), or a tensor of one count or one for each slice, whose
 * values are read. */
DLR_API dlr_tensor *dlr_repeat_interleave(dlr_context *ctx, dlr_tensor *x, dlr_tensor *repeats, int64_t dim);
/* Zeroes what is above, or below, a diagonal of the last two dimensions; positive diagonals are above the main one. */
DLR_API dlr_tensor *dlr_tril(dlr_context *ctx, dlr_tensor *x, int64_t diagonal);
DLR_API dlr_tensor *dlr_triu(dlr_context *ctx, dlr_tensor *x, int64_t diagonal);

/* ---- Indexing ----
 * Indices are int64 or int32. One out of range is an error, which a planned step reports when it runs; a call in place
 * has then written nothing. As in PyTorch, only dlr_take() and dlr_index_fill() accept negative ones. Where indices
 * repeat, sums are taken in their order and the last assignment wins. A `source` has the type of `x`. */

/* The slices along `dim` that the one-dimensional `index` lists. */
DLR_API dlr_tensor *dlr_index_select(dlr_context *ctx, dlr_tensor *x, int64_t dim, dlr_tensor *index);
/* Adds, or assigns, slice k of `source` to slice index[k]; or fills those slices with a number or a scalar. */
DLR_API dlr_tensor *dlr_index_add(dlr_context *ctx, dlr_tensor *x, int64_t dim, dlr_tensor *index, dlr_tensor *source);
DLR_API dlr_tensor *dlr_index_add_(dlr_context *ctx, dlr_tensor *x, int64_t dim, dlr_tensor *index, dlr_tensor *source);
DLR_API dlr_tensor *dlr_index_copy(dlr_context *ctx, dlr_tensor *x, int64_t dim, dlr_tensor *index, dlr_tensor *source);
DLR_API dlr_tensor *dlr_index_copy_(dlr_context *ctx, dlr_tensor *x, int64_t dim, dlr_tensor *index,
                                    dlr_tensor *source);
DLR_API dlr_tensor *dlr_index_fill(dlr_context *ctx, dlr_tensor *x, int64_t dim, dlr_tensor *index, dlr_tensor *value);
DLR_API dlr_tensor *dlr_index_fill_(dlr_context *ctx, dlr_tensor *x, int64_t dim, dlr_tensor *index, dlr_tensor *value);

/* For `dim` 1, y[i][j] = x[i][index[i][j]]. `index` has as many dimensions as `x`, and is no larger outside `dim`. */
DLR_API dlr_tensor *dlr_gather(dlr_context *ctx, dlr_tensor *x, int64_t dim, dlr_tensor *index);
/* The reverse: y[i][index[i][j]] = source[i][j], or +=, and y is `x` elsewhere. `source` may be a dlr_number(). */
DLR_API dlr_tensor *dlr_scatter(dlr_context *ctx, dlr_tensor *x, int64_t dim, dlr_tensor *index, dlr_tensor *source);
DLR_API dlr_tensor *dlr_scatter_(dlr_context *ctx, dlr_tensor *x, int64_t dim, dlr_tensor *index, dlr_tensor *source);
DLR_API dlr_tensor *dlr_scatter_add(dlr_context *ctx, dlr_tensor *x, int64_t dim, dlr_tensor *index,
                                    dlr_tensor *source);
DLR_API dlr_tensor *dlr_scatter_add_(dlr_context *ctx, dlr_tensor *x, int64_t dim, dlr_tensor *index,
                                     dlr_tensor *source);
/* The elements at row-major positions, in the shape of `index`. */
DLR_API dlr_tensor *dlr_take(dlr_context *ctx, dlr_tensor *x, dlr_tensor *index);

/* ---- Masks ----
 * A mask is bool, and broadcasts. */

/* `value`, a number or a scalar, where the mask holds. */
DLR_API dlr_tensor *dlr_masked_fill(dlr_context *ctx, dlr_tensor *x, dlr_tensor *mask, dlr_tensor *value);
DLR_API dlr_tensor *dlr_masked_fill_(dlr_context *ctx, dlr_tensor *x, dlr_tensor *mask, dlr_tensor *value);

/* These count the mask's elements, so in a planned step they run what is pending. All work in row-major order. */

DLR_API dlr_tensor *dlr_masked_select(dlr_context *ctx, dlr_tensor *x, dlr_tensor *mask);
/* Assigns the leading elements of `source` to the places where the mask holds. */
DLR_API dlr_tensor *dlr_masked_scatter(dlr_context *ctx, dlr_tensor *x, dlr_tensor *mask, dlr_tensor *source);
DLR_API dlr_tensor *dlr_masked_scatter_(dlr_context *ctx, dlr_tensor *x, dlr_tensor *mask, dlr_tensor *source);
/* The coordinates of the elements that are not zero, as int64 [count, ndim]. */
DLR_API dlr_tensor *dlr_nonzero(dlr_context *ctx, dlr_tensor *x);

/* ---- Order ----
 * Sorting is stable, and NaN is the largest value. Positions are int64, and go to `*indices` unless that is NULL. */

DLR_API dlr_tensor *dlr_argsort(dlr_context *ctx, dlr_tensor *x, int64_t dim, bool descending);
DLR_API dlr_tensor *dlr_sort(dlr_context *ctx, dlr_tensor *x, int64_t dim, bool descending, dlr_tensor **indices);
/* The first `k` of the sorted values. */
DLR_API dlr_tensor *dlr_topk(dlr_context *ctx, dlr_tensor *x, int64_t k, int64_t dim, bool largest,
                             dlr_tensor **indices);
/* The middle value, or the lower of two; NaN if there is one. Over all elements, ties share the gradient. */
DLR_API dlr_tensor *dlr_median(dlr_context *ctx, dlr_tensor *x, int64_t dim, bool keepdim, dlr_tensor **indices);
DLR_API dlr_tensor *dlr_median_all(dlr_context *ctx, dlr_tensor *x);
/* Running sums. Integers and bool sum to int64. */
DLR_API dlr_tensor *dlr_cumsum(dlr_context *ctx, dlr_tensor *x, int64_t dim);

#endif
