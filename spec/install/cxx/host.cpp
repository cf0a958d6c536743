// Uses each of the three C libraries from C++, through the file that it is given, and prints "6 on 1 rank".
#include <dlrun/dlrun.h>

#include <cstdio>
#include <memory>

int main(int, char **argv) {
    std::unique_ptr<dlr_context, decltype(&dlr_context_free)> owner(dlr_context_new(nullptr), dlr_context_free);
    dlr_context *ctx = owner.get();
    const int64_t shape[] = {3};
    const float values[] = {1, 2, 3};
    const char *name = "x";
    dlr_tensor *x = dlr_from_data(ctx, DLR_FLOAT32, shape, 1, values);
    dlr_save_tensors(ctx, argv[1], &name, &x, 1, nullptr, 0);
    dlr_tensor *loaded = dlr_all_reduce_(ctx, dlr_world(), dlr_load_tensor(ctx, argv[1], name), DLR_COMBINE_SUM);
    const dlr_adam_options adam = DLR_ADAM_DEFAULTS;
    dlr_net *net = dlr_net_new(ctx);
    dlr_backward(ctx, dlr_net_linear(ctx, net, "head", x, 1, true), nullptr, false);
    dlr_net_adam_step(ctx, net, &adam);
    dlr_net_free(net);
    double sum = dlr_item(ctx, dlr_sum(ctx, loaded, nullptr, 0, false));
    if (dlr_error(ctx)) return std::puts(dlr_error(ctx)), 1;
    std::printf("%g on %d rank\n", sum, dlr_group_size(dlr_world()));
}
