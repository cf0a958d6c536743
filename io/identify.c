/* Tells a file's format from its first bytes, or says what else the file seems to be. */
#include <inttypes.h>
#include <string.h>

#include "format.h"

#define MAGIC(text) text, sizeof text - 1

static const char hdf5_magic[] = "\x89HDF\r\n\x1a\n";

/* The number in the first pickle of a legacy checkpoint. */
static const char pytorch_magic[] = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
static const char plain_pickle[] = "a Python pickle; save its content with torch.save";

static const struct signature {
    const char *magic;
    size_t length;
    const dlr_format *format;
    const char *description; /* of a file that is in none of our formats */
} signatures[] = {
    {MAGIC(hdf5_magic), &dlr_hdf5_format},
    {MAGIC("\x93NUMPY"), &dlr_npy_format},
    {MAGIC("PK\3\4"), &dlr_npz_format},
    {MAGIC("PK\5\6"), &dlr_npz_format},
    {MAGIC("\x89HDF"), NULL, "an HDF5 file that was damaged by copying it as text; copy it again in binary mode"},
    {MAGIC("\x1f\x8b"), NULL, "compressed with gzip; unpack it first"},
    {MAGIC("BZh"), NULL, "compressed with bzip2; unpack it first"},
    {MAGIC("\xfd\x37zXZ"), NULL, "compressed with xz; unpack it first"},
    {MAGIC("\x28\xb5\x2f\xfd"), NULL, "compressed with zstd; unpack it first"},
    {MAGIC("././@PaxHeader"), NULL, "a tar archive; if PyTorch 0.1 wrote it, load and save it with a later one"},
    {MAGIC("\x80\x02"), NULL, plain_pickle},
    {MAGIC("\x80\x03"), NULL, plain_pickle},
    {MAGIC("\x80\x04"), NULL, plain_pickle},
    {MAGIC("\x80\x05"), NULL, plain_pickle},
    {MAGIC("version https://git-lfs"), NULL, "a Git LFS pointer, not the data; run `git lfs pull`"},
    {MAGIC("\x0e\x03\x13\x01"), NULL, "an HDF4 file; convert it with h4toh5"},
    {MAGIC("CDF\1"), NULL, "a classic NetCDF file; convert it with `nccopy -k nc4`"},
    {MAGIC("CDF\2"), NULL, "a classic NetCDF file; convert it with `nccopy -k nc4`"},
    {MAGIC("CDF\5"), NULL, "a classic NetCDF file; convert it with `nccopy -k nc4`"},
    {MAGIC("MATLAB 5.0"), NULL, "a MATLAB file older than version 7.3; save it with -v7.3"},
    {MAGIC("\211DLRUN\r\n"), NULL, "an exported model, which dl.export.load or dlr_model_load() reads"},
    {MAGIC("\x89PNG"), NULL, "a PNG image"},
    {MAGIC("\xff\xd8\xff"), NULL, "a JPEG image"},
    {MAGIC("%PDF"), NULL, "a PDF document"},
    {MAGIC("<!DOCTYPE html"), NULL, "a web page, perhaps from a failed download"},
    {MAGIC("<!doctype html"), NULL, "a web page, perhaps from a failed download"},
    {MAGIC("<html"), NULL, "a web page, perhaps from a failed download"},
    {MAGIC("<?xml"), NULL, "XML"},
    {MAGIC("{"), NULL, "JSON"},
    {MAGIC("[{"), NULL, "JSON"},
    {MAGIC("\xd0\xcf\x11\xe0"), NULL, "an Excel workbook or another Office file; save it as CSV"},
    {MAGIC("\xff\xfe"), &dlr_csv_format},
    {MAGIC("\xfe\xff"), &dlr_csv_format},
};

static bool is_text(const unsigned char *head, size_t length) {
    for (size_t i = 0; i < length; i++) {
        if (head[i] == '\x1a' && i > 0 && i == length - 1) continue; /* the end of a DOS file */
        if (head[i] == 0xff || (head[i] < ' ' && (head[i] < '\t' || head[i] > '\r'))) return false;
    }
    return true;
}

/* HDF5 may follow a user block of 512 bytes times a power of two, as it does in MATLAB's files. */
static bool has_user_block(dlr_context *ctx, dlr_file *file) {
    char magic[sizeof hdf5_magic - 1];
    for (uint64_t offset = 512; offset + sizeof magic <= file->size; offset *= 2) {
        if (!dlr_file_read_at(ctx, file, offset, magic, sizeof magic)) return false;
        if (memcmp(magic, hdf5_magic, sizeof magic) == 0) return true;
    }
    return false;
}

const dlr_format *dlr_identify(dlr_context *ctx, dlr_file *file) {
    unsigned char head[256] = {0};
    size_t length = file->size < sizeof head ? (size_t)file->size : sizeof head;
    if (!dlr_file_read_at(ctx, file, 0, head, length)) return NULL;

    /* safetensors starts with a length, whose low bytes can spell any short signature. */
    if (memcmp(head + 4, "\0\0\0\0{", 5) == 0) return &dlr_safetensors_format;
    if (*head == 0x80 && memmem(head, 32, MAGIC(pytorch_magic))) return &dlr_pytorch_format;
    const char *description = NULL;
    for (size_t i = 0; i < sizeof signatures / sizeof *signatures && !description; i++) {
        if (length < signatures[i].length || memcmp(head, signatures[i].magic, signatures[i].length) != 0) continue;
        if (signatures[i].format) return signatures[i].format;
        description = signatures[i].description;
    }
    if (has_user_block(ctx, file)) return &dlr_hdf5_format;
    bool text = is_text(head, length);
    /* ONNX has no signature. Writers start with field 1, a small version, and field 2, the length of their name. */
    if (!description && head[0] == 0x08 && head[1] < 32 && head[2] == 0x12 && head[3] < 64 && head[4] >= 'A')
        description = "an ONNX model, which dlrun writes but does not read";
    if ((!description || *head == '{' || *head == '[') && !text && memcmp(head + 8, "{\"", 2) == 0)
        return &dlr_safetensors_format;
    if (!description && text && (length > 8 || memchr(head, '\n', length))) return &dlr_csv_format;

    if (length == 0) {
        dlr_file_fail(ctx, file, "is empty");
    } else if (length <= 8) {
        dlr_file_fail(ctx, file, "is cut off, or is no tensor file: it has only %zu byte%s", length,
                      length == 1 ? "" : "s");
    } else if (description) {
        dlr_file_fail(ctx, file, DLR_NO_FORMAT ": it seems to be %s", description);
    } else {
        dlr_file_fail(ctx, file, DLR_NO_FORMAT ": it starts with the bytes %02x %02x %02x %02x", head[0], head[1],
                      head[2], head[3]);
    }
    return NULL;
}
