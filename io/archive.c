#include "archive.h"

#include "unpack.h"

const char *dlr_member_problem(const dlr_file *file, const zip_stat_t *status) {
    if (status->encryption_method != ZIP_EM_NONE) return "it is encrypted";
    bool stored = status->comp_method == ZIP_CM_STORE;
    if (!stored && status->comp_method != ZIP_CM_DEFLATE) return "it is compressed with a method other than deflate";
    if (status->comp_size > file->size || status->size / (stored ? 1 : DLR_MOST_DEFLATION) > status->comp_size) {
        return "it claims more bytes than the archive can hold";
    }
    return NULL;
}

static bool fail(dlr_context *ctx, dlr_file *file, const dlr_member *member, const char *cause) {
    return dlr_file_fail(ctx, file, "is damaged: cannot unpack '%.100s' (%s)", member->name, cause);
}

void dlr_member_open(dlr_context *ctx, dlr_file *file, zip_t *archive, uint64_t index, dlr_member *member) {
    zip_stat_t status;
    *member = (dlr_member){""};
    /* torch.save can be told to leave out checksums, and then writes zeros. */
    if (zip_stat_index(archive, index, 0, &status) == 0) {
        *member = (dlr_member){status.name, zip_fopen_index(archive, index, 0), status.crc != 0};
    }
    if (!member->stream) fail(ctx, file, member, zip_strerror(archive));
}

bool dlr_member_read(dlr_context *ctx, dlr_file *file, void *member, void *data, size_t bytes) {
    enum { MOST_AT_ONCE = 1 << 30 }; /* zlib counts in 32 bits */
    dlr_member *from = member;
    if (dlr_error(ctx)) return false;
    for (size_t done = 0; done < bytes;) {
        zip_int64_t count =
            zip_fread(from->stream, (char *)data + done, bytes - done < MOST_AT_ONCE ? bytes - done : MOST_AT_ONCE);
        if (count <= 0) return fail(ctx, file, from, count ? zip_file_strerror(from->stream) : "it ends early");
        done += (size_t)count;
    }
    return true;
}

bool dlr_member_close(dlr_context *ctx, dlr_file *file, dlr_member *member, bool whole) {
    if (whole && member->has_checksum && !dlr_error(ctx)) {
        /* libzip compares the checksum only when a read meets the end. */
        char byte;
        zip_int64_t spare = zip_fread(member->stream, &byte, 1);
        if (spare) fail(ctx, file, member, spare < 0 ? zip_file_strerror(member->stream) : "it is too long");
    }
    if (member->stream) zip_fclose(member->stream);
    return !dlr_error(ctx);
}
