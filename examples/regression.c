/* Fits a line from C, with planned steps.
 * cc examples/regression.c -Iengine -Lbuild/lib -ldlrun -Wl,-rpath,"$PWD/build/lib" */
#include <dlrun/dlrun.h>
#include <stdio.h>

static dlr_tensor *parameter(dlr_context *ctx) {
    dlr_tensor *p = dlr_zeros(ctx, DLR_FLOAT32, NULL, 0);
    dlr_set_requires_grad(ctx, p, true);
    return p;
}

static void descend(dlr_context *ctx, dlr_tensor *p, double rate) {
    dlr_set_grad_enabled(ctx, false);
    dlr_sub_(ctx, p, dlr_mul(ctx, dlr_grad(ctx, p), dlr_number(ctx, rate)));
    dlr_set_grad(ctx, p, NULL);
    dlr_set_grad_enabled(ctx, true);
}

int main(void) {
    dlr_context *ctx = dlr_context_new(NULL);
    if (!ctx) return 1;
    dlr_tensor *x = dlr_from_data(ctx, DLR_FLOAT32, (int64_t[]){4}, 1, (float[]){-1, 0, 1, 2});
    dlr_tensor *y = dlr_from_data(ctx, DLR_FLOAT32, (int64_t[]){4}, 1, (float[]){-1, 2, 5, 8});
    dlr_tensor *slope = parameter(ctx), *intercept = parameter(ctx);

    for (int step = 0; step < 200 && dlr_step_begin(ctx) == DLR_OK; step++) {
        dlr_tensor *error = dlr_sub(ctx, dlr_add(ctx, dlr_mul(ctx, x, slope), intercept), y);
        dlr_backward(ctx, dlr_mean(ctx, dlr_square(ctx, error), NULL, 0, false), NULL, false);
        descend(ctx, slope, 0.1);
        descend(ctx, intercept, 0.1);
        dlr_step_end(ctx);
    }

    /* The first error sticks, so one check covers every call above. */
    double a = dlr_item(ctx, slope), b = dlr_item(ctx, intercept);
    bool failed = dlr_error(ctx) != NULL;
    if (failed)
        fprintf(stderr, "%s\n", dlr_error(ctx));
    else
        printf("y = %.3f x + %.3f\n", a, b);
    dlr_context_free(ctx);
    return failed;
}
