/* Seeded random programs of element-wise ops on a few tensors, with views, casts and writes in place. */
#ifndef DLR_SPEC_CHAIN_TRIALS_H
#define DLR_SPEC_CHAIN_TRIALS_H

#include "binding.h"
#include "kernels/functions.h"
#include "support/trials.h"

enum { GIVEN = 4, VARIABLES = 8 };

typedef struct program {
    int64_t least_side, most_side; /* tensors are [side, 1 or 3, side] */
    int most_ops;
    int round; /* changes numbers and offsets, and nothing that a plan depends on */
    trial t;
    int64_t shape[3];
    dlr_tensor *variables[VARIABLES];
    int latest;
} program;

static inline dlr_tensor *some_variable(program *p) {
    return p->variables[one_in(&p->t, 2) ? p->latest : between(&p->t, 0, VARIABLES - 1)];
}

static inline dlr_tensor *some_rows(program *p, dlr_tensor *x, int64_t dim, int64_t length) {
    return dlr_narrow(p->t.ctx, x, dim, (between(&p->t, 0, 9) + p->round) % (p->shape[dim] - length + 1), length);
}

static inline dlr_tensor *some_operand(program *p) {
    dlr_tensor *x = some_variable(p);
    switch (between(&p->t, 0, 11)) {
    case 0:
    case 1:
    case 2: return dlr_number(p->t.ctx, (double)(between(&p->t, 3, 9) + p->round) + 0.25);
    case 3: return some_rows(p, x, between(&p->t, 0, 2), 1);
    case 4: return dlr_transpose(p->t.ctx, x, 0, 2);
    default: return x;
    }
}

/* Mostly those that keep values finite, and none that can fail. */
static inline int some_function(program *p) {
    static const int tame[] = {DLR_FUNCTION_ADD,  DLR_FUNCTION_SUB,  DLR_FUNCTION_MUL,       DLR_FUNCTION_TANH,
                               DLR_FUNCTION_RELU, DLR_FUNCTION_LERP, DLR_FUNCTION_RELU_GRAD, DLR_FUNCTION_ADD_SCALED};
    int any = (int)between(&p->t, 0, DLR_FUNCTION_COUNT - 1);
    return one_in(&p->t, 3) && !dlr_function_divides((dlr_function)any) ? any : tame[between(&p->t, 0, 7)];
}

/* Returns a new variable, or NULL. */
static inline dlr_tensor *some_op(program *p) {
    dlr_context *ctx = p->t.ctx;
    dlr_tensor *a = some_variable(p), *b = some_operand(p), *c = some_operand(p);
    int function = some_function(p);
    switch (between(&p->t, 0, 19)) {
    case 0: return dlr_cast(ctx, a, (dlr_dtype)between(&p->t, 0, DLR_DTYPE_COUNT - 1));
    case 1: return dlr_cast(ctx, dlr_clone(ctx, a), DLR_FLOAT32);
    case 2: return dlr_add(ctx, a, dlr_amax(ctx, some_variable(p), (int64_t[]){1}, 1, true));
    case 3: return dlr_where(ctx, dlr_gt(ctx, a, b), a, c);
    case 4: return dlr_transpose(ctx, a, 0, 2);
    case 5: dlr_copy_(ctx, one_in(&p->t, 2) ? a : dlr_transpose(ctx, a, 0, 2), b); return NULL;
    case 6: { /* with the dimension of size 1 elsewhere, or none */
        dlr_tensor *thin = dlr_unsqueeze(ctx, a, 0);
        return dlr_select(ctx, dlr_pointwise(ctx, function, thin, b, c), 0, 0);
    }
    case 7: { /* halves, which may or may not be the same */
        dlr_tensor *half = some_rows(p, a, 0, (p->shape[0] + 1) / 2);
        dlr_tensor *twice = dlr_mul(ctx, half, dlr_number(ctx, 2));
        dlr_sub_(ctx, some_rows(p, some_variable(p), 0, (p->shape[0] + 1) / 2), twice);
        dlr_add_(ctx, some_rows(p, some_variable(p), 0, (p->shape[0] + 1) / 2), twice);
        return NULL;
    }
    case 8:
    case 9:
    case 10: dlr_pointwise_(ctx, function, a, b, c); return NULL;
    default: return dlr_pointwise(ctx, function, a, b, c);
    }
}

