/* ArgMax, TopK and NonMaxSuppression: they pick the best, and say where those are. */
#include "ops/op.h"

#include <math.h>

/* The elements along one axis, at fixed other indices. */
typedef struct lane {
    const tensor *values;
    int64_t first;
    int64_t step;
    int64_t length;
    double sign; /* -1 ranks the smallest first. */
} lane;

static lane lane_of(const tensor *values, int axis, int64_t index) {
    int64_t step = shape_product(&values->shape, axis + 1, values->shape.rank);
    int64_t length = values->shape.dims[axis];
    return (lane){values, index / step * step * length + index % step, step, length, 1};
}

/* NaN ranks last. */
static double lane_key(const lane *line, int64_t position) {
    return fmax(line->sign * tensor_get(line->values, line->first + position * line->step),
                -INFINITY);
}

/* The best position that ranks after `previous`, which is -1 at first; of equals, the earlier ranks
 * first. This needs no memory, at the price of a pass for each pick. */
static int64_t next_best(const lane *line, int64_t previous) {
    double limit = previous < 0 ? INFINITY : lane_key(line, previous);
    int64_t best = -1;
    double best_key = 0;
    for (int64_t i = 0; i < line->length; i++) {
        double key = lane_key(line, i);
        if ((key < limit || (key == limit && i > previous)) && (best < 0 || key > best_key)) {
            best = i;
            best_key = key;
        }
    }
    return best;
}

static pare_status argmax_infer(const graph_node *node, pare_error *error) {
    shape dims = node->inputs[0]->tensor.shape;
    int axis;
    TRY(op_resolve_axis(node_int(node, "axis", 0), dims.rank, &axis, error));
    if (dims.dims[axis] == 0) {
        return error_set(error, PARE_BAD_FILE, "its axis is empty");
    }
    dims.dims[axis] = 1;
    if (!node_int(node, "keepdims", 1)) {
        for (dims.rank--; axis < dims.rank; axis++) {
            dims.dims[axis] = dims.dims[axis + 1];
        }
    }
    return op_set_output(node, PARE_INT64, dims);
}

static bool argmax_forward(const graph_node *node) {
    const tensor *input = &node->inputs[0]->tensor;
    int axis = op_axis(node, 0, input->shape.rank);
    bool takes_last = node_int(node, "select_last_index", 0) != 0;
    for (int64_t i = 0; i < shape_count(&op_output(node)->shape); i++) {
        lane line = lane_of(input, axis, i);
        if (takes_last) {
            line.first += (line.length - 1) * line.step;
            line.step = -line.step;
        }
        int64_t best = next_best(&line, -1);
        tensor_set_integer(op_output(node), i, takes_last ? line.length - 1 - best : best);
    }
    return true;
}

const op_def op_argmax = {
    .name = "ArgMax",
    .input_count = {.min = 1, .max = 1},
    .infer = argmax_infer,
    .forward = argmax_forward,
};

static pare_status top_k_infer(const graph_node *node, pare_error *error) {
    shape dims = node->inputs[0]->tensor.shape;
    shape count;
    int axis;
    TRY(op_resolve_axis(node_int(node, "axis", -1), dims.rank, &axis, error));
    TRY(op_read_shape(&node->inputs[1]->tensor, &count, error));
    if (count.rank != 1 || count.dims[0] > dims.dims[axis] || node->output_count != 2) {
        return error_set(error, PARE_BAD_FILE,
                         "it needs two outputs, and a count that its axis has");
    }
    dims.dims[axis] = count.dims[0];
    node->outputs[1]->tensor = (tensor){.type = PARE_INT64, .shape = dims};
    return op_set_output(node, node->inputs[0]->tensor.type, dims);
}

static bool top_k_forward(const graph_node *node) {
    const tensor *input = &node->inputs[0]->tensor;
    const tensor *output = op_output(node);
    int axis = op_axis(node, -1, input->shape.rank);
    int64_t count = output->shape.dims[axis];
    for (int64_t i = 0; i * count < shape_count(&output->shape); i++) {
        lane from = lane_of(input, axis, i);
        lane to = lane_of(output, axis, i);
        from.sign = node_int(node, "largest", 1) ? 1 : -1;
        for (int64_t rank = 0, pick = -1; rank < count; rank++) {
            pick = next_best(&from, pick);
            tensor_copy_element(output, to.first + rank * to.step, input,
                                from.first + pick * from.step);
            tensor_set_integer(&node->outputs[1]->tensor, to.first + rank * to.step, pick);
        }
    }
    return true;
}

