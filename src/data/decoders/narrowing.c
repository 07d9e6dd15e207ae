/* Turns 16-bit values into bytes. */
#include "data/decoders/decoder.h"

pixel_range pixel_range_holding(int value) {
    int white = UINT8_MAX;
    while (white < value) {
        white = white << 2 | 3;
    }
    return (pixel_range){0, white};
}

static int value_at(const image *picture, size_t index) {
    return picture->pixels[2 * index] << 8 | picture->pixels[2 * index + 1];
}

pare_status narrow_to_bytes(image *picture, pixel_range range, pare_error *error) {
    picture->stored_range = (pixel_range){0};
    if (picture->channels % 2 != 0) {
        return PARE_OK;
    }
    picture->channels /= 2;
    const size_t count = image_bytes(picture);
    pixel_range stored = {UINT16_MAX, 0};
    for (size_t i = 0; i < count; i++) {
        stored.black = MIN(stored.black, value_at(picture, i));
        stored.white = MAX(stored.white, value_at(picture, i));
    }
    picture->stored_range = stored;
    if (range.white == 0) {
        range = pixel_range_holding(stored.white);
    }
    /* Each byte stands for as many values, so the whole 16 bits give their upper byte. */
    const int span = range.white - range.black + 1;
    size_t outside_count = 0;
    for (size_t i = 0; i < count; i++) {
        const int value = value_at(picture, i);
        const int inside = CLAMP(value, range.black, range.white);
        outside_count += inside != value;
        picture->pixels[i] = (uint8_t)((inside - range.black) * 256 / span);
    }
    if (2 * outside_count > count) {
        return error_set(error, PARE_BAD_FILE,
                         "its 16-bit values are %d to %d, but those of the training images were "
                         "%d to %d; scale it to those, or train on images like it",
                         stored.black, stored.white, range.black, range.white);
    }
    return PARE_OK;
}
