/* Reads the options of pare tune that say what to run. */
#include "search/trials.h"

#include "base/file.h"
#include "workflow/option.h"

#include <math.h>
#include <string.h>

/* By default the trials together may take this share of what they would all take in full. */
#define BUDGET_SHARE (1.0 / 3)

static pare_status open_subject(trial_plan *plan, pare_error *error) {
    const char *subject = step_text(plan->call, "subject");
    arena *memory = step_memory(plan->call);
    plan->prefix = "";
    plan->pipeline_path = subject;
    if (path_exists(subject) && !path_is_folder(subject)) {
        return PARE_OK;
    }
    const step_def *step;
    TRY(step_find(step_peers(plan->call), subject, "pipeline file or command", &step, error));
    const char *text =
        arena_format(memory, "version: %d\nsteps:\n  %s:\n", PIPELINE_VERSION, step->name);
    plan->prefix = arena_format(memory, "%s.", step->name);
    plan->pipeline_path = arena_format(memory, "%s/.command.yaml", plan->folder);
    return text == NULL || memory->failed
               ? error_out_of_memory(error)
               : file_write(plan->pipeline_path, text, strlen(text), error);
}

/* `--set epochs=8` of a command serves as its resource too. */
static pare_status read_resource(trial_plan *plan, pare_error *error) {
    const char *const *sets;
    const char *text = step_text(plan->call, "resource");
    for (size_t i = step_list(plan->call, "set", &sets);
         i-- > 0 && text == NULL && plan->prefix[0] != '\0';) {
        text = strncmp(sets[i], "epochs=", strlen("epochs=")) == 0 ? sets[i] : NULL;
    }
    if (text == NULL) {
        plan->rule.rung_count = 1;
        return step_refuse_unused(plan->call, NAMES("rungs", "reduction", "budget"), "--resource",
                                  error);
    }
    const char *sign = strchrnul(text, '=');
    plan->resource = arena_format(step_memory(plan->call), "%.*s", (int)(sign - text), text);
    plan->most_resource = *sign == '\0' ? NAN : option_number(sign + 1);
    if (!(plan->most_resource > 0) || !isfinite(plan->most_resource)) {
        return error_set(
            error, PARE_INVALID_ARGUMENT,
            "--resource takes an option and its full amount, as epochs=8, not '%.200s'", text);
    }
    return plan->resource == NULL ? error_out_of_memory(error) : PARE_OK;
}

double trial_plan_resource(const trial_plan *plan, int rung) {
    const double amount = plan->most_resource * halving_cost(&plan->rule, rung);
    return plan->is_resource_whole ? ceil(amount) : amount;
}

static void add_override(const trial_plan *plan, const char *name, const char *value,
                         const char **overrides, size_t *count, json_t **values) {
    overrides[(*count)++] = arena_format(step_memory(plan->call), "%s%s=%s", plan->prefix, name,
                                         value == NULL ? "" : value);
    json_merge(values, json_pack("{s:o}", name, json_text(value)));
}

pare_status trial_plan_source(const trial_plan *plan, halving_result run, pipeline_source *out,
                              json_t **values, pare_error *error) {
    arena *memory = step_memory(plan->call);
    const char *const *sets;
    const size_t set_count = step_list(plan->call, "set", &sets);
    const char **overrides =
        arena_allocate(memory, set_count + plan->axis_count + 1, sizeof *overrides);
    *out = (pipeline_source){plan->pipeline_path, arena_format(memory, "%s/work", plan->folder),
                             overrides, .table = step_peers(plan->call)};
    *values = NULL;
    if (overrides == NULL) {
        return error_out_of_memory(error);
    }
    for (; out->override_count < set_count; out->override_count++) {
        overrides[out->override_count] =
            arena_format(memory, "%s%s", plan->prefix, sets[out->override_count]);
    }
    *values = json_object();
    for (size_t i = 0; i < plan->axis_count; i++) {
        add_override(plan, plan->axes[i].name, plan->values[run.trial * plan->axis_count + i],
                     overrides, &out->override_count, values);
    }
    if (plan->resource != NULL) {
        add_override(plan, plan->resource,
                     arena_format(memory, "%.6g", trial_plan_resource(plan, run.rung)), overrides,
                     &out->override_count, values);
    }
    return memory->failed || *values == NULL ? error_out_of_memory(error) : PARE_OK;
}

