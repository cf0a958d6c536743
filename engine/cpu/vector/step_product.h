/* The product that a recurrent layer makes at every step: a few dense rows by one packed weight.
 *
 * Steps take the weight's columns in alternate directions, so that each starts with what the last one left in cache. */
#ifndef DLR_CPU_VECTOR_STEP_PRODUCT_H
#define DLR_CPU_VECTOR_STEP_PRODUCT_H

#include "cpu/vector/tiles.h"

/* result [row_count, columns] = source [row_count, depth] times the weight, plus the bias. */
typedef struct dlr_step_product {
    int64_t depth, columns;
    const float *strips;             /* dlr_step_weight_bytes() of them */
    const dlr_offsets *rows, *steps; /* of the source and the result; of the source and a strip */
    const float *bias;               /* or NULL */
    bool accumulate;

    /* These differ between calls. */
    const float *source;
    float *result;
    int64_t row_count;
    bool reversed;
} dlr_step_product;

static inline size_t dlr_step_weight_bytes(int64_t depth, int64_t columns) {
    return dlr_padded_bytes(dlr_ceil_div(columns, DLR_LANES) * dlr_strip_size(depth), sizeof(float));
}

/* Computes one of `shares` even shares of the columns. The bits depend neither on that nor on the number of rows. */
#define dlr_multiply_step DLR_ON_PATH(dlr_multiply_step)
void dlr_multiply_step(const dlr_step_product *product, int64_t share, int64_t shares);

#endif
