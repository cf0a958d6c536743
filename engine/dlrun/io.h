/* Files. These calls are in the dlrun_io library. Part of dlrun.h.
 *
 * The tensor formats are HDF5, .npy, .npz, safetensors and, to read, CSV and PyTorch's checkpoints. Reading knows them
 * by content, writing by extension.
 * Writes are atomic: a reader sees the earlier file or the whole new one, and a failure leaves the earlier one. */
#ifndef DLRUN_IO_H
#define DLRUN_IO_H

/* ---- Reading tensors ---- */

/* The tensor called `name`, in its stored type. With `name` NULL, the only entry of the file. */
DLR_API dlr_tensor *dlr_load_tensor(dlr_context *ctx, const char *path, const char *name);

/* An open tensor file. What its calls return by pointer, tensors apart, lives until it is closed. */
typedef struct dlr_file dlr_file;

/* One named item of a file. */
typedef struct dlr_file_entry {
    const char *name;    /* "" in a .npy file; "group/dataset" in HDF5; "model/fc.weight" in a nested checkpoint */
    const char *problem; /* why this entry is no tensor, or NULL if it is one and the fields below are set */
    dlr_dtype dtype;
    int ndim;
    int64_t shape[DLR_MAX_DIMS];
} dlr_file_entry;

/* A named string beside a file's tensors. */
typedef struct dlr_metadata {
    const char *key;
    const char *value;
} dlr_metadata;

/* Knows the format by the content. End with dlr_file_close(). */
DLR_API dlr_file *dlr_file_open(dlr_context *ctx, const char *path);
/* Accepts NULL. */
DLR_API void dlr_file_close(dlr_file *file);
/* "csv", "hdf5", "npy", "npz", "pytorch" or "safetensors". */
DLR_API const char *dlr_file_format(const dlr_file *file);
/* These give an array and its length. Entries are sorted by name. The metadata are a safetensors file's __metadata__,
 * the string attributes of an HDF5 file's root group, or what a PyTorch checkpoint holds beside tensors, as text. */
DLR_API dlr_status dlr_file_entries(dlr_context *ctx, dlr_file *file, const dlr_file_entry **entries, int64_t *count);
DLR_API dlr_status dlr_file_metadata(dlr_context *ctx, dlr_file *file, const dlr_metadata **metadata, int64_t *count);
/* As dlr_load_tensor(). A name that the file lacks is DLR_ERROR_ARGUMENT, and the message lists those that it has.
 * Each call gives new memory; for a view in a PyTorch checkpoint, that is all the storage that was saved with it. */
DLR_API dlr_tensor *dlr_file_read(dlr_context *ctx, dlr_file *file, const char *name);

/* ---- Reading CSV ----
 * A CSV file has a float64 entry for each column, with dates as Unix seconds and gaps as NaN. Its metadata say how it
 * was read; those whose keys start with "warning" are for the user's eyes. */

/* What is left 0 or NULL is found from the file. */
typedef struct dlr_csv_options {
    size_t size;            /* sizeof(dlr_csv_options) */
    const char *delimiter;  /* one character; " " stands for any run of blanks */
    const char *decimal;    /* "." or "," */
    const char *date_order; /* "dmy", "mdy" or "ymd", for dates that do not show it */
    int64_t header;         /* the row of the columns' names, from 1; -1 if there is none */
} dlr_csv_options;

/* As dlr_file_open(), for a file that must be CSV. `options` may be NULL. */
DLR_API dlr_file *dlr_file_open_csv(dlr_context *ctx, const char *path, const dlr_csv_options *options);
/* A CSV file of price bars as the entries time, open, high, low, close and volume, oldest row first. */
DLR_API dlr_file *dlr_file_open_prices(dlr_context *ctx, const char *path, const dlr_csv_options *options);

/* ---- Writing tensors ---- */

/* Saves `count` tensors, of any strides, under distinct UTF-8 `names`. For one tensor `names` may be NULL, as it must
 * be for .npy; the tensor is then called "arr_0" in .npz, and "data" elsewhere. Only safetensors and HDF5 hold
 * metadata. The same input, in any order, gives the same bytes. */
DLR_API dlr_status dlr_save_tensors(dlr_context *ctx, const char *path, const char *const *names,
                                    dlr_tensor *const *tensors, int64_t count, const dlr_metadata *metadata,
                                    int64_t metadata_count);

/* Writes a .npy file block by block along dimension 0. Nothing appears at `path` before dlr_npy_writer_finish(). */
typedef struct dlr_npy_writer dlr_npy_writer;

/* Starts a file whose whole array has this type and shape. */
DLR_API dlr_npy_writer *dlr_npy_writer_new(dlr_context *ctx, const char *path, dlr_dtype dtype, const int64_t *shape,
                                           int ndim);
/* `block` is [rows, shape[1], ...], or one row without that first dimension. It is converted to the file's type. */
DLR_API dlr_status dlr_npy_writer_write(dlr_context *ctx, dlr_npy_writer *writer, dlr_tensor *block);
/* Fails if rows are missing. */
DLR_API dlr_status dlr_npy_writer_finish(dlr_context *ctx, dlr_npy_writer *writer);
/* Drops the file unless it was finished. Accepts NULL. */
DLR_API void dlr_npy_writer_free(dlr_npy_writer *writer);

/* ---- Other files ---- */

/* Replaces the file by these bytes. */
DLR_API dlr_status dlr_write_file(dlr_context *ctx, const char *path, const void *data, size_t bytes);
/* Appends `line` and a newline, making the file if need be. A failure leaves no part of the line. */
DLR_API dlr_status dlr_append_line(dlr_context *ctx, const char *path, const char *line, size_t bytes);
/* Writes `height` rows of `width` indices into `palette`, which is 256 triples of red, green and blue. */
DLR_API dlr_status dlr_write_png(dlr_context *ctx, const char *path, const uint8_t *pixels, int width, int height,
                                 const uint8_t *palette);

/* What a path names. */
typedef enum dlr_path_kind { DLR_PATH_NONE = 0, DLR_PATH_FILE, DLR_PATH_DIRECTORY, DLR_PATH_SPECIAL } dlr_path_kind;

/* Follows symbolic links. Devices, pipes and sockets are special. */
DLR_API dlr_path_kind dlr_path_kind_of(const char *path);
/* Makes a folder and its missing parents; one that exists is no error. */
DLR_API dlr_status dlr_make_directories(dlr_context *ctx, const char *path);
/* The names in a folder, sorted by their bytes, each followed by '/', as a uint8 tensor. */
DLR_API dlr_tensor *dlr_list_directory(dlr_context *ctx, const char *path);
/* Removes a file, a link or an empty folder; one that does not exist is no error. */
DLR_API dlr_status dlr_remove(dlr_context *ctx, const char *path);

/* ---- Content hashes ---- */

/* 64-bit FNV-1a: it tells data apart, but not against an adversary. To start, pass dlr_hash_start(). */
DLR_API uint64_t dlr_hash_start(void);
DLR_API uint64_t dlr_hash_bytes(uint64_t hash, const void *data, size_t bytes);
/* Continues `*hash` over the type, the shape and the row-major values. */
DLR_API dlr_status dlr_hash_tensor(dlr_context *ctx, dlr_tensor *x, uint64_t *hash);

#endif
