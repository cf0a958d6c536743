/* The stack machine of pickle's protocols 2 to 5. */
#include "pickle.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_BYTES = 1 << 16 };

struct dlr_pickle_block {
    struct dlr_pickle_block *next;
    size_t used, size;
    uint64_t data[];
};

void *dlr_pickle_take(dlr_context *ctx, dlr_pickle *pickle, size_t bytes) {
    if (dlr_error(ctx)) return NULL;
    bytes = (bytes + 7) / 8 * 8;
    struct dlr_pickle_block *block = pickle->blocks;
    if (!block || bytes > block->size - block->used) {
        size_t size = bytes > BLOCK_BYTES / 8 ? bytes : BLOCK_BYTES;
        block = dlr_allocated(ctx, "load", calloc(1, sizeof *block + size));
        if (!block) return NULL;
        /* A block for one large piece goes second, so that the first is still filled. */
        struct dlr_pickle_block **link = pickle->blocks && size == bytes ? &pickle->blocks->next : &pickle->blocks;
        block->size = size;
        block->next = *link;
        *link = block;
    }
    block->used += bytes;
    return (char *)block->data + block->used - bytes;
}

/* An array's capacity is its count, rounded up to a power of two. */
void *dlr_pickle_grow(dlr_context *ctx, dlr_pickle *pickle, void *array, size_t count) {
    if (count & (count - 1)) return array;
    void *larger = dlr_pickle_take(ctx, pickle, (count ? 2 * count : 1) * sizeof(void *));
    return larger && count ? memcpy(larger, array, count * sizeof(void *)) : larger;
}

void dlr_pickle_free(dlr_pickle *pickle) {
    free(pickle->bytes);
    while (pickle->blocks) {
        struct dlr_pickle_block *next = pickle->blocks->next;
        free(pickle->blocks);
        pickle->blocks = next;
    }
}

dlr_pickled *dlr_pickled_new(dlr_context *ctx, dlr_pickle *pickle, dlr_pickled fields) {
    dlr_pickled *value = dlr_pickle_take(ctx, pickle, sizeof *value);
    if (value) *value = fields;
    return value;
}

dlr_pickled *dlr_pickled_string(dlr_context *ctx, dlr_pickle *pickle, const void *bytes, size_t count) {
    char *text = dlr_pickle_take(ctx, pickle, count + 1);
    if (!text) return NULL;
    memcpy(text, bytes, count);
    return dlr_pickled_new(ctx, pickle, (dlr_pickled){DLR_PICKLED_STRING, (uint32_t)count, text});
}

bool dlr_pickled_append(dlr_context *ctx, dlr_pickle *pickle, dlr_pickled *container, dlr_pickled *item) {
    dlr_pickled **items = dlr_pickle_grow(ctx, pickle, container->items, container->count);
    if (!items) return false;
    container->items = items;
    items[container->count++] = item;
    return true;
}

void *dlr_pickle_damaged(dlr_context *ctx, const dlr_pickle *pickle, const char *cause) {
    dlr_file_fail(ctx, pickle->file, "is damaged: at byte %zu, its pickle %s", pickle->position, cause);
    return NULL;
}

/* Reads ahead, at least to `end` unless the bytes stop earlier. A legacy file does not say where its pickles end. */
static bool fill(dlr_context *ctx, dlr_pickle *pickle, size_t end) {
    if (end <= pickle->filled || pickle->filled == pickle->size) return true;
    size_t size = end + pickle->filled + BLOCK_BYTES;
    if (size > pickle->size) size = (size_t)pickle->size;
    unsigned char *bytes = dlr_allocated(ctx, "load", realloc(pickle->bytes, size));
    if (!bytes) return false;
    pickle->bytes = bytes;
    if (!pickle->read(ctx, pickle->file, pickle->filled, bytes + pickle->filled, size - pickle->filled)) return false;
    pickle->filled = size;
    return true;
}

bool dlr_pickle_foresees(dlr_context *ctx, dlr_pickle *pickle, const char *text, size_t reach) {
    if (!fill(ctx, pickle, pickle->position + reach)) return false;
    size_t left = pickle->filled - pickle->position;
    return memmem(pickle->bytes + pickle->position, left < reach ? left : reach, text, strlen(text)) != NULL;
}

