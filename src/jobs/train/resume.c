/* Holds a job's settings against those of its checkpoint, and of the other ranks. */
#include "base/log.h"
#include "jobs/train/job.h"
#include "models/fingerprint.h"
#include "ranks/ranks.h"
#include "train/checkpoint.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static pare_status check_setting(const char *name, const json_t *stored, const json_t *wanted,
                                 pare_error *error) {
    if (json_is_string(stored) && json_is_string(wanted) &&
        fingerprint_has_outline(json_string_value(wanted), json_string_value(stored))) {
        return PARE_OK;
    }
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
    } else if (strcmp(before, now) != 0 && (json_is_true(stored) || json_is_true(wanted))) {
        status = error_set(error, PARE_FAILED, "it was made with --%s%s",
                           json_is_true(stored) ? "" : "no-", name);
    } else if (strcmp(before, now) != 0) {
        status =
            error_set(error, PARE_FAILED, "it was made with --%s %s, not %s", name, before, now);
    }
    free(before);
    free(now);
    return status;
}

static pare_status check_named(const train_job *job, const char *const *names, pare_error *error) {
    const json_t *stored = json_object_get(job->resumed, "settings");
    for (; *names != NULL; names++) {
        TRY(check_setting(*names, json_object_get(stored, *names),
                          json_object_get(job->settings, *names), error));
    }
    return PARE_OK;
}

/* What was given comes before the defaults that follow from it. */
static pare_status check_settings(const train_job *job, pare_error *error) {
    TRY(check_named(job, NAMES("data", "teacher", "recipe", "size", "seed"), error));
    const char *name;
    json_t *wanted;
    json_object_foreach(job->request->more_settings, name, wanted) {
        TRY(check_named(job, NAMES(name), error));
    }
    json_object_foreach(job->settings, name, wanted) {
        TRY(check_named(job, NAMES(name), error));
    }
    return PARE_OK;
}

/* A checkpoint of version 1 does not say how many steps its run has. The first row of its log gives
 * the steps of an epoch, and its settings the epochs. Without a log it counts as unfinished. */
static pare_status check_if_finished(const train_job *job, bool *is_finished, pare_error *error) {
    const long long step = json_integer_at(job->resumed, "step");
    if (json_at(job->resumed, "total_steps") != NULL) {
        *is_finished = step >= json_integer_at(job->resumed, "total_steps");
        return PARE_OK;
    }
    char path[PATH_MAX];
    char start[256] = "";
    TRY(path_format(path, error, "%s/" RUN_LOG_TABLE_NAME, job->log.folder));
    file_read_start(path, start, sizeof start - 1);
    char *rest = strchrnul(start, '\n');
    const double epoch = strtod(rest, &rest);
    const double epoch_steps = *rest == ',' ? strtod(rest + 1, NULL) / epoch : NAN;
    *is_finished =
        (double)step >= round(json_number_at(job->resumed, "settings.epochs") * epoch_steps);
    return PARE_OK;
}

static pare_status read_state(train_job *job, pare_error *error) {
    pare_status status = checkpoint_read_state(job->loop.checkpoint_folder, &job->resumed, error);
    if (job->request->recreates && (status == PARE_OK || status == PARE_BAD_FILE)) {
        json_decref(job->resumed);
        job->resumed = NULL;
        status = PARE_OK;
    }
    return status;
}

/* Unfinished work is either gone on from or left alone. Finished work is gone on from only if its
 * output is still to be written, or on request; otherwise the user means to train again. */
static pare_status decide(const train_job *job, bool *resumes, pare_error *error) {
    const char *folder = job->loop.checkpoint_folder;
    const bool is_asked = job->request->resumes;
    const long long step = json_integer_at(job->resumed, "step");
    bool is_finished;
    TRY(check_if_finished(job, &is_finished, error));
    pare_error cause;
    pare_status status = check_settings(job, &cause);
    if (status == PARE_OK && job->loop.step_limit > 0 && job->loop.step_limit < step) {
        status = error_set(&cause, PARE_FAILED, "it is at step %lld, past --max-steps", step);
    }
    if (status == PARE_OK) {
        *resumes = is_asked || !is_finished || !path_exists(job->request->output_path);
        return PARE_OK;
    }
    *resumes = false;
    if (status == PARE_FAILED && (job->request->may_replace_work || (is_finished && !is_asked))) {
        return PARE_OK;
    }
    return error_set(error, status,
                     "cannot resume from '%s': %s; repeat the first command, give another "
                     "--output, or --recreate to start afresh",
                     folder, cause.message);
}

static bool heeds_checkpoint(const train_job *job) {
    return job->loop.checkpoint_folder != NULL &&
           (!job->request->is_dry_run || job->request->resumes);
}

pare_status train_job_find_checkpoint(train_job *job, pare_error *error) {
    if (!heeds_checkpoint(job)) {
        return PARE_OK;
    }
    /* Reading may mend a checkpoint, which is for rank 0 to do. */
    TRY(ranks_agree(rank_is_lead() ? read_state(job, error) : PARE_OK, error));
    TRY(rank_is_lead() ? PARE_OK : read_state(job, error));
    if (json_integer_at(job->resumed, "version") == 1 &&
        check_named(job, NAMES("model", "data"), NULL) == PARE_OK) {
        bool is_finished;
        TRY(check_if_finished(job, &is_finished, error));
        job->has_fixed_defaults = !is_finished || job->request->resumes;
    }
    return PARE_OK;
}

pare_status train_job_resume(train_job *job, pare_error *error) {
    const char *folder = job->loop.checkpoint_folder;
    const bool is_asked = job->request->resumes;
    if (!heeds_checkpoint(job)) {
        return PARE_OK;
    }
    bool resumes = false;
    if (job->resumed != NULL) {
        TRY(decide(job, &resumes, error));
    } else if (is_asked) {
        log_note("there is no checkpoint at '%s', so training starts afresh", folder);
    }
    if (!resumes) {
        json_decref(job->resumed);
        job->resumed = NULL;
        return PARE_OK;
    }
    log_note("resuming after step %lld", json_integer_at(job->resumed, "step"));
    job->loop.resumed = job->resumed;
    const fingerprint wanted = description_fingerprint(&job->subject);
    model_release(&job->subject);
    TRY(checkpoint_read_model(folder, &job->subject, &job->resumed_attachment, error));

    /* The settings of version 1 leave out what the model's own file says. */
    if (json_integer_at(job->resumed, "version") == 1 &&
        strcmp(description_fingerprint(&job->subject).text, wanted.text) != 0) {
        return error_set(error, PARE_FAILED,
                         "cannot resume from '%s': the model's preprocessing or classes have "
                         "changed; --recreate starts afresh",
                         folder);
    }
    return PARE_OK;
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
