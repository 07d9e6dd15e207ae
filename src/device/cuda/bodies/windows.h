/* Bodies in which a lane gathers one pack of one pixel from a window of others. */
#ifndef PARE_CUDA_BODIES_WINDOWS_H
#define PARE_CUDA_BODIES_WINDOWS_H

#include "device/cuda/bodies/team.h"
#include "ops/window_math.h"

/* Channels-last images, with their depth in packs. */
typedef struct image_size {
    int height;
    int width;
    int depth;
} image_size;

typedef struct image_place {
    int image;
    int y;
    int x;
    int column;
} image_place;

BODY image_place place_of(image_size size, unsigned index) {
    const unsigned pixel = index / size.depth;
    const unsigned row = pixel / size.width;
    return (image_place){(int)(row / size.height), (int)(row % size.height),
                         (int)(pixel % size.width), (int)(index % size.depth)};
}

/* The index of another pixel of the same image and column. */
BODY unsigned index_at(image_size size, image_place at, int y, int x) {
    return (((unsigned)at.image * size.height + y) * size.width + x) * size.depth + at.column;
}

/* Forward reads `input` and writes `output`; a gradient goes the other way. With taps it is a
 * maximum, and otherwise an average. */
typedef struct pool_job {
    unsigned count; /* Of the packs that it writes. */
    window frame;
    image_size input_size;
    image_size output_size;
    bool counts_padding;
    float factor; /* Of every window; or 0, to count each one's taps. */
    void *input;
    void *output;
    void *taps;
} pool_job;

BODY float average_weight(const pool_job *job, int y, int x) {
    return job->factor != 0 ? job->factor
                            : 1 / (float)window_divisor(&job->frame, y, x, job->counts_padding);
}

BODY void pool_pack(const pool_job *job, unsigned index, packing form) {
    const window *frame = &job->frame;
    const image_place at = place_of(job->output_size, index);
    const float weight = average_weight(job, at.y, at.x);
    float values[PACK_LIMIT];
    int winners[PACK_LIMIT] = {0};
    EACH_IN_PACK(k, form) {
        values[k] = job->taps == NULL ? 0 : -INFINITY;
    }
    for (int tap_y = 0; tap_y < frame->y.kernel; tap_y++) {
        const int y = window_tap(&frame->y, at.y, tap_y);
        for (int tap_x = 0; tap_x < frame->x.kernel && window_holds(&frame->y, y); tap_x++) {
            const int x = window_tap(&frame->x, at.x, tap_x);
            if (!window_holds(&frame->x, x)) {
                continue;
            }
            const pack pixel = pack_load(form, job->input, index_at(job->input_size, at, y, x));
            EACH_IN_PACK(k, form) {
                const float value = pack_get(form, pixel, k);
                if (job->taps == NULL) {
                    values[k] = fmaf(value, weight, values[k]);
                } else if (value > values[k]) {
                    values[k] = value;
                    winners[k] = tap_y * frame->x.kernel + tap_x;
                }
            }
        }
    }
    pack_store(form, job->output, index, values);
    uint64_t taps = 0;
    EACH_IN_PACK(k, form) {
        taps |= (uint64_t)winners[k] << 8 * k;
    }
    if (job->taps != NULL && form.length == 1) {
        ((uint8_t *)job->taps)[index] = (uint8_t)taps;
    } else if (job->taps != NULL) {
        ((uint64_t *)job->taps)[index] = taps;
    }
}

BODY void pool_body(const pool_job *job, int team, packing form) {
    EACH_ITEM(i, team, job->count) {
        pool_pack(job, i, form);
    }
}

/* The output positions whose windows may reach an input position. */
typedef struct position_range {
    int first;
    int last;
} position_range;

BODY position_range positions_near(const window_axis *axis, int place) {
    const int start = place + axis->pad_begin - (axis->kernel - 1) * axis->dilation;
    return (position_range){start <= 0 ? 0 : (start + axis->stride - 1) / axis->stride,
                            MIN((place + axis->pad_begin) / axis->stride, axis->output - 1)};
}

/* The tap by which one of those reads it, or -1. */
BODY int tap_reading(const window_axis *axis, int position, int place) {
    const int distance = place - window_tap(axis, position, 0);
    return axis->dilation == 1              ? distance
           : distance % axis->dilation == 0 ? distance / axis->dilation
                                            : -1;
}

typedef pool_job unpool_job;

BODY void unpool_pack(const unpool_job *job, unsigned index, packing form) {
    const window *frame = &job->frame;
    const image_place at = place_of(job->input_size, index);
    const position_range rows = positions_near(&frame->y, at.y);
    const position_range columns = positions_near(&frame->x, at.x);
    float sums[PACK_LIMIT] = {0};
    for (int y = rows.first; y <= rows.last; y++) {
        const int tap_y = tap_reading(&frame->y, y, at.y);
        for (int x = columns.first; x <= columns.last && tap_y >= 0; x++) {
            const int tap_x = tap_reading(&frame->x, x, at.x);
            const unsigned source = index_at(job->output_size, at, y, x);
            const pack dy = pack_load(form, job->output, source);
            const float weight = average_weight(job, y, x);
            const uint64_t taps = job->taps == NULL  ? 0
                                  : form.length == 1 ? ((const uint8_t *)job->taps)[source]
                                                     : ((const uint64_t *)job->taps)[source];
            EACH_IN_PACK(k, form) {
                if (tap_x >= 0 && (job->taps == NULL ||
                                   (uint8_t)(taps >> 8 * k) == tap_y * frame->x.kernel + tap_x)) {
                    sums[k] = fmaf(pack_get(form, dy, k), weight, sums[k]);
                }
            }
        }
    }
    pack_store(form, job->input, index, sums);
}

BODY void unpool_body(const unpool_job *job, int team, packing form) {
    EACH_ITEM(i, team, job->count) {
        unpool_pack(job, i, form);
    }
}

/* As resample_params. */
typedef struct resample_job {
    unsigned count;
    image_size input_size;
    image_size output_size;
    const float *row_taps;
    const float *column_taps;
    int row_entries;
    int column_entries;
    const void *x;
    void *y;
} resample_job;

BODY void resample_body(const resample_job *job, int team, packing form) {
    EACH_ITEM(index, team, job->count) {
        const image_place at = place_of(job->output_size, index);
        const float *rows = job->row_taps + at.y * job->row_entries;
        const float *columns = job->column_taps + at.x * job->column_entries;
        float sums[PACK_LIMIT] = {0};
        for (int i = 1; i < job->row_entries; i++) {
            for (int j = 1; j < job->column_entries; j++) {
                const float weight = rows[i] * columns[j];
                if (weight == 0) {
                    continue;
                }
                const pack pixel = pack_load(
                    form, job->x,
                    index_at(job->input_size, at, (int)rows[0] + i - 1, (int)columns[0] + j - 1));
                EACH_IN_PACK(k, form) {
                    sums[k] = fmaf(pack_get(form, pixel, k), weight, sums[k]);
                }
            }
        }
        pack_store(form, job->y, index, sums);
    }
}

#endif
