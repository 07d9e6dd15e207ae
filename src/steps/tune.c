/* pare tune: a search over the options of a command or a pipeline. All trials share one run folder,
 * so steps that they do not change run once. */
#include "search/trials.h"

#include "base/cpu.h"
#include "base/file.h"
#include "base/log.h"
#include "formats/csv.h"
#include "formats/text_table.h"
#include "jobs/files/input_files.h"
#include "jobs/files/output_folder.h"
#include "jobs/files/paths.h"
#include "report/run.h"
#include "tasks/task.h"
#include "workflow/run_folder.h"
#include "workflow/runner.h"
#include "workflow/saved_search.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define STATE_FORMAT "pare tune"
#define STATE_VERSION 1

static const step_option options[] = {
    {.name = "subject",
     .type = OPTION_INPUT_OR_NAME,
     .is_positional = true,
     .is_required = true,
     .help = "a command, such as train, or a pipeline file"},
    {.name = "output",
     .letter = 'o',
     .type = OPTION_OUTPUT,
     .is_required = true,
     .help = "the folder to write; the same command resumes a search there"},
    {.name = "vary",
     .type = OPTION_TEXT,
     .is_list = true,
     .is_required = true,
     .help = "NAME=a,b,c or NAME=uniform:LOW:HIGH or NAME=log:LOW:HIGH; in a pipeline, NAME is a "
             "parameter or step.option"},
    {.name = "set",
     .type = OPTION_TEXT,
     .is_list = true,
     .is_secret = true,
     .help = "NAME=VALUE, for every trial"},
    {.name = "metric",
     .type = OPTION_TEXT,
     .help = "the figure to improve, if not top1, map or miou: a key of the last result that has "
             "it, or step.key"},
    {.name = "minimize", .type = OPTION_FLAG, .help = "less of it is better"},
    {.name = "trials",
     .type = OPTION_INTEGER,
     .min = 1,
     .max = 1000,
     .fallback = "16",
     .help = "how many configurations to try"},
    {.name = "resource",
     .type = OPTION_TEXT,
     .help = "NAME=AMOUNT, the option that makes a trial cheap or dear; for a command, by default "
             "--set epochs"},
    {.name = "rungs",
     .type = OPTION_INTEGER,
     .min = 1,
     .max = 10,
     .fallback = "3",
     .help = "how many amounts of the resource there are"},
    {.name = "reduction",
     .type = OPTION_NUMBER,
     .min = 1,
     .excludes_min = true,
     .max = 100,
     .fallback = "4",
     .help = "one trial in so many moves up a rung, and gets so many times the resource"},
    {.name = "budget",
     .type = OPTION_NUMBER,
     .excludes_min = true,
     .help = "the resource for all runs together; by default a third of what all trials would take "
             "in full"},
    {.name = "seed",
     .type = OPTION_INTEGER,
     .fallback = "0",
     .help = "for choosing the configurations"},
    {.name = "recreate", .type = OPTION_FLAG, .help = "drop an earlier search in the folder"},
    {0},
};

typedef struct tuning {
    trial_plan plan;
    const char *state_path;
    json_t *state;
    json_t *runs; /* Borrowed from the state. */
    int lock;
} tuning;

