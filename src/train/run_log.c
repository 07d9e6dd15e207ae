/* Writes the logs from the trainer's hooks. */
#include "train/run_log.h"

#include "formats/csv.h"
#include "formats/tensorboard.h"
#include "train/trainer.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

static pare_status write_error(const log_file *file, pare_error *error) {
    return error_set(error, PARE_IO_ERROR, "cannot write '%s': %s", file->path, strerror(errno));
}

/* A file that is shorter than the checkpoint says is not the one it knew, and starts again. */
static pare_status open_at(const run_log *log, log_file *file, const char *name, off_t length,
                           pare_error *error) {
    TRY(path_format(file->path, error, "%s/%s", log->folder, name));
    file->stream = fopen(file->path, "abe");
    if (file->stream == NULL ||
        (!log->only_appends &&
         ftruncate(fileno(file->stream), ftello(file->stream) < length ? 0 : length) != 0) ||
        fseeko(file->stream, 0, SEEK_END) != 0) {
        return write_error(file, error);
    }
    return PARE_OK;
}

static pare_status open_logs(void *user, train_event *event, pare_error *error) {
    run_log *log = user;
    TRY(folder_create(log->folder, error));
    TRY(open_at(log, &log->table, RUN_LOG_TABLE_NAME,
                json_integer_at(event->state, "logs.table_bytes"), error));
    TRY(open_at(log, &log->events, RUN_LOG_EVENTS_NAME,
                json_integer_at(event->state, "logs.events_bytes"), error));
    if (ftello(log->events.stream) == 0) {
        tensorboard_write_header(log->events.stream);
    }
    if (ftello(log->table.stream) == 0) {
        static const char *const columns[] = {"epoch", "step", "lr", "loss"};
        csv_writer table = {.stream = log->table.stream};
        for (size_t i = 0; i < ARRAY_COUNT(columns); i++) {
            csv_write_text(&table, columns[i]);
        }
        for (const char *const *key = event->trainer->task->metric->summary_keys; *key != NULL;
             key++) {
            csv_write_text(&table, *key);
        }
        csv_end_row(&table);
    }
    return PARE_OK;
}

static pare_status log_step(void *user, train_event *event, pare_error *error) {
    (void)error;
    FILE *events = ((run_log *)user)->events.stream;
    tensorboard_write_scalar(events, "train/loss", event->step, (float)event->loss);
    tensorboard_write_scalar(events, "train/lr", event->step, event->rates.learning_rate);
    return PARE_OK;
}

static pare_status log_epoch(void *user, train_event *event, pare_error *error) {
    (void)error;
    const run_log *log = user;
    csv_writer table = {.stream = log->table.stream};
    csv_write_number(&table, event->epoch);
    csv_write_integer(&table, event->step);
    csv_write_number(&table, event->rates.learning_rate);
    csv_write_number(&table, event->loss);
    for (const char *const *key = event->trainer->task->metric->summary_keys; *key != NULL; key++) {
        const json_t *figure = json_object_get(event->validation, *key);
        csv_write_number(&table, json_is_number(figure) ? json_number_value(figure) : NAN);
        if (json_is_number(figure)) {
            char tag[TENSORBOARD_TAG_LIMIT];
            snprintf(tag, sizeof tag, "val/%s", *key);
            tensorboard_write_scalar(log->events.stream, tag, event->step,
                                     (float)json_number_value(figure));
        }
    }
    csv_end_row(&table);
    return PARE_OK;
}

static pare_status sync_file(const log_file *file, pare_error *error) {
    bool is_written =
        fflush(file->stream) == 0 && !ferror(file->stream) && fsync(fileno(file->stream)) == 0;
    return is_written ? PARE_OK : write_error(file, error);
}

static pare_status record_lengths(void *user, train_event *event, pare_error *error) {
    const run_log *log = user;
    TRY(sync_file(&log->table, error));
    TRY(sync_file(&log->events, error));
    json_t *lengths = json_pack("{s:I, s:I}", "table_bytes", (json_int_t)ftello(log->table.stream),
                                "events_bytes", (json_int_t)ftello(log->events.stream));
    return json_object_set_new(event->state, "logs", lengths) == 0 ? PARE_OK
                                                                   : error_out_of_memory(error);
}

train_hooks run_log_hooks(run_log *log) {
    return (train_hooks){.user = log,
                         .at = {[HOOK_LOAD] = open_logs,
                                [HOOK_AFTER_STEP] = log_step,
                                [HOOK_AFTER_EPOCH] = log_epoch,
                                [HOOK_SAVE] = record_lengths}};
}

void run_log_release(run_log *log) {
    log_file *files[] = {&log->table, &log->events};
    for (size_t i = 0; i < ARRAY_COUNT(files); i++) {
        if (files[i]->stream != NULL) {
            fclose(files[i]->stream);
            files[i]->stream = NULL;
        }
    }
}
