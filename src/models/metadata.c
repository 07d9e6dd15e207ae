/* The task, classes, preprocessing and detector as text. */
#include "models/metadata.h"

#include "formats/json.h"

#include <stdlib.h>
#include <string.h>

#define METADATA_VERSION "1"
#define OWN_PROPERTY_COUNT 5

static const char *const rule_names[] = {[RESIZE_STRETCH] = "stretch",
                                         [RESIZE_CENTER_CROP] = "center_crop",
                                         [RESIZE_LETTERBOX] = "letterbox",
                                         [RESIZE_SQUASH] = "squash",
                                         [RESIZE_SHORTER_SIDE] = "shorter_side",
                                         [RESIZE_FIT] = "fit",
                                         [RESIZE_LEAST_CHANGE] = "least_change",
                                         [RESIZE_NONE] = "none",
                                         [RESIZE_CORNER] = "corner",
                                         NULL};
static const char *const filter_names[] = {[FILTER_BILINEAR] = "bilinear",
                                           [FILTER_BICUBIC] = "bicubic",
                                           [FILTER_NEAREST] = "nearest",
                                           [FILTER_LINEAR] = "linear",
                                           NULL};
static const char *const color_names[] = {"rgb", "bgr", "gray", NULL};
static const char *const layout_names[] = {"nchw", "nhwc", NULL};
static const char *const extra_names[] = {[EXTRA_NONE] = "none",
                                          [EXTRA_MASK] = "mask",
                                          [EXTRA_KEYPOINTS] = "keypoints",
                                          [EXTRA_ANGLE] = "angle",
                                          NULL};

enum {
    COLOR_RGB,
    COLOR_BGR,
    COLOR_GRAY
};

static pare_status read_choice(const char *const *names, const char *name, int *index,
                               pare_error *error) {
    for (*index = 0; names[*index] != NULL; ++*index) {
        if (strcmp(names[*index], name) == 0) {
            return PARE_OK;
        }
    }
    return error_set(error, PARE_BAD_FILE, "'%s' is not a known setting", name);
}

static pare_status read_channels(const json_t *list, int count, float *values, pare_error *error) {
    for (int i = 0; i < count; i++) {
        const json_t *number = json_array_get(list, (size_t)i);
        if (json_array_size(list) != (size_t)count || !json_is_number(number)) {
            return error_set(error, PARE_BAD_FILE, "mean and scale need %d numbers each", count);
        }
        values[i] = (float)json_number_value(number);
    }
    return PARE_OK;
}

pare_status metadata_decode_preprocess(model *subject, json_t *root, pare_error *error) {
    preprocess_spec *spec = &subject->preprocess;
    const char *texts[4];
    json_t *mean;
    json_t *scale;
    json_error_t problem;
    if (json_unpack_ex(root, &problem, 0, "{s:i, s:i, s:s, s:s, s:s, s:s, s:F, s:o, s:o, s?i, s?i}",
                       "width", &spec->width, "height", &spec->height, "color", &texts[0], "layout",
                       &texts[1], "resize", &texts[2], "filter", &texts[3], "crop_fraction",
                       &spec->crop_fraction, "mean", &mean, "scale", &scale, "longer_side_limit",
                       &spec->longer_side_limit, "side_step", &spec->side_step) != 0) {
        return error_set(error, PARE_BAD_FILE, "%s", problem.text);
    }
    int color;
    int layout;
    int rule;
    int filter;
    TRY(read_choice(color_names, texts[0], &color, error));
    TRY(read_choice(layout_names, texts[1], &layout, error));
    TRY(read_choice(rule_names, texts[2], &rule, error));
    TRY(read_choice(filter_names, texts[3], &filter, error));
    spec->channels = color == COLOR_GRAY ? 1 : 3;
    spec->is_bgr = color == COLOR_BGR;
    spec->is_channels_last = layout == 1;
    spec->is_standardized = json_is_true(json_object_get(root, "standardize"));
    spec->crop_rounds_down = json_is_true(json_object_get(root, "crop_rounds_down"));
    json_t *range = json_object_get(root, "range");
    if (range != NULL &&
        json_unpack(range, "[i, i!]", &spec->range.black, &spec->range.white) != 0) {
        return error_set(error, PARE_BAD_FILE, "its range must be two whole numbers");
    }
    spec->rule = (resize_rule)rule;
    spec->filter = (resize_filter)filter;
    TRY(read_channels(mean, spec->channels, spec->mean, error));
    TRY(read_channels(scale, spec->channels, spec->scale, error));
    return preprocess_check(spec, error);
}

