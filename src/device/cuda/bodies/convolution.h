/* Convolution and its gradients, plainly and slowly, for shapes that cuDNN does not take. */
#ifndef PARE_CUDA_BODIES_CONVOLUTION_H
#define PARE_CUDA_BODIES_CONVOLUTION_H

#include "device/cuda/bodies/windows.h"

/* Each body writes one of the three tensors, from the other two. */
typedef struct convolution_job {
    unsigned count;
    int image_count;
    int group_filters;
    window frame;
    image_size input_size;
    image_size filter_size;
    image_size output_size;
    any_array input;
    any_array filters;
    any_array output;
} convolution_job;

typedef convolution_job input_gradient_job;
typedef convolution_job filter_gradient_job;

BODY void convolution_body(const convolution_job *job, int team) {
    const image_size size = job->filter_size;
    EACH_ITEM(index, team, job->count) {
        const image_place at = place_of(job->output_size, index);
        const image_place source = {at.image, 0, 0, at.column / job->group_filters * size.depth};
        float sum = 0;
        for (int tap = 0; tap < size.height * size.width; tap++) {
            const int y = window_tap(&job->frame.y, at.y, tap / size.width);
            const int x = window_tap(&job->frame.x, at.x, tap % size.width);
            const bool is_inside = window_holds(&job->frame.y, y) && window_holds(&job->frame.x, x);
            for (int c = 0; c < size.depth && is_inside; c++) {
                sum += array_get(job->input, index_at(job->input_size, source, y, x) + c) *
                       array_get(job->filters,
                                 (at.column * size.height * size.width + tap) * size.depth + c);
            }
        }
        array_set(job->output, index, sum);
    }
}

BODY void input_gradient_body(const input_gradient_job *job, int team) {
    const image_size size = job->filter_size;
    const int tap_count = size.height * size.width;
    EACH_ITEM(index, team, job->count) {
        const image_place at = place_of(job->input_size, index);
        const image_place source = {at.image, 0, 0, at.column / size.depth * job->group_filters};
        float sum = 0;
        for (int tap = 0; tap < tap_count; tap++) {
            const int y = window_position_reading(&job->frame.y, at.y, tap / size.width);
            const int x = window_position_reading(&job->frame.x, at.x, tap % size.width);
            for (int m = 0; m < job->group_filters && y >= 0 && x >= 0; m++) {
                sum +=
                    array_get(job->output, index_at(job->output_size, source, y, x) + m) *
                    array_get(job->filters, ((source.column + m) * tap_count + tap) * size.depth +
                                                at.column % size.depth);
            }
        }
        array_set(job->input, index, sum);
    }
}

/* A team for each weight. */
BODY void filter_gradient_body(const filter_gradient_job *job, int team) {
    const image_place weight = place_of(job->filter_size, team);
    const image_size pixels = {job->output_size.height, job->output_size.width, 1};
    float sum = 0;
    SHARE_OUT(pixel, job->image_count * pixels.height * pixels.width) {
        image_place at = place_of(pixels, pixel);
        at.column = weight.image / job->group_filters * job->filter_size.depth + weight.column;
        const int y = window_tap(&job->frame.y, at.y, weight.y);
        const int x = window_tap(&job->frame.x, at.x, weight.x);
        if (window_holds(&job->frame.y, y) && window_holds(&job->frame.x, x)) {
            sum += array_get(job->input, index_at(job->input_size, at, y, x)) *
                   array_get(job->output, pixel * job->output_size.depth + weight.image);
        }
    }
    sum = team_sum(sum);
    if (FIRST_LANE == 0) {
        array_set(job->filters, team, sum);
    }
}

#endif
