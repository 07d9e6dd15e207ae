/* Small pictures for reports. */
#ifndef PARE_DATA_THUMBNAIL_H
#define PARE_DATA_THUMBNAIL_H

#include "base/arena.h"
#include "runtime/image/preprocess.h"

/* The middle square of an image, as a PNG file in base64, which lies in `memory`. */
pare_status thumbnail_of(const image_view *picture, arena *memory, const char **out,
                         pare_error *error);

#endif
