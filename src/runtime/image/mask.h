/* From a segmenter's scores to a class for each pixel of an image. */
#ifndef PARE_RUNTIME_IMAGE_MASK_H
#define PARE_RUNTIME_IMAGE_MASK_H

#include "ops/tensor.h"
#include "runtime/image/preprocess.h"

/* The value of a mask's pixels that belong to no class. All classes lie below it. */
#define MASK_IGNORED 255

/* How the scores of one image lie. They need not be at the input's size. */
typedef struct score_map {
    int class_count;
    int width;
    int height;
    size_t class_stride;
    size_t pixel_stride;
} score_map;

/* Converters may transpose only one end of a model. So if one order of the axes gives maps of the
 * input's size, that counts; otherwise the classes lie where the input has its channels. */
bool score_map_has_classes_last(const shape *scores, const preprocess_spec *spec);

pare_status score_map_of(const tensor *scores, const preprocess_spec *spec, score_map *out,
                         pare_error *error);

static inline size_t score_map_pixels(const score_map *map) {
    return (size_t)map->width * (size_t)map->height;
}

static inline const float *score_map_row(const score_map *map, const tensor *scores, size_t row) {
    return (const float *)scores->data + row * score_map_pixels(map) * (size_t)map->class_count;
}

/* Two neighbouring cells along one axis, and the second's share. */
typedef struct cell_pair {
    int first;
    int second;
    float share;
} cell_pair;

/* Those around a place, which is a share of the whole axis. */
cell_pair cell_pair_at(float place, int cell_count);

/* Those around a pixel of the source image. `first` is negative for one that the crop left out. */
cell_pair cells_of_pixel(int pixel, const resize_axis *axis, int cell_count);

/* One class's score between four cells. */
static inline float score_map_blend(const score_map *map, const float *scores, int class_index,
                                    cell_pair x, cell_pair y) {
    const float *plane = scores + (size_t)class_index * map->class_stride;
    const float *upper = plane + (size_t)y.first * (size_t)map->width * map->pixel_stride;
    const float *lower = plane + (size_t)y.second * (size_t)map->width * map->pixel_stride;
    const size_t left = (size_t)x.first * map->pixel_stride;
    const size_t right = (size_t)x.second * map->pixel_stride;
    const float above = upper[left] + (upper[right] - upper[left]) * x.share;
    const float below = lower[left] + (lower[right] - lower[left]) * x.share;
    return above + (below - above) * y.share;
}

/* Gives each pixel of the image that came to the input by this geometry the class whose
 * interpolated score is best. `winners` is scratch, with a byte for each pixel of the map. */
void score_map_classify(const score_map *map, const float *scores, const resize_geometry *geometry,
                        uint8_t *winners, uint8_t *classes, size_t row_bytes);

#endif
