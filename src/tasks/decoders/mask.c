/* Decodes a segmenter's map of scores into a mask of the source image's size. */
#include "ops/op.h"
#include "ops/resize.h"
#include "runtime/image/answers.h"
#include "tasks/decoders/decoder.h"

static pare_status mask_count_classes(const model *subject, const task_outputs *outputs,
                                      size_t *count, pare_error *error) {
    score_map map;
    TRY(score_map_of(&outputs->tensors[0], &subject->preprocess, &map, error));
    *count = (size_t)map.class_count;
    return PARE_OK;
}

static pare_status mask_locate(const model *subject, const task_outputs *outputs, size_t row,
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

static json_t *mask_describe(const model *subject, const task_outputs *outputs, size_t row,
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

/* Reading scores interpolates them anyway. */
static graph_value *mask_short_output(const model *subject) {
    graph_value *output = subject->graph->outputs[0];
    const graph_node *node = output->producer;
    return node != NULL && node->op == &op_resize &&
                   resize_mapping_of(node).method != RESIZE_METHOD_NEAREST
               ? node->inputs[0]
               : output;
}

const decoder_def decoder_mask = {
    .describe = mask_describe,
    .answer_keys = (const char *const[]){"classes", "class", "share", NULL},
    .usual_top_count = SIZE_MAX,
    .count_classes = mask_count_classes,
    .locate = mask_locate,
    .short_output = mask_short_output,
};
