/* Loads pretrained weights into their architecture, and saves the model. */
#include "jobs/pull.h"

#include "base/log.h"
#include "models/import/pretrained.h"
#include "models/model_file.h"

/* A classifier's weights may have been trained on any pixels, so none are stored for them. A
 * detector's checkpoint comes from one program, whose pixels are known; and a backbone is still to
 * be trained. */
static pare_status describe(const model_request *request, pretrained_model *pulled,
                            pare_error *error) {
    model *subject = &pulled->network;
    if (pulled->has_assumed_pixels && model_has_task(subject, TASK_CLASSIFY) &&
        !description_has_normalization(&request->description)) {
        subject->preprocess = (preprocess_spec){0};
        log_note("'%s' does not say how its images are prepared, so no preprocessing is stored; "
                 "--preprocess gives it",
                 request->path);
    }
    return model_describe(request, subject, error);
}

pare_status job_pull(const pull_request *request, json_t **result, pare_error *error) {
    const architecture *design = request->design;
    pretrained_model pulled;
    TRY(pretrained_load(request->model.path, design, request->size, &pulled, error));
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
        json_pack("{s:o, s:s, s:I, s:i, s:i, s:i}", "output", json_text(output), "architecture",
                  pulled.design->name, "classes", (json_int_t)pulled.class_count, "channels",
                  input.channels, "width", input.width, "height", input.height);

done:
    model_release(&pulled.network);
    return status;
}
