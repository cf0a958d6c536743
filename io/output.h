/* An atomic write: bytes go to a temporary file beside the target, which replaces the target once it is on disk. */
#ifndef DLR_IO_OUTPUT_H
#define DLR_IO_OUTPUT_H

#include <limits.h>

#include "binding.h"

typedef struct dlr_output {
    const char *op, *path; /* for messages; borrowed */
    int descriptor;        /* -1 once committed or discarded */
    int error;             /* the errno of the first failed write */
    uint64_t position, size;
    char target[PATH_MAX];    /* `path` after following symbolic links */
    char temporary[PATH_MAX]; /* "" while the file has no name */
} dlr_output;

/* On success, end with dlr_output_commit() or dlr_output_discard(). */
dlr_status dlr_output_open(dlr_context *ctx, dlr_output *output, const char *op, const char *path);
/* Writes at `position`. After a failure it does nothing, and dlr_output_commit() reports the cause. */
bool dlr_output_write(dlr_output *output, const void *data, size_t bytes);
/* Discards instead if a write has failed or an error is pending on the context. */
dlr_status dlr_output_commit(dlr_context *ctx, dlr_output *output);
/* May be repeated, and may follow a commit. */
void dlr_output_discard(dlr_output *output);

/* Whether a call may go ahead: no error is pending and `path` is not empty. */
bool dlr_path_usable(dlr_context *ctx, const char *op, const char *path);
/* Leaves "op: cannot <verb> <path>: <the errno's text>" on the context, and returns its status. */
dlr_status dlr_fail_errno(dlr_context *ctx, const char *op, const char *verb, const char *path, int error);

#endif
