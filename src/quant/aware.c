/* Inserts the rounding of quantization-aware training. The quantizer's own placement decides what
 * is rounded. It works on a copy with batch norm folded, whose tensors and nodes keep their names.
 */
#include "quant/aware.h"

#include "graph/edit.h"
#include "graph/gradient_ops.h"
#include "quant/quantize.h"

#define RANGE_ROLE "range"

typedef struct rewriter {
    const aware_training *settings;
    graph *network;
    step_graph *step;
    model folded;
    quant_profile profile;
    quant_placement places;
    name_map folded_nodes;
} rewriter;

/* Training imitates plain rounding, and has made up for it by the end. */
static const quant_scheme plain_scheme = {0};

static pare_status prepare(const aware_training *settings, model *subject, quant_profile *profile,
                           bool **is_excluded, quant_placement *places, pare_error *error) {
    TRY(quant_prepare(subject, profile, error));
    graph *network = subject->graph;
    *is_excluded = arena_allocate(&network->memory, network->node_count, sizeof(bool));
    TRY(graph_check(network, error));
    for (size_t i = 0; i < network->node_count; i++) {
        (*is_excluded)[i] = name_map_get(&settings->float_nodes, network->nodes[i]->name) != NULL;
    }
    return quant_place(network, profile, &plain_scheme, *is_excluded, places, error);
}

/* A node that folding removes gives `if_absent`. */
static bool runs_in_integers(const rewriter *job, const graph_node *node, bool if_absent) {
    const graph_node *folded = name_map_get(&job->folded_nodes, node->name);
    return folded == NULL ? if_absent : job->places.runs_in_integers[folded->index];
}

static graph_value *add_range(const rewriter *job, const char *name, graph_value *observed) {
    graph *network = job->network;
    if (job->step == NULL) {
        return graph_add_constant(network, arena_format(&network->memory, "%s." RANGE_ROLE, name),
                                  PARE_FLOAT32, SHAPE(2), NULL);
    }
    graph_value *range = step_graph_add_state(job->step, name, RANGE_ROLE, SHAPE(2));
    if (job->settings->freezes_ranges) {
        return range;
    }
    graph_value *next =
        graph_apply(network, &op_observe_range, "range.next", INPUTS(range, observed));
    node_set_int(network, value_producer(next), "is_symmetric", job->settings->is_symmetric);
    graph_add_output(network, next);
    return next;
}

static void round_tensor(const rewriter *job, graph_value *value, const char *range_name,
                         bool for_all_readers) {
    graph *network = job->network;
    const char *name = arena_format(&network->memory, "%s.rounding", value->name);
    if (for_all_readers) {
        graph_value *exact = graph_add_value(network, name);
        node_replace_output(value->producer, exact);
        graph_value *range = add_range(job, range_name, exact);
        node_add_output(
            network, graph_add_node(network, &op_fake_quantize, name, INPUTS(exact, range)), value);
        return;
    }
    graph_value *range = add_range(job, range_name, value);
    graph_value *rounded = graph_apply(network, &op_fake_quantize, name, INPUTS(value, range));
    for (size_t i = 0; rounded != NULL && i < value->consumer_count; i++) {
        graph_node *reader = value->consumers[i];
        for (size_t k = 0; k < reader->input_count && runs_in_integers(job, reader, true); k++) {
            reader->inputs[k] = reader->inputs[k] == value ? rounded : reader->inputs[k];
        }
    }
}

static pare_status rewrite(rewriter *job, const model *copy, pare_error *error) {
    TRY(model_clone(copy, CLONE_SHARE_CONSTANTS, &job->folded, error));
    bool *is_excluded;
    TRY(prepare(job->settings, &job->folded, &job->profile, &is_excluded, &job->places, error));
    graph *folded = job->folded.graph;
    for (size_t i = 0; i < folded->node_count; i++) {
        name_map_put(&job->folded_nodes, &folded->memory, folded->nodes[i]->name, folded->nodes[i]);
    }
    bool *is_placed = arena_allocate(&folded->memory, folded->value_count, sizeof *is_placed);
    TRY(graph_check(folded, error));

    const size_t node_count = job->network->node_count;
    for (size_t i = 0; i < node_count; i++) {
        graph_node *node = job->network->nodes[i];
        if (layer_weights(node) != NULL && runs_in_integers(job, node, false)) {
            graph_value *rounded = graph_apply(job->network, &op_fake_quantize_filters, node->name,
                                               INPUTS(node->inputs[1]));
            node_set_int(job->network, value_producer(rounded), "axis",
                         layer_view_of(node).filter_axis);
            node->inputs[1] = rounded;
        }
    }
    /* Where only folding made the tensor, the next one that shares its range stands in. */
    const size_t value_count = folded->value_count;
    for (size_t i = 0; i < 2 * value_count; i++) {
        const graph_value *twin = folded->values[i < value_count ? i : i - value_count];
        const tensor_placement place = job->places.tensors[twin->index];
        graph_value *value = graph_find_value(job->network, twin->name);
        if (place.range != NO_RANGE && !is_placed[place.range] && value != NULL &&
            (i >= value_count || place.range == twin->index) &&
            value->tensor.type != PARE_UNDEFINED) {
            is_placed[place.range] = true;
            round_tensor(job, value, folded->values[place.range]->name, place.is_made_as_integer);
        }
    }
    return graph_check(job->network, error);
}

static pare_status edit_copy(void *user, model *copy, step_graph *step, pare_error *error) {
    rewriter job = {.settings = user, .network = copy->graph, .step = step};
    pare_status status = job.settings->is_on ? rewrite(&job, copy, error) : PARE_OK;
    model_release(&job.folded);
    return status;
}

train_hooks aware_training_hooks(aware_training *self) {
    return (train_hooks){.user = self, .edit_copy = edit_copy};
}

pare_status aware_training_export(const aware_training *self, const trainer *source, model *out,
                                  pare_error *error) {
    quant_profile profile;
    bool *is_excluded;
    quant_placement places;
    TRY(model_clone(source->subject, CLONE_SHARE_CONSTANTS, out, error));
    TRY(prepare(self, out, &profile, &is_excluded, &places, error));
    for (size_t i = 0; i < profile.tensor_count; i++) {
        if (places.tensors[i].range == NO_RANGE) {
            continue;
        }
        const char *name = profile.tensors[places.tensors[i].range].name;
        const graph_value *range = step_graph_find_state(&source->step, name, RANGE_ROLE);
        if (range == NULL || range->tensor.data == NULL) {
            return error_set(error, PARE_UNSUPPORTED,
                             "training saw no range for '%s', as the loss does not depend on it",
                             name);
        }
        profile.tensors[i].range = (value_range){(float)tensor_get(&range->tensor, 0),
                                                 (float)tensor_get(&range->tensor, 1)};
    }
    return quantize_model(out, &profile, &plain_scheme, is_excluded, error);
}
