/* pare copy: puts a file or a folder somewhere else too. */
#include "base/file.h"
#include "workflow/paths.h"
#include "workflow/step.h"

#include <string.h>

static const step_option options[] = {
    {.name = "source",
     .type = OPTION_INPUT,
     .is_positional = true,
     .is_required = true,
     .help = "a file or a folder"},
    {.name = "output",
     .letter = 'o',
     .type = OPTION_OUTPUT,
     .is_required = true,
     .help = "the copy; for a file, also a folder to put it in, which exists or ends with a slash"},
    {0},
};

static pare_status copy_folder(step_call *call, pare_error *error) {
    const char *from;
    const char *to;
    TRY(path_resolve(step_text(call, "source"), step_memory(call), &from, error));
    TRY(path_resolve(step_text(call, "output"), step_memory(call), &to, error));
    if (path_is_within(to, from) || path_is_within(from, to)) {
        return error_set(error, PARE_INVALID_ARGUMENT, "'%s' and '%s' lie one within the other",
                         from, to);
    }
    return folder_copy(from, to, error);
}

static pare_status copy_run(step_call *call, json_t **result, pare_error *error) {
    const char *source = step_text(call, "source");
    const char *output = step_text(call, "output");
    const bool has_slash = path_has_extension(output, "/");
    char path[PATH_MAX];
    if (!path_is_folder(source) && (has_slash || path_is_folder(output))) {
        TRY(path_format(path, error, "%s%s%s", output, has_slash ? "" : "/", basename(source)));
        output = path;
    }
    TRY(path_is_folder(source) ? copy_folder(call, error) : file_copy(source, output, error));
    *result = json_pack("{s:o}", "path", json_text(output));
    return PARE_OK;
}

static void copy_render(const json_t *result, FILE *out) {
    fprintf(out, "Wrote %s\n", json_text_at(result, "path"));
}

const step_def step_copy = {
    .name = "copy",
    .version = 1,
    .summary = "Copy a file or a folder, as a step of a pipeline",
    .options = options,
    .run = copy_run,
    .render = copy_render,
    .result_keys = NAMES("path"),
    .is_cacheable = true,
};
