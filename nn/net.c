/* A net's entries: making, finding and loading them. */
#include "net.h"
#include <stdio.h>
#include <string.h>

dlr_net *dlr_net_new(dlr_context *ctx) {
    if (dlr_failed(ctx)) return NULL;
    dlr_net *net = dlr_allocate(ctx, 1, sizeof *net);
    if (!net) return dlr_fail_host_memory(ctx, "net");
    net->ctx = ctx;
    net->training = true;
    return net;
}

void dlr_net_forget_moments(dlr_context *ctx, dlr_net_notes *notes) {
    for (int k = 0; k < DLR_MOST_MOMENTS; k++) dlr_release(ctx, notes->moments[k]);
    *notes = (dlr_net_notes){.used = notes->used};
}

static void remove_all(dlr_net *net) {
    for (size_t i = 0; i < net->count; i++) {
        dlr_net_forget_moments(net->ctx, &net->notes[i]);
        dlr_release(net->ctx, net->tensors[i]);
        dlr_free(net->keys[i]);
    }
    net->count = 0;
}

void dlr_net_free(dlr_net *net) {
    if (!net) return;
    remove_all(net);
    dlr_free((void *)net->keys);
    dlr_free((void *)net->tensors);
    dlr_free(net->notes);
    dlr_free(net);
}

bool dlr_net_set_training(dlr_net *net, bool training) {
    bool earlier = dlr_net_training(net);
    if (net) net->training = training;
    return earlier;
}

bool dlr_net_training(const dlr_net *net) { return net && net->training; }

dlr_state_dict dlr_net_state_dict(const dlr_net *net) {
    return net ? (dlr_state_dict){(const char *const *)net->keys, net->tensors, (int)net->count} : (dlr_state_dict){0};
}

bool dlr_check_net(dlr_context *ctx, const char *op, const dlr_net *net) {
    if (!net || net->ctx != ctx)
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected a net of this context, got %s", op, net ? "another's" : "NULL");
    return !dlr_failed(ctx);
}

/* Sets `*at` to the key's place, or to where it would go. */
static bool find(const dlr_net *net, const char *key, size_t *at) {
    size_t low = 0, high = net->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (strcmp(net->keys[middle], key) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    *at = low;
    return low < net->count && strcmp(net->keys[low], key) == 0;
}

static bool insert(dlr_context *ctx, dlr_net *net, size_t at, const char *key, dlr_tensor *x) {
    if (dlr_failed(ctx)) return false;
    size_t count = net->count + 1, later = net->count - at;
    bool room = DLR_RESERVE(ctx, net->keys, net->key_capacity, count) &&
                DLR_RESERVE(ctx, net->tensors, net->tensor_capacity, count) &&
                DLR_RESERVE(ctx, net->notes, net->note_capacity, count);
    char *copy = room ? dlr_copy_text(ctx, key) : NULL;
    if (!copy) return dlr_fail_host_memory(ctx, "net");
    memmove((void *)(net->keys + at + 1), (void *)(net->keys + at), later * sizeof(char *));
    memmove((void *)(net->tensors + at + 1), (void *)(net->tensors + at), later * sizeof(dlr_tensor *));
    memmove(net->notes + at + 1, net->notes + at, later * sizeof *net->notes);
    net->keys[at] = copy;
    net->tensors[at] = dlr_keep(ctx, x);
    net->notes[at] = (dlr_net_notes){0};
    net->count = count;
    return true;
}

/* A GPU's convolutions want their weights with the channels last. */
static dlr_tensor *new_tensor(dlr_context *ctx, const char *op, bool is_count, const int64_t *shape, int ndim) {
    if (!dlr_on_default_device(ctx)) return NULL;
    bool channels_last = ndim == 4 && ctx->devices.working != &ctx->devices.cpu;
    return (channels_last ? dlr_new_channels_last : dlr_new)(ctx, op, is_count ? DLR_INT64 : DLR_FLOAT32, shape, ndim);
}

static dlr_tensor *initialise(dlr_context *ctx, dlr_tensor *x, const dlr_net_wish *wish) {
    if (wish->bound != 0) return dlr_uniform_(ctx, x, -wish->bound, wish->bound);
    return wish->std != 0 ? dlr_normal_(ctx, x, wish->mean, wish->std) : dlr_fill_(ctx, x, wish->mean);
}

static bool spell_key(dlr_context *ctx, const char *op, const dlr_net_wish *wish, char *key) {
    if (!wish->name) return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected a name, got NULL", op);
    int length =
        snprintf(key, DLR_MAX_KEY + 1, "%s%s%s", wish->name, *wish->name && *wish->suffix ? "." : "", wish->suffix);
    return (length > 0 && length <= DLR_MAX_KEY) ||
           dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: a key has 1 to %d bytes, got '%.60s' with %d", op, DLR_MAX_KEY, key,
                    length);
}

