/* Ultralytics' metadata. Each value is a bare string, or the text of a Python literal. */
#include "models/import/ultralytics.h"

#include "formats/python_literal.h"
#include "models/image_input.h"
#include "ops/infer.h"

#include <stdlib.h>
#include <string.h>

/* The sizes that files without "imgsz" are exported at, unless their input says otherwise. */
#define YOLOV5_SIDE 640
#define YOLOV5_CLASSIFIER_SIDE 224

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
static bool is_of_family(const model *subject) {
    return strcmp(property_text(subject, "author"), "Ultralytics") == 0 ||
           (find_property(subject, "stride") != NULL && find_property(subject, "names") != NULL);
}

/* "[480, 640]", height first; or one number for both. */
static void read_size(const char *text, int *width, int *height) {
    char *end;
    const long first = strtol(text + strspn(text, "[( "), &end, 10);
    const long second = strtol(end + strspn(end, ", "), NULL, 10);
    if (first > 0) {
        *height = (int)MIN(first, INT32_MAX);
        *width = second > 0 ? (int)MIN(second, INT32_MAX) : *height;
    }
}

static bool is_rt_detr(const model *subject) {
    const char *description = property_text(subject, "description");
    return strcmp(property_text(subject, "head"), "RTDETRDecoder") == 0 ||
           strcasestr(description, "rtdetr") != NULL || strcasestr(description, "rt-detr") != NULL;
}

static void describe_input(model *subject, bool classifies) {
    int width = classifies ? YOLOV5_CLASSIFIER_SIDE : YOLOV5_SIDE;
    int height = width;
    read_size(property_text(subject, "imgsz"), &width, &height);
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
    subject->preprocess = spec;
}

static pare_status read_names(const model *subject, const char ***names, size_t *count,
                              pare_error *error) {
    return python_names_parse(property_text(subject, "names"), &subject->graph->memory, names,
                              count, error);
}

pare_status ultralytics_describe(model *subject, pare_error *error) {
    if (!is_of_family(subject)) {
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
    if (score_count == 0 || subject->class_count > 0 || find_property(subject, "names") == NULL) {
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
    if (!is_of_family(subject)) {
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

    /* A classifier that has become a backbone has a head that Ultralytics has no word for. */
    if (strcmp(property_text(subject, "task"), "classify") == 0 &&
        (model_has_task(subject, TASK_DETECT) || model_has_task(subject, TASK_SEGMENT))) {
        remove_property(subject, "task");
        remove_property(subject, "head");
    }
    return graph_check(subject->graph, error);
}
