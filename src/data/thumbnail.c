/* Resizes with the runtime's code, and encodes with libpng. */
#include "data/thumbnail.h"

#include <png.h>
#include <sodium.h>

#define SIDE 112

static pare_status encode(const image_view *small, arena *memory, const char **out,
                          pare_error *error) {
    png_image header = {.version = PNG_IMAGE_VERSION,
                        .width = (png_uint_32)small->width,
                        .height = (png_uint_32)small->height,
                        .format = small->channels == 1 ? PNG_FORMAT_GRAY : PNG_FORMAT_RGB};
    png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(header);
    const size_t length = sodium_base64_encoded_len(size, sodium_base64_VARIANT_ORIGINAL);
    uint8_t *file = arena_allocate(memory, size, 1);
    char *text = arena_allocate(memory, length, 1);
    if (file == NULL || text == NULL ||
        !png_image_write_to_memory(&header, file, &size, 0, small->pixels,
                                   (png_int_32)small->row_bytes, NULL)) {
        return error_out_of_memory(error);
    }
    *out = sodium_bin2base64(text, length, file, size, sodium_base64_VARIANT_ORIGINAL);
    return PARE_OK;
}

pare_status thumbnail_of(const image_view *picture, arena *memory, const char **out,
                         pare_error *error) {
    const int side = MIN(MIN(picture->width, picture->height), SIDE);
    const preprocess_spec square = {.width = side,
                                    .height = side,
                                    .channels = picture->channels,
                                    .rule = RESIZE_CENTER_CROP,
                                    .crop_fraction = 1};
    const resize_plan plan = preprocess_plan(&square, picture->width, picture->height);
    preprocess_scratch scratch = {0};
    image_view small;
    pare_status status = preprocess_resize(&plan, picture, &scratch, &small, error);
    status = status == PARE_OK ? encode(&small, memory, out, error) : status;
    preprocess_scratch_release(&scratch);
    return status;
}
