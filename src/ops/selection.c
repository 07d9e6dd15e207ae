/* ArgMax, ArgMin, TopK and NonMaxSuppression: they pick the best, and say where those are. */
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
static inline double lane_key(const lane *line, int64_t position) {
    const int64_t index = line->first + position * line->step;
    const double key = line->sign * (line->values->type == PARE_FLOAT32
                                         ? ((const float *)line->values->data)[index]
                                         : tensor_get(line->values, index));
    return isnan(key) ? -INFINITY : key;
}

/* Of equals, the earlier ranks first. */
static inline bool ranks_before(const lane *line, int64_t a, int64_t b) {
    const double a_key = lane_key(line, a);
    const double b_key = lane_key(line, b);
    return a_key > b_key || (a_key == b_key && a < b);
}

/* Positions in a lane, `step` apart in memory. While they are collected they form a heap, with the
 * worst at its root. */
typedef struct ranking {
    int64_t *positions;
    int64_t step;
    int64_t count;
} ranking;

/* Puts a position into the heap in place of its root. */
static void ranking_replace_worst(const ranking *heap, const lane *line, int64_t position) {
    int64_t *slots = heap->positions;
    const int64_t step = heap->step;
    int64_t hole = 0;
    for (int64_t child = 1; child < heap->count; child = 2 * hole + 1) {
        if (child + 1 < heap->count) {
            child += ranks_before(line, slots[child * step], slots[(child + 1) * step]);
        }
        if (!ranks_before(line, position, slots[child * step])) {
            break;
        }
        slots[hole * step] = slots[child * step];
        hole = child;
    }
    slots[hole * step] = position;
}

static void ranking_add(ranking *heap, const lane *line, int64_t position) {
    int64_t *slots = heap->positions;
    int64_t hole = heap->count++;
    while (hole > 0 && ranks_before(line, slots[(hole - 1) / 2 * heap->step], position)) {
        slots[hole * heap->step] = slots[(hole - 1) / 2 * heap->step];
        hole = (hole - 1) / 2;
    }
    slots[hole * heap->step] = position;
}

/* The first position from `position` on whose key is not up to `floor`, or else the length. Once a
 * ranking is full, nearly all the time goes here. */
static int64_t next_above(const lane *line, int64_t position, double floor) {
    if (line->values->type == PARE_FLOAT32 && line->step == 1) {
        const float *values = (const float *)line->values->data + line->first;
        while (position < line->length && line->sign * values[position] <= floor) {
            position++;
        }
    }
    while (position < line->length && lane_key(line, position) <= floor) {
        position++;
    }
    return position;
}

/* Lists, best first, up to `limit` positions that rank after `previous`, which is -1 at first.
 * Keys up to `floor` are left out; NaN leaves out none. */
