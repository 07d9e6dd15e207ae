/* Through libpng. */
#include "data/png_file.h"

#include "base/file.h"

#include <png.h>
#include <sodium.h>

static pare_status png_encode(const image_view *picture, const uint8_t *palette, arena *memory,
                              uint8_t **bytes, size_t *size, pare_error *error) {
    png_image header = {.version = PNG_IMAGE_VERSION,
                        .width = (png_uint_32)picture->width,
                        .height = (png_uint_32)picture->height,
                        .format = palette != NULL          ? PNG_FORMAT_RGB_COLORMAP
                                  : picture->channels == 1 ? PNG_FORMAT_GRAY
                                                           : PNG_FORMAT_RGB,
                        .colormap_entries = palette != NULL ? 256 : 0};
    *size = PNG_IMAGE_PNG_SIZE_MAX(header);
    *bytes = arena_allocate(memory, *size, 1);
    return *bytes != NULL && png_image_write_to_memory(&header, *bytes, size, 0, picture->pixels,
                                                       (png_int_32)picture->row_bytes, palette)
               ? PARE_OK
               : error_out_of_memory(error);
}

pare_status png_encode_base64(const image_view *picture, const uint8_t *palette, arena *memory,
                              const char **out, pare_error *error) {
    uint8_t *file;
    size_t size;
    TRY(png_encode(picture, palette, memory, &file, &size, error));
    const size_t length = sodium_base64_encoded_len(size, sodium_base64_VARIANT_ORIGINAL);
    char *text = arena_allocate(memory, length, 1);
    if (text == NULL) {
        return error_out_of_memory(error);
    }
    *out = sodium_bin2base64(text, length, file, size, sodium_base64_VARIANT_ORIGINAL);
    return PARE_OK;
}

pare_status png_save(const image *picture, const uint8_t *palette, const char *path,
                     pare_error *error) {
    arena memory = {0};
    const image_view view = image_as_view(picture);
    uint8_t *bytes;
    size_t size;
    pare_status status = png_encode(&view, palette, &memory, &bytes, &size, error);
    if (status == PARE_OK) {
        status = file_write(path, bytes, size, error);
    }
    arena_release(&memory);
    return status;
}
