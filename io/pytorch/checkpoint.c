/* The two containers of torch.save. The zip archive has a folder with data.pkl and a data/KEY for each storage. The
 * legacy file has five pickles (a magic number, a version, the host, the data, the keys), and then for each key a count
 * and the values, little-endian on any host. */
#include <stdlib.h>
#include <string.h>

#include "../archive.h"
#include "pickle.h"
#include "tensor.h"

typedef struct checkpoint {
    dlr_pickle pickle;
    dlr_pickled *root;
    zip_t *archive; /* NULL for a legacy file */
    const char *folder;
    dlr_member stream; /* data.pkl, while it is being read */
    bool big_endian;
} checkpoint;

static int by_key(const void *a, const void *b) {
    return strcmp((*(dlr_pickled_storage *const *)a)->key, (*(dlr_pickled_storage *const *)b)->key);
}

/* Leaves one storage for each key, sorted. */
static void join_storages(dlr_context *ctx, dlr_pickle *pickle) {
    if (dlr_error(ctx) || !pickle->storage_count) return;
    dlr_pickled_storage **storages = pickle->storages;
    qsort(storages, pickle->storage_count, sizeof *storages, by_key);
    size_t count = 0;
    for (size_t i = 0; i < pickle->storage_count; i++) {
        if (!count || by_key(&storages[count - 1], &storages[i]) != 0) storages[count++] = storages[i];
        storages[i]->first = storages[count - 1];
        if (storages[i]->bytes != storages[i]->first->bytes) {
            dlr_file_fail(ctx, pickle->file, "is damaged: it gives two sizes for one storage");
        }
    }
    pickle->storage_count = count;
    for (dlr_pickled_tensor *tensor = pickle->tensors; tensor; tensor = tensor->next) {
        tensor->storage = tensor->storage->first;
    }
}

static void open_legacy(dlr_context *ctx, dlr_file *file, checkpoint *in) {
    dlr_pickle *pickle = &in->pickle;
    *pickle = (dlr_pickle){file, file->size, dlr_file_read_at};
    for (int i = 0; i < 4; i++) in->root = dlr_unpickle(ctx, pickle);
    const dlr_pickled *keys = dlr_unpickle(ctx, pickle);
    join_storages(ctx, pickle);
    if (dlr_error(ctx) || keys->kind != DLR_PICKLED_LIST || !pickle->storage_count) return;
    uint64_t offset = pickle->position, count;
    for (size_t i = 0; i < keys->count; i++) {
        dlr_pickled_storage *wanted = &(dlr_pickled_storage){keys->items[i]->text ? keys->items[i]->text : ""};
        dlr_pickled_storage **found = bsearch(&wanted, pickle->storages, pickle->storage_count, sizeof wanted, by_key);
        if (!found) return;
        dlr_pickled_storage *storage = *found;
        if (sizeof count + storage->bytes > file->size - offset) {
            dlr_file_fail(ctx, file, "is cut off: it ends within the values of its tensors");
            return;
        }
        if (!dlr_file_read_at(ctx, file, offset, &count, sizeof count)) return;
        storage->found = count == storage->bytes / storage->width;
        storage->place = offset + sizeof count;
        offset = storage->place + storage->bytes;
    }
}

/* Whether the checkpoint's folder has this member, with sound sizes. */
static bool find_member(dlr_context *ctx, dlr_file *file, const char *name, const char *key, zip_stat_t *status) {
    const checkpoint *in = file->state;
    const char *path = dlr_file_text(ctx, file, "%s%s%s", in->folder, name, key);
    if (!path || zip_stat(in->archive, path, 0, status) != 0) return false;
    const char *problem = dlr_member_problem(file, status);
    return !problem || dlr_file_fail(ctx, file, "has a member '%.100s' that cannot be read: %s", path, problem);
}

static bool read_whole_member(dlr_context *ctx, dlr_file *file, uint64_t index, void *data, size_t bytes) {
    dlr_member member;
    dlr_member_open(ctx, file, ((checkpoint *)file->state)->archive, index, &member);
    return dlr_member_close(ctx, file, &member, dlr_member_read(ctx, file, &member, data, bytes));
}

static bool read_pickle(dlr_context *ctx, dlr_file *file, uint64_t offset, void *data, size_t bytes) {
    (void)offset;
    return dlr_member_read(ctx, file, &((checkpoint *)file->state)->stream, data, bytes);
}

static void read_byte_order(dlr_context *ctx, dlr_file *file, checkpoint *in) {
    zip_stat_t status;
    char order[8] = "";
    if (!find_member(ctx, file, "byteorder", "", &status)) return;
    if (status.size < sizeof order) read_whole_member(ctx, file, status.index, order, status.size);
    in->big_endian = strcmp(order, "big") == 0;
    if (!in->big_endian && strcmp(order, "little") != 0) dlr_file_fail(ctx, file, "is damaged: it has no byte order");
}

