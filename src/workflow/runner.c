/* Runs the steps of a pipeline in order.
 *
 * A step's record gets its key before the step starts, and its result and the fingerprint of its
 * outputs once it is done. So a record with a key alone marks an attempt that can be resumed. */
#include "workflow/runner.h"

#include "base/cancel.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "formats/encryption.h"
#include "workflow/condition.h"
#include "workflow/fingerprint.h"
#include "workflow/paths.h"
#include "workflow/pipeline_value.h"
#include "workflow/pipeline_write.h"
#include "workflow/run_folder.h"
#include "workflow/stages.h"

#include <string.h>
#include <unistd.h>

#define RECORD_NAME "step.json"
#define RESOLVED_NAME "resolved.yaml"

typedef enum step_start {
    START_CLEAN,
    START_RESUMED,
    START_SKIPPED,
} step_start;

typedef struct runner {
    const runner_options *options;
    pipeline plan;
    const char *resolved_source; /* The pipeline file's path. */
    json_t *reports;
    pipeline_step *only;
} runner;

/* One step, while it is being dealt with. */
typedef struct attempt {
    pipeline_step *step;
    step_call call;
    fingerprint key;
    char record_path[PATH_MAX];
    json_t *record;
} attempt;

static pare_status set_option(step_call *call, const char *name, const char *text,
                              pare_error *error) {
    const step_option *option;
    TRY(step_find_option(call->step, name, "", &option, error));
    return step_call_set(call, option, text, error);
}

static pare_status prepare(const runner *run, attempt *current, pare_error *error) {
    bool is_complete;
    TRY(pipeline_make_call(current->step, &current->call, &is_complete, error));
    if (run->options->threads != NULL && !step_given(&current->call, "threads")) {
        TRY(set_option(&current->call, "threads", run->options->threads, error));
    }
    TRY(step_call_check(&current->call, error));
    return fingerprint_inputs(&current->call, run->resolved_source, &current->key, error);
}

/* Nothing of the key is stored, so it is not in the cache key; the files themselves tell. */
static bool outputs_have_other_key(const step_call *call) {
    const char *outer_key = encryption_set_key(step_call_key(call));
    bool have = false;
    const step_option *option;
    for (size_t i = 0; (option = step_option_at(call->step, i)) != NULL; i++) {
        for (size_t k = 0; option->type == OPTION_OUTPUT && k < call->values[i].count; k++) {
            have |= file_has_other_key(call->values[i].items[k]);
        }
    }
    encryption_set_key(outer_key);
    return have;
}

/* Shared outputs are outside the fingerprint. */
static bool has_lost_its_share(const attempt *current) {
    bool shares = false;
    for (size_t i = 0; i < step_option_count(current->step->def); i++) {
        shares |= step_option_at(current->step->def, i)->is_shared;
    }
    return shares && !path_exists(json_text_at(current->record, "result.path"));
}

static pare_status choose_start(const runner *run, const attempt *current, step_start *start,
                                pare_error *error) {
    const step_def *def = current->step->def;
    *start = START_CLEAN;
    if (run->options->recreate ||
        strcmp(json_text_at(current->record, "key"), current->key.text) != 0) {
        return run->options->change_refusal == NULL
                   ? PARE_OK
                   : error_set(error, PARE_FAILED, "%s", run->options->change_refusal);
    }
    if (!json_is_object(json_at(current->record, "result"))) {
        *start =
            def->resume_option == NULL && !def->resumes_by_itself ? START_CLEAN : START_RESUMED;
    } else if (def->is_cacheable &&
               (!def->touches_any_file || step_given(&current->call, "output"))) {
        fingerprint outputs;
        TRY(fingerprint_outputs(&current->call, &outputs, error));
        bool is_intact = strcmp(json_text_at(current->record, "outputs"), outputs.text) == 0 &&
                         !has_lost_its_share(current);
        *start = is_intact && !outputs_have_other_key(&current->call) ? START_SKIPPED : START_CLEAN;
    }
    return PARE_OK;
}

