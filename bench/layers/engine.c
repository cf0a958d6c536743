/* dlrun's side. It issues the one kernel that an op or its gradient would, so it is linked with the engine's objects.
 * Preparing the instruction and packing the weight are part of every run. */
#include "layer.h"
#include "ops/products.h"
#include <stdio.h>

enum { LSTM_WEIGHTS = 4 };

static dlr_context *ctx;
static dlr_op op = {.name = "bench"};
static dlr_call call;
static struct { dlr_tensor *x, *gradient, *weights[LSTM_WEIGHTS]; } lstm; /* `x` is NULL for other layers */

static void check(void) {
    if (dlr_failed(ctx)) give_up("dlrun", dlr_error(ctx));
}

static dlr_tensor *filled(dlr_tensor *x) { return dlr_uniform_(ctx, x, -LARGEST_VALUE, LARGEST_VALUE); }
static dlr_tensor *dense(const int64_t *shape, int ndim) { return filled(dlr_empty(ctx, DLR_FLOAT32, shape, ndim)); }
static dlr_tensor *matrix(int64_t rows, int64_t columns) { return dense((int64_t[]){rows, columns}, 2); }

static dlr_tensor *images(int64_t batch, int64_t channels, int64_t size) {
    return filled(dlr_new_channels_last(ctx, "bench", DLR_FLOAT32, (int64_t[]){batch, channels, size, size}, 4));
}

static void set_up_product(const layer *l, dlr_tensor *bias) {
    dlr_tensor *x = matrix(l->batch, l->in), *y = matrix(l->batch, l->out);
    dlr_tensor *weight = l->kind == LINEAR ? matrix(l->out, l->in) : matrix(l->in, l->out);
    op.kernel = l->pass == WEIGHT_GRADIENT ? DLR_KERNEL_CONV_WEIGHT : DLR_KERNEL_MATMUL;
    if (l->pass == FORWARD)
        call = (dlr_call){{x, l->kind == LINEAR ? dlr_matrix_transpose(ctx, weight) : weight, bias}, {y}};
    else if (l->pass == INPUT_GRADIENT)
        call = (dlr_call){{y, weight}, {x}};
    else
        call = (dlr_call){{x, y}, {weight, bias}, {1, 1, 0, 0, 1, 1, 1}};
}

/* A transposed layer is the plain one from its result to its input, with the first two passes exchanged. */
static void set_up_convolution(const layer *l, dlr_tensor *bias) {
    dlr_tensor *input = images(l->batch, l->in, l->size), *output = images(l->batch, l->out, l->out_size);
    bool plain = l->kind == CONV;
    dlr_tensor *weight =
        dense((int64_t[]){plain ? l->out : l->in, (plain ? l->in : l->out) / l->groups, l->window, l->window}, 4);
    op.kernel = (l->pass == FORWARD) == plain ? DLR_KERNEL_CONV : DLR_KERNEL_CONV_DATA;
    if (l->pass == FORWARD) {
        call = (dlr_call){{input, weight, bias}, {output}};
    } else if (l->pass == INPUT_GRADIENT) {
        call = (dlr_call){{output, weight}, {input}};
    } else {
        op.kernel = DLR_KERNEL_CONV_WEIGHT;
        call = plain ? (dlr_call){{input, output}, {weight, bias}} : (dlr_call){{output, input}, {weight}};
    }
    int64_t attr[DLR_CONV_ATTRS] = {l->stride, l->stride, l->padding, l->padding, 1, 1, l->groups};
    memcpy(call.attr, attr, sizeof attr);
}

static void set_up_lstm(const layer *l, dlr_tensor *bias) {
    lstm.x = dense((int64_t[]){l->size, l->batch, l->in}, 3);
    lstm.gradient = dense((int64_t[]){l->size, l->batch, l->out}, 3);
    lstm.weights[0] = matrix(4 * l->out, l->in);
    lstm.weights[1] = matrix(4 * l->out, l->out);
    lstm.weights[2] = bias;
    for (int i = 0; i < LSTM_WEIGHTS; i++)
        if (lstm.weights[i]) dlr_set_requires_grad(ctx, lstm.weights[i], true);
}

static void run_lstm(void) {
    dlr_step_begin(ctx);
    check();
    for (int i = 0; i < LSTM_WEIGHTS; i++)
        if (lstm.weights[i]) dlr_set_grad(ctx, lstm.weights[i], NULL);
    dlr_tensor *y = dlr_lstm(ctx, lstm.x, NULL, NULL, NULL, lstm.weights, LSTM_WEIGHTS, NULL, NULL);
    dlr_backward(ctx, y, lstm.gradient, false);
    dlr_step_end(ctx);
}

void contestant_start(void) {
    ctx = dlr_context_new(NULL);
    if (!ctx) give_up("dlrun", "out of memory");
    dlr_scope_begin(ctx);
    check();
    printf("dlrun %s (%s)\n", dlr_version(), dlr_isa(ctx));
}

void contestant_set_up(const char *kind, const int64_t *numbers) {
    layer l = layer_of(kind, numbers);
    dlr_scope_end(ctx);
    dlr_scope_begin(ctx);
    lstm.x = NULL;
    dlr_tensor *bias = l.bias ? dense((int64_t[]){l.kind == LSTM ? 4 * l.out : l.out}, 1) : NULL;
    if (l.kind == LSTM)
        set_up_lstm(&l, bias);
    else if (l.kind == LINEAR || l.kind == MATMUL)
        set_up_product(&l, bias);
    else
        set_up_convolution(&l, bias);
    check();
}

void contestant_run(void) {
    if (lstm.x)
        run_lstm();
    else
        dlr_apply(ctx, &op, &call);
    check();
}
