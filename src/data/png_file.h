/* Writes PNG. */
#ifndef PARE_DATA_PNG_FILE_H
#define PARE_DATA_PNG_FILE_H

#include "base/arena.h"
#include "data/image.h"

/* With a palette, which has three bytes for each of 256 colours, the grey values are its indices.
 * The text lies in `memory`. */
pare_status png_encode_base64(const image_view *picture, const uint8_t *palette, arena *memory,
                              const char **out, pare_error *error);

pare_status png_save(const image *picture, const uint8_t *palette, const char *path,
                     pare_error *error);

#endif
