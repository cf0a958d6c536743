/* Pooling and resizing: every pixel of the result comes from a window of the source; see kernels/windows.h. The kernels
 * take batches of images with their channels last, so a sequence becomes an image of one row. */
#include "kernels/windows.h"
#include "op.h"
#include <math.h>

/* One pooling or resizing on its way. Of its two axes, a sequence uses the second. */
typedef struct pooling {
    const dlr_op *op;
    dlr_tensor *x;
    int rank; /* spatial dimensions */
    int64_t source[2], result[2];
    dlr_call call;
} pooling;

static dlr_tensor *with_adjacent_channels(dlr_context *ctx, dlr_tensor *x) {
    if (dlr_failed(ctx)) return NULL;
    return x->shape[1] == 1 || x->stride[1] == 1 ? x : dlr_channels_last(ctx, x);
}

/* Reads `dy` at the positions of the maxima, where there are any. */
static void maxima_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    dlr_tensor *positions = dlr_flatten(ctx, node->saved.in[1], 2, 3), *zero = dlr_number(ctx, 0);
    dlr_tensor *found = dlr_gather(ctx, dlr_flatten(ctx, dy, 2, 3), 2, dlr_clamp(ctx, positions, zero, NULL));
    dx[0] = dlr_reshape(ctx, dlr_where(ctx, dlr_ge(ctx, positions, zero), found, zero), node->edge[0].shape, 4);
}

/* Resampling and its transpose are each other's gradient. */
static void pooling_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    static const dlr_op max_op = {.name = "pooling's gradient",
                                  .kernel = DLR_KERNEL_MAX_POOL_GRAD,
                                  .saves = DLR_SAVE_IN(1),
                                  .higher_order = true,
                                  .grad = maxima_grad};
    static const dlr_op transpose_op = {.name = "resampling's gradient",
                                        .kernel = DLR_KERNEL_RESAMPLE_GRAD,
                                        .higher_order = true,
                                        .grad = pooling_grad};
    static const dlr_op resample_op = {
        .name = "resampling's gradient", .kernel = DLR_KERNEL_RESAMPLE, .higher_order = true, .grad = pooling_grad};
    const dlr_op *op = node->op->kernel == DLR_KERNEL_MAX_POOL ? &max_op
                       : node->op == &transpose_op             ? &resample_op
                                                               : &transpose_op;
    dlr_call call = node->saved;
    call.in[0] = with_adjacent_channels(ctx, dy);
    call.in[1] = node->saved.out[1];
    call.out[0] = dlr_new_channels_last(ctx, op->name, dy->dtype, node->edge[0].shape, 4);
    call.out[1] = NULL;
    dx[0] = dlr_apply(ctx, op, &call);
}

#define MAX_OP(op_name) \
    { \
        .name = (op_name), .kernel = DLR_KERNEL_MAX_POOL, .saves = DLR_SAVE_OUT(1), .higher_order = true, \
        .grad = pooling_grad \
    }
#define RESAMPLE_OP(op_name) \
    { .name = (op_name), .kernel = DLR_KERNEL_RESAMPLE, .higher_order = true, .grad = pooling_grad }

static bool begin(dlr_context *ctx, pooling *p, const dlr_op *op, dlr_tensor *x, int rank, dlr_window_kind kind) {
    if (!DLR_GIVEN(ctx, op->name, x) || !dlr_check_float(ctx, op->name, "input", x)) return false;
    if (x->ndim != rank + 1 && x->ndim != rank + 2)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected input %s, got %s", op->name,
                        rank == 1 ? "[n, c, length] or [c, length]" : "[n, c, h, w] or [c, h, w]",
                        dlr_shape_text(x).text);
    int64_t height = rank == 2 ? x->shape[x->ndim - 2] : 1, width = x->shape[x->ndim - 1];
    if (height < 1 || width < 1 || height > (DLR_WINDOW_LIMIT - 1) / width)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected 1 to 2^31 - 1 elements in each channel, got input %s",
                        op->name, dlr_shape_text(x).text);
    *p = (pooling){op, x, rank, {height, width}, {1, 1}, {.attr = {kind}, .num = {1, 1, 1}}};
    return true;
}

