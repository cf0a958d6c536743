/* Names every value in a checkpoint by its path, such as "optimizer/state/0/exp_avg". */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pickle.h"

/* A value is listed once for each path to it, and a few references can make very many paths. So the listing has an
 * allowance of bytes, which grows with the pickle. */
enum { MAX_DEPTH = 100, LEAST_ALLOWANCE = 1 << 24, ALLOWANCE_A_BYTE = 64, MOST_ALLOWANCE = 1 << 30, BYTES_A_NAME = 64 };

typedef struct lister {
    dlr_context *ctx;
    dlr_pickle *pickle;
    size_t allowance;
    char *text; /* the current path, and at times a value after it */
    size_t length, capacity;
} lister;

static bool spend(lister *list, size_t bytes) {
    if (bytes > list->allowance) {
        return dlr_file_fail(list->ctx, list->pickle->file,
                             "repeats its values too often: their list would take over %d times their bytes, or %d GiB",
                             ALLOWANCE_A_BYTE, MOST_ALLOWANCE >> 30);
    }
    list->allowance -= bytes;
    return !dlr_error(list->ctx);
}

static bool enter(lister *list, int depth) {
    if (depth <= MAX_DEPTH) return spend(list, 1);
    return dlr_file_fail(list->ctx, list->pickle->file, "nests more than %d deep, or has a value that holds itself",
                         MAX_DEPTH);
}

/* A zero byte is written as \0. */
static void add_bytes(lister *list, const char *bytes, size_t count) {
    if (!spend(list, count)) return;
    size_t needed = list->length + 2 * count + 1;
    if (needed > list->capacity) {
        char *text = realloc(list->text, needed + list->capacity);
        if (!text) {
            dlr_allocated(list->ctx, "load", NULL);
            return;
        }
        list->text = text;
        list->capacity += needed;
    }
    for (size_t i = 0; i < count; i++) {
        if (!bytes[i]) list->text[list->length++] = '\\';
        list->text[list->length++] = bytes[i] ? bytes[i] : '0';
    }
    list->text[list->length] = '\0';
}

static void add(lister *list, const char *text) { add_bytes(list, text, strlen(text)); }

/* In as few digits as give it back, with a point whatever the host's locale. */
static void add_number(lister *list, double number) {
    char text[40];
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, number);
        if (strtod(text, NULL) == number) break;
    }
    char *comma = strchr(text, ',');
    if (comma) *comma = '.';
    add(list, text);
}

static void add_integer(lister *list, int64_t integer) {
    char text[24];
    snprintf(text, sizeof text, "%lld", (long long)integer);
    add(list, text);
}

/* Adds a value that is free of dicts and tensors, and returns whether it is. */
static bool add_plain(lister *list, const dlr_pickled *value, int depth) {
    if (!enter(list, depth)) return false;
    switch (value->kind) {
    case DLR_PICKLED_NONE: add(list, "None"); break;
    case DLR_PICKLED_BOOL: add(list, value->integer ? "True" : "False"); break;
    case DLR_PICKLED_INTEGER: add_integer(list, value->integer); break;
    case DLR_PICKLED_FLOAT: add_number(list, value->number); break;
    case DLR_PICKLED_NAME:
    case DLR_PICKLED_STRING: add_bytes(list, value->text, value->count); break;
    case DLR_PICKLED_LIST:
        add(list, "[");
        for (size_t i = 0; i < value->count; i++) {
            if (i) add(list, ", ");
            if (!add_plain(list, value->items[i], depth + 1)) return false;
        }
        add(list, "]");
        break;
    default: return false;
    }
    return !dlr_error(list->ctx);
}

static void add_key(lister *list, dlr_pickled *key, int depth) {
    size_t start = list->length;
    if (!add_plain(list, key, depth)) {
        dlr_file_fail(list->ctx, list->pickle->file, "has a dict whose key is a tensor; key it by a name or a number");
    } else if (!key->text) {
        char *text = dlr_pickle_take(list->ctx, list->pickle, list->length - start + 1);
        if (text) key->text = memcpy(text, list->text + start, list->length - start);
    }
}

static void list_tensor(lister *list, const dlr_pickled *value) {
    if (!spend(list, sizeof(dlr_entry) + sizeof(dlr_file_entry) + list->length)) return;
    const dlr_pickled_tensor *tensor = value->tensor;
    dlr_entry entry = {.about = {NULL, tensor->problem, tensor->dtype, tensor->ndim}, .member = (uintptr_t)value};
    entry.about.name = dlr_file_text(list->ctx, list->pickle->file, "%s", list->text);
    memcpy(entry.about.shape, tensor->shape, sizeof tensor->shape);
    dlr_file_add_entry(list->ctx, list->pickle->file, &entry);
}

/* Returns whether the value is plain, and so a line of the metadata. */
static bool list_plain(lister *list, const dlr_pickled *value, int depth) {
    size_t end = list->length;
    add(list, "=");
    bool plain = add_plain(list, value, depth);
    if (plain && spend(list, BYTES_A_NAME + end)) {
        list->text[end] = '\0';
        dlr_file_add_metadata(list->ctx, list->pickle->file, list->text, list->text + end + 1);
    }
    list->length = end;
    return plain;
}

static void list_value(lister *list, const dlr_pickled *value, int depth) {
    if (!enter(list, depth)) return;
    if (value->kind == DLR_PICKLED_TENSOR) {
        list_tensor(list, value);
    } else if (value->kind == DLR_PICKLED_STORAGE) {
        dlr_file_fail(list->ctx, list->pickle->file, "holds a bare storage; save a tensor in its place");
    } else if (!list_plain(list, value, depth)) {
        size_t end = list->length;
        for (size_t i = 0; !dlr_error(list->ctx) && i < value->count; i++) {
            list->length = end;
            add(list, depth ? "/" : "");
            if (value->kind == DLR_PICKLED_DICT) {
                add_key(list, value->items[i++], depth + 1);
            } else {
                add_integer(list, (int64_t)i);
            }
            list_value(list, value->items[i], depth + 1);
        }
    }
}

void dlr_pickle_list(dlr_context *ctx, dlr_pickle *pickle, dlr_pickled *root) {
    size_t allowance = LEAST_ALLOWANCE + ALLOWANCE_A_BYTE * pickle->position;
    lister list = {ctx, pickle, allowance < MOST_ALLOWANCE ? allowance : MOST_ALLOWANCE};
    add(&list, "");
    list_value(&list, root, 0);
    free(list.text);
}
