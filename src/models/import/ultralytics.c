/* Ultralytics' metadata. Each value is a bare string, or the text of a Python literal. */
#include "models/import/ultralytics.h"

#include "formats/python_literal.h"
#include "models/image_input.h"
#include "ops/infer.h"
#include "ops/op.h"
#include "runtime/image/head_layout.h"
#include "runtime/image/mask.h"

#include <stdlib.h>
#include <string.h>

/* The sizes that files without "imgsz" are exported at, unless their input says otherwise. */
#define YOLOV5_SIDE 640
#define YOLOV5_CLASSIFIER_SIDE 224

#define DYNAMIC_CLAIM "'dynamic': True"

static model_property *find_property(const model *subject, const char *key) {
    for (size_t i = 0; i < subject->property_count; i++) {
        if (strcmp(subject->properties[i].key, key) == 0) {
            return &subject->properties[i];
        }
    }
    return NULL;
}

/* "" where there is none. */
static const char *property_text(const model *subject, const char *key) {
    const model_property *found = find_property(subject, key);
    return found == NULL ? "" : found->value;
}

/* Files from the original YOLOv5 repository have "stride" and "names" alone. */
bool ultralytics_made(const model *subject) {
    return strcmp(property_text(subject, "author"), "Ultralytics") == 0 ||
           (find_property(subject, "stride") != NULL && find_property(subject, "names") != NULL);
}

/* "[480, 640]", or one number for both. They stay as they are if the text has none. */
static void read_pair(const char *text, int *left, int *right) {
    char *end;
    const long first = strtol(text + strspn(text, "[( "), &end, 10);
    const long second = strtol(end + strspn(end, ", "), NULL, 10);
    if (first > 0) {
        *left = (int)MIN(first, INT32_MAX);
        *right = second > 0 ? (int)MIN(second, INT32_MAX) : *left;
    }
}

/* Older files do not name their head, and only RT-DETR's samples a grid. */
static bool is_rt_detr(const model *subject) {
    for (size_t i = 0; i < subject->graph->node_count; i++) {
        if (subject->graph->nodes[i]->op == &op_grid_sample) {
            return true;
        }
    }
    const char *description = property_text(subject, "description");
    return strcmp(property_text(subject, "head"), "RTDETRDecoder") == 0 ||
           strcasestr(description, "rtdetr") != NULL || strcasestr(description, "rt-detr") != NULL;
}

static bool has_dynamic_sides(const model *subject) {
    const shape *dims = &subject->graph->inputs[0]->declared;
    return dims->rank == 4 && dims->dims[2] == DIM_DYNAMIC && dims->dims[3] == DIM_DYNAMIC;
}

static void describe_input(model *subject, bool classifies) {
    int width = classifies ? YOLOV5_CLASSIFIER_SIDE : YOLOV5_SIDE;
    int height = width;
    read_pair(property_text(subject, "imgsz"), &height, &width);
    preprocess_spec spec;
    if (model_image_input(subject, width, height, &spec, NULL) != PARE_OK) {
        return;
    }
    const bool is_yolov5 = find_property(subject, "task") == NULL;
    preprocess_set_convention(&spec,
                              classifies && is_yolov5 ? CONVENTION_IMAGENET : CONVENTION_UNIT);
    spec.rule = classifies            ? RESIZE_CENTER_CROP
                : is_rt_detr(subject) ? RESIZE_STRETCH
                                      : RESIZE_LETTERBOX;

    /* Only the later classifiers resize with Pillow; all others do with OpenCV. */
    spec.filter = classifies && !is_yolov5 ? FILTER_BILINEAR : FILTER_LINEAR;
    if (spec.rule == RESIZE_LETTERBOX && has_dynamic_sides(subject)) {
        const long stride = strtol(property_text(subject, "stride"), NULL, 10);
        spec.side_step = (int)CLAMP(stride, 0, PREPROCESS_SIDE_LIMIT);
    }
    subject->preprocess = spec;
}

static pare_status read_names(const model *subject, const char ***names, size_t *count,
                              pare_error *error) {
    return python_names_parse(property_text(subject, "names"), &subject->graph->memory, names,
                              count, error);
}

/* The extra of each of its detectors' tasks. */
static const char *const detector_tasks[EXTRA_COUNT] = {[EXTRA_NONE] = "detect",
                                                        [EXTRA_MASK] = "segment",
                                                        [EXTRA_KEYPOINTS] = "pose",
                                                        [EXTRA_ANGLE] = "obb"};

/* The heads that the metadata allows, the likeliest first. Ends with HEAD_DEFAULT_BOXES. */
typedef struct head_list {
    detector_head items[4];
} head_list;

