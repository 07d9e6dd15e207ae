/* Runs the steps of a pipeline in order.
 *
 * A step's record gets its key before the step starts, and its result and the fingerprint of its
 * outputs once it is done. So a record without a result marks an attempt that can be resumed. */
#include "workflow/runner.h"

#include "base/cancel.h"
#include "base/clock.h"
#include "base/cpu.h"
#include "base/file.h"
#include "base/log.h"
#include "formats/encryption.h"
#include "jobs/files/paths.h"
#include "workflow/cache_key.h"
#include "workflow/condition.h"
#include "workflow/pipeline_value.h"
#include "workflow/pipeline_write.h"
#include "workflow/run_folder.h"
#include "workflow/stages.h"
#include "workflow/step_folder.h"

#include <string.h>
#include <unistd.h>

#define RECORD_NAME "step.json"
#define RECORD_VERSION 2

typedef enum step_start {
    START_CLEAN,
    START_CHANGED, /* Under another key, but the step may find that its own checkpoint fits. */
    START_RESUMED,
    START_SKIPPED,
} step_start;

typedef struct runner {
    const runner_options *options;
    pipeline flow;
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
    json_t *record; /* NULL if it is missing or damaged. */
} attempt;

static pare_status set_option(step_call *call, const char *name, const char *text,
                              pare_error *error) {
    const step_option *option;
    TRY(step_find_option(call->step, name, "", &option, error));
    return step_call_set(call, option, text, error);
}

/* The pipeline file, and what this step and later ones write, may lie in a folder that the step
 * reads. They are no reason to run it again, unless they are copies, which may be labels. */
static pare_status list_ignored(const runner *run, attempt *current, text_list *ignored,
                                pare_error *error) {
    arena *memory = &current->call.memory;
    TRY(text_list_add(ignored, run->resolved_source, memory, error));
    bool is_later = false;
    for (size_t i = 0; i < run->flow.step_count; i++) {
        const pipeline_step *step = run->flow.order[i];
        is_later |= step == current->step;
        for (size_t k = 0; is_later && k < step_option_count(step->def); k++) {
            const pipeline_setting *setting = &step->settings[k];
            const step_option *option = step_option_at(step->def, k);
            const bool is_output = option->type == OPTION_OUTPUT && !option->is_verbatim;
            if (is_output && setting->origin != NULL && setting->value_count > 0 &&
                !path_is_folder(setting->values[0]->text)) {
                const char *path;
                TRY(path_resolve(setting->values[0]->text, memory, &path, error));
                TRY(text_list_add(ignored, path, memory, error));
            }
        }
    }
    return PARE_OK;
}

