/* Resizes with the runtime's code. */
#include "data/thumbnail.h"

#include "data/png_file.h"

#define SIDE 112

pare_status thumbnail_of(const image_view *picture, arena *memory, const char **out,
                         pare_error *error) {
    const int side = MIN(MIN(picture->width, picture->height), SIDE);
    const preprocess_spec square = {.width = side,
                                    .height = side,
                                    .channels = picture->channels,
                                    .rule = RESIZE_CENTER_CROP,
                                    .crop_fraction = 1};
    const resize_geometry geometry = preprocess_geometry(&square, picture->width, picture->height);
    preprocess_scratch scratch = {0};
    image_view small;
    pare_status status = preprocess_resize(&geometry, picture, &scratch, &small, error);
    if (status == PARE_OK) {
        status = png_encode_base64(&small, NULL, memory, out, error);
    }
    preprocess_scratch_release(&scratch);
    return status;
}
