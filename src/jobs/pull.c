/* Loads pretrained weights into their architecture, and saves the model. */
#include "jobs/pull.h"

#include "base/log.h"
#include "models/import/pretrained.h"
#include "models/model_file.h"

#include <string.h>

/* A classifier's weights may have been trained on any pixels, so none are stored for them, nor for
 * the families that are not built in. A built-in detector's checkpoint comes from one program,
 * whose pixels are known; and a backbone is still to be trained. */
static pare_status describe(const model_request *request, pretrained_model *pulled,
                            pare_error *error) {
    model *subject = &pulled->network;
    if (pulled->has_assumed_pixels &&
        (model_has_task(subject, TASK_CLASSIFY) || pulled->design == NULL) &&
        !description_has_normalization(&request->description)) {
        subject->preprocess = (preprocess_spec){0};
        log_note("'%s' does not say how its images are prepared, so no preprocessing is stored; "
                 "--preprocess gives it",
                 request->path);
    }
    return model_describe(request, subject, error);
}

/* `snapshot` may be NULL. */
static pare_status pull(const pull_request *request, const hub_snapshot *snapshot, json_t **result,
                        pare_error *error) {
    const char *asked = request->architecture_name;
    const architecture *design = asked == NULL ? NULL : architecture_find(asked);
    pretrained_model pulled;
    TRY(pretrained_open(&(pretrained_request){request->model.path, snapshot, asked, request->size},
                        &pulled, error));
    const char *output = request->output_path;
    pare_status status;
    if (design != NULL && pulled.design != design) {
        const int side = request->size;
        log_note("the weights are a classifier's, so the rest of %s is untrained", design->name);
        pulled.design = design;
        pulled.class_count = (size_t)design->default_class_count;
        TRY_OR_DONE(architecture_add_head(design,
                                          &(architecture_options){.width = side, .height = side},
                                          &pulled.network, error));
    }
    const preprocess_spec input = pulled.network.preprocess;
    TRY_OR_DONE(describe(&request->model, &pulled, error));
    TRY_OR_DONE(model_save(&pulled.network, output, error));
    *result =
        json_pack("{s:o, s:o, s:o, s:I, s:i, s:i, s:i, s:b}", "output", json_text(output),
                  "architecture", json_text(design != NULL ? design->name : pulled.name), "task",
                  json_text(pulled.network.task), "classes", (json_int_t)pulled.class_count,
                  "channels", input.channels, "width", input.width, "height", input.height,
                  "follows_image", preprocess_follows_image(&input));

done:
    model_release(&pulled.network);
    return status;
}

pare_status job_pull(const pull_request *request, json_t **result, pare_error *error) {
    return pull(request, NULL, result, error);
}

/* The file has the model's name, which `serve` and `deploy` take from it. */
static pare_status pull_once(const char *name, char path[PATH_MAX], pare_error *error) {
    hub_snapshot snapshot;
    TRY(hub_open(name, &snapshot, error));
    const int owner_length = (int)strcspn(name, "/") + 1;
    TRY(path_format(path, error, "%s/pulled-" TEXT_OF(PULL_VERSION) "/%.*s.onnx",
                    snapshot.own_folder, snapshot.model_length - owner_length,
                    name + owner_length));
    if (path_exists(path)) {
        return PARE_OK;
    }
    json_t *result = NULL;
    const pull_request request = {.model = {.path = name}, .output_path = path};
    const pare_status status = pull(&request, &snapshot, &result, error);
    json_decref(result);
    return status;
}

pare_status model_pull_if_named(const char **path, arena *memory, pare_error *error) {
    if (!hub_name_is_meant(".", *path)) {
        return PARE_OK;
    }
    char pulled[PATH_MAX];
    const pare_status status = pull_once(*path, pulled, error);
    if (status != PARE_OK) {
        return status == PARE_IO_ERROR
                   ? error_prepend(error, status, "there is no file '%s', nor could it be pulled",
                                   *path)
                   : status;
    }
    const char *copy = arena_text(memory, pulled);
    *path = copy != NULL ? copy : *path;
    return copy != NULL ? PARE_OK : error_out_of_memory(error);
}
