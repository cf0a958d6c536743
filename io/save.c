/* Checks and sorts what is to be saved, and hands it to the format that the extension names. */
#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>

#include "format.h"
#include "messages.h"

enum { MAX_NAME_BYTES = 4096 };

size_t dlr_tensor_bytes(const dlr_tensor *x) { return (size_t)dlr_numel(x) * dlr_dtype_size(dlr_dtype_of(x)); }

const void *dlr_row_major_values(dlr_context *ctx, dlr_tensor *x) {
    x = dlr_to_device(ctx, dlr_detach(ctx, x), "cpu");
    x = dlr_contiguous(ctx, x);
    const void *values = x ? dlr_borrow_data(ctx, x) : NULL;
    return dlr_error(ctx) ? NULL : values ? values : "";
}

void dlr_output_write_tensor(dlr_context *ctx, dlr_output *output, dlr_tensor *x, dlr_dtype dtype) {
    if (output->error || dlr_scope_begin(ctx) != DLR_OK) return;
    x = dlr_cast(ctx, dlr_detach(ctx, x), dtype);
    const void *values = dlr_row_major_values(ctx, x);
    if (values) dlr_output_write(output, values, dlr_tensor_bytes(x));
    dlr_scope_end(ctx);
}

static const dlr_format *format_for(dlr_context *ctx, const char *path) {
    static const struct {
        const char *extension;
        const dlr_format *format;
    } known[] = {{".npy", &dlr_npy_format}, {".npz", &dlr_npz_format},   {".safetensors", &dlr_safetensors_format},
                 {".h5", &dlr_hdf5_format}, {".hdf5", &dlr_hdf5_format}, {".hdf", &dlr_hdf5_format}};
    const char *extension = strrchr(path, '.');
    for (size_t i = 0; extension && i < sizeof known / sizeof *known; i++) {
        if (strcasecmp(extension, known[i].extension) == 0) return known[i].format;
    }
    if (extension && (strcasecmp(extension, ".pt") == 0 || strcasecmp(extension, ".pth") == 0))
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT,
                        "save: dlrun reads PyTorch's format but does not write it, so end %s in .safetensors; PyTorch "
                        "reads that with safetensors.torch.load_file",
                        path);
    return dlr_fail(ctx, DLR_ERROR_ARGUMENT,
                    "save: cannot tell a format from the name %s; end it in .npy, .npz, .safetensors, .h5 or .hdf5",
                    path);
}

static bool is_utf8(const char *text) {
    json_t *string = json_string(text);
    json_decref(string);
    return string != NULL;
}

/* `previous` is the name before this one in sorted order, or NULL. */
static void check_name(dlr_context *ctx, const char *what, const char *name, const char *previous) {
    if (!*name || strlen(name) > MAX_NAME_BYTES || !is_utf8(name)) {
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "save: a %s must be 1 to %d bytes of UTF-8, got '%.100s'", what,
                 MAX_NAME_BYTES, name);
    } else if (previous && strcmp(name, previous) == 0) {
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "save: the %s '%.100s' is given twice", what, name);
    }
}

