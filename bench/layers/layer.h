/* One pass of one layer, as bench/parts/layers.py describes it. */
#ifndef DLR_BENCH_LAYER_H
#define DLR_BENCH_LAYER_H

#include "contestant.h"
#include <stdbool.h>
#include <string.h>

typedef enum layer_kind { CONV, TRANSPOSED, LINEAR, MATMUL, LSTM, KINDS } layer_kind;
/* An LSTM has only the last, and a MATMUL only the first. */
typedef enum layer_pass { FORWARD, INPUT_GRADIENT, WEIGHT_GRADIENT, FORWARD_AND_BACK } layer_pass;

/* Images and windows are square. A MATMUL is [batch, in] by [in, out], and an LSTM has `size` steps. */
typedef struct layer {
    layer_kind kind;
    layer_pass pass;
    int64_t batch, in, out, size, out_size, window, padding, stride, groups;
    bool bias;
} layer;

static inline layer layer_of(const char *kind, const int64_t *n) {
    static const char *const names[KINDS] = {"conv", "transposed", "linear", "matmul", "lstm"};
    for (layer_kind k = CONV; k < KINDS; k++)
        if (strcmp(kind, names[k]) == 0)
            return (layer){k, (layer_pass)n[0], n[1], n[2], n[3], n[4], n[5], n[6], n[7], n[8], n[9], n[10] != 0};
    give_up("no such layer", kind);
}

/* Values are uniform within this, so that nothing saturates or becomes denormal. */
#define LARGEST_VALUE 0.1

#endif
