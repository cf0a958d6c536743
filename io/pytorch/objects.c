/* The short list of Python objects that a checkpoint may ask for, and the data that each stands for. */
#include <stdio.h>
#include <string.h>

#include "pickle.h"

typedef dlr_pickled *builder(dlr_context *ctx, dlr_pickle *pickle, dlr_pickled **arguments, size_t count);

typedef struct dlr_python_name {
    const char *name;
    builder *build;      /* NULL if it cannot be called */
    const char *storage; /* of an element type: its class of storages, if it has one */
    size_t width;        /* of an element type */
    dlr_dtype dtype;     /* DLR_DTYPE_COUNT if dlrun lacks the type */
} python_name;

static bool is(const dlr_pickled *value, dlr_pickled_kind kind) { return value->kind == kind; }
static bool is_size(const dlr_pickled *value) { return is(value, DLR_PICKLED_INTEGER) && value->integer >= 0; }
static bool is_type(const dlr_pickled *value) { return is(value, DLR_PICKLED_NAME) && value->name->width; }

static bool is_text(const dlr_pickled *value, const char *text) {
    return is(value, DLR_PICKLED_STRING) && strcmp(value->text, text) == 0;
}

/* Through the memo, a short pickle could have one long value copied again and again. */
static bool may_copy(dlr_pickle *pickle, const dlr_pickled *value) {
    pickle->copied += value->count;
    return pickle->copied <= pickle->position;
}

/* Builders return NULL without an error if the arguments are wrong. */

/* Python 2 passes a list of pairs, and a Counter a dict. */
static dlr_pickled *build_dict(dlr_context *ctx, dlr_pickle *pickle, dlr_pickled **arguments, size_t count) {
    if (count && is(arguments[0], DLR_PICKLED_DICT)) return arguments[0];
    if (count && !(is(arguments[0], DLR_PICKLED_LIST) && may_copy(pickle, arguments[0]))) return NULL;
    dlr_pickled *dict = dlr_pickled_new(ctx, pickle, (dlr_pickled){DLR_PICKLED_DICT});
    for (size_t i = 0; dict && count && i < arguments[0]->count; i++) {
        const dlr_pickled *pair = arguments[0]->items[i];
        if (!is(pair, DLR_PICKLED_LIST) || pair->count != 2 || !dlr_pickled_append(ctx, pickle, dict, pair->items[0]) ||
            !dlr_pickled_append(ctx, pickle, dict, pair->items[1])) {
            return NULL;
        }
    }
    return dict;
}

static dlr_pickled *first_if(dlr_pickled_kind kind, dlr_pickled **arguments, size_t count) {
    return count && is(arguments[0], kind) ? arguments[0] : NULL;
}

static dlr_pickled *build_list(dlr_context *ctx, dlr_pickle *pickle, dlr_pickled **arguments, size_t count) {
    (void)ctx, (void)pickle;
    return first_if(DLR_PICKLED_LIST, arguments, count);
}

static dlr_pickled *build_parameter(dlr_context *ctx, dlr_pickle *pickle, dlr_pickled **arguments, size_t count) {
    (void)ctx, (void)pickle;
    return first_if(DLR_PICKLED_TENSOR, arguments, count);
}

static dlr_pickled *build_bytes(dlr_context *ctx, dlr_pickle *pickle, dlr_pickled **arguments, size_t count) {
    return count ? first_if(DLR_PICKLED_STRING, arguments, count) : dlr_pickled_string(ctx, pickle, "", 0);
}

/* Protocol 2 has no bytes, so it stores them as the UTF-8 of their Latin-1 text. */
static dlr_pickled *build_latin1(dlr_context *ctx, dlr_pickle *pickle, dlr_pickled **arguments, size_t count) {
    const dlr_pickled *text = first_if(DLR_PICKLED_STRING, arguments, count);
    if (!text || count != 2 || !is_text(arguments[1], "latin1") || !may_copy(pickle, text)) return NULL;
    char *bytes = dlr_pickle_take(ctx, pickle, text->count + 1);
    uint32_t length = 0;
    for (size_t i = 0; bytes && i < text->count; i++) {
        unsigned byte = (unsigned char)text->text[i];
        bytes[length++] = (char)(byte < 0x80 ? byte : byte << 6 | (text->text[++i] & 0x3fU));
    }
    return dlr_pickled_new(ctx, pickle, (dlr_pickled){DLR_PICKLED_STRING, length, bytes});
}

