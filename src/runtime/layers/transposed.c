/* A transposed convolution of stride s is an ordinary one with s x s times the filters, one set for
 * each phase of the output, whose results are then interleaved. Its filters are ordered
 * [group][phase][filter].
 *
 * Along one axis, input i and tap t add to output i * stride + t * dilation - pad. With that plus
 * the pad written as q * stride + phase, output q of a phase reads inputs q, q - 1 and so on. */
#include "runtime/layers/convolution.h"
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

window transposed_window(const window *frame) {
    return (window){ordinary_axis(&frame->y), ordinary_axis(&frame->x)};
}

/* The stored tap that a phase has at this tap of the ordinary convolution, or -1. */
static int stored_tap(const window_axis *axis, int phase, int tap) {
    const int place = (tap_count_of(axis) - 1 - tap) * axis->stride + phase;
    return place % axis->dilation == 0 && place / axis->dilation < axis->kernel
               ? place / axis->dilation
               : -1;
}

int64_t transposed_tap(const window *frame, size_t phase, size_t tap) {
    const int width = tap_count_of(&frame->x);
    const int y = stored_tap(&frame->y, (int)(phase / frame->x.stride), (int)(tap / width));
    const int x = stored_tap(&frame->x, (int)(phase % frame->x.stride), (int)(tap % width));
    return y < 0 || x < 0 ? -1 : (int64_t)y * frame->x.kernel + x;
}

void transposed_interleave(plan *work, const planned_layer *self) {
    const graph_node *node = self->match->inner.core;
    const graph_value *output = self->outputs[0].value;
    window frame = window_of(node);
    window ordinary = transposed_window(&frame);
    int64_t groups = node_int(node, "group", 1);
    int64_t filters = output->tensor.shape.dims[1] / groups;
    int64_t phase_count = (int64_t)frame.y.stride * frame.x.stride;
    int64_t pixel = groups * phase_count * filters;
    int64_t row = ordinary.x.output * pixel;
    region whole = port_region(&self->outputs[0]);
    const int64_t *steps = whole.steps.steps;
    copy_list list = {.work = work, .type = output->tensor.type};
    for (int64_t i = 0; i < phase_count; i++) {
        int64_t y = i / frame.x.stride;
        int64_t x = i % frame.x.stride;
        int64_t padded_y = y + frame.y.pad_begin;
        int64_t padded_x = x + frame.x.pad_begin;
        int64_t phase = padded_y % frame.y.stride * frame.x.stride + padded_x % frame.x.stride;
        region source = {self->temporary,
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
    copy_list_emit(&list, node->name);
}
