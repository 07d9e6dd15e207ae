/* Between four cells that agree, their class wins too. So scores are interpolated only at edges. */
#include "runtime/image/mask.h"

/* Cells that are compared at a time, and columns whose places are worked out at a time. */
#define MASK_STRETCH 256

bool score_map_has_classes_last(const shape *scores, const preprocess_spec *spec) {
    const int64_t *dims = scores->dims;
    const bool fits_as_first = dims[2] == spec->height && dims[3] == spec->width;
    const bool fits_as_last = dims[1] == spec->height && dims[2] == spec->width;
    return fits_as_first == fits_as_last ? spec->is_channels_last : fits_as_last;
}

pare_status score_map_of(const tensor *scores, const preprocess_spec *spec, score_map *out,
                         pare_error *error) {
    const int64_t *dims = scores->shape.dims;
    const bool is_last = score_map_has_classes_last(&scores->shape, spec);
    const int64_t count = dims[is_last ? 3 : 1];
    if (scores->type != PARE_FLOAT32 || scores->shape.rank != 4 || count < 2 ||
        count > MASK_IGNORED || shape_count(&scores->shape) == 0) {
        return error_set(error, PARE_UNSUPPORTED,
                         "the model is no segmenter: its first output is %s %s, not maps of float "
                         "scores for 2 to %d classes",
                         type_name(scores->type), shape_text(&scores->shape).text, MASK_IGNORED);
    }
    *out = (score_map){.class_count = (int)count,
                       .width = (int)dims[is_last ? 2 : 3],
                       .height = (int)dims[is_last ? 1 : 2],
                       .pixel_stride = is_last ? (size_t)count : 1};
    out->class_stride = is_last ? 1 : score_map_pixels(out);
    return PARE_OK;
}

cell_pair cell_pair_at(float place, int cell_count) {
    const float centre = CLAMP(place * (float)cell_count - 0.5F, 0, (float)(cell_count - 1));
    const int first = (int)centre;
    return (cell_pair){first, MIN(first + 1, cell_count - 1), centre - (float)first};
}

cell_pair cells_of_pixel(int pixel, const resize_axis *axis, int cell_count) {
    const double scaled = (pixel + 0.5) / axis->end * (double)axis->scaled - (double)axis->first;
    return scaled < 0 || scaled > axis->count
               ? (cell_pair){.first = -1}
               : cell_pair_at((float)(scaled / axis->count), cell_count);
}

/* Inlined with a constant stride, so that the loop vectorizes. */
static inline void find_winners(const score_map *map, const float *scores, size_t stride,
                                uint8_t *winners) {
    for (size_t first = 0; first < score_map_pixels(map); first += MASK_STRETCH) {
        const size_t count = MIN(score_map_pixels(map) - first, MASK_STRETCH);
        float best[MASK_STRETCH];
        int32_t leaders[MASK_STRETCH] = {0};
        for (size_t i = 0; i < count; i++) {
            best[i] = scores[(first + i) * stride];
        }
        for (int32_t k = 1; k < map->class_count; k++) {
            const float *line = scores + (size_t)k * map->class_stride + first * stride;
            for (size_t i = 0; i < count; i++) {
                leaders[i] = MAX(leaders[i], k & -(int32_t)(line[i * stride] > best[i]));
                best[i] = MAX(line[i * stride], best[i]);
            }
        }
        for (size_t i = 0; i < count; i++) {
            winners[first + i] = (uint8_t)leaders[i];
        }
    }
}

static uint8_t class_between(const score_map *map, const float *scores, const uint8_t *winners,
                             cell_pair x, cell_pair y) {
    const uint8_t *upper = winners + (size_t)y.first * (size_t)map->width;
    const uint8_t *lower = winners + (size_t)y.second * (size_t)map->width;
    int winner = upper[x.first];
    if (winner == upper[x.second] && winner == lower[x.first] && winner == lower[x.second]) {
        return (uint8_t)winner;
    }
    float best = 0;
    for (int k = 0; k < map->class_count; k++) {
        const float score = score_map_blend(map, scores, k, x, y);
        if (k == 0 || score > best) {
            best = score;
            winner = k;
        }
    }
    return (uint8_t)winner;
}

void score_map_classify(const score_map *map, const float *scores, const resize_geometry *geometry,
                        uint8_t *winners, uint8_t *classes, size_t row_bytes) {
    if (map->pixel_stride == 1) {
        find_winners(map, scores, 1, winners);
    } else {
        find_winners(map, scores, map->pixel_stride, winners);
    }
    const int width = (int)geometry->x.end;
    for (int first = 0; first < width; first += MASK_STRETCH) {
        const int count = MIN(width - first, MASK_STRETCH);
        cell_pair columns[MASK_STRETCH];
        for (int i = 0; i < count; i++) {
            columns[i] = cells_of_pixel(first + i, &geometry->x, map->width);
        }
        for (int row = 0; row < (int)geometry->y.end; row++) {
            const cell_pair y = cells_of_pixel(row, &geometry->y, map->height);
            uint8_t *line = classes + (size_t)row * row_bytes + first;
            for (int i = 0; i < count; i++) {
                line[i] = y.first < 0 || columns[i].first < 0
                              ? MASK_IGNORED
                              : class_between(map, scores, winners, columns[i], y);
            }
        }
    }
}
