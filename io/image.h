/* What the PNG and JPEG decoders share, and the PNG encoder. */
#ifndef DLR_IO_IMAGE_H
#define DLR_IO_IMAGE_H

#include "unpack.h"

typedef struct dlr_image {
    dlr_context *ctx;
    dlr_file file; /* only its path and size */
    const unsigned char *bytes;
    dlr_tensor *pixels; /* uint8 [height, width, 3] */
    unsigned char *values;
} dlr_image;

/* Makes `pixels` and `values`, unless the sides are past the limit or need a file of more than `least_bytes`. */
bool dlr_image_allocate(dlr_image *image, uint32_t height, uint32_t width, uint64_t least_bytes);
/* These report failure on the context. */
void dlr_decode_png(dlr_image *image);
void dlr_decode_jpeg(dlr_image *image);

/* The PNG file of uint8 `pixels` [height, width, 1, 3 or 4], as a uint8 tensor on the host. For TensorBoard. */
DLR_API dlr_tensor *dlr_encode_png(dlr_context *ctx, dlr_tensor *pixels);

#endif
