/* A header is the magic, a version, a length, and a Python dict such as
 * {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), } padded with spaces. */
#include "npy_header.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 64, MAX_HEADER_BYTES = 1 << 26 };

static const char magic[] = "\x93NUMPY";

static const char *const type_codes[DLR_DTYPE_COUNT] = {
    [DLR_FLOAT32] = "f4", [DLR_FLOAT64] = "f8", [DLR_FLOAT16] = "f2", [DLR_INT8] = "i1",
    [DLR_INT16] = "i2",   [DLR_INT32] = "i4",   [DLR_INT64] = "i8",   [DLR_UINT8] = "u1",
    [DLR_UINT16] = "u2",  [DLR_UINT32] = "u4",  [DLR_UINT64] = "u8",  [DLR_BOOL] = "b1"};

/* The parsers advance `*at` through text that ends in a NUL, and return false if it is not what they expect. */

static void skip_space(const char **at) { *at += strspn(*at, " \t\r\n"); }

static bool accept(const char **at, const char *token) {
    skip_space(at);
    if (strncmp(*at, token, strlen(token)) != 0) return false;
    *at += strlen(token);
    return true;
}

/* Keeps as much of a quoted string as fits in `text`. */
static bool parse_string(const char **at, char *text, size_t room) {
    skip_space(at);
    const char *next = *at + (**at == 'u'); /* Python 2's prefix */
    char quote = *next++;
    if (quote != '\'' && quote != '"') return false;
    size_t length = 0;
    for (; *next != quote; next++) {
        if (*next == '\\') next++;
        if (!*next) return false;
        if (length + 1 < room) text[length++] = *next;
    }
    text[length] = '\0';
    *at = next + 1;
    return true;
}

/* Passes over the nested lists and tuples of a structured type. */
static bool skip_brackets(const char **at) {
    size_t depth = 0;
    do {
        char c = **at, ignored[1];
        if (c == '\'' || c == '"') {
            if (!parse_string(at, ignored, sizeof ignored)) return false;
            continue;
        }
        if (!c) return false;
        if (c == '[' || c == '(') depth++;
        if (c == ']' || c == ')') depth--;
        ++*at;
    } while (depth > 0);
    return true;
}

static const char *unsupported_type(char kind) {
    switch (kind) {
    case 'c': return "it holds complex numbers";
    case 'f': return "it holds floats of a size that dlrun lacks";
    case 'O': return "it holds Python objects (pickled), which dlrun never loads";
    case 'S':
    case 'a':
    case 'U': return "it holds strings";
    case 'M':
    case 'm': return "it holds dates or durations";
    case 'V': return "it holds raw bytes, as NumPy saves bfloat16 and other types of extensions";
    default: return "its element type is unknown";
    }
}

static bool parse_type(const char **at, dlr_entry *entry) {
    skip_space(at);
    if (**at == '[' || **at == '(') {
        entry->about.problem = "it holds a structured type (records with fields)";
        return skip_brackets(at);
    }
    char text[16];
    if (!parse_string(at, text, sizeof text)) return false;
    entry->big_endian = text[0] == '>';
    const char *code = text + (text[0] && strchr("<>|=", text[0]));
    if (strcmp(code, "?") == 0) code = type_codes[DLR_BOOL];
    for (int dtype = 0; dtype < DLR_DTYPE_COUNT; dtype++) {
        if (!type_codes[dtype] || strcmp(code, type_codes[dtype]) != 0) continue;
        entry->about.dtype = (dlr_dtype)dtype;
        return true;
    }
    entry->about.problem = unsupported_type(code[0]);
    return true;
}

static bool parse_order(const char **at, dlr_entry *entry) {
    entry->column_major = accept(at, "True");
    return entry->column_major || accept(at, "False");
}

static bool parse_shape(const char **at, dlr_entry *entry) {
    if (!accept(at, "(")) return false;
    while (!accept(at, ")")) {
        if (**at < '0' || **at > '9') return false;
        char *end;
        dlr_entry_add_dimension(entry, strtoull(*at, &end, 10)); /* saturates, which is then refused */
        *at = end + (*end == 'L');                               /* Python 2's suffix */
        if (!accept(at, ",")) return accept(at, ")");
    }
    return true;
}

