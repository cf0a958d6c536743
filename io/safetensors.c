/* safetensors files: an 8-byte length, a JSON header, then row-major values that cover the rest without holes. */
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "format.h"

enum { LENGTH_BYTES = 8, MAX_HEADER_BYTES = 100000000 };

static const char metadata_key[] = "__metadata__";

static const char *const type_names[DLR_DTYPE_COUNT] = {
    [DLR_FLOAT32] = "F32", [DLR_FLOAT64] = "F64", [DLR_FLOAT16] = "F16", [DLR_BFLOAT16] = "BF16", [DLR_INT8] = "I8",
    [DLR_INT16] = "I16",   [DLR_INT32] = "I32",   [DLR_INT64] = "I64",   [DLR_UINT8] = "U8",      [DLR_UINT16] = "U16",
    [DLR_UINT32] = "U32",  [DLR_UINT64] = "U64",  [DLR_BOOL] = "BOOL"};

static json_t *read_header(dlr_context *ctx, dlr_file *file, uint64_t length) {
    if (length > MAX_HEADER_BYTES) {
        dlr_file_fail(ctx, file, "is damaged: its header claims %" PRIu64 " bytes, and safetensors allows %d", length,
                      MAX_HEADER_BYTES);
        return NULL;
    }
    if (length > file->size - LENGTH_BYTES) {
        dlr_file_fail(ctx, file, "is cut off: its header claims %" PRIu64 " bytes, but the file has %" PRIu64, length,
                      file->size);
        return NULL;
    }
    json_t *header = NULL;
    char *text = dlr_allocated(ctx, "load", malloc(length + 1));
    if (text && dlr_file_read_at(ctx, file, LENGTH_BYTES, text, length)) {
        json_error_t error;
        header = json_loadb(text, length, JSON_REJECT_DUPLICATES, &error);
        if (!header) dlr_file_fail(ctx, file, "is damaged: its header is not valid JSON (%s)", error.text);
    }
    free(text);
    return header;
}

static void read_metadata(dlr_context *ctx, dlr_file *file, json_t *metadata) {
    bool sound = json_is_object(metadata) || json_is_null(metadata);
    const char *key;
    json_t *value;
    json_object_foreach(metadata, key, value) {
        sound = sound && json_is_string(value);
        if (sound) dlr_file_add_metadata(ctx, file, key, json_string_value(value));
    }
    if (!sound) dlr_file_fail(ctx, file, "is damaged: its %s must map names to strings", metadata_key);
}

static bool is_size(const json_t *value) { return json_is_integer(value) && json_integer_value(value) >= 0; }

static bool describe_entry(dlr_context *ctx, dlr_file *file, json_t *item, uint64_t data_start, dlr_entry *entry) {
    const char *type = json_string_value(json_object_get(item, "dtype"));
    json_t *shape = json_object_get(item, "shape"), *offsets = json_object_get(item, "data_offsets");
    json_t *begin = json_array_get(offsets, 0), *end = json_array_get(offsets, 1);
    bool sound = type && json_is_array(shape) && json_array_size(offsets) == 2 && is_size(begin) && is_size(end) &&
                 json_integer_value(begin) <= json_integer_value(end);
    for (size_t d = 0; sound && d < json_array_size(shape); d++) {
        sound = is_size(json_array_get(shape, d));
        dlr_entry_add_dimension(entry, (uint64_t)json_integer_value(json_array_get(shape, d)));
    }
    if (!sound) {
        return dlr_file_fail(ctx, file, "is damaged: '%.100s' lacks a valid dtype, shape or data_offsets",
                             entry->about.name);
    }
    int dtype = 0;
    while (dtype < DLR_DTYPE_COUNT && strcmp(type, type_names[dtype]) != 0) dtype++;
    if (dtype < DLR_DTYPE_COUNT) {
        entry->about.dtype = (dlr_dtype)dtype;
    } else {
        entry->about.problem = dlr_file_text(ctx, file, "it has the type %.30s, which dlrun lacks", type);
    }
    dlr_entry_measure(entry);
    uint64_t span = (uint64_t)(json_integer_value(end) - json_integer_value(begin));
    if (!dlr_error(ctx) && !entry->about.problem && entry->bytes != span) {
        return dlr_file_fail(
            ctx, file, "is damaged: '%.100s' is %s %s, or %" PRIu64 " bytes, but its offsets span %" PRIu64,
            entry->about.name, type, dlr_sizes_text(entry->about.shape, entry->about.ndim).text, entry->bytes, span);
    }
    entry->offset = data_start + (uint64_t)json_integer_value(begin);
    entry->bytes = span;
    return true;
}

