/* Segmentation: a segmenter's answers and its head. */
#include "tasks/segment.h"

#include "graph/edit.h"
#include "graph/rules.h"
#include "models/unet.h"
#include "ops/resize.h"
#include "runtime/answers.h"

#include <math.h>
#include <string.h>

/* Larger images are scaled down to this, unless a size is given. */
#define USUAL_SIDE_LIMIT 512

static pare_status segment_count_classes(const model *subject, const task_outputs *outputs,
                                         size_t *count, pare_error *error) {
    score_map map;
    TRY(score_map_of(&outputs->tensors[0], &subject->preprocess, &map, error));
    *count = (size_t)map.class_count;
    return PARE_OK;
}

static pare_status segment_locate(const model *subject, const task_outputs *outputs, size_t row,
                                  sample *out, pare_error *error) {
    image *mask = &out->mask;
    sample_reset(out, LABEL_NONE);
    TRY(image_reserve(mask, out->picture.width, out->picture.height, 1, error));
    arena memory = {0};
    answer_reader reader;
    pare_status status =
        answer_reader_init(&reader, subject, outputs->tensors, outputs->count, &memory, error);
    if (status == PARE_OK) {
        status = answer_reader_mask(&reader, (int)row, mask->pixels, mask->width, mask->height,
                                    (size_t)mask->width, error);
    }
    arena_release(&memory);
    return status;
}

static json_t *segment_describe(const model *subject, const task_outputs *outputs, size_t row,
                                const sample *found, size_t top_count) {
    (void)outputs;
    (void)row;
    size_t counts[MASK_IGNORED + 1] = {0};
    for (size_t i = 0; i < image_bytes(&found->mask); i++) {
        counts[found->mask.pixels[i]]++;
    }
    json_t *classes = json_array();
    for (size_t rank = 0; rank < top_count; rank++) {
        size_t best = 0;
        for (size_t i = 1; i < MASK_IGNORED; i++) {
            best = counts[i] > counts[best] ? i : best;
        }
        if (counts[best] == 0) {
            break;
        }
        json_push(&classes, json_pack("{s:o, s:I, s:f}", "class", task_class_name(subject, best),
                                      "index", (json_int_t)best, "share",
                                      (double)counts[best] / (double)image_bytes(&found->mask)));
        counts[best] = 0;
    }
    return json_pack("{s:i, s:i, s:o}", "width", found->mask.width, "height", found->mask.height,
                     "classes", classes);
}

static bool puts_classes_last(const graph_node *node) {
    return node->op == &op_transpose && transpose_source_axis(node, 1) == 2 &&
           transpose_source_axis(node, 2) == 3 && transpose_source_axis(node, 3) == 1;
}

graph_value *segment_logits(const model *subject, bool *has_classes_last, bool *has_softmax) {
    graph_value *logits = subject->graph->outputs[0];
    *has_classes_last = score_map_has_classes_last(&logits->tensor.shape, &subject->preprocess);
    *has_softmax = false;
    for (const graph_node *node; (node = logits->producer) != NULL; logits = node->inputs[0]) {
        if (*has_classes_last && puts_classes_last(node)) {
            *has_classes_last = false;
        } else if (node->op != &op_softmax && node->op != &op_resize && node->op != &op_identity) {
            break;
        }
        *has_softmax |= node->op == &op_softmax;
    }
    return logits;
}

/* Reading scores interpolates them anyway. */
static graph_value *segment_short_output(const model *subject) {
    graph_value *output = subject->graph->outputs[0];
    const graph_node *node = output->producer;
    return node != NULL && node->op == &op_resize && resize_mapping_of(node).is_linear
               ? node->inputs[0]
               : output;
}

