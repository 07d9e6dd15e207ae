/* pare report: one page about one run or several. */
#include "steps/report.h"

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

static pare_status write_report(const char *const *folders, size_t count, const char *path,
                                picture_place place, pare_error *error) {
    json_t *runs = json_array();
    pare_status status = PARE_OK;
    for (size_t i = 0; i < count && status == PARE_OK; i++) {
        json_t *run;
        status = report_gather(folders[i], &run, error);
        json_push(&runs, run);
    }
    if (status == PARE_OK) {
        status =
            runs == NULL ? error_out_of_memory(error) : report_page_save(runs, path, place, error);
    }
    json_decref(runs);
    return status;
}

pare_status report_write_beside(const char *folder, json_t **result, pare_error *error) {
    char path[PATH_MAX];
    TRY(path_format(path, error, "%s/" RUN_REPORT_NAME, folder));
    TRY(write_report(&folder, 1, path, PICTURES_BESIDE, error));
    json_merge(result, json_pack("{s:o}", "report", json_text(path)));
    return PARE_OK;
}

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
    TRY(write_report(folders, count, output, place, error));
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
