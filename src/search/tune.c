/* Samples and checks the trials of `tune`, runs them by successive halving, and keeps the best
 * one's files. */
#include "search/tune.h"

#include "base/cpu.h"
#include "base/file.h"
#include "base/log.h"
#include "formats/csv.h"
#include "jobs/files/input_files.h"
#include "jobs/files/output_folder.h"
#include "jobs/files/paths.h"
#include "report/run.h"
#include "tasks/task.h"
#include "workflow/call.h"
#include "workflow/halving.h"
#include "workflow/run_folder.h"
#include "workflow/runner.h"
#include "workflow/saved_search.h"
#include "workflow/search_space.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define STATE_FORMAT "pare tune"
#define STATE_VERSION 1

/* By default the trials together may take this share of what they would all take in full. */
#define BUDGET_SHARE (1.0 / 3)

/* The run folder that all trials share, so that steps which they do not change run once. */
#define WORK_FOLDER "work"

/* A command is run as a pipeline of one step. */
typedef struct trial_set {
    const tune_request *request;
    search_folder *folder;
    const char *pipeline_path;
    const char *prefix; /* Before each option's name: "train." for that command, or "". */

    text_list inputs; /* The paths that any trial reads, each once. */
    name_map input_set;
    bool is_timed; /* One of its steps measures speed. */

    search_axis *axes;
    size_t axis_count;
    const char **values; /* [trial][axis] */

    const char *resource; /* The option that rungs scale; or NULL. */
    double most_resource;
    bool is_resource_whole;
    halving rule;
} trial_set;

static pare_status open_subject(trial_set *trials, pare_error *error) {
    const char *subject = trials->request->subject;
    arena *memory = &trials->folder->memory;
    trials->prefix = "";
    trials->pipeline_path = subject;
    if (path_exists(subject) && !path_is_folder(subject)) {
        return PARE_OK;
    }
    const step_def *step;
    TRY(step_find(trials->request->folder.steps, subject, "pipeline file or command", &step,
                  error));
    const char *text =
        arena_format(memory, "version: %d\nsteps:\n  %s:\n", PIPELINE_VERSION, step->name);
    trials->prefix = arena_format(memory, "%s.", step->name);
    trials->pipeline_path = search_path(trials->folder, ".command.yaml");
    return text == NULL || memory->failed
               ? error_out_of_memory(error)
               : file_write(trials->pipeline_path, text, strlen(text), error);
}

/* `--set epochs=8` of a command serves as its resource too. */
static pare_status read_resource(trial_set *trials, pare_error *error) {
    const tune_request *request = trials->request;
    const char *text = request->resource;
    for (size_t i = request->settings.count;
         i-- > 0 && text == NULL && trials->prefix[0] != '\0';) {
        const char *setting = request->settings.items[i];
        text = strncmp(setting, "epochs=", strlen("epochs=")) == 0 ? setting : NULL;
    }
    if (text == NULL) {
        trials->rule.rung_count = 1;
        TRY(refuse_if_set(request->rung_count.is_set, "rungs", "--resource", error));
        TRY(refuse_if_set(request->reduction.is_set, "reduction", "--resource", error));
        return refuse_if_set(request->budget.is_set, "budget", "--resource", error);
    }
    const char *sign = strchrnul(text, '=');
    trials->resource = arena_format(&trials->folder->memory, "%.*s", (int)(sign - text), text);
    trials->most_resource = *sign == '\0' ? NAN : option_number(sign + 1);
    if (!(trials->most_resource > 0) || !isfinite(trials->most_resource)) {
        return error_set(
            error, PARE_INVALID_ARGUMENT,
            "--resource takes an option and its full amount, as epochs=8, not '%.200s'", text);
    }
    return trials->resource == NULL ? error_out_of_memory(error) : PARE_OK;
}

static double trial_set_resource(const trial_set *trials, int rung) {
    const double amount = trials->most_resource * halving_cost(&trials->rule, rung);
    return trials->is_resource_whole ? ceil(amount) : amount;
}

static void add_override(const trial_set *trials, const char *name, const char *value,
                         const char **overrides, size_t *count, json_t **values) {
    overrides[(*count)++] = arena_format(&trials->folder->memory, "%s%s=%s", trials->prefix, name,
                                         value == NULL ? "" : value);
    json_merge(values, json_pack("{s:o}", name, json_text(value)));
}