const op_def op_top_k = {
    .name = "TopK",
    .input_count = {.min = 2, .max = 2},
    .output_limit = 2,
    .shape_inputs = 1U << 1,
    .infer = top_k_infer,
    .forward = top_k_forward,
};

/* The inputs are boxes [images, boxes, 4], scores [images, classes, boxes], and optionally the most
 * boxes for a class, the overlap threshold and the score threshold. Each row of the output is an
 * image, a class and a box. */
static double optional_number(const graph_node *node, size_t index, double fallback) {
    const tensor *given = op_input(node, index);
    return given == NULL || shape_count(&given->shape) == 0 ? fallback : tensor_get(given, 0);
}

static int64_t class_box_limit(const graph_node *node) {
    double box_count = (double)node->inputs[0]->tensor.shape.dims[1];
    return (int64_t)fmin(fmax(optional_number(node, 2, 0), 0), box_count);
}

static pare_status suppression_infer(const graph_node *node, pare_error *error) {
    const tensor *boxes = &node->inputs[0]->tensor;
    const shape *scores = &node->inputs[1]->tensor.shape;
    if (boxes->type != PARE_FLOAT32 || scores->rank != 3 ||
        !shape_equal(&boxes->shape, &SHAPE(scores->dims[0], scores->dims[2], 4))) {
        return error_set(error, PARE_BAD_FILE, "its boxes and scores do not match");
    }
    if (op_input(node, 2) != NULL && op_input(node, 2)->data == NULL) {
        return error_set(error, PARE_UNSUPPORTED,
                         "the most boxes to keep must be known before the model runs");
    }
    return op_set_output(node, PARE_INT64,
                         SHAPE(shape_product(scores, 0, 2) * class_box_limit(node), 3));
}

static float overlap(const float *a, const float *b, bool is_centered) {
    float areas[2] = {1, 1};
    float shared = 1;
    for (int axis = 0; axis < 2; axis++) {
        float low = -INFINITY;
        float high = INFINITY;
        for (int i = 0; i < 2; i++) {
            const float *box = (i == 0 ? a : b) + axis;
            float from = is_centered ? box[0] - box[2] / 2 : fminf(box[0], box[2]);
            float to = is_centered ? box[0] + box[2] / 2 : fmaxf(box[0], box[2]);
            areas[i] *= to - from;
            low = fmaxf(low, from);
            high = fminf(high, to);
        }
        shared *= fmaxf(high - low, 0);
    }
    return shared > 0 ? shared / (areas[0] + areas[1] - shared) : 0;
}

static bool suppression_forward(const graph_node *node) {
    const tensor *scores = &node->inputs[1]->tensor;
    int64_t(*rows)[3] = op_output(node)->data;
    bool is_centered = node_int(node, "center_point_box", 0) != 0;
    float overlap_limit = (float)optional_number(node, 3, 0);
    double score_floor = optional_number(node, 4, -INFINITY);
    int64_t class_count = scores->shape.dims[1];
    int64_t limit = class_box_limit(node);
    int64_t count = 0;
    for (int64_t i = 0; i < shape_product(&scores->shape, 0, 2); i++) {
        lane line = lane_of(scores, 2, i);
        const float *boxes =
            (float *)node->inputs[0]->tensor.data + i / class_count * line.length * 4;
        int64_t first = count;
        for (int64_t pick = next_best(&line, -1);
             pick >= 0 && count - first < limit && lane_key(&line, pick) > score_floor;
             pick = next_best(&line, pick)) {
            int64_t kept = first;
            while (kept < count && overlap(boxes + 4 * pick, boxes + 4 * rows[kept][2],
                                           is_centered) <= overlap_limit) {
                kept++;
            }
            if (kept == count) {
                rows[count][0] = i / class_count;
                rows[count][1] = i % class_count;
                rows[count++][2] = pick;
            }
        }
    }
    op_output(node)->shape.dims[0] = count;
    return true;
}

const op_def op_non_max_suppression = {
    .name = "NonMaxSuppression",
    .input_count = {.min = 2, .max = 5},
    .has_varying_length = true,
    .shape_inputs = 1U << 2,
    .infer = suppression_infer,
    .forward = suppression_forward,
};
