/* PNG, through libpng. As in Pillow, gamma is not applied and alpha is dropped, not blended. */
#include "data/decoders/decoder.h"

#include "base/bytes.h"

#include <png.h>
#include <string.h>

static void on_error(png_structp png, png_const_charp cause) {
    error_format(png_get_error_ptr(png), "the PNG is damaged: %s", cause);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, png_const_charp cause) {
    (void)png;
    (void)cause;
}

static void read_bytes(png_structp png, png_bytep out, size_t count) {
    const void *bytes = bytes_read(png_get_io_ptr(png), count, 1);
    if (bytes == NULL) {
        png_error(png, "it is cut off");
    }
    memcpy(out, bytes, count);
}

static pare_status read_pixels(png_structp png, png_infop info, image *out, pare_error *error) {
    png_read_info(png, info);
    bool has_color = (png_get_color_type(png, info) & PNG_COLOR_MASK_COLOR) != 0;
    TRY(image_reserve(out, png_get_image_width(png, info), png_get_image_height(png, info),
                      has_color ? 3 : 1, error));
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_strip_alpha(png);
    int pass_count = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    for (int pass = 0; pass < pass_count; pass++) {
        for (int y = 0; y < out->height; y++) {
            png_read_row(png, out->pixels + y * image_as_view(out).row_bytes, NULL);
        }
    }
    png_read_end(png, info);
    return PARE_OK;
}

static pare_status read_guarded(png_structp png, png_infop info, image *out, pare_error *error) {
    if (setjmp(png_jmpbuf(png)) != 0) {
        return PARE_BAD_FILE;
    }
    return read_pixels(png, info, out, error);
}

pare_status decode_png(const uint8_t *data, size_t size, image *out, int *orientation,
                       pare_error *error) {
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, error, on_error, on_warning);
    png_infop info = png_create_info_struct(png);
    if (info == NULL) {
        png_destroy_read_struct(&png, NULL, NULL);
        return error_out_of_memory(error);
    }
    byte_reader reader = {.next = data, .left = size};
    png_set_read_fn(png, &reader, read_bytes);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    pare_status status = read_guarded(png, info, out, error);

    png_uint_32 exif_size;
    png_bytep exif;
    if (status == PARE_OK && png_get_eXIf_1(png, info, &exif_size, &exif) != 0) {
        *orientation = exif_orientation(exif, exif_size);
    }
    png_destroy_read_struct(&png, &info, NULL);
    return status;
}
