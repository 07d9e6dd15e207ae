/* The preprocessing of a model that stores none. */
#include "steps/model_defaults.h"

#include "base/log.h"

#define DEFAULT_SIDE 224
#define DEFAULT_CROP_FRACTION 0.875

static bool is_channel_count(int64_t size) {
    return size == 1 || size == 3;
}

static int side_of(int64_t declared) {
    return declared == DIM_DYNAMIC ? DEFAULT_SIDE : (int)MIN(declared, INT32_MAX);
}

static pare_status describe_input(const graph *network, preprocess_spec *spec, pare_error *error) {
    if (network->input_count != 1) {
        return error_set(error, PARE_UNSUPPORTED, "it has %zu inputs", network->input_count);
    }
    const graph_value *input = network->inputs[0];
    const int64_t *dims = input->declared.dims;
    bool is_last = !is_channel_count(dims[1]) && is_channel_count(dims[3]);
    int64_t channels = is_last ? dims[3] : dims[1] == DIM_DYNAMIC ? 3 : dims[1];
    if (input->tensor.type != PARE_FLOAT32 || input->declared.rank != 4 ||
        !is_channel_count(channels)) {
        return error_set(error, PARE_UNSUPPORTED, "its input '%s' is %s %s", input->name,
                         type_name(input->tensor.type), shape_text(&input->declared).text);
    }
    *spec = (preprocess_spec){.height = side_of(dims[is_last ? 1 : 2]),
                              .width = side_of(dims[is_last ? 2 : 3]),
                              .channels = (int)channels,
                              .rule = RESIZE_CENTER_CROP,
                              .filter = FILTER_BILINEAR,
                              .crop_fraction = DEFAULT_CROP_FRACTION,
                              .is_channels_last = is_last};
    return PARE_OK;
}

pare_status step_model_preprocess(const model *subject, const char *path, preprocess_spec *out,
                                  pare_error *error) {
    if (subject->preprocess.channels != 0) {
        *out = subject->preprocess;
        return PARE_OK;
    }
    preprocess_spec spec;
    pare_status status = describe_input(subject->graph, &spec, error);
    if (status != PARE_OK) {
        return error_prepend(error, status, "'%s' does not take one batch of float32 images", path);
    }
    preprocess_set_imagenet_statistics(&spec);
    log_note("'%s' stores no preprocessing, so ImageNet's is used: %s, a centre crop of %dx%d, "
             "and ImageNet's mean and deviation",
             path, spec.channels == 1 ? "grey" : "RGB", spec.width, spec.height);
    *out = spec;
    return PARE_OK;
}
