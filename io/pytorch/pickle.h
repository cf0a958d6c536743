/* Python's pickles as plain data. Nothing in one is run: objects.c knows the few calls that checkpoints need. */
#ifndef DLR_IO_PYTORCH_PICKLE_H
#define DLR_IO_PYTORCH_PICKLE_H

#include "../format.h"
#include "values.h"

enum { DLR_MAX_PICKLE_BYTES = 1 << 28, DLR_MAX_PICKLED_VALUES = 10000000 };

typedef struct dlr_pickled_storage {
    const char *key;
    uint64_t bytes;
    size_t width; /* of the elements that it was saved with */
    const struct dlr_python_name *type;
    bool found;
    uint64_t place;                    /* its member in a zip archive, or its offset in a legacy file */
    struct dlr_pickled_storage *first; /* of the mentions of this key */
} dlr_pickled_storage;

/* Start from zeros and the first three fields. */
typedef struct dlr_pickle {
    dlr_file *file;
    uint64_t size; /* the most bytes that there are */
    /* Gives the bytes in order, each once. */
    bool (*read)(dlr_context *ctx, dlr_file *file, uint64_t offset, void *data, size_t bytes);

    unsigned char *bytes;
    size_t filled, position;
    size_t values, copied; /* pushed so far; items and bytes that calls have duplicated */
    struct dlr_pickle_block *blocks;
    dlr_pickled_tensor *tensors;
    dlr_pickled_storage **storages; /* one for each mention */
    size_t storage_count;
} dlr_pickle;

/* ---- pickle.c ---- */

/* Reads the next pickle; a legacy file has several in a row. */
dlr_pickled *dlr_unpickle(dlr_context *ctx, dlr_pickle *pickle);
/* Frees all values. */
void dlr_pickle_free(dlr_pickle *pickle);
/* Whether `text` occurs within the next `reach` bytes. */
bool dlr_pickle_foresees(dlr_context *ctx, dlr_pickle *pickle, const char *text, size_t reach);
/* Leaves an error about the current position. Returns NULL. */
void *dlr_pickle_damaged(dlr_context *ctx, const dlr_pickle *pickle, const char *cause);

/* Zeroed memory that lives as long as the values. */
void *dlr_pickle_take(dlr_context *ctx, dlr_pickle *pickle, size_t bytes);
/* Returns `array`, from dlr_pickle_take(), or a larger copy, with room for one more pointer than `count`. */
void *dlr_pickle_grow(dlr_context *ctx, dlr_pickle *pickle, void *array, size_t count);
dlr_pickled *dlr_pickled_new(dlr_context *ctx, dlr_pickle *pickle, dlr_pickled fields);
dlr_pickled *dlr_pickled_string(dlr_context *ctx, dlr_pickle *pickle, const void *bytes, size_t count);
bool dlr_pickled_append(dlr_context *ctx, dlr_pickle *pickle, dlr_pickled *container, dlr_pickled *item);

/* ---- objects.c ---- */

/* What `module`.`name` stands for, or NULL and an error that names it. */
dlr_pickled *dlr_python_find(dlr_context *ctx, dlr_pickle *pickle, const dlr_pickled *module, const dlr_pickled *name);
/* What the call would give in Python. */
dlr_pickled *dlr_python_call(dlr_context *ctx, dlr_pickle *pickle, const dlr_pickled *callee,
                             const dlr_pickled *arguments);
/* The storage that a persistent id stands for. */
dlr_pickled *dlr_python_storage(dlr_context *ctx, dlr_pickle *pickle, const dlr_pickled *id);

/* ---- listing.c ---- */

/* Adds each tensor under `root` as an entry, whose `member` is the address of its value, and the rest as metadata. */
void dlr_pickle_list(dlr_context *ctx, dlr_pickle *pickle, dlr_pickled *root);

#endif