/* For one run. *values is a new object of the options that make it differ from the others. */
static pare_status trial_set_source(const trial_set *trials, halving_result run,
                                    pipeline_source *out, json_t **values, pare_error *error) {
    arena *memory = &trials->folder->memory;
    const text_span settings = trials->request->settings;
    const char **overrides =
        arena_allocate(memory, settings.count + trials->axis_count + 1, sizeof *overrides);
    *out = (pipeline_source){trials->pipeline_path, search_path(trials->folder, WORK_FOLDER),
                             overrides, .table = trials->request->folder.steps};
    *values = NULL;
    if (overrides == NULL) {
        return error_out_of_memory(error);
    }
    for (; out->override_count < settings.count; out->override_count++) {
        overrides[out->override_count] =
            arena_format(memory, "%s%s", trials->prefix, settings.items[out->override_count]);
    }
    *values = json_object();
    for (size_t i = 0; i < trials->axis_count; i++) {
        add_override(trials, trials->axes[i].name,
                     trials->values[run.trial * trials->axis_count + i], overrides,
                     &out->override_count, values);
    }
    if (trials->resource != NULL) {
        add_override(trials, trials->resource,
                     arena_format(memory, "%.6g", trial_set_resource(trials, run.rung)), overrides,
                     &out->override_count, values);
    }
    return memory->failed || *values == NULL ? error_out_of_memory(error) : PARE_OK;
}

/* By the last part of its name. In a pipeline, that is true if it is so for any command. */
static bool takes_integers(const trial_set *trials, const char *name) {
    const char *dot = strrchr(name, '.');
    bool is_integer = false;
    for (const step_def *const *step = trials->request->folder.steps; *step != NULL; step++) {
        const step_option *option;
        const bool is_meant =
            trials->prefix[0] == '\0' || strcmp((*step)->name, trials->request->subject) == 0;
        is_integer |=
            is_meant &&
            step_find_option(*step, dot == NULL ? name : dot + 1, "", &option, NULL) == PARE_OK &&
            option->type == OPTION_INTEGER;
    }
    return is_integer;
}

static pare_status note_inputs(trial_set *trials, const pipeline *trial, pare_error *error) {
    arena *memory = &trials->folder->memory;
    for (size_t i = 0; i < trial->step_count; i++) {
        trials->is_timed |= trial->steps[i].def->depends_on_threads;
    }
    for (size_t i = 0; i < trial->inputs.count; i++) {
        if (name_map_get(&trials->input_set, trial->inputs.items[i]) != NULL) {
            continue;
        }
        char *path = arena_text(memory, trial->inputs.items[i]);
        TRY(text_list_add(&trials->inputs, path, memory, error));
        if (!name_map_put(&trials->input_set, memory, path, path)) {
            return error_out_of_memory(error);
        }
    }
    return PARE_OK;
}

static pare_status check_trial(trial_set *trials, halving_result run, pare_error *error) {
    pipeline_source source;
    json_t *values;
    pipeline loaded = {0};
    pare_status status;
    TRY_OR_DONE(trial_set_source(trials, run, &source, &values, error));
    TRY_OR_DONE(pipeline_load(&source, &loaded, error));
    TRY_OR_DONE(note_inputs(trials, &loaded, error));

done:
    pipeline_release(&loaded);
    json_decref(values);
    return status;
}

/* Checks every trial's options. Writes only a hidden file into the folder. */
static pare_status trial_set_init(const tune_request *request, search_folder *folder,
                                  trial_set *out, pare_error *error) {
    arena *memory = &folder->memory;
    *out = (trial_set){request, folder,
                       .axes = arena_allocate(memory, request->axes.count, sizeof *out->axes),
                       .axis_count = request->axes.count,
                       .rule = {request->trial_count, (int)request->rung_count.value,
                                .reduction = request->reduction.value}};
    if (out->axes == NULL) {
        return error_out_of_memory(error);
    }
    TRY(open_subject(out, error));
    TRY(read_resource(out, error));
    for (size_t i = 0; i < out->axis_count; i++) {
        TRY(search_axis_parse(request->axes.items[i], memory, &out->axes[i], error));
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
    TRY(search_space_sample(out->axes, out->axis_count, request->seed, &out->rule.trial_count,
                            memory, &out->values, error));
    out->rule.budget = request->budget.is_set ? request->budget.value / out->most_resource
                                              : BUDGET_SHARE * (double)out->rule.trial_count;
    for (size_t trial = 0; trial < out->rule.trial_count; trial++) {
        TRY(check_trial(out, (halving_result){.trial = trial}, error));
    }
    return check_trial(out, (halving_result){.rung = out->rule.rung_count - 1}, error);
}

typedef struct tuning {
    const tune_request *request;
    search_folder *folder;
    trial_set trials;

    /* Each run of a trial on a rung, and its record in the folder's state. */
    halving_result *runs;
    size_t run_count;
    json_t *records;
    const halving_result *best; /* On the highest rung that any has passed; or NULL. */
} tuning;

/* A hash of a list of texts, so that no secret among them is stored. */
static json_t *hash_of(const char *const *items, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        json_push(&list, json_text(items[i]));
    }
    json_t *hash = list == NULL ? NULL : json_string(json_fingerprint(list).text);
    json_decref(list);
    return hash;
}