static head_list allowed_heads(const model *subject) {
    if (is_rt_detr(subject)) {
        /* With two classes, both kinds have rows of six. The final one joins three parts. */
        const graph_node *last = subject->graph->outputs[0]->producer;
        return last != NULL && last->op == &op_concat && last->input_count == 2
                   ? (head_list){{HEAD_RT_DETR, HEAD_RT_DETR_FINAL}}
                   : (head_list){{HEAD_RT_DETR_FINAL, HEAD_RT_DETR}};
    }
    const char *is_final = property_text(subject, "end2end");
    if (strcmp(is_final, "True") == 0 ||
        strstr(property_text(subject, "args"), "'nms': True") != NULL) {
        return (head_list){{HEAD_YOLO_FINAL}};
    }
    if (strcmp(is_final, "False") == 0) {
        return (head_list){{HEAD_YOLOV8}};
    }
    return find_property(subject, "task") == NULL
               ? (head_list){{HEAD_YOLOV5, HEAD_YOLOV8, HEAD_YOLO_FINAL}}
               : (head_list){{HEAD_YOLOV8, HEAD_YOLO_FINAL, HEAD_YOLOV5}};
}

/* The next three are for an inferred model, which has its names. */

static pare_status try_head(model *subject, detector_head head, box_extra extra,
                            pare_error *error) {
    detector_spec *spec = &subject->detector;
    *spec = detector_of_head(head);
    spec->extra = extra;
    if (extra == EXTRA_KEYPOINTS) {
        read_pair(property_text(subject, "kpt_shape"), &spec->keypoint_count, &spec->keypoint_size);
    }
    if (detector_check(spec, NULL) != PARE_OK) {
        return error_set(error, PARE_BAD_FILE, "%s",
                         head_form_of(head)->has_shares
                             ? "an RT-DETR gives only boxes"
                             : "'kpt_shape' must be 1 to " TEXT_OF(
                                   KEYPOINT_LIMIT) " points, of 2 or 3 numbers each");
    }
    const graph *network = subject->graph;
    const tensor outputs[] = {network->outputs[0]->tensor,
                              network->outputs[network->output_count > 1]->tensor};
    head_layout layout;
    TRY(head_layout_of(subject, outputs, network->output_count, &layout, error));
    if (subject->class_count > 0 && layout.class_count != subject->class_count) {
        return error_set(error, PARE_BAD_FILE,
                         "'names' has %zu classes, and the output %s of a %s head would have %zu",
                         subject->class_count, shape_text(&outputs[0].shape).text,
                         head_form_of(head)->name, layout.class_count);
    }
    subject->task = TASK_DETECT;
    return PARE_OK;
}

static pare_status fit_detector(model *subject, box_extra extra, pare_error *error) {
    const preprocess_spec *spec = &subject->preprocess;
    int width = spec->width;
    int height = spec->height;
    read_pair(property_text(subject, "imgsz"), &height, &width);
    if (width != spec->width || height != spec->height) {
        return error_set(error, PARE_BAD_FILE, "'imgsz' is [%d, %d], and the input is %s", height,
                         width, shape_text(&subject->graph->inputs[0]->declared).text);
    }
    const head_list heads = allowed_heads(subject);
    const pare_status status = try_head(subject, heads.items[0], extra, error);
    for (size_t i = 1; subject->task == NULL && heads.items[i] != HEAD_DEFAULT_BOXES; i++) {
        try_head(subject, heads.items[i], extra, NULL);
    }
    return subject->task == NULL ? status : PARE_OK;
}

static pare_status fit_task(model *subject, pare_error *error) {
    const graph *network = subject->graph;
    const char *task = property_text(subject, "task");
    if (task[0] == '\0') {
        const bool has_prototypes =
            network->output_count > 1 && network->outputs[1]->tensor.shape.rank == 4;
        task = detector_tasks[has_prototypes ? EXTRA_MASK : EXTRA_NONE];
    }
    for (box_extra extra = EXTRA_NONE; extra < EXTRA_COUNT; extra++) {
        if (strcmp(task, detector_tasks[extra]) == 0) {
            const pare_status status = fit_detector(subject, extra, error);
            return status == PARE_OK
                       ? PARE_OK
                       : error_prepend(error, PARE_BAD_FILE,
                                       "its metadata, with the task '%s', contradicts its graph "
                                       "(--task raw gives the outputs as they are)",
                                       task);
        }
    }
    score_map map;
    if (strcmp(task, "semantic") == 0) {
        /* One that picks the classes in its graph stays raw. */
        const bool has_scores =
            score_map_of(&network->outputs[0]->tensor, &subject->preprocess, &map, NULL) == PARE_OK;
        subject->task = has_scores ? TASK_SEGMENT : NULL;
    } else if (strcmp(task, "depth") == 0) {
        subject->task = TASK_IMAGE;
        subject->class_count = 0;
    } else if (strcmp(task, "classify") == 0) {
        return error_set(error, PARE_BAD_FILE,
                         "its metadata, with the task 'classify', contradicts its graph, whose "
                         "output is %s",
                         shape_text(&network->outputs[0]->tensor.shape).text);
    } else {
        return error_set(error, PARE_UNSUPPORTED,
                         "its metadata names the task '%.40s', which pare does not know; --task "
                         "says what the outputs are, and --task raw gives them as they are",
                         task);
    }
    return PARE_OK;
}

