/* The header of a .npy array, whether it is a file or a member of an .npz archive. */
#ifndef DLR_IO_NPY_HEADER_H
#define DLR_IO_NPY_HEADER_H

#include "format.h"

typedef struct dlr_npy_source {
    uint64_t size;
    /* Reads the next bytes, or leaves an error on the context. */
    bool (*read)(dlr_context *ctx, dlr_file *file, void *state, void *data, size_t bytes);
    void *state;
} dlr_npy_source;

/* Describes the array in `entry`, with a problem if it is sound but no tensor. Returns NULL, or what is wrong with the
 * source, worded to follow its name ("is cut off: ..."). Only failures to read or allocate go to the context. */
const char *dlr_npy_read_header(dlr_context *ctx, dlr_file *file, const dlr_npy_source *source, dlr_entry *entry);

typedef struct dlr_npy_header {
    char bytes[320]; /* enough for DLR_MAX_DIMS sizes of 19 digits */
    size_t length;
} dlr_npy_header;

/* The header of a row-major array. Fails for a type that NumPy lacks. */
bool dlr_npy_make_header(dlr_context *ctx, const char *op, dlr_dtype dtype, const int64_t *shape, int ndim,
                         dlr_npy_header *header);

#endif
