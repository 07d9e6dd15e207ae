/* Opens the training split, with labels that index a model's scores. */
#include "jobs/labelled_input.h"

#include "models/image_input.h"
#include "tasks/task.h"

/* Within a batch, the images' gradients cancel; small ones keep more of them. */
#define BATCH_SIZE 8

pare_status labelled_input_init(labelled_input *data, const sample_request *request,
                                const model *subject, pare_error *error) {
    const char *folder = request->path;
    *data = (labelled_input){0};
    if (!path_may_be_dataset(folder)) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "the loss needs labels, which '%s' lacks; give a data set's folder",
                         folder);
    }
    const task_def *task;
    TRY(task_of(subject, &task, error));
    TRY(task_require_objective(task, "the loss", error));
    const dataset_options listing = {.split = SPLIT_TRAIN,
                                     .truth = task->truth,
                                     .class_names = subject->class_names,
                                     .class_count = subject->class_count,
                                     .is_strict = request->is_strict,
                                     .is_quiet = true};
    size_t score_count;
    TRY(dataset_open(folder, &listing, &data->images, error));
    TRY(task_count_classes(subject, &score_count, error));
    if (score_count != dataset_class_count(data->images)) {
        return error_set(error, PARE_FAILED,
                         "it gives %zu scores, but '%s' has %zu classes; train it on this data "
                         "first, or give --labels",
                         score_count, folder, dataset_class_count(data->images));
    }
    labelled_batches *batches = &data->batches;
    TRY(model_preprocess(subject, request->name, &batches->preprocess, error));
    const loader_options options = {.preprocess = batches->preprocess,
                                    .batch_size = BATCH_SIZE,
                                    .shuffle = true,
                                    .fill_batches = true,
                                    .is_on_demand = true,
                                    .limit = request->limit,
                                    .thread_count = request->thread_count};
    TRY(loader_create(data->images, &options, &batches->source, error));
    batches->batch_size = BATCH_SIZE;
    batches->count = loader_batch_count(batches->source);
    return PARE_OK;
}

void labelled_input_release(labelled_input *data) {
    loader_free(data->batches.source);
    dataset_free(data->images);
}
