/* pare copy: puts a file or a folder somewhere else too. */
#include "jobs/copy.h"
#include "workflow/step.h"

static const step_option options[] = {
    REQUIRED_ARGUMENT("source", OPTION_INPUT, "a file or a folder"),
    {.name = "output",
     .letter = 'o',
     .type = OPTION_OUTPUT,
     .is_required = true,
     .is_verbatim = true,
     .help = "the copy; for a file, also a folder to put it in, which exists or ends with a slash"},
    {.name = "force",
     .type = OPTION_FLAG,
     .help = "in that folder, also replace files that pare did not write"},
    {0},
};

static pare_status copy_run(step_call *call, json_t **result, pare_error *error) {
    const copy_request request = {step_text(call, "source"), step_text(call, "output"),
                                  step_flag(call, "force"), step_inputs(call)};
    return job_copy(&request, result, error);
}

static void copy_render(const json_t *result, FILE *out) {
    fprintf(out, "Wrote %s\n", json_text_at(result, "path"));
}

const step_def step_copy = {
    .name = "copy",
    .version = 2,
    .summary = "Copy a file or a folder, as a step of a pipeline",
    .example = "model.engine -o release/",
    .options = options,
    .run = copy_run,
    .render = copy_render,
    .result_keys = NAMES("path"),
    .is_cacheable = true,
};
