/* Finds the configuration beside a model, and checks that it is that model's. */
#include "models/import/side_config.h"

#include "base/file.h"
#include "base/log.h"
#include "formats/json.h"
#include "models/image_input.h"
#include "models/import/image_processor.h"
#include "models/import/timm_config.h"
#include "models/import/transformers_config.h"

#include <stdlib.h>
#include <string.h>

typedef struct side_files {
    char processor_path[PATH_MAX];
    char config_path[PATH_MAX];
    json_t *processor; /* Each is NULL where there is none. */
    json_t *config;
} side_files;

/* Only a lack of memory is a failure; anything else leaves the model as it was. */
static pare_status pass_over(const char *path, pare_status status, const pare_error *cause,
                             pare_error *error) {
    if (status == PARE_OUT_OF_MEMORY) {
        return error_out_of_memory(error);
    }
    if (status != PARE_OK) {
        log_note("'%s' is not followed: %s", path, cause->message);
    }
    return PARE_OK;
}

static pare_status read_side_file(const char *model_path, const char *name, char path[PATH_MAX],
                                  json_t **out, pare_error *error) {
    TRY(side_config_path(model_path, name, path, error));
    pare_error cause;
    return path_exists(path) ? pass_over(path, json_read(path, "JSON", out, &cause), &cause, error)
                             : PARE_OK;
}

pare_status side_config_path(const char *model_path, const char *name, char path[PATH_MAX],
                             pare_error *error) {
    const int folder_length = (int)(basename(model_path) - model_path);
    TRY(path_format(path, error, "%.*s%s", folder_length, model_path, name));

    /* Repositories on the hub keep their ONNX files one folder down, in "onnx". */
    char folder[PATH_MAX];
    char resolved[PATH_MAX];
    TRY(path_format(folder, error, "%.*s.", folder_length, model_path));
    if (!path_exists(path) && realpath(folder, resolved) != NULL &&
        strcmp(basename(resolved), "onnx") == 0) {
        return path_format(path, error, "%.*s../%s", folder_length, model_path, name);
    }
    return PARE_OK;
}

static pare_status check_size(const preprocess_spec *spec, int width, int height,
                              pare_error *error) {
    return spec->width == width && spec->height == height
               ? PARE_OK
               : error_set(error, PARE_BAD_FILE,
                           "it is for %dx%d pixels, and the model takes %dx%d", width, height,
                           spec->width, spec->height);
}

static bool has_fixed_size(const graph_value *input, const preprocess_spec *spec) {
    const int64_t *sides = input->declared.dims + (spec->is_channels_last ? 1 : 2);
    return sides[0] != DIM_DYNAMIC || sides[1] != DIM_DYNAMIC;
}

static pare_status follow_processor(const side_files *files, model *subject, pare_error *error) {
    preprocess_spec spec;
    TRY(model_image_input(subject, 1, 1, &spec, error));
    TRY(image_processor_read(files->processor, json_text_at(files->config, "model_type"), &spec,
                             error));
    preprocess_spec own;
    TRY(model_image_input(subject, spec.width, spec.height, &own, error));
    if (preprocess_follows_image(&spec) && has_fixed_size(subject->graph->inputs[0], &own)) {
        spec = preprocess_at_fixed_size(&spec);
        spec.width = own.width;
        spec.height = own.height;
    }
    TRY(check_size(&own, spec.width, spec.height, error));
    subject->preprocess = spec;

    /* Optimum leaves even the channels dynamic. */
    graph_value *input = subject->graph->inputs[0];
    input->declared.dims[spec.is_channels_last ? 3 : 1] = spec.channels;
    input->dim_names[spec.is_channels_last ? 3 : 1] = NULL;
    return PARE_OK;
}

static pare_status apply_timm(const timm_config *config, size_t score_count, model *subject,
                              pare_error *error) {
    model described = *subject;
    TRY(model_image_input(subject, config->width, config->height, &described.preprocess, error));
    TRY(check_size(&described.preprocess, config->width, config->height, error));
    preprocess_set_convention(&described.preprocess, CONVENTION_IMAGENET);
    TRY(timm_config_apply(config, score_count, &described, error));
    *subject = described;
    return PARE_OK;
}

static pare_status follow_timm(const side_files *files, model *subject, pare_error *error) {
    size_t score_count;
    TRY(model_score_count(subject, &score_count, error));
    timm_config config;
    TRY(timm_config_read(files->config_path, &config, error));
    const pare_status status = apply_timm(&config, score_count, subject, error);
    timm_config_release(&config);
    return status;
}