/* Checks an option with an entry per spatial dimension and copies it to the axes in `to`. NULL leaves those alone. */
static bool take_option(dlr_context *ctx, const pooling *p, const char *role, const int64_t *values, int64_t least,
                        int64_t *to) {
    for (int d = 0; values && d < p->rank; d++) {
        if (values[d] < least || values[d] >= DLR_WINDOW_LIMIT)
            return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected %s from %lld to 2^31 - 1, got %s", p->op->name, role,
                            (long long)least, dlr_sizes_text(values, p->rank).text);
        to[2 - p->rank + d] = values[d];
    }
    return true;
}

static bool take_sizes(dlr_context *ctx, const pooling *p, const char *role, const int64_t *values, int64_t *to) {
    if (!values) return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected %s, got NULL", p->op->name, role);
    return take_option(ctx, p, role, values, 1, to);
}

static dlr_text axes_text(const pooling *p, const int64_t *axes) { return dlr_sizes_text(axes + 2 - p->rank, p->rank); }

/* Sets the attributes and the result's size for a sliding window. */
static bool slide(dlr_context *ctx, pooling *p, const int64_t *kernel_size, const int64_t *stride,
                  const int64_t *padding, const int64_t *dilation, bool ceil_mode) {
    int64_t *size = p->call.attr + DLR_WINDOW_SIZE, *step = p->call.attr + DLR_WINDOW_STRIDE;
    int64_t *pad = p->call.attr + DLR_WINDOW_PADDING, *gap = p->call.attr + DLR_WINDOW_DILATION;
    size[0] = step[0] = gap[0] = gap[1] = 1;
    if (!take_sizes(ctx, p, "kernel_size", kernel_size, size) ||
        !take_option(ctx, p, "stride", stride ? stride : kernel_size, 1, step) ||
        !take_option(ctx, p, "padding", padding, 0, pad) || !take_option(ctx, p, "dilation", dilation, 1, gap))
        return false;
    for (int axis = 0; axis < 2; axis++) {
        if (pad[axis] > size[axis] / 2)
            return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected padding of at most half the kernel_size %s, got %s",
                            p->op->name, axes_text(p, size).text, axes_text(p, pad).text);
        int64_t room = p->source[axis] + 2 * pad[axis] - (gap[axis] * (size[axis] - 1) + 1);
        if (ceil_mode) room += step[axis] - 1;
        if (room < 0)
            return dlr_fail(ctx, DLR_ERROR_ARGUMENT,
                            "%s: input %s is too small for kernel_size %s with padding %s and dilation %s", p->op->name,
                            dlr_shape_text(p->x).text, axes_text(p, size).text, axes_text(p, pad).text,
                            axes_text(p, gap).text);
        int64_t last = room / step[axis];
        if (ceil_mode && last * step[axis] >= p->source[axis] + pad[axis]) last--; /* it would start past the input */
        p->result[axis] = last + 1;
    }
    return true;
}

static dlr_tensor *from_images(dlr_context *ctx, const pooling *p, dlr_tensor *y) {
    if (p->rank == 1) y = dlr_select(ctx, y, 2, 0);
    return p->x->ndim == p->rank + 1 ? dlr_select(ctx, y, 0, 0) : y;
}

static dlr_tensor *finish(dlr_context *ctx, pooling *p, dlr_tensor **indices) {
    const char *name = p->op->name;
    if (p->result[0] > (DLR_WINDOW_LIMIT - 1) / p->result[1])
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT,
                        "%s: expected under 2^31 elements in each channel of the result, got %s", name,
                        axes_text(p, p->result).text);
    dlr_tensor *x = p->x->ndim == p->rank + 1 ? dlr_unsqueeze(ctx, p->x, 0) : p->x;
    x = with_adjacent_channels(ctx, p->rank == 1 ? dlr_unsqueeze(ctx, x, 2) : x);
    if (!x) return NULL;
    int64_t shape[] = {x->shape[0], x->shape[1], p->result[0], p->result[1]};
    p->call.in[0] = x;
    p->call.out[0] = dlr_new_channels_last(ctx, name, x->dtype, shape, 4);
    if (p->op->kernel == DLR_KERNEL_MAX_POOL && (indices || dlr_is_tracked(ctx, x)))
        p->call.out[1] = dlr_new_channels_last(ctx, name, DLR_INT32, shape, 4);
    dlr_tensor *y = from_images(ctx, p, dlr_apply(ctx, p->op, &p->call));
    if (indices) *indices = from_images(ctx, p, dlr_cast(ctx, p->call.out[1], DLR_INT64));
    return dlr_failed(ctx) ? NULL : y;
}

