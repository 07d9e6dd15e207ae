/* Each program gets a process group, so that its own children can be stopped with it. */
#include "base/process.h"

#include "base/cancel.h"
#include "base/clock.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define POLL_MICROSECONDS 5000

typedef struct process {
    pid_t id; /* 0 for a free place. */
    const char *program;
} process;

static void log_command(int log, const char *const *command) {
    dprintf(log, "%s", command[0]);
    for (size_t i = 1; command[i] != NULL; i++) {
        dprintf(log, " %s", command[i]);
    }
    dprintf(log, "\n");
}

static pare_status start(const char *const *command, const process_setting *setting, process *out,
                         pare_error *error) {
    if (!setting->logs_only_output) {
        log_command(setting->log, command);
    }
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addchdir_np(&actions, setting->folder);
    posix_spawn_file_actions_adddup2(&actions, setting->log, STDOUT_FILENO);
    if (!setting->logs_only_output) {
        posix_spawn_file_actions_adddup2(&actions, setting->log, STDERR_FILENO);
    }
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    pid_t id;
    const int failure = posix_spawnp(&id, command[0], &actions, &attributes, (char *const *)command,
                                     setting->environment != NULL ? setting->environment : environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    if (failure != 0) {
        return error_set(error, PARE_IO_ERROR, "cannot run '%s': %s", command[0],
                         strerror(failure));
    }
    *out = (process){id, command[0]};
    return PARE_OK;
}

/* Frees the place of a program that has ended. */
static pare_status collect(process *running, double deadline, pare_error *error) {
    int outcome = 0;
    if (waitpid(running->id, &outcome, WNOHANG) == 0) {
        return clock_seconds() < deadline
                   ? cancel_check(error)
                   : error_set(error, PARE_FAILED, "'%s' ran past the timeout", running->program);
    }
    running->id = 0;
    if (WIFSIGNALED(outcome)) {
        return error_set(error, PARE_FAILED, "'%s' was stopped: %s", running->program,
                         strsignal(WTERMSIG(outcome)));
    }
    return outcome == 0 ? PARE_OK
                        : error_set(error, PARE_FAILED, "'%s' failed with status %d",
                                    running->program, WEXITSTATUS(outcome));
}

static pare_status run_in_places(const char *const *const *commands, size_t count,
                                 const process_setting *setting, process *places,
                                 pare_error *error) {
    size_t started = 0;
    for (bool is_busy = true; is_busy; usleep(POLL_MICROSECONDS)) {
        is_busy = false;
        for (size_t i = 0; i < CLAMP(setting->parallel_count, 1, PROCESS_COUNT_LIMIT); i++) {
            if (places[i].id != 0) {
                TRY(collect(&places[i], setting->deadline, error));
            }
            if (places[i].id == 0 && started < count) {
                TRY(start(commands[started++], setting, &places[i], error));
            }
            is_busy |= places[i].id != 0;
        }
    }
    return PARE_OK;
}

pare_status process_run_all(const char *const *const *commands, size_t count,
                            const process_setting *setting, pare_error *error) {
    process places[PROCESS_COUNT_LIMIT] = {0};
    const pare_status status = run_in_places(commands, count, setting, places, error);
    for (size_t i = 0; i < PROCESS_COUNT_LIMIT; i++) {
        if (places[i].id != 0) {
            kill(-places[i].id, SIGKILL);
            waitpid(places[i].id, NULL, 0);
        }
    }
    return status;
}
