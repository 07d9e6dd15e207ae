/* Reads a model's image size and score count from its graph, and names the pixel conventions. */
#include "models/image_input.h"

#include "ops/infer.h"
#include "runtime/feed.h"

#include <math.h>

static bool is_channel_count(int64_t size) {
    return size == 1 || size == 3;
}

static int side_or(int64_t declared, int fallback) {
    return declared == DIM_DYNAMIC ? fallback : (int)MIN(declared, INT32_MAX);
}

pare_status model_image_input(const model *subject, int width, int height, preprocess_spec *out,
                              pare_error *error) {
    const graph *network = subject->graph;
    if (network->input_count != 1 && graph_pixel_mask(network) == NULL) {
        return error_set(error, PARE_UNSUPPORTED, "it has %zu inputs", network->input_count);
    }
    const graph_value *input = network->inputs[0];
    const int64_t *dims = (input->usual.rank > 0 ? input->usual : input->declared).dims;
    const bool is_last = !is_channel_count(dims[1]) && is_channel_count(dims[3]);
    const int64_t channels = is_last ? dims[3] : dims[1] == DIM_DYNAMIC ? 3 : dims[1];
    if (!feed_takes_one_tensor(network) || input->declared.rank != 4 ||
        !is_channel_count(channels)) {
        return error_set(error, PARE_UNSUPPORTED, "its input '%s' is %s %s", input->name,
                         type_name(input->tensor.type), shape_text(&input->declared).text);
    }
    *out = (preprocess_spec){.height = side_or(dims[is_last ? 1 : 2], height),
                             .width = side_or(dims[is_last ? 2 : 3], width),
                             .channels = (int)channels,
                             .rule = RESIZE_STRETCH,
                             .filter = FILTER_BILINEAR,
                             .crop_fraction = 1,
                             .is_channels_last = is_last,
                             .scale = {1, 1, 1}};
    return preprocess_check(out, error);
}

bool model_takes_bytes(const model *subject) {
    const graph *network = subject->graph;
    return network->input_count > 0 && network->inputs[0]->tensor.type == PARE_UINT8;
}

static pare_status count_output(graph *network, int64_t height, int64_t width, double *count,
                                pare_error *error) {
    TRY(graph_bind_inputs(network, 1, height, width, error));
    TRY(graph_infer(network, error));
    *count = (double)shape_count(&network->outputs[0]->tensor.shape);
    return PARE_OK;
}

/* The least step by which both sides can grow so that the output grows in proportion; 0 if there is
 * none. */
static pare_status find_side_step(graph *network, int *step, pare_error *error) {
    static const int steps[] = {1, 2, 4, 8, 14, 16, 32, 64};
    static const int base = 448; /* A multiple of each. */
    double base_count = 0;
    pare_status status = count_output(network, base, base, &base_count, error);
    *step = 0;
    for (size_t i = 0; i < ARRAY_COUNT(steps) && base_count > 0 && *step == 0; i++) {
        const double growth = (double)(base + steps[i]) / base;
        double count = 0;
        status = count_output(network, base + steps[i], base + steps[i], &count, error);
        if (status == PARE_OUT_OF_MEMORY) {
            break;
        }
        *step = fabs(count - base_count * growth * growth) < 0.5 ? steps[i] : 0;
    }
    return status == PARE_OUT_OF_MEMORY ? status : PARE_OK;
}

pare_status model_take_images_as_they_are(model *subject, pare_error *error) {
    model copy;
    TRY(model_clone(subject, CLONE_SHARE_CONSTANTS, &copy, error));
    copy.preprocess.rule = RESIZE_NONE;
    const bool is_dynamic = feed_preprocess(&copy).rule == RESIZE_NONE;
    int step = 0;
    const pare_status status = is_dynamic ? find_side_step(copy.graph, &step, error) : PARE_OK;
    model_release(&copy);
    if (status == PARE_OK && is_dynamic) {
        subject->preprocess.rule = RESIZE_NONE;
        subject->preprocess.side_step = step > 1 ? step : 0;
    }
    return status;
}

