/* Opens a tensor file of any format, lists it, and reads its entries straight into tensors. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "format.h"
#include "messages.h"

bool dlr_file_open_descriptor(dlr_context *ctx, dlr_file *file) {
    /* Without O_NONBLOCK, opening a pipe would wait for a writer. */
    file->descriptor = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (file->descriptor < 0 && errno == ENOENT) return dlr_file_fail(ctx, file, "does not exist");
    struct stat status;
    if (file->descriptor < 0 || fstat(file->descriptor, &status) != 0) {
        return dlr_fail_errno(ctx, "load", "read", file->path, errno) == DLR_OK;
    }
    if (S_ISDIR(status.st_mode)) return dlr_file_fail(ctx, file, "is a folder, not a file");
    if (!S_ISREG(status.st_mode)) return dlr_file_fail(ctx, file, "is a device or a pipe, not a file");
    file->size = (uint64_t)status.st_size;
    return true;
}

static dlr_file *new_file(dlr_context *ctx, const char *path) {
    if (!dlr_path_usable(ctx, "load", path)) return NULL;
    errno = 0;
    dlr_file *file = dlr_allocated(ctx, "load", calloc(1, sizeof *file));
    if (!file) return NULL;
    file->descriptor = -1;
    file->path = dlr_file_text(ctx, file, "%s", path);
    return file;
}

/* Jansson and libzip report some failed allocations as bad syntax, and a sound file must not be called damaged. So
 * errno is cleared before a format's work, and this follows it. Damage can make libhdf5 ask for any amount, so its word
 * stands. */
static void blame_memory_if_short(dlr_context *ctx, const dlr_file *file) {
    if (errno != ENOMEM || file->format == &dlr_hdf5_format) return;
    bool blamed = dlr_error_status(ctx) == DLR_ERROR_FILE;
    for (size_t i = 0; i < file->count && !dlr_error(ctx); i++) blamed |= file->entries[i].about.problem != NULL;
    if (!blamed) return;
    dlr_clear_error(ctx);
    dlr_fail(ctx, DLR_ERROR_MEMORY, "load: out of memory while reading %s", file->path);
}

static dlr_file *unless_failed(dlr_context *ctx, dlr_file *file) {
    blame_memory_if_short(ctx, file);
    if (!dlr_error(ctx)) return file;
    dlr_file_close(file);
    return NULL;
}

dlr_file *dlr_file_open_as(dlr_context *ctx, const char *path, const dlr_format *format,
                           void (*open_with)(dlr_context *, dlr_file *, const void *options), const void *options) {
    dlr_file *file = new_file(ctx, path);
    if (!file) return NULL;
    if (file->path && dlr_file_open_descriptor(ctx, file)) file->format = dlr_identify(ctx, file);
    if (file->format && file->format == format) {
        open_with(ctx, file, options);
    } else if (file->format) {
        file->format->open(ctx, file); /* which may tell better what the file is */
        if (format) dlr_file_fail(ctx, file, "is in the format %s, not %s", file->format->name, format->name);
    }
    return unless_failed(ctx, file);
}

dlr_file *dlr_file_open_bytes(dlr_context *ctx, const char *name, const void *bytes, size_t size) {
    dlr_file *file = new_file(ctx, name);
    if (!file) return NULL;
    file->memory = bytes;
    file->size = size;
    file->format = &dlr_safetensors_format;
    if (file->path) file->format->open(ctx, file);
    return unless_failed(ctx, file);
}

dlr_file *dlr_file_open(dlr_context *ctx, const char *path) { return dlr_file_open_as(ctx, path, NULL, NULL, NULL); }

void dlr_file_close(dlr_file *file) {
    if (!file) return;
    if (file->format && file->format->close) file->format->close(file);
    if (file->descriptor >= 0) close(file->descriptor);
    dlr_file_free_texts(file);
    free(file->entries);
    free(file->listing);
    free(file->metadata);
    free(file);
}

const char *dlr_file_format(const dlr_file *file) { return file ? file->format->name : NULL; }