/* The next `count` bytes, which stay in place until the next call. */
static const unsigned char *next_bytes(dlr_context *ctx, dlr_pickle *pickle, uint64_t count) {
    if (count > pickle->size - pickle->position) {
        dlr_file_fail(ctx, pickle->file, "is cut off or damaged: its pickle ends early");
    } else if (count > DLR_MAX_PICKLE_BYTES - pickle->position) {
        dlr_file_fail(ctx, pickle->file, "holds more than %d MiB beside its tensors; save large data as tensors",
                      DLR_MAX_PICKLE_BYTES >> 20);
    }
    if (dlr_error(ctx) || !fill(ctx, pickle, pickle->position + count)) return NULL;
    pickle->position += count;
    return pickle->bytes + pickle->position - count;
}

/* 0 on failure. */
static uint64_t next_unsigned(dlr_context *ctx, dlr_pickle *pickle, size_t width) {
    const unsigned char *bytes = next_bytes(ctx, pickle, width);
    uint64_t value = 0;
    if (bytes) memcpy(&value, bytes, width);
    return value;
}

static dlr_pickled *next_string(dlr_context *ctx, dlr_pickle *pickle, size_t length_width) {
    uint64_t count = next_unsigned(ctx, pickle, length_width);
    const unsigned char *bytes = next_bytes(ctx, pickle, count);
    return bytes ? dlr_pickled_string(ctx, pickle, bytes, count) : NULL;
}

static dlr_pickled *next_line(dlr_context *ctx, dlr_pickle *pickle) {
    size_t start = pickle->position;
    const unsigned char *byte;
    do byte = next_bytes(ctx, pickle, 1);
    while (byte && *byte != '\n');
    return byte ? dlr_pickled_string(ctx, pickle, pickle->bytes + start, pickle->position - start - 1) : NULL;
}

static dlr_pickled *integer(dlr_context *ctx, dlr_pickle *pickle, dlr_pickled_kind kind, int64_t value) {
    return dlr_pickled_new(ctx, pickle, (dlr_pickled){kind, .integer = value});
}

/* Every NaN becomes the plain one: LuaJIT takes some others for its own objects. */
static dlr_pickled *number(dlr_context *ctx, dlr_pickle *pickle, double value) {
    return dlr_pickled_new(ctx, pickle, (dlr_pickled){DLR_PICKLED_FLOAT, .number = isnan(value) ? NAN : value});
}

/* In two's complement. One of more than 64 bits is rounded to a float. */
static dlr_pickled *next_signed(dlr_context *ctx, dlr_pickle *pickle, uint64_t width) {
    const unsigned char *bytes = next_bytes(ctx, pickle, width);
    if (!bytes) return NULL;
    int64_t value = width && bytes[width - 1] >= 0x80 ? -1 : 0;
    if (width <= sizeof value) {
        memcpy(&value, bytes, width);
        return integer(ctx, pickle, DLR_PICKLED_INTEGER, value);
    }
    double rounded = (double)value;
    while (width--) rounded = 256 * rounded + bytes[width];
    return number(ctx, pickle, rounded);
}

static dlr_pickled *next_float(dlr_context *ctx, dlr_pickle *pickle) {
    uint64_t bits = __builtin_bswap64(next_unsigned(ctx, pickle, sizeof bits));
    double value;
    memcpy(&value, &bits, sizeof value);
    return number(ctx, pickle, value);
}

/* A mark is a NULL on the stack. */
typedef struct machine {
    dlr_context *ctx;
    dlr_pickle *pickle;
    dlr_pickled **stack, **memo;
    size_t height, most_height, memo_count;
} machine;

static void push(machine *m, dlr_pickled *value) {
    if (++m->pickle->values > DLR_MAX_PICKLED_VALUES) {
        dlr_file_fail(m->ctx, m->pickle->file, "holds more than %d Python values; save large data as tensors",
                      DLR_MAX_PICKLED_VALUES);
    }
    if (m->height == m->most_height) m->stack = dlr_pickle_grow(m->ctx, m->pickle, m->stack, m->most_height++);
    if (!dlr_error(m->ctx)) m->stack[m->height++] = value;
}

/* Removes `count` values, which stay in place until the next push. */
static dlr_pickled **pop(machine *m, size_t count) {
    bool present = count <= m->height && m->stack;
    for (size_t i = 1; present && i <= count; i++) present = m->stack[m->height - i] != NULL;
    if (!present) return dlr_pickle_damaged(m->ctx, m->pickle, "uses a value that is not there");
    m->height -= count;
    return m->stack + m->height;
}

