/* Joins a recipe to the trainer. */
#include "base/log.h"
#include "recipe/masking.h"
#include "recipe/timeline.h"

#define STATE_KEY "first_zeros"

/* Of two that cover a parameter, the later to start decides. */
static void configure_holding(recipe *parsed, int64_t step, train_step_options *options) {
    name_map deciders = {0};
    options->held = (name_map){0};
    for (size_t place = 0; place < parsed->count; place++) {
        modifier *item = &parsed->modifiers[place];
        const bool applies =
            item->kind == MODIFIER_TRAINABLE && timeline_is_active(parsed, item, step);
        for (size_t i = 0; applies && i < item->parameter_count; i++) {
            const char *name = item->parameters[i].name;
            const modifier *earlier = name_map_get(&deciders, name);
            if (earlier == NULL || earlier->start <= item->start) {
                name_map_put(&deciders, &parsed->memory, name, item);
                name_map_put(&options->held, &parsed->memory, name,
                             item->is_trainable ? NULL : item);
            }
        }
    }
}

/* A node stays float unless one of the quantizations that have started takes it. */
static void configure_quantization(recipe *parsed, const graph *network, int64_t step,
                                   train_step_options *options) {
    aware_training *aware = &parsed->aware;
    bool freezes_statistics = true;
    *aware = (aware_training){.freezes_ranges = true};
    for (size_t place = 0; place < parsed->count; place++) {
        const modifier *item = &parsed->modifiers[place];
        if (item->kind != MODIFIER_QUANTIZATION || !timeline_is_active(parsed, item, step)) {
            continue;
        }
        for (size_t i = 0; i < network->node_count; i++) {
            const char *name = network->nodes[i]->name;
            char *kept_name = name_map_get(&item->float_nodes, name);
            if (!aware->is_on && kept_name != NULL) {
                name_map_put(&aware->float_nodes, &parsed->memory, kept_name, kept_name);
            } else if (kept_name == NULL && name_map_get(&aware->float_nodes, name) != NULL) {
                name_map_put(&aware->float_nodes, &parsed->memory,
                             name_map_get(&aware->float_nodes, name), NULL);
            }
        }
        aware->is_on = true;
        aware->is_symmetric |= item->is_symmetric;
        aware->freezes_ranges &= step >= timeline_ranges_end(parsed, item);
        freezes_statistics &= step >= timeline_step(parsed, item->statistics_end);
    }
    options->freezes_statistics =
        parsed->freezes_statistics || (aware->is_on && freezes_statistics);
}

pare_status recipe_configure(recipe *self, const graph *network, int64_t step,
                             train_step_options *options, pare_error *error) {
    if (self->count == 0) {
        return PARE_OK;
    }
    configure_holding(self, step, options);
    configure_quantization(self, network, step, options);
    if (recipe_find(self, MODIFIER_DISTILLATION) != NULL) {
        options->loss.teacher_weight = 0;
    }
    for (size_t place = 0; place < self->count; place++) {
        modifier *item = &self->modifiers[place];
        if (item->kind == MODIFIER_DISTILLATION && self->has_teacher &&
            timeline_is_active(self, item, step)) {
            options->loss.teacher_weight = item->first;
            options->loss.temperature = item->factor;
        }
        for (size_t i = 0; modifier_holds_masks(item) && i < item->parameter_count; i++) {
            name_map_put(&options->masked, &self->memory, item->parameters[i].name, item);
        }
    }
    return self->memory.failed ? error_out_of_memory(error) : PARE_OK;
}

/* Whether the step's graph differs from that of the step before. */
static bool changes_graph(const recipe *parsed, const modifier *item, int64_t step) {
    const bool is_quantization = item->kind == MODIFIER_QUANTIZATION;
    if (!is_quantization && item->kind != MODIFIER_TRAINABLE &&
        item->kind != MODIFIER_DISTILLATION) {
        return false;
    }
    return timeline_is_active(parsed, item, step) != timeline_is_active(parsed, item, step - 1) ||
           (is_quantization && (step == timeline_ranges_end(parsed, item) ||
                                step == timeline_step(parsed, item->statistics_end)));
}

static pare_status before_step(void *user, train_event *event, pare_error *error) {
    recipe *parsed = user;
    trainer *student = event->trainer;
    bool is_changed = false;
    for (size_t i = 0; i < parsed->count && event->step > 0; i++) {
        is_changed |= changes_graph(parsed, &parsed->modifiers[i], event->step);
    }
    if (is_changed) {
        const bool was_quantizing = parsed->aware.is_on;
        TRY(trainer_download(student, error));
        TRY(recipe_configure(parsed, student->subject->graph, event->step, &student->options.step,
                             error));
        TRY(trainer_rebuild(student, error));
        if (parsed->aware.is_on && !was_quantizing) {
            log_note("quantization-aware training starts");
        }
    }
    update_rates *rates = &event->rates;
    rates->learning_rate =
        (float)timeline_setting(parsed, MODIFIER_RATE, event->step, rates->learning_rate);
    rates->weight_decay =
        (float)timeline_setting(parsed, MODIFIER_DECAY, event->step, rates->weight_decay);
    return masking_update(parsed, student, event->step, error);
}

/* No step starts where training ends, but pruning that ends there must still reach its goal. */
static pare_status after_step(void *user, train_event *event, pare_error *error) {
    recipe *parsed = user;
    return event->step == parsed->total_steps
               ? masking_update(parsed, event->trainer, event->step, error)
               : PARE_OK;
}

static pare_status save_state(void *user, train_event *event, pare_error *error) {
    const recipe *parsed = user;
    json_t *counts = json_array();
    for (size_t i = 0; i < parsed->count; i++) {
        const modifier *item = &parsed->modifiers[i];
        for (size_t k = 0; item->starts_from_present && k < item->parameter_count; k++) {
            json_push(&counts, json_integer(item->parameters[k].first_zeros));
        }
    }
    return json_object_set_new(event->state, STATE_KEY, counts) == 0 ? PARE_OK
                                                                     : error_out_of_memory(error);
}

static pare_status load_state(void *user, train_event *event, pare_error *error) {
    (void)error;
    const recipe *parsed = user;
    const json_t *counts = json_object_get(event->state, STATE_KEY);
    for (size_t i = 0, next = 0; i < parsed->count; i++) {
        const modifier *item = &parsed->modifiers[i];
        for (size_t k = 0; item->starts_from_present && k < item->parameter_count; k++) {
            item->parameters[k].first_zeros = json_integer_value(json_array_get(counts, next++));
        }
    }
    return PARE_OK;
}

train_hooks recipe_hooks(recipe *self) {
    return (train_hooks){.user = self,
                         .at = {[HOOK_LOAD] = load_state,
                                [HOOK_BEFORE_STEP] = before_step,
                                [HOOK_AFTER_STEP] = after_step,
                                [HOOK_SAVE] = save_state}};
}
