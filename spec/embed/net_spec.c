/* Networks in C, against their twins in Lua, whose layers and optimisers are compared with PyTorch's. */
#include "hosting.h"

static const char twin[] =
    "local nn = dl.nn local Net = nn.module('Net') "
    "function Net:init() "
    "  self.words = nn.Embedding(5, 6) "
    "  self.conv = nn.Conv2d(4, 6, 3, { padding = 1, groups = 2, bias = false }) "
    "  self.norm = nn.BatchNorm2d(6) "
    "  self.up = nn.Sequential { nn.ConvTranspose2d(6, 4, 2, { stride = 2 }), nn.GroupNorm(2, 4) } "
    "  self.line = nn.Conv1d(4, 3, 70) "
    "  self.lstm = nn.LSTM(3, 4, { num_layers = 2, bidirectional = true, batch_first = true, dropout = 0 }) "
    "  self.gru = nn.GRU(8, 5) "
    "  self.last = nn.LayerNorm(5) "
    "  self.head = nn.Linear(5, 2) "
    "  self.gain = nn.Parameter(dl.full({ 2 }, 1.5)) "
    "  self:register_buffer('shift', dl.full({ 2 }, 0.25)) "
    "end "
    "function Net:forward(x) "
    "  x = self.line(self.up(self.norm(self.conv(self.words(x)))):flatten(2)) "
    "  return self.head(self.last((self.gru((self.lstm(x)))))) * self.gain + self.shift "
    "end "
    "model = Net() "
    "function use(rule) optimizer = rule == 'SGD' and dl.optim.SGD(model, { lr = 0.1, momentum = 0.9 }) or "
    "  dl.optim.Adam(model, { amsgrad = true }) end "
    "train = dl.step(function(x) optimizer:zero_grad() model(x):square():mean():backward() optimizer:step() end) "
    "function load(path) model:load_state_dict(dl.io.load(path)) end "
    "function save(path) dl.io.save(path, model:state_dict()) end "
    "function entry(key) return model:state_dict()[key] end";

static dlr_tensor *forward(dlr_context *ctx, dlr_net *net, dlr_tensor *x) {
    x = dlr_net_embedding(ctx, net, "words", x, 5, 6);
    x = dlr_net_conv2d(ctx, net, "conv", x, 6, 3, false,
                       &(dlr_conv_options){sizeof(dlr_conv_options), .padding = {1, 1}, .groups = 2});
    x = dlr_net_batch_norm(ctx, net, "norm", x);
    x = dlr_net_conv_transpose2d(ctx, net, "up.0", x, 4, 2, true,
                                 &(dlr_conv_options){sizeof(dlr_conv_options), .stride = {2, 2}});
    x = dlr_flatten(ctx, dlr_net_group_norm(ctx, net, "up.1", x, 2), 2, -1);
    x = dlr_net_conv1d(ctx, net, "line", x, 3, 70, true, NULL);
    x = dlr_net_lstm(ctx, net, "lstm", x, 4, 2, &(dlr_recurrent_options){sizeof(dlr_recurrent_options), 0, true, true},
                     NULL);
    x = dlr_net_layer_norm(ctx, net, "last", dlr_net_gru(ctx, net, "gru", x, 5, 1, NULL, NULL));
    x = dlr_net_linear(ctx, net, "head", x, 2, true);
    x = dlr_mul(ctx, x, dlr_net_parameter(ctx, net, "gain", (int64_t[]){2}, 1, 1.5, 0));
    return dlr_add(ctx, x, dlr_net_buffer(ctx, net, "shift", (int64_t[]){2}, 1, 0.25));
}

static dlr_tensor *new_input(dlr_context *ctx) {
    return dlr_random_(ctx, dlr_empty(ctx, DLR_INT64, (int64_t[]){2, 4, 3}, 3), 0, 5);
}

static void expect_same(host *h, const char *what, dlr_tensor *a, dlr_tensor *b) {
    double gap = dlr_item(h->ctx, dlr_sum(h->ctx, dlr_abs(h->ctx, dlr_sub(h->ctx, a, b)), NULL, 0, false));
    expect_success(h);
    if (!(gap < 1e-5)) fail_msg("%s differs by %g", what, gap);
}

