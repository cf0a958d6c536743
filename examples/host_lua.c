/* A host that embeds Lua: C has the data, and host_lua.lua the model.
 * cc host_lua.c $(pkg-config --cflags --libs dlrun-lua) && ./a.out host_lua.lua */
#include <dlrun/dlrun.h>
#include <stdio.h>

enum { POINTS = 64, STEPS = 300 };

static void show(void *prefix, dlr_log_level level, const char *message) {
    if (level >= DLR_LOG_INFO) printf("%s%s\n", (const char *)prefix, message);
}

int main(int argc, char **argv) {
    dlr_context *ctx = dlr_context_new(NULL);
    if (!ctx) return 1;
    dlr_set_log_sink(ctx, show, "script: ");
    dlr_lua *lua = dlr_lua_open(ctx, &(dlr_lua_options){.size = sizeof(dlr_lua_options), .log_output = true});
    dlr_lua_run_file(ctx, lua, argc > 1 ? argv[1] : "host_lua.lua", NULL, 0);

    static float inputs[POINTS], squares[POINTS];
    for (int i = 0; i < POINTS; i++) {
        inputs[i] = (float)i / POINTS;
        squares[i] = inputs[i] * inputs[i];
    }
    const int64_t shape[] = {POINTS, 1};
    dlr_lua_value data[] = {dlr_lua_tensor(dlr_wrap(ctx, DLR_FLOAT32, shape, 2, inputs, NULL)),
                            dlr_lua_tensor(dlr_wrap(ctx, DLR_FLOAT32, shape, 2, squares, NULL)), dlr_lua_number(STEPS)};
    dlr_lua_value result;
    dlr_lua_call(ctx, lua, "fit", data, 3, NULL, 0);
    dlr_lua_call(ctx, lua, "predict", data, 1, &result, 1);
    double middle = dlr_item(ctx, dlr_select(ctx, result.tensor, 0, POINTS / 2));

    bool failed = dlr_error(ctx) != NULL;
    if (failed) {
        fprintf(stderr, "%s\n", dlr_error(ctx));
    } else {
        printf("at 0.5: %.2f\n", middle);
        /* A script's error is a value, with its line. The interpreter can go on once it is cleared. */
        dlr_lua_value wrong = dlr_lua_tensor(dlr_zeros(ctx, DLR_FLOAT32, (int64_t[]){2, 3}, 2));
        if (dlr_lua_call(ctx, lua, "predict", &wrong, 1, &result, 1) != DLR_OK) printf("refused: %s\n", dlr_error(ctx));
        dlr_clear_error(ctx);
    }
    dlr_lua_close(lua);
    dlr_context_free(ctx);
    return failed;
}
