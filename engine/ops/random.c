/* Random fills, and the samplers composed from them. */
#include "ops/arranging.h"
#include <float.h>
#include <inttypes.h>
#include <math.h>

static const dlr_op random_op = {.name = "random", .kernel = DLR_KERNEL_RANDOM, .random = true};

static dlr_tensor *fill(dlr_context *ctx, const char *name, dlr_tensor *x, dlr_distribution distribution, double first,
                        double second) {
    if (!DLR_GIVEN(ctx, name, x) || !dlr_check_writable(ctx, name, x)) return NULL;
    bool tracked = dlr_is_tracked(ctx, x);
    dlr_call call = {
        .out = {tracked ? dlr_new_like(ctx, x, x->dtype) : x}, .attr = {distribution}, .num = {first, second}};
    dlr_tensor *y = dlr_apply(ctx, &random_op, &call);
    return tracked ? dlr_copy_(ctx, x, y) : y;
}

dlr_tensor *dlr_uniform_(dlr_context *ctx, dlr_tensor *x, double low, double high) {
    if (!DLR_GIVEN(ctx, "uniform_", x) || !dlr_check_float(ctx, "uniform_", "input", x)) return NULL;
    double most = x->dtype == DLR_FLOAT64 ? DBL_MAX : x->dtype == DLR_FLOAT16 ? 65504 : FLT_MAX;
    if (!(low <= high && low >= -most && high <= most && high - low <= most))
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "uniform_: [%g, %g) is not a range that %s can hold", low, high,
                        dlr_dtype_name(x->dtype));
    return fill(ctx, "uniform_", x, DLR_UNIFORM, low, high);
}

dlr_tensor *dlr_normal_(dlr_context *ctx, dlr_tensor *x, double mean, double std) {
    if (!DLR_GIVEN(ctx, "normal_", x) || !dlr_check_float(ctx, "normal_", "input", x)) return NULL;
    if (!(std >= 0)) return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "normal_: std must be at least 0, but is %g", std);
    return fill(ctx, "normal_", x, DLR_NORMAL, mean, std);
}

dlr_tensor *dlr_scaled_bernoulli_(dlr_context *ctx, dlr_tensor *x, double p, double value) {
    if (!(p >= 0 && p <= 1)) return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "bernoulli_: p must be in [0, 1], but is %g", p);
    return fill(ctx, "bernoulli_", x, DLR_BERNOULLI, p, value);
}

dlr_tensor *dlr_bernoulli_(dlr_context *ctx, dlr_tensor *x, double p) { return dlr_scaled_bernoulli_(ctx, x, p, 1); }

dlr_tensor *dlr_random_(dlr_context *ctx, dlr_tensor *x, int64_t low, int64_t high) {
    if (!DLR_GIVEN(ctx, "randint", x)) return NULL;
    if (low >= high)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT,
                        "randint: low must be below high, but they are %" PRId64 " and %" PRId64, low, high);
    double least, greatest;
    dlr_whole_range(x->dtype, &least, &greatest);
    int64_t end = dlr_min64((int64_t)greatest + 1, INT64_C(1) << 53);
    if (low < (int64_t)least || high > end)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT,
                        "randint: [%" PRId64 ", %" PRId64 ") must lie within [%.0f, %" PRId64 ") for %s", low, high,
                        least, end, dlr_dtype_name(x->dtype));
    return fill(ctx, "randint", x, DLR_INTEGER, (double)low, (double)high);
}

/* float64 in [0, 1). */
static dlr_tensor *unit_draws(dlr_context *ctx, const char *name, const int64_t *shape, int ndim) {
    return fill(ctx, name, dlr_new(ctx, name, DLR_FLOAT64, shape, ndim), DLR_UNIFORM, 0, 1);
}

/* Gives the draw of a failed call back, since the caller may repeat a call that ran out of memory. */
typedef struct generator {
    uint64_t seed, draws;
} generator;

static generator remember(const dlr_context *ctx) {
    generator state;
    dlr_get_random_state(ctx, &state.seed, &state.draws);
    return state;
}

static dlr_tensor *restore_if_failed(dlr_context *ctx, generator state, dlr_tensor *y) {
    if (!y) dlr_set_random_state(ctx, state.seed, state.draws);
    return y;
}

dlr_tensor *dlr_randperm(dlr_context *ctx, int64_t count) {
    if (!dlr_on_default_device(ctx)) return NULL;
    generator state = remember(ctx);
    return restore_if_failed(ctx, state, dlr_argsort(ctx, unit_draws(ctx, "randperm", &count, 1), 0, false));
}

static bool check_values(dlr_context *ctx, const char *name, const char *role, dlr_tensor *x, double most,
                         const char *rule) {
    if (dlr_failed(ctx) || dlr_numel(x) == 0) return !dlr_failed(ctx);
    double low = dlr_item(ctx, dlr_amin(ctx, x, NULL, 0, false)),
           high = dlr_item(ctx, dlr_amax(ctx, x, NULL, 0, false));
    if (!(low >= 0 && high <= most))
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: %s must be %s, but one is %g", name, role, rule, low >= 0 ? high : low);
    return !dlr_failed(ctx);
}