static void expect_same_entries(host *h, const dlr_net *net) {
    dlr_state_dict state = dlr_net_state_dict(net);
    assert_int_equal(state.count, 39);
    for (int i = 0; i < state.count; i++)
        expect_same(h, state.keys[i], state.tensors[i], call(h, "entry", dlr_lua_string(state.keys[i])).tensor);
}

static void it_starts_and_trains_as_its_twin(void **state) {
    host *h = *state;
    dlr_context *ctx = h->ctx;
    dlr_tensor *x = new_input(ctx);
    dlr_manual_seed(ctx, 7);
    run(h, twin);
    dlr_manual_seed(ctx, 7);
    dlr_net *net = dlr_net_new(ctx);
    dlr_adam_options adam = DLR_ADAM_DEFAULTS;
    adam.amsgrad = true;
    for (int step = 0; step < 6; step++) {
        if (step % 3 == 0) call(h, "use", dlr_lua_string(step ? "Adam" : "SGD"));
        call(h, "train", dlr_lua_tensor(x));
        dlr_step_begin(ctx);
        dlr_backward(ctx, dlr_mean(ctx, dlr_square(ctx, forward(ctx, net, x)), NULL, 0, false), NULL, false);
        if (step < 3)
            dlr_net_sgd_step(ctx, net, &(dlr_sgd_options){sizeof(dlr_sgd_options), .lr = 0.1, .momentum = 0.9});
        else
            dlr_net_adam_step(ctx, net, &adam);
        dlr_step_end(ctx);
        expect_same_entries(h, net);
    }
    dlr_net_free(net);
}

static void files_pass_both_ways(void **state) {
    host *h = *state;
    dlr_context *ctx = h->ctx;
    run(h, twin);
    dlr_tensor *x = new_input(ctx);
    dlr_net *net = dlr_net_new(ctx), *empty = dlr_net_new(ctx);
    forward(ctx, net, x);
    dlr_net_save(ctx, net, path_of(h, "c.safetensors"));
    call(h, "load", dlr_lua_string(h->path));
    expect_same_entries(h, net);

    call(h, "use", dlr_lua_string("SGD"));
    call(h, "train", dlr_lua_tensor(x));
    call(h, "save", dlr_lua_string(path_of(h, "lua.npz")));
    run(h, "model:eval()");
    for (dlr_net **each = (dlr_net *[]){net, empty, NULL}; *each; each++) {
        dlr_net_load(ctx, *each, h->path);
        dlr_net_set_training(*each, false);
        expect_same(h, "the output", forward(ctx, *each, x), call(h, "model", dlr_lua_tensor(x)).tensor);
        expect_same_entries(h, *each);
        assert_true(dlr_requires_grad(dlr_net_get(ctx, *each, "gain")) &&
                    !dlr_requires_grad(dlr_net_get(ctx, *each, "shift")));
    }
    expect_error(ctx, dlr_net_layer_norm(ctx, empty, "lsat", x), "the loaded weights have no 'lsat.weight'");
    dlr_net_free(net);
    dlr_net_free(empty);
}

static void a_state_carries_a_sequence_on(void **state) {
    host *h = *state;
    dlr_context *ctx = h->ctx;
    dlr_net *net = dlr_net_new(ctx);
    dlr_tensor *x = dlr_normal_(ctx, dlr_empty(ctx, DLR_FLOAT32, (int64_t[]){4, 3}, 2), 0, 1), *carried[2] = {NULL};
    dlr_tensor *whole = dlr_net_lstm(ctx, net, "", x, 5, 1, NULL, NULL);
    for (int64_t start = 0; start < 4; start += 2)
        expect_same(h, "a half", dlr_narrow(ctx, whole, 0, start, 2),
                    dlr_net_lstm(ctx, net, "", dlr_narrow(ctx, x, 0, start, 2), 5, 1, NULL, carried));
    assert_string_equal(dlr_net_state_dict(net).keys[0], "bias_hh_l0");
    dlr_net_free(net);
}