static dlr_tensor *max_pool(dlr_context *ctx, dlr_tensor *x, int rank, const int64_t *kernel_size,
                            const int64_t *stride, const int64_t *padding, const int64_t *dilation, bool ceil_mode,
                            dlr_tensor **indices) {
    static const dlr_op ops[] = {MAX_OP("max_pool1d"), MAX_OP("max_pool2d")};
    pooling p;
    if (indices) *indices = NULL;
    if (!begin(ctx, &p, &ops[rank - 1], x, rank, DLR_WINDOW_SLIDING)) return NULL;
    return slide(ctx, &p, kernel_size, stride, padding, dilation, ceil_mode) ? finish(ctx, &p, indices) : NULL;
}

dlr_tensor *dlr_max_pool1d(dlr_context *ctx, dlr_tensor *x, const int64_t *kernel_size, const int64_t *stride,
                           const int64_t *padding, const int64_t *dilation, bool ceil_mode, dlr_tensor **indices) {
    return max_pool(ctx, x, 1, kernel_size, stride, padding, dilation, ceil_mode, indices);
}

dlr_tensor *dlr_max_pool2d(dlr_context *ctx, dlr_tensor *x, const int64_t *kernel_size, const int64_t *stride,
                           const int64_t *padding, const int64_t *dilation, bool ceil_mode, dlr_tensor **indices) {
    return max_pool(ctx, x, 2, kernel_size, stride, padding, dilation, ceil_mode, indices);
}

static dlr_tensor *avg_pool(dlr_context *ctx, dlr_tensor *x, int rank, const int64_t *kernel_size,
                            const int64_t *stride, const int64_t *padding, bool ceil_mode, bool count_include_pad,
                            int64_t divisor) {
    static const dlr_op ops[] = {RESAMPLE_OP("avg_pool1d"), RESAMPLE_OP("avg_pool2d")};
    dlr_window_kind mean = count_include_pad ? DLR_WINDOW_PADDED_MEAN : DLR_WINDOW_MEAN;
    pooling p;
    if (!begin(ctx, &p, &ops[rank - 1], x, rank, divisor ? DLR_WINDOW_SLIDING : mean)) return NULL;
    if (divisor) p.call.num[2] = 1 / (double)divisor;
    return slide(ctx, &p, kernel_size, stride, padding, NULL, ceil_mode) ? finish(ctx, &p, NULL) : NULL;
}

dlr_tensor *dlr_avg_pool1d(dlr_context *ctx, dlr_tensor *x, const int64_t *kernel_size, const int64_t *stride,
                           const int64_t *padding, bool ceil_mode, bool count_include_pad, int64_t divisor_override) {
    return avg_pool(ctx, x, 1, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override);
}

dlr_tensor *dlr_avg_pool2d(dlr_context *ctx, dlr_tensor *x, const int64_t *kernel_size, const int64_t *stride,
                           const int64_t *padding, bool ceil_mode, bool count_include_pad, int64_t divisor_override) {
    return avg_pool(ctx, x, 2, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override);
}

static dlr_tensor *adaptive_pool(dlr_context *ctx, const dlr_op *op, dlr_tensor *x, int rank,
                                 const int64_t *output_size, dlr_tensor **indices) {
    pooling p;
    if (indices) *indices = NULL;
    if (!begin(ctx, &p, op, x, rank, DLR_WINDOW_ADAPTIVE)) return NULL;
    return take_sizes(ctx, &p, "output_size", output_size, p.result) ? finish(ctx, &p, indices) : NULL;
}

