/* Feeds calibration from images or from ready tensors. */
#include "steps/calibration.h"

#include "base/file.h"
#include "data/loader.h"
#include "formats/npy.h"
#include "ops/infer.h"
#include "quant/calibrate.h"
#include "steps/model_defaults.h"
#include "steps/model_input.h"

typedef struct calibration_data {
    calibration_source source;
    dataset *images;
    loader *batches;
    npy_file tensors;
    size_t tensor_count; /* How many of them are used. */
} calibration_data;

pare_status step_prepare_model(const step_call *call, prepared_model *out, pare_error *error) {
    const char *path = step_text(call, "model");
    TRY(step_open_model(path, &out->model, error));
    pare_status status = quant_prepare(&out->model, &out->places, error);
    if (status != PARE_OK) {
        return error_prepend(error, status, "cannot quantize '%s'", path);
    }
    out->ranges =
        arena_allocate(&out->model.graph->memory, out->places.observed_count, sizeof *out->ranges);
    return graph_check(out->model.graph, error);
}

static pare_status read_images(void *user, size_t index, const float **values, size_t *count,
                               pare_error *error) {
    const batch *next;
    TRY(loader_get(((calibration_data *)user)->batches, 0, index, &next, error));
    *values = next->images;
    *count = next->count;
    return PARE_OK;
}

static pare_status open_images(const step_call *call, const model *subject, size_t batch_size,
                               calibration_data *data, pare_error *error) {
    loader_options options = {.batch_size = batch_size,
                              .limit = (size_t)step_integer(call, "subset"),
                              .thread_count = step_threads(call)};
    const preprocess_spec *spec = &options.preprocess;
    TRY(step_model_preprocess(subject, step_text(call, "model"), &options.preprocess, error));
    dataset_options listing = {.split = SPLIT_ANY, .is_strict = step_flag(call, "strict")};
    TRY(dataset_open(step_text(call, "data"), &listing, &data->images, error));
    TRY(loader_create(data->images, &options, &data->batches, error));
    int64_t count = (int64_t)batch_size;
    data->source = (calibration_source){
        .batch_shape = spec->is_channels_last
                           ? SHAPE(count, spec->height, spec->width, spec->channels)
                           : SHAPE(count, spec->channels, spec->height, spec->width),
        .batch_count = loader_batch_count(data->batches),
        .read = read_images,
        .user = data};
    return PARE_OK;
}

static pare_status read_tensors(void *user, size_t index, const float **values, size_t *count,
                                pare_error *error) {
    (void)error;
    const calibration_data *data = user;
    const shape *dims = &data->source.batch_shape;
    *values = (float *)data->tensors.array.data + index * shape_count(dims);
    *count = MIN((size_t)dims->dims[0], data->tensor_count - index * dims->dims[0]);
    return PARE_OK;
}

static pare_status open_tensors(const step_call *call, size_t batch_size, calibration_data *data,
                                pare_error *error) {
    const char *path = step_text(call, "data");
    TRY(npy_read(path, &data->tensors, error));
    shape dims = data->tensors.array.shape;
    if (data->tensors.array.type != PARE_FLOAT32 || dims.rank < 2 || shape_count(&dims) == 0) {
        return error_set(error, PARE_BAD_FILE,
                         "'%s' must hold float32 inputs, stacked along its first axis", path);
    }
    int64_t limit = step_integer(call, "subset");
    data->tensor_count = (size_t)(limit == 0 ? dims.dims[0] : MIN(limit, dims.dims[0]));
    dims.dims[0] = (int64_t)batch_size;
    data->source = (calibration_source){
        .batch_shape = dims,
        .batch_count = (size_t)divide_up((int64_t)data->tensor_count, (int64_t)batch_size),
        .read = read_tensors,
        .user = data};
    return PARE_OK;
}

pare_status step_calibrate_ranges(const step_call *call, prepared_model *prepared,
                                  size_t *image_count, pare_error *error) {
    /* Every observed tensor is held at once, so a batch of one keeps the memory least. */
    size_t batch_size = (size_t)MAX(graph_fixed_batch_size(prepared->model.graph), 1);
    calibration_data data = {0};
    pare_status status = path_is_folder(step_text(call, "data"))
                             ? open_images(call, &prepared->model, batch_size, &data, error)
                             : open_tensors(call, batch_size, &data, error);
    if (status == PARE_OK) {
        status = calibrate_ranges(&prepared->model, &prepared->places, &data.source,
                                  (calibration_method)step_choice(call, "method"),
                                  step_threads(call), prepared->ranges, image_count, error);
    }
    loader_free(data.batches);
    dataset_free(data.images);
    npy_release(&data.tensors);
    return status;
}