static void a_dropped_first_step_can_be_repeated_and_frozen_entries_stay(void **state) {
    host *h = *state;
    dlr_context *ctx = h->ctx;
    dlr_net *net = dlr_net_new(ctx);
    for (int step = 0; step < 3; step++) {
        dlr_step_begin(ctx);
        dlr_tensor *a = dlr_net_parameter(ctx, net, "a", NULL, 0, 1, 0),
                   *b = dlr_net_parameter(ctx, net, "b", NULL, 0, 1, 0);
        if (step == 0) dlr_set_requires_grad(ctx, b, false);
        dlr_backward(ctx, dlr_add(ctx, a, b), NULL, false);
        dlr_net_adam_step(ctx, net, NULL);
        if (step == 0) dlr_step_discard(ctx);
        dlr_step_end(ctx);
    }
    expect_same(h, "a", dlr_net_get(ctx, net, "a"), dlr_number(ctx, 0.998));
    expect_same(h, "b", dlr_net_get(ctx, net, "b"), dlr_number(ctx, 1));
    dlr_net_free(net);
}

static void mistakes_are_named_and_change_nothing(void **state) {
    host *h = *state;
    dlr_context *ctx = h->ctx;
    dlr_net *net = dlr_net_new(ctx);
    dlr_tensor *x = dlr_zeros(ctx, DLR_FLOAT32, (int64_t[]){2, 3}, 2),
               *bias = dlr_zeros(ctx, DLR_FLOAT32, (int64_t[]){2}, 1);
    char long_name[300] = "";
    memset(long_name, 'n', sizeof long_name - 1);
    expect_error(ctx, dlr_net_linear(ctx, NULL, "fc", x, 2, true), "expected a net");
    expect_error(ctx, dlr_net_linear(ctx, net, NULL, x, 2, true), "expected a name");
    expect_error(ctx, dlr_net_linear(ctx, net, long_name, x, 2, true), "1 to 255 bytes");
    expect_error(ctx, dlr_net_linear(ctx, net, "fc", x, -2, true), "negative size");
    expect_error(ctx, dlr_net_conv2d(ctx, net, "conv", x, 2, 3, true, NULL), "[n, c, h, w]");
    expect_error(ctx, dlr_net_conv1d(ctx, net, "conv", x, 2, 0, true, NULL), "positive kernel_size");
    expect_error(ctx, dlr_net_gru(ctx, net, "gru", x, 2, 65, NULL, NULL), "1 to 64 layers");
    expect_error(ctx, dlr_net_get(ctx, net, "fc.bias"), "first called");
    dlr_net_save(ctx, net, path_of(h, "empty.npz"));
    expect_error(ctx, NULL, "no entries");

    dlr_tensor *before = dlr_net_linear(ctx, net, "fc", x, 2, true);
    expect_error(ctx, dlr_net_linear(ctx, net, "fc", x, 4, true),
                 "'fc.weight' is float32 [2, 3], but this call needs float32 [4, 3]");
    dlr_net_load_state_dict(ctx, net,
                            (dlr_state_dict){(const char *[]){"fc.bias", "other"}, (dlr_tensor *[]){bias, x}, 2});
    expect_error(ctx, NULL, "1 missing ('fc.weight') and 1 extra ('other')");
    dlr_net_load_state_dict(
        ctx, net, (dlr_state_dict){(const char *[]){"fc.bias", "fc.weight"}, (dlr_tensor *[]){bias, bias}, 2});
    expect_error(ctx, NULL, "'fc.weight' is [2, 3] in the net, but [2] was given");
    dlr_net_load(ctx, net, path_of(h, "absent.npz"));
    expect_error(ctx, NULL, "does not exist");
    expect_same(h, "the output", before, dlr_net_linear(ctx, net, "fc", x, 2, true));
    dlr_net_free(net);
}

int main(void) {
    const struct CMUnitTest tests[] = {HOSTED(it_starts_and_trains_as_its_twin), HOSTED(files_pass_both_ways),
                                       HOSTED(a_state_carries_a_sequence_on),
                                       HOSTED(a_dropped_first_step_can_be_repeated_and_frozen_entries_stay),
                                       HOSTED(mistakes_are_named_and_change_nothing)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
