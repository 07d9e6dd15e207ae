/* The preprocessing of a model that stores none. */
#include "steps/model_defaults.h"

#include "base/log.h"

#include <stdio.h>
#include <string.h>

#define DEFAULT_SIDE 224
#define DEFAULT_LENGTH 32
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
    const int64_t *dims = (input->usual.rank > 0 ? input->usual : input->declared).dims;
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

pare_status model_preprocess_or_default(const model *subject, preprocess_spec *out,
                                        pare_error *error) {
    if (subject->preprocess.channels != 0 && subject->graph->input_count > 0) {
        *out = subject->preprocess;
        const shape *usual = &subject->graph->inputs[0]->usual;
        if (usual->rank == 4) {
            out->height = side_of(usual->dims[out->is_channels_last ? 1 : 2]);
            out->width = side_of(usual->dims[out->is_channels_last ? 2 : 3]);
        }
        return preprocess_check(out, error);
    }
    TRY(describe_input(subject->graph, out, error));
    preprocess_set_imagenet_statistics(out);
    return preprocess_check(out, error);
}

void preprocess_announce(const char *path, const char *remedy, const preprocess_spec *spec) {
    static const char *const filters[] = {"bilinear", "bicubic", "nearest", "linear"};
    char means[64] = "";
    char deviations[64] = "";
    char resizing[32] = "--resize stretch";
    for (int i = 0; i < spec->channels; i++) {
        const char *comma = i > 0 ? "," : "";
        snprintf(strchr(means, '\0'), 20, "%s%.4g", comma, spec->mean[i] / 255);
        snprintf(strchr(deviations, '\0'), 20, "%s%.4g", comma, 1 / (255 * spec->scale[i]));
    }
    if (spec->rule == RESIZE_CENTER_CROP) {
        snprintf(resizing, sizeof resizing, "--crop-fraction %.4g", spec->crop_fraction);
    }
    log_note("'%s' stores no preprocessing, %s: %dx%d, %s %s --interpolation %s --mean %s --std %s",
             path, remedy, spec->width, spec->height,
             spec->channels == 1 ? "grey,"
             : spec->is_bgr      ? "--color bgr"
                                 : "--color rgb",
             resizing, filters[spec->filter], means, deviations);
}

pare_status step_model_preprocess(const model *subject, const char *path, preprocess_spec *out,
                                  pare_error *error) {
    pare_status status = model_preprocess_or_default(subject, out, error);
    if (status != PARE_OK) {
        return error_prepend(error, status, "'%s' does not take one batch of float32 images", path);
    }
    if (subject->preprocess.channels == 0) {
        preprocess_announce(path, "so ImageNet's is used", out);
    }
    return PARE_OK;
}

void model_assume_preprocess(model *subject, const char *path) {
    preprocess_spec spec;
    if (model_preprocess_or_default(subject, &spec, NULL) != PARE_OK) {
        return;
    }
    if (path != NULL && subject->preprocess.channels == 0) {
        preprocess_announce(path, "so ImageNet's is used", &spec);
    }
    subject->preprocess = spec;
}

pare_status inputs_assume_sizes(void *unused, graph *network, pare_error *error) {
    (void)unused;
    (void)error;
    for (size_t i = 0; i < network->input_count; i++) {
        graph_value *input = network->inputs[i];
        shape dims = input->declared;
        for (int axis = 0; axis < dims.rank && dims.rank != 4; axis++) {
            dims.dims[axis] = dims.dims[axis] != DIM_DYNAMIC ? dims.dims[axis]
                              : axis == 0                    ? 1
                                                             : DEFAULT_LENGTH;
        }
        input->usual = input->usual.rank == 0 && dims.rank != 4 ? dims : input->usual;
    }
    return PARE_OK;
}
