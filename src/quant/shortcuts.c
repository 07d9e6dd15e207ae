/* Finds the shortcuts, and estimates their prices. */
#include "quant/shortcuts.h"

#include "quant/drift.h"
#include "quant/importance.h"

#include <float.h>

/* Between an attention's products lie at most a scale, a bias, a mask, Softmax and views. */
#define PRODUCT_DISTANCE 12

/* Weights get from 4 to 7 bits, and usually about 6. */
#define LEAST_WEIGHT_LIMIT 15
#define MOST_WEIGHT_LIMIT 63
#define USUAL_WEIGHT_LIMIT 36

/* A weight's error is the same at every pixel, and so does not cancel as those of activations do.
 */
#define WEIGHT_ERROR_FACTOR 2

/* A layer's other work takes about as long as so many products for each output. */
#define OVERHEAD_DEPTH 64

/* Of equal prices the earlier stays first, so that the order is the same everywhere. */
static void insert_by_price(shortcut_list *list, shortcut item) {
    size_t place = list->count++;
    for (; place > 0 && list->items[place - 1].price > item.price; place--) {
        list->items[place] = list->items[place - 1];
    }
    list->items[place] = item;
}

static bool multiplies_activations(const graph_node *node) {
    return node->op == &op_matmul && value_is_activation(node->inputs[0]) &&
           value_is_activation(node->inputs[1]);
}

/* The product of the probabilities and the values, for that of the queries and keys; or NULL. */
static const graph_node *mixing_product(const graph_node *scoring) {
    bool has_softmax = false;
    const graph_node *node = scoring;
    for (int i = 0; i < PRODUCT_DISTANCE; i++) {
        const graph_node *next = value_sole_consumer(node->outputs[0]);
        if (next == NULL || next->op->count_macs != NULL) {
            return next != NULL && has_softmax && multiplies_activations(next) &&
                           next->inputs[0] == node->outputs[0]
                       ? next
                       : NULL;
        }
        has_softmax |= next->op == &op_softmax;
        node = next;
    }
    return NULL;
}

static double rounding_variance(const quant_choices *choices, const tensor_profile *record) {
    const double step = scheme_grid(choices->scheme, record->range).scale;
    return step * step / 12;
}

pare_status shortcuts_find_attention(graph *network, const quant_choices *choices,
                                     const bool *is_excluded, shortcut_list *out,
                                     pare_error *error) {
    *out = (shortcut_list){
        .items = arena_allocate(&network->memory, network->node_count, sizeof(shortcut))};
    TRY(graph_check(network, error));
    for (size_t i = 0; i < network->node_count; i++) {
        const graph_node *scoring = network->nodes[i];
        const graph_node *mixing = multiplies_activations(scoring) ? mixing_product(scoring) : NULL;
        if (mixing == NULL || is_excluded[i] || is_excluded[mixing->index]) {
            continue;
        }
        tensor_profile *queries = profile_of(choices->profile, scoring->inputs[0]);
        tensor_profile *keys = profile_of(choices->profile, scoring->inputs[1]);
        tensor_profile *values = profile_of(choices->profile, mixing->inputs[1]);
        if (queries->has_range && keys->has_range && values->has_range) {
            /* The noise in the scores, which Softmax turns into relative errors. */
            const double price = rounding_variance(choices, queries) * profile_mean_square(keys) +
                                 rounding_variance(choices, keys) * profile_mean_square(queries);
            insert_by_price(out, (shortcut){{queries, keys, values}, .price = price});
        }
    }
    return PARE_OK;
}

static bool can_narrow(const quant_choices *choices, const graph_node *node) {
    return choices->places.runs_in_integers[node->index] && layer_is_quantizable(node) &&
           layer_gains_by_narrowing(choices->profile, node);
}

void shortcuts_assume_narrow(const graph *network, const quant_choices *choices, bool is_narrow) {
    for (size_t i = 0; i < network->node_count; i++) {
        if (can_narrow(choices, network->nodes[i])) {
            placement_record(&choices->places, choices->profile, network->nodes[i]->inputs[0])
                ->narrow_weight_limit = is_narrow ? USUAL_WEIGHT_LIMIT : 0;
        }
    }
}

/* For the tensors that share one range, and the layers that read them. The errors are the outputs'
 * squared ones, at 8 bits. */
typedef struct range_totals {
    double activation_error;
    double weight_error;
    double saved_products;
} range_totals;

static void add_tensor(const quant_choices *choices, const graph_value *value,
                       const channel_importance *importance, range_totals *totals) {
    const double variance =
        rounding_variance(choices, placement_record(&choices->places, choices->profile, value));
    for (size_t i = 0; i < profile_of(choices->profile, value)->channel_count; i++) {
        totals->activation_error += importance[i].weight * variance;
    }
}