static bool usable(dlr_context *ctx, bool arguments_given) {
    if (!arguments_given) dlr_fail(ctx, DLR_ERROR_ARGUMENT, "load: the file, or a place for a result, is NULL");
    return !dlr_error(ctx);
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const dlr_entry *)a)->about.name, ((const dlr_entry *)b)->about.name);
}

static bool complete_listing(dlr_context *ctx, dlr_file *file) {
    if (file->listing) return true;
    if (file->format->list_entries) {
        file->count = 0; /* an earlier attempt may have stopped half way */
        file->format->list_entries(ctx, file);
        if (dlr_error(ctx)) return false;
    }
    file->listing = dlr_allocated(ctx, "load", calloc(file->count + 1, sizeof *file->listing));
    if (!file->listing) return false;
    dlr_entry *entries = file->entries;
    if (file->count) qsort(entries, file->count, sizeof *entries, by_name);
    for (size_t i = 1; i < file->count; i++) {
        if (by_name(&entries[i - 1], &entries[i]) != 0) continue;
        entries[i - 1].about.problem = entries[i].about.problem = "the file has several entries of this name";
    }
    for (size_t i = 0; i < file->count; i++) file->listing[i] = entries[i].about;
    return true;
}

dlr_status dlr_file_entries(dlr_context *ctx, dlr_file *file, const dlr_file_entry **entries, int64_t *count) {
    if (!usable(ctx, file && entries && count) || !complete_listing(ctx, file)) return dlr_error_status(ctx);
    *entries = file->listing;
    *count = (int64_t)file->count;
    return DLR_OK;
}

dlr_status dlr_file_metadata(dlr_context *ctx, dlr_file *file, const dlr_metadata **metadata, int64_t *count) {
    if (!usable(ctx, file && metadata && count)) return dlr_error_status(ctx);
    if (file->format->list_metadata && !file->metadata_listed) {
        file->metadata_count = 0;
        file->format->list_metadata(ctx, file);
        if (dlr_error(ctx)) return dlr_error_status(ctx);
        file->metadata_listed = true;
    }
    *metadata = file->metadata;
    *count = (int64_t)file->metadata_count;
    return DLR_OK;
}

typedef struct name_list {
    char text[480];
} name_list;

/* As many names as fit in a message. */
static name_list names_text(const dlr_file *file) {
    name_list names = {"no entries"};
    size_t length = 0, shown = 0, room = sizeof names.text - 40;
    for (; shown < file->count; shown++) {
        const char *name = file->entries[shown].about.name;
        if (shown && length + strlen(name) > room) break;
        length += (size_t)sprintf(names.text + length, "%s'%.*s'", shown ? ", " : "", (int)room, name);
    }
    if (shown < file->count) sprintf(names.text + length, " and %zu more", file->count - shown);
    return names;
}

bool dlr_file_find(dlr_context *ctx, dlr_file *file, const char *name, dlr_entry *entry) {
    *entry = (dlr_entry){.about.name = name};
    if (name && file->format->find && file->format->find(ctx, file, entry)) return !dlr_error(ctx);
    if (dlr_error(ctx) || !complete_listing(ctx, file)) return false;
    const dlr_entry *found = NULL;
    if (name && file->count) found = bsearch(entry, file->entries, file->count, sizeof *entry, by_name);
    if (!name && file->count == 1) found = file->entries;
    if (found) {
        *entry = *found;
    } else if (!name) {
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "load: name the entry to read: %s holds %s", file->path,
                 names_text(file).text);
    } else if (!file->format->default_name) {
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "load: %s has no entry '%.100s': a .npy file holds one array, without a name",
                 file->path, name);
    } else {
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "load: %s has no entry '%.100s'; it holds %s", file->path, name,
                 names_text(file).text);
    }
    return found != NULL;
}

