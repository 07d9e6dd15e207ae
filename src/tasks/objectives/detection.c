/* Trains a detector: SSD's head, its matching and loss, and the same from a teacher's answers. A
 * detector with anchors gets the loss of yolo_loss.c. */
#include "graph/gradient_ops.h"
#include "models/families/ssd.h"
#include "runtime/image/boxes.h"
#include "tasks/objectives/objective.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MATCH_OVERLAP 0.5F

/* A default box of which more than this lies in a crowd is not taught to be background. */
#define CROWDED_SHARE 0.5F

/* The inputs of the loss, for the labels and then for a teacher. */
enum {
    TARGET_CLASSES,
    TARGET_OFFSETS,
    TARGET_WEIGHTS,
    TARGET_COUNT
};

static pare_status replace_head(model *subject, size_t class_count, uint64_t seed,
                                pare_error *error) {
    return ssd_replace_classes(subject, (int)class_count, seed, error);
}

static pare_status detect_attach_head(model *subject, const head_request *request, bool *is_new,
                                      pare_error *error) {
    if (dataset_class_count(request->data) == 0) {
        return error_set(error, PARE_FAILED, "the data has no boxes");
    }
    *is_new = !model_has_task(subject, TASK_DETECT);
    if (*is_new) {
        const int side = request->size > 0
                             ? request->size
                             : MIN(SSD_SIDE, MAX(request->typical_width, request->typical_height));
        TRY(ssd_build(subject,
                      &(head_options){(int)dataset_class_count(request->data), side, side,
                                      .seed = request->seed},
                      error));
    }
    return head_fit_classes(subject, &decoder_boxes, request, replace_head, is_new, error);
}

static pare_status detect_resize(model *subject, int size, pare_error *error) {
    const preprocess_spec *spec = &subject->preprocess;
    const double factor = (double)size / MAX(spec->width, spec->height);
    return factor == 1 ? PARE_OK
                       : ssd_resize(subject, (int)ceil(spec->width * factor - 1e-6),
                                    (int)ceil(spec->height * factor - 1e-6), error);
}

static pare_status detect_append_loss(model *subject, const loss_options *options,
                                      graph_value **loss, pare_error *error) {
    size_t class_count;
    TRY(decoder_count_classes(&decoder_boxes, subject, &class_count, error));
    if (subject->detector.is_decoded) {
        return error_set(error, PARE_UNSUPPORTED,
                         "it decodes its boxes; train the model that it was exported from");
    }
    if (subject->detector.anchor_count > 0) {
        return yolo_append_loss(subject, options, loss, error);
    }
    graph *network = subject->graph;
    graph_value *offsets = network->outputs[0];
    graph_value *logits = network->outputs[1];
    const shape each_box = SHAPE(logits->tensor.shape.dims[0], logits->tensor.shape.dims[2]);
    *loss = NULL;
    for (int is_taught = 0; is_taught <= (options->teacher_weight > 0); is_taught++) {
        graph_value *classes = graph_add_input(network, "target_classes", PARE_FLOAT32,
                                               is_taught ? logits->tensor.shape : each_box);
        graph_value *places =
            graph_add_input(network, "target_offsets", PARE_FLOAT32, offsets->tensor.shape);
        graph_value *weights = graph_add_input(network, "target_weights", PARE_FLOAT32, each_box);
        if (!is_taught) {
            classes = graph_apply(network, &op_hard_negatives, "mined", INPUTS(logits, classes));
            node_set_float(network, value_producer(classes), "smoothing",
                           (float)options->label_smoothing);
        }
        loss_add_term(
            network, options, is_taught,
            graph_apply(network, &op_dense_cross_entropy, "class_loss", INPUTS(logits, classes)),
            loss);
        loss_add_term(
            network, options, is_taught,
            graph_apply(network, &op_smooth_l1, "box_loss", INPUTS(offsets, places, weights)),
            loss);
    }
    return graph_check(network, error);
}

