/* Runs a training job from its request to its saved model. */
#include "base/log.h"
#include "device/backends.h"
#include "jobs/train/files.h"
#include "ranks/ranks.h"

static pare_status train(train_job *job, json_t **result, pare_error *error) {
    const char *output = job->request->output_path;
    TRY(job->resumed == NULL ? train_job_warm_up(job, error) : PARE_OK);
    json_t *figures;
    TRY(train_loop_run(&job->loop, &figures, error));
    pare_status status = dataset_share_broken(job->data, error);
    const size_t broken_count =
        dataset_broken_count(job->data) +
        (job->validation_data == NULL ? 0 : dataset_broken_count(job->validation_data));
    json_t *whole = json_pack("{s:o, s:o, s:o, s:s, s:I, s:i, s:I}", "output", json_text(output),
                              "checkpoint", json_text(job->loop.checkpoint_folder), "logs",
                              json_text(job->log.folder), "precision", train_job_precision(job),
                              "batch_size", (json_int_t)job->batching.batch_size, "workers",
                              rank_count(), "skipped", (json_int_t)broken_count);
    json_merge(&whole, json_pack("{s:s}", "device", job->options.device));
    json_merge(&whole, figures);
    if (status == PARE_OK) {
        status = whole == NULL ? error_out_of_memory(error) : train_job_save(job, whole, error);
    }
    *result = status == PARE_OK ? json_incref(whole) : NULL;
    json_decref(whole);
    return status;
}

pare_status job_train(const train_request *request, json_t **result, pare_error *error) {
    device_description found;
    TRY(backend_describe(request->device, &found, error));
    if (!device_is_cpu(request->device) && rank_neighbour_count() > found.count) {
        log_warning("%d workers share this machine's %d GPUs, which is no faster than one for each",
                    rank_neighbour_count(), found.count);
    }
    train_job job = {.request = request};
    train_files files;
    pare_status status;
    TRY_OR_DONE(train_files_open(&files, request, error));
    TRY_OR_DONE(train_job_open(&job, error));
    if (request->is_dry_run) {
        *result = train_job_describe(&job);
        goto done;
    }
    TRY_OR_DONE(train_files_begin(&files, &job, error));
    status = train_files_end(&files, train(&job, result, error), error);

done:
    train_files_release(&files);
    train_job_release(&job);
    return status;
}