static dlr_pickled *build_device(dlr_context *ctx, dlr_pickle *pickle, dlr_pickled **arguments, size_t count) {
    dlr_pickled *type = first_if(DLR_PICKLED_STRING, arguments, count);
    if (!type || count == 1) return type;
    if (!is_size(arguments[1])) return NULL;
    char text[64];
    int length = snprintf(text, sizeof text, "%.32s:%lld", type->text, (long long)arguments[1]->integer);
    return dlr_pickled_string(ctx, pickle, text, (size_t)length);
}

/* Whether all its elements lie within its storage. */
static bool is_within(const dlr_pickled_tensor *tensor) {
    int64_t last = tensor->offset, reach;
    for (int d = 0; d < tensor->ndim; d++) {
        if (__builtin_mul_overflow(tensor->shape[d] - 1, tensor->stride[d], &reach) ||
            __builtin_add_overflow(last, reach, &last)) {
            return false;
        }
    }
    return (uint64_t)last < tensor->storage->bytes / dlr_dtype_size(tensor->dtype);
}

/* Returns false if the sizes and strides are none, or leave the storage. */
static bool set_geometry(dlr_pickled_tensor *tensor, const dlr_pickled *sizes, const dlr_pickled *strides) {
    dlr_entry entry = {.about.dtype = tensor->dtype};
    for (size_t d = 0; d < sizes->count && !entry.about.problem; d++) {
        if (!is_size(sizes->items[d]) || !is_size(strides->items[d])) return false;
        dlr_entry_add_dimension(&entry, (uint64_t)sizes->items[d]->integer);
    }
    dlr_entry_measure(&entry);
    tensor->problem = entry.about.problem;
    if (tensor->problem) return true;
    tensor->ndim = entry.about.ndim;
    /* Strides and offsets that lead to no element may be anything, and must not reach the engine. */
    for (int d = 0; d < tensor->ndim; d++) {
        tensor->shape[d] = entry.about.shape[d];
        int64_t stride = strides->items[d]->integer;
        tensor->stride[d] = entry.bytes && (tensor->shape[d] > 1 || stride <= INT32_MAX) ? stride : 1;
    }
    if (!entry.bytes) tensor->offset = 0;
    return !entry.bytes || is_within(tensor);
}

/* The arguments are storage, offset, sizes, strides, requires_grad and hooks; in version 3 the type; and flags. */
static dlr_pickled *build_tensor(dlr_context *ctx, dlr_pickle *pickle, dlr_pickled **arguments, size_t count) {
    if (count < 4 || !is(arguments[0], DLR_PICKLED_STORAGE) || !is_size(arguments[1]) ||
        !is(arguments[2], DLR_PICKLED_LIST) || !is(arguments[3], DLR_PICKLED_LIST) ||
        arguments[2]->count != arguments[3]->count) {
        return NULL;
    }
    const python_name *type = count > 6 && is_type(arguments[6]) ? arguments[6]->name : arguments[0]->storage->type;
    dlr_pickled_tensor *tensor = dlr_pickle_take(ctx, pickle, sizeof *tensor);
    if (!tensor) return NULL;
    *tensor = (dlr_pickled_tensor){.offset = arguments[1]->integer, .storage = arguments[0]->storage};
    tensor->next = pickle->tensors;
    pickle->tensors = tensor;
    if (type->dtype == DLR_DTYPE_COUNT) {
        tensor->problem = dlr_file_text(ctx, pickle->file, "it has the type %s, which dlrun lacks", type->name);
    } else if (count > 6 && is(arguments[count - 1], DLR_PICKLED_DICT) && arguments[count - 1]->count) {
        tensor->problem = "it is a view whose negation is pending; save its resolve_neg()";
    } else {
        tensor->dtype = type->dtype;
        if (!set_geometry(tensor, arguments[2], arguments[3])) {
            return dlr_pickle_damaged(ctx, pickle, "describes a tensor that does not lie within its storage");
        }
    }
    return dlr_pickled_new(ctx, pickle, (dlr_pickled){DLR_PICKLED_TENSOR, .tensor = tensor});
}

