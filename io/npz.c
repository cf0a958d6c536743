/* .npz files: a zip archive of .npy members, through libzip. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "archive.h"
#include "npy_header.h"

static bool ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

/* Returns the entry's problem, or NULL. */
static const char *describe_member(dlr_context *ctx, dlr_file *file, const zip_stat_t *status, dlr_entry *entry) {
    if (!ends_with(status->name, ".npy")) return "it is not a .npy array";
    const char *problem = dlr_member_problem(file, status);
    if (problem) return problem;
    dlr_member from = {status->name, zip_fopen_index(file->state, entry->member, 0)};
    if (!from.stream) return dlr_file_text(ctx, file, "it cannot be unpacked (%s)", zip_strerror(file->state));
    const char *fault = dlr_npy_read_header(ctx, file, &(dlr_npy_source){status->size, dlr_member_read, &from}, entry);
    zip_fclose(from.stream);
    if (fault) return dlr_file_text(ctx, file, "it %s", fault);
    if (entry->about.problem || entry->offset + entry->bytes == status->size) return entry->about.problem;
    return "it is damaged: it has more bytes than its header accounts for";
}

static void list_members(dlr_context *ctx, dlr_file *file) {
    zip_int64_t count = zip_get_num_entries(file->state, 0);
    bool has_arrays = false, has_sheet = false;
    for (zip_int64_t i = 0; i < count && !dlr_error(ctx); i++) {
        zip_stat_t status;
        if (zip_stat_index(file->state, (zip_uint64_t)i, 0, &status) != 0) {
            dlr_file_fail(ctx, file, "is damaged: %s", zip_strerror(file->state));
            return;
        }
        if (ends_with(status.name, "/")) continue;
        bool is_array = ends_with(status.name, ".npy");
        has_arrays |= is_array;
        has_sheet |= ends_with(status.name, "xl/workbook.xml") || ends_with(status.name, "content.xml");
        dlr_entry entry = {.member = (uint64_t)i};
        entry.about.name = dlr_file_text(ctx, file, "%.*s", (int)strlen(status.name) - (is_array ? 4 : 0), status.name);
        entry.about.problem = describe_member(ctx, file, &status, &entry);
        dlr_file_add_entry(ctx, file, &entry);
    }
    if (has_arrays || count == 0) return;
    dlr_file_fail(ctx, file, DLR_NO_FORMAT ": it seems to be %s",
                  has_sheet ? "a spreadsheet's workbook; save its sheet as CSV"
                            : "a zip archive without .npy arrays; unpack it first");
}

/* The folder of a PyTorch checkpoint, or NULL if the archive is none. */
static const char *checkpoint_folder(dlr_context *ctx, dlr_file *file) {
    for (zip_int64_t i = 0; i < zip_get_num_entries(file->state, 0); i++) {
        const char *name = zip_get_name(file->state, (zip_uint64_t)i, 0), *slash = name ? strchr(name, '/') : NULL;
        if (slash && strcmp(slash, "/data.pkl") == 0)
            return dlr_file_text(ctx, file, "%.*s/", (int)(slash - name), name);
    }
    return NULL;
}

static void open_npz(dlr_context *ctx, dlr_file *file) {
    int code = 0, descriptor = fcntl(file->descriptor, F_DUPFD_CLOEXEC, 0);
    if (descriptor < 0) {
        dlr_fail_errno(ctx, "load", "read", file->path, errno);
        return;
    }
    file->state = zip_fdopen(descriptor, 0, &code); /* takes the descriptor only if it succeeds */
    if (file->state) {
        const char *folder = checkpoint_folder(ctx, file);
        if (folder) {
            dlr_pytorch_open(ctx, file, file->state, folder);
        } else {
            list_members(ctx, file);
        }
        return;
    }
    close(descriptor);
    zip_error_t error;
    zip_error_init_with_code(&error, code);
    dlr_file_fail(ctx, file, "is cut off or damaged: it starts as a zip archive, but its directory cannot be read (%s)",
                  zip_error_strerror(&error));
    zip_error_fini(&error);
}

static void read_npz(dlr_context *ctx, dlr_file *file, const dlr_entry *entry, void *data) {
    dlr_member from;
    dlr_member_open(ctx, file, file->state, entry->member, &from);
    from.name = entry->about.name;
    from.has_checksum = true;
    char skipped[512];
    for (uint64_t left = entry->offset; left > 0 && !dlr_error(ctx);) {
        size_t bytes = left < sizeof skipped ? (size_t)left : sizeof skipped;
        dlr_member_read(ctx, file, &from, skipped, bytes);
        left -= bytes;
    }
    dlr_member_close(ctx, file, &from, dlr_member_read(ctx, file, &from, data, entry->bytes));
}