static pare_status decode_classes(model *subject, json_t *root, pare_error *error) {
    size_t count = json_array_size(root);
    const char **names = arena_allocate(&subject->graph->memory, count, sizeof *names);
    if (names == NULL) {
        return error_out_of_memory(error);
    }
    bool is_valid = json_is_array(root);
    for (size_t i = 0; i < count && is_valid; i++) {
        names[i] = json_string_value(json_array_get(root, i));
        is_valid = names[i] != NULL;
    }
    if (!is_valid) {
        return error_set(error, PARE_BAD_FILE, "it must be a list of names");
    }
    return model_set_classes(subject, names, count, error);
}

static pare_status decode_head(model *subject, json_t *root, pare_error *error) {
    const char *name = json_text_at(root, "head");
    detector_head head = HEAD_YOLOV5;
    while (head < HEAD_COUNT && strcmp(head_form_of(head)->name, name) != 0) {
        head++;
    }
    if (head == HEAD_COUNT) {
        return error_set(error, PARE_BAD_FILE, "'%s' is not a known head", name);
    }
    detector_spec *spec = &subject->detector;
    *spec = detector_of_head(head);
    const char *extra_name = extra_names[EXTRA_NONE];
    double score = spec->score_threshold;
    double overlap = spec->overlap_threshold;
    json_error_t problem;
    if (json_unpack_ex(root, &problem, 0, "{s?s, s?[i, i], s?F, s?F, s?i}", "extra", &extra_name,
                       "keypoints", &spec->keypoint_count, &spec->keypoint_size, "score_threshold",
                       &score, "nms_threshold", &overlap, "box_limit", &spec->box_limit) != 0) {
        return error_set(error, PARE_BAD_FILE, "%s", problem.text);
    }
    int extra;
    TRY(read_choice(extra_names, extra_name, &extra, error));
    spec->extra = (box_extra)extra;
    spec->score_threshold = (float)score;
    spec->overlap_threshold = (float)overlap;
    return detector_check(spec, error) == PARE_OK ? PARE_OK : PARE_BAD_FILE;
}

static pare_status decode_detector(model *subject, json_t *root, pare_error *error) {
    if (json_object_get(root, "head") != NULL) {
        return decode_head(subject, root, error);
    }
    detector_spec *spec = &subject->detector;
    double numbers[4];
    int is_decoded;
    json_t *maps;
    json_error_t problem;
    if (json_unpack_ex(root, &problem, 0, "{s:b, s:F, s:F, s:i, s:o}", "decoded", &is_decoded,
                       "score_threshold", &numbers[0], "nms_threshold", &numbers[1], "box_limit",
                       &spec->box_limit, "maps", &maps) != 0) {
        return error_set(error, PARE_BAD_FILE, "%s", problem.text);
    }
    spec->is_decoded = is_decoded;
    spec->score_threshold = (float)numbers[0];
    spec->overlap_threshold = (float)numbers[1];
    spec->map_count = (int)MIN(json_array_size(maps), DETECTOR_MAP_LIMIT + 1);
    for (int i = 0; i < MIN(spec->map_count, DETECTOR_MAP_LIMIT); i++) {
        int counts[3];
        if (json_unpack_ex(json_array_get(maps, (size_t)i), &problem, 0,
                           "{s:i, s:i, s:i, s:F, s:F, s:F, s:F}", "rows", &counts[0], "columns",
                           &counts[1], "shapes", &counts[2], "row_step", &numbers[0], "column_step",
                           &numbers[1], "side", &numbers[2], "large_side", &numbers[3]) != 0) {
            return error_set(error, PARE_BAD_FILE, "%s", problem.text);
        }
        spec->maps[i] = (detector_map){counts[0],         counts[1],         counts[2],
                                       (float)numbers[0], (float)numbers[1], (float)numbers[2],
                                       (float)numbers[3]};
    }
    json_t *anchors = json_object_get(root, "anchors");
    spec->anchor_count = (int)MIN(json_array_size(anchors), DETECTOR_ANCHOR_LIMIT + 1);
    for (int i = 0; i < MIN(spec->anchor_count, DETECTOR_ANCHOR_LIMIT); i++) {
        spec->anchors[i][0] = (float)json_number_at(json_array_get(anchors, (size_t)i), "0");
        spec->anchors[i][1] = (float)json_number_at(json_array_get(anchors, (size_t)i), "1");
    }
    return detector_check(spec, error) == PARE_OK ? PARE_OK : PARE_BAD_FILE;
}

