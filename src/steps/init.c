/* pare init: looks at a data set, and writes a pipeline that suits it. */
#include "base/file.h"
#include "workflow/starter.h"
#include "workflow/step.h"

static const step_option options[] = {
    {.name = "data",
     .type = OPTION_INPUT,
     .is_required = true,
     .help = "a data set's folder or data.yaml"},
    {.name = "output",
     .letter = 'o',
     .type = OPTION_OUTPUT,
     .fallback = "pipeline.yaml",
     .help = "the pipeline file to write"},
    {.name = "force", .type = OPTION_FLAG, .help = "replace that file if it exists"},
    {0},
};

static pare_status init_run(step_call *call, json_t **result, pare_error *error) {
    if (path_exists(step_text(call, "output")) && !step_flag(call, "force")) {
        return error_set(error, PARE_FAILED,
                         "'%s' exists; add --force to replace it, or give another name with -o",
                         step_text(call, "output"));
    }
    return starter_write(step_text(call, "data"), step_text(call, "output"), result, error);
}

static void init_render(const json_t *result, FILE *out) {
    const char *output = json_text_at(result, "output");
    fprintf(out,
            "Found %s: %lld classes, %lld training and %lld validation images.\n"
            "Wrote %s, which trains %s to %s, prunes it and makes it INT8.\n"
            "Next: pare run %s\n",
            json_text_at(result, "layout"), json_integer_at(result, "classes"),
            json_integer_at(result, "train_images"), json_integer_at(result, "val_images"), output,
            json_text_at(result, "model"), json_text_at(result, "task"), output);
}

const step_def step_init = {
    .name = "init",
    .version = 1,
    .summary = "Look at a data set, and write a pipeline for it",
    .example = "--data flowers",
    .options = options,
    .run = init_run,
    .render = init_render,
    .is_command_only = true,
};