/* `threads` may be NULL. */
static pare_status prepare(const runner *run, attempt *current, const char *threads,
                           pare_error *error) {
    step_call *call = &current->call;
    bool is_complete;
    TRY(pipeline_make_call(current->step, call, &is_complete, error));
    if (threads != NULL && !step_given(call, "threads")) {
        TRY(set_option(call, "threads", threads, error));
    }
    for (size_t i = 0; i < step_option_count(call->step); i++) {
        if (step_option_at(call->step, i)->file_name != NULL &&
            current->step->settings[i].origin == NULL) {
            call->chosen_output = call->values[i].items[0];
        }
    }
    TRY(step_call_check(call, error));
    TRY(step_call_pull_models(call, error));
    text_list ignored = {0};
    TRY(list_ignored(run, current, &ignored, error));
    return cache_key_of_inputs(call, &ignored, &current->key, error);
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

static bool is_left_unencrypted(const step_call *call) {
    const char *path = call->chosen_output;
    return path != NULL &&
           (path_has_extension(path, ".onnx") || path_has_extension(path, ".engine")) &&
           !file_is_encrypted(path) && step_reads_encrypted(call);
}

static bool has_finished(const attempt *current) {
    return json_is_object(json_at(current->record, "result"));
}

static bool has_same_key(const attempt *current) {
    return strcmp(json_text_at(current->record, "key"), current->key.text) == 0;
}

/* Keys of version 1 were made in another way, so one that differs does not show a change. */
static bool has_version_1(const attempt *current) {
    return current->record != NULL && json_at(current->record, "version") == NULL;
}

/* This stays out of the key, as on a cluster one node collects what another has measured. */
static bool is_of_other_cpu(const attempt *current) {
    char cpu[CPU_NAME_BYTES];
    cpu_name(cpu);
    return current->step->def->depends_on_cpu &&
           strcmp(json_text_at(current->record, "cpu"), cpu) != 0;
}

static pare_status check_outputs(const attempt *current, bool *are_intact, pare_error *error) {
    fingerprint outputs;
    TRY(cache_key_of_outputs(&current->call, &outputs, error));
    *are_intact = strcmp(json_text_at(current->record, "outputs"), outputs.text) == 0 &&
                  !has_lost_its_share(current);
    return PARE_OK;
}

static pare_status choose_start(const runner *run, const attempt *current, step_start *start,
                                pare_error *error) {
    const runner_options *options = run->options;
    const step_def *def = current->step->def;
    const bool can_resume = def->resume_option != NULL || def->resumes_by_itself;
    const bool is_settled = options->is_settled != NULL && has_finished(current) &&
                            options->is_settled(options->user, current->step->name);
    *start = START_CLEAN;
    if (options->recreate || (has_finished(current) && is_left_unencrypted(&current->call))) {
        return PARE_OK;
    }
    if (!has_same_key(current) && !is_settled) {
        if (options->change_refusal != NULL && !has_version_1(current)) {
            return error_set(error, PARE_FAILED, "%s", options->change_refusal);
        }
        if (can_resume && (!has_finished(current) || has_version_1(current))) {
            *start = START_CHANGED;
        }
    } else if (!has_finished(current)) {
        *start = can_resume ? START_RESUMED : START_CLEAN;
    } else if (def->is_cacheable &&
               (!def->touches_any_file || step_given(&current->call, "output"))) {
        bool are_intact;
        TRY(check_outputs(current, &are_intact, error));
        if (are_intact && (is_settled || !is_of_other_cpu(current)) &&
            !outputs_have_other_key(&current->call)) {
            *start = START_SKIPPED;
        }
    }
    return PARE_OK;
}

/* Tells the step what to do with work that it finds. Work that was there before the pipeline's
 * first attempt is the user's, and the step refuses to drop it. */
static pare_status instruct(const runner *run, attempt *current, step_start start,
                            pare_error *error) {
    step_call *call = &current->call;
    call->may_replace_work =
        run->options->change_refusal == NULL && current->record != NULL &&
        (start != START_RESUMED || json_is_true(json_at(current->record, "replaces")));
    if (start == START_CLEAN && step_declares(call, "recreate")) {
        return set_option(call, "recreate", "true", error);
    }
    if (start != START_CLEAN && call->step->resume_option != NULL && current->record != NULL) {
        return set_option(call, call->step->resume_option, "true", error);
    }
    return PARE_OK;
}

/* `files` may be NULL. */
static pare_status mark_started(const attempt *current, json_t *files, pare_error *error) {
    json_t *record =
        json_pack("{s:i, s:s, s:b, s:O*}", "version", RECORD_VERSION, "key", current->key.text,
                  "replaces", current->call.may_replace_work, "files", files);
    const pare_status status = json_save(record, current->record_path, error);
    json_decref(record);
    return status;
}

/* After a kill, either the earlier files or the new ones are in place, so the record lists both. */
static pare_status drop_earlier_outputs(attempt *current, json_t *files, pare_error *error) {
    json_t *earlier = json_at(current->record, "files");
    if (earlier != NULL && !json_equal(earlier, files)) {
        json_t *both = json_copy(earlier);
        json_merge(&both, json_incref(files));
        const pare_status status =
            both == NULL ? error_out_of_memory(error) : mark_started(current, both, error);
        json_decref(both);
        TRY(status);
    }
    return step_folder_drop_earlier(current->step->folder, earlier, &current->call.memory, error);
}

static pare_status mark_finished(attempt *current, json_t *result, double seconds,
                                 pare_error *error) {
    json_t *files = NULL;
    pare_status status =
        step_folder_list_files(current->step->folder, &current->call, &files, error);
    if (status != PARE_OK) {
        goto done;
    }
    status = drop_earlier_outputs(current, files, error);
    if (status != PARE_OK) {
        goto done;
    }
    fingerprint outputs;
    status = cache_key_of_outputs(&current->call, &outputs, error);
    if (status != PARE_OK) {
        goto done;
    }
    char cpu[CPU_NAME_BYTES];
    cpu_name(cpu);
    json_decref(current->record);
    current->record = json_pack("{s:i, s:s, s:s, s:o, s:i, s:f, s:O, s:O}", "version",
                                RECORD_VERSION, "key", current->key.text, "outputs", outputs.text,
                                "cpu", json_text(cpu), "threads", step_threads(&current->call),
                                "seconds", seconds, "result", result, "files", files);
    status = json_save(current->record, current->record_path, error);
done:
    json_decref(files);
    return status;
}

static pare_status execute(attempt *current, pare_error *error) {
    const char *folder = current->step->folder;
    TRY(mark_started(current, json_at(current->record, "files"), error));
    TRY(step_folder_set_aside(folder, &current->call, error));
    const double start_seconds = clock_seconds();
    json_t *result;
    pare_status status = step_call_run(&current->call, &result, error);

    /* A step that refuses its options has changed nothing, so its earlier record still holds. */
    const bool is_refused = status == PARE_INVALID_ARGUMENT;
    if (status == PARE_OK) {
        status = mark_finished(current, result, clock_seconds() - start_seconds, error);
    }
    if (status != PARE_OK) {
        step_folder_restore(folder, NULL);
    }
    if (is_refused && current->record != NULL) {
        json_save(current->record, current->record_path, NULL);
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
    static const struct {
        const char *note;
        const char *status;
    } words[] = {[START_CLEAN] = {"", "ran"},
                 [START_CHANGED] = {"", "ran"},
                 [START_RESUMED] = {": going on where it stopped", "resumed"},
                 [START_SKIPPED] = {": unchanged, skipped", "skipped"}};
    step_start start;
    TRY(prepare(run, current, run->options->threads, error));
    TRY(choose_start(run, current, &start, error));
    if (!run->options->is_quiet) {
        log_note("[%zu/%zu] %s%s", number, run->flow.step_count, current->step->name,
                 words[start].note);
    }
    if (start != START_SKIPPED) {
        TRY(instruct(run, current, start, error));
        TRY(execute(current, error));
    }
    report(run, current, words[start].status);
    return PARE_OK;
}

/* For a step that another run has done, perhaps on a machine with more cores. */
static pare_status take_earlier_result(runner *run, attempt *current, pare_error *error) {
    if (!has_finished(current)) {
        return error_set(error, PARE_FAILED, "it has not finished in '%s'; run it first",
                         run->flow.run_folder);
    }
    char threads[24];
    bool are_intact;
    snprintf(threads, sizeof threads, "%lld", json_integer_at(current->record, "threads"));
    TRY(prepare(run, current, threads, error));
    TRY(check_outputs(current, &are_intact, error));
    if (!has_same_key(current) || !are_intact) {
        return error_set(error, PARE_FAILED,
                         "its result is out of date, as its %s have changed; run it first",
                         has_same_key(current) ? "outputs" : "options or inputs");
    }
    report(run, current, "skipped");
    return PARE_OK;
}

static pare_status decide_if_left_out(runner *run, pipeline_step *step, pare_error *error) {
    for (size_t i = 0; i < step->need_count; i++) {
        step->is_left_out |= step->needs[i]->is_left_out;
    }
    bool is_wanted = false;
    TRY(step->is_left_out ? PARE_OK : conditions_hold(step, &run->flow.memory, &is_wanted, error));
    step->is_left_out = !is_wanted;
    return PARE_OK;
}

static pare_status visit_step(runner *run, size_t number, attempt *current, pare_error *error) {
    pipeline_step *step = current->step;
    const bool is_to_run = !run->options->only_collects && (run->only == NULL || run->only == step);
    TRY(decide_if_left_out(run, step, error));
    if (is_to_run || run->options->only_collects) {
        TRY(step_folder_set_left_out(step->folder, step->is_left_out, error));
    }
    if (step->is_left_out) {
        if (is_to_run && !run->options->is_quiet) {
            log_note("[%zu/%zu] %s: left out, as a condition does not hold", number,
                     run->flow.step_count, step->name);
        }
        report(run, current, "left out");
        return PARE_OK;
    }
    TRY(path_format(current->record_path, error, "%s/" RECORD_NAME, step->folder));
    TRY(json_read_record(current->record_path, &current->record, error));
    return is_to_run ? run_attempt(run, number, current, error)
                     : take_earlier_result(run, current, error);
}

/* By the steps' places in the file: those that a run of one step must look at. */
static bool *find_involved(runner *run) {
    const pipeline *flow = &run->flow;
    bool *is_involved = arena_allocate(&run->flow.memory, flow->step_count, sizeof(bool));
    for (size_t i = flow->step_count; i-- > 0 && is_involved != NULL;) {
        const pipeline_step *step = flow->order[i];
        is_involved[step - flow->steps] |= run->only == NULL || run->only == step;
        for (size_t k = 0; k < step->need_count; k++) {
            is_involved[step->needs[k] - flow->steps] |= is_involved[step - flow->steps];
        }
    }
    return is_involved;
}

static pare_status run_steps(runner *run, pare_error *error) {
    const bool *is_involved = find_involved(run);
    if (is_involved == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < run->flow.step_count; i++) {
        attempt current = {.step = run->flow.order[i]};
        pare_status status = cancel_check(error);
        if (status == PARE_OK && is_involved[current.step - run->flow.steps]) {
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
    TRY(path_format(path, error, "%s/" RUN_RESOLVED_NAME, run->flow.run_folder));
    if (!path_is_same_file(path, run->flow.path)) {
        return pipeline_save_resolved(&run->flow, path, error);
    }
    if (run->options->source.override_count > 0) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "--set would change '%s' itself; run a copy of it", run->flow.path);
    }
    return PARE_OK;
}

static pare_status run_locked(runner *run, json_t **result, pare_error *error) {
    char result_path[PATH_MAX];
    TRY(path_format(result_path, error, "%s/" RUN_SEARCH_NAME, run->flow.run_folder));
    if (path_exists(result_path)) {
        return error_set(
            error, PARE_INVALID_ARGUMENT,
            "'%s' holds a search, whose result a run would replace; give another folder",
            run->flow.run_folder);
    }
    TRY(path_format(result_path, error, "%s/" RUN_RESULT_NAME, run->flow.run_folder));
    TRY(path_resolve(run->flow.path, &run->flow.memory, &run->resolved_source, error));
    TRY(save_configuration(run, error));
    TRY(path_remove(result_path, error));
    double start_seconds = clock_seconds();
    TRY(run_steps(run, error));

    if (run->only != NULL) {
        *result = json_pack("{s:o, s:f, s:O}", "workdir", json_text(run->flow.run_folder),
                            "seconds", clock_seconds() - start_seconds, "steps", run->reports);
        return PARE_OK;
    }
    json_t *stages;
    TRY(stages_collect(&run->flow, &stages, error));
    *result =
        json_pack("{s:o, s:f, s:o, s:O}", "workdir", json_text(run->flow.run_folder), "seconds",
                  clock_seconds() - start_seconds, "stages", stages, "steps", run->reports);
    return json_save(*result, result_path, error);
}

pare_status pipeline_run(const runner_options *options, json_t **result, pare_error *error) {
    *result = NULL;
    runner run = {.options = options, .reports = json_array()};
    int locks[2];
    pare_status status = pipeline_load(&options->source, &run.flow, error);
    if (status == PARE_OK && options->only != NULL) {
        status = pipeline_find_step(&run.flow, options->only, &run.only, error);
    }
    if (status == PARE_OK) {
        status = run.only == NULL
                     ? run_folder_open(run.flow.run_folder, locks, error)
                     : run_folder_open_step(run.flow.run_folder, options->only, locks, error);
    }
    if (status == PARE_OK) {
        status = run_locked(&run, result, error);
        for (int i = 0; i < (run.only == NULL ? 1 : 2); i++) {
            close(locks[i]);
        }
    }
    json_decref(run.reports);
    pipeline_release(&run.flow);
    return status;
}
