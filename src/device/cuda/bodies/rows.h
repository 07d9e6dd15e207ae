/* Bodies in which a team takes one filter, channel or row of floats. */
#ifndef PARE_CUDA_BODIES_ROWS_H
#define PARE_CUDA_BODIES_ROWS_H

#include "device/cuda/bodies/team.h"
#include "graph/filter_layout.h"
#include "graph/rounding_math.h"
#include "kernels/elements.h"

typedef struct round_filter_job {
    filter_layout filters;
    const float *x;
    float *y;
    bool is_binary;
} round_filter_job;

BODY void round_filter_body(const round_filter_job *job, int team) {
    float size = 0;
    SHARE_OUT(i, job->filters.size) {
        const float own = fabsf(job->x[filter_element(job->filters, team, i)]);
        size = job->is_binary ? size + own : fmaxf(size, own);
    }
    size = team_reduce(size, job->is_binary);
    const float step = job->is_binary ? size / (float)job->filters.size : filter_step(size);
    SHARE_OUT(i, job->filters.size) {
        const int64_t at = filter_element(job->filters, team, i);
        const float sign = job->x[at] < 0 ? -1 : 1;
        job->y[at] = (job->is_binary ? sign : round_small(job->x[at] / step)) * step;
    }
}

/* LayerNorm; or with dy its gradient, and then y takes the terms of dscale. */
typedef struct normalize_row_job {
    int length;
    float epsilon;
    const float *x;
    const float *scale;
    const float *bias;
    const float *dy;
    float *y;
    float *dx;
} normalize_row_job;

/* With z the standardized x, and g = dy scale: dx = (g - mean(g) - z mean(g z)) / deviation. */
BODY void normalize_row_body(const normalize_row_job *job, int team) {
    const int64_t first = (int64_t)team * job->length;
    const float *x = job->x + first;
    const float share = 1 / (float)job->length;
    float mean = 0;
    SHARE_OUT(i, job->length) {
        mean += x[i];
    }
    mean = team_sum(mean) * share;
    float squares = 0;
    float along_ones = 0;
    float along_x = 0;
    SHARE_OUT(i, job->length) {
        const float gradient = job->dy == NULL ? 0 : job->dy[first + i] * job->scale[i];
        squares += (x[i] - mean) * (x[i] - mean);
        along_ones += gradient;
        along_x += gradient * (x[i] - mean);
    }
    const float inverse = 1 / sqrtf(team_sum(squares) * share + job->epsilon);
    if (job->dy != NULL) {
        along_ones = team_sum(along_ones) * share;
        along_x = team_sum(along_x) * share * inverse;
    }
    SHARE_OUT(i, job->length) {
        const float z = (x[i] - mean) * inverse;
        if (job->dy == NULL) {
            job->y[first + i] = z * job->scale[i] + (job->bias == NULL ? 0 : job->bias[i]);
        } else {
            job->dx[first + i] =
                (job->dy[first + i] * job->scale[i] - along_ones - z * along_x) * inverse;
            job->y[first + i] = job->dy[first + i] * z;
        }
    }
}

/* A team for each channel of each image. */
typedef struct column_statistics_job {
    filter_layout channels;
    const float *x;
    float *tables;
} column_statistics_job;

BODY void column_statistics_body(const column_statistics_job *job, int team) {
    const int64_t channel = team % job->channels.count;
    const float *x = job->x + (team - channel) * job->channels.size;
    float figures[STATISTIC_COUNT] = {-INFINITY, -INFINITY};
    SHARE_OUT(i, job->channels.size) {
        const float value = x[filter_element(job->channels, channel, i)];
        const float step = value - x[filter_element(job->channels, channel, i - i % 2)];
        figures[STATISTIC_LOWS] = fmaxf(figures[STATISTIC_LOWS], -value);
        figures[STATISTIC_HIGHS] = fmaxf(figures[STATISTIC_HIGHS], value);
        figures[STATISTIC_SUMS] += value;
        figures[STATISTIC_SQUARES] += value * value;
        figures[STATISTIC_ACTIVES] += (float)(value != 0);
        figures[STATISTIC_STEPS] += step * step;
    }
    UNROLL for (int k = 0; k < STATISTIC_COUNT; k++) {
        const float figure = team_reduce(figures[k], k >= STATISTIC_SUMS);
        if (FIRST_LANE == 0) {
            job->tables[(team - channel) * STATISTIC_COUNT + k * job->channels.count + channel] =
                k == STATISTIC_LOWS ? -figure : figure;
        }
    }
}

#define HISTOGRAM_PART_SIZE 8192

/* A team for each part of each image. The counts start as zeros. */
typedef struct histogram_job {
    int image_size;
    int part_count;
    float factor;
    const float *x;
    float *counts;
} histogram_job;

BODY void histogram_body(const histogram_job *job, int team) {
    TEAM_MEMORY float counts[HISTOGRAM_BINS];
    const int64_t image = team / job->part_count;
    const int first = team % job->part_count * HISTOGRAM_PART_SIZE;
    const float *x = job->x + image * job->image_size + first;
    SHARE_OUT(bin, HISTOGRAM_BINS) {
        counts[bin] = 0;
    }
    team_wait();
    SHARE_OUT(i, MIN(job->image_size - first, HISTOGRAM_PART_SIZE)) {
        if (x[i] != 0) {
            add_count(&counts[histogram_bin(x[i], job->factor)], 1);
        }
    }
    team_wait();
    SHARE_OUT(bin, HISTOGRAM_BINS) {
        if (counts[bin] > 0) {
            add_count(&job->counts[image * HISTOGRAM_BINS + bin], counts[bin]);
        }
    }
}

#endif
