/* Bodies that work channel by channel: batch norm, with the adds and clamps around it. They are
 * bound by memory, so each is one pass. */
#ifndef PARE_CUDA_BODIES_CHANNELS_H
#define PARE_CUDA_BODIES_CHANNELS_H

#include "device/cuda/bodies/team.h"
#include "device/kernel_math.h"

/* How teams cover a matrix of pixels by packs. A lane keeps to one column, so that it has its
 * channels' constants and sums at hand. A team is `width` columns across, and as many rows down as
 * its lanes allow; tile_count teams lie side by side, and part_count of those take turns. */
typedef struct column_walk {
    unsigned row_count;
    int column_count;
    int width;
    int tile_count;
    int part_count;
} column_walk;

typedef struct lane_path {
    int column;
    unsigned first_row; /* Past the last for a lane that has no work. */
    unsigned row_step;
} lane_path;

BODY lane_path lane_path_of(const column_walk *walk, int team, int lane) {
    const int height = TEAM_SIZE / walk->width;
    const int line = lane / walk->width;
    const int column = team % walk->tile_count * walk->width + lane % walk->width;
    const bool has_work = line < height && column < walk->column_count;
    return (lane_path){has_work ? column : 0,
                       has_work ? (unsigned)(team / walk->tile_count * height + line)
                                : walk->row_count,
                       (unsigned)(walk->part_count * height)};
}

BODY unsigned pack_at(const column_walk *walk, lane_path path, unsigned row) {
    return row * walk->column_count + path.column;
}

/* Sums begin at the end, where the kernel before left its work in the cache; and end at the start,
 * where the next one begins. */
BODY unsigned pack_from_end(const column_walk *walk, lane_path path, unsigned row) {
    return pack_at(walk, path, walk->row_count - 1 - row);
}

/* Two sums for each element of each lane's pack. */
typedef float lane_sums[2][TEAM_SIZE * PACK_LIMIT];

/* Adds up the lanes of each column, into parts[part][2][channel]. */
BODY void write_part(const column_walk *walk, int team, packing form, lane_sums table,
                     float *parts) {
    const int length = walk->width * form.length;
    const int channel_count = walk->column_count * form.length;
    team_wait();
    SHARE_OUT(i, 2 * length) {
        const int channel = team % walk->tile_count * length + i % length;
        float sum = 0;
        for (int line = 0; line < TEAM_SIZE / walk->width; line++) {
            sum += table[i / length][line * length + i % length];
        }
        if (channel < channel_count) {
            parts[(int64_t)(team / walk->tile_count * 2 + i / length) * channel_count + channel] =
                sum;
        }
    }
}

#define MOMENT_ROWS 4

/* The sums of x - centre and of its square, where the centre is one of the pixels. */
typedef struct moments_job {
    column_walk walk;
    const void *x;
    unsigned centre_row;
    float *parts;
} moments_job;

BODY void moments_body(const moments_job *job, int team, packing form) {
    TEAM_MEMORY lane_sums table;
    const column_walk *walk = &job->walk;
    SHARE_OUT(lane, TEAM_SIZE) {
        const lane_path path = lane_path_of(walk, team, lane);
        const pack centre = pack_load(form, job->x, pack_at(walk, path, job->centre_row));
        float sums[PACK_LIMIT] = {0};
        float squares[PACK_LIMIT] = {0};
        for (unsigned row = path.first_row; row < walk->row_count;
             row += MOMENT_ROWS * path.row_step) {
            pack x[MOMENT_ROWS];
            UNROLL for (int i = 0; i < MOMENT_ROWS; i++) {
                const unsigned own = row + i * path.row_step;
                x[i] = pack_load(form, job->x,
                                 own < walk->row_count ? pack_from_end(walk, path, own)
                                                       : pack_at(walk, path, job->centre_row));
            }
            UNROLL for (int i = 0; i < MOMENT_ROWS; i++) {
                EACH_IN_PACK(k, form) {
                    const float deviation = pack_get(form, x[i], k) - pack_get(form, centre, k);
                    sums[k] += deviation;
                    squares[k] = fmaf(deviation, deviation, squares[k]);
                }
            }
        }
        EACH_IN_PACK(k, form) {
            table[0][lane * form.length + k] = sums[k];
            table[1][lane * form.length + k] = squares[k];
        }
    }
    write_part(walk, team, form, table, job->parts);
}

