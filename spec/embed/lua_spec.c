/* A host's calls into Lua. */
#include "hosting.h"

static const int64_t three[] = {3};

static size_t bytes_in_use(const dlr_context *ctx, size_t *peak) {
    dlr_stats stats = {.size = sizeof stats};
    dlr_get_stats(ctx, &stats);
    if (peak) *peak = stats.bytes_peak;
    return stats.bytes_in_use;
}

static void values_pass_both_ways(void **state) {
    host *h = *state;
    run(h, "return { echo = function(x, ...) x:add_(1) return x * 2, ... end }");
    float data[] = {1, 2, 3};
    double odd_nan; /* LuaJIT would take its bits for an object */
    memcpy(&odd_nan, &(uint64_t){UINT64_C(0xfffd800000001234)}, sizeof odd_nan);
    dlr_lua_value results[7], arguments[] = {dlr_lua_tensor(dlr_wrap(h->ctx, DLR_FLOAT32, three, 1, data, NULL)),
                                             dlr_lua_number(2.5),
                                             {DLR_LUA_NIL},
                                             dlr_lua_string("text"),
                                             dlr_lua_boolean(true),
                                             dlr_lua_number(odd_nan)};
    assert_int_equal(dlr_lua_call(h->ctx, h->lua, "echo", arguments, 6, results, 7), DLR_OK);
    const dlr_lua_kind kinds[] = {DLR_LUA_TENSOR,  DLR_LUA_NUMBER, DLR_LUA_NIL, DLR_LUA_STRING,
                                  DLR_LUA_BOOLEAN, DLR_LUA_NUMBER, DLR_LUA_NIL};
    for (int i = 0; i < 7; i++) assert_int_equal(results[i].kind, kinds[i]);
    assert_true(results[1].number == 2.5 && results[4].boolean && isnan(results[5].number) && isnan(results[3].number));
    assert_string_equal(results[3].string, "text");
    assert_true(data[2] == 4);
    dlr_lua_close(h->lua); /* a result is the host's */
    h->lua = NULL;
    assert_true(dlr_item(h->ctx, dlr_sum(h->ctx, results[0].tensor, NULL, 0, false)) == 18);
}

static void gradients_flow_through_modules_and_methods(void **state) {
    host *h = *state;
    run(h, "models = { head = dl.nn.Linear(3, 1) } dl.nn.init.constant_(models.head.weight, 2)");
    dlr_tensor *x = dlr_zeros(h->ctx, DLR_FLOAT32, three, 1);
    dlr_set_requires_grad(h->ctx, x, true);
    dlr_backward(h->ctx, call(h, "models.head", dlr_lua_tensor(x)).tensor, NULL, false);
    assert_true(dlr_item(h->ctx, dlr_sum(h->ctx, dlr_grad(h->ctx, x), NULL, 0, false)) == 6);
    dlr_lua_call(h->ctx, h->lua, "models.head:eval", NULL, 0, NULL, 0);
    run(h, "assert(models.head.training == false)");
}

