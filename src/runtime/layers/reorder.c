/* Changes between an image's planes and its pixels. The pixels may be a slice. */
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
    size_t pixel_bytes;   /* From one pixel to the next, */
    size_t pixel_step;    /* and the same in elements. */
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
        job->kernels->transpose(planes, size, rows->output + pixel * job->pixel_bytes,
                                job->pixel_step);
    }
}

/* Its output is planes, so it ignores where the strip's output is. */
static void separate_rows(const void *state, const strip *rows, int worker) {
    (void)worker;
    const reorder_job *job = state;
    const int ring_rows = rows->input.ring_rows;
    for (strip part = *rows; part.first < rows->end; part.first = part.end) {
        part.end = MIN(rows->end, part.first + ring_rows - part.first % ring_rows);
        const block_size size = {(part.end - part.first) * job->width, job->channels,
                                 job->pixel_step};
        job->kernels->transpose(image_row(&rows->input, part.first), size, first_plane(job, &part),
                                job->pixels);
    }
}

static void add_reorder(plan *work, reorder_job job, const graph_value *value, row_rule rows) {
    if (rows.input == NULL || rows.output == NULL) {
        return;
    }
    const bool separates = rows.run == separate_rows;
    const int64_t *dims = value->tensor.shape.dims;
    job.work = work;
    job.planes = separates ? rows.output : rows.input;
    job.kernels = element_kernels_for(work, value->tensor.type);
    job.channels = (size_t)dims[1];
    job.width = rows.width = (size_t)dims[3];
    job.pixels = (size_t)(dims[2] * dims[3]);
    job.element_bytes = job.quantizes ? sizeof(float) : type_bytes(value->tensor.type);

    /* Where both layouts are the same, a buffer's own pixels are those of the plain one. */
    const buffer *interleaved = separates ? rows.input : rows.output;
    job.pixel_step = buffer_is_slice(interleaved)
                         ? interleaved->pixel_bytes / type_bytes(value->tensor.type)
                         : job.channels;
    job.pixel_bytes = job.pixel_step * type_bytes(value->tensor.type);

    const size_t plane_row_bytes = job.width * job.channels * job.element_bytes;
    rows.images = (size_t)dims[0];
    rows.y = window_axis_of_rows(dims[2]);
    rows.input_row_bytes = separates ? job.width * job.pixel_bytes : plane_row_bytes;
    rows.output_row_bytes = separates ? plane_row_bytes : job.width * job.pixel_bytes;
    rows.needs_whole_input = !separates;
    rows.needs_whole_output = separates;
    plan_add_rows(
        work,
        (operation_info){.name = value->name, .method = job.quantizes ? "quantize" : "reorder"},
        rows, &job, sizeof job);
}

void plan_reorder(plan *work, const graph_value *value, const buffer *source, const buffer *target,
                  layout wanted) {
    add_reorder(work, (reorder_job){0}, value,
                (row_rule){.run = wanted == LAYOUT_PLAIN ? separate_rows : interleave_rows,
                           .input = source,
                           .output = target});
}

void quantize_planes_emit(plan *work, const planned_layer *self) {
    const chain *fused = &self->match->chain;
    const reorder_job job = {
        .quantizes = true, .scale = fused->output.scale, .rule = chain_rounding(fused)};
    plan_reserve_scratch(work, (size_t)fused->output.value->tensor.shape.dims[1] * BLOCK_PIXELS);
    add_reorder(work, job, fused->output.value,
                (row_rule){.run = interleave_rows,
                           .input = self->inputs[0].memory,
                           .output = self->outputs[0].memory});
}
