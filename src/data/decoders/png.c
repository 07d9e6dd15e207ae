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

static void read_rows(png_structp png, png_infop info, uint8_t *pixels, size_t row_bytes) {
    int pass_count = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    for (int pass = 0; pass < pass_count; pass++) {
        for (size_t y = 0; y < png_get_image_height(png, info); y++) {
            png_read_row(png, pixels + y * row_bytes, NULL);
        }
    }
    png_read_end(png, info);
}

typedef pare_status pixel_reader(png_structp png, png_infop info, image *out, pare_error *error);

static pare_status read_pixels(png_structp png, png_infop info, image *out, pare_error *error) {
    png_read_info(png, info);
    bool has_color = (png_get_color_type(png, info) & PNG_COLOR_MASK_COLOR) != 0;
    const int value_bytes = png_get_bit_depth(png, info) == 16 ? 2 : 1;
    TRY(image_reserve(out, png_get_image_width(png, info), png_get_image_height(png, info),
                      (has_color ? 3 : 1) * value_bytes, error));
    png_set_expand(png);
    png_set_strip_alpha(png);
    read_rows(png, info, out->pixels, image_as_view(out).row_bytes);
    return PARE_OK;
}

/* Painting programs often leave the colour the same everywhere, and the mask in the alpha. */
static bool has_only_alpha(const uint8_t *pixels, size_t count, int channels, int sample_bytes) {
    const size_t step = (size_t)channels * sample_bytes;
    const size_t colour_bytes = step - sample_bytes;
    bool alpha_varies = false;
    for (size_t i = 1; i < count; i++) {
        if (memcmp(pixels + i * step, pixels, colour_bytes) != 0) {
            return false;
        }
        alpha_varies |= pixels[i * step + colour_bytes] != pixels[colour_bytes];
    }
    return alpha_varies || pixels[colour_bytes] == 0;
}

/* Some tools save grey masks as RGB, and some with 16 bits. */
static pare_status read_indices(png_structp png, png_infop info, image *out, pare_error *error) {
    png_read_info(png, info);
    const int type = png_get_color_type(png, info);
    const bool is_rgb = (type & ~PNG_COLOR_MASK_ALPHA) == PNG_COLOR_TYPE_RGB;
    const int channels = png_get_channels(png, info);
    const int sample_bytes = !is_rgb && png_get_bit_depth(png, info) == 16 ? 2 : 1;
    const int step = channels * sample_bytes;
    TRY(image_reserve(out, png_get_image_width(png, info), png_get_image_height(png, info), step,
                      error));
    png_set_packing(png);
    if (is_rgb) {
        png_set_strip_16(png);
    }
    read_rows(png, info, out->pixels, image_as_view(out).row_bytes);
    out->channels = 1;
    const bool is_in_alpha = (type & PNG_COLOR_MASK_ALPHA) != 0 &&
                             has_only_alpha(out->pixels, image_bytes(out), channels, sample_bytes);
    for (size_t i = 0; i < image_bytes(out) && step > 1; i++) {
        const uint8_t *pixel = out->pixels + i * step;
        if (is_in_alpha) {
            pixel += step - sample_bytes;
        } else if (is_rgb && (pixel[0] != pixel[1] || pixel[0] != pixel[2])) {
            return error_set(error, PARE_BAD_FILE,
                             "it is in colour; a mask's pixels are class numbers, unless a "
                             "labelmap.txt gives each class's colour");
        }
        const bool is_past_a_byte = sample_bytes == 2 && pixel[0] != 0;
        out->pixels[i] = is_past_a_byte ? UINT8_MAX : pixel[sample_bytes - 1];
    }
    return PARE_OK;
}

static pare_status read_guarded(pixel_reader *read, png_structp png, png_infop info, image *out,
                                pare_error *error) {
    if (setjmp(png_jmpbuf(png)) != 0) {
        return PARE_BAD_FILE;
    }
    return read(png, info, out, error);
}

static pare_status decode_with(pixel_reader *read, const uint8_t *data, size_t size, image *out,
                               int *orientation, pare_error *error) {
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, error, on_error, on_warning);
    png_infop info = png_create_info_struct(png);
    if (info == NULL) {
        png_destroy_read_struct(&png, NULL, NULL);
        return error_out_of_memory(error);
    }
    byte_reader reader = {.next = data, .left = size};
    png_set_read_fn(png, &reader, read_bytes);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    pare_status status = read_guarded(read, png, info, out, error);

    png_uint_32 exif_size;
    png_bytep exif;
    if (status == PARE_OK && png_get_eXIf_1(png, info, &exif_size, &exif) != 0) {
        *orientation = exif_orientation(exif, exif_size);
    }
    png_destroy_read_struct(&png, &info, NULL);
    return status;
}

pare_status decode_png(const uint8_t *data, size_t size, image *out, int *orientation,
                       pare_error *error) {
    return decode_with(read_pixels, data, size, out, orientation, error);
}

pare_status decode_png_indices(const uint8_t *data, size_t size, image *out, int *orientation,
                               pare_error *error) {
    if (png_sig_cmp(data, 0, MIN(size, 8)) != 0) {
        return error_set(error, PARE_BAD_FILE, "a mask must be a PNG file");
    }
    return decode_with(read_indices, data, size, out, orientation, error);
}