/* An input goes by its name, so that a project can be moved. One that is missing is still to be
 * made by a step that runs another program. */
static pare_status identify_inputs(const tuning *job, json_t *identity, pare_error *error) {
    arena *memory = &job->folder->memory;
    text_list ignored = {0};
    const char *pipeline_path;
    TRY(path_resolve(job->trials.pipeline_path, memory, &pipeline_path, error));
    TRY(text_list_add(&ignored, pipeline_path, memory, error));
    for (size_t i = 0; i < job->trials.inputs.count; i++) {
        const char *path;
        TRY(path_resolve(job->trials.inputs.items[i], memory, &path, error));
        if (path_is_within(path, search_path(job->folder, BEST_TRIAL_FOLDER))) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "the search would replace its input '%s'; copy that elsewhere", path);
        }
        if (!path_exists(path)) {
            continue;
        }
        json_t *name =
            json_text(arena_format(memory, "'%s'", basename(job->trials.inputs.items[i])));
        const char *key = json_is_string(name) ? arena_text(memory, json_string_value(name)) : NULL;
        json_decref(name);
        TRY(key == NULL ? error_out_of_memory(error) : PARE_OK);
        const json_t *namesake = json_object_get(identity, key);
        hasher hash;
        hasher_init(&hash);
        hasher_add_text(&hash, namesake == NULL ? "" : json_string_value(namesake));
        TRY(hasher_add_input(&hash, job->trials.inputs.items[i], &ignored, error));
        if (json_object_set_new(identity, key, json_string(hasher_finish(&hash).text)) != 0) {
            return error_out_of_memory(error);
        }
    }
    return PARE_OK;
}

static pare_status open_state(tuning *job, pare_error *error) {
    uint8_t *text;
    size_t size;
    TRY(file_read(job->trials.pipeline_path, &text, &size, error));
    json_t *identity =
        json_pack("{s:o}", "command or pipeline", hash_of((const char *[]){(char *)text}, 1));
    free(text);
    for (const typed_option *option = job->request->identity; option->name != NULL; option++) {
        json_merge(&identity, json_pack("{s:o}", option->name,
                                        hash_of(option->texts.items, option->texts.count)));
    }
    if (job->trials.is_timed) {
        char cpu[CPU_NAME_BYTES];
        cpu_name(cpu);
        json_merge(&identity, json_pack("{s:o, s:i}", "CPU", json_text(cpu), "--threads",
                                        job->request->thread_count));
    }
    const pare_status status =
        identity == NULL ? error_out_of_memory(error) : identify_inputs(job, identity, error);
    if (status != PARE_OK) {
        json_decref(identity);
        return status;
    }
    saved_search kind = {search_path(job->folder, RUN_SEARCH_NAME), STATE_FORMAT, STATE_VERSION,
                         "trials", .inputs = job->trials.inputs};
    TRY(saved_search_open(&kind, identity, job->request->folder.recreates, false,
                          &job->folder->state, error));
    job->records = json_at(job->folder->state, "trials");
    return kind.was_migrated ? search_folder_save(job->folder, error) : PARE_OK;
}

/* Appends the next record's run to job->runs. */
static pare_status read_record(tuning *job, pare_error *error) {
    const halving *rule = &job->trials.rule;
    const json_t *record = json_array_get(job->records, job->run_count);
    const json_t *score = json_at(record, "score");
    const double sign = job->request->minimizes ? -1 : 1;
    const halving_result run = {.trial = (size_t)json_integer_at(record, "trial") - 1,
                                .rung = (int)json_integer_at(record, "rung") - 1,
                                .score =
                                    json_is_number(score) ? sign * json_number_value(score) : NAN};
    if (job->run_count == rule->trial_count * (size_t)rule->rung_count ||
        run.trial >= rule->trial_count || run.rung < 0 || run.rung >= rule->rung_count) {
        return error_set(error, PARE_BAD_FILE, "'%s' is damaged; --recreate starts again",
                         search_path(job->folder, RUN_SEARCH_NAME));
    }
    job->runs[job->run_count] = run;
    const halving_result *best = job->best;
    if (!isnan(run.score) && (best == NULL || run.rung > best->rung ||
                              (run.rung == best->rung && run.score > best->score))) {
        job->best = &job->runs[job->run_count];
    }
    job->run_count++;
    return PARE_OK;
}

