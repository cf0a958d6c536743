/* What the tensor formats share. Each format is one dlr_format; load.c and save.c do the rest. */
#ifndef DLR_IO_FORMAT_H
#define DLR_IO_FORMAT_H

#include "output.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the formats are read and written as little-endian memory");

/* Where and how an entry's values are stored. */
typedef struct dlr_entry {
    dlr_file_entry about; /* the file owns its strings */
    uint64_t offset;      /* of the values, in the file or in the archive's member */
    uint64_t bytes;
    uint64_t member; /* in an archive */
    bool big_endian, column_major;
} dlr_entry;

/* Neighbouring slices along an entry's dimension 0, and the place for their values. */
typedef struct dlr_run {
    int64_t first, count;
    void *data;
} dlr_run;

/* Tensors to save, sorted by name, and metadata sorted by key. */
typedef struct dlr_named_tensor {
    const char *name;
    dlr_tensor *tensor;
} dlr_named_tensor;

typedef struct dlr_contents {
    dlr_named_tensor *tensors;
    size_t count;
    dlr_metadata *metadata;
    size_t metadata_count;
} dlr_contents;

/* The calls report failure on the context. Those marked optional may be NULL. */
typedef struct dlr_format {
    const char *name;
    const char *default_name; /* for a tensor saved without one; NULL if the format has no names */
    bool holds_metadata;
    /* Checks the file and adds its entries and metadata, unless the next two do so when they are asked for. */
    void (*open)(dlr_context *ctx, dlr_file *file);
    void (*list_entries)(dlr_context *ctx, dlr_file *file);  /* optional */
    void (*list_metadata)(dlr_context *ctx, dlr_file *file); /* optional */
    /* Optional: describes the entry called entry->about.name without listing the others; false if there is none. */
    bool (*find)(dlr_context *ctx, dlr_file *file, dlr_entry *entry);
    /* Fills `data` with entry->bytes bytes. */
    void (*read)(dlr_context *ctx, dlr_file *file, const dlr_entry *entry, void *data);
    /* Optional: gives the entry's tensor, where that is a view of other stored values. */
    dlr_tensor *(*read_view)(dlr_context *ctx, dlr_file *file, const dlr_entry *entry);
    /* Optional, and needless if `read` is dlr_file_read_plain(). */
    void (*read_runs)(dlr_context *ctx, dlr_file *file, const dlr_entry *entry, const dlr_run *runs, size_t count);
    void (*close)(dlr_file *file); /* optional; also called after a failed open */
    void (*write)(dlr_context *ctx, dlr_output *output, const dlr_contents *contents);
} dlr_format;

extern const dlr_format dlr_csv_format, dlr_hdf5_format, dlr_npy_format, dlr_npz_format, dlr_pytorch_format,
    dlr_safetensors_format;

struct dlr_file {
    const dlr_format *format;
    const char *path;
    int descriptor;
    const char *memory; /* the contents, if there is no descriptor */
    uint64_t size;
    void *state; /* the format's */
    dlr_entry *entries;
    size_t count, capacity;
    dlr_file_entry *listing; /* the public part of `entries`, once they are complete and sorted */
    dlr_metadata *metadata;
    size_t metadata_count, metadata_capacity;
    bool metadata_listed;
    struct dlr_file_text *texts;
};

/* ---- For readers (entries.c, identify.c, load.c) ---- */

/* As dlr_file_open(), for a file that must be in `format`, with `open_with` in place of the format's own call. */
dlr_file *dlr_file_open_as(dlr_context *ctx, const char *path, const dlr_format *format,
                           void (*open_with)(dlr_context *, dlr_file *, const void *options), const void *options);

#define DLR_NO_FORMAT "is not CSV, HDF5, .npy, .npz, safetensors or a PyTorch checkpoint"

/* The format of an open file, or NULL and an error that says what the file seems to be. */
const dlr_format *dlr_identify(dlr_context *ctx, dlr_file *file);

/* Leaves "load: <path> <the text>" on the context. Returns false. */
bool dlr_file_fail(dlr_context *ctx, const dlr_file *file, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Passes `memory` through, leaving an error if it is NULL. */
void *dlr_allocated(dlr_context *ctx, const char *op, void *memory);
/* A string that lives as long as the file; NULL on failure. */
const char *dlr_file_text(dlr_context *ctx, dlr_file *file, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void dlr_file_free_texts(dlr_file *file);
/* The entry's strings must live as long as the file, whereas the metadata are copied. */
void dlr_file_add_entry(dlr_context *ctx, dlr_file *file, const dlr_entry *entry);
void dlr_file_add_metadata(dlr_context *ctx, dlr_file *file, const char *key, const char *value);
bool dlr_file_read_at(dlr_context *ctx, dlr_file *file, uint64_t offset, void *data, size_t bytes);
/* A dlr_format's read, for values that lie in the file as they are. */
void dlr_file_read_plain(dlr_context *ctx, dlr_file *file, const dlr_entry *entry, void *data);

/* Adds a dimension to the entry's shape, or gives it a problem if that cannot be done. */
void dlr_entry_add_dimension(dlr_entry *entry, uint64_t size);
/* Sets `bytes` from the shape and the type, or gives the entry a problem if they overflow. */
void dlr_entry_measure(dlr_entry *entry);

/* ---- For other ways of loading (load.c) ---- */

/* Sets the descriptor and the size from the path, a plain file's. Close the descriptor even on failure. */
bool dlr_file_open_descriptor(dlr_context *ctx, dlr_file *file);
/* Describes the entry called `name`, or with NULL the only one. */
bool dlr_file_find(dlr_context *ctx, dlr_file *file, const char *name, dlr_entry *entry);
/* The values that the format's `read` gives for the entry, on the default device. */
dlr_tensor *dlr_file_read_entry(dlr_context *ctx, dlr_file *file, const dlr_entry *entry);
/* Makes the stored bytes into the engine's: little-endian, and bools of 0 or 1 (NumPy takes any other byte as true). */
void dlr_entry_normalize(const dlr_entry *entry, unsigned char *data);

/* ---- For writers (save.c) ---- */

/* The row-major values of `x` in host memory, which live until the current scope ends; NULL on failure. */
const void *dlr_row_major_values(dlr_context *ctx, dlr_tensor *x);
size_t dlr_tensor_bytes(const dlr_tensor *x);
/* Writes the row-major values of `x` as `dtype`, and frees any copy that this took. */
void dlr_output_write_tensor(dlr_context *ctx, dlr_output *output, dlr_tensor *x, dlr_dtype dtype);

#endif
