/* BMP and GIF, through stb_image. */
#include "data/decoders/decoder.h"

#include "base/bytes.h"

#include <limits.h>
#include <stb_image.h>
#include <stdlib.h>
#include <string.h>

#define GIF_HEADER_BYTES 13
#define GIF_EXTENSION 0x21
#define GIF_GRAPHIC_CONTROL 0xF9

/* stb_image reads zeros past the end of a file and reports success. Feeding it shows when. */
static int feed_bytes(void *user, char *out, int wanted) {
    byte_reader *reader = user;
    size_t count = MIN((size_t)wanted, reader->left);
    reader->failed |= count == 0;
    memcpy(out, reader->next, count);
    bytes_read(reader, count, 1);
    return (int)count;
}

static void skip_bytes(void *user, int count) {
    byte_reader *reader = user;
    bytes_read(reader, MIN((size_t)MAX(count, 0), reader->left), 1);
}

static int is_at_end(void *user) {
    return ((byte_reader *)user)->left == 0;
}

static pare_status decode_with_stb(const uint8_t *data, size_t size, const char *format, image *out,
                                   pare_error *error) {
    int width;
    int height;
    if (!stbi_info_from_memory(data, (int)MIN(size, INT_MAX), &width, &height, NULL)) {
        return error_set(error, PARE_BAD_FILE,
                         "the %s is damaged, or of a kind that pare cannot read; save it as PNG",
                         format);
    }
    /* A BMP whose rows run downwards has a negative height. */
    TRY(image_reserve(out, width, llabs(height), 3, error));

    byte_reader reader = {.next = data, .left = size};
    stbi_io_callbacks feed = {feed_bytes, skip_bytes, is_at_end};
    int stored_channels;
    uint8_t *rgb = stbi_load_from_callbacks(&feed, &reader, &width, &height, &stored_channels, 3);
    pare_status status = PARE_OK;
    if (rgb == NULL || reader.failed || width != out->width || height != out->height) {
        status = error_set(error, PARE_BAD_FILE, "the %s is %s", format,
                           reader.failed ? "cut off" : "damaged");
    } else {
        memcpy(out->pixels, rgb, image_bytes(out));
    }
    stbi_image_free(rgb);
    return status;
}

pare_status decode_bmp(const uint8_t *data, size_t size, image *out, int *orientation,
                       pare_error *error) {
    (void)orientation;
    return decode_with_stb(data, size, "BMP", out, error);
}

/* stb_image leaves transparent pixels black, where Pillow gives their palette colour. So this
 * clears the transparency flag in the extension blocks before the first frame. */
static void make_first_frame_opaque(uint8_t *gif, size_t size) {
    if (size < GIF_HEADER_BYTES) {
        return;
    }
    size_t palette_bytes = (gif[10] & 0x80) != 0 ? (size_t)6 << (gif[10] & 7) : 0;
    for (size_t at = GIF_HEADER_BYTES + palette_bytes; at + 3 < size && gif[at] == GIF_EXTENSION;
         at++) {
        if (gif[at + 1] == GIF_GRAPHIC_CONTROL) {
            gif[at + 3] &= 0xFE;
        }
        for (at += 2; at < size && gif[at] != 0; at += gif[at] + 1) {
        }
    }
}

pare_status decode_gif(const uint8_t *data, size_t size, image *out, int *orientation,
                       pare_error *error) {
    (void)orientation;
    uint8_t *opaque = malloc(size);
    if (opaque == NULL) {
        return error_out_of_memory(error);
    }
    make_first_frame_opaque(memcpy(opaque, data, size), size);
    pare_status status = decode_with_stb(opaque, size, "GIF", out, error);
    free(opaque);
    return status;
}
