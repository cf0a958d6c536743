/* Prints the speed of the matrix products and convolutions, layer by layer: bench_kernels [GROUP...]
 *
 * $DLR_THREADS and $DLR_ISA apply. It issues the kernels that the ops and their gradients would, one at a time, so it
 * is linked with the engine's objects. Each figure is the best of many runs, and counts no products with padding. */
#include "ops/products.h"
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#define SECONDS_PER_FIGURE 0.1
enum { LEAST_RUNS = 5 };

typedef enum layer_kind { CONV, TRANSPOSED, LINEAR, MATMUL } layer_kind;

/* Images and windows are square. A stride, groups or times of 0 means 1. */
typedef struct layer {
    const char *group;
    layer_kind kind;
    int batch, in, out, size, window, padding, stride, groups;
    bool bias, first; /* the first layer's input needs no gradient */
    int times;        /* how often the model has it */
} layer;

static const layer layers[] = {
    {"okamura", CONV, 128, 2, 100, 10, 5, .bias = true, .first = true},
    {"okamura", CONV, 128, 100, 2, 6, 1, .bias = true},
    {"okamura", LINEAR, 128, 72, 1024, .bias = true},
    {"okamura", LINEAR, 128, 1024, 36, .bias = true},
    {"cloudunet", CONV, 128, 2, 64, 10, 3, 1, .first = true},
    {"cloudunet", CONV, 128, 64, 64, 10, 3, 1, .times = 2},
    {"cloudunet", CONV, 128, 64, 128, 5, 3, 1},
    {"cloudunet", CONV, 128, 128, 128, 5, 3, 1, .times = 2},
    {"cloudunet", CONV, 128, 128, 256, 2, 3, 1},
    {"cloudunet", CONV, 128, 256, 256, 2, 3, 1},
    {"cloudunet", TRANSPOSED, 128, 256, 128, 2, 2, .stride = 2},
    {"cloudunet", CONV, 128, 256, 128, 5, 3, 1},
    {"cloudunet", TRANSPOSED, 128, 128, 64, 5, 2, .stride = 2},
    {"cloudunet", CONV, 128, 128, 64, 10, 3, 1},
    {"cloudunet", CONV, 128, 64, 1, 10, 1, .bias = true},
    {"thin", CONV, 128, 64, 1, 10, 3, 1},
    {"thin", CONV, 128, 3, 16, 32, 3, 1},
    {"thin", CONV, 128, 1, 6, 28, 5, 2},
    {"thin", CONV, 64, 16, 32, 32, 3, 1, .stride = 2},
    {"thin", CONV, 32, 50, 70, 9, 3, 1},
    {"thin", CONV, 32, 128, 128, 16, 3, 1, .groups = 16},
    {"thin", CONV, 32, 96, 96, 16, 3, 1, .groups = 96},
    {"thin", CONV, 1, 32, 32, 144, 3, 1},
    {"dense", LINEAR, 1, 1024, 1024, .bias = true},
    {"dense", LINEAR, 16, 1024, 1024, .bias = true},
    {"dense", LINEAR, 128, 6400, 1600, .bias = true},
    {"dense", MATMUL, 256, 256, 256},
    {"dense", MATMUL, 1024, 1024, 1024},
};
static const layer *const layers_end = layers + sizeof layers / sizeof *layers;

/* A layer's three kernels: forward, the input's gradient and the weight's. */
typedef struct passes {
    dlr_kernel kernels[3];
    dlr_call calls[3];
    double flops; /* of each */
} passes;

static dlr_tensor *filled(dlr_context *ctx, dlr_tensor *x) { return dlr_fill_(ctx, x, 0.5); }

static dlr_tensor *dense(dlr_context *ctx, const int64_t *shape, int ndim) {
    return filled(ctx, dlr_empty(ctx, DLR_FLOAT32, shape, ndim));
}

static dlr_tensor *images(dlr_context *ctx, int64_t batch, int64_t channels, int64_t size) {
    return filled(ctx, dlr_new_channels_last(ctx, "bench", DLR_FLOAT32, (int64_t[]){batch, channels, size, size}, 4));
}

static dlr_tensor *another(dlr_context *ctx, const dlr_tensor *x) { return x ? dlr_new_like(ctx, x, x->dtype) : NULL; }

static passes matrix_passes(dlr_context *ctx, const layer *l, dlr_tensor *bias) {
    dlr_tensor *x = dense(ctx, (int64_t[]){l->batch, l->in}, 2), *y = dense(ctx, (int64_t[]){l->batch, l->out}, 2);
    dlr_tensor *weight = dense(ctx, l->kind == LINEAR ? (int64_t[]){l->out, l->in} : (int64_t[]){l->in, l->out}, 2);
    dlr_tensor *turned = dlr_matrix_transpose(ctx, weight);
    passes all = {{DLR_KERNEL_MATMUL, DLR_KERNEL_MATMUL, DLR_KERNEL_MATMUL},
                  {{{x, l->kind == LINEAR ? turned : weight, bias}, {another(ctx, y)}},
                   {{y, l->kind == LINEAR ? weight : turned}, {another(ctx, x)}},
                   {{dlr_matrix_transpose(ctx, x), y}, {another(ctx, weight)}}},
                  2.0 * l->batch * l->in * l->out};
    if (l->kind == LINEAR) {
        all.kernels[2] = DLR_KERNEL_CONV_WEIGHT;
        all.calls[2] = (dlr_call){{x, y}, {all.calls[2].out[0], another(ctx, bias)}, {1, 1, 0, 0, 1, 1, 1}};
    }
    return all;
}