static inline uint64_t kernels_run(dlr_context *ctx) {
    dlr_stats stats = {.size = sizeof stats};
    dlr_get_stats(ctx, &stats);
    return stats.kernels_run;
}

enum { PROGRAM_RESULTS = GIVEN + 3 };

/* Sets `results` to the given tensors and three of the variables, as they end. Returns how many kernels ran. */
static inline uint64_t run_program(dlr_context *ctx, program p, int seed, bool planned, dlr_tensor **results) {
    p.t = (trial){.ctx = ctx, .state = (uint64_t)seed * 0x9e3779b97f4a7c15u};
    p.shape[0] = p.shape[2] = between(&p.t, p.least_side, p.most_side);
    p.shape[1] = one_in(&p.t, 2) ? 1 : 3;
    for (int i = 0; i < GIVEN; i++) {
        results[i] = random_tensor(&p.t, p.shape, 3);
        if (seed % 3) results[i] = dlr_clone(ctx, dlr_contiguous(ctx, results[i]));
    }
    for (int i = 0; i < VARIABLES; i++) p.variables[i] = results[i % GIVEN];
    uint64_t before = kernels_run(ctx);
    assert_int_equal(planned ? dlr_step_begin(ctx) : dlr_scope_begin(ctx), DLR_OK);
    for (int64_t ops = between(&p.t, 2, p.most_ops); ops > 0; ops--) {
        dlr_tensor *y = some_op(&p);
        dlr_clear_error(ctx); /* an op that refuses its types does so in both modes */
        if (y) p.variables[p.latest = (int)between(&p.t, 0, VARIABLES - 1)] = y;
    }
    for (int i = GIVEN; i < PROGRAM_RESULTS; i++)
        results[i] = dlr_keep(ctx, p.variables[(p.latest + i - GIVEN) % VARIABLES]);
    if (planned)
        assert_int_equal(dlr_step_end(ctx), DLR_OK);
    else
        dlr_scope_end(ctx);
    return kernels_run(ctx) - before;
}

/* To the bit, but for that of NaN. */
static inline void expect_same_values(dlr_context *ctx, dlr_tensor *expected, dlr_tensor *actual, int seed) {
    size_t count = (size_t)dlr_numel(expected);
    double *values = malloc(2 * count * sizeof *values);
    assert_non_null(values);
    assert_int_equal(dlr_read(ctx, expected, DLR_FLOAT64, values, count * sizeof *values), DLR_OK);
    assert_int_equal(dlr_read(ctx, actual, DLR_FLOAT64, values + count, count * sizeof *values), DLR_OK);
    for (size_t i = 0; i < count; i++) {
        double a = values[i], b = values[count + i];
        if (isnan(a) ? !isnan(b) : a != b || signbit(a) != signbit(b))
            fail_msg("seed %d on %s: value %zu of %zu is %.17g, not %.17g", seed, dlr_isa(ctx), i, count, b, a);
    }
    free(values);
}

/* Runs a program eagerly and as a step, and adds the kernels of each to `kernels`. */
static inline void expect_step_as_eager(dlr_context *ctx, program p, int seed, uint64_t kernels[2]) {
    dlr_tensor *results[2][PROGRAM_RESULTS];
    assert_int_equal(dlr_scope_begin(ctx), DLR_OK);
    for (int planned = 0; planned < 2; planned++)
        kernels[planned] += run_program(ctx, p, seed, planned, results[planned]);
    for (int i = 0; i < PROGRAM_RESULTS; i++) expect_same_values(ctx, results[0][i], results[1][i], seed);
    for (int i = GIVEN; i < PROGRAM_RESULTS; i++) {
        dlr_release(ctx, results[0][i]);
        dlr_release(ctx, results[1][i]);
    }
    dlr_scope_end(ctx);
}

#endif