/* The parts, which may be NULL, take the sums of dx and of dx (x - mean). */
typedef struct gate_job {
    column_walk walk;
    gate_operands operands;
    float *parts;
} gate_job;

BODY void gate_body(const gate_job *job, int team, packing form) {
    TEAM_MEMORY lane_sums table;
    const column_walk *walk = &job->walk;
    const gate_operands *gate = &job->operands;
    SHARE_OUT(lane, TEAM_SIZE) {
        const lane_path path = lane_path_of(walk, team, lane);
        float means[PACK_LIMIT];
        float sums[PACK_LIMIT] = {0};
        float products[PACK_LIMIT] = {0};
        EACH_IN_PACK(k, form) {
            means[k] = gate->mean == NULL ? 0 : gate->mean[path.column * form.length + k];
        }
        for (unsigned row = path.first_row; row < walk->row_count; row += path.row_step) {
            const unsigned at = pack_from_end(walk, path, row);
            const pack none = {{{{0}}}};
            const pack dy = pack_load(form, gate->dy, at);
            const pack addend = gate->addend == NULL ? none : pack_load(form, gate->addend, at);
            const pack y = gate->y == NULL ? none : pack_load(form, gate->y, at);
            const pack x = gate->x == NULL ? none : pack_load(form, gate->x, at);
            float gradients[PACK_LIMIT];
            EACH_IN_PACK(k, form) {
                const float output = pack_get(form, y, k);
                gradients[k] = output <= gate->low || output >= gate->high
                                   ? 0
                                   : pack_get(form, dy, k) + pack_get(form, addend, k);
                sums[k] += gradients[k];
                products[k] = fmaf(gradients[k], pack_get(form, x, k) - means[k], products[k]);
            }
            if (gate->dx != NULL) {
                pack_store(form, gate->dx, at, gradients);
            }
        }
        EACH_IN_PACK(k, form) {
            table[0][lane * form.length + k] = sums[k];
            table[1][lane * form.length + k] = products[k];
        }
    }
    if (job->parts != NULL) {
        write_part(walk, team, form, table, job->parts);
    }
}

#define TOTAL_CHANNELS 8

/* Adds up the parts that either of those left, for TOTAL_CHANNELS channels. */
typedef struct totals_job {
    const float *parts;
    int part_count;
    int channel_count;

    /* For moments. */
    any_array centres;
    float share; /* Of one pixel. */
    float *mean;

    float *variance; /* Written for moments, and otherwise read. */
    float epsilon;
    float *dbias;
    float *dscale; /* May be NULL. */
} totals_job;

BODY void finish_channel(const totals_job *job, int channel, float first, float second) {
    if (job->dbias == NULL) {
        const float offset = first * job->share;
        const float spread = second * job->share - offset * offset;
        job->mean[channel] = array_get(job->centres, channel) + offset;
        job->variance[channel] = spread < 0 ? 0 : spread;
        return;
    }
    job->dbias[channel] = first;
    if (job->dscale != NULL) {
        job->dscale[channel] = second / sqrtf(job->variance[channel] + job->epsilon);
    }
}

BODY void totals_body(const totals_job *job, int team) {
    TEAM_MEMORY float table[2][TEAM_SIZE];
    const int count = MIN(job->channel_count - team * TOTAL_CHANNELS, TOTAL_CHANNELS);
    SHARE_OUT(lane, TEAM_SIZE) {
        const float *column =
            job->parts + team * TOTAL_CHANNELS + MIN(lane % TOTAL_CHANNELS, count - 1);
        float first = 0;
        float second = 0;
        for (int part = lane / TOTAL_CHANNELS; part < job->part_count;
             part += TEAM_SIZE / TOTAL_CHANNELS) {
            first += column[(int64_t)2 * part * job->channel_count];
            second += column[(int64_t)(2 * part + 1) * job->channel_count];
        }
        table[0][lane] = first;
        table[1][lane] = second;
    }
    team_wait();
    SHARE_OUT(i, count) {
        float first = 0;
        float second = 0;
        for (int lane = i; lane < TEAM_SIZE; lane += TOTAL_CHANNELS) {
            first += table[0][lane];
            second += table[1][lane];
        }
        finish_channel(job, team * TOTAL_CHANNELS + i, first, second);
    }
}