/* The detectors whose outputs are DETR's, by the start of their model_type. */
static const struct {
    const char *model_type;
    detector_head head;
} detectors[] = {
    {"detr", HEAD_DETR},
    {"table-transformer", HEAD_DETR},
    {"conditional_detr", HEAD_SIGMOID_DETR},
    {"deformable_detr", HEAD_SIGMOID_DETR},
    {"rt_detr", HEAD_SIGMOID_DETR},
    {"d_fine", HEAD_SIGMOID_DETR},
};

/* NULL when there is none. */
static const graph_value *find_output(const model *subject, const char *name) {
    const graph_value *value = graph_find_value(subject->graph, name);
    return value != NULL && value->is_output ? value : NULL;
}

static pare_status follow_detector(const json_t *config, const shape *logits, model *subject,
                                   pare_error *error) {
    const char *type = json_text_at(config, "model_type");
    for (size_t i = 0; i < ARRAY_COUNT(detectors) && logits->rank == 3; i++) {
        const detector_head head = detectors[i].head;
        if (strncmp(type, detectors[i].model_type, strlen(detectors[i].model_type)) == 0) {
            const size_t count = (size_t)MAX(logits->dims[2] - (head == HEAD_DETR), 0);
            return transformers_describe_detector(config, head, count, subject, error);
        }
    }
    return error_set(error, PARE_UNSUPPORTED, "pare cannot decode the boxes of a '%.80s'", type);
}

/* Optimum's names for the outputs tell the head. `inferred` is a copy of the model. */
static pare_status follow_head(const json_t *config, const model *inferred, model *subject,
                               pare_error *error) {
    const graph_value *logits = find_output(inferred, "logits");
    const tensor *first = &inferred->graph->outputs[0]->tensor;
    const size_t label_count = json_object_size(json_object_get(config, "id2label"));
    if (logits != NULL && find_output(inferred, "pred_boxes") != NULL) {
        return follow_detector(config, &logits->tensor.shape, subject, error);
    }
    if (logits == NULL && (find_output(inferred, "last_hidden_state") != NULL ||
                           find_output(inferred, "image_embeds") != NULL)) {
        subject->task = TASK_EMBED;
    } else if (find_output(inferred, "predicted_depth") != NULL) {
        subject->task = TASK_IMAGE;
    } else if (score_row_length(first) > 0) {
        /* A model without a head has "id2label" too, so only one with as many scores counts. */
        const bool fits = logits != NULL || label_count == score_row_length(first);
        return fits ? transformers_describe_scores(config, score_row_length(first), subject, error)
                    : PARE_OK;
    } else if (logits != NULL && first->shape.rank == 4 &&
               (int64_t)label_count == first->shape.dims[1]) {
        TRY(transformers_describe_scores(config, label_count, subject, error));
        subject->task = TASK_SEGMENT;
    }
    return PARE_OK;
}

static pare_status follow_config(const json_t *config, model *subject, pare_error *error) {
    model copy;
    TRY(model_clone(subject, CLONE_SHARE_CONSTANTS, &copy, error));
    pare_status status = model_infer_typical(&copy, error);
    if (status == PARE_OK) {
        status = follow_head(config, &copy, subject, error);
    }
    model_release(&copy);
    return status;
}

static pare_status follow_preprocessing(const char *path, const side_files *files, model *subject,
                                        pare_error *error) {
    const bool is_timm = json_at(files->config, "pretrained_cfg.mean") != NULL;
    if (!is_timm && files->processor == NULL) {
        return PARE_OK;
    }
    pare_error cause;
    const char *source = is_timm ? files->config_path : files->processor_path;
    const pare_status status =
        is_timm ? follow_timm(files, subject, &cause) : follow_processor(files, subject, &cause);
    if (status == PARE_OK) {
        log_note("'%s' gives the preprocessing of '%s'", source, path);
    }
    return pass_over(source, status, &cause, error);
}

static pare_status describe(const char *path, side_files *files, model *subject,
                            pare_error *error) {
    TRY(read_side_file(path, "preprocessor_config.json", files->processor_path, &files->processor,
                       error));
    TRY(read_side_file(path, "config.json", files->config_path, &files->config, error));

    /* That comes first, since a transformer may take no other size. */
    TRY(follow_preprocessing(path, files, subject, error));
    const bool is_of_transformers = json_object_get(files->config, "id2label") != NULL ||
                                    json_object_get(files->config, "model_type") != NULL;
    if (!is_of_transformers || subject->task != NULL || subject->class_count > 0) {
        return PARE_OK;
    }
    pare_error cause;
    return pass_over(files->config_path, follow_config(files->config, subject, &cause), &cause,
                     error);
}

pare_status side_config_describe(const char *path, model *subject, pare_error *error) {
    if (subject->preprocess.channels != 0) {
        return PARE_OK;
    }
    side_files files = {0};
    const pare_status status = describe(path, &files, subject, error);
    json_decref(files.processor);
    json_decref(files.config);
    return status;
}
