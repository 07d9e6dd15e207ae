/* The memory of images. */
#include "data/image.h"

#include <inttypes.h>
#include <stdlib.h>

void image_release(image *picture) {
    free(picture->pixels);
    *picture = (image){0};
}

pare_status image_reserve(image *picture, int64_t width, int64_t height, int channels,
                          pare_error *error) {
    if (width < 1 || height < 1) {
        return error_set(error, PARE_BAD_FILE, "the image has no pixels");
    }
    if (width > IMAGE_PIXEL_LIMIT / height) {
        return error_set(error, PARE_UNSUPPORTED,
                         "%" PRId64 "x%" PRId64 " is past the limit of %d pixels; scale it down",
                         width, height, IMAGE_PIXEL_LIMIT);
    }
    size_t bytes = (size_t)(width * height * channels);
    if (bytes > picture->capacity_bytes) {
        image_release(picture);
        picture->pixels = malloc(bytes);
        if (picture->pixels == NULL) {
            return error_out_of_memory(error);
        }
        picture->capacity_bytes = bytes;
    }
    picture->width = (int)width;
    picture->height = (int)height;
    picture->channels = channels;
    return PARE_OK;
}
