/* WebP, through libwebp's animation decoder, which reads still images too. */
#include "data/decoders/decoder.h"

#include <string.h>
#include <webp/demux.h>

static pare_status damaged(pare_error *error) {
    return error_set(error, PARE_BAD_FILE, "the WebP is cut off or damaged");
}

static int find_orientation(const WebPDemuxer *container) {
    WebPChunkIterator chunk;
    if (!WebPDemuxGetChunk(container, "EXIF", 1, &chunk)) {
        return 0;
    }
    int orientation = exif_orientation(chunk.chunk.bytes, chunk.chunk.size);
    WebPDemuxReleaseChunkIterator(&chunk);
    return orientation;
}

pare_status decode_webp(const uint8_t *data, size_t size, image *out, int *orientation,
                        pare_error *error) {
    int width;
    int height;
    if (!WebPGetInfo(data, size, &width, &height)) {
        return damaged(error);
    }
    TRY(image_reserve(out, width, height, 3, error));

    WebPAnimDecoder *decoder = WebPAnimDecoderNew(&(WebPData){data, size}, NULL);
    WebPAnimInfo canvas;
    uint8_t *rgba;
    int timestamp;
    if (decoder == NULL || !WebPAnimDecoderGetInfo(decoder, &canvas) ||
        (int)canvas.canvas_width != width || (int)canvas.canvas_height != height ||
        !WebPAnimDecoderGetNext(decoder, &rgba, &timestamp)) {
        WebPAnimDecoderDelete(decoder);
        return damaged(error);
    }
    for (size_t i = 0; i < (size_t)width * height; i++) {
        memcpy(out->pixels + 3 * i, rgba + 4 * i, 3);
    }
    *orientation = find_orientation(WebPAnimDecoderGetDemuxer(decoder));
    WebPAnimDecoderDelete(decoder);
    return PARE_OK;
}
