/* Feeds a model from images or from ready tensors. */
#include "measure/sample_input.h"

#include "models/image_input.h"
#include "ops/infer.h"
#include "runtime/feed.h"
#include "tasks/task.h"

#include <stdlib.h>

static pare_status read_images(void *user, size_t index, const float **values, size_t *count,
                               pare_error *error) {
    const batch *next;
    sample_input *data = user;
    TRY(loader_get(data->batches, 0, index, &next, error));
    preprocess_spec sized = data->preprocess;
    sized.width = next->width;
    sized.height = next->height;
    data->last_shape = feed_batch_shape(&sized, data->source.batch_shape.dims[0]);
    *values = next->images;
    *count = next->count;
    return PARE_OK;
}

static pare_status open_images(const sample_request *request, const model *subject,
                               size_t batch_size, sample_input *data, pare_error *error) {
    const preprocess_spec *spec = &data->preprocess;
    TRY(model_preprocess(subject, request->name, &data->preprocess, error));
    const bool follows_images = preprocess_follows_image(spec);
    const loader_options options = {.preprocess = *spec,
                                    .lets_size_follow = true,
                                    .batch_size = follows_images ? 1 : batch_size,
                                    .limit = request->limit,
                                    .thread_count = request->thread_count};
    const task_def *task;
    const dataset_options listing = {.truth = task_of(subject, &task, NULL) == PARE_OK ? task->truth
                                                                                       : TRUTH_NONE,
                                     .split = SPLIT_ANY,
                                     .holds_out_unlabelled = request->holds_out,
                                     .needs_no_labels = true,
                                     .is_strict = request->is_strict,
                                     .is_quiet = request->is_quiet};
    TRY(dataset_open(request->path, &listing, &data->images, error));
    TRY(loader_create(data->images, &options, &data->batches, error));
    data->source = (sample_source){.batch_shape = feed_batch_shape(spec, (int64_t)batch_size),
                                   .batch_count = loader_batch_count(data->batches),
                                   .read = read_images,
                                   .user = data,
                                   .last_shape = follows_images ? &data->last_shape : NULL};
    return PARE_OK;
}

static pare_status read_tensors(void *user, size_t index, const float **values, size_t *count,
                                pare_error *error) {
    (void)error;
    const sample_input *data = user;
    const shape *dims = &data->source.batch_shape;
    mapped_file_evict(&data->tensors.mapping, data->tensors.mapping.data,
                      data->tensors.mapping.size);
    const int64_t first = (int64_t)index * shape_count(dims);
    *count = MIN((size_t)dims->dims[0], data->tensor_count - index * dims->dims[0]);
    *values = data->widened != NULL ? data->widened : (float *)data->tensors.array.data + first;
    const int64_t element_count = (int64_t)*count * shape_product(dims, 1, dims->rank);
    for (int64_t i = 0; data->widened != NULL && i < element_count; i++) {
        data->widened[i] = (float)tensor_get_byte(&data->tensors.array, first + i);
    }
    return PARE_OK;
}

static pare_status open_tensors(const sample_request *request, pare_type type, size_t batch_size,
                                sample_input *data, pare_error *error) {
    const char *path = request->path;
    TRY(npy_read(path, &data->tensors, error));
    shape dims = data->tensors.array.shape;
    if (data->tensors.array.type != type || dims.rank < 2 || shape_count(&dims) == 0) {
        return error_set(error, PARE_BAD_FILE,
                         "'%s' must hold %s inputs, stacked along its first axis", path,
                         type_name(type));
    }
    int64_t limit = (int64_t)request->limit;
    data->tensor_count = (size_t)(limit == 0 ? dims.dims[0] : MIN(limit, dims.dims[0]));
    dims.dims[0] = (int64_t)batch_size;
    if (type == PARE_UINT8) {
        TRY(shape_check(&dims, error));
        data->widened = calloc((size_t)shape_count(&dims), sizeof(float));
        TRY(data->widened == NULL ? error_out_of_memory(error) : PARE_OK);
    }
    data->source = (sample_source){
        .batch_shape = dims,
        .batch_count = (size_t)divide_up((int64_t)data->tensor_count, (int64_t)batch_size),
        .read = read_tensors,
        .user = data};
    return PARE_OK;
}

pare_status sample_input_open(sample_input *data, const sample_request *request,
                              const model *subject, pare_error *error) {
    /* Every observed tensor is held at once, so a batch of one keeps the memory least. */
    size_t batch_size = (size_t)MAX(graph_fixed_batch_size(subject->graph), 1);
    *data = (sample_input){0};
    return path_may_be_dataset(request->path)
               ? open_images(request, subject, batch_size, data, error)
               : open_tensors(request, model_takes_bytes(subject) ? PARE_UINT8 : PARE_FLOAT32,
                              batch_size, data, error);
}

void sample_input_release(sample_input *data) {
    loader_free(data->batches);
    dataset_free(data->images);
    npy_release(&data->tensors);
    free(data->widened);
}
