/* GridSample of images. With channels last, each point's taps serve all its channels at once. */
#include "ops/grid_sample.h"
#include "ops/op.h"
#include "runtime/layers/layers.h"

#include <math.h>

/* Points whose taps are listed at a time. */
#define POINT_BATCH 64
#define IMAGE_TAP_LIMIT 16

enum {
    SAMPLE_IMAGES,
    SAMPLE_GRID
};

typedef struct sample_job {
    const kernel_set *kernels;
    grid_sampler sampler;
    shape dims; /* Of the images. */
    const buffer *images;
    const buffer *grid;
    const buffer *output;

    /* So many images lie side by side within each pixel, as attention's heads do. */
    size_t head_count;
    size_t point_count; /* For each image. */
    size_t task_count;
} sample_job;

/* Returns how many taps the point has. Most are linear, and lie between four pixels. */
static uint32_t list_taps(const sample_job *job, const float *point, size_t pixel_bytes,
                          pool_tap *taps) {
    const int64_t height = job->dims.dims[2];
    const int64_t width = job->dims.dims[3];
    const float x = grid_place(&job->sampler, point[0], width);
    const float y = grid_place(&job->sampler, point[1], height);
    const int64_t left = (int64_t)x;
    const int64_t top = (int64_t)y;
    if (job->sampler.method == GRID_LINEAR && x >= 0 && y >= 0 && left + 1 < width &&
        top + 1 < height) {
        const float across[] = {1 - (x - (float)left), x - (float)left};
        const float down[] = {1 - (y - (float)top), y - (float)top};
        for (int i = 0; i < 4; i++) {
            taps[i] = (pool_tap){(size_t)((top + i / 2) * width + left + i % 2) * pixel_bytes,
                                 down[i / 2] * across[i % 2]};
        }
        return 4;
    }
    grid_taps all;
    grid_taps_of(&job->sampler, &job->dims, point, &all);
    for (int i = 0; i < all.count; i++) {
        taps[i] = (pool_tap){(size_t)all.offsets[i] * pixel_bytes, all.weights[i]};
    }
    return (uint32_t)all.count;
}

/* At most POINT_BATCH points of one image, counted over all images. */
static void sample_points(const sample_job *job, span points) {
    const size_t channels = (size_t)job->dims.dims[1];
    const size_t pixel_bytes = job->head_count * channels * sizeof(float);
    pool_tap taps[POINT_BATCH * IMAGE_TAP_LIMIT];
    uint32_t starts[POINT_BATCH + 1] = {0};
    uint32_t count = 0;
    for (size_t i = points.first; i < points.end; i++) {
        count += list_taps(job, (float *)job->grid->data + 2 * i, pixel_bytes, taps + count);
        starts[i - points.first + 1] = count;
    }
    const size_t index = points.first / job->point_count;
    const char *image = (char *)job->images->data +
                        index / job->head_count * shape_product(&job->dims, 2, 4) * pixel_bytes +
                        index % job->head_count * channels * sizeof(float);
    job->kernels->blend_taps(
        &(pool_row){.rows = &image,
                    .row_count = 1,
                    .taps = taps,
                    .tap_starts = starts,
                    .width = points.end - points.first,
                    .channel_count = channels,
                    .output = (char *)job->output->data + points.first * channels * sizeof(float),
                    .output_pixel_bytes = channels * sizeof(float),
                    .factor = 1,
                    .rule = {-INFINITY, INFINITY, 0}});
}

static void sample_task(void *state, size_t task, int worker) {
    (void)worker;
    const sample_job *job = state;
    const span all = span_of((size_t)job->dims.dims[0] * job->point_count, job->task_count, task);
    for (span points = {.end = all.first}; points.end < all.end;) {
        points.first = points.end;
        points.end += MIN(job->point_count - points.first % job->point_count, POINT_BATCH);
        points.end = MIN(points.end, all.end);
        sample_points(job, points);
    }
}

/* Deformable attention makes its images from tokens [batch, pixels, heads, channels], by moving the
 * pixels last and reshaping. Those tokens are channels-last images already. NULL for other inputs.
 */
static const graph_value *tokens_behind(const graph_value *images) {
    const shape *dims = &images->tensor.shape;
    const graph_node *turn = images->producer;
    while (turn != NULL && turn->op->is_view) {
        turn = turn->inputs[0]->producer;
    }
    if (turn == NULL || turn->op != &op_transpose) {
        return NULL;
    }
    const shape *tokens = &op_input(turn, 0)->shape;
    bool fits = tokens->rank >= 3 && tokens->dims[1] == shape_product(dims, 2, 4) &&
                shape_product(tokens, 2, tokens->rank) % dims->dims[1] == 0 &&
                transpose_source_axis(turn, 0) == 0;
    for (int axis = 1; fits && axis < tokens->rank - 1; axis++) {
        fits = transpose_source_axis(turn, axis) == axis + 1;
    }
    return fits ? turn->inputs[0] : NULL;
}

static bool sample_match(graph_match *found) {
    const graph_node *node = found->last;
    if (node->op != &op_grid_sample || op_output(node)->shape.rank != 4) {
        return false;
    }
    const graph_value *tokens = tokens_behind(node->inputs[SAMPLE_IMAGES]);
    found->inputs[SAMPLE_IMAGES].value = tokens != NULL ? tokens : node->inputs[SAMPLE_IMAGES];
    found->inputs[SAMPLE_GRID].value = node->inputs[SAMPLE_GRID];
    return true;
}

static bool reads_tokens(const planned_layer *self) {
    return self->inputs[SAMPLE_IMAGES].value != self->match->last->inputs[SAMPLE_IMAGES];
}

static void sample_assign(schedule *order, planned_layer *self) {
    (void)order;
    self->inputs[SAMPLE_IMAGES].layout = reads_tokens(self) ? LAYOUT_PLAIN : LAYOUT_CHANNELS_LAST;
    self->outputs[0].layout = LAYOUT_CHANNELS_LAST;
}

static void sample_emit(plan *work, const planned_layer *self) {
    const graph_node *node = self->match->last;
    const shape *output = &op_output(node)->shape;
    const shape *source = &self->inputs[SAMPLE_IMAGES].value->tensor.shape;
    sample_job job = {.kernels = work->kernels,
                      .dims = op_input(node, SAMPLE_IMAGES)->shape,
                      .images = self->inputs[SAMPLE_IMAGES].memory,
                      .grid = self->inputs[SAMPLE_GRID].memory,
                      .output = self->outputs[0].memory,
                      .head_count = (size_t)(output->dims[0] / source->dims[0]),
                      .point_count = (size_t)shape_product(output, 2, 4)};
    grid_sampler_read(node, &job.sampler, NULL);
    job.task_count = plan_task_count(work, 4 * (size_t)shape_count(output), job.point_count);
    const operation_info info = {.name = node->name, .method = "grid_sample"};
    plan_add_tasks(work, info, sample_task, job.task_count, &job, sizeof job);
}

const layer_type sample_layer = {"sample", sample_match, sample_assign, sample_emit};
