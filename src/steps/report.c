/* pare report: one page about one run or several. */
#include "report/run.h"

#include "base/file.h"
#include "workflow/run_folder.h"
#include "workflow/step.h"

static const step_option options[] = {
    {.name = "runs",
     .type = OPTION_INPUT,
     .is_positional = true,
     .is_required = true,
     .is_list = true,
     .help = "folders that run, optimize or tune wrote"},
    {.name = "output",
     .letter = 'o',
     .type = OPTION_OUTPUT,
     .fallback = RUN_REPORT_NAME,
     .file_name = RUN_REPORT_NAME,
     .help = "the HTML file to write"},
    {.name = "embed-pictures",
     .type = OPTION_FLAG,
     .help = "put the pictures of mistakes inside the page, and not in a folder beside it"},
    {0},
};

static pare_status report_run(step_call *call, json_t **result, pare_error *error) {
    const char *const *folders;
    const size_t count = step_list(call, "runs", &folders);
    const char *output = step_text(call, "output");
    if (!step_given(call, "output") && path_exists(output) && !file_is_report(output)) {
        return error_set(error, PARE_FAILED,
                         "'%s' exists, and is no report of pare's; give another name with -o",
                         output);
    }
    const picture_place place =
        step_flag(call, "embed-pictures") ? PICTURES_INSIDE : PICTURES_BESIDE;
    TRY(report_write(step_peers(call), folders, count, output, place, error));
    *result = json_pack("{s:o, s:I}", "output", json_text(output), "runs", (json_int_t)count);
    return PARE_OK;
}

static void report_render(const json_t *result, FILE *out) {
    fprintf(out, "Wrote %s\n", json_text_at(result, "output"));
}

const step_def step_report = {
    .name = "report",
    .version = 2,
    .summary = "Write one HTML page about finished runs",
    .example = "out",
    .options = options,
    .run = report_run,
    .render = report_render,
    .result_keys = NAMES("output"),
};
