/* The table of TAO's commands, and what goes around each. */
#include "cli/tao_front.h"

#include "base/file.h"
#include "base/log.h"
#include "cli/console.h"
#include "compat/tao/tao.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <unistd.h>

const step_def *const tao_table[] = {
    &tao_ngc,        &tao_train,  &tao_evaluate,  &tao_prune,           &tao_inference,
    &tao_tensorfile, &tao_export, &tao_converter, &tao_dataset_convert, NULL};

/* The names of TAO's programs, and of its launcher's words, over the releases. */
static const struct {
    const char *name;
    const char *word;
} spellings[] = {
    {"classification", "classification"},
    {"classification_tf1", "classification"},
    {"converter", "converter"},
    {"tao-converter", "converter"},
    {"tlt-converter", "converter"},
    {"tao-dataset-convert", "dataset-convert"},
    {"dataset_convert", "dataset-convert"},
    {"ngc", "ngc"},
    {"tao", "model"},
};

const char *tao_word_of_program(const char *path) {
    const char *slash = strrchr(path, '/');
    for (size_t i = 0; i < ARRAY_COUNT(spellings); i++) {
        if (strcmp(slash == NULL ? path : slash + 1, spellings[i].name) == 0) {
            return spellings[i].word;
        }
    }
    return NULL;
}

static bool is_start_of_any(const char *words, const step_def **whole) {
    const size_t length = strlen(words);
    for (const step_def *const *step = tao_table; *step != NULL; step++) {
        const char *name = (*step)->name;
        if (strncmp(name, words, length) == 0 && (name[length] == ' ' || name[length] == '\0')) {
            *whole = name[length] == '\0' ? *step : NULL;
            return true;
        }
    }
    return false;
}

pare_status tao_find_command(char *const **arguments, const step_def **out, pare_error *error) {
    char words[256] = "tao";
    for (*out = NULL; *out == NULL && **arguments != NULL && ***arguments != '-'; ++*arguments) {
        const char *word = tao_word_of_program(**arguments) == NULL
                               ? **arguments
                               : tao_word_of_program(**arguments);
        const size_t length = strlen(words);
        if (length == strlen("tao") && strcmp(word, "model") == 0) {
            continue;
        }
        snprintf(words + length, sizeof words - length, " %.64s", word);
        if (is_start_of_any(words, out)) {
            continue;
        }

        /* The word "classification" may be left out. */
        char task[128];
        snprintf(task, sizeof task, "tao classification %.64s", word);
        if (length > strlen("tao") || !is_start_of_any(task, out)) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "there is no command '%s'; 'pare tao' lists those that there are",
                             words);
        }
    }
    return PARE_OK;
}

void tao_write_overview(FILE *out) {
    fputs("The commands of NVIDIA TAO's classification workflow.\n\nusage: pare tao COMMAND "
          "[ARGUMENT...]\n\n",
          out);
    for (const step_def *const *step = tao_table; *step != NULL; step++) {
        fprintf(out, "  %s\n      %s\n", (*step)->name + strlen("tao "), (*step)->summary);
    }
    fputs("\n'pare tao COMMAND --help' lists a command's options.\n", out);
}

static pare_status print_into(const char *path, pare_error *error) {
    char copy[PATH_MAX];
    TRY(path_format(copy, error, "%s", path));
    TRY(folder_create(dirname(copy), error));
    const int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (file < 0) {
        return error_set(error, PARE_IO_ERROR, "cannot write '%s': %s", path, strerror(errno));
    }
    dup2(file, STDOUT_FILENO);
    dup2(file, STDERR_FILENO);
    close(file);
    console_install();
    return PARE_OK;
}

static void note_what_differs(const step_call *call) {
    const step_option *option;
    for (size_t i = 0; (option = step_option_at(call->step, i)) != NULL; i++) {
        if (call->values[i].count > 0 && strcmp(option->help, NO_EFFECT) == 0) {
            log_note("%s%s %s", option->letter == '\0' ? "--" : "-",
                     option->letter == '\0' ? option->name : (char[]){option->letter, '\0'},
                     NO_EFFECT);
        }
    }
    tao_note_device(call);
}

static const char *given_text(const step_call *call, const char *name) {
    return step_declares(call, name) ? step_text(call, name) : NULL;
}

pare_status tao_call_run(step_call *call, json_t **result, pare_error *error) {
    TRY(step_call_check(call, error));
    const char *log = given_text(call, "log_file");
    const char *folder = given_text(call, "results_dir");
    TRY(log == NULL ? PARE_OK : print_into(log, error));
    note_what_differs(call);
    TRY(folder == NULL ? PARE_OK
                       : status_append(folder, "STARTED", call->step->summary, NULL, error));
    const pare_status status = step_call_run(call, result, error);
    if (folder != NULL && status != PARE_OK) {
        status_append(folder, "FAILURE", error->message, NULL, NULL);
    }
    return folder == NULL || status != PARE_OK
               ? status
               : status_append(folder, "SUCCESS", "Finished successfully.",
                               json_pack("{s:O*}", "kpi", json_at(*result, "kpi")), error);
}