static pare_status replace_head(model *subject, size_t class_count, uint64_t seed,
                                pare_error *error) {
    bool is_last;
    bool has_softmax;
    graph_node *layer = segment_logits(subject, &is_last, &has_softmax)->producer;
    if (layer == NULL || layer->op != &op_conv || layer_weights(layer) == NULL) {
        return error_set(error, PARE_UNSUPPORTED,
                         "its scores do not come straight from a convolution");
    }
    layer_replace_filters(subject->graph, layer, (int)class_count, seed);
    for (graph_node *node = subject->graph->outputs[0]->producer; node != layer;
         node = node->inputs[0]->producer) {
        const graph_value *sizes = node->op == &op_resize ? node_input(node, 3) : NULL;
        if (value_is_constant(sizes) && shape_count(&sizes->tensor.shape) == 4) {
            int64_t dims[4];
            memcpy(dims, sizes->tensor.data, sizeof dims);
            dims[1] = (int64_t)class_count;
            node->inputs[3] =
                graph_add_constant(subject->graph, sizes->name, PARE_INT64, SHAPE(4), dims);
        }
    }
    TRY(graph_tidy(subject->graph, error));
    return model_infer(subject, 1, error);
}

static int whole_steps(double side) {
    return UNET_SIDE_STEP * (int)fmax(round(side / UNET_SIDE_STEP), 1);
}

/* The longer side is `size`, and the shorter is in proportion, as nearly as a U-Net allows. */
static head_options sides_for(int size, int width, int height) {
    const int shorter = width == height
                            ? size
                            : whole_steps((double)size * MIN(width, height) / MAX(width, height));
    return (head_options){.width = width >= height ? size : shorter,
                          .height = width >= height ? shorter : size};
}

static pare_status segment_attach_head(model *subject, const head_request *request, bool *is_new,
                                       pare_error *error) {
    const size_t count = dataset_class_count(request->data);
    if (count < 2) {
        return error_set(error, PARE_FAILED,
                         "the data has one class; a segmenter needs two, such as a background");
    }
    *is_new = !model_has_task(subject, TASK_SEGMENT);
    if (*is_new) {
        const int longer = MAX(request->typical_width, request->typical_height);
        head_options head = sides_for(
            request->size > 0 ? request->size : whole_steps(MIN(longer, USUAL_SIDE_LIMIT)),
            request->typical_width, request->typical_height);
        head.class_count = (int)count;
        head.seed = request->seed;
        TRY(unet_build(subject, &head, error));
    }
    return task_fit_classes(subject, request, replace_head, is_new, error);
}

static pare_status segment_resize(model *subject, int size, pare_error *error) {
    const preprocess_spec *spec = &subject->preprocess;
    if (size != MAX(spec->width, spec->height)) {
        const head_options sides = sides_for(size, spec->width, spec->height);
        model_set_image_size(subject, sides.width, sides.height);
    }
    const pare_status status = model_infer(subject, 1, error);
    return status == PARE_OK || size % UNET_SIDE_STEP == 0
               ? status
               : error_prepend(error, status, "it is no multiple of %d", UNET_SIDE_STEP);
}

const task_def task_segment = {
    .name = TASK_SEGMENT,
    .truth = TRUTH_MASK,
    .summary_keys = (const char *const[]){"miou", "pixel_accuracy", NULL},
    .count_classes = segment_count_classes,
    .locate = segment_locate,
    .describe = segment_describe,
    .answer_keys = (const char *const[]){"classes", "class", "share", NULL},
    .metrics_start = segment_metrics_start,
    .metrics_add = segment_metrics_add,
    .metrics_share = segment_metrics_share,
    .metrics_result = segment_metrics_result,
    .metrics_compare = segment_metrics_compare,
    .defaults = {.batch_size = 8,
                 .min_crop_area = 0.4,
                 .color_jitter = 0.2,
                 .least_steps = 750,
                 .can_weigh_classes = true},
    .attach_head = segment_attach_head,
    .resize = segment_resize,
    .short_output = segment_short_output,
    .append_loss = segment_append_loss,
    .fill_targets = segment_fill_targets,
};
