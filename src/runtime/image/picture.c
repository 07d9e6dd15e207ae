/* Reads a picture, such as an enlarged or restyled one, or a map, such as a matte or depth. */
#include "ops/op.h"
#include "runtime/image/answers.h"
#include "runtime/image/values.h"

#include <math.h>

/* A result takes four bytes for each value, and so stays under a few gigabytes. */
#define PICTURE_PIXEL_LIMIT (1 << 28)

/* Columns whose places are worked out at a time. */
#define PICTURE_STRETCH 256

/* The output is [N, C, H, W], [N, H, W, C] or [N, H, W]. */
static pare_status picture_layout(const answer_source *source, score_map *out, pare_error *error) {
    const tensor *output = &source->outputs[0];
    const int64_t *dims = output->shape.dims;
    const bool has_planes = output->shape.rank == 4 && (dims[1] == 1 || dims[1] == 3);
    const int64_t channels = output->shape.rank == 4 ? dims[has_planes ? 1 : 3] : 1;
    if (output->type != PARE_FLOAT32 || output->shape.rank < 3 || output->shape.rank > 4 ||
        (channels != 1 && channels != 3) || shape_count(&output->shape) == 0) {
        return error_set(error, PARE_UNSUPPORTED,
                         "the model gives no picture: its first output is %s %s, not floats in one "
                         "or three channels",
                         type_name(output->type), shape_text(&output->shape).text);
    }
    *out = (score_map){.class_count = (int)channels,
                       .width = (int)dims[has_planes ? 3 : 2],
                       .height = (int)dims[has_planes ? 2 : 1],
                       .pixel_stride = has_planes ? 1 : (size_t)channels};
    out->class_stride = has_planes ? score_map_pixels(out) : 1;
    return PARE_OK;
}

pare_status answer_picture_channels(const answer_source *source, int *channels, pare_error *error) {
    score_map layout;
    TRY(picture_layout(source, &layout, error));
    *channels = layout.class_count;
    return PARE_OK;
}

/* The values of one channel that become 0 and 255. A last Sigmoid or Tanh says so itself. Other
 * pictures are in the units of the input, and other maps are spread over their own range. */
static void picture_range(const model *subject, const score_map *layout, const float *data,
                          int channel, float *black, float *white) {
    const preprocess_spec *spec = &subject->preprocess;
    const graph_node *last = value_source_node(subject->graph->outputs[0]);
    if (scores_kind(subject->graph) != SCORES_LOGITS || (last != NULL && last->op == &op_tanh)) {
        *black = last->op == &op_tanh ? -1 : 0;
        *white = 1;
    } else if (layout->class_count == spec->channels && !spec->is_standardized) {
        *black = (0 - spec->mean[channel]) * spec->scale[channel];
        *white = (255 - spec->mean[channel]) * spec->scale[channel];
    } else {
        *black = *white = data[0];
        for (size_t i = 0; i < score_map_pixels(layout) * (size_t)layout->class_count; i++) {
            *black = MIN(*black, data[i]);
            *white = MAX(*white, data[i]);
        }
    }
}

/* A map gets the source's size. A picture gets its proportions, and keeps the model's resolution.
 */
static double picture_zoom(const model *subject, const score_map *layout,
                           const resize_geometry *geometry) {
    if (layout->class_count < subject->preprocess.channels) {
        return 1;
    }
    const resize_axis *x = &geometry->x;
    const resize_axis *y = &geometry->y;
    return fmax((double)layout->width / x->count * (double)x->scaled / x->end,
                (double)layout->height / y->count * (double)y->scaled / y->end);
}

typedef struct picture_channel {
    int source; /* Its place among the output's, which may be BGR. */
    int target;
    float black;
    float white;
} picture_channel;