static pare_status detect_check_teacher(const model *student, const model *teacher,
                                        pare_error *error) {
    bool is_alike =
        !teacher->detector.is_decoded && teacher->detector.map_count == student->detector.map_count;
    for (int i = 0; i < student->detector.map_count; i++) {
        is_alike &= teacher->detector.maps[i].shape_count == student->detector.maps[i].shape_count;
    }
    const detector_spec *own = &student->detector;
    const detector_spec *other = &teacher->detector;
    is_alike &= own->anchor_count == other->anchor_count;
    for (int i = 0; i < own->anchor_count; i++) {
        is_alike &= own->anchors[i][0] == other->anchors[i][0] &&
                    own->anchors[i][1] == other->anchors[i][1] &&
                    own->maps[0].rows == other->maps[0].rows &&
                    own->maps[0].columns == other->maps[0].columns;
    }
    return is_alike ? PARE_OK
                    : error_set(error, PARE_UNSUPPORTED,
                                "it must give raw offsets from default boxes like the model's");
}

/* One image's part of the inputs. */
typedef struct image_targets {
    const detector_spec *spec;
    size_t count;
    float *classes;
    float *offsets;
    float *weights;
} image_targets;

static image_targets targets_of(const model *student, const tensor *inputs, size_t row) {
    float *parts[TARGET_COUNT];
    for (size_t i = 0; i < TARGET_COUNT; i++) {
        parts[i] = (float *)inputs[i].data +
                   row * (size_t)shape_product(&inputs[i].shape, 1, inputs[i].shape.rank);
    }
    return (image_targets){&student->detector, detector_box_count(&student->detector),
                           parts[TARGET_CLASSES], parts[TARGET_OFFSETS], parts[TARGET_WEIGHTS]};
}

static void aim_at(const image_targets *out, size_t index, centred_box goal) {
    const centred_box from = detector_default_box(out->spec, index);
    float *offsets = out->offsets + index;
    offsets[0] = (goal.x - from.x) / (CENTRE_VARIANCE * from.width);
    offsets[out->count] = (goal.y - from.y) / (CENTRE_VARIANCE * from.height);
    offsets[2 * out->count] = logf(MAX(goal.width / from.width, 1e-6F)) / SIDE_VARIANCE;
    offsets[3 * out->count] = logf(MAX(goal.height / from.height, 1e-6F)) / SIDE_VARIANCE;
}

/* In shares of the sides. */
static pare_box truth_edges(const sample *truth, size_t index) {
    const labelled_box *box = &truth->boxes[index];
    const float width = (float)truth->picture.width;
    const float height = (float)truth->picture.height;
    return (pare_box){.left = box->left / width,
                      .top = box->top / height,
                      .right = box->right / width,
                      .bottom = box->bottom / height};
}

static void assign(const image_targets *out, size_t index, const sample *truth, size_t owner,
                   float overlap) {
    const pare_box box = truth_edges(truth, owner);
    out->classes[index] = (float)truth->boxes[owner].label + 1;
    out->weights[index] = overlap;
    aim_at(out, index,
           (centred_box){(box.left + box.right) / 2, (box.top + box.bottom) / 2,
                         box.right - box.left, box.bottom - box.top});
}

/* Until all are matched, the weights hold the overlap that a default box's owner has. The box that
 * suits an object best is its own, unless a later object claims it. */
static void match_object(const image_targets *out, const pare_box *defaults, const sample *truth,
                         size_t owner) {
    const pare_box box = truth_edges(truth, owner);
    const bool is_crowd = truth->boxes[owner].is_crowd;
    size_t best = 0;
    float best_overlap = -1;
    for (size_t i = 0; i < out->count && is_crowd; i++) {
        if (out->classes[i] == 0 &&
            box_intersection(&box, &defaults[i]) > CROWDED_SHARE * box_area(&defaults[i])) {
            out->classes[i] = -1;
        }
    }
    for (size_t i = 0; i < out->count && !is_crowd; i++) {
        const float overlap = box_overlap(&box, &defaults[i]);
        if (overlap > MAX(out->weights[i], MATCH_OVERLAP)) {
            assign(out, i, truth, owner, overlap);
        }
        best = overlap > best_overlap ? i : best;
        best_overlap = MAX(overlap, best_overlap);
    }
    if (!is_crowd) {
        assign(out, best, truth, owner, INFINITY);
    }
}