static int by_position(const void *left, const void *right) {
    const dlr_entry *a = left, *b = right;
    if (a->offset != b->offset) return a->offset < b->offset ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

static void check_coverage(dlr_context *ctx, dlr_file *file, uint64_t data_start) {
    if (file->count) qsort(file->entries, file->count, sizeof *file->entries, by_position);
    uint64_t end = data_start;
    for (size_t i = 0; i < file->count; i++) {
        const dlr_entry *entry = &file->entries[i];
        if (entry->offset != end) {
            dlr_file_fail(ctx, file, "is damaged: the values of '%.100s' %s", entry->about.name,
                          entry->offset < end ? "overlap another tensor's" : "come after a hole");
            return;
        }
        end += entry->bytes;
    }
    if (end == file->size) return;
    dlr_file_fail(ctx, file, "is %s: it has %" PRIu64 " bytes, but its header accounts for %" PRIu64,
                  end > file->size ? "cut off" : "damaged", file->size, end);
}

static void open_safetensors(dlr_context *ctx, dlr_file *file) {
    uint64_t length;
    json_t *header = dlr_file_read_at(ctx, file, 0, &length, sizeof length) ? read_header(ctx, file, length) : NULL;
    if (!header) return;
    if (!json_is_object(header)) dlr_file_fail(ctx, file, "is damaged: its header is not a JSON object");
    const char *name;
    json_t *item;
    json_object_foreach(header, name, item) {
        if (strcmp(name, metadata_key) == 0) {
            read_metadata(ctx, file, item);
        } else {
            dlr_entry entry = {.about.name = dlr_file_text(ctx, file, "%s", name)};
            if (entry.about.name && describe_entry(ctx, file, item, LENGTH_BYTES + length, &entry)) {
                dlr_file_add_entry(ctx, file, &entry);
            }
        }
        if (dlr_error(ctx)) break;
    }
    json_decref(header);
    if (!dlr_error(ctx)) check_coverage(ctx, file, LENGTH_BYTES + length);
}

/* Wider types go first, so that every tensor is aligned for a reader that maps the file. */
static int by_width_then_name(const void *left, const void *right) {
    const dlr_named_tensor *a = left, *b = right;
    int wider = (int)dlr_dtype_size(dlr_dtype_of(b->tensor)) - (int)dlr_dtype_size(dlr_dtype_of(a->tensor));
    return wider ? wider : strcmp(a->name, b->name);
}

/* Jansson's setters accept NULL and then fail, so one flag collects every failed allocation. Returns NULL for that. */
static char *header_text(const dlr_contents *contents) {
    json_t *header = json_object();
    int failed = 0;
    if (contents->metadata_count) failed |= json_object_set_new(header, metadata_key, json_object());
    for (size_t i = 0; i < contents->metadata_count; i++) {
        const dlr_metadata *pair = &contents->metadata[i];
        failed |= json_object_set_new(json_object_get(header, metadata_key), pair->key, json_string(pair->value));
    }
    uint64_t offset = 0;
    for (size_t i = 0; i < contents->count; i++) {
        dlr_tensor *x = contents->tensors[i].tensor;
        json_t *shape = json_array();
        for (int d = 0; d < dlr_ndim(x); d++) failed |= json_array_append_new(shape, json_integer(dlr_shape(x)[d]));
        json_t *item = json_pack("{s:s, s:o, s:[I, I]}", "dtype", type_names[dlr_dtype_of(x)], "shape", shape,
                                 "data_offsets", (json_int_t)offset, (json_int_t)(offset + dlr_tensor_bytes(x)));
        failed |= json_object_set_new(header, contents->tensors[i].name, item);
        offset += dlr_tensor_bytes(x);
    }
    char *text = failed ? NULL : json_dumps(header, JSON_COMPACT | JSON_PRESERVE_ORDER);
    json_decref(header);
    return text;
}

static void write_safetensors(dlr_context *ctx, dlr_output *output, const dlr_contents *contents) {
    for (size_t i = 0; i < contents->count; i++) {
        if (strcmp(contents->tensors[i].name, metadata_key) != 0) continue;
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "save: safetensors reserves the name '%s'", metadata_key);
        return;
    }
    qsort(contents->tensors, contents->count, sizeof *contents->tensors, by_width_then_name);
    char *text = dlr_allocated(ctx, "save", header_text(contents));
    if (!text) return;
    size_t text_length = strlen(text);
    uint64_t length = (text_length + 7) / 8 * 8;
    if (length > MAX_HEADER_BYTES) {
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "save: the names and metadata take %" PRIu64 " bytes; safetensors allows %d",
                 length, MAX_HEADER_BYTES);
    } else {
        dlr_output_write(output, &length, sizeof length);
        dlr_output_write(output, text, text_length);
        dlr_output_write(output, "       ", length - text_length);
    }
    free(text);
    for (size_t i = 0; i < contents->count && !dlr_error(ctx); i++) {
        dlr_tensor *x = contents->tensors[i].tensor;
        dlr_output_write_tensor(ctx, output, x, dlr_dtype_of(x));
    }
}

const dlr_format dlr_safetensors_format = {.name = "safetensors",
                                           .default_name = "data",
                                           .holds_metadata = true,
                                           .open = open_safetensors,
                                           .read = dlr_file_read_plain,
                                           .write = write_safetensors};
