/* What the commands do around pare's steps. */
#include "compat/tao/tao.h"

#include "base/file.h"
#include "base/log.h"
#include "compat/tao/network.h"
#include "jobs/model_input.h"

#include <stdlib.h>
#include <string.h>

pare_status tao_run_step(const step_call *call, const char *name, json_t *options, json_t **result,
                         pare_error *error) {
    json_merge(&options, json_pack("{s:s*}", "threads", step_text(call, "threads")));
    if (options != NULL && step_declares(call, "verbose") && step_flag(call, "verbose")) {
        char *text = json_write(options, JSON_REAL_PRECISION(9));
        log_note("pare %s %s", name, text == NULL ? "" : text);
        free(text);
    }
    json_t *own;
    const pare_status status = step_run_json(step_peers(call), name, options, &own, error);
    json_decref(options);
    if (result != NULL && status == PARE_OK) {
        *result = json_incref(own);
    }
    json_decref(own);
    return status;
}

pare_status tao_run_job(step_call *call, spec_use use, tao_work *work, json_t **result,
                        pare_error *error) {
    tao_job job = {.call = call};
    TRY(folder_create_temporary(job.scratch, error));
    const char *path =
        step_declares(call, "experiment_spec") ? step_text(call, "experiment_spec") : NULL;
    pare_status status = path == NULL ? PARE_OK : spec_read(path, use, &job.spec, error);
    if (status == PARE_OK) {
        status = work(&job, result, error);
    }
    if (status != PARE_OK) {
        json_decref(*result);
        *result = NULL;
    }
    path_remove(job.scratch, NULL);
    dataset_free(job.data);
    model_release(&job.subject);
    json_decref(job.spec);
    return status;
}

pare_status tao_open_model(tao_job *job, const char *path, pare_error *error) {
    model_release(&job->subject);
    TRY(model_load_for_editing(path, &job->subject, error));
    return model_infer_typical(&job->subject, error);
}

static json_t *describe_normalization(const preprocess_spec *spec) {
    json_t *means = json_array();
    json_t *deviations = json_array();
    for (int i = 0; i < MIN(spec->channels, 3); i++) {
        json_push(&means, json_real(spec->mean[i]));
        json_push(&deviations, json_real(1.0 / spec->scale[i]));
    }
    return json_pack("{s:o, s:o, s:s, s:s*}", "mean", means, "std", deviations, "pixel-range",
                     "255", "color",
                     spec->channels == 1 ? NULL
                     : spec->is_bgr      ? "bgr"
                                         : "rgb");
}

pare_status tao_describe_model(tao_job *job, const char *block, const text_list *classes,
                               json_t **options, pare_error *error) {
    const preprocess_spec *own = &job->subject.preprocess;
    if (job->spec != NULL) {
        const preprocess_spec wanted = spec_preprocessing(job->spec, block);
        const bool crops = wanted.rule == RESIZE_CENTER_CROP;
        const bool is_alike = own->width == wanted.width && own->height == wanted.height &&
                              preprocess_normalizes_alike(own, &wanted);
        if (own->channels == 0) {
            json_merge(options, describe_normalization(&wanted));
        } else if (!is_alike) {
            log_warning("the model stores another size or preprocessing than the spec's, and its "
                        "own is used");
        }
        if (own->channels == 0 || is_alike) {
            json_merge(options,
                       json_pack("{s:s, s:o*, s:s}", "resize", crops ? "crop" : "stretch",
                                 "crop-fraction", crops ? json_real(wanted.crop_fraction) : NULL,
                                 "interpolation",
                                 wanted.filter == FILTER_BICUBIC ? "bicubic" : "bilinear"));
        }
    }
    if (classes == NULL || classes->count == 0) {
        return PARE_OK;
    }
    char path[PATH_MAX];
    TRY(path_format(path, error, "%s/labels.txt", job->scratch));
    json_merge(options, json_pack("{s:o}", "labels", json_text(path)));
    return classes_save(classes, path, error);
}

pare_status tao_refuse_to_overwrite(const char *path, pare_error *error) {
    return path_exists(path)
               ? error_set(error, PARE_FAILED,
                           "'%s' exists already; remove it, or give another name", path)
               : PARE_OK;
}
