#include "output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_LINKS = 40, MAX_NAME_ATTEMPTS = 1000 };

bool dlr_path_usable(dlr_context *ctx, const char *op, const char *path) {
    if (!path || !*path) dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: the path is empty", op);
    return !dlr_error(ctx);
}

dlr_status dlr_fail_errno(dlr_context *ctx, const char *op, const char *verb, const char *path, int error) {
    const char *cause = error == EISDIR ? "it is a folder" : strerror(error);
    dlr_fail(ctx, DLR_ERROR_FILE, "%s: cannot %s %.300s: %s", op, verb, path, cause);
    return dlr_error_status(ctx);
}

/* The length of the folder part of `path`, with its last slash. */
static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}

static int open_folder_of(const char *path, int flags) {
    char folder[PATH_MAX + 1];
    snprintf(folder, sizeof folder, "%.*s.", folder_length(path), path);
    return open(folder, flags | O_CLOEXEC, 0666);
}

/* Unlike realpath(), also follows a link whose target does not exist yet. These helpers return 0 or an errno. */
static int follow_links(const char *path, char target[PATH_MAX]) {
    if (strlen(path) >= PATH_MAX) return ENAMETOOLONG;
    strcpy(target, path);
    for (int depth = 0; depth < MAX_LINKS; depth++) {
        char link[PATH_MAX];
        ssize_t length = readlink(target, link, sizeof link);
        if (length <= 0) return 0;
        int kept = link[0] == '/' ? 0 : folder_length(target);
        if (kept + length >= PATH_MAX) return ENAMETOOLONG;
        memcpy(target + kept, link, (size_t)length);
        target[kept + length] = '\0';
    }
    return ELOOP;
}

/* Gives the temporary file a free name, making the file itself unless it is open already. */
static int name_temporary(dlr_output *output) {
    static atomic_uint counter;
    char source[32];
    snprintf(source, sizeof source, "/proc/self/fd/%d", output->descriptor);
    int error = EEXIST;
    for (int attempt = 0; attempt < MAX_NAME_ATTEMPTS && error == EEXIST; attempt++) {
        if (snprintf(output->temporary, PATH_MAX, "%.*s.dlrun-%ld-%u.tmp", folder_length(output->target),
                     output->target, (long)getpid(), atomic_fetch_add(&counter, 1)) >= PATH_MAX) {
            error = ENAMETOOLONG;
        } else if (output->descriptor >= 0) {
            error = linkat(AT_FDCWD, source, AT_FDCWD, output->temporary, AT_SYMLINK_FOLLOW) == 0 ? 0 : errno;
        } else {
            output->descriptor = open(output->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
            error = output->descriptor >= 0 ? 0 : errno;
        }
    }
    if (error) output->temporary[0] = '\0';
    return error;
}

/* A file without a name leaves nothing behind even if the process is killed, but not every file system has them. */
static int create_temporary(dlr_output *output) {
#ifdef O_TMPFILE
    if (access("/proc/self/fd", X_OK) == 0) output->descriptor = open_folder_of(output->target, O_TMPFILE | O_WRONLY);
#endif
    return output->descriptor >= 0 ? 0 : name_temporary(output);
}

/* Best effort: only root may give a file away, and some file systems have no modes. */
static void copy_permissions(int descriptor, const struct stat *earlier) {
    bool same_group = fchown(descriptor, earlier->st_uid, earlier->st_gid) == 0 ||
                      fchown(descriptor, (uid_t)-1, earlier->st_gid) == 0;
    mode_t mode = earlier->st_mode & 0777;
    /* Another group must not gain what the earlier one was allowed. */
    fchmod(descriptor, same_group ? mode : (mode & 0707) | (mode & 07) << 3);
}

static bool may_write(dlr_context *ctx, const char *op, const char *path) {
    if (dlr_path_usable(ctx, op, path) && dlr_path_kind_of(path) == DLR_PATH_SPECIAL) {
        dlr_fail(ctx, DLR_ERROR_FILE, "%s: cannot write %s: it is a device, a pipe or a socket, not a file", op, path);
    }
    return !dlr_error(ctx);
}

dlr_status dlr_output_open(dlr_context *ctx, dlr_output *output, const char *op, const char *path) {
    *output = (dlr_output){.op = op, .path = path, .descriptor = -1};
    if (!may_write(ctx, op, path)) return dlr_error_status(ctx);
    struct stat earlier;
    bool exists = stat(path, &earlier) == 0;
    int error = exists || errno == ENOENT ? 0 : errno;
    if (exists && S_ISDIR(earlier.st_mode)) error = EISDIR;
    /* A rename would replace a read-only file without asking. */
    if (exists && !error && faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) != 0) error = errno;
    if (!error) error = follow_links(path, output->target);
    if (!error) error = create_temporary(output);
    if (error == ENOENT) {
        dlr_fail(ctx, DLR_ERROR_FILE, "%s: cannot write %s: its folder does not exist", op, path);
        return DLR_ERROR_FILE;
    }
    if (error) return dlr_fail_errno(ctx, op, "write", path, error);
    if (exists) copy_permissions(output->descriptor, &earlier);
    return DLR_OK;
}