static void close_npz(dlr_file *file) {
    if (file->state) zip_discard(file->state);
}

/* Lets libzip write to a dlr_output, which it sees as an empty archive. Left alone it would make a temporary file of
 * its own, and not flush it. */
static zip_int64_t output_source(void *state, void *data, zip_uint64_t length, zip_source_cmd_t command) {
    dlr_output *output = state;
    switch (command) {
    case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_WRITABLE;
    case ZIP_SOURCE_STAT:
        zip_stat_init(data);
        ((zip_stat_t *)data)->valid = ZIP_STAT_SIZE;
        ((zip_stat_t *)data)->size = 0;
        return sizeof(zip_stat_t);
    case ZIP_SOURCE_WRITE: return dlr_output_write(output, data, length) ? (zip_int64_t)length : -1;
    case ZIP_SOURCE_TELL_WRITE: return (zip_int64_t)output->position;
    case ZIP_SOURCE_SEEK_WRITE: {
        zip_int64_t position = zip_source_seek_compute_offset(output->position, output->size, data, length, NULL);
        if (position < 0) return -1;
        output->position = (uint64_t)position;
        return 0;
    }
    case ZIP_SOURCE_ERROR: {
        const int codes[2] = {ZIP_ER_WRITE, output->error};
        memcpy(data, codes, sizeof codes);
        return sizeof codes;
    }
    default: return 0;
    }
}

/* `header` and the values are read when the archive is closed. */
static bool add_member(dlr_context *ctx, zip_t *archive, const dlr_named_tensor *item, dlr_npy_header *header) {
    enum { JANUARY_1_1980 = 1 << 5 | 1, READABLE_FILE = 0100644 };
    dlr_tensor *x = item->tensor;
    if (!dlr_npy_make_header(ctx, "save", dlr_dtype_of(x), dlr_shape(x), dlr_ndim(x), header)) return false;
    zip_buffer_fragment_t parts[] = {{(zip_uint8_t *)header->bytes, header->length},
                                     {(zip_uint8_t *)dlr_row_major_values(ctx, x), dlr_tensor_bytes(x)}};
    char *name = dlr_allocated(ctx, "save", malloc(strlen(item->name) + sizeof ".npy"));
    zip_source_t *source =
        dlr_error(ctx) ? NULL : zip_source_buffer_fragment(archive, parts, parts[1].length ? 2 : 1, 0);
    zip_int64_t index = -1;
    if (source) {
        sprintf(name, "%s.npy", item->name);
        index = zip_file_add(archive, name, source, ZIP_FL_ENC_UTF_8);
        if (index < 0) zip_source_free(source);
    }
    free(name);
    return index >= 0 && zip_set_file_compression(archive, (zip_uint64_t)index, ZIP_CM_STORE, 0) == 0 &&
           zip_file_set_dostime(archive, (zip_uint64_t)index, 0, JANUARY_1_1980, 0) == 0 &&
           zip_file_set_external_attributes(archive, (zip_uint64_t)index, 0, ZIP_OPSYS_UNIX,
                                            (zip_uint32_t)READABLE_FILE << 16) == 0;
}

static void write_npz(dlr_context *ctx, dlr_output *output, const dlr_contents *contents) {
    if (contents->count == 0) { /* libzip writes nothing for an empty archive */
        static const char empty_directory[22] = "PK\5\6";
        dlr_output_write(output, empty_directory, sizeof empty_directory);
        return;
    }
    zip_error_t error;
    zip_error_init(&error);
    dlr_npy_header *headers = calloc(contents->count, sizeof *headers);
    zip_source_t *source = headers ? zip_source_function_create(output_source, output, &error) : NULL;
    zip_t *archive = dlr_allocated(ctx, "save", source ? zip_open_from_source(source, ZIP_TRUNCATE, &error) : NULL);
    if (archive) {
        bool added = true;
        for (size_t i = 0; added && i < contents->count; i++) {
            added = add_member(ctx, archive, &contents->tensors[i], &headers[i]);
        }
        if (!added || zip_close(archive) != 0) {
            if (!output->error) {
                dlr_fail(ctx, DLR_ERROR_FILE, "save: cannot write %s: %s", output->path, zip_strerror(archive));
            }
            zip_discard(archive);
        }
    } else {
        zip_source_free(source);
    }
    zip_error_fini(&error);
    free(headers);
}

const dlr_format dlr_npz_format = {
    .name = "npz", .default_name = "arr_0", .open = open_npz, .read = read_npz, .close = close_npz, .write = write_npz};
