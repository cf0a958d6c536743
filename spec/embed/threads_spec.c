/* Four threads with a context each, and workers of their own. ./check also runs this under the thread sanitizer. */
#include "hosting.h"
#include <pthread.h>
#include <time.h>

enum { THREADS = 4 };

typedef struct job {
    pthread_t thread;
    int number;
    const char *folder;
    double result;
    char error[1024];
} job;

static dlr_tensor *forward(dlr_context *ctx, dlr_net *net, dlr_tensor *x) {
    x = dlr_relu(ctx, dlr_net_batch_norm(ctx, net, "norm", dlr_net_conv2d(ctx, net, "conv", x, 8, 3, true, NULL)));
    x = dlr_max_pool2d(ctx, dlr_dropout(ctx, x, 0.1, dlr_net_training(net)), (int64_t[]){2, 2}, NULL, NULL, NULL, false,
                       NULL);
    x = dlr_net_lstm(ctx, net, "lstm", dlr_flatten(ctx, x, 2, -1), 4, 1, NULL, NULL);
    return dlr_mean(ctx, dlr_square(ctx, dlr_net_linear(ctx, net, "head", x, 2, true)), NULL, 0, false);
}

static void *work(void *argument) {
    job *own = argument;
    dlr_context *ctx = dlr_context_new(&(dlr_context_options){.size = sizeof(dlr_context_options), .threads = 2});
    dlr_tensor *x = dlr_normal_(ctx, dlr_empty(ctx, DLR_FLOAT32, (int64_t[]){32, 2, 18, 18}, 4), 0, 1);
    dlr_net *net = dlr_net_new(ctx);
    for (int planned = 0; planned < 2; planned++) {
        (planned ? dlr_step_begin : dlr_scope_begin)(ctx);
        dlr_backward(ctx, forward(ctx, net, x), NULL, false);
        dlr_net_adam_step(ctx, net, NULL);
        if (planned)
            dlr_step_end(ctx);
        else
            dlr_scope_end(ctx);
    }
    char path[80];
    for (const char *const *extension = (const char *[]){"safetensors", "npz", "h5", NULL}; *extension; extension++) {
        snprintf(path, sizeof path, "%s/%d.%s", own->folder, own->number, *extension);
        dlr_net_save(ctx, net, path);
        dlr_net_load(ctx, net, path);
    }
    dlr_lua *lua = dlr_lua_open(ctx, &(dlr_lua_options){sizeof(dlr_lua_options), .log_output = true});
    dlr_lua_run(ctx, lua, "function total(path) print(path) return dl.io.load(path, 'conv.weight'):sum():item() end");
    dlr_lua_value value = dlr_lua_string(path);
    dlr_lua_call(ctx, lua, "total", &value, 1, &value, 1);
    own->result = value.number;
    snprintf(own->error, sizeof own->error, "%s", dlr_error(ctx) ? dlr_error(ctx) : "");
    dlr_lua_close(lua);
    dlr_net_free(net);
    dlr_context_free(ctx);
    return NULL;
}

/* The threads come first, so that whatever starts on first use starts on all of them at once. */
static void each_gets_what_one_gets_alone(void **state) {
    (void)state;
    char folder[] = "/tmp/dlrun-threads-XXXXXX";
    assert_non_null(mkdtemp(folder));
    job jobs[THREADS + 1];
    for (int t = 0; t <= THREADS; t++) jobs[t] = (job){.number = t, .folder = folder};
    for (int t = 0; t < THREADS; t++) assert_int_equal(pthread_create(&jobs[t].thread, NULL, work, &jobs[t]), 0);
    for (int t = 0; t < THREADS; t++) pthread_join(jobs[t].thread, NULL);
    work(&jobs[THREADS]);
    nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    for (int t = 0; t <= THREADS; t++) {
        assert_string_equal(jobs[t].error, "");
        assert_true(jobs[t].result == jobs[THREADS].result);
    }
}

int main(void) {
    /* Without TZ, libzip's every mktime() makes glibc replace a string, under a lock that the sanitizer cannot see. */
    setenv("TZ", "UTC0", 1);
    tzset();
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_gets_what_one_gets_alone)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
