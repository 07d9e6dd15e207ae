/* Holds a job's settings against those of its checkpoint, and of the other ranks. */
#include "base/log.h"
#include "ranks/ranks.h"
#include "steps/train_job.h"
#include "train/checkpoint.h"
#include "train/fingerprint.h"

#include <stdlib.h>
#include <string.h>

static pare_status check_setting(const char *name, const json_t *stored, const json_t *wanted,
                                 pare_error *error) {
    const size_t style = JSON_ENCODE_ANY | JSON_REAL_PRECISION(15);
    char *before = json_write(stored == NULL ? json_null() : stored, style);
    char *now = json_write(wanted, style);
    const bool is_input = strcmp(name, "data") == 0 || strcmp(name, "model") == 0 ||
                          strcmp(name, "teacher") == 0 || strcmp(name, "recipe") == 0;
    pare_status status = PARE_OK;
    if (before == NULL || now == NULL) {
        status = error_out_of_memory(error);
    } else if (strcmp(before, now) != 0 && is_input) {
        status = error_set(error, PARE_FAILED, "the %s has changed", name);
    } else if (strcmp(before, now) != 0) {
        status =
            error_set(error, PARE_FAILED, "it was made with --%s %s, not %s", name, before, now);
    }
    free(before);
    free(now);
    return status;
}

/* What was given comes before the defaults that follow from it. */
static pare_status check_settings(const train_job *job, pare_error *error) {
    const json_t *stored = json_object_get(job->resumed, "settings");
    for (const char *const *name = NAMES("data", "teacher", "recipe", "size", "seed");
         *name != NULL; name++) {
        TRY(check_setting(*name, json_object_get(stored, *name),
                          json_object_get(job->settings, *name), error));
    }
    const char *name;
    json_t *wanted;
    json_object_foreach(job->settings, name, wanted) {
        TRY(check_setting(name, json_object_get(stored, name), wanted, error));
    }
    return PARE_OK;
}

pare_status train_job_resume(train_job *job, pare_error *error) {
    const char *folder = job->loop.checkpoint_folder;
    /* Reading may mend a checkpoint, which is for rank 0 to do. */
    TRY(ranks_agree(rank_is_lead() ? checkpoint_read_state(folder, &job->resumed, error) : PARE_OK,
                    error));
    TRY(rank_is_lead() ? PARE_OK : checkpoint_read_state(folder, &job->resumed, error));
    if (job->resumed == NULL) {
        log_note("there is no checkpoint at '%s', so training starts afresh", folder);
        return PARE_OK;
    }
    pare_error cause;
    pare_status status = check_settings(job, &cause);
    if (status != PARE_OK) {
        return error_set(error, status,
                         "cannot resume from '%s': %s; repeat the first command, or leave out "
                         "--resume to start afresh",
                         folder, cause.message);
    }
    log_note("resuming after step %lld", json_integer_at(job->resumed, "step"));
    job->loop.resumed = job->resumed;
    model_release(&job->subject);
    return checkpoint_read_model(folder, &job->subject, error);
}

/* Ranks that saw other files would wait for each other at different places. */
pare_status train_job_check_ranks(const train_job *job, pare_error *error) {
    json_t *device_name = json_string(job->options.device);
    const struct {
        const char *name;
        fingerprint own;
    } facts[] = {{"model, data or recipe", json_fingerprint(job->settings)},
                 {"checkpoint", json_fingerprint(job->resumed)},
                 {"kind of device", json_fingerprint(device_name)}};
    json_decref(device_name);
    for (size_t i = 0; i < ARRAY_COUNT(facts); i++) {
        fingerprint lead = facts[i].own;
        TRY(ranks_follow_lead(&lead, sizeof lead, error));
        if (strcmp(lead.text, facts[i].own.text) != 0) {
            return error_set(error, PARE_FAILED,
                             "it has another %s than rank 0; all ranks need the same files, under "
                             "the same paths",
                             facts[i].name);
        }
    }
    return PARE_OK;
}