/* Both dlr_named_tensor and dlr_metadata start with their name. */
static int by_first_string(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void sort_tensors(dlr_context *ctx, dlr_contents *contents, const char *const *names,
                         dlr_tensor *const *tensors) {
    for (size_t i = 0; i < contents->count; i++) {
        if (!names[i] || !tensors[i]) {
            dlr_fail(ctx, DLR_ERROR_ARGUMENT, "save: tensor %zu or its name is NULL", i);
            return;
        }
        contents->tensors[i] = (dlr_named_tensor){names[i], tensors[i]};
    }
    qsort(contents->tensors, contents->count, sizeof *contents->tensors, by_first_string);
    for (size_t i = 0; i < contents->count; i++) {
        check_name(ctx, "name", contents->tensors[i].name, i ? contents->tensors[i - 1].name : NULL);
    }
}

static void sort_metadata(dlr_context *ctx, dlr_contents *contents, const dlr_metadata *metadata) {
    for (size_t i = 0; i < contents->metadata_count; i++) {
        if (!metadata[i].key || !metadata[i].value || !is_utf8(metadata[i].value)) {
            dlr_fail(ctx, DLR_ERROR_ARGUMENT, "save: the metadata under '%.100s' must be UTF-8 text",
                     metadata[i].key ? metadata[i].key : "NULL");
            return;
        }
        contents->metadata[i] = metadata[i];
    }
    qsort(contents->metadata, contents->metadata_count, sizeof *metadata, by_first_string);
    for (size_t i = 0; i < contents->metadata_count; i++) {
        check_name(ctx, "metadata key", contents->metadata[i].key, i ? contents->metadata[i - 1].key : NULL);
    }
}

/* Free the two arrays even on failure. */
static dlr_contents sorted_contents(dlr_context *ctx, const char *const *names, dlr_tensor *const *tensors,
                                    int64_t count, const dlr_metadata *metadata, int64_t metadata_count) {
    dlr_contents contents = {.count = (size_t)count, .metadata_count = (size_t)metadata_count};
    contents.tensors = dlr_allocated(ctx, "save", calloc(contents.count + 1, sizeof *contents.tensors));
    contents.metadata = dlr_allocated(ctx, "save", calloc(contents.metadata_count + 1, sizeof *contents.metadata));
    if (contents.tensors && contents.metadata) {
        sort_tensors(ctx, &contents, names, tensors);
        sort_metadata(ctx, &contents, metadata);
    }
    return contents;
}

static void write_contents(dlr_context *ctx, const dlr_format *format, const char *path, const dlr_contents *contents) {
    dlr_output output;
    if (dlr_output_open(ctx, &output, "save", path) != DLR_OK) return;
    if (dlr_scope_begin(ctx) == DLR_OK) {
        format->write(ctx, &output, contents);
        dlr_scope_end(ctx);
    }
    dlr_output_commit(ctx, &output);
}

dlr_status dlr_save_tensors(dlr_context *ctx, const char *path, const char *const *names, dlr_tensor *const *tensors,
                            int64_t count, const dlr_metadata *metadata, int64_t metadata_count) {
    const dlr_format *format = dlr_path_usable(ctx, "save", path) ? format_for(ctx, path) : NULL;
    if (!format) return dlr_error_status(ctx);
    if (count < 0 || count > INT32_MAX || metadata_count < 0 || metadata_count > INT32_MAX || (count && !tensors) ||
        (metadata_count && !metadata) || (count > 1 && !names)) {
        dlr_fail(ctx, DLR_ERROR_ARGUMENT,
                 "save: an array is NULL or a count is out of range (%" PRId64 " tensors, %" PRId64 " metadata)", count,
                 metadata_count);
    } else if (!format->default_name && (names || count != 1)) {
        dlr_fail(ctx, DLR_ERROR_ARGUMENT,
                 "save: %s can hold one tensor, without a name; for tensors by name use .npz, .safetensors or .h5",
                 path);
    } else if (metadata_count && !format->holds_metadata) {
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "save: %s cannot hold metadata; .safetensors and .h5 files can", path);
    }
    if (dlr_error(ctx)) return dlr_error_status(ctx);

    const char *only_name = format->default_name ? format->default_name : "array";
    dlr_contents contents = sorted_contents(ctx, names ? names : &only_name, tensors, count, metadata, metadata_count);
    if (!dlr_error(ctx)) write_contents(ctx, format, path, &contents);
    free(contents.tensors);
    free(contents.metadata);
    return dlr_error_status(ctx);
}

/* The formats write to descriptors, so this goes through a file in memory. */
static dlr_tensor *encode(dlr_context *ctx, const dlr_contents *contents) {
    dlr_output output = {.descriptor = memfd_create("dlrun", MFD_CLOEXEC)};
    if (output.descriptor < 0) output.error = errno;
    dlr_safetensors_format.write(ctx, &output, contents);
    dlr_file file = {.path = "a message", .descriptor = output.descriptor};
    if (output.error) dlr_fail_errno(ctx, "save", "write", file.path, output.error);
    int64_t size = (int64_t)output.size;
    dlr_tensor *bytes = dlr_empty_on_host(ctx, DLR_UINT8, &size, 1);
    void *data = bytes ? dlr_borrow_data(ctx, bytes) : NULL;
    if (data) dlr_file_read_at(ctx, &file, 0, data, (size_t)size);
    dlr_output_discard(&output);
    return dlr_error(ctx) ? NULL : bytes;
}

dlr_tensor *dlr_encode_tensors(dlr_context *ctx, const char *const *names, dlr_tensor *const *tensors, int64_t count,
                               const dlr_metadata *metadata, int64_t metadata_count) {
    dlr_contents contents = sorted_contents(ctx, names, tensors, count, metadata, metadata_count);
    dlr_tensor *bytes = NULL;
    if (!dlr_error(ctx) && dlr_scope_begin(ctx) == DLR_OK) bytes = dlr_scope_return(ctx, encode(ctx, &contents));
    free(contents.tensors);
    free(contents.metadata);
    return bytes;
}
