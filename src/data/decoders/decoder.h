/* One decoder for each image format. */
#ifndef PARE_DATA_DECODERS_DECODER_H
#define PARE_DATA_DECODERS_DECODER_H

#include "data/image.h"

/* Gives the pixels as stored, and sets *orientation if the file has EXIF data. */
typedef pare_status image_decoder(const uint8_t *data, size_t size, image *out, int *orientation,
                                  pare_error *error);

image_decoder decode_jpeg, decode_png, decode_png_indices, decode_webp, decode_bmp, decode_gif;

/* decode_png gives a 16-bit image as it is stored: two big-endian bytes for each value, so that it
 * has 2 or 6 "channels". This turns them into bytes, and leaves any other image as it is. */
pare_status narrow_to_bytes(image *picture, pixel_range range, pare_error *error);

/* 1 to 8, from EXIF data with or without its "Exif" signature; 0 when it has none. */
int exif_orientation(const uint8_t *data, size_t size);

#endif
