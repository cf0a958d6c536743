/* What plans keep of weights: the bits on every path, writes that the engine does not make, and memory pressure. */
#include "../support/trials.h"
#include "action.h"

typedef struct network {
    dlr_tensor *x, *weight, *recurrent[4], *statistics;
} network;

static size_t kept_bytes(dlr_context *ctx) {
    dlr_stats stats = {sizeof stats};
    dlr_get_stats(ctx, &stats);
    return stats.bytes_constant;
}

/* A GRU if it has those weights, or else a product; with statistics, a batch norm follows. */
static dlr_tensor *forward(dlr_context *ctx, const network *n) {
    if (n->recurrent[0]) return dlr_gru(ctx, n->x, NULL, NULL, n->recurrent, 4, NULL, NULL);
    dlr_conv_options padded = {sizeof padded, .padding = {1, 1}};
    dlr_tensor *y =
        dlr_ndim(n->x) == 2 ? dlr_linear(ctx, n->x, n->weight, NULL) : dlr_conv2d(ctx, n->x, n->weight, NULL, &padded);
    dlr_tensor *s = n->statistics;
    return s ? dlr_batch_norm(ctx, y, s, dlr_exp(ctx, s), s, s, false, 0.1, 1e-5) : y;
}

static outcome infer(dlr_context *ctx, const network *n, bool planned) {
    (planned ? dlr_step_begin : dlr_scope_begin)(ctx);
    dlr_tensor *y = dlr_keep(ctx, forward(ctx, n));
    if (planned)
        dlr_step_end(ctx);
    else
        dlr_scope_end(ctx);
    if (dlr_error(ctx)) fail_msg("%s", dlr_error(ctx));
    outcome result = {malloc((size_t)dlr_numel(y) * sizeof(float)), (size_t)dlr_numel(y)};
    assert_int_equal(dlr_read(ctx, y, DLR_FLOAT32, result.values, result.count * sizeof(float)), DLR_OK);
    dlr_release(ctx, y);
    return result;
}

/* Three planned runs have the bits of one more, which may be eager. */
static void expect_steady(dlr_context *ctx, const network *n, bool planned, int seed) {
    outcome expected = infer(ctx, n, planned);
    for (int run = 0; run < 3; run++) expect_equal(expected, infer(ctx, n, true), ctx, seed);
    free(expected.values);
}

static network random_network(trial *t) {
    int64_t kind = between(t, 0, 3), batch = size_up_to(t, 3), inputs = size_up_to(t, 40), outputs = size_up_to(t, 70);
    network n = {0};
    if (kind == 0) {
        int64_t units = one_in(t, 3) ? 150 : outputs; /* enough for threads to share the columns */
        n.x = random_tensor(t, (int64_t[]){3, batch, inputs}, 3);
        for (int k = 0; k < 4; k++)
            n.recurrent[k] = random_tensor(t, (int64_t[]){3 * units, k ? units : inputs}, k < 2 ? 2 : 1);
        return n;
    }
    int ndim = kind == 1 ? 2 : 4;
    int64_t side = between(t, 2, 12), taps = one_in(t, 4) ? 2 : 3;
    n.x = random_tensor(t, (int64_t[]){kind == 1 ? size_up_to(t, 30) : batch, inputs, side, side}, ndim);
    n.weight = random_tensor(t, (int64_t[]){outputs, inputs, taps, taps}, ndim);
    if (one_in(t, 2)) n.statistics = random_tensor(t, &outputs, 1);
    return n;
}

static void change_no_bit_on_any_path(void **state) {
    (void)state;
    static const char *const paths[] = {"portable", "avx2", "avx512"};
    for (size_t p = 0; p < sizeof paths / sizeof *paths; p++) {
        if (!dlr_isa_available(paths[p])) continue;
        dlr_context *ctx = new_context(paths[p]);
        int keeping = 0;
        for (int seed = 1; seed <= 30; seed++) {
            dlr_set_threads(ctx, 1 + seed / 11);
            dlr_scope_begin(ctx);
            network n = random_network(&(trial){ctx, (uint64_t)seed * 0x9e3779b97f4a7c15u});
            expect_steady(ctx, &n, n.statistics != NULL, seed);
            keeping += kept_bytes(ctx) > 0;
            dlr_scope_end(ctx);
            assert_int_equal(kept_bytes(ctx), 0);
        }
        assert_true(keeping >= 20);
        dlr_context_free(ctx);
    }
}

static network steady_convolution(dlr_context *ctx) {
    network n = {dlr_full(ctx, DLR_FLOAT32, (int64_t[]){1, 8, 4, 4}, 4, 1),
                 dlr_full(ctx, DLR_FLOAT32, (int64_t[]){16, 8, 2, 2}, 4, 1)};
    expect_steady(ctx, &n, false, 0);
    assert_true(kept_bytes(ctx) > 0);
    return n;
}

static void never_trust_an_address_that_was_given_out(void **state) {
    (void)state;
    dlr_context *ctx = new_context(NULL);
    network n = steady_convolution(ctx);
    float *values = dlr_data(ctx, dlr_select(ctx, n.weight, 0, 1));
    for (int round = 0; round < 3; round++) {
        values[round] = 5;
        expect_steady(ctx, &n, false, round);
        assert_int_equal(kept_bytes(ctx), 0);
    }
    dlr_context_free(ctx);
}

static dlr_status add_one(void *owner, const dlr_instr *instr, const dlr_place *place, char *message) {
    (void)owner;
    (void)place;
    *message = 0;
    *(float *)instr->out[0]->data += 1;
    return DLR_OK;
}

/* Collectives write in these two ways. */
static void follow_the_writes_of_actions(void **state) {
    (void)state;
    static const dlr_action action = {"add_one", add_one};
    dlr_context *ctx = new_context(NULL);
    network n = steady_convolution(ctx);
    assert_true(dlr_act(ctx, &action, NULL, &(dlr_call){.out = {n.weight}}));
    expect_steady(ctx, &n, false, 1);
    *(float *)dlr_act_directly(ctx, n.weight) += 1;
    expect_steady(ctx, &n, false, 2);
    assert_true(kept_bytes(ctx) > 0);
    dlr_context_free(ctx);
}

static void make_way_for_tensors(void **state) {
    (void)state;
    enum { LIMIT = 1 << 20 };
    dlr_context *ctx = dlr_context_new(&(dlr_context_options){sizeof(dlr_context_options), .memory_limit = LIMIT});
    network n = steady_convolution(ctx);
    dlr_stats stats = {sizeof stats};
    dlr_get_stats(ctx, &stats);
    dlr_scope_begin(ctx);
    assert_non_null(dlr_empty(ctx, DLR_UINT8, (int64_t[]){LIMIT - (int64_t)stats.bytes_in_use + 1}, 1));
    assert_int_equal(kept_bytes(ctx), 0);
    dlr_scope_end(ctx);
    expect_steady(ctx, &n, false, 1);
    assert_true(kept_bytes(ctx) > 0);
    dlr_empty_cache(ctx);
    assert_int_equal(kept_bytes(ctx), 0);

    n.weight = dlr_full(ctx, DLR_FLOAT32, (int64_t[]){1100, 8, 2, 2}, 4, 1); /* over an eighth of the limit */
    expect_steady(ctx, &n, false, 2);
    assert_int_equal(kept_bytes(ctx), 0);
    dlr_context_free(ctx);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(change_no_bit_on_any_path), cmocka_unit_test(never_trust_an_address_that_was_given_out),
        cmocka_unit_test(follow_the_writes_of_actions), cmocka_unit_test(make_way_for_tensors)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
