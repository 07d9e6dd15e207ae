/* Describes a thumbnail by its place, its colours, its edges, and how its edges lie to each other.
 */
#include "data/mirror_check.h"

#include <math.h>
#include <string.h>

#define SIDE 48

/* Colours and edges are summed over a coarse grid; pairs of edges are taken on a fine one. */
#define COARSE_CELLS 4
#define FINE_CELLS 12
#define COARSE_DIRECTIONS 8
#define FINE_DIRECTIONS 4

/* The farthest that the two cells of a pair lie apart, along each axis. */
#define PAIR_REACH 3
#define PAIR_OFFSETS (((2 * PAIR_REACH + 1) * (2 * PAIR_REACH + 1) - 1) / 2)

enum {
    PLACE_START = 0,
    COLOR_START = 4,
    EDGE_START = COLOR_START + COARSE_CELLS * COARSE_CELLS * 3,
    PAIR_START = EDGE_START + COARSE_CELLS * COARSE_CELLS * COARSE_DIRECTIONS,
    PAIR_END = PAIR_START + PAIR_OFFSETS * FINE_DIRECTIONS * FINE_DIRECTIONS,
};
_Static_assert(PAIR_END == MIRROR_FEATURE_COUNT, "the groups fill the features");

const int mirror_group_ends[MIRROR_GROUP_COUNT] = {COLOR_START, EDGE_START, PAIR_START, PAIR_END};

typedef struct thumbnail {
    float colors[SIDE][SIDE][3];
} thumbnail;

typedef struct edge_map {
    float energy[FINE_CELLS][FINE_CELLS][FINE_DIRECTIONS];
} edge_map;

static void scale_to_unit_length(float *values, int count) {
    float squares = 1e-12F;
    for (int i = 0; i < count; i++) {
        squares += values[i] * values[i];
    }
    for (int i = 0; i < count; i++) {
        values[i] /= sqrtf(squares);
    }
}

static void sum_colors(const thumbnail *picture, float *out) {
    const int cell = SIDE / COARSE_CELLS;
    for (int y = 0; y < SIDE; y++) {
        for (int x = 0; x < SIDE; x++) {
            for (int c = 0; c < 3; c++) {
                out[(y / cell * COARSE_CELLS + x / cell) * 3 + c] += picture->colors[y][x][c];
            }
        }
    }
    scale_to_unit_length(out, EDGE_START - COLOR_START);
}

/* Sobel's gradient, of the channel in which it is steepest. */
static void gradient_at(const thumbnail *picture, int y, int x, float *across, float *down) {
    *across = *down = 0;
    for (int c = 0; c < 3; c++) {
        float dx = 0;
        float dy = 0;
        for (int i = -1; i <= 1; i++) {
            const float weight = i == 0 ? 2 : 1;
            dx += weight * (picture->colors[y + i][x + 1][c] - picture->colors[y + i][x - 1][c]);
            dy += weight * (picture->colors[y + 1][x + i][c] - picture->colors[y - 1][x + i][c]);
        }
        if (dx * dx + dy * dy > *across * *across + *down * *down) {
            *across = dx;
            *down = dy;
        }
    }
}

/* Shares the energy between the two nearest of so many directions over half a turn. */
static void add_direction(float *bins, int count, float half_turns, float energy) {
    const float place = half_turns * (float)count;
    const float share = place - floorf(place);
    const int first = ((int)floorf(place) + count) % count;
    bins[first] += (1 - share) * energy;
    bins[(first + 1) % count] += share * energy;
}

/* Energy is the squared gradient, so that outlines count for more than noise does. */
static void sum_edges(const thumbnail *picture, float *coarse, edge_map *fine) {
    const int coarse_cell = SIDE / COARSE_CELLS;
    const int fine_cell = SIDE / FINE_CELLS;
    for (int y = 1; y < SIDE - 1; y++) {
        for (int x = 1; x < SIDE - 1; x++) {
            float across;
            float down;
            gradient_at(picture, y, x, &across, &down);
            const float half_turns = atan2f(down, across) / (float)M_PI;
            const float energy = across * across + down * down;
            const int cell = y / coarse_cell * COARSE_CELLS + x / coarse_cell;
            add_direction(coarse + (size_t)cell * COARSE_DIRECTIONS, COARSE_DIRECTIONS, half_turns,
                          energy);
            add_direction(fine->energy[y / fine_cell][x / fine_cell], FINE_DIRECTIONS, half_turns,
                          energy);
        }
    }
    scale_to_unit_length(coarse, PAIR_START - EDGE_START);
}

static void sum_pairs_at(const edge_map *edges, int down, int right, float *out) {
    for (int y = 0; y + down < FINE_CELLS; y++) {
        for (int x = MAX(-right, 0); x < MIN(FINE_CELLS - right, FINE_CELLS); x++) {
            for (int i = 0; i < FINE_DIRECTIONS * FINE_DIRECTIONS; i++) {
                out[i] += edges->energy[y][x][i / FINE_DIRECTIONS] *
                          edges->energy[y + down][x + right][i % FINE_DIRECTIONS];
            }
        }
    }
}

/* These sums are the same wherever a shape lies in the picture: a "b" has level edges below and to
 * the right of upright ones. */
static void sum_pairs(edge_map *edges, float *out) {
    scale_to_unit_length(&edges->energy[0][0][0], sizeof edges->energy / sizeof(float));
    float *next = out;
    for (int down = 0; down <= PAIR_REACH; down++) {
        for (int right = down == 0 ? 1 : -PAIR_REACH; right <= PAIR_REACH; right++) {
            sum_pairs_at(edges, down, right, next);
            next += (size_t)FINE_DIRECTIONS * FINE_DIRECTIONS;
        }
    }
    scale_to_unit_length(out, PAIR_END - PAIR_START);
}

static void describe(const image_view *pixels, bool is_mirrored, float *out) {
    thumbnail picture;
    for (size_t y = 0; y < SIDE; y++) {
        const uint8_t *row = pixels->pixels + y * pixels->row_bytes;
        for (size_t x = 0; x < SIDE; x++) {
            for (size_t c = 0; c < 3; c++) {
                picture.colors[y][is_mirrored ? SIDE - 1 - x : x][c] = (float)row[3 * x + c] / 255;
            }
        }
    }
    edge_map edges = {0};
    sum_colors(&picture, out + COLOR_START);
    sum_edges(&picture, out + EDGE_START, &edges);
    sum_pairs(&edges, out + PAIR_START);
}

pare_status mirror_features_measure(const image *picture, pare_box box, preprocess_scratch *scratch,
                                    mirror_features *out, pare_error *error) {
    const resize_geometry geometry = {.x = {box.left, box.right, SIDE, 0, SIDE},
                                      .y = {box.top, box.bottom, SIDE, 0, SIDE},
                                      .filter = FILTER_BILINEAR,
                                      .channels = 3};
    const image_view whole = image_as_view(picture);
    image_view pixels;
    TRY(preprocess_resize(&geometry, &whole, scratch, &pixels, error));
    memset(out, 0, sizeof *out);
    const float width = (float)picture->width;
    const float height = (float)picture->height;
    for (int is_mirrored = 0; is_mirrored < 2; is_mirrored++) {
        float *place = out->values[is_mirrored] + PLACE_START;
        place[0] = ((box.left + box.right) / width - 1) * (is_mirrored ? -1.0F : 1);
        place[1] = (box.top + box.bottom) / height - 1;
        place[2] = (box.right - box.left) / width;
        place[3] = (box.bottom - box.top) / height;
        describe(&pixels, is_mirrored, out->values[is_mirrored]);
    }
    return PARE_OK;
}
