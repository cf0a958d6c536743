/* Files that only their owner may read. dl/io/secrets.lua repeats the declarations. */
#ifndef DLR_IO_SECRETS_H
#define DLR_IO_SECRETS_H

#include "dlrun/dlrun.h"

/* Makes a file with mode 600. Fails if anything, even a dangling link, has that path. */
DLR_API dlr_status dlr_write_secret(dlr_context *ctx, const char *path, const char *text);
/* Whether the file exists and its mode gives the group or others any right. */
DLR_API bool dlr_is_exposed(const char *path);

#endif
