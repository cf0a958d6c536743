/* Loading a model file: its header, its checksums and its weights. */
#include "model/model.h"
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the file's words are read in place");

#define MAGIC "\211DLRUN\r\n"
enum { VERSION = 1, MAX_GRAPH_BYTES = 1 << 28 };

typedef struct header {
    char magic[8];
    uint64_t version, graph_bytes, weight_bytes, graph_crc, weight_crc;
} header;

/* An open file, or bytes in memory. */
typedef struct source {
    dlr_context *ctx;
    const char *label;
    int descriptor;
    const char *data;
    uint64_t left;
} source;

static bool damaged(const source *s, const char *problem) {
    return dlr_fail(s->ctx, DLR_ERROR_FILE, "model_load: %s is damaged: %s; copy or export it again", s->label,
                    problem);
}

static bool unreadable(const source *s, const char *cause) {
    return dlr_fail(s->ctx, DLR_ERROR_FILE, "model_load: cannot read %s: %s", s->label, cause);
}

/* `bytes` is at most s->left. */
static bool take(source *s, void *buffer, size_t bytes) {
    s->left -= bytes;
    if (s->data) {
        memcpy(buffer, s->data, bytes);
        s->data += bytes;
        return true;
    }
    for (size_t done = 0; done < bytes;) {
        ssize_t got = read(s->descriptor, (char *)buffer + done, bytes - done);
        if (got > 0)
            done += (size_t)got;
        else if (got == 0 || errno != EINTR)
            return unreadable(s, got ? strerror(errno) : "it shrank while it was read");
    }
    return true;
}

static bool take_header(source *s, header *h) {
    bool is_whole = s->left >= sizeof *h;
    if (!take(s, h, is_whole ? sizeof *h : (size_t)s->left)) return false;
    if (memcmp(h->magic, MAGIC, sizeof h->magic) != 0)
        return dlr_fail(s->ctx, DLR_ERROR_FILE,
                        "model_load: %s is not an exported model; dl.export and `dlrun export` write one, as NAME.dlr",
                        s->label);
    if (is_whole && h->version != VERSION)
        return dlr_fail(s->ctx, DLR_ERROR_FILE,
                        "model_load: %s has format version %llu, and dlrun %s reads version %d; it needs the release "
                        "that exported it",
                        s->label, (unsigned long long)h->version, dlr_version(), VERSION);
    if (!is_whole || h->graph_bytes > s->left || h->weight_bytes > s->left - h->graph_bytes)
        return damaged(s, "it is cut short");
    if (h->graph_bytes % 8 || h->graph_bytes + h->weight_bytes != s->left) return damaged(s, "its length is wrong");
    return h->graph_bytes <= MAX_GRAPH_BYTES || damaged(s, "its graph is past the limit of 256 MiB");
}

static bool take_graph(source *s, const header *h, dlr_model *model) {
    size_t bytes = (size_t)h->graph_bytes;
    model->graph = dlr_allocate(s->ctx, bytes + 1, 1);
    if (!model->graph) return dlr_fail(s->ctx, DLR_ERROR_MEMORY, "model_load: out of memory for %s", s->label);
    if (!take(s, model->graph, bytes)) return false;
    if (dlr_crc32(0, model->graph, bytes) != h->graph_crc) return damaged(s, "its graph's checksum is wrong");
    const char *problem = dlr_model_parse(model, bytes / 8, s->label);
    return !problem || damaged(s, problem);
}

/* Returns it kept. It is read-only, so that no graph can change it. */
static dlr_tensor *take_weight(source *s, const dlr_model_entry *entry, const char *device, uint32_t *crc) {
    uint64_t bytes = dlr_dtype_size(entry->dtype), span = bytes;
    bool overflows = false;
    for (int d = 0; d < entry->ndim; d++) {
        bytes *= (uint64_t)entry->shape[d];
        overflows |= __builtin_mul_overflow(span, (uint64_t)dlr_max64(entry->shape[d], 1), &span) || span >> 59;
    }
    if (overflows || bytes > s->left) {
        damaged(s, "a weight is larger than the file");
        return NULL;
    }
    if (dlr_scope_begin(s->ctx) != DLR_OK) return NULL;
    dlr_tensor *x = dlr_empty_on_host(s->ctx, entry->dtype, entry->shape, entry->ndim);
    uint8_t *data = x ? dlr_borrow_data(s->ctx, x) : NULL;
    if (data && take(s, data, (size_t)bytes)) {
        *crc = dlr_crc32(*crc, data, (size_t)bytes);
        for (size_t at = 0; entry->dtype == DLR_BOOL && at < bytes; at++) data[at] = data[at] != 0;
    }
    x = dlr_failed(s->ctx) ? NULL : dlr_keep(s->ctx, dlr_to_device(s->ctx, x, device));
    if (x) x->read_only = true;
    dlr_scope_end(s->ctx);
    return x;
}

