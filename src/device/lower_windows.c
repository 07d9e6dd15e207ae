/* Kernel calls for nodes that slide a window over images: convolution, pooling and resizing. */
#include "device/lower.h"

#include "ops/resize.h"

#define IMAGE_AXES (1U << 2 | 1U << 3)

/* As a convolution reads them, and writes their gradient. */
static device_format filter_format(const listing *self, const graph_node *node) {
    const bool is_bare = self->store->backend->has_bare_convolutions;
    return (device_format){DEVICE_LAYOUT_FILTERS,
                           is_bare ? self->store->activation_type : PARE_FLOAT32,
                           (int)conv_groups(node)};
}

/* Adds the node's bias, if it has one, in a call of its own. */
static void add_bias_apart(listing *self, const graph_node *node, device_tensor output) {
    normalize_params norm = {.x = output, .y = output, .low = -INFINITY, .high = INFINITY};
    norm.bias = read_plain(self, node_input(node, 2));
    if (norm.bias.region != NULL) {
        APPEND_CALL(self, KERNEL_NORMALIZE, norm);
    }
}

bool lower_conv(listing *self, const graph_node *node, kernel_kind kind) {
    const graph_value *result = node->outputs[0];
    device_format filters = filter_format(self, node);
    conv_params conv = {.window = window_of(node)};
    if (kind == KERNEL_CONV) {
        const bool is_bare = self->store->backend->has_bare_convolutions;
        conv.input = read_image(self, node->inputs[0]);
        conv.filters = listing_read(self, node->inputs[1], filters);
        conv.output = write_image(self, result);
        conv.bias = read_plain(self, is_bare ? NULL : node_input(node, 2));
        APPEND_CALL(self, kind, conv);
        if (is_bare) {
            add_bias_apart(self, node, conv.output);
        }
    } else if (kind == KERNEL_CONV_INPUT_GRADIENT) {
        conv.filters = listing_read(self, node->inputs[1], filters);
        conv.output = read_image(self, node->inputs[2]);
        conv.input = write_image(self, result);
        APPEND_CALL(self, kind, conv);
    } else {
        conv.input = read_image(self, node->inputs[0]);
        conv.output = read_image(self, node->inputs[2]);
        conv.filters = listing_temporary(self, result->tensor.shape, filters);
        APPEND_CALL(self, kind, conv);
        filters.type = PARE_FLOAT32;
        self->places[result->index].home =
            listing_convert(self, conv.filters, conv.filters.shape, filters);
    }
    return true;
}

/* It is the input gradient of the convolution that it transposes. */
bool lower_conv_transpose(listing *self, const graph_node *node, kernel_kind kind) {
    conv_params conv = {.window = window_of(node)};
    if (!window_fits_convolution(&conv.window)) {
        return false;
    }
    conv.filters = listing_read(self, node->inputs[1], filter_format(self, node));
    conv.output = read_image(self, node->inputs[0]);
    conv.input = write_image(self, node->outputs[0]);
    APPEND_CALL(self, kind, conv);
    add_bias_apart(self, node, conv.input);
    return true;
}

static bool is_pool_gradient(kernel_kind kind) {
    return kind == KERNEL_MAX_POOL_GRADIENT || kind == KERNEL_AVERAGE_POOL_GRADIENT;
}

/* Completes a pooling, which reads `source` and writes `result`, and appends it. */
static void append_pool(listing *self, kernel_kind kind, pool_params pool, device_tensor source,
                        device_tensor result) {
    pool.is_gradient = is_pool_gradient(kind);
    pool.input = pool.is_gradient ? result : source;
    pool.output = pool.is_gradient ? source : result;
    APPEND_CALL(self, kind, pool);
}

