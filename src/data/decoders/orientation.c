/* EXIF orientation. */
#include "data/decoders/decoder.h"

#include <libexif/exif-data.h>
#include <stdlib.h>
#include <string.h>

static const uint8_t exif_signature[] = {'E', 'x', 'i', 'f', 0, 0};

static int read_orientation(const uint8_t *data, size_t size) {
    ExifData *exif = exif_data_new();
    if (exif == NULL) {
        return 0;
    }
    exif_data_unset_option(exif, EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
    exif_data_load_data(exif, data, (unsigned)size);
    const ExifEntry *entry = exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
    ExifByteOrder order = exif_data_get_byte_order(exif);
    ExifLong orientation = 0;
    if (entry != NULL && entry->format == EXIF_FORMAT_SHORT && entry->size >= 2) {
        orientation = exif_get_short(entry->data, order);
    } else if (entry != NULL && entry->format == EXIF_FORMAT_LONG && entry->size >= 4) {
        orientation = exif_get_long(entry->data, order);
    }
    exif_data_unref(exif);
    return orientation <= 8 ? (int)orientation : 0;
}

int exif_orientation(const uint8_t *data, size_t size) {
    if (size >= sizeof exif_signature && memcmp(data, exif_signature, sizeof exif_signature) == 0) {
        return read_orientation(data, size);
    }
    /* PNG and WebP leave out the signature, which libexif needs. */
    uint8_t *signed_data = malloc(sizeof exif_signature + size);
    if (signed_data == NULL) {
        return 0;
    }
    memcpy(signed_data, exif_signature, sizeof exif_signature);
    memcpy(signed_data + sizeof exif_signature, data, size);
    int orientation = read_orientation(signed_data, sizeof exif_signature + size);
    free(signed_data);
    return orientation;
}

image_turn image_turn_of(int orientation) {
    static const image_turn turns[] = {
        [2] = {false, true, false}, [3] = {false, true, true}, [4] = {false, false, true},
        [5] = {true, false, false}, [6] = {true, false, true}, [7] = {true, true, true},
        [8] = {true, true, false},
    };
    return turns[orientation];
}

pare_status image_make_upright(image *picture, int orientation, pare_error *error) {
    picture->orientation = orientation;
    if (orientation < 2) {
        return PARE_OK;
    }
    const image_turn turn = image_turn_of(orientation);
    const bool swaps = turn.swaps_axes;
    image upright = {0};
    TRY(image_reserve(&upright, swaps ? picture->height : picture->width,
                      swaps ? picture->width : picture->height, picture->channels, error));

    const uint8_t *from = picture->pixels;
    for (int row = 0; row < picture->height; row++) {
        size_t y = turn.reverses_y ? picture->height - 1 - row : row;
        for (int column = 0; column < picture->width; column++) {
            size_t x = turn.reverses_x ? picture->width - 1 - column : column;
            size_t place = swaps ? x * upright.width + y : y * upright.width + x;
            for (int c = 0; c < picture->channels; c++) {
                upright.pixels[place * picture->channels + c] = *from++;
            }
        }
    }
    image_release(picture);
    *picture = upright;
    picture->orientation = orientation;
    return PARE_OK;
}