static void errors_are_values(void **state) {
    host *h = *state;
    const char *const cases[][2] = {
        {"x = = 1", "(host):1: unexpected symbol"},
        {"\n local y = dl.ones({ 2 }) + dl.ones({ 3 })", "(host):2: add: the shapes [2] and [3]"},
        {"error({})", "a table value"},
        {"local function deep() return 1 + deep() end deep()", "stack overflow"},
        {"dl.step(function() os.exit(3) end)()", "os.exit(3)"},
        {"pcall(os.exit, false)", "os.exit(1)"},
        {"coroutine.wrap(dl.step(coroutine.yield))() error('left open')", "left open"},
        {"\x1bLJ", "wrong mode"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_int_equal(dlr_lua_run(h->ctx, h->lua, cases[i][0]), DLR_ERROR_SCRIPT);
        expect_error(h->ctx, NULL, cases[i][1]);
    }
    dlr_scope_end(h->ctx);
    expect_error(h->ctx, NULL, "no scope is open");

    run(h, "function pair(x) return x, {} end os.exit(0) error('not reached')");
    dlr_lua_value results[2], x = dlr_lua_tensor(dlr_zeros(h->ctx, DLR_FLOAT32, three, 1));
    dlr_lua_call(h->ctx, h->lua, "pair", &x, 1, results, 2);
    expect_error(h->ctx, results[0].tensor, "result 2 of 'pair' is a table");
    expect_error(h->ctx, call(h, "no.such", x).tensor, "'no.such' is nil, not a function");
    expect_error(h->ctx, call(h, "os.exit", dlr_lua_number(0)).tensor, "os.exit(0)");
    expect_error(h->ctx, call(h, "pair", dlr_lua_tensor(NULL)).tensor, "argument 0 is NULL");
    expect_error(h->ctx, call(h, NULL, x).tensor, "is NULL");
    dlr_lua_run(h->ctx, NULL, "");
    expect_error(h->ctx, NULL, "expected an interpreter");
    dlr_lua_run_file(h->ctx, h->lua, path_of(h, "absent.lua"), NULL, 0);
    expect_error(h->ctx, NULL, "absent.lua");
    assert_ptr_equal(call(h, "pair", x).tensor, x.tensor);
}

static void a_script_has_its_words_its_folder_and_the_log(void **state) {
    host *h = *state;
    const char *script =
        "local flags = dl.flags.parse({ { 'count', 'int' } }) print(require('beside'), flags.count, ...)";
    dlr_write_file(h->ctx, path_of(h, "beside.lua"), "io.write('a', 1, '\\n') return 'b'", 33);
    dlr_write_file(h->ctx, path_of(h, "main.lua"), script, strlen(script));
    dlr_lua_run_file(h->ctx, h->lua, h->path, (const char *[]){"--count", "2"}, 2);
    run(h, "io.stderr:write('unfinished')");
    assert_string_equal(h->log, "1 a1\n1 b\t2\t--count\t2\n2 unfinished\n");
    assert_int_equal(dlr_lua_run_file(h->ctx, h->lua, h->path, (const char *[]){"--help"}, 1), DLR_OK);
    dlr_lua_run_file(h->ctx, h->lua, h->path, (const char *[]){"--cuont"}, 1);
    expect_error(h->ctx, NULL, "os.exit(2)");
    assert_non_null(strstr(h->log, "did you mean"));
}

static void lua_frees_its_garbage_and_nothing_of_the_hosts(void **state) {
    host *h = *state;
    dlr_tensor *outer = dlr_full(h->ctx, DLR_FLOAT32, three, 1, 1);
    dlr_scope_begin(h->ctx);
    dlr_tensor *inner = dlr_full(h->ctx, DLR_FLOAT32, three, 1, 2);
    run(h, "for _ = 1, 100 do dl.empty({ 2 ^ 20 }) end");
    size_t peak;
    bytes_in_use(h->ctx, &peak);
    assert_true(peak < 100 << 20);
    assert_true(dlr_item(h->ctx, dlr_matmul(h->ctx, outer, inner)) == 6);
    dlr_scope_end(h->ctx);
    run(h, "dl.ones({ 3 }):sum() collectgarbage() dl.zeros({ 3 })");
    assert_true(dlr_item(h->ctx, dlr_sum(h->ctx, outer, NULL, 0, false)) == 3);
}

static void count_release(void *count) { ++*(int *)count; }

static void lent_buffers_do_not_pile_up(void **state) {
    host *h = *state;
    enum { BYTES = 8 << 20, CALLS = 20 };
    static char buffer[BYTES];
    int released = 0;
    const dlr_wrap_options options = {sizeof options, .release = count_release, .owner = &released};
    for (int i = 0; i < CALLS; i++) {
        dlr_scope_begin(h->ctx);
        dlr_tensor *x = dlr_wrap(h->ctx, DLR_UINT8, (int64_t[]){BYTES}, 1, buffer, &options);
        assert_true(call(h, "dl.is_tensor", dlr_lua_tensor(x)).boolean);
        dlr_scope_end(h->ctx);
    }
    assert_true(released >= CALLS / 2);
}

static void closing_gives_everything_back(void **state) {
    host *h = *state;
    dlr_tensor *own = dlr_full(h->ctx, DLR_FLOAT32, three, 1, 1);
    size_t before = bytes_in_use(h->ctx, NULL);
    for (int round = 0; round < 3; round++) {
        run(h, "assert(not model) model = dl.nn.Linear(100, 100) "
               "function save(path) dl.io.save(path, model:state_dict()) dl.io.load(path) end "
               "last = newproxy(true) getmetatable(last).__gc = function() "
               "print(pcall(dl.sum, model.weight) or pcall(dl.empty, { 0 }) or 'refused') end");
        call(h, "save", dlr_lua_string(path_of(h, "model.h5")));
        expect_success(h);
        dlr_lua_run(h->ctx, h->lua, "error('still pending')");
        dlr_lua_close(h->lua);
        expect_error(h->ctx, NULL, "still pending");
        assert_int_equal(bytes_in_use(h->ctx, NULL), before);
        open_lua(h);
    }
    assert_string_equal(h->log, "1 refused\n1 refused\n1 refused\n");
    assert_true(dlr_item(h->ctx, dlr_sum(h->ctx, own, NULL, 0, false)) == 3);
}

static void a_scripts_hook_is_its_interpreters_alone(void **state) {
    host *h = *state;
    const char *script = "function hook(x) x:register_hook(function(g) return g * 2 end) end "
                         "function pull(x) x:sum():backward() return x.grad:sum():item() end";
    dlr_tensor *leaves[2];
    for (int round = 0; round < 2; round++) {
        dlr_lua_close(h->lua);
        open_lua(h);
        run(h, script);
        leaves[round] = dlr_zeros(h->ctx, DLR_FLOAT32, three, 1);
        dlr_set_requires_grad(h->ctx, leaves[round], true);
        call(h, "hook", dlr_lua_tensor(leaves[round]));
    }
    assert_true(call(h, "pull", dlr_lua_tensor(leaves[1])).number == 6);
    expect_error(h->ctx, call(h, "pull", dlr_lua_tensor(leaves[0])).tensor, "belongs to another interpreter");
    dlr_backward(h->ctx, dlr_sum(h->ctx, leaves[1], NULL, 0, false), NULL, false);
    expect_error(h->ctx, NULL, "the backward pass must start there");
}

int main(void) {
    const struct CMUnitTest tests[] = {HOSTED(values_pass_both_ways),
                                       HOSTED(gradients_flow_through_modules_and_methods),
                                       HOSTED(errors_are_values),
                                       HOSTED(a_script_has_its_words_its_folder_and_the_log),
                                       HOSTED(lua_frees_its_garbage_and_nothing_of_the_hosts),
                                       HOSTED(lent_buffers_do_not_pile_up),
                                       HOSTED(closing_gives_everything_back),
                                       HOSTED(a_scripts_hook_is_its_interpreters_alone)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