static const char *folder_path(const tuning *job, const char *name) {
    const char *path = arena_format(step_memory(job->plan.call), "%s/%s", job->plan.folder, name);
    return path == NULL ? "" : path;
}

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
    arena *memory = step_memory(job->plan.call);
    text_list ignored = {0};
    const char *pipeline_path;
    TRY(path_resolve(job->plan.pipeline_path, memory, &pipeline_path, error));
    TRY(text_list_add(&ignored, pipeline_path, memory, error));
    for (size_t i = 0; i < job->plan.inputs.count; i++) {
        const char *path;
        TRY(path_resolve(job->plan.inputs.items[i], memory, &path, error));
        if (path_is_within(path, folder_path(job, BEST_TRIAL_FOLDER))) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "the search would replace its input '%s'; copy that elsewhere", path);
        }
        if (!path_exists(path)) {
            continue;
        }
        json_t *name = json_text(arena_format(memory, "'%s'", basename(job->plan.inputs.items[i])));
        const char *key = json_is_string(name) ? arena_text(memory, json_string_value(name)) : NULL;
        json_decref(name);
        TRY(key == NULL ? error_out_of_memory(error) : PARE_OK);
        const json_t *namesake = json_object_get(identity, key);
        hasher hash;
        hasher_init(&hash);
        hasher_add_text(&hash, namesake == NULL ? "" : json_string_value(namesake));
        TRY(hasher_add_input(&hash, job->plan.inputs.items[i], &ignored, error));
        if (json_object_set_new(identity, key, json_string(hasher_finish(&hash).text)) != 0) {
            return error_out_of_memory(error);
        }
    }
    return PARE_OK;
}

static pare_status open_state(tuning *job, pare_error *error) {
    uint8_t *text;
    size_t size;
    TRY(file_read(job->plan.pipeline_path, &text, &size, error));
    json_t *identity =
        json_pack("{s:o}", "command or pipeline", hash_of((const char *[]){(char *)text}, 1));
    free(text);
    for (const char *const *name = NAMES("--vary", "--set", "--metric", "--minimize", "--trials",
                                         "--resource", "--rungs", "--reduction", "--seed");
         *name != NULL; name++) {
        const char *const *items;
        const size_t count = step_list(job->plan.call, *name + strlen("--"), &items);
        json_merge(&identity, json_pack("{s:o}", *name, hash_of(items, count)));
    }
    if (job->plan.is_timed) {
        char cpu[CPU_NAME_BYTES];
        cpu_name(cpu);
        json_merge(&identity, json_pack("{s:o, s:i}", "CPU", json_text(cpu), "--threads",
                                        step_threads(job->plan.call)));
    }
    const pare_status status =
        identity == NULL ? error_out_of_memory(error) : identify_inputs(job, identity, error);
    if (status != PARE_OK) {
        json_decref(identity);
        return status;
    }
    job->state_path = folder_path(job, RUN_SEARCH_NAME);
    saved_search kind = {job->state_path, STATE_FORMAT, STATE_VERSION, "trials",
                         .inputs = job->plan.inputs};
    TRY(saved_search_open(&kind, identity, step_flag(job->plan.call, "recreate"), false,
                          &job->state, error));
    job->runs = json_at(job->state, "trials");
    return kind.was_migrated ? json_save(job->state, job->state_path, error) : PARE_OK;
}

static halving_result result_of(const tuning *job, const json_t *run) {
    const double sign = step_flag(job->plan.call, "minimize") ? -1 : 1;
    return (halving_result){
        (size_t)json_integer_at(run, "trial") - 1, (int)json_integer_at(run, "rung") - 1,
        json_is_number(json_at(run, "score")) ? sign * json_number_at(run, "score") : NAN};
}

/* On the highest rung that any has passed; or NULL. */
static json_t *best_run(const tuning *job) {
    json_t *best = NULL;
    for (size_t i = 0; i < json_array_size(job->runs); i++) {
        const halving_result next = result_of(job, json_array_get(job->runs, i));
        const halving_result known = result_of(job, best);
        if (!isnan(next.score) &&
            (next.rung > known.rung || (next.rung == known.rung && next.score > known.score))) {
            best = json_array_get(job->runs, i);
        }
    }
    return best;
}

/* Without --metric, the first trial that ends settles it. */
static const char *metric_of(const tuning *job) {
    const char *stored = json_string_value(json_object_get(job->state, "metric"));
    return step_given(job->plan.call, "metric") ? step_text(job->plan.call, "metric")
           : stored != NULL                     ? stored
                                                : "top1";
}