dlr_tensor *dlr_adaptive_max_pool1d(dlr_context *ctx, dlr_tensor *x, const int64_t *output_size, dlr_tensor **indices) {
    static const dlr_op op = MAX_OP("adaptive_max_pool1d");
    return adaptive_pool(ctx, &op, x, 1, output_size, indices);
}

dlr_tensor *dlr_adaptive_max_pool2d(dlr_context *ctx, dlr_tensor *x, const int64_t *output_size, dlr_tensor **indices) {
    static const dlr_op op = MAX_OP("adaptive_max_pool2d");
    return adaptive_pool(ctx, &op, x, 2, output_size, indices);
}

dlr_tensor *dlr_adaptive_avg_pool1d(dlr_context *ctx, dlr_tensor *x, const int64_t *output_size) {
    static const dlr_op op = RESAMPLE_OP("adaptive_avg_pool1d");
    return adaptive_pool(ctx, &op, x, 1, output_size, NULL);
}

dlr_tensor *dlr_adaptive_avg_pool2d(dlr_context *ctx, dlr_tensor *x, const int64_t *output_size) {
    static const dlr_op op = RESAMPLE_OP("adaptive_avg_pool2d");
    return adaptive_pool(ctx, &op, x, 2, output_size, NULL);
}

static bool check_interpolation(dlr_context *ctx, const dlr_tensor *x, bool one_given, int count,
                                dlr_interpolation mode, bool align_corners) {
    if (x->ndim != 3 && x->ndim != 4)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "interpolate: expected input [n, c, length] or [n, c, h, w], got %s",
                        dlr_shape_text(x).text);
    if (!one_given)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "interpolate: expected exactly one of size and scale_factor");
    if (count != 1 && count != x->ndim - 2)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT,
                        "interpolate: expected a size or scale_factor for each spatial dimension of input %s, got %d",
                        dlr_shape_text(x).text, count);
    if ((unsigned)mode > DLR_INTERPOLATE_AREA)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "interpolate: there is no mode %d", (int)mode);
    if (align_corners && mode != DLR_INTERPOLATE_LINEAR)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT,
                        "interpolate: align_corners is only for the linear and bilinear modes");
    return true;
}

dlr_tensor *dlr_interpolate(dlr_context *ctx, dlr_tensor *x, const int64_t *size, const double *scale_factor, int count,
                            dlr_interpolation mode, bool align_corners) {
    static const dlr_op op = RESAMPLE_OP("interpolate");
    static const dlr_window_kind kinds[] = {DLR_WINDOW_NEAREST, DLR_WINDOW_NEAREST_CENTRE, DLR_WINDOW_LINEAR,
                                            DLR_WINDOW_ADAPTIVE};
    pooling p;
    if (!DLR_GIVEN(ctx, op.name, x) ||
        !check_interpolation(ctx, x, !size != !scale_factor, count, mode, align_corners) ||
        !begin(ctx, &p, &op, x, x->ndim - 2, align_corners ? DLR_WINDOW_LINEAR_CORNERS : kinds[mode]))
        return NULL;
    if (size && !take_sizes(ctx, &p, "size", (const int64_t[]){size[0], size[count - 1]}, p.result)) return NULL;

    for (int axis = 2 - p.rank; axis < 2; axis++) {
        double source = (double)p.source[axis], result = (double)p.result[axis], step = source / result;
        if (scale_factor) {
            double factor = scale_factor[axis == 0 ? 0 : count - 1];
            result = floor(source * factor);
            if (!(result >= 1 && result < (double)DLR_WINDOW_LIMIT))
                return dlr_fail(ctx, DLR_ERROR_ARGUMENT,
                                "interpolate: expected a scale_factor that gives input %s a size from 1 to 2^31 - 1, "
                                "got %g",
                                dlr_shape_text(x).text, factor);
            p.result[axis] = (int64_t)result;
            step = result == source ? 1 : 1 / factor;
        }
        p.call.num[axis] = align_corners ? (source - 1) / fmax(result - 1, 1) : step;
    }
    return finish(ctx, &p, NULL);
}
