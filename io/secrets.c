#include "secrets.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "output.h"

dlr_status dlr_write_secret(dlr_context *ctx, const char *path, const char *text) {
    if (!dlr_path_usable(ctx, "write", path)) return dlr_error_status(ctx);
    dlr_output output = {.descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR)};
    if (output.descriptor < 0) return dlr_fail_errno(ctx, "write", "make", path, errno);
    if (dlr_output_write(&output, text, strlen(text)) && fsync(output.descriptor) != 0 && errno != EINVAL) {
        output.error = errno;
    }
    close(output.descriptor);
    if (!output.error) return DLR_OK;
    unlink(path);
    return dlr_fail_errno(ctx, "write", "write", path, output.error);
}

bool dlr_is_exposed(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && (status.st_mode & (S_IRWXG | S_IRWXO)) != 0;
}
