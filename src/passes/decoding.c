/* Appends a detector's decoding and suppression, in standard operators. */
#include "passes/decoding.h"

#include "graph/edit.h"
#include "ops/op.h"

static graph_value *list_of(graph *network, int64_t number) {
    return graph_add_constant(network, "decoding.index", PARE_INT64, SHAPE(1), &number);
}

static graph_value *number_of(graph *network, const char *name, float number) {
    return graph_add_constant(network, name, PARE_FLOAT32, SHAPE(1), &number);
}

graph_value *take_rows(graph *network, const char *name, graph_value *x, int64_t first,
                       int64_t end) {
    return graph_apply(
        network, &op_slice, name,
        INPUTS(x, list_of(network, first), list_of(network, end), list_of(network, 1)));
}

/* [2, boxes]: the default boxes' centres or sides, times a factor. */
static graph_value *default_table(const model *subject, const char *name, bool holds_sides,
                                  float factor) {
    const int64_t count = (int64_t)detector_box_count(&subject->detector);
    graph_value *table =
        graph_add_constant(subject->graph, name, PARE_FLOAT32, SHAPE(2, count), NULL);
    for (int64_t i = 0; i < count && !subject->graph->memory.failed; i++) {
        const centred_box box = detector_default_box(&subject->detector, (size_t)i);
        tensor_set(&table->tensor, i, factor * (holds_sides ? box.width : box.x));
        tensor_set(&table->tensor, count + i, factor * (holds_sides ? box.height : box.y));
    }
    return table;
}

static graph_value *decode_corners(const model *subject, graph_value *offsets) {
    graph *network = subject->graph;
    graph_value *x = take_rows(network, "decoding.shifts", offsets, 0, 2);
    const detector_map *map = subject->detector.maps;
    const bool has_anchors = subject->detector.anchor_count > 0;
    if (has_anchors) {
        x = graph_apply(network, &op_sigmoid, "decoding.places", INPUTS(x));
        x = graph_apply(network, &op_sub, "decoding.leans",
                        INPUTS(x, number_of(network, "decoding.middle", 0.5F)));
    }
    graph_value *steps =
        has_anchors ? graph_add_constant(network, "decoding.steps", PARE_FLOAT32, SHAPE(2, 1),
                                         (float[]){map->column_step, map->row_step})
                    : default_table(subject, "decoding.steps", true, CENTRE_VARIANCE);
    x = graph_apply(network, &op_mul, "decoding.moves", INPUTS(x, steps));
    graph_value *centres =
        graph_apply(network, &op_add, "decoding.centres",
                    INPUTS(x, default_table(subject, "decoding.default_centres", false, 1)));

    x = take_rows(network, "decoding.stretches", offsets, 2, 4);
    x = graph_apply(
        network, &op_mul, "decoding.exponents",
        INPUTS(x, number_of(network, "decoding.variance", has_anchors ? 1 : SIDE_VARIANCE)));
    x = graph_apply(network, &op_exp, "decoding.growths", INPUTS(x));
    graph_value *halves =
        graph_apply(network, &op_mul, "decoding.halves",
                    INPUTS(x, default_table(subject, "decoding.default_halves", true, 0.5F)));

    graph_value *starts = graph_apply(network, &op_sub, "decoding.starts", INPUTS(centres, halves));
    graph_value *ends = graph_apply(network, &op_add, "decoding.ends", INPUTS(centres, halves));
    x = graph_apply(network, &op_concat, "decoding.corners", INPUTS(starts, ends));
    node_set_int(network, value_producer(x), "axis", 1);
    x = graph_apply(network, &op_transpose, "boxes", INPUTS(x));
    node_set_ints(network, value_producer(x), "perm", (int64_t[]){0, 2, 1}, 3);
    return x;
}

static graph_value *decode_scores(const model *subject, graph_value *logits) {
    graph *network = subject->graph;
    const int64_t row_count = logits->tensor.shape.dims[1];
    const bool has_anchors = subject->detector.anchor_count > 0;
    graph_value *x =
        has_anchors ? take_rows(network, "decoding.classes", logits, 1, row_count) : logits;
    x = graph_apply(network, &op_softmax, "decoding.softmax", INPUTS(x));
    node_set_int(network, value_producer(x), "axis", 1);
    if (!has_anchors) {
        return take_rows(network, "scores", x, 1, row_count);
    }
    graph_value *presence = take_rows(network, "decoding.background", logits, 0, 1);
    presence = graph_apply(network, &op_neg, "decoding.presence", INPUTS(presence));
    presence = graph_apply(network, &op_sigmoid, "decoding.confidences", INPUTS(presence));
    return graph_apply(network, &op_mul, "scores", INPUTS(x, presence));
}

pare_status pass_add_decoding(model *subject, bool suppresses, pare_error *error) {
    graph *network = subject->graph;
    detector_spec *spec = &subject->detector;
    if (detector_is_foreign(spec)) {
        return error_set(error, PARE_UNSUPPORTED,
                         "--postprocess is for the detectors that pare trains; a %s head stays as "
                         "its own tools read it, and pare's runtime decodes it",
                         head_form_of(spec->head)->name);
    }
    if (spec->map_count == 0 || spec->is_decoded || network->output_count != 2) {
        return error_set(error, PARE_UNSUPPORTED, "%s",
                         spec->is_decoded ? "it decodes its boxes already" : "it is no detector");
    }
    graph_value *offsets = network->outputs[0];
    graph_value *logits = network->outputs[1];
    offsets->is_output = logits->is_output = false;
    network->output_count = 0;

    graph_value *boxes = decode_corners(subject, offsets);
    graph_value *scores = decode_scores(subject, logits);
    graph_add_output(network, boxes);
    graph_add_output(network, scores);
    if (suppresses) {
        graph_add_output(
            network,
            graph_apply(network, &op_non_max_suppression, "selected",
                        INPUTS(boxes, scores, list_of(network, spec->box_limit),
                               number_of(network, "nms_threshold", spec->overlap_threshold),
                               number_of(network, "score_threshold", spec->score_threshold))));
    }
    spec->is_decoded = true;
    TRY(graph_tidy(network, error));
    return model_infer_typical(subject, error);
}
