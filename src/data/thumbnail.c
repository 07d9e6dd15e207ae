/* Resizes with the runtime's code. */
#include "data/thumbnail.h"

#include "data/png_file.h"

#include <sodium.h>

#define SIDE 112

pare_status thumbnail_encode(const image_view *small, arena *memory, const char **out,
                             pare_error *error) {
    uint8_t *file;
    size_t size;
    TRY(png_encode(small, NULL, memory, &file, &size, error));
    const size_t length = sodium_base64_encoded_len(size, sodium_base64_VARIANT_ORIGINAL);
    char *text = arena_allocate(memory, length, 1);
    if (text == NULL) {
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
    status = status == PARE_OK ? thumbnail_encode(&small, memory, out, error) : status;
    preprocess_scratch_release(&scratch);
    return status;
}
