/* Trains a small convolutional network in plain C, saves it, and loads it again.
 * cc train.c $(pkg-config --cflags --libs dlrun-io) */
#include <dlrun/dlrun.h>
#include <stdio.h>
#include <stdlib.h>

enum { BATCH = 64, SIDE = 8, EPOCHS = 3, STEPS = 20 };

/* The file has the keys of a PyTorch or Lua module with the fields conv, norm and head. */
static dlr_tensor *forward(dlr_context *ctx, dlr_net *net, dlr_tensor *x) {
    x = dlr_net_conv2d(ctx, net, "conv", x, 8, 3, false, NULL);
    x = dlr_relu(ctx, dlr_net_batch_norm(ctx, net, "norm", x));
    x = dlr_dropout(ctx, dlr_flatten(ctx, x, 1, -1), 0.1, dlr_net_training(net));
    return dlr_net_linear(ctx, net, "head", x, 2, true);
}

typedef struct batch {
    float images[BATCH][SIDE][SIDE];
    int64_t labels[BATCH];
} batch;

/* Noise with one bright row (class 0) or column (class 1). */
static void draw(batch *data) {
    for (int n = 0; n < BATCH; n++) {
        int is_column = rand() % 2, place = rand() % SIDE;
        data->labels[n] = is_column;
        for (int row = 0; row < SIDE; row++)
            for (int column = 0; column < SIDE; column++)
                data->images[n][row][column] =
                    (float)(rand() % 100) / 200 + (float)((is_column ? column : row) == place);
    }
}

int main(void) {
    dlr_context *ctx = dlr_context_new(NULL);
    if (!ctx) return 1;
    static batch data; /* wrapped once, without a copy, and refilled for each step */
    dlr_tensor *images = dlr_wrap(ctx, DLR_FLOAT32, (int64_t[]){BATCH, 1, SIDE, SIDE}, 4, data.images, NULL);
    dlr_tensor *labels = dlr_wrap(ctx, DLR_INT64, (int64_t[]){BATCH}, 1, data.labels, NULL);

    dlr_net *net = dlr_net_new(ctx);
    dlr_adam_options adam = DLR_ADAM_DEFAULTS;
    adam.lr = 0.01;
    for (int step = 1; step <= EPOCHS * STEPS && !dlr_error(ctx) && dlr_step_begin(ctx) == DLR_OK; step++) {
        draw(&data);
        dlr_tensor *loss = dlr_cross_entropy(ctx, forward(ctx, net, images), labels, NULL, -100, DLR_LOSS_MEAN, 0);
        dlr_backward(ctx, dlr_keep(ctx, loss), NULL, false);
        dlr_net_adam_step(ctx, net, &adam);
        dlr_step_end(ctx); /* runs it all as one cached plan, and frees what was not kept */
        if (step % STEPS == 0) printf("epoch %d: loss %.4f\n", step / STEPS, dlr_item(ctx, loss));
        dlr_release(ctx, loss);
    }
    dlr_net_save(ctx, net, "bars.safetensors");
    dlr_net_free(net);

    net = dlr_net_new(ctx);
    dlr_net_load(ctx, net, "bars.safetensors");
    dlr_net_set_training(net, false);
    dlr_set_grad_enabled(ctx, false);
    draw(&data);
    dlr_tensor *guesses = dlr_argmax(ctx, forward(ctx, net, images), (int64_t[]){1}, 1, false);
    double right = dlr_item(ctx, dlr_sum(ctx, dlr_eq(ctx, guesses, labels), NULL, 0, false));

    /* The first error sticks, so one check covers every call above. */
    bool failed = dlr_error(ctx) != NULL;
    if (failed)
        fprintf(stderr, "%s\n", dlr_error(ctx));
    else
        printf("reloaded: %.0f%% right\n", 100 * right / BATCH);
    dlr_net_free(net);
    dlr_context_free(ctx);
    return failed;
}
