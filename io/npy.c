/* .npy files: one array after a header. They are written whole, or block by block. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "npy_header.h"

static bool read_next(dlr_context *ctx, dlr_file *file, void *state, void *data, size_t bytes) {
    uint64_t *position = state;
    *position += bytes;
    return dlr_file_read_at(ctx, file, *position - bytes, data, bytes);
}

/* NumPy can append further arrays to a file, and then loads the first. Other spare bytes mean damage, such as a copy
 * in text mode, which would shift the values. */
static void check_end(dlr_context *ctx, dlr_file *file, uint64_t end) {
    char next[6] = {0};
    if (end == file->size) return;
    if (file->size - end >= sizeof next && !dlr_file_read_at(ctx, file, end, next, sizeof next)) return;
    if (memcmp(next, "\x93NUMPY", sizeof next) == 0) return;
    dlr_file_fail(ctx, file, "is damaged: it has %" PRIu64 " bytes, but its header accounts for %" PRIu64, file->size,
                  end);
}

static void open_npy(dlr_context *ctx, dlr_file *file) {
    uint64_t position = 0;
    dlr_entry entry = {.about.name = ""};
    const char *fault = dlr_npy_read_header(ctx, file, &(dlr_npy_source){file->size, read_next, &position}, &entry);
    if (fault) dlr_file_fail(ctx, file, "%s", fault);
    if (!dlr_error(ctx) && !entry.about.problem) check_end(ctx, file, entry.offset + entry.bytes);
    dlr_file_add_entry(ctx, file, &entry);
}

static void write_npy(dlr_context *ctx, dlr_output *output, const dlr_contents *contents) {
    dlr_tensor *x = contents->tensors[0].tensor;
    dlr_npy_header header;
    if (!dlr_npy_make_header(ctx, "save", dlr_dtype_of(x), dlr_shape(x), dlr_ndim(x), &header)) return;
    dlr_output_write(output, header.bytes, header.length);
    dlr_output_write_tensor(ctx, output, x, dlr_dtype_of(x));
}

const dlr_format dlr_npy_format = {.name = "npy", .open = open_npy, .read = dlr_file_read_plain, .write = write_npy};

struct dlr_npy_writer {
    dlr_output output;
    dlr_file_entry array;
    int64_t rows_written;
    char path[];
};

static bool describe_array(dlr_context *ctx, dlr_dtype dtype, const int64_t *shape, int ndim, dlr_entry *entry) {
    if (!dlr_dtype_name(dtype) || !shape || ndim < 1 || ndim > DLR_MAX_DIMS) {
        dlr_fail(ctx, DLR_ERROR_ARGUMENT,
                 "npy_writer: expected a valid type and a shape of 1 to %d sizes, got %d sizes", DLR_MAX_DIMS, ndim);
        return false;
    }
    *entry = (dlr_entry){.about.dtype = dtype};
    for (int d = 0; d < ndim; d++) dlr_entry_add_dimension(entry, (uint64_t)shape[d]);
    dlr_entry_measure(entry);
    if (!entry->about.problem) return true;
    dlr_fail(ctx, DLR_ERROR_ARGUMENT, "npy_writer: the shape %s has a negative size or overflows",
             dlr_sizes_text(shape, ndim).text);
    return false;
}

dlr_npy_writer *dlr_npy_writer_new(dlr_context *ctx, const char *path, dlr_dtype dtype, const int64_t *shape,
                                   int ndim) {
    const char *op = "npy_writer";
    dlr_entry entry;
    dlr_npy_header header;
    if (!dlr_path_usable(ctx, op, path) || !describe_array(ctx, dtype, shape, ndim, &entry) ||
        !dlr_npy_make_header(ctx, op, dtype, shape, ndim, &header)) {
        return NULL;
    }
    dlr_npy_writer *writer = dlr_allocated(ctx, op, calloc(1, sizeof *writer + strlen(path) + 1));
    if (!writer) return NULL;
    writer->array = entry.about;
    if (dlr_output_open(ctx, &writer->output, op, strcpy(writer->path, path)) == DLR_OK) {
        if (dlr_output_write(&writer->output, header.bytes, header.length)) return writer;
        dlr_output_commit(ctx, &writer->output);
    }
    free(writer);
    return NULL;
}

static bool is_open(dlr_context *ctx, const dlr_npy_writer *writer) {
    if (!writer) {
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "npy_writer: the writer is NULL");
    } else if (writer->output.descriptor < 0) {
        dlr_fail(ctx, DLR_ERROR_STATE, "npy_writer: %s was closed, or dropped after a failed write", writer->path);
    }
    return !dlr_error(ctx);
}

dlr_status dlr_npy_writer_write(dlr_context *ctx, dlr_npy_writer *writer, dlr_tensor *block) {
    if (!block) dlr_fail(ctx, DLR_ERROR_ARGUMENT, "npy_writer: the block is NULL");
    if (!is_open(ctx, writer)) return dlr_error_status(ctx);
    const dlr_file_entry *array = &writer->array;
    int leading = dlr_ndim(block) - (array->ndim - 1); /* 0 for a single row */
    if ((leading != 0 && leading != 1) ||
        memcmp(dlr_shape(block) + leading, array->shape + 1, (size_t)(array->ndim - 1) * sizeof(int64_t)) != 0) {
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "npy_writer: expected rows of shape %s for %s, got a block of shape %s",
                 dlr_sizes_text(array->shape + 1, array->ndim - 1).text, writer->path, dlr_shape_text(block).text);
        return DLR_ERROR_ARGUMENT;
    }
    int64_t rows = leading ? dlr_shape(block)[0] : 1;
    if (rows > array->shape[0] - writer->rows_written) {
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "npy_writer: %s has room for %" PRId64 " more rows, got %" PRId64,
                 writer->path, array->shape[0] - writer->rows_written, rows);
        return DLR_ERROR_ARGUMENT;
    }
    dlr_output_write_tensor(ctx, &writer->output, block, array->dtype);
    if (writer->output.error) return dlr_output_commit(ctx, &writer->output); /* reports it, and frees the space */
    if (!dlr_error(ctx)) writer->rows_written += rows;
    return dlr_error_status(ctx);
}

dlr_status dlr_npy_writer_finish(dlr_context *ctx, dlr_npy_writer *writer) {
    if (!is_open(ctx, writer)) return dlr_error_status(ctx);
    if (writer->rows_written == writer->array.shape[0]) return dlr_output_commit(ctx, &writer->output);
    dlr_fail(ctx, DLR_ERROR_STATE, "npy_writer: %s needs %" PRId64 " rows, but %" PRId64 " were written", writer->path,
             writer->array.shape[0], writer->rows_written);
    return DLR_ERROR_STATE;
}

void dlr_npy_writer_free(dlr_npy_writer *writer) {
    if (writer) dlr_output_discard(&writer->output);
    free(writer);
}