static bool take_weights(source *s, const header *h, dlr_model *model) {
    uint32_t crc = 0;
    for (int index = 0; index < model->weights.count; index++) {
        dlr_tensor *x = take_weight(s, &model->weights.at[index], model->device, &crc);
        if (!x) return false;
        model->values[model->inputs.count + index] = x;
    }
    if (s->left) return damaged(s, "something follows its weights");
    return crc == h->weight_crc || damaged(s, "its weights' checksum is wrong");
}

static dlr_model *load(source *s) {
    header h = {0};
    const char *device = take_header(s, &h) ? dlr_default_device(s->ctx) : NULL;
    if (!device) return NULL;
    dlr_model *model = dlr_allocate(s->ctx, 1, sizeof *model);
    if (!model) return dlr_fail(s->ctx, DLR_ERROR_MEMORY, "model_load: out of memory for %s", s->label);
    model->ctx = s->ctx;
    model->device = device;
    if (take_graph(s, &h, model) && take_weights(s, &h, model)) return model;
    dlr_model_free(model);
    return NULL;
}

dlr_model *dlr_model_from_data(dlr_context *ctx, const void *data, size_t bytes) {
    if (!data) return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "model_from_data: expected data, got NULL");
    return dlr_failed(ctx) ? NULL : load(&(source){ctx, "the data", -1, data, bytes});
}

dlr_model *dlr_model_load(dlr_context *ctx, const char *path) {
    if (!path) return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "model_load: expected a path, got NULL");
    if (dlr_failed(ctx)) return NULL;
    source s = {ctx, path, open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK), NULL, 0}; /* a pipe must not block */
    struct stat status;
    dlr_model *model = NULL;
    if (s.descriptor < 0 || fstat(s.descriptor, &status) != 0) {
        unreadable(&s, strerror(errno));
    } else if (!S_ISREG(status.st_mode)) {
        unreadable(&s, "it is a folder, a pipe or a device, not a file");
    } else {
        s.left = (uint64_t)status.st_size;
        model = load(&s);
    }
    if (s.descriptor >= 0) close(s.descriptor);
    return model;
}

void dlr_model_free(dlr_model *model) {
    if (!model) return;
    for (int index = 0; model->values && index < model->weights.count; index++)
        dlr_release(model->ctx, model->values[model->inputs.count + index]);
    void *blocks[] = {model->graph,        model->metadata,      model->nodes,  model->inputs.at,     model->weights.at,
                      model->outputs.at,   model->output_values, model->values, model->room.integers, model->room.reals,
                      model->room.tensors, model->room.text,     model};
    for (size_t index = 0; index < sizeof blocks / sizeof *blocks; index++) dlr_free(blocks[index]);
}

static const dlr_model_entry *entry_at(const dlr_model_entries *entries, int index) {
    return index >= 0 && index < entries->count ? &entries->at[index] : NULL;
}

const dlr_model_entry *dlr_model_input(const dlr_model *model, int index) {
    return model ? entry_at(&model->inputs, index) : NULL;
}

const dlr_model_entry *dlr_model_output(const dlr_model *model, int index) {
    return model ? entry_at(&model->outputs, index) : NULL;
}

const dlr_model_entry *dlr_model_weight(const dlr_model *model, int index) {
    return model ? entry_at(&model->weights, index) : NULL;
}

const char *dlr_model_op(const dlr_model *model, int index) {
    return model && index >= 0 && index < model->node_count ? model->nodes[index].operation->signature.name : NULL;
}

const char *dlr_model_metadata_key(const dlr_model *model, int index) {
    return model && index >= 0 && index < model->metadata_count ? model->metadata[index].key : NULL;
}

const char *dlr_model_metadata(const dlr_model *model, const char *key) {
    for (int index = 0; model && key && index < model->metadata_count; index++)
        if (strcmp(model->metadata[index].key, key) == 0) return model->metadata[index].value;
    return NULL;
}
