/* Crops around boxes, and changes of hue. */
#include "data/augment_boxes.h"

#include "runtime/image/detector.h"

#include <math.h>

#define ASPECT_LIMIT 2

bool box_has_centre_in(const labelled_box *box, const pare_box *region) {
    const float x = (box->left + box->right) / 2;
    const float y = (box->top + box->bottom) / 2;
    return x > region->left && x < region->right && y > region->top && y < region->bottom;
}

static bool crop_suits(const sample *source, const pare_box *crop, float least_overlap) {
    bool holds_box = source->box_count == 0;
    for (size_t i = 0; i < source->box_count; i++) {
        const pare_box box = labelled_box_edges(&source->boxes[i]);
        if (box_overlap(&box, crop) <= least_overlap) {
            return false;
        }
        holds_box |= box_has_centre_in(&source->boxes[i], crop);
    }
    return holds_box;
}

static void place_side(double share, int size, random_stream *random, float *low, float *high) {
    const uint64_t pixels = (uint64_t)CLAMP(rint(share * size), 1, size);
    *low = (float)random_below(random, (uint64_t)size - pixels + 1);
    *high = *low + (float)pixels;
}

/* One draw in seven takes the whole picture, so the loop ends. */
pare_box augment_choose_box_crop(const sample *source, double least_side, random_stream *random) {
    static const float least_overlaps[] = {-1, 0.1F, 0.3F, 0.5F, 0.7F, 0.9F};
    const image *picture = &source->picture;
    for (size_t mode; (mode = random_below(random, ARRAY_COUNT(least_overlaps) + 1)) > 0;) {
        const double width = random_uniform(random, least_side, 1);
        const double height = random_uniform(random, least_side, 1);
        pare_box crop = {0};
        place_side(width, picture->width, random, &crop.left, &crop.right);
        place_side(height, picture->height, random, &crop.top, &crop.bottom);
        if (MAX(width / height, height / width) <= ASPECT_LIMIT &&
            crop_suits(source, &crop, least_overlaps[mode - 1])) {
            return crop;
        }
    }
    return (pare_box){.right = (float)picture->width, .bottom = (float)picture->height};
}

/* Hues are in sixths of a turn. The largest and the least channel keep their values. */
void augment_hue(image *picture, float turns) {
    for (size_t i = 0; picture->channels == 3 && i < image_bytes(picture); i += 3) {
        uint8_t *rgb = picture->pixels + i;
        const int leader = rgb[0] >= MAX(rgb[1], rgb[2]) ? 0 : rgb[1] >= rgb[2] ? 1 : 2;
        const float high = rgb[leader];
        const float range = high - (float)MIN(MIN(rgb[0], rgb[1]), rgb[2]);
        const float lean = (float)(rgb[(leader + 1) % 3] - rgb[(leader + 2) % 3]) / MAX(range, 1);
        const float hue = (float)(2 * leader) + lean + 6 * turns;
        for (int c = 0; c < 3; c++) {
            const float away = fabsf(hue - (float)(2 * c));
            const float distance = MIN(away, fabsf(away - 6));
            rgb[c] = (uint8_t)lrintf(high - range * CLAMP(distance - 1, 0, 1));
        }
    }
}
