/* The mean of whole images. */
#include "fuse/patterns.h"
#include "kernels/panels.h"
#include "ops/op.h"
#include "runtime/layers/layers.h"

/* Below this many pixels, a sum of bytes fits an int32. */
#define PIXEL_LIMIT (1 << 23)

typedef struct average_job {
    const plan *work;
    const buffer *input;
    const buffer *output;
    pare_type input_type;
    size_t pixels;
    panel_set panels;
    size_t block_count; /* Tasks for each image. */
    epilogue rule;
} average_job;

static void average_task(void *state, size_t task, int worker) {
    const average_job *job = state;
    size_t channels = job->panels.filters;
    size_t stride = job->input->pixel_bytes / type_bytes(job->input_type);
    size_t image = task / job->block_count;
    span indices = span_of(job->panels.count, job->block_count, task % job->block_count);
    void *sums = plan_scratch(job->work, worker);
    for (size_t index = indices.first; index < indices.end; index++) {
        panel columns = panel_of(&job->panels, index);
        size_t first = image * job->pixels * stride + columns.first_filter;
        element_kernels_for(job->work, job->input_type)
            ->sum_pixels((char *)job->input->data + first * type_bytes(job->input_type),
                         (block_size){job->pixels, columns.filter_count, stride},
                         1 / (float)job->pixels, sums);
        first = image * channels + columns.first_filter;
        destination to = {.rule = &job->rule,
                          .first_channel = columns.first_filter,
                          .channel_count = columns.filter_count,
                          .output = (char *)job->output->data +
                                    first * (job->rule.writes_bytes ? 1 : sizeof(float))};
        job->work->kernels->finish(&to, sums, NULL, 1);
    }
}

static size_t pixel_count(const graph_node *node) {
    return (size_t)(shape_count(&node->inputs[0]->tensor.shape) /
                    shape_count(&op_output(node)->shape));
}

static bool average_match(graph_match *found) {
    return match_image_mean(found) && pixel_count(found->chain.core) > 0 &&
           pixel_count(found->chain.core) < PIXEL_LIMIT;
}

static void average_assign(schedule *order, planned_layer *self) {
    (void)order;
    const bool has_channels_last = image_mean_channel_axis(self->match->chain.core) == 3;
    assign_layout(self, has_channels_last ? LAYOUT_PLAIN : LAYOUT_CHANNELS_LAST);
    self->inputs[0].takes_slice = !has_channels_last;
}

static void average_emit(plan *work, const planned_layer *self) {
    const graph_match *found = self->match;
    const graph_node *core = found->chain.core;
    const operand *input = &found->inputs[0];
    const operand *output = &found->chain.output;
    const shape *dims = &input->value->tensor.shape;
    const size_t channels = (size_t)dims->dims[image_mean_channel_axis(core)];
    average_job job = {.work = work,
                       .input = self->inputs[0].memory,
                       .output = self->outputs[0].memory,
                       .input_type = input->value->tensor.type,
                       .pixels = pixel_count(core),
                       .panels =
                           panel_set_of(&work->kernels->products[PRODUCT_FLOAT], channels, 0, 0)};
    size_t padded = job.panels.vector_count * job.panels.lanes;
    int32_t *biases = arena_allocate(&work->memory, padded, sizeof *biases);
    float *multipliers = arena_allocate(&work->memory, padded, sizeof *multipliers);
    if (biases == NULL || multipliers == NULL) {
        return;
    }
    float divisor = operand_format(output).factor * (float)job.pixels;
    for (size_t i = 0; i < padded && input->is_quantized; i++) {
        biases[i] = -input->zero_point * (int32_t)job.pixels;
        multipliers[i] = input->scale / divisor;
    }
    job.rule = (epilogue){.biases = biases,
                          .multipliers = input->is_quantized ? multipliers : NULL,
                          .writes_bytes = output->is_quantized,
                          .output = chain_rounding(&found->chain)};
    job.block_count = plan_task_count(work, job.pixels * padded, job.panels.count);
    plan_reserve_scratch(work, job.panels.widest * WORD_BYTES);
    const operation_info info = {
        .name = core->name, .method = "average", .is_integer = input->is_quantized};
    plan_add_tasks(work, info, average_task, (size_t)dims->dims[0] * job.block_count, &job,
                   sizeof job);
}

const layer_type global_average_layer = {"global_average", average_match, average_assign,
                                         average_emit};
