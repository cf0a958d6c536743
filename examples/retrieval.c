/* A simulation loop that calls a cloud retrieval, which was trained in Lua. It needs only libdlrun.
 *   dlrun scripts/train_cot.lua --fold 0 --out runs/cot
 *   dlrun export runs/cot cot.dlr
 *   cc examples/retrieval.c $(pkg-config --cflags --libs dlrun) -lm -o retrieval && ./retrieval cot.dlr [STEPS] */
#include <dlrun/dlrun.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { PATCHES = 16, SIDE = 10 };

/* The simulation: a row of clouds that grow and drift. */
static float true_thickness(int step, int patch, int row, int column) {
    float wave = sinf(0.2f * (float)(patch * SIDE + column - step)) * cosf(0.15f * ((float)row - 0.5f * SIDE));
    return (8 + 0.5f * (float)(step % 20)) * fmaxf(wave + 0.4f, 0);
}

/* What a satellite sees of it, in visible and in infrared light. */
static void observe(int step, float reflectance[PATCHES][2][SIDE][SIDE]) {
    for (int patch = 0; patch < PATCHES; patch++)
        for (int row = 0; row < SIDE; row++)
            for (int column = 0; column < SIDE; column++) {
                float thickness = true_thickness(step, patch, row, column);
                reflectance[patch][0][row][column] = 0.05f + 0.95f * thickness / (thickness + 10);
                reflectance[patch][1][row][column] = 0.05f + 0.33f * (1 - expf(-thickness / 6));
            }
}

/* A model retrieves the central `size` by `size` pixels of each patch. */
static void report(int step, const float *retrieved, int size) {
    double truth = 0, answer = 0, count = PATCHES * size * size;
    for (int pixel = 0, margin = (SIDE - size) / 2; pixel < count; pixel++) {
        truth += true_thickness(step, pixel / (size * size), margin + pixel / size % size, margin + pixel % size);
        answer += retrieved[pixel];
    }
    printf("step %d: mean thickness %.1f, retrieved %.1f\n", step, truth / count, answer / count);
}

int main(int argc, char **argv) {
    static float reflectance[PATCHES][2][SIDE][SIDE], thickness[PATCHES * SIDE * SIDE];
    long steps = argc > 2 ? strtol(argv[2], NULL, 10) : 10;
    dlr_context *ctx = dlr_context_new(NULL);
    if (!ctx) return 1;
    dlr_model *model = dlr_model_load(ctx, argc > 1 ? argv[1] : "cot.dlr");
    dlr_tensor *input = dlr_wrap(ctx, DLR_FLOAT32, (int64_t[]){PATCHES, 2, SIDE, SIDE}, 4, reflectance, NULL);

    for (int step = 0; step < steps && !dlr_error(ctx) && dlr_scope_begin(ctx) == DLR_OK; step++) {
        observe(step, reflectance);
        dlr_tensor *output = dlr_model_run(ctx, model, input);
        if (dlr_read(ctx, output, DLR_FLOAT32, thickness, sizeof thickness) == DLR_OK)
            report(step, thickness, (int)sqrt((double)dlr_numel(output) / PATCHES));
        dlr_scope_end(ctx);
    }

    /* The first error sticks, so one check covers every call above. */
    bool failed = dlr_error(ctx) != NULL;
    if (failed) fprintf(stderr, "%s\n", dlr_error(ctx));
    dlr_model_free(model);
    dlr_context_free(ctx);
    return failed;
}