static bool fits(const dlr_tensor *x, const dlr_net_wish *wish) {
    return x->ndim == wish->ndim && (x->dtype == DLR_INT64) == wish->is_count &&
           (!x->ndim || memcmp(x->shape, wish->shape, (size_t)x->ndim * sizeof *x->shape) == 0);
}

dlr_tensor *dlr_net_entry(dlr_context *ctx, const char *op, dlr_net *net, dlr_net_wish wish) {
    char key[DLR_MAX_KEY + 1];
    size_t at;
    if (!dlr_check_net(ctx, op, net) || !spell_key(ctx, op, &wish, key) ||
        !dlr_check_shape(ctx, op, wish.shape, wish.ndim))
        return NULL;
    if (!find(net, key, &at)) {
        if (net->sealed)
            return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: the loaded weights have no '%s'; is the layer's name right?",
                            op, key);
        dlr_tensor *made = initialise(ctx, new_tensor(ctx, op, wish.is_count, wish.shape, wish.ndim), &wish);
        if (!insert(ctx, net, at, key, made)) return NULL;
    }
    dlr_tensor *x = net->tensors[at];
    if (!fits(x, &wish))
        return dlr_fail(
            ctx, DLR_ERROR_ARGUMENT,
            "%s: '%s' is %s %s, but this call needs %s %s; has the input changed, or is the name used twice?", op, key,
            dlr_dtype_name(x->dtype), dlr_shape_text(x).text, wish.is_count ? "int64" : "float32",
            dlr_sizes_text(wish.shape, wish.ndim).text);
    if (x->storage->lost && !net->sealed) /* the step that made it was dropped */
        dlr_copy_(ctx, dlr_detach(ctx, x), initialise(ctx, dlr_new_like(ctx, x, x->dtype), &wish));
    if (!net->notes[at].used) net->notes[at].used = dlr_set_requires_grad(ctx, x, !wish.is_buffer) == DLR_OK;
    return dlr_failed(ctx) ? NULL : x;
}

dlr_tensor *dlr_net_parameter(dlr_context *ctx, dlr_net *net, const char *key, const int64_t *shape, int ndim,
                              double mean, double std) {
    return dlr_net_entry(ctx, "parameter", net, (dlr_net_wish){key, "", shape, ndim, .mean = mean, .std = std});
}

dlr_tensor *dlr_net_buffer(dlr_context *ctx, dlr_net *net, const char *key, const int64_t *shape, int ndim,
                           double value) {
    return dlr_net_entry(ctx, "buffer", net, (dlr_net_wish){key, "", shape, ndim, .is_buffer = true, .mean = value});
}

dlr_tensor *dlr_net_get(dlr_context *ctx, dlr_net *net, const char *key) {
    size_t at;
    if (!dlr_check_net(ctx, "net_get", net)) return NULL;
    if (key && find(net, key, &at)) return net->tensors[at];
    return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "net_get: the net has no '%.255s'%s", key ? key : "",
                    net->count ? "" : "; layers make their entries when they are first called");
}