/* Takes over the record. */
static pare_status save_record(attempt *current, json_t *record, pare_error *error) {
    json_decref(current->record);
    current->record = record;
    return json_save(record, current->record_path, error);
}

static pare_status start_clean(attempt *current, pare_error *error) {
    /* The record goes first, or a kill could leave it to vouch for half a folder. */
    TRY(path_remove(current->record_path, error));
    TRY(path_remove(current->step->folder, error));
    return save_record(current, json_pack("{s:s}", "key", current->key.text), error);
}

static pare_status execute(attempt *current, pare_error *error) {
    double start_seconds = clock_seconds();
    json_t *result;
    fingerprint outputs;
    pare_status status = step_call_run(&current->call, &result, error);
    if (status == PARE_OK) {
        status = fingerprint_outputs(&current->call, &outputs, error);
    }
    if (status == PARE_OK) {
        json_t *record =
            json_pack("{s:s, s:s, s:f, s:O}", "key", current->key.text, "outputs", outputs.text,
                      "seconds", clock_seconds() - start_seconds, "result", result);
        status = save_record(current, record, error);
    }
    json_decref(result);
    return status;
}

static void report(runner *run, const attempt *current, const char *status) {
    pipeline_step *step = current->step;
    step->result = step->is_left_out ? NULL : json_incref(json_at(current->record, "result"));
    json_push(&run->reports,
              json_pack("{s:s, s:s, s:s, s:f, s:O?}", "name", step->name, "command",
                        step->def->name, "status", status, "seconds",
                        json_number_at(current->record, "seconds"), "result", step->result));
}

static pare_status run_attempt(runner *run, size_t number, attempt *current, pare_error *error) {
    static const char *const notes[] = {"", ": going on where it stopped", ": unchanged, skipped"};
    static const char *const statuses[] = {"ran", "resumed", "skipped"};
    pipeline_step *step = current->step;
    step_start start;
    TRY(prepare(run, current, error));
    TRY(choose_start(run, current, &start, error));
    if (!run->options->is_quiet) {
        log_note("[%zu/%zu] %s%s", number, run->plan.step_count, step->name, notes[start]);
    }
    if (start == START_CLEAN) {
        TRY(start_clean(current, error));
    } else if (start == START_RESUMED && step->def->resume_option != NULL) {
        TRY(set_option(&current->call, step->def->resume_option, "true", error));
    }
    if (start != START_SKIPPED) {
        TRY(execute(current, error));
    }
    report(run, current, statuses[start]);
    return PARE_OK;
}

static pare_status decide_if_left_out(runner *run, pipeline_step *step, pare_error *error) {
    for (size_t i = 0; i < step->need_count; i++) {
        step->is_left_out |= step->needs[i]->is_left_out;
    }
    bool is_wanted = false;
    TRY(step->is_left_out ? PARE_OK : conditions_hold(step, &run->plan.memory, &is_wanted, error));
    step->is_left_out = !is_wanted;
    return PARE_OK;
}

static pare_status visit_step(runner *run, size_t number, attempt *current, pare_error *error) {
    pipeline_step *step = current->step;
    const bool is_to_run = !run->options->only_collects && (run->only == NULL || run->only == step);
    TRY(decide_if_left_out(run, step, error));
    if (step->is_left_out) {
        if (is_to_run && !run->options->is_quiet) {
            log_note("[%zu/%zu] %s: left out, as a condition does not hold", number,
                     run->plan.step_count, step->name);
        }
        report(run, current, "left out");
        return PARE_OK;
    }
    TRY(path_format(current->record_path, error, "%s/" RECORD_NAME, step->folder));
    /* A record that is missing or damaged matches no key. */
    TRY(json_read_record(current->record_path, &current->record, error));
    if (is_to_run) {
        return run_attempt(run, number, current, error);
    }
    if (!json_is_object(json_at(current->record, "result"))) {
        return error_set(error, PARE_FAILED, "it has not finished in '%s'; run it first",
                         run->plan.run_folder);
    }
    TRY(prepare(run, current, error));
    if (!step->def->depends_on_threads &&
        strcmp(json_text_at(current->record, "key"), current->key.text) != 0) {
        log_warning("step '%s' ran with other options or inputs than it has now; its result is "
                    "used as it is",
                    step->name);
    }
    report(run, current, "skipped");
    return PARE_OK;
}