static void ranking_fill(ranking *best, const lane *line, int64_t limit, int64_t previous,
                         double floor) {
    best->count = 0;
    for (int64_t i = next_above(line, 0, floor); i < line->length && limit > 0;
         i = next_above(line, i + 1, floor)) {
        if (previous >= 0 && !ranks_before(line, previous, i)) {
            continue;
        }
        if (best->count < limit) {
            ranking_add(best, line, i);
        } else {
            ranking_replace_worst(best, line, i);
        }
        floor = best->count == limit ? lane_key(line, best->positions[0]) : floor;
    }
    for (ranking heap = *best; heap.count > 1;) {
        const int64_t worst = heap.positions[0];
        heap.count--;
        ranking_replace_worst(&heap, line, heap.positions[heap.count * heap.step]);
        heap.positions[heap.count * heap.step] = worst;
    }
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

/* Lanes that lie side by side, as those of an image's pixels do, are searched so many at a time. */
#define ADJACENT_LANE_LIMIT 256

static void find_best_of_lanes(lane line, int64_t lane_count, bool takes_last, int64_t *best) {
    double best_keys[ADJACENT_LANE_LIMIT];
    const int64_t first = line.first;
    for (int64_t k = 0; k < line.length; k++) {
        for (int64_t i = 0; i < lane_count; i++) {
            line.first = first + i;
            const double key = lane_key(&line, k);
            if (k == 0 || key > best_keys[i] || (takes_last && key == best_keys[i])) {
                best[i] = k;
                best_keys[i] = key;
            }
        }
    }
}

static bool argmax_forward(const graph_node *node) {
    const tensor *input = &node->inputs[0]->tensor;
    const int axis = op_axis(node, 0, input->shape.rank);
    const bool takes_last = node_int(node, "select_last_index", 0) != 0;
    const int64_t count = shape_count(&op_output(node)->shape);
    for (int64_t done = 0; done < count;) {
        lane line = lane_of(input, axis, done);
        line.sign = node->op == &op_argmin ? -1 : 1;
        const int64_t lane_count = MIN(line.step - done % line.step, ADJACENT_LANE_LIMIT);
        find_best_of_lanes(line, lane_count, takes_last, (int64_t *)op_output(node)->data + done);
        done += lane_count;
    }
    return true;
}

const op_def op_argmax = {
    .name = "ArgMax",
    .input_count = {.min = 1, .max = 1},
    .infer = argmax_infer,
    .forward = argmax_forward,
    .picks = true,
};

const op_def op_argmin = {
    .name = "ArgMin",
    .input_count = {.min = 1, .max = 1},
    .infer = argmax_infer,
    .forward = argmax_forward,
    .picks = true,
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
        ranking best = {(int64_t *)node->outputs[1]->tensor.data + to.first, to.step, 0};
        ranking_fill(&best, &from, count, -1, NAN);
        for (int64_t rank = 0; rank < count; rank++) {
            tensor_copy_element(output, to.first + rank * to.step, input,
                                from.first + best.positions[rank * to.step] * from.step);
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
    .needs_float32 = true,
    .picks = true,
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

/* The candidates are ranked so many at a time, as there is no memory to rank them all. */
#define CANDIDATE_BATCH 512

/* Writes the boxes that one class keeps into the last column of rows, and returns how many. */
static int64_t suppress_class(const graph_node *node, const lane *scores, const float *boxes,
                              int64_t (*rows)[3]) {
    const bool is_centered = node_int(node, "center_point_box", 0) != 0;
    const float overlap_limit = (float)optional_number(node, 3, 0);
    const double score_floor = optional_number(node, 4, -INFINITY);
    const int64_t limit = class_box_limit(node);
    int64_t positions[CANDIDATE_BATCH];
    ranking candidates = {positions, 1, CANDIDATE_BATCH};
    int64_t count = 0;
    for (int64_t pick = -1; count < limit && candidates.count == CANDIDATE_BATCH;) {
        ranking_fill(&candidates, scores, CANDIDATE_BATCH, pick, score_floor);
        for (int64_t i = 0; i < candidates.count && count < limit; i++) {
            pick = positions[i];
            int64_t kept = 0;
            while (kept < count && overlap(boxes + 4 * pick, boxes + 4 * rows[kept][2],
                                           is_centered) <= overlap_limit) {
                kept++;
            }
            if (kept == count) {
                rows[count++][2] = pick;
            }
        }
    }
    return count;
}

static bool suppression_forward(const graph_node *node) {
    const tensor *scores = &node->inputs[1]->tensor;
    int64_t(*rows)[3] = op_output(node)->data;
    const int64_t class_count = scores->shape.dims[1];
    int64_t count = 0;
    for (int64_t i = 0; i < shape_product(&scores->shape, 0, 2); i++) {
        const lane line = lane_of(scores, 2, i);
        const float *boxes =
            (float *)node->inputs[0]->tensor.data + i / class_count * line.length * 4;
        const int64_t end = count + suppress_class(node, &line, boxes, rows + count);
        for (; count < end; count++) {
            rows[count][0] = i / class_count;
            rows[count][1] = i % class_count;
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
    .needs_float32 = true,
    .picks = true,
};
