/* Writes PNG images, through libpng. */
#include <png.h>
#include <zlib.h>

#include "format.h"
#include "image.h"

enum { MAX_SIDE = 1 << 16, MAX_ENCODED_BYTES = 1 << 28, COLOURS = 256 };

static void on_error(png_structp png, png_const_charp message) {
    dlr_fail(png_get_error_ptr(png), DLR_ERROR_FILE, "write_png: %s", message);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, png_const_charp message) { (void)png, (void)message; }

/* A failed write is reported by the commit. */
static void on_write(png_structp png, png_bytep data, size_t bytes) {
    dlr_output_write(png_get_io_ptr(png), data, bytes);
}

static void on_flush(png_structp png) { (void)png; }

static void encode(png_structp png, png_infop info, const uint8_t *pixels, int width, int height,
                   const png_color *colours) {
    if (setjmp(png_jmpbuf(png))) return;
    png_set_IHDR(png, info, (png_uint_32)width, (png_uint_32)height, 8, PNG_COLOR_TYPE_PALETTE, PNG_INTERLACE_NONE,
                 PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    png_set_PLTE(png, info, colours, COLOURS);
    /* Plots are flat areas and repeated rows, which these settings pack well and fast. */
    png_set_filter(png, PNG_FILTER_TYPE_BASE, PNG_FILTER_UP);
    png_set_compression_strategy(png, Z_RLE);
    png_write_info(png, info);
    for (int row = 0; row < height; row++) png_write_row(png, pixels + (size_t)row * (size_t)width);
    png_write_end(png, NULL);
}

dlr_status dlr_write_png(dlr_context *ctx, const char *path, const uint8_t *pixels, int width, int height,
                         const uint8_t *palette) {
    if (!pixels || !palette || width < 1 || width > MAX_SIDE || height < 1 || height > MAX_SIDE) {
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "write_png: expected pixels, a palette and sides from 1 to %d, got %d by %d",
                 MAX_SIDE, width, height);
    }
    dlr_output output;
    if (dlr_output_open(ctx, &output, "write_png", path) != DLR_OK) return dlr_error_status(ctx);
    png_color colours[COLOURS];
    for (int i = 0; i < COLOURS; i++) colours[i] = (png_color){palette[3 * i], palette[3 * i + 1], palette[3 * i + 2]};
    png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, ctx, on_error, on_warning);
    png_infop info = dlr_allocated(ctx, "write_png", png_create_info_struct(png));
    if (info) {
        png_set_write_fn(png, &output, on_write, on_flush);
        encode(png, info, pixels, width, height, colours);
    }
    png_destroy_write_struct(&png, &info);
    return dlr_output_commit(ctx, &output);
}

dlr_tensor *dlr_encode_png(dlr_context *ctx, dlr_tensor *pixels) {
    const void *values = dlr_row_major_values(ctx, pixels);
    if (!values) return NULL;
    const int64_t *shape = dlr_shape(pixels);
    if (shape[0] > MAX_SIDE || shape[1] > MAX_SIDE || dlr_numel(pixels) > MAX_ENCODED_BYTES) {
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "add_image: expected sides up to %d and at most %d values, got %s",
                        MAX_SIDE, MAX_ENCODED_BYTES, dlr_shape_text(pixels).text);
    }
    png_image image = {.version = PNG_IMAGE_VERSION, .width = (png_uint_32)shape[1], .height = (png_uint_32)shape[0]};
    image.format = shape[2] == 1 ? PNG_FORMAT_GRAY : shape[2] == 3 ? PNG_FORMAT_RGB : PNG_FORMAT_RGBA;
    png_alloc_size_t bytes = PNG_IMAGE_PNG_SIZE_MAX(image);
    dlr_tensor *file = dlr_empty_on_host(ctx, DLR_UINT8, &(int64_t){(int64_t)bytes}, 1);
    void *data = dlr_borrow_data(ctx, file);
    if (data && !png_image_write_to_memory(&image, data, &bytes, 0, values, 0, NULL)) {
        dlr_fail(ctx, DLR_ERROR_MEMORY, "add_image: %s", image.message);
    }
    return dlr_narrow(ctx, file, 0, 0, (int64_t)bytes);
}
