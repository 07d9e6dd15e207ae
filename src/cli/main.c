/* The pare program: runs one step, and shows its result. */
#include "base/cancel.h"
#include "cli/arguments.h"
#include "cli/console.h"
#include "cli/help.h"
#include "steps/table.h"

#include <errno.h>
#include <signal.h>
#include <string.h>

enum exit_status {
    EXIT_DONE = 0,
    EXIT_FAILED = 1,
    EXIT_WRONG_USAGE = 2,
};

/* The first signal lets the step stop at a safe point; the second ends the process. */
static void handle_stop(int number) {
    if (cancel_is_requested()) {
        signal(number, SIG_DFL);
        raise(number);
    }
    cancel_request();
}

static void install_signal_handlers(void) {
    struct sigaction action = {.sa_handler = handle_stop, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    /* A write past `ulimit -f` then fails as one to a full disk does, and is cleaned up. */
    signal(SIGXFSZ, SIG_IGN);
}

static pare_status run_step(const step_def *step, char *const *arguments, json_t **result,
                            pare_error *error) {
    step_call call;
    pare_status status = step_call_init(&call, step, error);
    if (status == PARE_OK) {
        status = arguments_parse(arguments, &call, error);
    }
    if (status == PARE_OK) {
        status = step_call_run(&call, result, error);
    }
    step_call_release(&call);
    console_clear();
    return status;
}

/* With --json, standard output is one object whatever happens; a failure adds "error" to it. */
static void write_json(json_t *result, pare_status status, const pare_error *error) {
    json_t *object = result == NULL ? json_object() : json_incref(result);
    if (status != PARE_OK) {
        json_object_set_new(object, "error", json_text(error->message));
    }
    json_dumpf(object, stdout, JSON_STYLE);
    putchar('\n');
    json_decref(object);
}

static bool asks_for_help(char *const *arguments) {
    return arguments_include(arguments, "--help") || arguments_include(arguments, "-h");
}

static pare_status run_command(char *const *arguments, pare_error *error) {
    /* 'pare help train' is 'pare train --help', and --json may come before the command. */
    bool wants_json = arguments_include(arguments, "--json");
    bool wants_help = asks_for_help(arguments) || strcmp(arguments[0], "help") == 0;
    while (*arguments != NULL &&
           (strcmp(*arguments, "help") == 0 || strcmp(*arguments, "--json") == 0 ||
            asks_for_help((char *const[]){*arguments, NULL}))) {
        arguments++;
    }
    if (*arguments == NULL) {
        help_write_overview(step_table, stdout);
        return PARE_OK;
    }

    const step_def *step = NULL;
    json_t *result = NULL;
    pare_status status = step_find(step_table, arguments[0], "command", &step, error);
    if (status == PARE_OK && wants_help) {
        help_write_step(step, stdout);
        return PARE_OK;
    }
    if (status == PARE_OK) {
        status = run_step(step, arguments + 1, &result, error);
    }
    if (wants_json) {
        write_json(result, status, error);
    } else if (result != NULL) {
        step->render(result, stdout);
    }
    json_decref(result);
    return status;
}

int main(int argument_count, char **arguments) {
    if (argument_count < 2) {
        help_write_overview(step_table, stderr);
        return EXIT_WRONG_USAGE;
    }
    console_install();
    install_signal_handlers();

    pare_error error = {""};
    pare_status status = PARE_OK;
    if (arguments_include(arguments + 1, "--version")) {
        printf("pare %s\n", pare_version());
    } else {
        status = run_command(arguments + 1, &error);
    }
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == PARE_OK) {
        status = error_set(&error, PARE_IO_ERROR, "cannot write the result: %s", strerror(errno));
    }
    if (status == PARE_OK) {
        return EXIT_DONE;
    }
    fprintf(stderr, "pare: %s\n", error.message);
    return status == PARE_INVALID_ARGUMENT ? EXIT_WRONG_USAGE : EXIT_FAILED;
}
