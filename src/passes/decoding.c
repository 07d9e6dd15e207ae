/* Appends standard operators only. */
#include "passes/decoding.h"

#include "graph/edit.h"
#include "ops/op.h"

static graph_value *list_of(graph *network, int64_t number) {
    return graph_add_constant(network, "decoding.index", PARE_INT64, SHAPE(1), &number);
}

static graph_value *number_of(graph *network, const char *name, float number) {
    return graph_add_constant(network, name, PARE_FLOAT32, SHAPE(1), &number);
}

static graph_value *take_rows(graph *network, const char *name, graph_value *x, int64_t first,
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
    x = graph_apply(network, &op_mul, "decoding.moves",
                    INPUTS(x, default_table(subject, "decoding.steps", true, CENTRE_VARIANCE)));
    graph_value *centres =
        graph_apply(network, &op_add, "decoding.centres",
                    INPUTS(x, default_table(subject, "decoding.default_centres", false, 1)));

    x = take_rows(network, "decoding.stretches", offsets, 2, 4);
    x = graph_apply(network, &op_mul, "decoding.exponents",
                    INPUTS(x, number_of(network, "decoding.variance", SIDE_VARIANCE)));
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

pare_status pass_add_decoding(model *subject, bool suppresses, pare_error *error) {
    graph *network = subject->graph;
    detector_spec *spec = &subject->detector;
    if (spec->map_count == 0 || spec->is_decoded || network->output_count != 2) {
        return error_set(error, PARE_UNSUPPORTED, "%s",
                         spec->is_decoded ? "it decodes its boxes already" : "it is no detector");
    }
    graph_value *offsets = network->outputs[0];
    graph_value *logits = network->outputs[1];
    offsets->is_output = logits->is_output = false;
    network->output_count = 0;

    graph_value *boxes = decode_corners(subject, offsets);
    graph_value *scores = graph_apply(network, &op_softmax, "decoding.softmax", INPUTS(logits));
    node_set_int(network, value_producer(scores), "axis", 1);
    scores = take_rows(network, "scores", scores, 1, logits->tensor.shape.dims[1]);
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
