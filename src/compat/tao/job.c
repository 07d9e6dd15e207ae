/* What the commands do around pare's jobs. */
#include "compat/tao/tao.h"

#include "base/file.h"
#include "base/log.h"
#include "compat/tao/network.h"
#include "jobs/model_input.h"

model_request tao_model_request(const tao_job *job, const char *command, const char *path) {
    if (step_flag(job->call, "verbose")) {
        log_note("pare %s %s", command, path);
    }
    return (model_request){path, .thread_count = step_threads(job->call)};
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

static void describe_normalization(const preprocess_spec *spec, model_description *out) {
    out->mean.count = out->deviation.count = (size_t)MIN(spec->channels, 3);
    for (size_t i = 0; i < out->mean.count; i++) {
        out->mean.values[i] = spec->mean[i];
        out->deviation.values[i] = 1.0 / spec->scale[i];
    }
    out->white = (optional_integer)SET_TO(255);
    out->is_bgr = (optional_flag){spec->channels > 1, spec->is_bgr};
}

pare_status tao_describe_model(tao_job *job, const char *block, const text_list *classes,
                               model_description *out, pare_error *error) {
    const preprocess_spec *own = &job->subject.preprocess;
    if (job->spec != NULL) {
        const preprocess_spec wanted = spec_preprocessing(job->spec, block);
        const bool crops = wanted.rule == RESIZE_CENTER_CROP;
        const bool is_alike = own->width == wanted.width && own->height == wanted.height &&
                              preprocess_normalizes_alike(own, &wanted);
        if (own->channels == 0) {
            describe_normalization(&wanted, out);
        } else if (!is_alike) {
            log_warning("the model stores another size or preprocessing than the spec's, and its "
                        "own is used");
        }
        if (own->channels == 0 || is_alike) {
            out->resize_rule =
                (optional_integer)SET_TO(crops ? RESIZE_CENTER_CROP : RESIZE_STRETCH);
            out->crop_fraction = (optional_number){crops, wanted.crop_fraction};
            out->resize_filter = (optional_integer)SET_TO(
                wanted.filter == FILTER_BICUBIC ? FILTER_BICUBIC : FILTER_BILINEAR);
        }
    }
    if (classes == NULL || classes->count == 0) {
        return PARE_OK;
    }
    out->labels_path = arena_format(step_memory(job->call), "%s/labels.txt", job->scratch);
    return out->labels_path == NULL ? error_out_of_memory(error)
                                    : classes_save(classes, out->labels_path, error);
}

pare_status tao_refuse_to_overwrite(const char *path, pare_error *error) {
    return path_exists(path)
               ? error_set(error, PARE_FAILED,
                           "'%s' exists already; remove it, or give another name", path)
               : PARE_OK;
}