/* The geometry's source is the result. What the model did not see is black. */
static void picture_fill(const score_map *layout, const float *data,
                         const resize_geometry *geometry, picture_channel channel, uint8_t *pixels,
                         float *values) {
    const int width = (int)geometry->x.end;
    const float gain = channel.white == channel.black ? 0 : 255 / (channel.white - channel.black);
    for (int first = 0; first < width; first += PICTURE_STRETCH) {
        const int count = MIN(width - first, PICTURE_STRETCH);
        cell_pair columns[PICTURE_STRETCH];
        for (int i = 0; i < count; i++) {
            columns[i] = cells_of_pixel(first + i, &geometry->x, layout->width);
        }
        for (int row = 0; row < (int)geometry->y.end; row++) {
            const cell_pair y = cells_of_pixel(row, &geometry->y, layout->height);
            size_t at =
                ((size_t)row * (size_t)width + (size_t)first) * (size_t)layout->class_count +
                (size_t)channel.target;
            for (int i = 0; i < count; i++, at += (size_t)layout->class_count) {
                const float value =
                    y.first < 0 || columns[i].first < 0
                        ? channel.black
                        : score_map_blend(layout, data, channel.source, columns[i], y);
                const float level = (value - channel.black) * gain + 0.5F;
                if (pixels != NULL) {
                    pixels[at] = level > 0 ? (uint8_t)MIN(level, 255) : 0;
                }
                if (values != NULL) {
                    values[at] = value;
                }
            }
        }
    }
}

pare_status answer_picture(const answer_source *source, int width, int height, pare_picture *form,
                           uint8_t *pixels, float *values, pare_error *error) {
    const model *subject = source->subject;
    const tensor *output = &source->outputs[0];
    score_map layout;
    TRY(picture_layout(source, &layout, error));
    if (subject->preprocess.channels == 0 || source->row >= (size_t)output->shape.dims[0] ||
        MIN(width, height) < 1 || (int64_t)width * height > PICTURE_PIXEL_LIMIT) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "index %zu of the batch holds no image of %dx%d", source->row, width,
                         height);
    }
    TRY(answer_check_numbers(output, output->shape.dims[0], (int64_t)source->row, error));
    resize_geometry geometry = preprocess_geometry(&subject->preprocess, width, height);
    const double zoom = picture_zoom(subject, &layout, &geometry);
    if (width * zoom * height * zoom > PICTURE_PIXEL_LIMIT || MAX(width, height) * zoom > 1 << 24) {
        return error_set(error, PARE_UNSUPPORTED,
                         "the picture would be %.0fx%.0f, past the limit of 2^28 pixels",
                         width * zoom, height * zoom);
    }
    *form = (pare_picture){(int)MAX(lround(width * zoom), 1), (int)MAX(lround(height * zoom), 1),
                           .channels = layout.class_count};
    geometry.x.end = (float)form->width;
    geometry.y.end = (float)form->height;

    const float *data = score_map_row(&layout, output, source->row);
    for (int i = layout.class_count - 1; i >= 0; i--) {
        picture_channel channel = {subject->preprocess.is_bgr ? layout.class_count - 1 - i : i,
                                   .target = i};
        picture_range(subject, &layout, data, channel.source, &channel.black, &channel.white);
        form->black = channel.black;
        form->white = channel.white;
        if (pixels != NULL || values != NULL) {
            picture_fill(&layout, data, &geometry, channel, pixels, values);
        }
    }
    return PARE_OK;
}

pare_status pare_context_picture(const pare_context *context, int batch_index, int width,
                                 int height, pare_picture *form, uint8_t *pixels, float *values,
                                 pare_error *error) {
    tensor outputs[ANSWER_OUTPUT_LIMIT];
    answer_source source;
    *form = (pare_picture){0};
    TRY(answer_source_of(context, batch_index, outputs, &source, error));
    return model_has_task(source.subject, TASK_IMAGE)
               ? answer_picture(&source, width, height, form, pixels, values, error)
               : error_set(error, PARE_UNSUPPORTED, "only the task image has a picture");
}