/* A filter's share of the layer's noise goes with the square of its scale. */
static void add_layer(const quant_choices *choices, const graph_node *node,
                      const channel_importance *importance, range_totals *totals) {
    const rounded_layer *rounded = &choices->layers[node->index];
    const layer_view layer = layer_view_of(node);
    const tensor_profile *result = profile_of(choices->profile, node->outputs[0]);
    double squares = DBL_MIN;
    double weighted = 0;
    for (size_t i = 0; i < layer.filters; i++) {
        const double square = (double)rounded->scales[i] * rounded->scales[i];
        squares += square;
        weighted += square * importance[i % result->channel_count].weight;
    }
    totals->weight_error +=
        WEIGHT_ERROR_FACTOR * rounded->noise * (double)layer.filters * weighted / squares;
    const double depth = (double)(layer.channels * layer.taps);
    totals->saved_products += (double)node->op->count_macs(node) * depth / (depth + OVERHEAD_DEPTH);
}

/* Each error grows with the square of its step. */
static shortcut share_levels(tensor_profile *record, const range_totals *totals) {
    shortcut best = {{record}, USUAL_WEIGHT_LIMIT, DBL_MAX};
    for (int limit = MOST_WEIGHT_LIMIT; limit >= LEAST_WEIGHT_LIMIT; limit--) {
        const double added =
            totals->activation_error * (pow((double)UINT8_MAX / (UINT8_MAX - 2 * limit), 2) - 1) +
            totals->weight_error * (pow((double)WEIGHT_LIMIT / limit, 2) - 1);
        if (added / totals->saved_products < best.price) {
            best.price = added / totals->saved_products;
            best.weight_limit = limit;
        }
    }
    return best;
}

static void list_narrow(const graph *network, const quant_choices *choices, arena *scratch,
                        shortcut_list *out) {
    const quant_profile *profile = choices->profile;
    const tensor_placement *places = choices->places.tensors;
    channel_importance **importance = importance_estimate(network, profile, scratch);
    range_totals *totals = arena_allocate(scratch, profile->tensor_count, sizeof *totals);
    if (scratch->failed) {
        return;
    }
    for (size_t i = 0; i < profile->tensor_count; i++) {
        if (places[i].range != NO_RANGE && !places[i].is_only_moved) {
            add_tensor(choices, network->values[i], importance[i], &totals[places[i].range]);
        }
    }
    for (size_t i = 0; i < network->node_count; i++) {
        const graph_node *node = network->nodes[i];
        if (can_narrow(choices, node)) {
            add_layer(choices, node, importance[node->outputs[0]->index],
                      &totals[places[node->inputs[0]->index].range]);
        }
    }
    for (size_t i = 0; i < profile->tensor_count; i++) {
        if (totals[i].saved_products > 0) {
            insert_by_price(out, share_levels(&profile->tensors[i], &totals[i]));
        }
    }
}

pare_status shortcuts_find_narrow(const model *subject, const quant_choices *choices,
                                  rounding_data *data, int thread_count, shortcut_list *out,
                                  pare_error *error) {
    graph *network = subject->graph;
    arena *memory = &network->memory;
    *out = (shortcut_list){.items = arena_allocate(memory, network->node_count, sizeof(shortcut))};
    const rounded_layer *wide =
        arena_copy(memory, choices->layers, network->node_count, sizeof *wide);
    TRY(graph_check(network, error));
    arena scratch = {0};
    list_narrow(network, choices, &scratch, out);
    const bool has_failed = scratch.failed;
    arena_release(&scratch);
    if (has_failed) {
        return error_out_of_memory(error);
    }

    quant_scheme quiet = *choices->scheme;
    quiet.is_quiet = true;
    quant_choices narrow = {choices->profile, &quiet, choices->places, NULL};
    shortcuts_take(out, out->count, network, choices);
    TRY(quant_measure_drift(subject, &narrow, data->source, thread_count, error));
    TRY(quant_round_layers(subject, &narrow, data, thread_count, error));
    out->wide = wide;
    out->narrow = narrow.layers;
    shortcuts_take(out, 0, network, choices);
    return PARE_OK;
}

void shortcuts_take(const shortcut_list *list, size_t count, const graph *network,
                    const quant_choices *choices) {
    for (size_t i = 0; i < list->count; i++) {
        const shortcut *item = &list->items[i];
        if (item->weight_limit > 0) {
            item->tensors[0]->narrow_weight_limit = i < count ? item->weight_limit : 0;
        }
        for (size_t k = 0; k < ATTENTION_OPERANDS && item->weight_limit == 0; k++) {
            item->tensors[k]->is_rounded_for_attention = i < count;
        }
    }
    for (size_t i = 0; i < network->node_count && list->narrow != NULL; i++) {
        if (list->wide[i].integers != NULL) {
            const int top =
                placement_top(&choices->places, choices->profile, network->nodes[i]->inputs[0]);
            choices->layers[i] = (top < UINT8_MAX ? list->narrow : list->wide)[i];
        }
    }
}