/* A transposed layer is the plain one from its result to its input, with the first two passes exchanged. */
static passes image_passes(dlr_context *ctx, const layer *l, dlr_tensor *bias) {
    bool transposed = l->kind == TRANSPOSED;
    int64_t stride = dlr_max64(l->stride, 1), groups = dlr_max64(l->groups, 1);
    int64_t in = transposed ? l->out : l->in, out = transposed ? l->in : l->out;
    int64_t size = transposed ? (l->size - 1) * stride + l->window : l->size, positions = 0, joined = 0;
    for (int64_t start = -l->padding; start + l->window <= size + l->padding; start += stride, positions++)
        joined += dlr_min64(start + l->window, size) - dlr_max64(start, 0);
    dlr_tensor *x = images(ctx, l->batch, in, size), *y = images(ctx, l->batch, out, positions);
    dlr_tensor *weight = dense(ctx, (int64_t[]){out, in / groups, l->window, l->window}, 4);

    int64_t products = l->batch * out * (in / groups) * joined * joined;
    passes all = {.flops = 2 * (double)products};
    all.kernels[transposed] = DLR_KERNEL_CONV;
    all.calls[transposed] = (dlr_call){{x, weight, bias}, {another(ctx, y)}};
    all.kernels[!transposed] = DLR_KERNEL_CONV_DATA;
    all.calls[!transposed] = (dlr_call){{y, weight}, {another(ctx, x)}};
    all.kernels[2] = DLR_KERNEL_CONV_WEIGHT;
    all.calls[2] = (dlr_call){{x, y}, {another(ctx, weight), another(ctx, bias)}};
    int64_t attr[DLR_CONV_ATTRS] = {stride, stride, l->padding, l->padding, 1, 1, groups};
    for (int i = 0; i < 3; i++) memcpy(all.calls[i].attr, attr, sizeof attr);
    return all;
}

/* One thread is timed by its own clock, which other programs disturb less. */
static double now(const dlr_context *ctx) {
    struct timespec time;
    clock_gettime(dlr_threads(ctx) == 1 ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static double best_time(dlr_context *ctx, dlr_kernel kernel, const dlr_call *call) {
    dlr_op op = {.name = "bench", .kernel = kernel};
    double best = INFINITY, deadline = now(ctx) + SECONDS_PER_FIGURE;
    for (int runs = 0; runs < LEAST_RUNS || now(ctx) < deadline; runs++) {
        double start = now(ctx);
        dlr_apply(ctx, &op, call);
        best = fmin(best, now(ctx) - start);
    }
    return best;
}

static void print_name(const layer *l) {
    static const char *const kinds[] = {"conv", "convT", "linear", "matmul"};
    printf("| %s %d→%d", kinds[l->kind], l->in, l->out);
    if (l->window) printf(" %d×%d", l->window, l->window);
    if (l->stride) printf(", stride %d,", l->stride);
    if (l->groups) printf(", %d groups,", l->groups);
    printf(" on %d", l->batch);
    if (l->size) printf("×%d×%d", l->size, l->size);
    if (l->times) printf(", %d times", l->times);
}

/* Prints a row, and returns its seconds in a training step. */
static double run_layer(dlr_context *ctx, const layer *l) {
    if (dlr_scope_begin(ctx) != DLR_OK) return 0;
    dlr_tensor *bias = l->bias ? dense(ctx, (int64_t[]){l->out}, 1) : NULL;
    passes all = l->window ? image_passes(ctx, l, bias) : matrix_passes(ctx, l, bias);
    double total = 0;
    print_name(l);
    for (int i = 0; i < 3 && !dlr_failed(ctx); i++) {
        if (i == 1 && l->first) {
            printf(" | |");
            continue;
        }
        double seconds = best_time(ctx, all.kernels[i], &all.calls[i]);
        printf(" | %.3f | %.0f", 1e3 * seconds, 1e-9 * all.flops / seconds);
        total += seconds;
    }
    printf(" |\n");
    dlr_scope_end(ctx);
    return total * (double)dlr_max64(l->times, 1);
}

static void run_group(dlr_context *ctx, const char *group) {
    double total = 0;
    for (const layer *l = layers; l < layers_end && !dlr_failed(ctx); l++)
        if (strcmp(l->group, group) == 0) total += run_layer(ctx, l);
    if (total > 0)
        printf("| **%s: %.2f ms in all** | | | | | | |\n", group, 1e3 * total);
    else
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "no group %s; there are okamura, cloudunet, thin and dense", group);
}

int main(int count, char **arguments) {
    dlr_context *ctx = dlr_context_new(NULL);
    if (!ctx) return 1;
    printf("Path %s, threads %d\n\n", dlr_isa(ctx), dlr_threads(ctx));
    printf("| Layer | Forward ms | GFLOP/s | Input gradient ms | GFLOP/s | Weight gradient ms | GFLOP/s |\n");
    printf("| --- | ---: | ---: | ---: | ---: | ---: | ---: |\n");
    for (int i = 1; i < count; i++) run_group(ctx, arguments[i]);
    for (const layer *l = layers; count == 1 && l < layers_end; l++)
        if (l == layers || strcmp(l->group, l[-1].group) != 0) run_group(ctx, l->group);
    bool failed = dlr_failed(ctx);
    if (failed) fprintf(stderr, "bench_kernels: %s\n", dlr_error(ctx));
    dlr_context_free(ctx);
    return failed;
}