static pare_status decode_json(model *subject, const model_property *property,
                               pare_status (*decode)(model *, json_t *, pare_error *),
                               pare_error *error) {
    json_t *root;
    pare_status status = json_parse(property->value, strlen(property->value), 0, &root, error);
    if (status == PARE_OK) {
        status = decode(subject, root, error);
    }
    json_decref(root);
    return status == PARE_OK ? PARE_OK
                             : error_prepend(error, status, "metadata '%s'", property->key);
}

pare_status metadata_decode(model *subject, pare_error *error) {
    for (size_t i = 0; i < subject->property_count; i++) {
        const model_property *property = &subject->properties[i];
        if (strcmp(property->key, "pare.version") == 0 &&
            strcmp(property->value, METADATA_VERSION) != 0) {
            return error_set(error, PARE_NEWER_VERSION,
                             "a newer pare wrote it (metadata version %s); upgrade pare",
                             property->value);
        }
    }
    size_t kept = 0;
    for (size_t i = 0; i < subject->property_count; i++) {
        const model_property *property = &subject->properties[i];
        if (strcmp(property->key, "pare.task") == 0) {
            subject->task = property->value;
        } else if (strcmp(property->key, "pare.classes") == 0) {
            TRY(decode_json(subject, property, decode_classes, error));
        } else if (strcmp(property->key, "pare.preprocess") == 0) {
            TRY(decode_json(subject, property, metadata_decode_preprocess, error));
        } else if (strcmp(property->key, "pare.detector") == 0) {
            TRY(decode_json(subject, property, decode_detector, error));
        } else if (strcmp(property->key, "pare.version") != 0) {
            subject->properties[kept++] = *property;
        }
    }
    subject->property_count = kept;
    return PARE_OK;
}

static json_t *encode_channels(const float *values, int count) {
    return json_pack(count == 1 ? "[f]" : "[f, f, f]", values[0], values[1], values[2]);
}

json_t *metadata_encode_preprocess(const preprocess_spec *spec) {
    int color = spec->channels == 1 ? COLOR_GRAY : spec->is_bgr ? COLOR_BGR : COLOR_RGB;
    json_t *root = json_pack(
        "{s:i, s:i, s:s, s:s, s:s, s:s, s:f, s:o, s:o, s:o*}", "width", spec->width, "height",
        spec->height, "color", color_names[color], "layout", layout_names[spec->is_channels_last],
        "resize", rule_names[spec->rule], "filter", filter_names[spec->filter], "crop_fraction",
        spec->crop_fraction, "mean", encode_channels(spec->mean, spec->channels), "scale",
        encode_channels(spec->scale, spec->channels), "standardize",
        spec->is_standardized ? json_true() : NULL);
    if (spec->range.white != 0) {
        json_merge(&root, json_pack("{s:[i, i]}", "range", spec->range.black, spec->range.white));
    }
    if (spec->longer_side_limit != 0) {
        json_merge(&root, json_pack("{s:i}", "longer_side_limit", spec->longer_side_limit));
    }
    if (spec->crop_rounds_down) {
        json_merge(&root, json_pack("{s:b}", "crop_rounds_down", true));
    }
    if (spec->side_step != 0) {
        json_merge(&root, json_pack("{s:i}", "side_step", spec->side_step));
    }
    return root;
}