/* A tensor with attributes: its builder, its class, the builder's arguments, and the attributes. */
static dlr_pickled *build_from_type(dlr_context *ctx, dlr_pickle *pickle, dlr_pickled **arguments, size_t count) {
    if (count != 4 || !is(arguments[0], DLR_PICKLED_NAME) || arguments[0]->name->build != build_tensor) return NULL;
    return dlr_python_call(ctx, pickle, arguments[0], arguments[2]);
}

static const python_name names[] = {
    {"collections.OrderedDict", build_dict},
    {"collections.Counter", build_dict},
    {"builtins.set", build_list},
    {"builtins.frozenset", build_list},
    {"builtins.bytes", build_bytes},
    {"builtins.bytearray", build_bytes},
    {"_codecs.encode", build_latin1},
    {"torch.Size", build_list},
    {"torch.device", build_device},
    {"torch.Tensor"},
    {"torch._utils._rebuild_tensor", build_tensor},
    {"torch._utils._rebuild_tensor_v2", build_tensor},
    {"torch._utils._rebuild_tensor_v3", build_tensor},
    {"torch._utils._rebuild_parameter", build_parameter},
    {"torch._utils._rebuild_parameter_with_state", build_parameter},
    {"torch._tensor._rebuild_from_type_v2", build_from_type},
    {"torch.float32", NULL, "torch.FloatStorage", 4, DLR_FLOAT32},
    {"torch.float64", NULL, "torch.DoubleStorage", 8, DLR_FLOAT64},
    {"torch.float16", NULL, "torch.HalfStorage", 2, DLR_FLOAT16},
    {"torch.bfloat16", NULL, "torch.BFloat16Storage", 2, DLR_BFLOAT16},
    {"torch.int8", NULL, "torch.CharStorage", 1, DLR_INT8},
    {"torch.int16", NULL, "torch.ShortStorage", 2, DLR_INT16},
    {"torch.int32", NULL, "torch.IntStorage", 4, DLR_INT32},
    {"torch.int64", NULL, "torch.LongStorage", 8, DLR_INT64},
    {"torch.uint8", NULL, "torch.ByteStorage", 1, DLR_UINT8},
    {"torch.uint8", NULL, "torch.storage.UntypedStorage", 1, DLR_UINT8},
    {"torch.uint16", NULL, NULL, 2, DLR_UINT16},
    {"torch.uint32", NULL, NULL, 4, DLR_UINT32},
    {"torch.uint64", NULL, NULL, 8, DLR_UINT64},
    {"torch.bool", NULL, "torch.BoolStorage", 1, DLR_BOOL},
    {"torch.complex32", NULL, NULL, 4, DLR_DTYPE_COUNT},
    {"torch.complex64", NULL, "torch.ComplexFloatStorage", 8, DLR_DTYPE_COUNT},
    {"torch.complex128", NULL, "torch.ComplexDoubleStorage", 16, DLR_DTYPE_COUNT},
    {"torch.float8_e4m3fn", NULL, NULL, 1, DLR_DTYPE_COUNT},
    {"torch.float8_e4m3fnuz", NULL, NULL, 1, DLR_DTYPE_COUNT},
    {"torch.float8_e5m2", NULL, NULL, 1, DLR_DTYPE_COUNT},
    {"torch.float8_e5m2fnuz", NULL, NULL, 1, DLR_DTYPE_COUNT},
    {"torch.float8_e8m0fnu", NULL, NULL, 1, DLR_DTYPE_COUNT},
};

static const char *remedy_for(dlr_context *ctx, dlr_pickle *pickle, const char *name) {
    static const char *const remedies[][2] = {
        {"numpy.", "turn NumPy's arrays into tensors and its numbers into floats, and save again"},
        {"argparse.", "save vars(args) in place of args"},
        {"torch._utils._rebuild_sparse", "save the sparse tensor's to_dense()"},
        {"torch._utils._rebuild_qtensor", "save the quantised tensor's dequantize()"},
        {"torch._utils._rebuild_meta", "give the model real weights before saving it"},
    };
    for (size_t i = 0; i < sizeof remedies / sizeof *remedies; i++) {
        if (strncmp(name, remedies[i][0], strlen(remedies[i][0])) == 0) return remedies[i][1];
    }
    /* Every module has this attribute. A legacy file puts the class's source before it. */
    if (dlr_pickle_foresees(ctx, pickle, "_forward_hooks", 1 << 16)) {
        return "save model.state_dict() in place of the whole module";
    }
    return "save only tensors, numbers and strings, in dicts and lists";
}

