/* Loads images, with the decoder that their first bytes call for. */
#include "data/image.h"

#include "base/file.h"
#include "data/decoders/decoder.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

/* In a signature, '?' stands for any byte. */
#define FORMAT(signature, decoder)                                                                 \
    { signature, sizeof(signature) - 1, decoder }

static const struct {
    const char *signature;
    size_t length;
    image_decoder *decode;
} formats[] = {
    FORMAT("\xFF\xD8\xFF", decode_jpeg),
    FORMAT("\x89PNG\r\n\x1A\n", decode_png),
    FORMAT("RIFF????WEBP", decode_webp),
    FORMAT("BM?????????????\0\0\0", decode_bmp), /* The zeros end the size of its header. */
    FORMAT("GIF8?a", decode_gif),
};

static image_decoder *find_decoder(const uint8_t *data, size_t size) {
    for (size_t i = 0; i < ARRAY_COUNT(formats); i++) {
        const uint8_t *signature = (const uint8_t *)formats[i].signature;
        size_t at = 0;
        while (at < MIN(size, formats[i].length) &&
               (signature[at] == '?' || signature[at] == data[at])) {
            at++;
        }
        if (at == formats[i].length) {
            return formats[i].decode;
        }
    }
    return NULL;
}

bool image_has_signature(const uint8_t *data, size_t size) {
    return find_decoder(data, size) != NULL;
}

/* Without a decoder, the content picks one. */
static pare_status decode_as(image_decoder *decode, const uint8_t *data, size_t size,
                             pixel_range range, image *out, pare_error *error) {
    decode = decode == NULL ? find_decoder(data, size) : decode;
    if (decode == NULL) {
        return error_set(error, PARE_BAD_FILE,
                         size == 0 ? "the file is empty"
                                   : "it is not a JPEG, PNG, WebP, BMP or GIF image");
    }
    int orientation = 0;
    errno = 0;
    const pare_status status = decode(data, size, out, &orientation, error);
    if (status != PARE_OK) {
        /* The libraries call the image damaged, for which it would be left out of the training. */
        return errno == ENOMEM ? error_out_of_memory(error) : status;
    }
    TRY(narrow_to_bytes(out, range, error));
    const pixel_range stored_range = out->stored_range;
    TRY(image_make_upright(out, orientation, error));
    out->stored_range = stored_range;
    return PARE_OK;
}

pare_status image_decode(const uint8_t *data, size_t size, image *out, pare_error *error) {
    return decode_as(NULL, data, size, (pixel_range){0}, out, error);
}

pare_status image_decode_in(const uint8_t *data, size_t size, pixel_range range, image *out,
                            pare_error *error) {
    return decode_as(NULL, data, size, range, out, error);
}

/* A PNG's first chunk has the depth, after the width and the height. */
bool image_file_is_16_bit(const char *path) {
    uint8_t start[25];
    return file_read_start(path, start, sizeof start) == sizeof start &&
           find_decoder(start, sizeof start) == decode_png && start[24] == 16;
}

static pare_status load_as(image_decoder *decode, const char *path, pixel_range range, image *out,
                           pare_error *error) {
    struct stat info;
    if (stat(path, &info) == 0 && info.st_size > IMAGE_FILE_BYTE_LIMIT) {
        return error_set(error, PARE_UNSUPPORTED,
                         "cannot read '%s': it is past the limit of %d MiB for an image", path,
                         IMAGE_FILE_BYTE_LIMIT >> 20);
    }
    uint8_t *data;
    size_t size;
    TRY(file_read(path, &data, &size, error));
    pare_status status = decode_as(decode, data, size, range, out, error);
    free(data);
    return status == PARE_OK ? PARE_OK : error_prepend(error, status, "cannot read '%s'", path);
}

pare_status image_load(const char *path, image *out, pare_error *error) {
    return load_as(NULL, path, (pixel_range){0}, out, error);
}

pare_status image_load_in(const char *path, pixel_range range, image *out, pare_error *error) {
    return load_as(NULL, path, range, out, error);
}

pare_status image_load_indices(const char *path, image *out, pare_error *error) {
    return load_as(decode_png_indices, path, (pixel_range){0}, out, error);
}
