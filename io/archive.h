/* Reads the members of a zip archive, for .npz files and PyTorch's checkpoints. */
#ifndef DLR_IO_ARCHIVE_H
#define DLR_IO_ARCHIVE_H

#include <zip.h>

#include "format.h"

typedef struct dlr_member {
    const char *name;
    zip_file_t *stream;
    bool has_checksum;
} dlr_member;

/* Why the member cannot be read, or NULL. One that claims too many bytes is so refused before any allocation. */
const char *dlr_member_problem(const dlr_file *file, const zip_stat_t *status);
/* Call dlr_member_close() even if this fails. */
void dlr_member_open(dlr_context *ctx, dlr_file *file, zip_t *archive, uint64_t index, dlr_member *member);
/* Reads the next bytes of a dlr_member, unless an error is pending. */
bool dlr_member_read(dlr_context *ctx, dlr_file *file, void *member, void *data, size_t bytes);
/* Tests the checksum if the member was read `whole`. Returns whether all is well. */
bool dlr_member_close(dlr_context *ctx, dlr_file *file, dlr_member *member, bool whole);

/* Goes on with the file as a PyTorch checkpoint in `folder`, which ends in a slash. If it changes the file's format,
 * the archive is its own. With NULL for both, the file is a legacy one. */
void dlr_pytorch_open(dlr_context *ctx, dlr_file *file, zip_t *archive, const char *folder);

#endif
