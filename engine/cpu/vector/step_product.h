/* The products that a recurrent layer makes as it goes: a few rows by one packed weight.
 *
 * Steps take the weight's columns in alternate directions, so that each starts with what the last one left in cache. */
#ifndef DLR_CPU_VECTOR_STEP_PRODUCT_H
#define DLR_CPU_VECTOR_STEP_PRODUCT_H

#include "cpu/vector/tiles.h"

/* result [row_count, columns] = source [row_count, depth] times the weight, plus the bias. */
typedef struct dlr_step_product {
    int64_t depth, columns;
    const void *packed;
    const float *bias; /* or NULL */
    bool accumulate, reversed;
    const float *source;
    float *result;
    const dlr_offsets *rows; /* in the source and the result; the first is 0 in both */
    int64_t row_count;
} dlr_step_product;

#define dlr_step_weight_bytes DLR_ON_PATH(dlr_step_weight_bytes)
size_t dlr_step_weight_bytes(const dlr_step_product *product);
/* `weight` is dense: [depth, columns], or if `transposed` [columns, depth]. What it makes holds no address. */
#define dlr_pack_step_weight DLR_ON_PATH(dlr_pack_step_weight)
void dlr_pack_step_weight(const dlr_step_product *product, const float *weight, bool transposed, void *packed);

/* Computes one of `shares` even shares of the columns. The bits depend neither on that nor on the number of rows. */
#define dlr_multiply_step DLR_ON_PATH(dlr_multiply_step)
void dlr_multiply_step(const dlr_step_product *product, int64_t share, int64_t shares);

#endif
