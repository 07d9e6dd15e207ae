/* Matches names and patterns against parameters. */
#include "recipe/selection.h"

#include "graph/gradient.h"
#include "graph/names.h"
#include "recipe/variables.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>
#include <string.h>

#define PATTERN_PREFIX "re:"

typedef struct candidate {
    const graph_value *value;
    const char *alias; /* PyTorch's name, where an export that folded batch norm lost it. */
    bool is_prunable;
    bool is_selected;
    size_t group;
    double sparsity;
} candidate;

typedef struct selector {
    const modifier *owner;
    arena *memory;
    candidate *candidates;
    size_t count;

    /* What a match does: selects with this sparsity; or else, if it is not 0, joins this group. */
    double sparsity;
    size_t group;
} selector;

static pare_status list_candidates(selector *job, const graph *network, pare_error *error) {
    graph_value **parameters = graph_parameters(network, job->memory, &job->count);
    job->candidates = arena_allocate(job->memory, job->count, sizeof *job->candidates);
    for (size_t i = 0; i < job->count && !job->memory->failed; i++) {
        const graph_node *reader = parameters[i]->consumers[0];
        candidate *item = &job->candidates[i];
        *item = (candidate){.value = parameters[i],
                            .alias = parameters[i]->name,
                            .is_prunable = layer_weights(reader) == parameters[i]};
        if (layer_weights(reader) != NULL) {
            item->alias = arena_format(job->memory, "%s.%s", node_module_name(reader).text,
                                       item->is_prunable ? "weight" : "bias");
        }
    }
    return job->memory->failed ? error_out_of_memory(error) : PARE_OK;
}

static bool name_fits(const char *name, const char *text, const pcre2_code *pattern,
                      pcre2_match_data *match) {
    return pattern == NULL ? strcmp(name, text) == 0
                           : pcre2_match(pattern, (PCRE2_SPTR)name, PCRE2_ZERO_TERMINATED, 0, 0,
                                         match, NULL) >= 0;
}

static pare_status mark_matches(selector *job, const char *text, const pcre2_code *pattern,
                                pcre2_match_data *match, pare_error *error) {
    name_guess guess = {.typed = text + (pattern == NULL ? 0 : strlen(PATTERN_PREFIX))};
    bool has_matched = job->owner->is_lenient;
    for (size_t i = 0; i < job->count; i++) {
        candidate *item = &job->candidates[i];
        const bool fits = strcmp(text, "__ALL__") == 0 ||
                          (strcmp(text, "__ALL_PRUNABLE__") == 0 && item->is_prunable) ||
                          name_fits(item->value->name, text, pattern, match) ||
                          name_fits(item->alias, text, pattern, match);
        if (!has_matched) {
            name_guess_offer(&guess, item->alias);
        }
        has_matched |= fits;
        if (fits && job->group != 0) {
            item->group = item->group == 0 ? job->group : item->group;
        } else if (fits && !item->is_selected) {
            item->is_selected = true;
            item->sparsity = job->sparsity;
        }
    }
    return has_matched
               ? PARE_OK
               : error_set(error, PARE_FAILED,
                           "'%s' matches no parameter of the model; the nearest name is '%s'", text,
                           guess.nearest == NULL ? "" : guess.nearest);
}

/* As with Python's re.match, a pattern is anchored at the start alone. */
static pare_status select_text(selector *job, const char *text, pare_error *error) {
    if (strncmp(text, PATTERN_PREFIX, strlen(PATTERN_PREFIX)) != 0) {
        return mark_matches(job, text, NULL, NULL, error);
    }
    int code;
    PCRE2_SIZE offset;
    pcre2_code *pattern =
        pcre2_compile((PCRE2_SPTR)text + strlen(PATTERN_PREFIX), PCRE2_ZERO_TERMINATED,
                      PCRE2_ANCHORED | PCRE2_UTF | PCRE2_MATCH_INVALID_UTF, &code, &offset, NULL);
    if (pattern == NULL) {
        PCRE2_UCHAR cause[128];
        pcre2_get_error_message(code, cause, sizeof cause);
        return error_set(error, PARE_BAD_FILE, "'%s' is no regular expression: %s", text,
                         (const char *)cause);
    }
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    pare_status status =
        match == NULL ? error_out_of_memory(error) : mark_matches(job, text, pattern, match, error);
    pcre2_match_data_free(match);
    pcre2_code_free(pattern);
    return status;
}

static pare_status select_all(selector *job, const json_t *selectors, pare_error *error) {
    if (json_is_string(selectors) || json_is_number(selectors)) {
        const char *text = json_scalar_text(selectors, job->memory);
        return text == NULL ? error_out_of_memory(error) : select_text(job, text, error);
    }
    if (!json_is_array(selectors)) {
        return error_set(error, PARE_BAD_FILE,
                         "parameters are selected by a name, or a list of names");
    }
    for (size_t i = 0; i < json_array_size(selectors); i++) {
        TRY(select_all(job, json_array_get(selectors, i), error));
    }
    return PARE_OK;
}

static pare_status mark_candidates(selector *job, pare_error *error) {
    const modifier *self = job->owner;
    const char *key;
    json_t *names;
    json_object_foreach((json_t *)self->sparsity_map, key, names) {
        recipe_parse_number(key, &job->sparsity);
        TRY(select_all(job, names, error));
    }
    if (self->sparsity_map == NULL) {
        job->sparsity = self->last;
        TRY(self->selectors == NULL ? select_text(job, "__ALL_PRUNABLE__", error)
                                    : select_all(job, self->selectors, error));
    }
    for (job->group = 1; job->group <= json_array_size(self->groups); job->group++) {
        TRY(select_all(job, json_array_get(self->groups, job->group - 1), error));
    }
    return PARE_OK;
}

/* Members of a group that are not selected themselves take its sparsity. */
static pare_status add_group(const selector *job, modifier *self, size_t group, pare_error *error) {
    const size_t first = self->parameter_count;
    double sparsity = self->last;
    for (size_t i = 0; i < job->count; i++) {
        const candidate *item = &job->candidates[i];
        sparsity =
            item->group == group && item->is_selected ? fmax(sparsity, item->sparsity) : sparsity;
    }
    for (size_t i = 0; i < job->count; i++) {
        const candidate *item = &job->candidates[i];
        if (item->group == group && (item->is_selected || group != 0)) {
            const size_t place = self->parameter_count++;
            self->parameters[place] =
                (selected_parameter){.name = arena_text(job->memory, item->value->name),
                                     .size = shape_count(&item->value->tensor.shape),
                                     .last_sparsity = group == 0 ? item->sparsity : sparsity,
                                     .group = group != 0 || self->is_global ? first : place};
        }
    }
    return job->memory->failed ? error_out_of_memory(error) : PARE_OK;
}

pare_status modifier_select_parameters(modifier *self, const graph *network, arena *memory,
                                       pare_error *error) {
    selector job = {.owner = self, .memory = memory};
    TRY(list_candidates(&job, network, error));
    TRY(mark_candidates(&job, error));
    self->parameters = arena_allocate(memory, job.count, sizeof *self->parameters);
    if (self->parameters == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t group = 0; group <= json_array_size(self->groups); group++) {
        TRY(add_group(&job, self, group, error));
    }
    return self->parameter_count > 0 || self->is_lenient
               ? PARE_OK
               : error_set(error, PARE_BAD_FILE, "'params' selects nothing");
}
