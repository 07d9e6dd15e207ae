/* The range of a data set's 16-bit images. */
#include "base/cancel.h"
#include "data/layouts/layout.h"

/* The files whose headers are read, and then those that are decoded. */
#define HEADER_COUNT 32
#define PROBE_COUNT 200

static const char *spread_path(const dataset *data, size_t place, size_t count) {
    return data->entries[place * data->count / count].path;
}

/* Thermal cameras and CT scanners use a narrow band of large values, which would be a few shades
 * of grey if black were 0. The band is widened, for the images that were not looked at. */
static pixel_range range_around(pixel_range found) {
    const pixel_range whole = pixel_range_holding(found.white);
    const int span = found.white - found.black;
    if (whole.white == UINT8_MAX || 4 * span >= whole.white) {
        return whole;
    }
    const int margin = MAX(span / 2, (UINT8_MAX + 1 - span) / 2);
    return (pixel_range){MAX(found.black - margin, 0), MIN(found.white + margin, UINT16_MAX)};
}

pare_status dataset_find_range(dataset *data, pare_error *error) {
    bool is_16_bit = false;
    size_t count = data->layout->has_records ? 0 : MIN(data->count, HEADER_COUNT);
    for (size_t i = 0; i < count && !is_16_bit; i++) {
        is_16_bit = image_file_is_16_bit(spread_path(data, i, count));
    }
    pixel_range found = {UINT16_MAX, 0};
    image picture = {0};
    pare_status status = PARE_OK;
    count = is_16_bit ? MIN(data->count, PROBE_COUNT) : 0;
    for (size_t i = 0; i < count && status == PARE_OK; i++) {
        status = image_load(spread_path(data, i, count), &picture, error);
        if (status == PARE_OK && picture.stored_range.white > 0) {
            found.black = MIN(found.black, picture.stored_range.black);
            found.white = MAX(found.white, picture.stored_range.white);
        }
        /* A broken image is reported when it is used. */
        if (status != PARE_OUT_OF_MEMORY) {
            status = cancel_check(error);
        }
    }
    image_release(&picture);
    if (found.white > 0) {
        data->range = range_around(found);
    }
    return status;
}

void dataset_use_range(dataset *data, pixel_range range) {
    const bool differs = range.black != data->range.black || range.white != data->range.white;
    if (range.white > 0 && differs) {
        data->range = range;
    }
}

void dataset_fit_range(const dataset *data, pixel_range *range) {
    if (data->range.white > 0 &&
        (data->range.black < range->black || data->range.white > range->white)) {
        *range = data->range;
    }
}
