/* Finds the configuration beside a model, and checks that it is that model's. */
#include "models/import/side_config.h"

#include "base/file.h"
#include "base/log.h"
#include "formats/json.h"
#include "models/image_input.h"
#include "models/import/image_processor.h"
#include "models/import/timm_config.h"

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

static pare_status follow_processor(const side_files *files, model *subject, pare_error *error) {
    preprocess_spec spec;
    TRY(model_image_input(subject, 1, 1, &spec, error));
    TRY(image_processor_read(files->processor, json_text_at(files->config, "model_type"), &spec,
                             error));
    preprocess_spec own;
    TRY(model_image_input(subject, spec.width, spec.height, &own, error));
    TRY(check_size(&own, spec.width, spec.height, error));
    subject->preprocess = spec;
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

static pare_status follow_timm(const side_files *files, size_t score_count, model *subject,
                               pare_error *error) {
    timm_config config;
    TRY(timm_config_read(files->config_path, &config, error));
    const pare_status status = apply_timm(&config, score_count, subject, error);
    timm_config_release(&config);
    return status;
}

/* A model without a head has "id2label" too, so only one with as many scores counts. */
static pare_status follow_labels(const json_t *config, size_t score_count, model *subject,
                                 pare_error *error) {
    const json_t *labels = json_object_get(config, "id2label");
    if (score_count == 0 || json_object_size(labels) != score_count) {
        return PARE_OK;
    }
    const char *problem = json_text_at(config, "problem_type");
    if (strcmp(problem, "regression") == 0 || strcmp(problem, "multi_label_classification") == 0) {
        subject->task = TASK_RAW;
        return PARE_OK;
    }
    arena *memory = &subject->graph->memory;
    const char **names = arena_allocate(memory, score_count, sizeof *names);
    bool has_real_name = false;
    for (size_t i = 0; i < score_count && !memory->failed; i++) {
        char placeholder[32];
        snprintf(placeholder, sizeof placeholder, "LABEL_%zu", i);
        const json_t *name = json_object_get(labels, placeholder + strlen("LABEL_"));
        if (!json_is_string(name) && !json_is_number(name)) {
            return error_set(error, PARE_BAD_FILE, "id2label has no name for %zu", i);
        }
        names[i] = json_scalar_text(name, memory);
        has_real_name |= names[i] != NULL && strcmp(names[i], placeholder) != 0;
    }
    TRY(graph_check(subject->graph, error));
    subject->task = score_count > 1 ? TASK_CLASSIFY : NULL;
    return has_real_name ? model_set_classes(subject, names, score_count, error) : PARE_OK;
}

static pare_status describe(const char *path, side_files *files, model *subject,
                            pare_error *error) {
    TRY(read_side_file(path, "preprocessor_config.json", files->processor_path, &files->processor,
                       error));
    TRY(read_side_file(path, "config.json", files->config_path, &files->config, error));
    const bool is_timm = json_at(files->config, "pretrained_cfg.mean") != NULL;
    size_t score_count = 0;
    if (is_timm || json_at(files->config, "id2label") != NULL) {
        TRY(model_score_count(subject, &score_count, error));
    }
    pare_error cause;
    if (subject->task == NULL && subject->class_count == 0) {
        TRY(pass_over(files->config_path,
                      follow_labels(files->config, score_count, subject, &cause), &cause, error));
    }
    if (!is_timm && files->processor == NULL) {
        return PARE_OK;
    }
    const char *source = is_timm ? files->config_path : files->processor_path;
    const pare_status status = is_timm ? follow_timm(files, score_count, subject, &cause)
                                       : follow_processor(files, subject, &cause);
    if (status == PARE_OK) {
        log_note("'%s' gives the preprocessing of '%s'", source, path);
    }
    return pass_over(source, status, &cause, error);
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