bool lower_pool(listing *self, const graph_node *node, kernel_kind kind) {
    pool_params pool = {.window = pool_gradient_window(node),
                        .counts_padding = node_int(node, "count_include_pad", 0) != 0};
    const bool is_max = kind == KERNEL_MAX_POOL || kind == KERNEL_MAX_POOL_GRADIENT;
    if (is_max && pool.window.y.kernel * pool.window.x.kernel > MAX_POOL_TAP_LIMIT) {
        return false;
    }
    const device_tensor source = read_image(self, node->inputs[is_pool_gradient(kind) ? 1 : 0]);
    const device_tensor result = write_image(self, node->outputs[0]);
    if (kind == KERNEL_MAX_POOL) {
        const device_format bytes = {DEVICE_LAYOUT_CHANNELS_LAST, PARE_UINT8, 0};
        pool.taps = listing_temporary(self, result.shape, bytes);
        self->places[node->outputs[0]->index].taps = pool.taps;
    } else if (kind == KERNEL_MAX_POOL_GRADIENT) {
        pool.taps = self->places[node->inputs[2]->index].taps;
    }
    append_pool(self, kind, pool, source, result);
    return true;
}

/* Windows that lie side by side, and cover the axis. */
static window_axis tiled_axis(int64_t input, int64_t output) {
    const int side = (int)(input / output);
    return (window_axis){.input = (int)input,
                         .output = (int)output,
                         .kernel = side,
                         .stride = output == 1 ? 1 : side,
                         .dilation = 1};
}

static window whole_image(const graph_value *x) {
    return (window){tiled_axis(x->tensor.shape.dims[2], 1), tiled_axis(x->tensor.shape.dims[3], 1)};
}

static shape one_pixel_of(const graph_value *x) {
    return SHAPE(x->tensor.shape.dims[0], x->tensor.shape.dims[1], 1, 1);
}

/* A mean over the image is an average pooling with one window. */
bool lower_mean(listing *self, const graph_node *node, kernel_kind kind) {
    const graph_value *x = node->inputs[0];
    const unsigned axes = node->op == &op_reduce_mean
                              ? reduce_axes(node)
                              : (unsigned)node_int(node, "axis_mask", IMAGE_AXES);
    if (!is_image(self, x) || axes != IMAGE_AXES) {
        return false;
    }
    const pool_params pool = {.window = whole_image(x)};
    if (is_pool_gradient(kind)) {
        device_tensor dy = listing_home(self, node->inputs[1], FORMAT_PLAIN);
        dy = listing_convert(self, dy, one_pixel_of(x), image_format(self));
        append_pool(self, kind, pool, dy, write_image(self, node->outputs[0]));
    } else {
        const device_tensor source = read_image(self, x);
        const device_tensor mean = listing_temporary(self, one_pixel_of(x), image_format(self));
        self->places[node->outputs[0]->index].home = mean;
        append_pool(self, kind, pool, source, mean);
    }
    return true;
}

/* The gradient of a gate, which has one number for each channel of each image. */
bool lower_pixel_sum(listing *self, const graph_node *node, kernel_kind kind) {
    const graph_value *dy = node->inputs[1];
    const shape pixel = one_pixel_of(dy);
    if (!is_image(self, dy) || !shape_equal(&op_output(node)->shape, &pixel)) {
        return false;
    }
    const device_tensor source = read_image(self, dy);
    append_pool(self, kind, (pool_params){.window = whole_image(dy), .is_sum = true}, source,
                write_image(self, node->outputs[0]));
    return true;
}

static bool resizes_images(const listing *self, const graph_node *node,
                           const resize_mapping *mapping) {
    return is_image(self, node->outputs[0]) && mapping->scales[0] == 1 && mapping->scales[1] == 1 &&
           !mapping->crops && shape_count(&mapping->input) > 0 && shape_count(&mapping->output) > 0;
}

/* The x of a Resize, or the dy of its gradient. */
static device_tensor read_resized(listing *self, const graph_node *node) {
    return read_image(self, node->inputs[node->op == &op_resize ? 0 : GRADIENT_INPUT]);
}