/* By the steps' places in the file: those that a run of one step must look at. */
static bool *find_involved(runner *run) {
    const pipeline *plan = &run->plan;
    bool *is_involved = arena_allocate(&run->plan.memory, plan->step_count, sizeof(bool));
    for (size_t i = plan->step_count; i-- > 0 && is_involved != NULL;) {
        const pipeline_step *step = plan->order[i];
        is_involved[step - plan->steps] |= run->only == NULL || run->only == step;
        for (size_t k = 0; k < step->need_count; k++) {
            is_involved[step->needs[k] - plan->steps] |= is_involved[step - plan->steps];
        }
    }
    return is_involved;
}

static pare_status run_steps(runner *run, pare_error *error) {
    const bool *is_involved = find_involved(run);
    if (is_involved == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < run->plan.step_count; i++) {
        attempt current = {.step = run->plan.order[i]};
        pare_status status = cancel_check(error);
        if (status == PARE_OK && is_involved[current.step - run->plan.steps]) {
            status = visit_step(run, i + 1, &current, error);
        }
        step_call_release(&current.call);
        json_decref(current.record);
        if (status == PARE_CANCELLED) {
            return error_set(error, status,
                             "interrupted at step '%s'; 'pare run' goes on from there",
                             current.step->name);
        }
        if (status != PARE_OK) {
            return error_prepend(error, status, "step '%s'", current.step->name);
        }
    }
    return PARE_OK;
}

static pare_status save_configuration(const runner *run, pare_error *error) {
    char path[PATH_MAX];
    TRY(path_format(path, error, "%s/" RESOLVED_NAME, run->plan.run_folder));
    if (!path_is_same_file(path, run->plan.path)) {
        return pipeline_save_resolved(&run->plan, path, error);
    }
    if (run->options->source.override_count > 0) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "--set would change '%s' itself; run a copy of it", run->plan.path);
    }
    return PARE_OK;
}

static pare_status run_locked(runner *run, json_t **result, pare_error *error) {
    char result_path[PATH_MAX];
    TRY(path_format(result_path, error, "%s/" RUN_RESULT_NAME, run->plan.run_folder));
    TRY(path_resolve(run->plan.path, &run->plan.memory, &run->resolved_source, error));
    TRY(save_configuration(run, error));
    TRY(path_remove(result_path, error));
    double start_seconds = clock_seconds();
    TRY(run_steps(run, error));

    if (run->only != NULL) {
        *result = json_pack("{s:o, s:f, s:O}", "workdir", json_text(run->plan.run_folder),
                            "seconds", clock_seconds() - start_seconds, "steps", run->reports);
        return PARE_OK;
    }
    json_t *stages;
    TRY(stages_collect(&run->plan, &stages, error));
    *result =
        json_pack("{s:o, s:f, s:o, s:O}", "workdir", json_text(run->plan.run_folder), "seconds",
                  clock_seconds() - start_seconds, "stages", stages, "steps", run->reports);
    return json_save(*result, result_path, error);
}

pare_status pipeline_run(const runner_options *options, json_t **result, pare_error *error) {
    *result = NULL;
    runner run = {.options = options, .reports = json_array()};
    int locks[2];
    pare_status status = pipeline_load(&options->source, &run.plan, error);
    if (status == PARE_OK && options->only != NULL) {
        status = pipeline_find_step(&run.plan, options->only, &run.only, error);
    }
    if (status == PARE_OK) {
        status = run.only == NULL
                     ? run_folder_open(run.plan.run_folder, locks, error)
                     : run_folder_open_step(run.plan.run_folder, options->only, locks, error);
    }
    if (status == PARE_OK) {
        status = run_locked(&run, result, error);
        for (int i = 0; i < (run.only == NULL ? 1 : 2); i++) {
            close(locks[i]);
        }
    }
    json_decref(run.reports);
    pipeline_release(&run.plan);
    return status;
}
