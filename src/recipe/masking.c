/* Applies a recipe's pruning masks. A parameter has one mask, which is state of the step's graph,
 * so checkpoints hold it. */
#include "recipe/masking.h"

#include "recipe/timeline.h"

#include <stdlib.h>
#include <string.h>

typedef struct mask_update {
    const recipe *parsed;
    const modifier *item;
    trainer *student;
    int64_t step;
    arena memory;
} mask_update;

void masking_count_zeros(const modifier *item, const graph *network) {
    for (size_t i = 0; i < item->parameter_count; i++) {
        item->parameters[i].first_zeros =
            tensor_count_zeros(&graph_find_value(network, item->parameters[i].name)->tensor);
    }
}

static bool another_masks(const mask_update *job, const char *name) {
    bool found = false;
    for (const modifier *other = job->parsed->modifiers;
         other < job->parsed->modifiers + job->parsed->count; other++) {
        const bool is_masking =
            other != job->item && timeline_is_masking(job->parsed, other, job->step);
        for (size_t i = 0; is_masking && i < other->parameter_count; i++) {
            found |= strcmp(other->parameters[i].name, name) == 0;
        }
    }
    return found;
}

/* What another modifier has pruned stays pruned. */
static void install(const mask_update *job, const char *name, const mask_target *target) {
    const graph_value *state = step_graph_find_state(&job->student->step, name, "pruned");
    const bool is_shared = another_masks(job, name);
    float *stored = state == NULL ? NULL : state->tensor.data;
    for (int64_t i = 0; stored != NULL && i < mask_target_size(target); i++) {
        stored[i] = target->pruned[i] != 0 || (is_shared && stored[i] != 0) ? 1 : 0;
    }
    mask_apply(target, graph_find_value(job->student->subject->graph, name)->tensor.data);
}

static pare_status choose(const mask_update *job, const mask_target *targets, size_t first,
                          size_t count, pare_error *error) {
    const modifier *item = job->item;
    if (!timeline_is_masking(job->parsed, item, job->step) &&
        !(item->kind == MODIFIER_GRADUAL && job->step == timeline_step(job->parsed, item->end))) {
        return PARE_OK;
    }
    if (item->kind != MODIFIER_CONSTANT) {
        const double sparsity = timeline_sparsity(job->parsed, item, first, count, job->step);
        return sparsity == 0 ? PARE_OK
                             : masks_choose(targets, count, item->pattern, sparsity,
                                            !item->is_global && count > 1, error);
    }
    for (const mask_target *target = targets; target < targets + count; target++) {
        for (int64_t i = 0; i < mask_target_size(target); i++) {
            target->pruned[i] = target->scores[i] == 0 ? 1 : 0;
        }
    }
    return PARE_OK;
}

static pare_status update_group(mask_update *job, size_t first, size_t count, pare_error *error) {
    const selected_parameter *parameters = job->item->parameters + first;
    mask_target *targets = arena_allocate(&job->memory, count, sizeof *targets);
    for (size_t i = 0; i < count && targets != NULL; i++) {
        targets[i] =
            mask_target_of(graph_find_value(job->student->subject->graph, parameters[i].name),
                           arena_allocate(&job->memory, (size_t)parameters[i].size, sizeof(float)));
    }
    if (targets == NULL || job->memory.failed) {
        return error_out_of_memory(error);
    }
    pare_status status = choose(job, targets, first, count, error);
    if (status != PARE_OK) {
        return error_prepend(error, status, "cannot prune '%s'", parameters[0].name);
    }
    for (size_t i = 0; i < count; i++) {
        /* A bias may well be all zeros. */
        if (targets[i].filters.size > 1 && mask_empties_layer(&targets[i], targets[i].scores)) {
            return error_set(error, PARE_FAILED,
                             "%s:%d: '%s' would lose all its weights; leave it out of 'params', "
                             "prune each layer by itself, or lower the sparsity",
                             job->parsed->path, job->item->line, parameters[i].name);
        }
        install(job, parameters[i].name, &targets[i]);
        if (!timeline_is_masking(job->parsed, job->item, job->step)) {
            /* It has made its last cut, and lets go. */
            memset(targets[i].pruned, 0, (size_t)parameters[i].size * sizeof(float));
            install(job, parameters[i].name, &targets[i]);
        }
    }
    return PARE_OK;
}

static void clear_momentum(const step_graph *step) {
    for (size_t i = 0; i < step->state_count; i++) {
        if (strcmp(strrchr(step->state[i]->name, '.'), ".momentum") == 0) {
            memset(step->state[i]->tensor.data, 0, tensor_bytes(&step->state[i]->tensor));
        }
    }
}

static pare_status update_modifier(mask_update *job, pare_error *error) {
    const modifier *item = job->item;
    if (job->step == timeline_step(job->parsed, item->start)) {
        masking_count_zeros(item, job->student->subject->graph);
    }
    if (item->resets_momentum && !timeline_is_masking(job->parsed, item, job->step)) {
        clear_momentum(&job->student->step);
    }
    for (size_t first = 0, end = 0; first < item->parameter_count; first = end) {
        while (end < item->parameter_count &&
               item->parameters[end].group == item->parameters[first].group) {
            end++;
        }
        pare_status status = update_group(job, first, end - first, error);
        arena_release(&job->memory);
        TRY(status);
    }
    return PARE_OK;
}

pare_status masking_update(recipe *parsed, trainer *student, int64_t step, pare_error *error) {
    bool has_changed = false;
    for (size_t i = 0; i < parsed->count; i++) {
        mask_update job = {
            .parsed = parsed, .item = &parsed->modifiers[i], .student = student, .step = step};
        if (!modifier_holds_masks(job.item) ||
            timeline_last_update(parsed, job.item, step) != step) {
            continue;
        }
        if (!has_changed) {
            TRY(trainer_download(student, error));
            graph_link(student->subject->graph);
            TRY(graph_check(student->subject->graph, error));
            has_changed = true;
        }
        TRY(update_modifier(&job, error));
    }
    return has_changed ? store_upload(&student->store, error) : PARE_OK;
}
