/* Along one axis, input i and tap t add to output i * stride + t * dilation - pad. With that plus
 * the pad written as q * stride + phase, output q of a phase reads inputs q, q - 1 and so on. */
#include "runtime/layers/transposed.h"

#include "ops/op.h"
#include "runtime/layers/copy.h"

static int tap_count_of(const window_axis *axis) {
    return (axis->kernel - 1) * axis->dilation / axis->stride + 1;
}

static int first_place_of(const window_axis *axis) {
    return MIN(axis->pad_begin / axis->stride, tap_count_of(axis) - 1);
}

static window_axis ordinary_axis(const window_axis *axis) {
    window_axis result = window_axis_of_rows(axis->output);
    result.kernel = tap_count_of(axis);
    result.pad_begin = result.kernel - 1 - first_place_of(axis);
    result.output = (axis->input - 1 + axis->pad_begin) / axis->stride - first_place_of(axis) + 1;
    return result;
}

window transposed_window(const graph_node *node) {
    window frame = window_of(node);
    return (window){ordinary_axis(&frame.y), ordinary_axis(&frame.x)};
}

size_t transposed_phase_count(const graph_node *node) {
    window frame = window_of(node);
    return (size_t)frame.y.stride * frame.x.stride;
}

void transposed_gather(const graph_node *node, const tensor *stored, const tensor *filters) {
    window frame = window_of(node);
    window ordinary = transposed_window(node);
    const int64_t *dims = stored->shape.dims;
    int64_t channels = dims[0] / node_int(node, "group", 1);
    for (int64_t i = 0; i < shape_count(&stored->shape); i++) {
        int64_t x = i % dims[3] * frame.x.dilation;
        int64_t y = i / dims[3] % dims[2] * frame.y.dilation;
        int64_t kernel = i / (dims[2] * dims[3]);
        int64_t channel = kernel / dims[1];
        int64_t phase =
            (channel / channels * frame.y.stride + y % frame.y.stride) * frame.x.stride +
            x % frame.x.stride;
        int64_t target = (phase * dims[1] + kernel % dims[1]) * channels + channel % channels;
        target = (target + 1) * ordinary.y.kernel - 1 - y / frame.y.stride;
        target = (target + 1) * ordinary.x.kernel - 1 - x / frame.x.stride;
        tensor_copy_element(filters, target, stored, i);
    }
}

void transposed_interleave(plan *work, const graph_node *node, const buffer *phases,
                           const graph_value *output) {
    window frame = window_of(node);
    window ordinary = transposed_window(node);
    int64_t groups = node_int(node, "group", 1);
    int64_t filters = output->tensor.shape.dims[1] / groups;
    int64_t phase_count = (int64_t)transposed_phase_count(node);
    int64_t pixel = groups * phase_count * filters;
    int64_t row = ordinary.x.output * pixel;
    region whole = region_to_write(work, output, LAYOUT_CHANNELS_LAST);
    const int64_t *steps = whole.steps.steps;
    copy_list list = {.work = work, .type = output->tensor.type};
    for (int64_t i = 0; i < phase_count; i++) {
        int64_t y = i / frame.x.stride;
        int64_t x = i % frame.x.stride;
        int64_t padded_y = y + frame.y.pad_begin;
        int64_t padded_x = x + frame.x.pad_begin;
        int64_t phase = padded_y % frame.y.stride * frame.x.stride + padded_x % frame.x.stride;
        region source = {phases,
                         (padded_y / frame.y.stride - first_place_of(&frame.y)) * row +
                             (padded_x / frame.x.stride - first_place_of(&frame.x)) * pixel +
                             phase * filters,
                         {{ordinary.y.output * row, row, pixel, phase_count * filters, 1}}};
        region target = {
            whole.memory,
            y * steps[2] + x * steps[3],
            {{steps[0], frame.y.stride * steps[2], frame.x.stride * steps[3], filters, 1}}};
        copy_list_add(&list,
                      &SHAPE(output->tensor.shape.dims[0],
                             divide_up(MAX(frame.y.input - y, 0), frame.y.stride),
                             divide_up(MAX(frame.x.input - x, 0), frame.x.stride), groups, filters),
                      source, target);
    }
    copy_list_plan(&list, node->name);
}
