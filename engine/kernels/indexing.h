/* The operands of the indexing kernels. */
#ifndef DLR_KERNELS_INDEXING_H
#define DLR_KERNELS_INDEXING_H

/* All work along the dimension attr[0], and their operands have one number of dimensions, at least 1.
 *
 * GATHER   out[0][p] = in[0][p'], where p' is p with its coordinate along attr[0] replaced by in[1][p]. The index in[1]
 *          is int64 or int32 and has the shape of out[0]; broadcasting it selects whole rows. An index out of range is
 *          an error, but negative ones count from the end if attr[1] is set. in[0] has the type of out[0].
 * SCATTER  out[0][p'] = in[0][p], or += if attr[2] is set, in order along attr[0]; other elements keep their values.
 *          in[1] has the shape of in[0], and the rest is as above. After an error nothing has been written.
 * SORT     out[0] = the int64 positions that sort in[0], stably, with NaN largest; downwards if attr[1] is set.
 *          If attr[3] is set, only the ranks from attr[2] to attr[3] - 1 are wanted, and the others may be anything.
 * CUMSUM   out[0] = the running sums of in[0], from the far end if attr[1] is set. out[0] has the type of a
 *          floating-point in[0], and the sum is then kept in float64; otherwise it is int64.
 * ARANGE   out[0][i] = num[0] + i * num[1], or num[0] - (size - 1 - i) * num[1] if attr[1] is set, in float64 and then
 *          converted. out[0] has one dimension. */
#define DLR_INDEXING_KERNELS(X) X(GATHER) X(SCATTER) X(SORT) X(CUMSUM) X(ARANGE)

#endif
