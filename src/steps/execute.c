/* pare execute: runs another program, as a step of a pipeline. */
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/mapped_file.h"
#include "base/process.h"
#include "formats/encryption.h"
#include "formats/text.h"
#include "ranks/ranks.h"
#include "workflow/step.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Of what it prints, the result holds this much from the end; or as JSON, all up to the limit. */
#define KEPT_TEXT_BYTES 8192
#define JSON_BYTE_LIMIT 1000000

static const step_option options[] = {
    {.name = "arguments",
     .type = OPTION_TEXT,
     .is_positional = true,
     .is_list = true,
     .is_required = true,
     .help = "the program and its arguments, which no shell reads; put -- before them"},
    {.name = "input",
     .type = OPTION_INPUT,
     .is_list = true,
     .help = "a file or folder that it reads"},
    {.name = "output",
     .type = OPTION_OUTPUT,
     .is_list = true,
     .is_verbatim = true,
     .help = "a file or folder that it must write; with any, a pipeline skips it while nothing has "
             "changed"},
    {.name = "stdout",
     .type = OPTION_OUTPUT,
     .file_name = "stdout.txt",
     .help = "a file for what it prints"},
    {.name = "folder",
     .type = OPTION_INPUT,
     .is_outside_key = true,
     .is_working_folder = true,
     .help = "where it runs, if not here or in the pipeline file's folder"},
    {.name = "timeout",
     .type = OPTION_NUMBER,
     .excludes_min = true,
     .is_outside_key = true,
     .help = "the seconds that it may take"},
    {0},
};

/* The program gets the key. It is no rank of our job, and may start a job of its own. */
static char **make_environment(arena *memory) {
    size_t count = 0;
    while (environ[count] != NULL) {
        count++;
    }
    char **kept = arena_allocate(memory, count + 2, sizeof *kept);
    count = 0;
    for (char **entry = environ; *entry != NULL && kept != NULL; entry++) {
        if (strstr(*entry, KEY_VARIABLE "=") != *entry && !ranks_own_variable(*entry)) {
            kept[count++] = *entry;
        }
    }
    if (kept != NULL && *encryption_key() != '\0') {
        kept[count] = arena_format(memory, KEY_VARIABLE "=%s", encryption_key());
    }
    return kept;
}

static pare_status run_program(step_call *call, int printed, pare_error *error) {
    const char *const *items;
    const size_t count = step_list(call, "arguments", &items);
    const char **command = arena_allocate(step_memory(call), count + 1, sizeof *command);
    char **environment = make_environment(step_memory(call));
    if (command == NULL || step_memory(call)->failed) {
        return error_out_of_memory(error);
    }
    memcpy(command, items, count * sizeof *command);
    const process_setting setting = {
        .folder = step_given(call, "folder") ? step_text(call, "folder") : ".",
        .log = printed,
        .environment = environment,
        .logs_only_output = true,
        .deadline = step_given(call, "timeout") ? clock_seconds() + step_number(call, "timeout")
                                                : INFINITY};
    const pare_status status =
        process_run_all((const char *const *[]){command}, 1, &setting, error);
    return status == PARE_IO_ERROR && count == 1 && strchr(items[0], ' ') != NULL
               ? error_prepend(error, status, "give each argument as an item of a list")
               : status;
}

static pare_status check_outputs(const step_call *call, pare_error *error) {
    const char *const *paths;
    for (size_t i = 0, count = step_list(call, "output", &paths); i < count; i++) {
        if (!path_exists(paths[i])) {
            return error_set(error, PARE_FAILED, "'%s' did not write '%s'",
                             step_text(call, "arguments"), paths[i]);
        }
    }
    return PARE_OK;
}

static pare_status keep_printed(step_call *call, const mapped_file *printed, json_t **result,
                                pare_error *error) {
    const char *all = printed->size == 0 ? "" : (const char *)printed->data;
    const char *path = step_text(call, "stdout");
    TRY(path == NULL ? PARE_OK : file_write(path, all, printed->size, error));
    const size_t kept = MIN(printed->size, KEPT_TEXT_BYTES);
    char *end = arena_format(step_memory(call), "%.*s", (int)kept, all + printed->size - kept);
    if (end == NULL) {
        return error_out_of_memory(error);
    }
    json_t *parsed =
        printed->size > JSON_BYTE_LIMIT ? NULL : json_loadb(all, printed->size, 0, NULL);
    *result = json_pack("{s:o, s:o?}", "text", json_text(text_trim(end)), "json", parsed);
    line_reader lines = {.rest = end};
    for (const char *line; (line = line_reader_next(&lines)) != NULL;) {
        log_note("  %s", line);
    }
    return PARE_OK;
}

static pare_status execute_run(step_call *call, json_t **result, pare_error *error) {
    const int descriptor = memfd_create("stdout", MFD_CLOEXEC);
    if (descriptor < 0) {
        return error_set(error, PARE_IO_ERROR, "cannot keep what it prints: %s", strerror(errno));
    }
    const pare_status ending = run_program(call, descriptor, error);
    pare_error *later = ending == PARE_OK ? error : NULL;
    mapped_file printed = {0};
    pare_status status = mapped_file_from_descriptor(descriptor, "stdout", &printed, later);
    if (status == PARE_OK) {
        status = keep_printed(call, &printed, result, later);
    }
    mapped_file_release(&printed);
    close(descriptor);
    TRY(ending);
    TRY(status);
    return check_outputs(call, error);
}

/* What the program printed has been shown. */
static void execute_render(const json_t *result, FILE *out) {
    (void)result;
    (void)out;
}

const step_def step_execute = {
    .name = "execute",
    .version = 1,
    .summary = "Run another program, as a step of a pipeline",
    .example = "--stdout times.txt -- ./measure model.engine",
    .options = options,
    .run = execute_run,
    .render = execute_render,
    .result_keys = NAMES("text", "json"),
    .is_cacheable = true,
    .touches_any_file = true,
};