static pare_status read_metric(const tuning *job, const json_t *result, json_t **out,
                               pare_error *error) {
    const json_t *steps = json_at(result, "steps");
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const char *key = accuracy_figure_in(json_at(json_array_get(steps, i), "result"))->key;
        if (strcmp(key, "agreement") != 0 &&
            json_object_set_new(job->state, "metric", json_string(key)) != 0) {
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
    pare_status status = output_folder_open(&best, step_inputs(job->plan.call),
                                            folder_path(job, BEST_TRIAL_FOLDER), error);
    best.replaces_any = true;
    best.stale_files = NAMES("*");
    if (status == PARE_OK) {
        status = folder_copy(folder_path(job, "work"), best.draft, error);
    }
    if (status == PARE_OK) {
        status = output_folder_commit(&best, error);
    }
    output_folder_release(&best);
    return status;
}

/* Options that do not work, as a rate at which training diverges, fail only their trial. */
static pare_status score_run(const tuning *job, const pipeline_source *source, json_t **run,
                             pare_error *error) {
    const runner_options how = {*source, step_text(job->plan.call, "threads"), .is_quiet = true,
                                .recreate = step_flag(job->plan.call, "recreate") &&
                                            json_array_size(job->runs) == 0};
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
        json_merge(run, json_pack("{s:f, s:O}", "score", strtod(digits, NULL), "seconds",
                                  json_at(result, "seconds")));
    } else if (status == PARE_FAILED || status == PARE_UNSUPPORTED ||
               status == PARE_INVALID_ARGUMENT) {
        log_warning("the trial failed: %s", cause.message);
        json_merge(run, json_pack("{s:n, s:o}", "score", "error", json_text(cause.message)));
        status = PARE_OK;
    } else {
        error_format(error, "%s",
                     status == PARE_CANCELLED ? "interrupted; the same command goes on from there"
                                              : cause.message);
    }
    json_decref(result);
    return status;
}

static const char *values_text(const json_t *values, arena *memory) {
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
    pare_status status = trial_plan_source(&job->plan, next, &source, &values, error);
    json_t *run = json_pack("{s:I, s:i, s:o}", "trial", (json_int_t)next.trial + 1, "rung",
                            next.rung + 1, "values", values);
    if (status == PARE_OK) {
        log_note("trial %zu of %zu:%s", next.trial + 1, job->plan.rule.trial_count,
                 values_text(json_at(run, "values"), step_memory(job->plan.call)));
        status = score_run(job, &source, &run, error);
    }
    if (status != PARE_OK) {
        json_decref(run);
        return status;
    }
    if (json_array_append_new(job->runs, run) != 0) {
        return error_out_of_memory(error);
    }
    TRY(best_run(job) == run ? keep_as_best(job, error) : PARE_OK);
    return json_save(job->state, job->state_path, error);
}

static pare_status run_trials(tuning *job, pare_error *error) {
    const halving *rule = &job->plan.rule;
    const size_t limit = rule->trial_count * (size_t)rule->rung_count;
    halving_result *results =
        arena_allocate(step_memory(job->plan.call), limit + 1, sizeof *results);
    for (size_t count = 0; results != NULL; count++) {
        if (count == json_array_size(job->runs)) {
            if (!halving_next(rule, results, count, &results[count])) {
                return PARE_OK;
            }
            TRY(run_trial(job, results[count], error));
        }
        results[count] = result_of(job, json_array_get(job->runs, count));
        if (count == limit || results[count].trial >= rule->trial_count ||
            results[count].rung < 0 || results[count].rung >= rule->rung_count) {
            return error_set(error, PARE_BAD_FILE, "'%s' is damaged; --recreate starts again",
                             job->state_path);
        }
    }
    return error_out_of_memory(error);
}

