/* The targets of a detector with anchors, from labels and from a teacher. */
#include "graph/gradient_ops.h"
#include "graph/yolo_math.h"
#include "passes/decoding.h"
#include "tasks/objectives/objective.h"

#include <string.h>

/* The objects of an image that are learnt from. */
#define OBJECT_LIMIT 1024

/* For so many images, boxes without an object are drawn to their anchors. */
#define WARM_UP_IMAGES 8000

/* How much a teacher's empty box counts, beside one in which it is sure of an object. */
#define EMPTY_BOX_WEIGHT 0.02F

enum {
    TARGET_TRUTHS,
    TARGET_PRIOR_WEIGHT,
    TAUGHT_PLACES, /* Offsets and the background, as the teacher gives them. */
    TAUGHT_WEIGHTS,
    TAUGHT_CLASSES
};

#define PLACE_ROWS 5

static centred_box in_cells(const detector_map *map, centred_box box) {
    return (centred_box){box.x / map->column_step, box.y / map->row_step,
                         box.width / map->column_step, box.height / map->row_step};
}

pare_status yolo_append_loss(model *subject, const loss_options *options, graph_value **loss,
                             pare_error *error) {
    graph *network = subject->graph;
    if (options->label_smoothing > 0) {
        return error_set(error, PARE_INVALID_ARGUMENT, "YOLO's loss has no --label-smoothing");
    }
    const int64_t *dims = network->outputs[1]->tensor.shape.dims;
    graph_value *x = graph_apply(network, &op_concat, "predictions", network->outputs, 2);
    node_set_int(network, value_producer(x), "axis", 1);
    graph_value *anchors =
        graph_add_constant(network, "anchors", PARE_FLOAT32, SHAPE(dims[2], 4), NULL);
    for (int64_t i = 0; i < dims[2] && !network->memory.failed; i++) {
        ((centred_box *)anchors->tensor.data)[i] =
            in_cells(subject->detector.maps, detector_default_box(&subject->detector, (size_t)i));
    }
    graph_value *truths = graph_add_input(network, "truths", PARE_FLOAT32,
                                          SHAPE(dims[0], OBJECT_LIMIT, YOLO_TRUTH_FLOATS));
    graph_value *prior_weight = graph_add_input(network, "prior_weight", PARE_FLOAT32, SHAPE(1));
    *loss = NULL;
    loss_add_term(
        network, options, false,
        graph_apply(network, &op_yolo_loss, "loss", INPUTS(x, truths, anchors, prior_weight)),
        loss);
    if (options->teacher_weight == 0) {
        return graph_check(network, error);
    }
    graph_value *places = graph_add_input(network, "taught_places", PARE_FLOAT32,
                                          SHAPE(dims[0], PLACE_ROWS, dims[2]));
    graph_value *weights =
        graph_add_input(network, "taught_weights", PARE_FLOAT32, SHAPE(dims[0], dims[2]));
    graph_value *classes = graph_add_input(network, "taught_classes", PARE_FLOAT32,
                                           SHAPE(dims[0], dims[1] - 1, dims[2]));
    graph_value *own = take_rows(network, "places", x, 0, PLACE_ROWS);
    loss_add_term(network, options, true,
                  graph_apply(network, &op_smooth_l1, "box_loss", INPUTS(own, places, weights)),
                  loss);
    own = take_rows(network, "classes", x, PLACE_ROWS, 4 + dims[1]);
    loss_add_term(network, options, true,
                  graph_apply(network, &op_dense_cross_entropy, "class_loss", INPUTS(own, classes)),
                  loss);
    return graph_check(network, error);
}

/* In the cell that holds its centre, the anchor that is most like it in shape. */
static int answering_box(const detector_spec *spec, centred_box object) {
    const detector_map *map = spec->maps;
    const pare_box own = {.right = object.width, .bottom = object.height};
    int best = 0;
    float best_overlap = 0;
    for (int i = 0; i < spec->anchor_count; i++) {
        const float overlap = box_overlap(
            &own, &(pare_box){.right = spec->anchors[i][0], .bottom = spec->anchors[i][1]});
        best = overlap > best_overlap ? i : best;
        best_overlap = MAX(overlap, best_overlap);
    }
    return (best * map->rows + CLAMP((int)object.y, 0, map->rows - 1)) * map->columns +
           CLAMP((int)object.x, 0, map->columns - 1);
}

static void list_truths(const detector_spec *spec, const sample *truth, float *rows) {
    const float width = (float)truth->picture.width;
    const float height = (float)truth->picture.height;
    for (size_t i = 0; i < MIN(truth->box_count, OBJECT_LIMIT); i++, rows += YOLO_TRUTH_FLOATS) {
        const labelled_box *box = &truth->boxes[i];
        const centred_box object =
            in_cells(spec->maps, (centred_box){(box->left + box->right) / 2 / width,
                                               (box->top + box->bottom) / 2 / height,
                                               (box->right - box->left) / width,
                                               (box->bottom - box->top) / height});
        rows[0] = box->is_crowd ? -1 : (float)answering_box(spec, object);
        rows[1] = (float)box->label;
        memcpy(rows + 2, &object, sizeof object);
    }
}

static void imitate_row(const target_sources *from, const tensor *targets, size_t row) {
    const tensor *outputs = from->teacher_outputs->tensors;
    const size_t count = (size_t)outputs[1].shape.dims[2];
    const size_t class_count = (size_t)outputs[1].shape.dims[1] - 1;
    const float *logits = (const float *)outputs[1].data + row * (class_count + 1) * count;
    float *places = (float *)targets[TAUGHT_PLACES].data + row * PLACE_ROWS * count;
    float *classes = (float *)targets[TAUGHT_CLASSES].data + row * class_count * count;
    memcpy(places, (const float *)outputs[0].data + row * 4 * count, 4 * count * sizeof *places);
    memcpy(places + 4 * count, logits, count * sizeof *places);
    for (size_t i = 0; i < count; i++) {
        const float presence = sigmoid_of(-logits[i]) / (float)from->images->count;
        ((float *)targets[TAUGHT_WEIGHTS].data)[row * count + i] =
            presence + EMPTY_BOX_WEIGHT / (float)from->images->count;
        softmax_strided(logits + count + i, count, class_count, (float)from->options->temperature,
                        classes + i, count);
        for (size_t k = 0; k < class_count; k++) {
            classes[k * count + i] *= presence;
        }
    }
}

void yolo_fill_targets(const target_sources *from, const tensor *targets) {
    const detector_spec *spec = &from->student->detector;
    const batch *images = from->images;
    memset(targets[TARGET_TRUTHS].data, 0, tensor_bytes(&targets[TARGET_TRUTHS]));
    tensor_set(&targets[TARGET_PRIOR_WEIGHT], 0,
               from->step * (int64_t)images->count < WARM_UP_IMAGES);
    for (size_t row = 0; row < images->count; row++) {
        list_truths(spec, &images->truths[row],
                    (float *)targets[TARGET_TRUTHS].data + row * OBJECT_LIMIT * YOLO_TRUTH_FLOATS);
        if (from->teacher != NULL) {
            imitate_row(from, targets, row);
        }
    }
}
