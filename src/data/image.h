/* Decodes JPEG, PNG, WebP, BMP and GIF, told apart by content. */
#ifndef PARE_DATA_IMAGE_H
#define PARE_DATA_IMAGE_H

#include "runtime/image/preprocess.h"

/* A larger image is refused from its header, with PARE_UNSUPPORTED. */
#define IMAGE_PIXEL_LIMIT 210000000
#define IMAGE_FILE_BYTE_LIMIT (1 << 30)

/* Dense rows of 8-bit grey or RGB. Starts as {0}; its memory is reused by the next image. */
typedef struct image {
    uint8_t *pixels;
    int width;
    int height;
    int channels;             /* 1 or 3. */
    int orientation;          /* By which decoding made it upright, as EXIF numbers them; else 0. */
    pixel_range stored_range; /* A 16-bit file's least and greatest values; else both 0. */
    size_t capacity_bytes;
} image;

void image_release(image *picture);

/* Sets the size and makes room; the pixels are then undefined. */
pare_status image_reserve(image *picture, int64_t width, int64_t height, int channels,
                          pare_error *error);

/* Gives the first frame, upright by its EXIF orientation, without alpha. A file that is damaged,
 * cut off or no image is PARE_BAD_FILE. */
pare_status image_decode(const uint8_t *data, size_t size, image *out, pare_error *error);

/* The least range of 8, 10, 12, 14 or 16 bits that holds a value. Cameras of fewer than 16 bits
 * store their values as they are, so the upper byte alone would be nearly black. */
pixel_range pixel_range_holding(int value);

/* As image_decode, but a 16-bit image is scaled from this range, if that is known, and not from
 * the least that holds it. It is an error if most of the image lies outside. */
pare_status image_decode_in(const uint8_t *data, size_t size, pixel_range range, image *out,
                            pare_error *error);

/* From the file's header. */
bool image_file_is_16_bit(const char *path);

/* Whether the first IMAGE_SIGNATURE_BYTES of a file are those of a known format. */
#define IMAGE_SIGNATURE_BYTES 18
bool image_has_signature(const uint8_t *data, size_t size);

/* Decodes a file, which the error names. */
pare_status image_load(const char *path, image *out, pare_error *error);
pare_status image_load_in(const char *path, pixel_range range, image *out, pare_error *error);

/* The same for a PNG whose pixels are numbers: a palette's indices, or grey values as they are
 * stored. Values past 255 become 255. */
pare_status image_load_indices(const char *path, image *out, pare_error *error);

/* Turns and mirrors the picture as an orientation asks. */
pare_status image_make_upright(image *picture, int orientation, pare_error *error);

/* How the stored picture's axes run through the upright one. */
typedef struct image_turn {
    bool swaps_axes;
    bool reverses_x;
    bool reverses_y;
} image_turn;

image_turn image_turn_of(int orientation);

static inline size_t image_bytes(const image *picture) {
    return (size_t)picture->width * (size_t)picture->height * (size_t)picture->channels;
}

static inline image_view image_as_view(const image *picture) {
    return (image_view){.pixels = picture->pixels,
                        .width = picture->width,
                        .height = picture->height,
                        .channels = picture->channels,
                        .row_bytes = (size_t)picture->width * (size_t)picture->channels};
}

#endif
