/* Shortcuts make a quantized model faster and less exact. There are two kinds:
 *   - An attention's queries, keys and values become bytes.
 *   - A tensor and the weights that read it become narrow: their ranges add up to 255, which lets
 *     the engine multiply them faster. */
#ifndef PARE_QUANT_SHORTCUTS_H
#define PARE_QUANT_SHORTCUTS_H

#include "quant/rounding.h"

#define ATTENTION_OPERANDS 3

typedef struct shortcut {
    tensor_profile *tensors[ATTENTION_OPERANDS]; /* A narrow one is alone. */
    int weight_limit;                            /* 0 for an attention. */
    double price;                                /* The error that it adds for the time it saves. */
} shortcut;

/* Those of one kind, the cheapest first. Lives in the graph's arena. */
typedef struct shortcut_list {
    shortcut *items;
    size_t count;

    /* By node index, the weights with and without them; or NULL. */
    const rounded_layer *wide;
    const rounded_layer *narrow;
} shortcut_list;

pare_status shortcuts_find_attention(graph *network, const quant_choices *choices,
                                     const bool *is_excluded, shortcut_list *out,
                                     pare_error *error);

/* For choices whose layers are rounded. Shares the levels between each tensor and its weights, and
 * rounds those again. */
pare_status shortcuts_find_narrow(const model *subject, const quant_choices *choices,
                                  rounding_data *data, int thread_count, shortcut_list *out,
                                  pare_error *error);

/* Changes the profile and the layers so that they have the first `count`, and none of the rest. */
void shortcuts_take(const shortcut_list *list, size_t count, const graph *network,
                    const quant_choices *choices);

/* Makes all that can be narrow about as narrow as it will be, or wide again. For equalization,
 * which weighs the two kinds of rounding against each other before the levels are shared. */
void shortcuts_assume_narrow(const graph *network, const quant_choices *choices, bool is_narrow);

/* Whether a layer that runs in integers has narrow weights. */
static inline bool layer_is_narrow(const quant_choices *choices, const graph_node *layer) {
    return placement_weight_limit(&choices->places, choices->profile, choices->scheme, layer) <
           scheme_weight_limit(choices->scheme);
}

#endif