/* Going past RLIMIT_FSIZE would end the process with SIGXFSZ. */
static bool within_size_limit(uint64_t size) {
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY || size <= limit.rlim_cur;
}

/* `position` is where the bytes will land, which O_APPEND decides for itself. */
static int write_all(int descriptor, const char *data, size_t bytes, uint64_t position) {
    if (!within_size_limit(position + bytes)) return EFBIG;
    for (size_t done = 0; done < bytes;) {
        ssize_t written = pwrite(descriptor, data + done, bytes - done, (off_t)(position + done));
        if (written < 0 && errno == EINTR) continue;
        if (written <= 0) return written < 0 ? errno : EIO;
        done += (size_t)written;
    }
    return 0;
}

/* Network file systems report a full disk only here. */
static int flush(int descriptor) {
    while (fsync(descriptor) != 0) {
        if (errno != EINTR) return errno == EINVAL || errno == ENOTSUP ? 0 : errno;
    }
    return 0;
}

bool dlr_output_write(dlr_output *output, const void *data, size_t bytes) {
    if (!output->error) output->error = write_all(output->descriptor, data, bytes, output->position);
    output->position += bytes;
    if (output->size < output->position) output->size = output->position;
    return !output->error;
}

void dlr_output_discard(dlr_output *output) {
    if (output->descriptor >= 0) close(output->descriptor);
    if (output->temporary[0]) unlink(output->temporary);
    output->descriptor = -1;
    output->temporary[0] = '\0';
}

dlr_status dlr_output_commit(dlr_context *ctx, dlr_output *output) {
    int error = output->error;
    if (!error && !dlr_error(ctx)) {
        error = flush(output->descriptor);
        if (!error && !output->temporary[0]) error = name_temporary(output);
        if (!error && rename(output->temporary, output->target) != 0) error = errno;
        if (!error) {
            output->temporary[0] = '\0';
            /* Makes the rename last through a power cut. The file is in place, so a failure is not reported. */
            int folder = open_folder_of(output->target, O_RDONLY | O_DIRECTORY);
            if (folder >= 0) {
                flush(folder);
                close(folder);
            }
        }
    }
    dlr_output_discard(output);
    return error ? dlr_fail_errno(ctx, output->op, "write", output->path, error) : dlr_error_status(ctx);
}

dlr_status dlr_write_file(dlr_context *ctx, const char *path, const void *data, size_t bytes) {
    if (!data && bytes) dlr_fail(ctx, DLR_ERROR_ARGUMENT, "write: the data is NULL");
    dlr_output output;
    if (dlr_output_open(ctx, &output, "write", path) != DLR_OK) return dlr_error_status(ctx);
    dlr_output_write(&output, data, bytes);
    return dlr_output_commit(ctx, &output);
}

static int append(int descriptor, const char *line, size_t bytes) {
    struct stat earlier;
    if (fstat(descriptor, &earlier) != 0) return errno;
    char *text = malloc(bytes + 2), last = '\n';
    if (!text) return ENOMEM;
    /* One write, so that lines of different processes do not mix. An unfinished last line is ended first. */
    size_t length = 0;
    if (earlier.st_size > 0 && pread(descriptor, &last, 1, earlier.st_size - 1) == 1 && last != '\n') {
        text[length++] = '\n';
    }
    memcpy(text + length, line, bytes);
    length += bytes;
    text[length++] = '\n';
    int error = write_all(descriptor, text, length, (uint64_t)earlier.st_size);
    free(text);
    if (!error) error = flush(descriptor);
    if (error && ftruncate(descriptor, earlier.st_size) != 0) return errno;
    return error;
}

dlr_status dlr_append_line(dlr_context *ctx, const char *path, const char *line, size_t bytes) {
    if (!line) dlr_fail(ctx, DLR_ERROR_ARGUMENT, "append_line: the line is NULL");
    if (!may_write(ctx, "append_line", path)) return dlr_error_status(ctx);
    int descriptor = open(path, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0666);
    int error = descriptor < 0 ? errno : append(descriptor, line, bytes);
    if (descriptor >= 0) close(descriptor);
    return error ? dlr_fail_errno(ctx, "append_line", "write", path, error) : DLR_OK;
}