static void match_image(const image_targets *out, const pare_box *defaults, const sample *truth,
                        size_t image_count) {
    for (size_t i = 0; i < truth->box_count; i++) {
        match_object(out, defaults, truth, i);
    }
    size_t positive_count = 0;
    for (size_t i = 0; i < out->count; i++) {
        positive_count += out->classes[i] > 0;
    }
    for (size_t i = 0; i < out->count; i++) {
        out->weights[i] = out->classes[i] > 0 ? 1 / (float)(positive_count * image_count) : 0;
    }
}

/* The teacher's default box of the same shape whose cell holds this one's centre. */
static size_t teacher_index(const detector_spec *own, const detector_spec *teacher, size_t index) {
    const centred_box box = detector_default_box(own, index);
    size_t first = 0;
    int number = 0;
    for (; index >= detector_map_boxes(&own->maps[number]); number++) {
        index -= detector_map_boxes(&own->maps[number]);
        first += detector_map_boxes(&teacher->maps[number]);
    }
    const detector_map *map = &teacher->maps[number];
    const int kind = (int)index / (own->maps[number].rows * own->maps[number].columns);
    const int row = (int)MIN(box.y / map->row_step, (float)(map->rows - 1));
    const int column = (int)MIN(box.x / map->column_step, (float)(map->columns - 1));
    return first + (size_t)((kind * map->rows + row) * map->columns + column);
}

/* Every default box learns the teacher's scores, and its place as far as the teacher sees an object
 * there. Returns how many objects that makes. */
static double imitate_image(const target_sources *from, size_t row, const image_targets *out) {
    const detector_spec *spec = &from->teacher->detector;
    const tensor *outputs = from->teacher_outputs->tensors;
    const size_t count = detector_box_count(spec);
    const size_t row_count = (size_t)outputs[1].shape.dims[1];
    const float *offsets = (const float *)outputs[0].data + row * 4 * count;
    const float *logits = (const float *)outputs[1].data + row * row_count * count;
    double objects = 0;
    for (size_t i = 0; i < out->count; i++) {
        const size_t source = teacher_index(out->spec, spec, i);
        objects += out->weights[i] =
            1 - softmax_strided(logits + source, count, row_count, 1, out->classes + i, out->count);
        softmax_strided(logits + source, count, row_count, (float)from->options->temperature,
                        out->classes + i, out->count);
        aim_at(out, i, detector_decode(spec, source, offsets + source, count));
    }
    return objects;
}

static void divide_all(const tensor *values, double divisor) {
    for (int64_t i = 0, count = shape_count(&values->shape); i < count; i++) {
        ((float *)values->data)[i] /= (float)divisor;
    }
}

static pare_status detect_fill_targets(const target_sources *from, const tensor *targets,
                                       pare_error *error) {
    const batch *images = from->images;
    const detector_spec *spec = &from->student->detector;
    if (spec->anchor_count > 0) {
        yolo_fill_targets(from, targets);
        return PARE_OK;
    }
    pare_box *defaults = calloc(detector_box_count(spec), sizeof *defaults);
    if (defaults == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0, count = detector_box_count(spec); i < count; i++) {
        defaults[i] = centred_box_corners(detector_default_box(spec, i));
    }
    for (size_t i = 0; i < TARGET_COUNT; i++) {
        memset(targets[i].data, 0, tensor_bytes(&targets[i]));
    }
    double objects = 1;
    for (size_t row = 0; row < images->count; row++) {
        if (from->options->teacher_weight < 1) {
            const image_targets own = targets_of(from->student, targets, row);
            match_image(&own, defaults, &images->truths[row], images->count);
        }
        if (from->teacher != NULL) {
            const image_targets taught = targets_of(from->student, targets + TARGET_COUNT, row);
            objects += imitate_image(from, row, &taught);
        }
    }
    if (from->teacher != NULL) {
        divide_all(&targets[TARGET_COUNT + TARGET_CLASSES], objects);
        divide_all(&targets[TARGET_COUNT + TARGET_WEIGHTS], objects);
    }
    free(defaults);
    return PARE_OK;
}

const objective_def objective_detection = {
    .defaults = {.batch_size = 8, .min_crop_area = 0.09, .color_jitter = 0.5, .least_steps = 750},
    .attach_head = detect_attach_head,
    .resize = detect_resize,
    .append_loss = detect_append_loss,
    .fill_targets = detect_fill_targets,
    .check_teacher = detect_check_teacher,
};