dlr_pickled *dlr_python_find(dlr_context *ctx, dlr_pickle *pickle, const dlr_pickled *module, const dlr_pickled *name) {
    if (!is(module, DLR_PICKLED_STRING) || !is(name, DLR_PICKLED_STRING)) {
        return dlr_pickle_damaged(ctx, pickle, "has a name that is no string");
    }
    const char *place = is_text(module, "__builtin__") ? "builtins" : module->text; /* Python 2's name */
    if (is_text(module, "torch.cuda")) place = "torch";                             /* storages of old versions */
    char full[160];
    snprintf(full, sizeof full, "%.79s.%.79s", place, name->text);
    for (const python_name *known = names; known < names + sizeof names / sizeof *names; known++) {
        const char *text = known->storage && strcmp(full, known->storage) == 0 ? known->storage : known->name;
        if (strcmp(full, text) != 0) continue;
        return dlr_pickled_new(ctx, pickle,
                               (dlr_pickled){DLR_PICKLED_NAME, (uint32_t)strlen(text), text, .name = known});
    }
    snprintf(full, sizeof full, "%.79s.%.79s", module->text, name->text);
    for (char *letter = full; *letter; letter++) {
        if (*letter < ' ' || *letter > '~') *letter = '?';
    }
    dlr_file_fail(ctx, pickle->file,
                  "asks for the Python object %s, and dlrun runs no code from a file. In PyTorch, %s", full,
                  remedy_for(ctx, pickle, full));
    return NULL;
}

dlr_pickled *dlr_python_call(dlr_context *ctx, dlr_pickle *pickle, const dlr_pickled *callee,
                             const dlr_pickled *arguments) {
    bool callable = is(callee, DLR_PICKLED_NAME) && callee->name->build && is(arguments, DLR_PICKLED_LIST);
    dlr_pickled *result = callable ? callee->name->build(ctx, pickle, arguments->items, arguments->count) : NULL;
    if (result) return result;
    char cause[128];
    snprintf(cause, sizeof cause, "calls %s as torch.save never does",
             is(callee, DLR_PICKLED_NAME) ? callee->text : "a value");
    return dlr_pickle_damaged(ctx, pickle, cause);
}

/* An id is ("storage", type, key, device, count), and in a legacy file also None. */
dlr_pickled *dlr_python_storage(dlr_context *ctx, dlr_pickle *pickle, const dlr_pickled *id) {
    enum { MAX_KEY_BYTES = 100 };
    dlr_pickled **parts = is(id, DLR_PICKLED_LIST) && id->count >= 5 ? id->items : NULL;
    int64_t bytes;
    if (!parts || !is_text(parts[0], "storage") || !is_type(parts[1]) || !is(parts[2], DLR_PICKLED_STRING) ||
        parts[2]->count > MAX_KEY_BYTES || !is_size(parts[4]) || (id->count > 5 && !is(parts[5], DLR_PICKLED_NONE)) ||
        __builtin_mul_overflow(parts[4]->integer, parts[1]->name->width, &bytes)) {
        return dlr_pickle_damaged(ctx, pickle, "refers to something other than a whole storage");
    }
    const python_name *type = parts[1]->name;
    dlr_pickled_storage *storage = dlr_pickle_take(ctx, pickle, sizeof *storage);
    pickle->storages = dlr_pickle_grow(ctx, pickle, pickle->storages, pickle->storage_count);
    if (dlr_error(ctx)) return NULL;
    *storage = (dlr_pickled_storage){parts[2]->text, (uint64_t)bytes, type->width, type};
    pickle->storages[pickle->storage_count++] = storage;
    return dlr_pickled_new(ctx, pickle, (dlr_pickled){DLR_PICKLED_STORAGE, .storage = storage});
}