pare_status model_preprocess(const model *subject, const char *path, preprocess_spec *out,
                             pare_error *error) {
    if (subject->preprocess.channels == 0 || subject->graph->input_count == 0) {
        preprocess_spec own;
        const pare_status status = model_image_input(subject, 1, 1, &own, error);
        if (status != PARE_OK) {
            return error_prepend(error, status, "'%s' does not take one batch of images", path);
        }
        if (model_takes_bytes(subject)) {
            const int side = (int)model_typical_side(0);
            return model_image_input(subject, side, side, out, error);
        }
        return error_set(error, PARE_UNSUPPORTED,
                         "'%s' does not say how its images are prepared; " PREPROCESS_ADVICE
                         ", to `pare export`, which stores them",
                         path);
    }
    *out = feed_preprocess(subject);
    TRY(feed_check_type(out, subject->graph->inputs[0]->tensor.type, error));
    const shape *usual = &subject->graph->inputs[0]->usual;
    if (usual->rank == 4) {
        out->height = side_or(usual->dims[out->is_channels_last ? 1 : 2], out->height);
        out->width = side_or(usual->dims[out->is_channels_last ? 2 : 3], out->width);
    }
    return preprocess_check(out, error);
}

size_t score_row_length(const tensor *scores) {
    const shape *dims = &scores->shape;
    if (scores->type != PARE_FLOAT32 || dims->rank < 2) {
        return 0;
    }
    const int64_t total = shape_product(dims, 1, dims->rank);
    return total == dims->dims[1] || total == dims->dims[dims->rank - 1] ? (size_t)total : 0;
}

pare_status model_score_count(const model *subject, size_t *count, pare_error *error) {
    model copy;
    TRY(model_clone(subject, CLONE_SHARE_CONSTANTS, &copy, error));
    const pare_status status = model_infer_typical(&copy, NULL);
    *count = status == PARE_OK ? score_row_length(&copy.graph->outputs[0]->tensor) : 0;
    model_release(&copy);
    return status == PARE_OUT_OF_MEMORY ? error_out_of_memory(error) : PARE_OK;
}

const char *convention_name(pixel_convention convention) {
    static const char *const names[] = {CONVENTION_NAMES};
    return names[convention];
}

void preprocess_set_convention(preprocess_spec *spec, pixel_convention convention) {
    /* The means of Keras's "caffe" mode: blue, green, red; and last their average, for grey. */
    static const float caffe_means[] = {103.939F, 116.779F, 123.68F, 114.799F};
    spec->is_standardized = false;
    spec->is_bgr = spec->channels == 3 &&
                   (convention == CONVENTION_BYTES_BGR || convention == CONVENTION_CAFFE);
    for (int c = 0; c < MIN(spec->channels, 3); c++) {
        spec->mean[c] = 0;
        spec->scale[c] = 1;
        if (convention == CONVENTION_UNIT) {
            spec->scale[c] = (float)(1 / 255.0);
        } else if (convention == CONVENTION_SYMMETRIC) {
            spec->mean[c] = 127.5F;
            spec->scale[c] = (float)(1 / 127.5);
        } else if (convention == CONVENTION_CAFFE) {
            spec->mean[c] = caffe_means[spec->channels == 1 ? 3 : c];
        }
    }
    if (convention == CONVENTION_IMAGENET) {
        preprocess_set_imagenet_statistics(spec);
    }
}

void preprocess_swap_colors(preprocess_spec *spec) {
    const preprocess_spec old = *spec;
    spec->is_bgr = !old.is_bgr;
    for (int i = 0; i < 3; i++) {
        spec->mean[i] = old.mean[2 - i];
        spec->scale[i] = old.scale[2 - i];
    }
}
