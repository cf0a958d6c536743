/* The operands of the random kernels. */
#ifndef DLR_KERNELS_RANDOM_H
#define DLR_KERNELS_RANDOM_H

/* RANDOM  fills out[0] from the distribution attr[0]. The blocks of philox.h, for the instruction's seed and draw, form
 *         one stream, which the elements share out in row-major order. */
#define DLR_RANDOM_KERNELS(X) X(RANDOM)

typedef enum dlr_distribution {
    /* In [num[0], num[1]). An element takes 64 bits if it is float64, and else a word. */
    DLR_UNIFORM,
    /* With the mean num[0] and the deviation num[1]. Bits go as above, and each two elements are a Box-Muller pair:
     * the first one's bits give the radius and the second one's the angle. */
    DLR_NORMAL,
    /* num[1] with probability num[0], else 0. An element takes a byte, the lowest of a word first. */
    DLR_BERNOULLI,
    /* A whole number in [num[0], num[1]): num[0] plus the element's 64 bits times the range, over 2^64. */
    DLR_INTEGER
} dlr_distribution;

#endif