static pare_status write_table(const tuning *job, pare_error *error) {
    atomic_file file;
    TRY(atomic_file_open(&file, folder_path(job, "trials.csv"), error));
    csv_writer table = {.stream = file.stream};
    const char *name;
    json_t *value;
    csv_write_text(&table, "trial");
    csv_write_text(&table, "rung");
    json_object_foreach(json_at(job->runs, "0.values"), name, value) {
        csv_write_text(&table, name);
    }
    csv_write_text(&table, metric_of(job));
    csv_write_text(&table, "error");
    csv_end_row(&table);
    for (size_t i = 0; i < json_array_size(job->runs); i++) {
        const json_t *run = json_array_get(job->runs, i);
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
    const trial_plan *plan = &job->plan;
    json_t *best = best_run(job);
    TRY(write_table(job, error));
    if (best == NULL) {
        return error_set(error, PARE_FAILED, "every trial failed; the first because %s",
                         json_text_at(job->runs, "0.error"));
    }
    double spent = 0;
    for (size_t i = 0; i < json_array_size(job->runs); i++) {
        spent += trial_plan_resource(plan, result_of(job, json_array_get(job->runs, i)).rung);
    }
    TRY(file_copy(folder_path(job, BEST_TRIAL_FOLDER "/resolved.yaml"),
                  folder_path(job, "best.yaml"), error));
    *result = json_pack("{s:o, s:o, s:O, s:o, s:f, s:i, s:O}", "workdir", json_text(plan->folder),
                        "metric", json_text(metric_of(job)), "best", best, "resource",
                        json_text(plan->resource), "resource_spent", spent, "rungs",
                        plan->rule.rung_count, "trials", job->runs);
    TRY(json_save(*result, folder_path(job, RUN_RESULT_NAME), error));
    return report_write_beside(step_peers(plan->call), plan->folder, result, error);
}

static pare_status tune(step_call *call, tuning *job, json_t **result, pare_error *error) {
    const char *folder;
    TRY(path_resolve(step_text(call, "output"), step_memory(call), &folder, error));
    for (const char *const *name = NAMES("best.yaml", BEST_TRIAL_FOLDER, "work"); *name != NULL;
         name++) {
        char path[PATH_MAX];
        TRY(path_format(path, error, "%s/%s", folder, *name));
        TRY(refuse_inputs_within(step_inputs(call), path, error));
    }
    TRY(run_folder_open(folder, &job->lock, error));
    TRY(trial_plan_make(call, folder, &job->plan, error));
    TRY(open_state(job, error));
    TRY(run_trials(job, error));
    return conclude(job, result, error);
}

static pare_status tune_run(step_call *call, json_t **result, pare_error *error) {
    tuning job = {.lock = -1};
    const pare_status status = tune(call, &job, result, error);
    if (job.lock >= 0) {
        close(job.lock);
    }
    json_decref(job.state);
    return status;
}

static void tune_render(const json_t *result, FILE *out) {
    const json_t *runs = json_at(result, "trials");
    arena memory = {0};
    text_table table = {0};
    text_table_columns(&table, NAMES(">trial", "< options", ">score", "<"));
    for (size_t i = 0; i < json_array_size(runs); i++) {
        const json_t *run = json_array_get(runs, i);
        text_table_cell(&table, "%lld", json_integer_at(run, "trial"));
        text_table_cell(&table, "%s", values_text(json_at(run, "values"), &memory));
        text_table_cell(&table, json_is_number(json_at(run, "score")) ? "%.5g" : "failed",
                        json_number_at(run, "score"));
        text_table_cell(&table, "%s", json_equal(run, json_at(result, "best")) ? "<- best" : "");
    }
    text_table_finish(&table, out);
    fprintf(out,
            "The best %s is %.5g, with%s\nWrote best.yaml, best/, trials.csv and " RUN_REPORT_NAME
            " in %s\n",
            json_text_at(result, "metric"), json_number_at(result, "best.score"),
            values_text(json_at(result, "best.values"), &memory), json_text_at(result, "workdir"));
    arena_release(&memory);
}

const step_def step_tune = {
    .name = "tune",
    .version = 1,
    .summary = "Search for the best options of a command or a pipeline",
    .example = "train --set model=resnet14 --set data=flowers --vary lr=log:0.003:1 -o tuned",
    .options = options,
    .run = tune_run,
    .render = tune_render,
    .is_command_only = true,
    .ranks = RANKS_WITHIN,
};