static json_t *encode_head(const detector_spec *spec) {
    json_t *root =
        json_pack("{s:s, s:s, s:f, s:f, s:i}", "head", head_form_of(spec->head)->name, "extra",
                  extra_names[spec->extra], "score_threshold", spec->score_threshold,
                  "nms_threshold", spec->overlap_threshold, "box_limit", spec->box_limit);
    if (spec->extra == EXTRA_KEYPOINTS) {
        json_merge(&root,
                   json_pack("{s:[i, i]}", "keypoints", spec->keypoint_count, spec->keypoint_size));
    }
    return root;
}

static json_t *encode_detector(const detector_spec *spec) {
    if (detector_is_foreign(spec)) {
        return encode_head(spec);
    }
    json_t *maps = json_array();
    for (int i = 0; i < spec->map_count; i++) {
        const detector_map *map = &spec->maps[i];
        json_push(&maps, json_pack("{s:i, s:i, s:i, s:f, s:f, s:f, s:f}", "rows", map->rows,
                                   "columns", map->columns, "shapes", map->shape_count, "row_step",
                                   map->row_step, "column_step", map->column_step, "side",
                                   map->side, "large_side", map->large_side));
    }
    json_t *anchors = json_array();
    for (int i = 0; i < spec->anchor_count; i++) {
        json_push(&anchors, json_pack("[f, f]", spec->anchors[i][0], spec->anchors[i][1]));
    }
    return json_pack("{s:b, s:f, s:f, s:i, s:o, s:o}", "decoded", spec->is_decoded,
                     "score_threshold", spec->score_threshold, "nms_threshold",
                     spec->overlap_threshold, "box_limit", spec->box_limit, "maps", maps, "anchors",
                     anchors);
}

static json_t *encode_classes(const model *subject) {
    json_t *names = json_array();
    for (size_t i = 0; i < subject->class_count; i++) {
        if (json_array_append_new(names, json_string(subject->class_names[i])) != 0) {
            json_decref(names);
            return NULL;
        }
    }
    return names;
}

/* Takes the JSON. NULL when that is NULL. */
static const char *json_as_text(arena *memory, json_t *root) {
    char *text = root == NULL ? NULL : json_write(root, JSON_COMPACT);
    const char *copy = arena_text(memory, text);
    free(text);
    json_decref(root);
    return copy;
}

pare_status metadata_encode(model *subject, pare_error *error) {
    arena *memory = &subject->graph->memory;
    model_property *all =
        arena_allocate(memory, OWN_PROPERTY_COUNT + subject->property_count, sizeof *all);
    if (all == NULL) {
        return error_out_of_memory(error);
    }
    size_t count = 0;
    all[count++] = (model_property){"pare.version", METADATA_VERSION};
    if (subject->task != NULL) {
        all[count++] = (model_property){"pare.task", subject->task};
    }
    if (subject->class_count > 0) {
        all[count++] =
            (model_property){"pare.classes", json_as_text(memory, encode_classes(subject))};
    }
    if (subject->preprocess.channels > 0) {
        all[count++] = (model_property){
            "pare.preprocess",
            json_as_text(memory, metadata_encode_preprocess(&subject->preprocess))};
    }
    if (subject->detector.map_count > 0 || detector_is_foreign(&subject->detector)) {
        all[count++] = (model_property){"pare.detector",
                                        json_as_text(memory, encode_detector(&subject->detector))};
    }
    for (size_t i = 0; i < count; i++) {
        if (all[i].value == NULL) {
            return error_set(
                error, PARE_FAILED,
                "cannot store '%s': a name is not UTF-8, a number is not finite, or memory ran out",
                all[i].key);
        }
    }
    for (size_t i = 0; i < subject->property_count; i++) {
        all[count++] = subject->properties[i];
    }
    subject->properties = all;
    subject->property_count = count;
    return PARE_OK;
}
