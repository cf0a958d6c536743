/* What every reader needs: errors, strings, the lists of entries and metadata, and checked sizes. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "format.h"

struct dlr_file_text {
    struct dlr_file_text *next;
    char text[];
};

bool dlr_file_fail(dlr_context *ctx, const dlr_file *file, const char *format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    dlr_fail(ctx, DLR_ERROR_FILE, "load: %s %s", file->path, text);
    return false;
}

void *dlr_allocated(dlr_context *ctx, const char *op, void *memory) {
    return memory ? memory : dlr_fail(ctx, DLR_ERROR_MEMORY, "%s: out of memory", op);
}

const char *dlr_file_text(dlr_context *ctx, dlr_file *file, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    struct dlr_file_text *text = dlr_allocated(ctx, "load", length < 0 ? NULL : malloc(sizeof *text + length + 1));
    if (!text) return NULL;
    va_start(arguments, format);
    vsnprintf(text->text, (size_t)length + 1, format, arguments);
    va_end(arguments);
    text->next = file->texts;
    file->texts = text;
    return text->text;
}

void dlr_file_free_texts(dlr_file *file) {
    while (file->texts) {
        struct dlr_file_text *next = file->texts->next;
        free(file->texts);
        file->texts = next;
    }
}

/* Returns the list with room for one more item, or NULL, leaving the list as it was. */
static void *with_room(dlr_context *ctx, void *items, size_t count, size_t *capacity, size_t item_size) {
    if (dlr_error(ctx)) return NULL;
    if (count < *capacity) return items;
    items = dlr_allocated(ctx, "load", realloc(items, (2 * count + 8) * item_size));
    if (items) *capacity = 2 * count + 8;
    return items;
}

void dlr_file_add_entry(dlr_context *ctx, dlr_file *file, const dlr_entry *entry) {
    dlr_entry *entries = with_room(ctx, file->entries, file->count, &file->capacity, sizeof *entries);
    if (!entries) return;
    file->entries = entries;
    entries[file->count++] = *entry;
}

void dlr_file_add_metadata(dlr_context *ctx, dlr_file *file, const char *key, const char *value) {
    dlr_metadata pair = {dlr_file_text(ctx, file, "%s", key), dlr_file_text(ctx, file, "%s", value)};
    dlr_metadata *metadata =
        with_room(ctx, file->metadata, file->metadata_count, &file->metadata_capacity, sizeof pair);
    if (!metadata) return;
    file->metadata = metadata;
    metadata[file->metadata_count++] = pair;
}

bool dlr_file_read_at(dlr_context *ctx, dlr_file *file, uint64_t offset, void *data, size_t bytes) {
    if (file->memory) {
        if (offset > file->size || bytes > file->size - offset) return dlr_file_fail(ctx, file, "is cut off");
        memcpy(data, file->memory + offset, bytes);
        return true;
    }
    for (size_t done = 0; done < bytes;) {
        ssize_t count = pread(file->descriptor, (char *)data + done, bytes - done, (off_t)(offset + done));
        if (count < 0 && errno == EINTR) continue;
        if (count < 0) return dlr_fail_errno(ctx, "load", "read", file->path, errno) == DLR_OK;
        if (count == 0) return dlr_file_fail(ctx, file, "is cut off: it shrank while it was being read");
        done += (size_t)count;
    }
    return true;
}

void dlr_file_read_plain(dlr_context *ctx, dlr_file *file, const dlr_entry *entry, void *data) {
    dlr_file_read_at(ctx, file, entry->offset, data, entry->bytes);
}

static const char overflows[] = "its shape overflows a 64-bit size";

void dlr_entry_add_dimension(dlr_entry *entry, uint64_t size) {
    _Static_assert(DLR_MAX_DIMS == 8, "the message below names the limit");
    dlr_file_entry *about = &entry->about;
    if (about->problem) return;
    if (about->ndim == DLR_MAX_DIMS) {
        about->problem = "it has more than 8 dimensions";
    } else if (size > INT64_MAX) {
        about->problem = overflows;
    } else {
        about->shape[about->ndim++] = (int64_t)size;
    }
}

void dlr_entry_measure(dlr_entry *entry) {
    dlr_file_entry *about = &entry->about;
    if (about->problem) return;
    int64_t bytes = (int64_t)dlr_dtype_size(about->dtype);
    bool empty = false;
    for (int d = 0; d < about->ndim; d++) {
        if (about->shape[d] == 0) {
            empty = true;
        } else if (__builtin_mul_overflow(bytes, about->shape[d], &bytes)) {
            about->problem = overflows;
            return;
        }
    }
    entry->bytes = empty ? 0 : (uint64_t)bytes;
}