/* Repeating each pixel over a block is the gradient of summing blocks, and the other way round. */
bool lower_enlarge(listing *self, const graph_node *node, kernel_kind kind) {
    const resize_mapping mapping = resize_mapping_of(node);
    const int64_t *small = mapping.input.dims;
    const int64_t *large = mapping.output.dims;
    bool repeats = resizes_images(self, node, &mapping) && mapping.method == RESIZE_METHOD_NEAREST;
    for (int axis = 2; axis < 4 && repeats; axis++) {
        repeats = large[axis] % small[axis] == 0;
        for (int64_t i = 0; i < large[axis] && repeats; i++) {
            repeats = resize_span_of(&mapping, axis, i).first == i / (large[axis] / small[axis]);
        }
    }
    if (repeats) {
        const window blocks = {tiled_axis(large[2], small[2]), tiled_axis(large[3], small[3])};
        const device_tensor source = read_resized(self, node);
        append_pool(self, kind, (pool_params){.window = blocks, .is_sum = true}, source,
                    write_image(self, node->outputs[0]));
    }
    return repeats;
}

/* While the table has no data, this only widens it. */
static void enter_tap(tensor *table, int64_t *firsts, int64_t row, int64_t read, float weight) {
    firsts[row] = firsts[row] < 0 ? read : firsts[row];
    table->shape.dims[1] = MAX(table->shape.dims[1], 2 + read - firsts[row]);
    if (table->data != NULL) {
        float *entries = (float *)table->data + row * table->shape.dims[1];
        entries[0] = (float)firsts[row];
        entries[1 + read - firsts[row]] += weight;
    }
}

/* Enters each tap along an axis into a table for KERNEL_RESAMPLE, in ascending order. `firsts` has
 * room for each of its rows. */
static void enter_taps(const resize_mapping *mapping, int axis, bool is_forward, int64_t *firsts,
                       tensor *table) {
    memset(firsts, -1, (size_t)table->shape.dims[0] * sizeof *firsts);
    for (int64_t i = 0; i < mapping->output.dims[axis]; i++) {
        const resize_span taps = resize_span_of(mapping, axis, i);
        for (int64_t k = 0; k < taps.count; k++) {
            const float weight = (float)resize_weight(mapping, axis, &taps, k);
            const int64_t source = taps.first + k;
            if (weight != 0) {
                enter_tap(table, firsts, is_forward ? i : source, is_forward ? source : i, weight);
            }
        }
    }
}

static device_tensor tap_table(listing *self, const graph_node *node, const resize_mapping *mapping,
                               int axis) {
    const int64_t size = op_output(node)->shape.dims[axis];
    tensor table = {.type = PARE_FLOAT32, .shape = SHAPE(size, 1)};
    const char *name = arena_format(&self->memory, "%s.taps.%d.%s", node->outputs[0]->name, axis,
                                    shape_text(&op_output(node)->shape).text);
    int64_t *firsts = arena_allocate(&self->memory, (size_t)size, sizeof *firsts);
    if (name != NULL && firsts != NULL) {
        enter_taps(mapping, axis, node->op == &op_resize, firsts, &table);
        table.data = arena_allocate(&self->store->memory, tensor_bytes(&table), 1);
    }
    if (table.data == NULL) {
        self->memory.failed = true;
        return (device_tensor){0};
    }
    enter_taps(mapping, axis, node->op == &op_resize, firsts, &table);
    return listing_constant(self, name, &table, FORMAT_PLAIN);
}

bool lower_resample(listing *self, const graph_node *node, kernel_kind kind) {
    const resize_mapping mapping = resize_mapping_of(node);
    if (!resizes_images(self, node, &mapping)) {
        return false;
    }
    resample_params resample = {.row_taps = tap_table(self, node, &mapping, 2)};
    resample.column_taps = tap_table(self, node, &mapping, 3);
    resample.x = read_resized(self, node);
    resample.y = write_image(self, node->outputs[0]);
    APPEND_CALL(self, kind, resample);
    return true;
}
