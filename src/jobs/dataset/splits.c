/* Opens and reads a whole data set. */
#include "base/cancel.h"
#include "base/log.h"
#include "jobs/dataset/dataset.h"
#include "tasks/task.h"

pare_status all_splits_open(all_splits *self, const dataset_request *request, bool only_reports,
                            pare_error *error) {
    const char *folder = request->source;
    const task_def *task;
    TRY(task_named(request->task != NULL ? request->task : TASK_CLASSIFY, &task, error));
    dataset_options options = {.split = SPLIT_ALL,
                               .needs_no_labels = request->task == NULL,
                               .truth = request->task != NULL ? task->truth : TRUTH_NONE,
                               .is_verbatim = true,
                               .defers_losses = only_reports,
                               .is_quiet = only_reports};

    /* Data that is not split is taken whole, without a part that is set aside. */
    const pare_status status = dataset_open(folder, &options, &self->first, error);
    options.split = SPLIT_ANY;
    TRY(status == PARE_INVALID_ARGUMENT ? dataset_open(folder, &options, &self->first, error)
                                        : status);
    bool is_first = true;
    for (options.split = 0; options.split < SPLIT_COUNT; options.split++) {
        if (dataset_has_split(self->first, options.split)) {
            self->parts[options.split] = is_first ? self->first : NULL;
            TRY(is_first ? PARE_OK
                         : dataset_open(folder, &options, &self->parts[options.split], error));
            is_first = false;
        }
    }
    return PARE_OK;
}

void all_splits_release(all_splits *self) {
    for (size_t i = 0; i < SPLIT_COUNT; i++) {
        dataset_free(self->parts[i]);
    }
    sample_release(&self->item);
}

static pare_status visit_split(all_splits *self, dataset_split split, progress *bar,
                               sample_visitor *visit, void *user, pare_error *error) {
    for (size_t i = 0; i < dataset_count(self->parts[split]); i++) {
        pare_error cause;
        TRY(cancel_check(error));
        const pare_status status = dataset_read_or_fail(self->parts[split], i, &self->item, &cause);
        if (status == PARE_OUT_OF_MEMORY) {
            return error_out_of_memory(error);
        }
        if (status != PARE_OK) {
            self->broken_count++;
            TRY(dataset_count_as_broken(self->parts[split], i, cause.message, error));
        }
        TRY(visit(user, split, i, status == PARE_OK ? NULL : cause.message, error));
        progress_update(bar, (int64_t)i + 1, NULL);
    }
    return PARE_OK;
}

pare_status all_splits_check_losses(all_splits *self, pare_error *error) {
    for (dataset_split split = 0; split < SPLIT_COUNT; split++) {
        if (self->parts[split] != NULL) {
            TRY(dataset_check_losses(self->parts[split], error));
        }
    }
    return PARE_OK;
}

pare_status all_splits_visit(all_splits *self, sample_visitor *visit, void *user,
                             pare_error *error) {
    pare_status status = PARE_OK;
    self->broken_count = 0;
    for (dataset_split split = 0; split < SPLIT_COUNT && status == PARE_OK; split++) {
        if (self->parts[split] != NULL) {
            progress bar;
            progress_start(&bar, dataset_split_name(split), 0,
                           (int64_t)dataset_count(self->parts[split]));
            status = visit_split(self, split, &bar, visit, user, error);
            progress_finish(&bar);
        }
    }
    return status;
}