dlr_tensor *dlr_normal(dlr_context *ctx, dlr_tensor *mean, dlr_tensor *std) {
    const char *name = "normal";
    dlr_tensor *parameters[] = {mean, std};
    int64_t shape[DLR_MAX_DIMS];
    int ndim;
    if (!DLR_GIVEN(ctx, name, mean, std) || !dlr_broadcast_shape(ctx, name, parameters, 2, shape, &ndim)) return NULL;
    dlr_dtype dtype = dlr_result_type(parameters, 2);
    bool tracking = dlr_set_grad_enabled(ctx, false);
    generator state = remember(ctx);
    check_values(ctx, name, "std", std, INFINITY, "at least 0");
    dlr_tensor *y = dlr_new(ctx, name, dlr_is_float(dtype) ? dtype : DLR_FLOAT32, shape, ndim);
    y = dlr_add_(ctx, dlr_mul_(ctx, dlr_normal_(ctx, y, 0, 1), std), mean);
    dlr_set_grad_enabled(ctx, tracking);
    return restore_if_failed(ctx, state, y);
}

dlr_tensor *dlr_bernoulli(dlr_context *ctx, dlr_tensor *probabilities) {
    const char *name = "bernoulli";
    dlr_tensor *p = DLR_GIVEN(ctx, name, probabilities) ? dlr_detach(ctx, probabilities) : NULL;
    if (!p || !dlr_check_float(ctx, name, "probabilities", p) ||
        !check_values(ctx, name, "probabilities", p, 1, "in [0, 1]"))
        return NULL;
    generator state = remember(ctx);
    dlr_tensor *below = dlr_lt(ctx, unit_draws(ctx, name, p->shape, p->ndim), p);
    return restore_if_failed(ctx, state, dlr_cast(ctx, below, p->dtype));
}

/* Finds, by bisection, how many of the running sums each draw reaches. */
static dlr_tensor *sample_with_replacement(dlr_context *ctx, dlr_tensor *weights, const int64_t *shape, int ndim) {
    int64_t size = weights->shape[ndim - 1], stride = 1;
    dlr_tensor *sums = dlr_cumsum(ctx, weights, -1), *draws = unit_draws(ctx, "multinomial", shape, ndim);
    sums = dlr_div(ctx, sums, dlr_narrow(ctx, sums, -1, size - 1, 1)); /* ends in 1, which no draw reaches */
    dlr_tensor *count = dlr_new_full(ctx, DLR_INT64, shape, ndim, 0);
    while (stride <= size / 2) stride *= 2;
    for (; stride > 0; stride /= 2) {
        dlr_tensor *probe = dlr_add(ctx, count, dlr_number(ctx, (double)(stride - 1)));
        probe = dlr_minimum(ctx, probe, dlr_number(ctx, (double)(size - 1)));
        dlr_tensor *reached = dlr_le(ctx, dlr_gather(ctx, sums, -1, probe), draws);
        count = dlr_where(ctx, reached, dlr_add(ctx, count, dlr_number(ctx, (double)stride)), count);
    }
    return count;
}

/* Each category waits an exponential time at the rate of its weight, and the first to arrive are drawn. */
static dlr_tensor *sample_without_replacement(dlr_context *ctx, dlr_tensor *weights, int64_t count) {
    dlr_tensor *draws = unit_draws(ctx, "multinomial", weights->shape, weights->ndim);
    dlr_tensor *waits = dlr_neg(ctx, dlr_log1p(ctx, dlr_neg(ctx, draws)));
    dlr_tensor *arrivals = dlr_sub(ctx, dlr_log(ctx, waits), dlr_log(ctx, weights));
    return dlr_find_ranks(ctx, "multinomial", arrivals, weights->ndim - 1, false, 0, count);
}

dlr_tensor *dlr_multinomial(dlr_context *ctx, dlr_tensor *weights, int64_t count, bool replacement) {
    const char *name = "multinomial";
    const int64_t last = -1;
    if (!DLR_GIVEN(ctx, name, weights)) return NULL;
    if (weights->ndim < 1 || weights->ndim > 2 || dlr_numel(weights) == 0)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected weights [categories] or [rows, categories], but got %s",
                        name, dlr_shape_text(weights).text);
    if (count < 1)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: num_samples must be at least 1, but is %" PRId64, name, count);
    dlr_tensor *w = dlr_detach(ctx, weights);
    if (!w || !dlr_check_float(ctx, name, "weights", w) ||
        !check_values(ctx, name, "weights", w, DBL_MAX, "finite and not negative"))
        return NULL;
    dlr_tensor *possible = dlr_sum(ctx, dlr_gt(ctx, w, dlr_number(ctx, 0)), &last, 1, false);
    double fewest = dlr_item(ctx, dlr_amin(ctx, possible, NULL, 0, false));
    if (!(fewest >= (replacement ? 1 : (double)count)))
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT,
                        "%s: cannot draw %" PRId64 " %s replacement from %.0f positive weights", name, count,
                        replacement ? "with" : "without", fewest);
    w = dlr_cast(ctx, w, DLR_FLOAT64);
    if (replacement) w = dlr_div(ctx, w, dlr_amax(ctx, w, &last, 1, true)); /* so that their sum is finite */
    if (!w) return NULL;
    int64_t shape[2] = {w->shape[0]};
    shape[w->ndim - 1] = count;
    generator state = remember(ctx);
    return restore_if_failed(ctx, state,
                             replacement ? sample_with_replacement(ctx, w, shape, w->ndim)
                                         : sample_without_replacement(ctx, w, count));
}