#define BLEND_ROWS 2

typedef struct blend_job {
    column_walk walk;
    blend_operands operands;
} blend_job;

BODY void blend_pack(const blend_operands *blend, packing form, const blend_constants *constants,
                     pack x, pack addend, unsigned at) {
    float values[PACK_LIMIT];
    EACH_IN_PACK(k, form) {
        float value = fmaf(pack_get(form, x, k), constants[k].x_factor, constants[k].offset);
        value = fmaf(pack_get(form, addend, k), constants[k].addend_factor, value);

        /* In this form a NaN passes, and so reaches the loss. */
        value = value < blend->low ? blend->low : value;
        values[k] = value > blend->high ? blend->high : value;
    }
    pack_store(form, blend->y, at, values);
}

BODY void blend_body(const blend_job *job, int team, packing form) {
    TEAM_MEMORY blend_constants table[TEAM_SIZE];
    const column_walk *walk = &job->walk;
    const blend_operands *blend = &job->operands;
    const int length = walk->width * form.length;
    SHARE_OUT(i, length) {
        const int channel =
            MIN(team % walk->tile_count * length + i, walk->column_count * form.length - 1);
        table[i] = blend_constants_of(blend, channel, 1 / (float)walk->row_count);
    }
    team_wait();
    SHARE_OUT(lane, TEAM_SIZE) {
        const lane_path path = lane_path_of(walk, team, lane);
        blend_constants constants[PACK_LIMIT];
        EACH_IN_PACK(k, form) {
            constants[k] = table[lane % walk->width * form.length + k];
        }
        for (unsigned row = path.first_row; row < walk->row_count;
             row += BLEND_ROWS * path.row_step) {
            pack x[BLEND_ROWS];
            pack addend[BLEND_ROWS];
            UNROLL for (int i = 0; i < BLEND_ROWS; i++) {
                const unsigned own = row + i * path.row_step;
                const unsigned at = pack_at(walk, path, own < walk->row_count ? own : row);
                const pack none = {{{{0}}}};
                x[i] = pack_load(form, blend->x, at);
                addend[i] = blend->addend == NULL ? none : pack_load(form, blend->addend, at);
            }
            UNROLL for (int i = 0; i < BLEND_ROWS; i++) {
                const unsigned own = row + i * path.row_step;
                if (own < walk->row_count) {
                    blend_pack(blend, form, constants, x[i], addend[i], pack_at(walk, path, own));
                }
            }
        }
    }
}

/* Each image's sum over its pixels, times a factor. The walk is that of one image, in one part. */
typedef struct image_sum_job {
    column_walk walk;
    const void *x;
    void *y;
    float factor;
} image_sum_job;

BODY void image_sum_body(const image_sum_job *job, int team, packing form) {
    TEAM_MEMORY float table[TEAM_SIZE * PACK_LIMIT];
    const column_walk *walk = &job->walk;
    const int image = team / walk->tile_count;
    const int tile = team % walk->tile_count;
    const int length = walk->width * form.length;
    const int channel_count = walk->column_count * form.length;
    SHARE_OUT(lane, TEAM_SIZE) {
        const lane_path path = lane_path_of(walk, tile, lane);
        float sums[PACK_LIMIT] = {0};
        for (unsigned row = path.first_row; row < walk->row_count; row += path.row_step) {
            const pack x =
                pack_load(form, job->x, pack_at(walk, path, image * walk->row_count + row));
            EACH_IN_PACK(k, form) {
                sums[k] += pack_get(form, x, k);
            }
        }
        EACH_IN_PACK(k, form) {
            table[lane * form.length + k] = sums[k];
        }
    }
    team_wait();
    SHARE_OUT(i, MIN(length, channel_count - tile * length)) {
        float sum = 0;
        for (int line = 0; line < TEAM_SIZE / walk->width; line++) {
            sum += table[line * length + i];
        }
        array_set((any_array){job->y, form.is_bf16}, image * channel_count + tile * length + i,
                  sum * job->factor);
    }
}

#endif