static bool parse_dict(const char *text, size_t length, dlr_entry *entry) {
    static const struct {
        const char *key;
        bool (*parse)(const char **at, dlr_entry *entry);
    } fields[] = {{"descr", parse_type}, {"fortran_order", parse_order}, {"shape", parse_shape}};
    enum { FIELDS = sizeof fields / sizeof *fields };
    bool seen[FIELDS] = {false};
    const char *at = text;
    if (!accept(&at, "{")) return false;
    for (int count = 0; count < FIELDS; count++) {
        char key[16];
        if ((count && !accept(&at, ",")) || !parse_string(&at, key, sizeof key) || !accept(&at, ":")) return false;
        int field = 0;
        while (field < FIELDS && strcmp(key, fields[field].key) != 0) field++;
        if (field == FIELDS || seen[field] || !fields[field].parse(&at, entry)) return false;
        seen[field] = true;
    }
    accept(&at, ",");
    if (!accept(&at, "}")) return false;
    skip_space(&at);
    return at == text + length;
}

const char *dlr_npy_read_header(dlr_context *ctx, dlr_file *file, const dlr_npy_source *source, dlr_entry *entry) {
    const char *cut_off = "is cut off: it ends inside its header";
    unsigned char start[8];
    if (source->size < sizeof start) return cut_off;
    if (!source->read(ctx, file, source->state, start, sizeof start)) return NULL;
    if (memcmp(start, magic, sizeof magic - 1) != 0) return "is not a .npy array";
    if (start[6] < 1 || start[6] > 3 || start[7] != 0) {
        return dlr_file_text(ctx, file, "has .npy version %d.%d; 1.0, 2.0 and 3.0 are known", start[6], start[7]);
    }
    uint32_t length = 0;
    size_t length_bytes = start[6] == 1 ? 2 : 4;
    if (source->size < sizeof start + length_bytes) return cut_off;
    if (!source->read(ctx, file, source->state, &length, length_bytes)) return NULL;
    entry->offset = sizeof start + length_bytes + (uint64_t)length;
    if (source->size < entry->offset) return cut_off;
    if (length > MAX_HEADER_BYTES) return "is damaged: its header claims more than 64 MiB";

    char *text = dlr_allocated(ctx, "load", calloc((size_t)length + 1, 1));
    bool parsed = text && source->read(ctx, file, source->state, text, length) && parse_dict(text, length, entry);
    free(text);
    if (!parsed) return "is damaged: its header is not a dict of 'descr', 'fortran_order' and 'shape'";
    dlr_entry_measure(entry);
    uint64_t present = source->size - entry->offset;
    if (entry->about.problem || entry->bytes <= present) return NULL;
    return dlr_file_text(ctx, file, "is cut off: %s %s takes %" PRIu64 " bytes, but %" PRIu64 " follow the header",
                         dlr_dtype_name(entry->about.dtype), dlr_sizes_text(entry->about.shape, entry->about.ndim).text,
                         entry->bytes, present);
}

bool dlr_npy_make_header(dlr_context *ctx, const char *op, dlr_dtype dtype, const int64_t *shape, int ndim,
                         dlr_npy_header *header) {
    if (!type_codes[dtype]) {
        dlr_fail(ctx, DLR_ERROR_ARGUMENT,
                 "%s: .npy and .npz files cannot hold %s; convert to float32 or use .safetensors", op,
                 dlr_dtype_name(dtype));
        return false;
    }
    enum { PREFIX = 10 };
    char *end = header->bytes + PREFIX;
    end += sprintf(end, "{'descr': '%c%s', 'fortran_order': False, 'shape': (", dlr_dtype_size(dtype) == 1 ? '|' : '<',
                   type_codes[dtype]);
    for (int d = 0; d < ndim; d++) end += sprintf(end, "%s%" PRId64, d ? ", " : "", shape[d]);
    end += sprintf(end, "%s), }", ndim == 1 ? "," : "");
    while ((end + 1 - header->bytes) % ALIGNMENT) *end++ = ' ';
    *end++ = '\n';
    header->length = (size_t)(end - header->bytes);
    uint16_t length = (uint16_t)(header->length - PREFIX);
    memcpy(header->bytes, magic, 6);
    memcpy(header->bytes + 6, "\1\0", 2);
    memcpy(header->bytes + 8, &length, 2);
    return true;
}
