/* Changes between an image's planes and its pixels. */
#include "runtime/layers/layers.h"

/* Pixels that are turned at a time, so that both sides stay in the first-level cache. */
#define BLOCK_PIXELS 512

typedef struct reorder_job {
    const plan *work;
    const buffer *planes;
    const element_kernels *kernels;
    size_t channels;
    size_t width;
    size_t pixels;
    size_t element_bytes; /* In the planes. */
    bool quantizes;
    float scale;
    rounding rule;
} reorder_job;

static char *first_plane(const reorder_job *job, const strip *rows) {
    size_t first = rows->image * job->channels * job->pixels + rows->first * job->width;
    return (char *)job->planes->data + first * job->element_bytes;
}

/* Quantizing comes first, as bytes are a quarter of the work to interleave. */
static void interleave_rows(const void *state, const strip *rows, int worker) {
    const reorder_job *job = state;
    size_t count = (rows->end - rows->first) * job->width;
    size_t pixel_bytes = job->channels * (job->quantizes ? 1 : job->element_bytes);
    for (size_t pixel = 0; pixel < count; pixel += BLOCK_PIXELS) {
        const char *planes = first_plane(job, rows) + pixel * job->element_bytes;
        block_size size = {job->channels, MIN(count - pixel, BLOCK_PIXELS), job->pixels};
        if (job->quantizes) {
            char *bytes = plan_scratch(job->work, worker);
            for (size_t channel = 0; channel < job->channels; channel++) {
                job->work->kernels->quantize((const float *)planes + channel * job->pixels,
                                             size.columns, job->scale, &job->rule,
                                             (uint8_t *)bytes + channel * BLOCK_PIXELS);
            }
            planes = bytes;
            size.stride = BLOCK_PIXELS;
        }
        job->kernels->transpose(planes, size, rows->output + pixel * pixel_bytes, job->channels);
    }
}

/* Its input is whole and its output is planes, so it ignores where the strip's output is. */
static void separate_rows(const void *state, const strip *rows, int worker) {
    (void)worker;
    const reorder_job *job = state;
    size_t count = (rows->end - rows->first) * job->width;
    const char *pixels = image_row(&rows->input, rows->first);
    for (size_t pixel = 0; pixel < count; pixel += BLOCK_PIXELS) {
        job->kernels->transpose(
            pixels + pixel * job->channels * job->element_bytes,
            (block_size){MIN(count - pixel, BLOCK_PIXELS), job->channels, job->channels},
            first_plane(job, rows) + pixel * job->element_bytes, job->pixels);
    }
}

static void add_reorder(plan *work, reorder_job job, const graph_value *value, row_rule rows) {
    const int64_t *dims = value->tensor.shape.dims;
    job.work = work;
    job.kernels = element_kernels_for(work, value->tensor.type);
    job.channels = (size_t)dims[1];
    job.width = rows.width = (size_t)dims[3];
    job.pixels = (size_t)(dims[2] * dims[3]);
    rows.images = (size_t)dims[0];
    rows.y = window_axis_of_rows(dims[2]);
    rows.input_row_bytes = job.channels * job.width * job.element_bytes;
    rows.output_row_bytes = job.channels * job.width * type_bytes(value->tensor.type);
    rows.needs_whole_input = true;
    plan_add_rows(
        work,
        (operation_info){.name = value->name, .method = job.quantizes ? "quantize" : "reorder"},
        rows, &job, sizeof job);
}

void plan_reorder(plan *work, const graph_value *value, const buffer *source, const buffer *target,
                  layout wanted) {
    bool separates = wanted == LAYOUT_PLAIN;
    reorder_job job = {.planes = separates ? target : source,
                       .element_bytes = type_bytes(value->tensor.type)};
    add_reorder(work, job, value,
                (row_rule){.run = separates ? separate_rows : interleave_rows,
                           .input = source,
                           .output = target,
                           .needs_whole_output = separates});
}

void quantize_planes_emit(plan *work, const planned_layer *self) {
    const chain *fused = &self->match->chain;
    reorder_job job = {.planes = self->inputs[0].memory,
                       .element_bytes = sizeof(float),
                       .quantizes = true,
                       .scale = fused->output.scale,
                       .rule = chain_rounding(fused)};
    plan_reserve_scratch(work, (size_t)fused->output.value->tensor.shape.dims[1] * BLOCK_PIXELS);
    add_reorder(
        work, job, fused->output.value,
        (row_rule){.run = interleave_rows, .input = job.planes, .output = self->outputs[0].memory});
}
