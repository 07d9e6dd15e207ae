/* Matches PyTorch's module names and classes against nodes. */
#include "graph/names.h"
#include "graph/rules.h"
#include "recipe/selection.h"

#include <string.h>

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

/* How closely the entry fits, from 0 for not at all: a longer prefix beats a shorter one, and any
 * prefix beats a class. */
static size_t closeness(const graph_node *node, const char *entry) {
    if (starts_with(node_module_name(node).text, entry) || starts_with(node->name, entry)) {
        return 2 + strlen(entry);
    }
    return strcmp(node_module_type(node), entry) == 0;
}

/* An exported graph may hold no node of these classes, though the module did. */
static bool may_vanish(const char *entry) {
    static const char *const classes[] = {"BatchNorm1d", "BatchNorm2d", "Dropout",
                                          "Identity",    "SiLU",        "StochasticDepth"};
    bool found = false;
    for (size_t i = 0; i < ARRAY_COUNT(classes); i++) {
        found |= strcmp(classes[i], entry) == 0;
    }
    return found;
}

static pare_status check_entry(const modifier *self, const graph *network, const char *entry,
                               pare_error *error) {
    if (entry == NULL) {
        return error_set(error, PARE_BAD_FILE,
                         "modules are selected by a list of names or classes");
    }
    name_guess guess = {.typed = entry};
    for (size_t i = 0; i < network->node_count; i++) {
        if (self->is_lenient || may_vanish(entry) || closeness(network->nodes[i], entry) > 0) {
            return PARE_OK;
        }
        name_guess_offer(&guess, network->nodes[i]->name);
        name_guess_offer(&guess, node_module_type(network->nodes[i]));
    }
    return error_set(error, PARE_FAILED,
                     "'%s' matches no module of the model; the nearest name is '%s'", entry,
                     guess.nearest);
}

/* One name may stand for a list of one. */
static size_t entry_count(const json_t *list) {
    return json_is_array(list) ? json_array_size(list) : list != NULL;
}

static const char *entry_at(const json_t *list, size_t index) {
    return json_string_value(json_is_array(list) ? json_array_get(list, index) : list);
}

static bool is_listed(const graph_node *node, const json_t *list) {
    bool found = false;
    for (size_t i = 0; i < entry_count(list); i++) {
        found |= closeness(node, entry_at(list, i)) > 0;
    }
    return found;
}

/* A clamp goes with its layer, whose rounding does its work. */
static bool stays_float(const modifier *self, const graph_node *node) {
    const json_t *closest = NULL;
    size_t best = 0;
    const char *entry;
    json_t *scheme;
    json_object_foreach((json_t *)self->schemes, entry, scheme) {
        if (closeness(node, entry) > best) {
            best = closeness(node, entry);
            closest = scheme;
        }
    }
    const bool is_left_out = entry_count(self->selectors) > 0 && layer_weights(node) != NULL &&
                             !is_listed(node, self->selectors);
    return rules_of(node)->quant_rule != QUANT_CLAMP &&
           (is_left_out || is_listed(node, self->ignored) || scheme_is_float(closest));
}

pare_status modifier_select_modules(modifier *self, const graph *network, arena *memory,
                                    pare_error *error) {
    const json_t *lists[] = {self->selectors, self->ignored};
    for (size_t k = 0; k < ARRAY_COUNT(lists); k++) {
        for (size_t i = 0; i < entry_count(lists[k]); i++) {
            TRY(check_entry(self, network, entry_at(lists[k], i), error));
        }
    }
    const char *entry;
    json_t *scheme;
    json_object_foreach((json_t *)self->schemes, entry, scheme) {
        TRY(check_entry(self, network, entry, error));
    }
    for (size_t i = 0; i < network->node_count; i++) {
        if (stays_float(self, network->nodes[i])) {
            char *name = arena_text(memory, network->nodes[i]->name);
            if (name == NULL || !name_map_put(&self->float_nodes, memory, name, name)) {
                return error_out_of_memory(error);
            }
        }
    }
    return PARE_OK;
}
