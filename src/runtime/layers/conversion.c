/* Changes of layout, and between floats and bytes. */
#include "ops/op.h"
#include "runtime/layers/layers.h"

#include <math.h>

typedef struct conversion {
    const plan *work;
    const buffer *source;
    const buffer *target;
    image_sizes sizes;
    size_t tasks_per_image;
    pare_type type; /* Of a reordered value. */
    layout wanted;
    float scale;
    rounding rule;
} conversion;

/* The pixels of one task, and where its image starts. */
static span task_pixels(const conversion *job, size_t task, size_t *image_start) {
    *image_start = task / job->tasks_per_image * job->sizes.channels * job->sizes.pixels;
    return span_of(job->sizes.pixels, job->tasks_per_image, task % job->tasks_per_image);
}

static void flip_sign_bits(uint8_t *bytes, size_t rows, size_t stride, size_t columns) {
    for (size_t row = 0; row < rows; row++) {
        for (size_t column = 0; column < columns; column++) {
            bytes[row * stride + column] ^= 0x80;
        }
    }
}

static void reorder_task(void *state, size_t task, int worker) {
    (void)worker;
    const conversion *job = state;
    size_t start;
    span pixels = task_pixels(job, task, &start);
    size_t bytes = type_bytes(job->type);

    /* The block in each layout: where it starts, its rows, and their stride. */
    size_t offsets[] = {start + pixels.first, start + pixels.first * job->sizes.channels};
    size_t rows[] = {job->sizes.channels, pixels.end - pixels.first};
    size_t strides[] = {job->sizes.pixels, job->sizes.channels};
    layout to = job->wanted;
    layout from = to == LAYOUT_PLAIN ? LAYOUT_CHANNELS_LAST : LAYOUT_PLAIN;

    uint8_t *target = (uint8_t *)job->target->data + offsets[to] * bytes;
    element_kernels_for(job->work, job->type)
        ->transpose((char *)job->source->data + offsets[from] * bytes, strides[from], rows[from],
                    rows[to], target, strides[to]);
    if (job->type == PARE_INT8) {
        flip_sign_bits(target, rows[to], strides[to], rows[from]);
    }
}

static void quantize_task(void *state, size_t task, int worker) {
    (void)worker;
    const conversion *job = state;
    size_t start;
    span pixels = task_pixels(job, task, &start);
    start += pixels.first * job->sizes.channels;
    job->work->kernels->quantize((float *)job->source->data + start,
                                 (pixels.end - pixels.first) * job->sizes.channels, job->scale,
                                 &job->rule, (uint8_t *)job->target->data + start);
}

/* Quantizes planes and then interleaves the bytes, which is a quarter of the floats' traffic. */
static void quantize_planes_task(void *state, size_t task, int worker) {
    const conversion *job = state;
    const kernel_set *kernels = job->work->kernels;
    size_t start;
    span pixels = task_pixels(job, task, &start);
    size_t count = pixels.end - pixels.first;
    size_t channels = job->sizes.channels;
    uint8_t *planes = (uint8_t *)plan_scratch(job->work, worker);
    for (size_t channel = 0; channel < channels; channel++) {
        kernels->quantize((float *)job->source->data + start + channel * job->sizes.pixels +
                              pixels.first,
                          count, job->scale, &job->rule, planes + channel * count);
    }
    kernels->bytes.transpose(planes, count, channels, count,
                             (uint8_t *)job->target->data + start + pixels.first * channels,
                             channels);
}

static void dequantize_task(void *state, size_t task, int worker) {
    (void)worker;
    const conversion *job = state;
    size_t start;
    span pixels = task_pixels(job, task, &start);
    start += pixels.first * job->sizes.channels;
    job->work->kernels->dequantize((uint8_t *)job->source->data + start,
                                   (pixels.end - pixels.first) * job->sizes.channels, job->scale,
                                   job->rule.zero_point, (float *)job->target->data + start);
}

static void add_conversion(plan *work, conversion job, const graph_value *value, const char *method,
                           parallel_task *task) {
    job.work = work;
    job.sizes = image_sizes_of(&value->tensor.shape);
    size_t task_pixel_limit = MAX(ELEMENTS_PER_TASK / MAX(job.sizes.channels, 1), 16);
    job.tasks_per_image = (size_t)divide_up((int64_t)job.sizes.pixels, (int64_t)task_pixel_limit);
    plan_reserve_scratch(work, task_pixel_limit * job.sizes.channels);
    plan_add(work, (operation){.info = {.name = value->name, .method = method},
                               .task = task,
                               .task_count = job.sizes.images * job.tasks_per_image,
                               .state = arena_copy(&work->memory, &job, 1, sizeof job)});
}

void plan_reorder(plan *work, const graph_value *value, const buffer *source, const buffer *target,
                  layout wanted) {
    conversion job = {
        .source = source, .target = target, .type = value->tensor.type, .wanted = wanted};
    add_conversion(work, job, value, "reorder", reorder_task);
}

static bool conversion_match(layer_match *found) {
    const graph_node *node = found->last;
    found->chain = (chain){node, -INFINITY, INFINITY, {.value = node->outputs[0]}};
    if (node->op == &op_quantize_linear) {
        found->inputs[0].value = node->inputs[0];
        return operand_of_conversion(node, &found->chain.output);
    }
    return node->op == &op_dequantize_linear && operand_of_conversion(node, &found->inputs[0]);
}

static void conversion_plan(plan *work, const layer_match *found) {
    const operand *input = &found->inputs[0];
    const operand *output = &found->chain.output;
    bool from_planes = !input->is_quantized && plan_has(work, input->value, LAYOUT_PLAIN) &&
                       !plan_has(work, input->value, LAYOUT_CHANNELS_LAST) &&
                       input->value->tensor.data == NULL;
    conversion job = {.scale = input->is_quantized ? input->scale : output->scale};
    job.source = plan_read(work, input->value, from_planes ? LAYOUT_PLAIN : LAYOUT_CHANNELS_LAST);
    job.target = plan_write(work, output->value, LAYOUT_CHANNELS_LAST);
    if (input->is_quantized) {
        job.rule.zero_point = input->zero_point;
        add_conversion(work, job, output->value, "dequantize", dequantize_task);
    } else {
        job.rule = chain_rounding(&found->chain);
        add_conversion(work, job, output->value, "quantize",
                       from_planes ? quantize_planes_task : quantize_task);
    }
}

const layer_type conversion_layer = {conversion_match, conversion_plan};