static dlr_pickled *top(machine *m) { return pop(m, 1) ? m->stack[m->height++] : NULL; }

static dlr_pickled **pop_to_mark(machine *m, size_t *count) {
    size_t start = m->height;
    while (start > 0 && m->stack[start - 1]) start--;
    if (start == 0) return dlr_pickle_damaged(m->ctx, m->pickle, "lacks a mark");
    *count = m->height - start;
    m->height = start - 1;
    return m->stack + start;
}

enum { TO_MARK = -1 };

/* Moves `how_many` values into a container of `kind`: a new one, or else the one below them. */
static void gather(machine *m, dlr_pickled_kind kind, bool is_new, int how_many) {
    size_t count = (size_t)how_many;
    dlr_pickled **items = how_many == TO_MARK ? pop_to_mark(m, &count) : how_many ? pop(m, count) : NULL;
    if (how_many && !items) return;
    dlr_pickled *container = is_new ? dlr_pickled_new(m->ctx, m->pickle, (dlr_pickled){kind}) : top(m);
    if (!container) return;
    if (container->kind != kind || (kind == DLR_PICKLED_DICT && count % 2)) {
        dlr_pickle_damaged(m->ctx, m->pickle, "adds items to something that cannot take them");
        return;
    }
    for (size_t i = 0; i < count; i++) {
        if (!dlr_pickled_append(m->ctx, m->pickle, container, items[i])) return;
    }
    if (is_new) push(m, container);
}

/* Python numbers the memo without gaps, though not always from 0. */
static void remember(machine *m, uint64_t index) {
    dlr_pickled *value = top(m);
    if (index > m->pickle->position) dlr_pickle_damaged(m->ctx, m->pickle, "numbers a value out of turn");
    while (!dlr_error(m->ctx) && m->memo_count <= index) {
        m->memo = dlr_pickle_grow(m->ctx, m->pickle, m->memo, m->memo_count++);
    }
    if (!dlr_error(m->ctx)) m->memo[index] = value;
}

static dlr_pickled *recall(machine *m, uint64_t index) {
    if (index < m->memo_count && m->memo[index]) return m->memo[index];
    return dlr_pickle_damaged(m->ctx, m->pickle, "refers to a value that it has not stored");
}

/* Under the names of Python's pickletools. */
enum opcode {
    MARK = '(',
    EMPTY_TUPLE = ')',
    STOP = '.',
    POP = '0',
    POP_MARK = '1',
    BINBYTES = 'B',
    SHORT_BINBYTES = 'C',
    BINFLOAT = 'G',
    BININT = 'J',
    BININT1 = 'K',
    BININT2 = 'M',
    NONE = 'N',
    BINPERSID = 'Q',
    REDUCE = 'R',
    BINSTRING = 'T',
    SHORT_BINSTRING = 'U',
    BINUNICODE = 'X',
    EMPTY_LIST = ']',
    APPEND = 'a',
    BUILD = 'b',
    GLOBAL = 'c',
    APPENDS = 'e',
    BINGET = 'h',
    INST = 'i',
    LONG_BINGET = 'j',
    BINPUT = 'q',
    LONG_BINPUT = 'r',
    SETITEM = 's',
    TUPLE = 't',
    SETITEMS = 'u',
    EMPTY_DICT = '}',
    PROTO = 0x80,
    NEWOBJ = 0x81,
    TUPLE1 = 0x85,
    TUPLE2 = 0x86,
    TUPLE3 = 0x87,
    NEWTRUE = 0x88,
    NEWFALSE = 0x89,
    LONG1 = 0x8a,
    LONG4 = 0x8b,
    SHORT_BINUNICODE = 0x8c,
    EMPTY_SET = 0x8f,
    ADDITEMS = 0x90,
    FROZENSET = 0x91,
    STACK_GLOBAL = 0x93,
    MEMOIZE = 0x94,
    FRAME = 0x95,
    BYTEARRAY8 = 0x96
};

