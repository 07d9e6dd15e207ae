/* Fills a model's inputs from images. */
#include "runtime/feed.h"

#include "ops/infer.h"

#include <math.h>
#include <string.h>

bool feed_takes_one_tensor(const graph *network) {
    if (network->input_count != 1 && graph_pixel_mask(network) == NULL) {
        return false;
    }
    const pare_type type = network->inputs[0]->tensor.type;
    return type == PARE_FLOAT32 || type == PARE_UINT8;
}

preprocess_spec feed_preprocess(const model *subject) {
    const preprocess_spec *spec = &subject->preprocess;
    if (!preprocess_follows_image(spec) || !feed_takes_one_tensor(subject->graph)) {
        return preprocess_at_fixed_size(spec);
    }
    const graph_value *input = subject->graph->inputs[0];
    const shape *dims = input->usual.rank > 0 ? &input->usual : &input->declared;
    const int64_t *sides = &dims->dims[spec->is_channels_last ? 1 : 2];

    /* Ultralytics gives the images of a batch their whole margins, so that they have one size. */
    const bool shares_size = spec->rule == RESIZE_LETTERBOX && dims->dims[0] > 1;
    if (dims->rank == 4 && sides[0] == DIM_DYNAMIC && sides[1] == DIM_DYNAMIC && !shares_size) {
        return *spec;
    }
    preprocess_spec fixed = preprocess_at_fixed_size(spec);
    fixed.height = sides[0] > 0 ? (int)MIN(sides[0], INT32_MAX) : fixed.height;
    fixed.width = sides[1] > 0 ? (int)MIN(sides[1], INT32_MAX) : fixed.width;
    return fixed;
}

shape feed_batch_shape(const preprocess_spec *spec, int64_t batch_size) {
    return spec->is_channels_last ? SHAPE(batch_size, spec->height, spec->width, spec->channels)
                                  : SHAPE(batch_size, spec->channels, spec->height, spec->width);
}

void feed_input_shapes(const graph *network, const shape *first, shape out[FEED_INPUT_LIMIT]) {
    const graph_value *mask = graph_pixel_mask(network);
    out[0] = *first;
    out[1] = mask == NULL ? (shape){0} : pixel_mask_shape(mask, first);
}

void feed_fill_mask(const tensor *mask) {
    const int64_t count = shape_count(&mask->shape);
    for (int64_t i = 0; i < count; i++) {
        tensor_set(mask, i, 1);
    }
}

void feed_floats(const tensor *input, size_t first, const float *values, size_t count) {
    if (input->type == PARE_FLOAT32) {
        memcpy((float *)input->data + first, values, count * sizeof *values);
        return;
    }
    uint8_t *bytes = (uint8_t *)input->data + first;
    for (size_t i = 0; i < count; i++) {
        bytes[i] = (uint8_t)(values[i] > 0 ? MIN(values[i], UINT8_MAX) + 0.5F : 0);
    }
}

pare_status feed_check_type(const preprocess_spec *spec, pare_type type, pare_error *error) {
    bool normalizes = spec->is_standardized;
    for (int c = 0; c < MIN(spec->channels, 3); c++) {
        normalizes |= spec->mean[c] != 0 || spec->scale[c] != 1;
    }
    return type == PARE_UINT8 && normalizes
               ? error_set(error, PARE_INVALID_ARGUMENT,
                           "the model takes uint8 pixels as they are, so it can have no mean or "
                           "scale; leave those out, or give --preprocess bytes or bytes-bgr")
               : PARE_OK;
}

static void arrange_bytes(const preprocess_spec *spec, const image_view *image, uint8_t *out) {
    const size_t width = (size_t)image->width;
    const size_t height = (size_t)image->height;
    const size_t channels = (size_t)image->channels;
    const size_t pixel_stride = spec->is_channels_last ? channels : 1;
    for (size_t y = 0; y < height; y++) {
        for (size_t c = 0; c < channels; c++) {
            const uint8_t *row =
                image->pixels + y * image->row_bytes + (spec->is_bgr ? channels - 1 - c : c);
            uint8_t *target = out + (spec->is_channels_last ? y * width * channels + c
                                                            : (c * height + y) * width);
            for (size_t x = 0; x < width; x++) {
                target[x * pixel_stride] = row[x * channels];
            }
        }
    }
}

pare_status feed_image(const preprocess_spec *spec, const image_view *image,
                       preprocess_scratch *scratch, const tensor *batch, int64_t place,
                       pare_error *error) {
    TRY(feed_check_type(spec, batch->type, error));
    image_view resized;
    TRY(preprocess_pixels(spec, image, scratch, &resized, error));
    const int64_t count = shape_product(&batch->shape, 1, batch->shape.rank);
    if (count != (int64_t)resized.width * resized.height * resized.channels) {
        return error_set(error, PARE_UNSUPPORTED, "an image of %dx%d does not fit an input of %s",
                         resized.width, resized.height, shape_text(&batch->shape).text);
    }
    if (batch->type == PARE_UINT8) {
        arrange_bytes(spec, &resized, (uint8_t *)batch->data + place * count);
    } else {
        preprocess_normalize(spec, &resized, (float *)batch->data + place * count);
    }
    return PARE_OK;
}