/* Without --metric, the first trial that ends settles it. */
static const char *metric_of(const tuning *job) {
    const char *stored = json_string_value(json_object_get(job->folder->state, "metric"));
    return job->request->metric != NULL ? job->request->metric : stored != NULL ? stored : "top1";
}

static pare_status read_metric(const tuning *job, const json_t *result, json_t **out,
                               pare_error *error) {
    const json_t *steps = json_at(result, "steps");
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const char *key = accuracy_figure_in(json_at(json_array_get(steps, i), "result"))->key;
        if (strcmp(key, "agreement") != 0 &&
            json_object_set_new(job->folder->state, "metric", json_string(key)) != 0) {
            return error_out_of_memory(error);
        }
    }
    const char *metric = metric_of(job);
    for (size_t i = json_array_size(steps); i-- > 0;) {
        const json_t *step = json_array_get(steps, i);
        const size_t length = strlen(json_text_at(step, "name"));
        const bool is_named =
            strncmp(metric, json_text_at(step, "name"), length) == 0 && metric[length] == '.';
        *out = json_at(json_at(step, "result"), is_named ? metric + length + 1 : metric);
        if (json_is_number(*out)) {
            return PARE_OK;
        }
    }
    return error_set(error, PARE_BAD_FILE,
                     "no step's result has the number '%s'; --metric names another", metric);
}

static pare_status keep_as_best(const tuning *job, pare_error *error) {
    output_folder best;
    pare_status status;
    TRY_OR_DONE(output_folder_open(&best, job->request->folder.inputs,
                                   search_path(job->folder, BEST_TRIAL_FOLDER), error));
    best.replaces_any = true;
    best.stale_files = NAMES("*");
    TRY_OR_DONE(folder_copy(search_path(job->folder, WORK_FOLDER), best.draft, error));
    TRY_OR_DONE(output_folder_commit(&best, error));

done:
    output_folder_release(&best);
    return status;
}

/* Options that do not work, as a rate at which training diverges, fail only their trial. */
static pare_status score_run(const tuning *job, const pipeline_source *source, json_t **record,
                             pare_error *error) {
    const runner_options how = {*source, job->request->folder.step_threads, .is_quiet = true,
                                .recreate = job->request->folder.recreates && job->run_count == 0};
    json_t *result;
    json_t *score;
    pare_error cause;
    pare_status status = pipeline_run(&how, &result, &cause);
    if (status == PARE_OK) {
        status = read_metric(job, result, &score, &cause);
    }
    if (status == PARE_OK) {
        /* With the digits that are saved, so that a resumed search sees the same ties. */
        char digits[32];
        snprintf(digits, sizeof digits, "%.15g", json_number_value(score));
        json_merge(record, json_pack("{s:f, s:O}", "score", strtod(digits, NULL), "seconds",
                                     json_at(result, "seconds")));
    } else if (status == PARE_FAILED || status == PARE_UNSUPPORTED ||
               status == PARE_INVALID_ARGUMENT) {
        log_warning("the trial failed: %s", cause.message);
        json_merge(record, json_pack("{s:n, s:o}", "score", "error", json_text(cause.message)));
        status = PARE_OK;
    } else {
        error_format(error, "%s",
                     status == PARE_CANCELLED ? "interrupted; the same command goes on from there"
                                              : cause.message);
    }
    json_decref(result);
    return status;
}

const char *trial_values_text(const json_t *values, arena *memory) {
    const char *text = "";
    const char *name;
    json_t *value;
    json_object_foreach((json_t *)values, name, value) {
        const char *longer = arena_format(memory, "%s %s=%s", text, name, json_string_value(value));
        text = longer == NULL ? text : longer;
    }
    return text;
}

