/* pare tune: a search over the options of a command or a pipeline. */
#include "search/tune.h"
#include "formats/text_table.h"
#include "steps/options.h"
#include "workflow/run_folder.h"

#include <string.h>

static const step_option options[] = {
    REQUIRED_ARGUMENT("subject", OPTION_INPUT_OR_NAME,
                      "a command, such as train, or a pipeline file"),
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

static pare_status tune_run(step_call *call, json_t **result, pare_error *error) {
    static const char *const flags[] = {"--vary",     "--set",       "--metric",
                                        "--minimize", "--trials",    "--resource",
                                        "--rungs",    "--reduction", "--seed"};
    typed_option identity[ARRAY_COUNT(flags) + 1] = {{0}};
    for (size_t i = 0; i < ARRAY_COUNT(flags); i++) {
        identity[i] = (typed_option){flags[i], step_texts(call, flags[i] + strlen("--"))};
    }
    const tune_request request = {
        .subject = step_text(call, "subject"),
        .folder = {.path = step_text(call, "output"),
                   .inputs = step_inputs(call),
                   .recreates = step_flag(call, "recreate"),
                   .steps = step_peers(call),
                   .step_threads = step_text(call, "threads")},
        .thread_count = step_threads(call),
        .axes = step_texts(call, "vary"),
        .settings = step_texts(call, "set"),
        .trial_count = (size_t)step_integer(call, "trials"),
        .seed = (uint64_t)step_integer(call, "seed"),
        .metric = step_text(call, "metric"),
        .minimizes = step_flag(call, "minimize"),
        .rung_count = step_optional_integer(call, "rungs"),
        .reduction = step_optional_number(call, "reduction"),
        .budget = step_optional_number(call, "budget"),
        .resource = step_text(call, "resource"),
        .identity = identity,
    };
    return search_tune(&request, result, error);
}

static void tune_render(const json_t *result, FILE *out) {
    const json_t *runs = json_at(result, "trials");
    arena memory = {0};
    text_table table = {0};
    text_table_columns(&table, NAMES(">trial", "< options", ">score", "<"));
    for (size_t i = 0; i < json_array_size(runs); i++) {
        const json_t *run = json_array_get(runs, i);
        text_table_cell(&table, "%lld", json_integer_at(run, "trial"));
        text_table_cell(&table, "%s", trial_values_text(json_at(run, "values"), &memory));
        text_table_cell(&table, json_is_number(json_at(run, "score")) ? "%.5g" : "failed",
                        json_number_at(run, "score"));
        text_table_cell(&table, "%s", json_equal(run, json_at(result, "best")) ? "<- best" : "");
    }
    text_table_finish(&table, out);
    fprintf(out,
            "The best %s is %.5g, with%s\nWrote best.yaml, best/, trials.csv and " RUN_REPORT_NAME
            " in %s\n",
            json_text_at(result, "metric"), json_number_at(result, "best.score"),
            trial_values_text(json_at(result, "best.values"), &memory),
            json_text_at(result, "workdir"));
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
