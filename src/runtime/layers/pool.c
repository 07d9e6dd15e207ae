/* Max pooling, and the mean of whole images. */
#include "ops/op.h"
#include "ops/window.h"
#include "runtime/layers/layers.h"

/* Below this many pixels, a sum of bytes fits an int32. */
#define AVERAGED_PIXEL_LIMIT (1 << 23)

typedef struct max_pool_job {
    const plan *work;
    maximum_fn *maximum;
    const buffer *input;
    const buffer *output;
    window frame;
    size_t channels;
    size_t pixel_bytes;
} max_pool_job;

/* One task is one output row. */
static void max_pool_task(void *state, size_t task, int worker) {
    const max_pool_job *job = state;
    const window *frame = &job->frame;
    int y = (int)(task % frame->y.output);
    size_t image_bytes = job->pixel_bytes * frame->y.input * frame->x.input;
    const char *image = (char *)job->input->data + task / frame->y.output * image_bytes;
    char *output = (char *)job->output->data + task * frame->x.output * job->pixel_bytes;
    const void **taps = (const void **)plan_scratch(job->work, worker);

    size_t count = 0;
    bool was_whole = false;
    for (int x = 0; x < frame->x.output; x++, output += job->pixel_bytes) {
        bool is_whole = window_tap(&frame->x, x, 0) >= 0 &&
                        window_tap(&frame->x, x, frame->x.kernel - 1) < frame->x.input;
        if (is_whole && was_whole) {
            for (size_t tap = 0; tap < count; tap++) {
                taps[tap] = (const char *)taps[tap] + frame->x.stride * job->pixel_bytes;
            }
        } else {
            count = 0;
            for (int tap = 0; tap < frame->y.kernel * frame->x.kernel; tap++) {
                int64_t pixel =
                    window_pixel(frame, y, x, tap / frame->x.kernel, tap % frame->x.kernel);
                if (pixel >= 0) {
                    taps[count++] = image + pixel * job->pixel_bytes;
                }
            }
        }
        was_whole = is_whole;
        job->maximum(taps, count, job->channels, output);
    }
}

static bool always_touches_input(const window_axis *axis) {
    int reach = (axis->kernel - 1) * axis->dilation + 1;
    return axis->pad_begin < reach && window_tap(axis, axis->output - 1, 0) < axis->input &&
           axis->dilation <= axis->input;
}

static bool max_pool_match(layer_match *found) {
    if (found->last->op != &op_max_pool) {
        return false;
    }
    found->inputs[0].value = found->last->inputs[0];
    window frame = window_of(found->last);
    return always_touches_input(&frame.y) && always_touches_input(&frame.x);
}

static void max_pool_plan(plan *work, const layer_match *found) {
    const tensor *output = op_output(found->last);
    max_pool_job job = {.work = work,
                        .maximum = element_kernels_for(work, output->type)->maximum,
                        .frame = window_of(found->last),
                        .channels = (size_t)output->shape.dims[1]};
    job.pixel_bytes = job.channels * type_bytes(output->type);
    job.input = plan_read(work, found->inputs[0].value, LAYOUT_CHANNELS_LAST);
    job.output = plan_write(work, found->last->outputs[0], LAYOUT_CHANNELS_LAST);
    plan_reserve_scratch(work, sizeof(void *) * job.frame.y.kernel * job.frame.x.kernel);
    plan_add(work, (operation){.info = {.name = found->last->name,
                                        .method = "max_pool",
                                        .is_integer = output->type != PARE_FLOAT32},
                               .task = max_pool_task,
                               .task_count = (size_t)output->shape.dims[0] * job.frame.y.output,
                               .state = arena_copy(&work->memory, &job, 1, sizeof job)});
}

const layer_type max_pool_layer = {max_pool_match, max_pool_plan};

typedef struct average_job {
    const plan *work;
    const buffer *input;
    const buffer *output;
    pare_type input_type;
    image_sizes sizes;
    epilogue rule;
} average_job;

/* One task is one image. */
static void average_task(void *state, size_t task, int worker) {
    const average_job *job = state;
    size_t channels = job->sizes.channels;
    size_t image_bytes = channels * job->sizes.pixels * type_bytes(job->input_type);
    void *sums = plan_scratch(job->work, worker);
    element_kernels_for(job->work, job->input_type)
        ->sum_pixels((char *)job->input->data + task * image_bytes, job->sizes.pixels, channels,
                     1 / (float)job->sizes.pixels, sums);
    uint32_t pixel = (uint32_t)task;
    job->work->kernels->finish(&job->rule, &(finish_block){.sums = sums,
                                                           .pixels = &pixel,
                                                           .row_count = 1,
                                                           .channel_count = channels,
                                                           .pixel_stride = channels,
                                                           .output = job->output->data});
}

static bool average_match(layer_match *found) {
    const graph_node *core = found->chain.core;
    if (core->op != &op_global_average_pool) {
        return false;
    }
    const shape *dims = &core->inputs[0]->tensor.shape;
    found->inputs[0] = operand_behind(core->inputs[0]);
    return dims->rank == 4 && shape_product(dims, 2, 4) < AVERAGED_PIXEL_LIMIT &&
           (found->inputs[0].is_quantized || !found->chain.output.is_quantized);
}

static void average_plan(plan *work, const layer_match *found) {
    const operand *input = &found->inputs[0];
    const operand *output = &found->chain.output;
    average_job job = {.work = work,
                       .input_type = input->value->tensor.type,
                       .sizes = image_sizes_of(&input->value->tensor.shape)};
    size_t padded = job.sizes.channels + work->kernels->lanes;
    int32_t *biases = arena_allocate(&work->memory, padded, sizeof *biases);
    float *multipliers = arena_allocate(&work->memory, padded, sizeof *multipliers);
    if (biases == NULL || multipliers == NULL) {
        return;
    }
    float divisor = (output->is_quantized ? output->scale : 1) * (float)job.sizes.pixels;
    for (size_t i = 0; i < padded && input->is_quantized; i++) {
        biases[i] = -input->zero_point * (int32_t)job.sizes.pixels;
        multipliers[i] = input->scale / divisor;
    }
    job.rule = (epilogue){.biases = biases,
                          .multipliers = input->is_quantized ? multipliers : NULL,
                          .writes_bytes = output->is_quantized,
                          .output = chain_rounding(&found->chain)};
    job.input = plan_read(work, input->value, LAYOUT_CHANNELS_LAST);
    job.output = plan_write(work, output->value, LAYOUT_CHANNELS_LAST);
    plan_reserve_scratch(work, padded * WORD_BYTES);
    plan_add(work, (operation){.info = {.name = found->chain.core->name,
                                        .method = "average",
                                        .is_integer = input->is_quantized},
                               .task = average_task,
                               .task_count = job.sizes.images,
                               .state = arena_copy(&work->memory, &job, 1, sizeof job)});
}

const layer_type global_average_layer = {average_match, average_plan};