static pare_status take_names(model *subject, pare_error *error) {
    if (subject->class_count > 0 || find_property(subject, "names") == NULL) {
        return PARE_OK;
    }
    const char **names;
    size_t count;
    const pare_status status = read_names(subject, &names, &count, error);
    if (status != PARE_OK) {
        return error_prepend(error, status, "metadata 'names'");
    }
    return model_set_classes(subject, names, count, error);
}

/* Gives a copy of a model that is no classifier its names and task. Release the copy whatever
 * happens. A graph that cannot be inferred gets no task here, and a better error when it is run. */
static pare_status find_task(const model *subject, model *copy, pare_error *error) {
    TRY(model_clone(subject, CLONE_SHARE_CONSTANTS, copy, error));
    const pare_status status = model_infer_typical(copy, NULL);
    if (status != PARE_OK || copy->preprocess.channels == 0) {
        return status == PARE_OUT_OF_MEMORY ? error_out_of_memory(error) : PARE_OK;
    }
    const char *task = property_text(subject, "task");
    if ((task[0] == '\0' || strcmp(task, "classify") == 0) &&
        score_row_length(&copy->graph->outputs[0]->tensor) > 0) {
        return PARE_OK;
    }
    TRY(take_names(copy, error));
    return fit_task(copy, error);
}

pare_status ultralytics_check(const model *subject, pare_error *error) {
    model copy = {0};
    const pare_status status =
        ultralytics_made(subject) ? find_task(subject, &copy, error) : PARE_OK;
    model_release(&copy);
    return status;
}

static pare_status take_task(model *subject, pare_error *error) {
    model copy;
    pare_status status = find_task(subject, &copy, error);
    if (status == PARE_OK && copy.task != NULL) {
        subject->task = copy.task; /* One of the TASK_ literals. */
        subject->detector = copy.detector;
        status = model_set_classes(subject, copy.class_names, copy.class_count, error);
    }
    model_release(&copy);
    return status == PARE_OUT_OF_MEMORY ? status : PARE_OK;
}

pare_status ultralytics_describe(model *subject, pare_error *error) {
    if (!ultralytics_made(subject)) {
        return PARE_OK;
    }
    const model_property *task = find_property(subject, "task");
    size_t score_count = 0;
    if (task == NULL || strcmp(task->value, "classify") == 0) {
        TRY(model_score_count(subject, &score_count, error));
    }
    if (subject->preprocess.channels == 0) {
        describe_input(subject, score_count > 0);
    }
    if (score_count > 0) {
        return take_names(subject, error);
    }
    return subject->task == NULL ? take_task(subject, error) : PARE_OK;
}

static pare_status refresh_names(model *subject, model_property *entry, pare_error *error) {
    const char **names;
    size_t count;
    bool is_current =
        read_names(subject, &names, &count, NULL) == PARE_OK && count == subject->class_count;
    for (size_t i = 0; i < subject->class_count && is_current; i++) {
        is_current = strcmp(names[i], subject->class_names[i]) == 0;
    }
    if (!is_current) {
        entry->value = python_names_format(subject->class_names, subject->class_count,
                                           &subject->graph->memory);
    }
    return entry->value == NULL ? error_out_of_memory(error) : PARE_OK;
}

static void remove_property(model *subject, const char *key) {
    model_property *entry = find_property(subject, key);
    if (entry != NULL) {
        const model_property *end = subject->properties + --subject->property_count;
        memmove(entry, entry + 1, (size_t)(end - entry) * sizeof *entry);
    }
}

pare_status ultralytics_refresh(model *subject, pare_error *error) {
    if (!ultralytics_made(subject)) {
        return PARE_OK;
    }
    arena *memory = &subject->graph->memory;
    model_property *entry = find_property(subject, "names");
    if (entry != NULL && subject->class_count > 0) {
        TRY(refresh_names(subject, entry, error));
    }
    entry = find_property(subject, "imgsz");
    if (entry != NULL && subject->preprocess.channels != 0) {
        entry->value =
            arena_format(memory, "[%d, %d]", subject->preprocess.height, subject->preprocess.width);
    }
    entry = find_property(subject, "batch");
    if (entry != NULL && graph_fixed_batch_size(subject->graph) > 0) {
        entry->value = arena_format(memory, "%d", (int)graph_fixed_batch_size(subject->graph));
    }

    /* Ultralytics feeds images of any shape to a model that it takes for dynamic. */
    entry = find_property(subject, "args");
    const char *claim = entry == NULL ? NULL : strstr(entry->value, DYNAMIC_CLAIM);
    if (claim != NULL && subject->preprocess.channels != 0 && !has_dynamic_sides(subject)) {
        entry->value = arena_format(memory, "%.*s'dynamic': False%s", (int)(claim - entry->value),
                                    entry->value, claim + strlen(DYNAMIC_CLAIM));
    }

    /* A classifier that has become a backbone has a head that Ultralytics has no word for. */
    if (strcmp(property_text(subject, "task"), "classify") == 0 &&
        (model_has_task(subject, TASK_DETECT) || model_has_task(subject, TASK_SEGMENT))) {
        remove_property(subject, "task");
        remove_property(subject, "head");
    }
    return graph_check(subject->graph, error);
}
