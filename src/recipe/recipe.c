/* Puts a recipe together. */
#include "recipe/recipe.h"

#include "graph/rules.h"
#include "recipe/document.h"
#include "recipe/selection.h"

#include <stdlib.h>
#include <string.h>

/* Training leaves no layer with this share of exact zeros by chance. */
#define SPARSE_SHARE 0.1

static modifier *append(recipe *self) {
    modifier *grown = arena_grow(&self->memory, self->modifiers, self->count, sizeof *grown);
    self->modifiers = grown == NULL ? self->modifiers : grown;
    return grown == NULL ? NULL : &grown[self->count++];
}

static pare_status place_error(const recipe *self, const modifier *item, pare_status status,
                               pare_error *error) {
    return status == PARE_OK
               ? PARE_OK
               : error_prepend(error, status, "%s:%d: %s", self->path, item->line, item->type);
}

/* SparseML's order: by their ends, then their starts. */
static int compare_modifiers(const void *first, const void *second) {
    const modifier *a = first;
    const modifier *b = second;
    if (a->end != b->end) {
        return a->end < b->end ? -1 : 1;
    }
    if (a->start != b->start) {
        return a->start < b->start ? -1 : 1;
    }
    return a->line - b->line;
}

pare_status recipe_read(recipe *self, const char *path, const char *arguments, pare_error *error) {
    self->path = path;
    TRY(document_read(path, arguments, &self->document, error));
    for (size_t i = 0; i < json_array_size(self->document); i++) {
        modifier *item = append(self);
        if (item == NULL) {
            return error_out_of_memory(error);
        }
        TRY(place_error(self, item, modifier_parse(json_array_get(self->document, i), item, error),
                        error));
        self->epochs =
            fmax(self->epochs, ceil((item->end == NEVER ? item->start : item->end) - 1e-9));
    }
    qsort(self->modifiers, self->count, sizeof *self->modifiers, compare_modifiers);
    return PARE_OK;
}

void recipe_release(recipe *self) {
    json_decref(self->document);
    arena_release(&self->memory);
    *self = (recipe){0};
}

pare_status recipe_select(recipe *self, const graph *network, pare_error *error) {
    for (size_t place = 0; place < self->count; place++) {
        modifier *item = &self->modifiers[place];
        pare_status status = PARE_OK;
        if (item->kind == MODIFIER_QUANTIZATION) {
            status = modifier_select_modules(item, network, &self->memory, error);
        } else if (item->kind == MODIFIER_TRAINABLE || modifier_holds_masks(item)) {
            status = modifier_select_parameters(item, network, &self->memory, error);
        }
        TRY(place_error(self, item, status, error));
    }
    return PARE_OK;
}

pare_status recipe_add_quantization(recipe *self, double start, double freezing,
                                    pare_error *error) {
    modifier *item = append(self);
    if (item == NULL) {
        return error_out_of_memory(error);
    }
    *item = (modifier){.kind = MODIFIER_QUANTIZATION,
                       .type = "--qat",
                       .start = start,
                       .end = NEVER,
                       .statistics_end = freezing,
                       .ranges_end = freezing};
    return PARE_OK;
}

static bool is_pruned(const recipe *self, const char *name) {
    bool found = false;
    for (size_t i = 0; i < self->count; i++) {
        const modifier *item = &self->modifiers[i];
        for (size_t k = 0; modifier_holds_masks(item) && k < item->parameter_count; k++) {
            found |= strcmp(item->parameters[k].name, name) == 0;
        }
    }
    return found;
}

pare_status recipe_keep_zeros(recipe *self, const graph *network, size_t *count,
                              pare_error *error) {
    selected_parameter *sparse = arena_allocate(&self->memory, network->node_count, sizeof *sparse);
    *count = 0;
    for (size_t i = 0; i < network->node_count && sparse != NULL; i++) {
        const graph_value *weights = layer_weights(network->nodes[i]);
        const graph_size size = node_measure(network->nodes[i]);

        /* A layer of nothing but zeros is a new one, and has yet to learn. */
        if (weights != NULL && graph_size_sparsity(size) >= SPARSE_SHARE &&
            size.zeros < size.weights && !is_pruned(self, weights->name)) {
            sparse[(*count)++] = (selected_parameter){
                .name = arena_text(&self->memory, weights->name), .size = size.weights};
        }
    }
    modifier *item = *count > 0 ? append(self) : NULL;
    if (item != NULL) {
        *item = (modifier){.kind = MODIFIER_CONSTANT,
                           .type = "--keep-zeros",
                           .end = NEVER,
                           .parameters = sparse,
                           .parameter_count = *count};
    }
    return self->memory.failed ? error_out_of_memory(error) : PARE_OK;
}

const modifier *recipe_find(const recipe *self, modifier_kind kind) {
    const modifier *first = NULL;
    for (size_t i = 0; i < self->count; i++) {
        const modifier *item = &self->modifiers[i];
        first = item->kind == kind && (first == NULL || item->start < first->start) ? item : first;
    }
    return first;
}

bool recipe_has_masks(const recipe *self) {
    bool found = false;
    for (size_t i = 0; i < self->count; i++) {
        found |= modifier_holds_masks(&self->modifiers[i]);
    }
    return found;
}
