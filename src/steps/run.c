/* pare run: a pipeline file. */
#include "report/run.h"
#include "base/file.h"
#include "formats/text_table.h"
#include "jobs/files/paths.h"
#include "workflow/run_folder.h"
#include "workflow/runner.h"
#include "workflow/stages.h"

static const step_option options[] = {
    REQUIRED_ARGUMENT(
        "pipeline", OPTION_INPUT,
        "a YAML file, such as 'pare init' writes; with --text, the folder that it would be in"),
    {.name = "workdir",
     .type = OPTION_OUTPUT,
     .help = "the run folder; by default NAME.run, beside NAME.yaml"},
    {.name = "set",
     .type = OPTION_TEXT,
     .is_list = true,
     .is_secret = true,
     .help = "parameter=value or step.option=value, in place of the file's"},
    {.name = "recreate", .type = OPTION_FLAG, .help = "run every step again, from its start"},
    {.name = "only",
     .type = OPTION_TEXT,
     .help = "run just this step, with the results that those before it have left"},
    {.name = "collect",
     .type = OPTION_FLAG,
     .help = "run no step, and write the result and the report from what such runs have left"},
    {.name = "text",
     .type = OPTION_TEXT,
     .is_secret = true,
     .help = "the pipeline itself, in place of a file"},
    {0},
};

static pare_status run_check(const step_call *call, pare_error *error) {
    return step_flag(call, "collect") ? step_refuse_unused(call, NAMES("only", "recreate"),
                                                           "a run without --collect", error)
                                      : PARE_OK;
}

static pare_status run_run(step_call *call, json_t **result, pare_error *error) {
    runner_options run = {.source = {.path = step_text(call, "pipeline"),
                                     .run_folder = step_text(call, "workdir"),
                                     .table = step_peers(call)},
                          .threads = step_text(call, "threads"),
                          .recreate = step_flag(call, "recreate"),
                          .only = step_text(call, "only"),
                          .only_collects = step_flag(call, "collect")};
    char path[PATH_MAX];
    if (step_given(call, "text")) {
        TRY(path_format(path, error, "%s/pipeline.yaml", run.source.path));
        run.source.text = step_text(call, "text");
        run.source.folder = run.source.path;
        run.source.path = path;
    }
    run.source.override_count = step_list(call, "set", &run.source.overrides);
    TRY(pipeline_run(&run, result, error));
    if (run.only != NULL) {
        return PARE_OK;
    }
    const char *folder = run.source.run_folder != NULL
                             ? run.source.run_folder
                             : path_default_run_folder(run.source.path, step_memory(call));
    return folder == NULL ? error_out_of_memory(error)
                          : report_write_beside(step_peers(call), folder, result, error);
}

static void run_render(const json_t *result, FILE *out) {
    fprintf(out, "Done in %s. Each step's files are in its folder in %s%s\n",
            duration_text(json_number_at(result, "seconds")).text, json_text_at(result, "workdir"),
            json_at(result, "stages") == NULL ? "" : ", beside " RUN_REPORT_NAME);
    if (json_array_size(json_at(result, "stages")) > 0) {
        fputc('\n', out);
        stages_render(json_at(result, "stages"), out);
    }
}

const step_def step_run = {
    .name = "run",
    .version = 1,
    .summary = "Run a pipeline, skipping the steps that are unchanged",
    .example = "pipeline.yaml --set dense.epochs=10",
    .options = options,
    .check = run_check,
    .run = run_run,
    .render = run_render,
    .is_command_only = true,
    .ranks = RANKS_WITHIN,
};