/* ---- Loading ---- */

static const char load[] = "load_state_dict";

static void fail_twice(dlr_context *ctx, const char *key) {
    dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: '%.255s' is given twice", load, key);
}

static void take_all(dlr_context *ctx, dlr_net *net, dlr_state_dict state) {
    size_t at;
    for (int i = 0; i < state.count && !dlr_failed(ctx); i++) {
        dlr_tensor *x = state.tensors[i];
        if (find(net, state.keys[i], &at)) fail_twice(ctx, state.keys[i]);
        insert(ctx, net, at, state.keys[i],
               dlr_copy_(ctx, new_tensor(ctx, load, !dlr_is_float(x->dtype), x->shape, x->ndim), x));
    }
    net->sealed = !dlr_failed(ctx);
    if (!net->sealed) remove_all(net);
}

/* The first few keys of a kind, for a message. */
typedef struct key_list {
    char text[400];
    size_t length;
    int count, shown;
} key_list;

static void list_key(key_list *list, const char *key) {
    if (list->count++ > list->shown || list->length + strlen(key) + sizeof ", ''" > sizeof list->text) return;
    list->length += (size_t)sprintf(list->text + list->length, "%s'%s'", list->shown++ ? ", " : "", key);
}

/* Sets `sources` to the tensor for each entry. */
static bool match(dlr_context *ctx, const dlr_net *net, dlr_state_dict state, dlr_tensor **sources) {
    key_list missing = {""}, extra = {""};
    size_t at;
    for (int i = 0; i < state.count; i++) {
        dlr_tensor *x = state.tensors[i];
        if (!find(net, state.keys[i], &at)) {
            list_key(&extra, state.keys[i]);
            continue;
        }
        if (sources[at]) fail_twice(ctx, state.keys[i]);
        if (!dlr_same_shape(x, net->tensors[at]))
            dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: '%s' is %s in the net, but %s was given", load, state.keys[i],
                     dlr_shape_text(net->tensors[at]).text, dlr_shape_text(x).text);
        sources[at] = x;
    }
    for (at = 0; at < net->count; at++)
        if (!sources[at]) list_key(&missing, net->keys[at]);
    if (missing.count || extra.count)
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: the keys differ from the net's: %d missing (%s%s) and %d extra (%s%s)",
                 load, missing.count, missing.text, missing.shown < missing.count ? " ..." : "", extra.count,
                 extra.text, extra.shown < extra.count ? " ..." : "");
    return !dlr_failed(ctx);
}

static void copy_all(dlr_context *ctx, dlr_net *net, dlr_state_dict state) {
    dlr_tensor **sources = (dlr_tensor **)dlr_allocate(ctx, net->count, sizeof(dlr_tensor *));
    if (!sources) dlr_fail_host_memory(ctx, load);
    if (sources && match(ctx, net, state, sources))
        for (size_t i = 0; i < net->count; i++) dlr_assign(ctx, load, net->tensors[i], sources[i]);
    dlr_free((void *)sources);
}

dlr_status dlr_net_load_state_dict(dlr_context *ctx, dlr_net *net, dlr_state_dict state) {
    bool given = state.count == 0 || (state.count > 0 && state.keys && state.tensors);
    for (int i = 0; given && i < state.count; i++) given = state.keys[i] && state.tensors[i];
    if (!given) dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected %d keys and tensors, got NULL", load, state.count);
    if (!given || !dlr_check_net(ctx, load, net) || dlr_scope_begin(ctx) != DLR_OK) return ctx->status;
    bool tracking = dlr_set_grad_enabled(ctx, false);
    (net->count ? copy_all : take_all)(ctx, net, state);
    dlr_set_grad_enabled(ctx, tracking);
    dlr_scope_end(ctx);
    return ctx->status;
}