static void open_archive(dlr_context *ctx, dlr_file *file, checkpoint *in) {
    enum { MAX_FOLDER_BYTES = 300 };
    dlr_pickle *pickle = &in->pickle;
    zip_stat_t status;
    if (strlen(in->folder) > MAX_FOLDER_BYTES) dlr_file_fail(ctx, file, "is damaged: its folder's name is too long");
    if (find_member(ctx, file, "constants.pkl", "", &status)) {
        dlr_file_fail(ctx, file,
                      "is a TorchScript archive, and dlrun runs no code from a file. In PyTorch, save its weights "
                      "with torch.save(torch.jit.load(path).state_dict(), new_path)");
    }
    read_byte_order(ctx, file, in);
    if (!find_member(ctx, file, "data.pkl", "", &status)) dlr_file_fail(ctx, file, "is damaged: it lacks data.pkl");
    if (dlr_error(ctx)) return;
    *pickle = (dlr_pickle){file, status.size, read_pickle};
    dlr_member_open(ctx, file, in->archive, status.index, &in->stream);
    in->root = dlr_unpickle(ctx, pickle);
    dlr_member_close(ctx, file, &in->stream, pickle->filled == pickle->size);
    join_storages(ctx, pickle);
    uint64_t packed = 0;
    for (size_t i = 0; !dlr_error(ctx) && i < pickle->storage_count; i++) {
        dlr_pickled_storage *storage = pickle->storages[i];
        if (!find_member(ctx, file, "data/", storage->key, &status)) return;
        storage->found = status.size == storage->bytes;
        storage->place = status.index;
        packed += status.comp_size;
        if (packed > file->size) dlr_file_fail(ctx, file, "is damaged: its members overlap");
    }
}

void dlr_pytorch_open(dlr_context *ctx, dlr_file *file, zip_t *archive, const char *folder) {
    checkpoint *in = dlr_allocated(ctx, "load", calloc(1, sizeof *in));
    if (!in) return;
    *in = (checkpoint){.archive = archive, .folder = folder};
    file->format = &dlr_pytorch_format;
    file->state = in;
    (archive ? open_archive : open_legacy)(ctx, file, in);
    for (size_t i = 0; !dlr_error(ctx) && i < in->pickle.storage_count; i++) {
        if (in->pickle.storages[i]->found) continue;
        dlr_file_fail(ctx, file, "is damaged: the values of a tensor are missing, or have the wrong size");
    }
    if (!dlr_error(ctx)) dlr_pickle_list(ctx, &in->pickle, in->root);
}

static void open_pytorch(dlr_context *ctx, dlr_file *file) { dlr_pytorch_open(ctx, file, NULL, NULL); }

static void close_pytorch(dlr_file *file) {
    checkpoint *in = file->state;
    if (!in) return;
    if (in->archive) zip_discard(in->archive);
    dlr_pickle_free(&in->pickle);
    free(in);
}

static const dlr_pickled *value_of(const dlr_entry *entry) { return (const dlr_pickled *)(uintptr_t)entry->member; }

const dlr_pickled *dlr_pytorch_value(dlr_context *ctx, dlr_file *file, const char *name) {
    dlr_entry entry;
    if (!name) return ((checkpoint *)file->state)->root;
    return dlr_file_find(ctx, file, name, &entry) ? value_of(&entry) : NULL;
}

static void read_storage(dlr_context *ctx, dlr_file *file, const dlr_entry *entry, void *data) {
    if (((checkpoint *)file->state)->archive) {
        read_whole_member(ctx, file, entry->offset, data, entry->bytes);
    } else {
        dlr_file_read_plain(ctx, file, entry, data);
    }
}

dlr_tensor *dlr_pytorch_storage(dlr_context *ctx, dlr_file *file, const dlr_pickled_tensor *tensor) {
    const dlr_pickled_storage *storage = tensor->storage;
    dlr_entry entry = {.about = {"", NULL, tensor->dtype}, .offset = storage->place};
    entry.big_endian = ((checkpoint *)file->state)->big_endian;
    dlr_entry_add_dimension(&entry, storage->bytes / dlr_dtype_size(tensor->dtype));
    dlr_entry_measure(&entry);
    return dlr_file_read_entry(ctx, file, &entry);
}

dlr_tensor *dlr_pytorch_view(dlr_context *ctx, dlr_tensor *storage, const dlr_pickled_tensor *tensor) {
    dlr_tensor *view = dlr_alias(ctx, storage);
    if (!view) return NULL;
    view->ndim = tensor->ndim;
    view->offset = tensor->offset;
    memcpy(view->shape, tensor->shape, sizeof view->shape);
    memcpy(view->stride, tensor->stride, sizeof view->stride);
    return view;
}

static dlr_tensor *read_view(dlr_context *ctx, dlr_file *file, const dlr_entry *entry) {
    const dlr_pickled_tensor *tensor = value_of(entry)->tensor;
    return dlr_pytorch_view(ctx, dlr_pytorch_storage(ctx, file, tensor), tensor);
}

const dlr_format dlr_pytorch_format = {.name = "pytorch",
                                       .default_name = "",
                                       .open = open_pytorch,
                                       .read = read_storage,
                                       .read_view = read_view,
                                       .close = close_pytorch};
