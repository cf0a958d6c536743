/* A net's entries, to and from a file. */
#include "format.h"

dlr_status dlr_net_save(dlr_context *ctx, dlr_net *net, const char *path) {
    dlr_state_dict state = dlr_net_state_dict(net);
    if (!state.count)
        dlr_fail(ctx, DLR_ERROR_STATE, "save: the net has no entries; layers make them when they are first called");
    return dlr_save_tensors(ctx, path, state.keys, state.tensors, state.count, NULL, 0);
}

static void load_entries(dlr_context *ctx, dlr_net *net, dlr_file *file, const dlr_file_entry *entries, int count) {
    const char **keys = (const char **)dlr_allocated(ctx, "load", dlr_allocate(ctx, (size_t)count, sizeof(char *)));
    dlr_tensor **tensors =
        (dlr_tensor **)dlr_allocated(ctx, "load", dlr_allocate(ctx, (size_t)count, sizeof(dlr_tensor *)));
    for (int i = 0; keys && tensors && i < count; i++) {
        keys[i] = entries[i].name;
        tensors[i] = dlr_file_read(ctx, file, keys[i]);
    }
    dlr_net_load_state_dict(ctx, net, (dlr_state_dict){keys, tensors, count});
    dlr_free((void *)keys);
    dlr_free((void *)tensors);
}

dlr_status dlr_net_load(dlr_context *ctx, dlr_net *net, const char *path) {
    dlr_file *file = dlr_file_open(ctx, path);
    const dlr_file_entry *entries;
    int64_t count;
    if (dlr_file_entries(ctx, file, &entries, &count) == DLR_OK && dlr_scope_begin(ctx) == DLR_OK) {
        load_entries(ctx, net, file, entries, (int)count);
        dlr_scope_end(ctx);
    }
    dlr_file_close(file);
    return dlr_error_status(ctx);
}