/* The value that `opcode` pushes. */
static dlr_pickled *evaluate(machine *m, enum opcode opcode) {
    dlr_context *ctx = m->ctx;
    dlr_pickle *pickle = m->pickle;
    dlr_pickled **operands, *module, *name;
    switch (opcode) {
    case MARK: return NULL;
    case NONE: return integer(ctx, pickle, DLR_PICKLED_NONE, 0);
    case NEWTRUE:
    case NEWFALSE: return integer(ctx, pickle, DLR_PICKLED_BOOL, opcode == NEWTRUE);
    case BININT1: return integer(ctx, pickle, DLR_PICKLED_INTEGER, (int64_t)next_unsigned(ctx, pickle, 1));
    case BININT2: return integer(ctx, pickle, DLR_PICKLED_INTEGER, (int64_t)next_unsigned(ctx, pickle, 2));
    case BININT: return next_signed(ctx, pickle, 4);
    case LONG1: return next_signed(ctx, pickle, next_unsigned(ctx, pickle, 1));
    case LONG4: return next_signed(ctx, pickle, next_unsigned(ctx, pickle, 4));
    case BINFLOAT: return next_float(ctx, pickle);
    case SHORT_BINBYTES:
    case SHORT_BINSTRING:
    case SHORT_BINUNICODE: return next_string(ctx, pickle, 1);
    case BINBYTES:
    case BINSTRING:
    case BINUNICODE: return next_string(ctx, pickle, 4);
    case BYTEARRAY8: return next_string(ctx, pickle, 8);
    case BINGET: return recall(m, next_unsigned(ctx, pickle, 1));
    case LONG_BINGET: return recall(m, next_unsigned(ctx, pickle, 4));
    case GLOBAL:
    case INST:
        module = next_line(ctx, pickle);
        name = next_line(ctx, pickle);
        name = name ? dlr_python_find(ctx, pickle, module, name) : NULL;
        if (opcode == GLOBAL) return name;
        break;
    case STACK_GLOBAL: return (operands = pop(m, 2)) ? dlr_python_find(ctx, pickle, operands[0], operands[1]) : NULL;
    case NEWOBJ:
    case REDUCE: return (operands = pop(m, 2)) ? dlr_python_call(ctx, pickle, operands[0], operands[1]) : NULL;
    case BINPERSID: return (operands = pop(m, 1)) ? dlr_python_storage(ctx, pickle, operands[0]) : NULL;
    default: break;
    }
    return dlr_pickle_damaged(ctx, pickle, "has an instruction that torch.save does not use at pickle_protocol 2 to 5");
}

static void execute(machine *m, enum opcode opcode) {
    size_t count;
    switch (opcode) {
    case PROTO: next_bytes(m->ctx, m->pickle, 1); break;
    case FRAME: next_bytes(m->ctx, m->pickle, 8); break;
    case BUILD: /* attributes, such as a state_dict's _metadata, are dropped */
    case POP: pop(m, 1); break;
    case POP_MARK: pop_to_mark(m, &count); break;
    case EMPTY_DICT: gather(m, DLR_PICKLED_DICT, true, 0); break;
    case SETITEM: gather(m, DLR_PICKLED_DICT, false, 2); break;
    case SETITEMS: gather(m, DLR_PICKLED_DICT, false, TO_MARK); break;
    case EMPTY_LIST:
    case EMPTY_SET:
    case EMPTY_TUPLE: gather(m, DLR_PICKLED_LIST, true, 0); break;
    case TUPLE1:
    case TUPLE2:
    case TUPLE3: gather(m, DLR_PICKLED_LIST, true, (int)opcode - TUPLE1 + 1); break;
    case FROZENSET:
    case TUPLE: gather(m, DLR_PICKLED_LIST, true, TO_MARK); break;
    case APPEND: gather(m, DLR_PICKLED_LIST, false, 1); break;
    case ADDITEMS:
    case APPENDS: gather(m, DLR_PICKLED_LIST, false, TO_MARK); break;
    case BINPUT: remember(m, next_unsigned(m->ctx, m->pickle, 1)); break;
    case LONG_BINPUT: remember(m, next_unsigned(m->ctx, m->pickle, 4)); break;
    case MEMOIZE: remember(m, m->memo_count); break;
    default: push(m, evaluate(m, opcode));
    }
}

dlr_pickled *dlr_unpickle(dlr_context *ctx, dlr_pickle *pickle) {
    machine m = {ctx, pickle};
    for (;;) {
        enum opcode opcode = (enum opcode)next_unsigned(ctx, pickle, 1);
        if (dlr_error(ctx)) return NULL;
        if (opcode == STOP) return top(&m);
        execute(&m, opcode);
    }
}