static pare_status run_trial(tuning *job, halving_result next, pare_error *error) {
    pipeline_source source;
    json_t *values;
    pare_status status = trial_set_source(&job->trials, next, &source, &values, error);
    json_t *record = json_pack("{s:I, s:i, s:o}", "trial", (json_int_t)next.trial + 1, "rung",
                               next.rung + 1, "values", values);
    if (status != PARE_OK) {
        goto done;
    }
    log_note("trial %zu of %zu:%s", next.trial + 1, job->trials.rule.trial_count,
             trial_values_text(json_at(record, "values"), &job->folder->memory));
    TRY_OR_DONE(score_run(job, &source, &record, error));
    TRY_OR_DONE(json_array_append(job->records, record) == 0 ? read_record(job, error)
                                                             : error_out_of_memory(error));
    if (job->best == &job->runs[job->run_count - 1]) {
        TRY_OR_DONE(keep_as_best(job, error));
    }
    status = search_folder_save(job->folder, error);

done:
    json_decref(record);
    return status;
}

static pare_status run_trials(tuning *job, pare_error *error) {
    const halving *rule = &job->trials.rule;
    job->runs = arena_allocate(&job->folder->memory, rule->trial_count,
                               (size_t)rule->rung_count * sizeof *job->runs);
    if (job->runs == NULL) {
        return error_out_of_memory(error);
    }
    while (job->run_count < json_array_size(job->records)) {
        TRY(read_record(job, error));
    }
    for (halving_result next; halving_next(rule, job->runs, job->run_count, &next);) {
        TRY(run_trial(job, next, error));
    }
    return PARE_OK;
}

static pare_status write_table(const tuning *job, pare_error *error) {
    atomic_file file;
    TRY(atomic_file_open(&file, search_path(job->folder, "trials.csv"), error));
    csv_writer table = {.stream = file.stream};
    const char *name;
    json_t *value;
    csv_write_text(&table, "trial");
    csv_write_text(&table, "rung");
    json_object_foreach(json_at(job->records, "0.values"), name, value) {
        csv_write_text(&table, name);
    }
    csv_write_text(&table, metric_of(job));
    csv_write_text(&table, "error");
    csv_end_row(&table);
    for (size_t i = 0; i < json_array_size(job->records); i++) {
        const json_t *run = json_array_get(job->records, i);
        csv_write_integer(&table, json_integer_at(run, "trial"));
        csv_write_integer(&table, json_integer_at(run, "rung"));
        json_object_foreach(json_at(run, "values"), name, value) {
            csv_write_text(&table, json_is_string(value) ? json_string_value(value) : "");
        }
        csv_write_number(
            &table, json_is_number(json_at(run, "score")) ? json_number_at(run, "score") : NAN);
        csv_write_text(&table, json_text_at(run, "error"));
        csv_end_row(&table);
    }
    return atomic_file_commit(&file, error);
}

static pare_status conclude(const tuning *job, json_t **result, pare_error *error) {
    TRY(write_table(job, error));
    if (job->best == NULL) {
        return error_set(error, PARE_FAILED, "every trial failed; the first because %s",
                         json_text_at(job->records, "0.error"));
    }
    double spent = 0;
    for (size_t i = 0; i < job->run_count; i++) {
        spent += trial_set_resource(&job->trials, job->runs[i].rung);
    }
    TRY(file_copy(search_path(job->folder, BEST_TRIAL_FOLDER "/resolved.yaml"),
                  search_path(job->folder, "best.yaml"), error));
    *result = json_pack("{s:o, s:o, s:O, s:o, s:f, s:i, s:O}", "workdir",
                        json_text(job->folder->path), "metric", json_text(metric_of(job)), "best",
                        json_array_get(job->records, (size_t)(job->best - job->runs)), "resource",
                        json_text(job->trials.resource), "resource_spent", spent, "rungs",
                        job->trials.rule.rung_count, "trials", job->records);
    TRY(json_save(*result, search_path(job->folder, RUN_RESULT_NAME), error));
    return report_write_beside(job->request->folder.steps, job->folder->path, result, error);
}

pare_status search_tune(const tune_request *request, json_t **result, pare_error *error) {
    search_folder folder = {.lock = -1};
    tuning job = {request, .folder = &folder};
    pare_status status;
    TRY_OR_DONE(path_resolve(request->folder.path, &folder.memory, &folder.path, error));
    TRY_OR_DONE(search_folder_lock(&folder, request->folder.inputs,
                                   NAMES("best.yaml", BEST_TRIAL_FOLDER, WORK_FOLDER), error));
    TRY_OR_DONE(trial_set_init(request, &folder, &job.trials, error));
    TRY_OR_DONE(open_state(&job, error));
    TRY_OR_DONE(run_trials(&job, error));
    TRY_OR_DONE(conclude(&job, result, error));

done:
    search_folder_release(&folder);
    return status;
}