void dlr_entry_normalize(const dlr_entry *entry, unsigned char *data) {
    size_t width = dlr_dtype_size(entry->about.dtype);
    if (entry->about.dtype == DLR_BOOL) {
        for (size_t i = 0; i < entry->bytes; i++) data[i] = data[i] != 0;
    }
    for (size_t start = 0; entry->big_endian && start < entry->bytes; start += width) {
        for (size_t low = start, high = start + width - 1; low < high; low++, high--) {
            unsigned char byte = data[low];
            data[low] = data[high];
            data[high] = byte;
        }
    }
}

/* Adds the file and the entry to the engine's error about a tensor that it could not make. */
static void *explain_failed_tensor(dlr_context *ctx, const dlr_file *file, const char *label, const char *device) {
    char cause[512];
    snprintf(cause, sizeof cause, "%s", dlr_error(ctx));
    dlr_status status = dlr_error_status(ctx) == DLR_ERROR_MEMORY ? DLR_ERROR_MEMORY : DLR_ERROR_FILE;
    dlr_clear_error(ctx);
    return dlr_fail(ctx, status, "load: %s%s does not fit in memory (%s)%s", label, file->path, cause,
                    strcmp(device, "cpu") == 0 ? "" : "; load it onto the device \"cpu\", and move it in parts");
}

/* A column-major array is read as its transpose and returned as a view, so that it is never in memory twice. */
static dlr_tensor *read_entry(dlr_context *ctx, dlr_file *file, const dlr_entry *entry) {
    const dlr_file_entry *about = &entry->about;
    char label[128] = "";
    if (*about->name) snprintf(label, sizeof label, "'%.100s' in ", about->name);
    if (about->problem) {
        return dlr_fail(ctx, DLR_ERROR_FILE, "load: %s%s is no tensor: %s", label, file->path, about->problem);
    }
    int64_t order[DLR_MAX_DIMS] = {0}, stored[DLR_MAX_DIMS] = {0};
    for (int d = 0; d < about->ndim; d++) {
        order[d] = entry->column_major ? about->ndim - 1 - d : d;
        stored[d] = about->shape[order[d]];
    }
    const char *device = dlr_default_device(ctx);
    if (!device) return NULL;
    dlr_tensor *x = dlr_empty_on_host(ctx, about->dtype, stored, about->ndim);
    void *data = x ? dlr_borrow_data(ctx, x) : NULL;
    if (dlr_error(ctx)) return explain_failed_tensor(ctx, file, label, "cpu");
    errno = 0;
    if (entry->bytes) file->format->read(ctx, file, entry, data);
    if (dlr_error(ctx)) blame_memory_if_short(ctx, file);
    if (dlr_error(ctx)) return NULL;
    dlr_entry_normalize(entry, data);
    x = dlr_to_device(ctx, x, device);
    if (dlr_error_status(ctx) == DLR_ERROR_MEMORY) return explain_failed_tensor(ctx, file, label, device);
    return entry->column_major && about->ndim > 1 ? dlr_permute(ctx, x, order, about->ndim) : x;
}

dlr_tensor *dlr_file_read_entry(dlr_context *ctx, dlr_file *file, const dlr_entry *entry) {
    return dlr_scope_begin(ctx) == DLR_OK ? dlr_scope_return(ctx, read_entry(ctx, file, entry)) : NULL;
}

dlr_tensor *dlr_file_read(dlr_context *ctx, dlr_file *file, const char *name) {
    dlr_entry entry;
    if (!usable(ctx, file) || !dlr_file_find(ctx, file, name, &entry) || dlr_scope_begin(ctx) != DLR_OK) return NULL;
    bool is_view = file->format->read_view && !entry.about.problem;
    errno = 0;
    dlr_tensor *x = (is_view ? file->format->read_view : read_entry)(ctx, file, &entry);
    if (!x && is_view) blame_memory_if_short(ctx, file);
    return dlr_scope_return(ctx, x);
}

dlr_tensor *dlr_load_tensor(dlr_context *ctx, const char *path, const char *name) {
    dlr_file *file = dlr_file_open(ctx, path);
    dlr_tensor *x = dlr_file_read(ctx, file, name);
    dlr_file_close(file);
    return x;
}