/* By the last part of its name. In a pipeline, that is true if it is so for any command. */
static bool takes_integers(const trial_plan *plan, const char *name) {
    const char *dot = strrchr(name, '.');
    bool is_integer = false;
    for (const step_def *const *step = step_peers(plan->call); *step != NULL; step++) {
        const step_option *option;
        const bool is_meant =
            plan->prefix[0] == '\0' || strcmp((*step)->name, step_text(plan->call, "subject")) == 0;
        is_integer |=
            is_meant &&
            step_find_option(*step, dot == NULL ? name : dot + 1, "", &option, NULL) == PARE_OK &&
            option->type == OPTION_INTEGER;
    }
    return is_integer;
}

static pare_status note_inputs(trial_plan *plan, const pipeline *trial, pare_error *error) {
    arena *memory = step_memory(plan->call);
    for (size_t i = 0; i < trial->step_count; i++) {
        plan->is_timed |= trial->steps[i].def->depends_on_threads;
    }
    for (size_t i = 0; i < trial->inputs.count; i++) {
        if (name_map_get(&plan->input_set, trial->inputs.items[i]) != NULL) {
            continue;
        }
        char *path = arena_text(memory, trial->inputs.items[i]);
        TRY(text_list_add(&plan->inputs, path, memory, error));
        if (!name_map_put(&plan->input_set, memory, path, path)) {
            return error_out_of_memory(error);
        }
    }
    return PARE_OK;
}

static pare_status check_trial(trial_plan *plan, halving_result run, pare_error *error) {
    pipeline_source source;
    json_t *values;
    pipeline loaded = {0};
    pare_status status = trial_plan_source(plan, run, &source, &values, error);
    if (status == PARE_OK) {
        status = pipeline_load(&source, &loaded, error);
    }
    if (status == PARE_OK) {
        status = note_inputs(plan, &loaded, error);
    }
    pipeline_release(&loaded);
    json_decref(values);
    return status;
}

pare_status trial_plan_make(step_call *call, const char *folder, trial_plan *out,
                            pare_error *error) {
    *out =
        (trial_plan){call, folder,
                     .rule = {(size_t)step_integer(call, "trials"),
                              (int)step_integer(call, "rungs"), step_number(call, "reduction"), 0}};
    TRY(open_subject(out, error));
    TRY(read_resource(out, error));
    const char *const *items;
    out->axis_count = step_list(call, "vary", &items);
    if ((out->axes = arena_allocate(step_memory(call), out->axis_count, sizeof *out->axes)) ==
        NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < out->axis_count; i++) {
        TRY(search_axis_parse(items[i], step_memory(call), &out->axes[i], error));
        out->axes[i].is_integer = takes_integers(out, out->axes[i].name);
        bool is_repeated = out->resource != NULL && strcmp(out->axes[i].name, out->resource) == 0;
        for (size_t k = 0; k < i; k++) {
            is_repeated |= strcmp(out->axes[i].name, out->axes[k].name) == 0;
        }
        if (is_repeated) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "'%s' is varied twice, or is the resource too", out->axes[i].name);
        }
    }
    out->is_resource_whole = out->resource != NULL && takes_integers(out, out->resource);
    TRY(search_space_sample(out->axes, out->axis_count, (uint64_t)step_integer(call, "seed"),
                            &out->rule.trial_count, step_memory(call), &out->values, error));
    out->rule.budget = step_given(call, "budget") ? step_number(call, "budget") / out->most_resource
                                                  : BUDGET_SHARE * (double)out->rule.trial_count;
    for (size_t trial = 0; trial < out->rule.trial_count; trial++) {
        TRY(check_trial(out, (halving_result){.trial = trial}, error));
    }
    return check_trial(out, (halving_result){.rung = out->rule.rung_count - 1}, error);
}
