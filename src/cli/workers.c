/* Starts the same command again under mpirun. */
#include "cli/workers.h"

#include "cli/tao_front.h"
#include "ranks/ranks.h"
#include "workflow/option.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORD "--workers"

static const step_option workers_option = {
    .name = "workers", .type = OPTION_INTEGER, .min = 1, .max = 1024};

/* For Open MPI 4 and 5, which otherwise refuse root and more ranks than cores. Other launchers
 * ignore them. */
static const char *const settings[][2] = {
    {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
    {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
    {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
    {"OMPI_MCA_orte_execute_quiet", "1"},
    {"PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"},
};

/* Returns the last value, or NULL. */
static const char *remove_option(char **arguments) {
    const char *value = NULL;
    char **kept = arguments;
    for (bool are_options_over = false; *arguments != NULL; arguments++) {
        are_options_over |= strcmp(*arguments, "--") == 0;
        if (!are_options_over && strcmp(*arguments, WORD) == 0) {
            value = arguments[1] == NULL ? "" : *++arguments;
        } else if (!are_options_over && strncmp(*arguments, WORD "=", strlen(WORD "=")) == 0) {
            value = *arguments + strlen(WORD "=");
        } else {
            *kept++ = *arguments;
        }
    }
    *kept = NULL;
    return value;
}

static pare_status become_launcher(char **arguments, const char *count, arena *memory,
                                   pare_error *error) {
    if (ranks_are_launched()) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "under mpirun, its -n gives the workers; leave out " WORD);
    }
    TRY(ranks_check_build(error));
    char program[PATH_MAX] = "";
    size_t length = 0;
    while (arguments[length] != NULL) {
        length++;
    }
    const char *word = tao_word_of_program(arguments[0]);
    const char *start[] = {"mpirun", "-n", count, "--bind-to", "none", program, "tao", word};
    const size_t start_count = ARRAY_COUNT(start) - (word == NULL ? 2 : 0);
    const char **command = arena_allocate(memory, start_count + length, sizeof *command);
    if (command == NULL || readlink("/proc/self/exe", program, sizeof program - 1) < 0) {
        return error_set(error, PARE_FAILED, "cannot find this program: %s", strerror(errno));
    }
    memcpy(command, start, start_count * sizeof *command);
    memcpy(command + start_count, arguments + 1, length * sizeof *command);
    for (size_t i = 0; i < ARRAY_COUNT(settings); i++) {
        setenv(settings[i][0], settings[i][1], false);
    }
    execvp(command[0], (char *const *)command);
    return error_set(error, PARE_FAILED, "cannot run mpirun for " WORD ": %s; install openmpi-bin",
                     strerror(errno));
}

pare_status workers_launch(char **all_arguments, int usual_count, pare_error *error) {
    char usual[16];
    snprintf(usual, sizeof usual, "%d", usual_count);
    const char *count = remove_option(all_arguments);
    arena memory = {0};
    pare_status status =
        option_parse(&workers_option, count == NULL ? usual : count, &memory, &count, error);
    if (status == PARE_OK && strcmp(count, "1") != 0) {
        status = become_launcher(all_arguments, count, &memory, error);
    }
    arena_release(&memory);
    return status;
}
