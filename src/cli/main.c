/* The pare program: runs one step, and shows its result. */
#include "base/cancel.h"
#include "base/log.h"
#include "cli/arguments.h"
#include "cli/console.h"
#include "cli/help.h"
#include "cli/tao_front.h"
#include "cli/workers.h"
#include "ranks/ranks.h"
#include "steps/table.h"
#include "workflow/shared_call.h"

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

/* What the command line asks for. */
typedef struct command {
    char **all_arguments;
    char *const *arguments; /* Those after the command's name. */
    const step_def *step;   /* NULL while the words name none. */
    bool is_tao;
    bool wants_json;
    bool wants_help;
} command;

static pare_status run_step(const command *request, json_t **result, pare_error *error) {
    step_call call;
    pare_status status;
    TRY_OR_DONE(step_call_init(&call, request->step, error));
    call.table = step_table;
    TRY_OR_DONE((request->is_tao ? tao_arguments_parse : arguments_parse)(request->arguments, &call,
                                                                          error));
    TRY_OR_DONE((request->is_tao ? tao_call_run : step_call_run)(&call, result, error));

done:
    step_call_release(&call);
    console_clear();
    return status;
}

/* With --json, standard output is one object whatever happens; a failure adds "error" to it. */
static bool write_json(json_t *result, pare_status status, const pare_error *error) {
    json_t *object = result == NULL ? json_object() : json_incref(result);
    if (status != PARE_OK) {
        json_object_set_new(object, "error", json_text(error->message));
    }
    const bool is_written = console_write_json(object);
    json_decref(object);
    return is_written;
}

static bool asks_for_help(char *const *arguments) {
    return arguments_include(arguments, "--help") || arguments_include(arguments, "-h");
}

/* 'pare help train' is 'pare train --help', and --json may come before the command. */
static pare_status find_command(command *request, pare_error *error) {
    char *const *arguments = request->all_arguments + 1;
    request->wants_json = arguments_include(arguments, "--json");
    request->wants_help =
        asks_for_help(arguments) || (*arguments != NULL && strcmp(*arguments, "help") == 0);
    request->is_tao = tao_word_of_program(request->all_arguments[0]) != NULL;
    request->arguments = request->all_arguments;
    if (!request->is_tao) {
        while (*arguments != NULL &&
               (strcmp(*arguments, "help") == 0 || strcmp(*arguments, "--json") == 0 ||
                asks_for_help((char *const[]){*arguments, NULL}))) {
            arguments++;
        }
        request->is_tao = *arguments != NULL && strcmp(*arguments, "tao") == 0;
        request->arguments = arguments + (*arguments != NULL);
    }
    if (request->is_tao) {
        return tao_find_command(&request->arguments, &request->step, error);
    }
    return *arguments == NULL ? PARE_OK
                              : step_find(step_table, *arguments, "command", &request->step, error);
}

/* On all ranks but the first, this returns once the job is over. */
static pare_status start_ranks(const command *request, pare_error *error) {
    int worker_count = 1;
    TRY(request->is_tao ? tao_choose_gpus(request->step, request->arguments, &worker_count, error)
                        : PARE_OK);
    if (request->step->ranks == RANKS_UNUSED) {
        return PARE_OK;
    }
    TRY(workers_launch(request->all_arguments, worker_count, error));
    TRY(ranks_join(error));
    if (!rank_is_lead()) {
        log_set_sink(NULL);
        shared_calls_follow((const step_def *const *const[]){step_table, tao_table, NULL});
    }
    return PARE_OK;
}

static pare_status show_help(const command *request, pare_error *error) {
    FILE *out = request->wants_help || request->wants_json ? stdout : stderr;
    if (request->step != NULL) {
        help_write_step(request->step, out);
    } else if (request->is_tao) {
        tao_write_overview(out);
    } else {
        help_write_overview(out);
    }
    return out == stdout ? PARE_OK : error_set(error, PARE_INVALID_ARGUMENT, "give a command");
}

static pare_status run_command(char **all_arguments, pare_error *error) {
    command request = {.all_arguments = all_arguments};
    pare_status status = find_command(&request, error);
    if (status == PARE_OK && (request.step == NULL || request.wants_help)) {
        return show_help(&request, error);
    }
    if (status == PARE_OK) {
        status = start_ranks(&request, error);
    }
    if (!rank_is_lead()) {
        return PARE_OK;
    }
    json_t *result = NULL;
    if (status == PARE_OK) {
        status = run_step(&request, &result, error);
    }
    const bool is_written = request.wants_json
                                ? write_json(result, status, error)
                                : result == NULL || console_write_result(request.step, result);
    if (!is_written && status == PARE_OK) {
        status = error_out_of_memory(error);
    }
    if (request.is_tao && !request.wants_json) {
        printf("Execution status: %s\n", status == PARE_OK ? "PASS" : "FAIL");
    }
    json_decref(result);
    return status;
}

int main(int argument_count, char **arguments) {
    if (argument_count < 1) {
        return EXIT_WRONG_USAGE;
    }
    console_install();
    install_signal_handlers();

    pare_error error = {""};
    pare_status status = PARE_OK;
    if (arguments_include(arguments + 1, "--version")) {
        printf("pare %s\n", pare_version());
    } else {
        status = run_command(arguments, &error);
    }
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == PARE_OK) {
        status = error_set(&error, PARE_IO_ERROR, "cannot write the result: %s", strerror(errno));
    }
    if (status != PARE_OK) {
        console_write_message("pare: ", error.message);
    }
    ranks_leave();
    return status == PARE_OK                 ? EXIT_DONE
           : status == PARE_INVALID_ARGUMENT ? EXIT_WRONG_USAGE
                                             : EXIT_FAILED;
}
