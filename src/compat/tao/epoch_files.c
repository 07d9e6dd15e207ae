/* Writes the results folder from the trainer's hooks. */
#include "compat/tao/epoch_files.h"

#include "base/clock.h"
#include "base/file.h"
#include "compat/tao/rates.h"
#include "data/folder_files.h"
#include "formats/text.h"
#include "jobs/files/written_list.h"
#include "models/model_file.h"
#include "ranks/ranks.h"
#include "train/checkpoint.h"

#include <stdlib.h>
#include <string.h>

#define TABLE_PATH "%s/training.csv"
#define TABLE_HEADING "epoch,acc,loss,lr,val_acc,val_loss"

pare_status epoch_files_path(const epoch_files *self, int epoch, char path[PATH_MAX],
                             pare_error *error) {
    const char *name = json_text_at(self->spec, "model_config.arch");
    return path_format(path, error, "%s/weights/%s_%03d.tlt", self->folder, basename(name), epoch);
}

static pare_status check_epoch_file(const epoch_files *self, const char *name, pare_error *error) {
    const long epoch = strtol(strrchr(name, '_') + 1, NULL, 10);
    char found[PATH_MAX];
    char written[PATH_MAX];
    TRY(path_format(found, error, "%s/%s", self->folder, name));
    TRY(epoch_files_path(self, (int)MIN(epoch, self->epoch_count), written, error));
    if (epoch < self->first_epoch || strcmp(found, written) != 0) {
        return PARE_OK;
    }
    if (path_is_same_file(found, json_text_at(self->spec, "train_config.pretrained_model_path"))) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "training would replace its pretrained_model_path, '%s'; give another -r",
                         found);
    }
    if (!self->may_replace) {
        return error_set(error, PARE_FAILED,
                         "training would replace '%s' of an earlier run; give another -r, "
                         "--init_epoch to go on after that run's last epoch, or --recreate",
                         found);
    }
    return PARE_OK;
}

pare_status epoch_files_check(const epoch_files *self, pare_error *error) {
    char path[PATH_MAX];
    TRY(epoch_files_path(self, self->first_epoch, path, error));
    TRY(encryption_require_key(path, error));
    TRY(path_format(path, error, TABLE_PATH, self->folder));
    TRY(file_check_replaceable(path, TABLE_HEADING, "-r", error));
    arena memory = {0};
    text_list names = {0};
    pare_status status =
        folder_find_files(self->folder, NAMES("weights/*_[0-9]*.tlt"), &memory, &names, error);
    for (size_t i = 0; i < names.count && status == PARE_OK; i++) {
        status = check_epoch_file(self, names.items[i], error);
    }
    arena_release(&memory);
    return status;
}

static pare_status write_classmap(const epoch_files *self, const model *subject,
                                  pare_error *error) {
    char path[PATH_MAX];
    TRY(path_format(path, error, "%s/classmap.json", self->folder));
    if (self->given_classmap != NULL && path_is_same_file(path, self->given_classmap)) {
        return PARE_OK;
    }
    json_t *map = json_object();
    for (size_t i = 0; i < subject->class_count; i++) {
        json_merge(&map, json_pack("{s:I}", subject->class_names[i], (json_int_t)i));
    }
    char *text = map == NULL ? NULL : json_write(map, JSON_ENSURE_ASCII);
    json_t *found = NULL;
    pare_status status =
        text == NULL ? error_out_of_memory(error) : json_read_record(path, &found, error);
    if (status == PARE_OK && path_exists(path) && !json_equal(found, map) && !self->may_replace) {
        status =
            error_set(error, PARE_FAILED,
                      "'%s' exists, and has other classes; give another -r, or --recreate", path);
    }
    if (status == PARE_OK) {
        status = file_write(path, text, strlen(text), error);
    }
    json_decref(found);
    json_decref(map);
    free(text);
    return status;
}

static void add_row(epoch_files *self, const char *row) {
    bytes_write(&self->table, row, strlen(row));
    bytes_write(&self->table, "\r\n", 2);
}

/* A run that goes on keeps the rows of the epochs before it. */
static pare_status start_files(void *user, train_event *event, pare_error *error) {
    epoch_files *self = user;
    self->start_seconds = clock_seconds();
    self->scores = malloc(tensor_bytes(&event->trainer->targets[0]));
    TRY(self->scores == NULL ? error_out_of_memory(error) : PARE_OK);
    add_row(self, TABLE_HEADING);
    char path[PATH_MAX];
    char *text = NULL;
    TRY(path_format(path, error, TABLE_PATH, self->folder));
    TRY(self->first_epoch > 1 && path_exists(path) ? text_read(path, &text, error) : PARE_OK);
    line_reader lines = {.rest = text};
    for (const char *row; text != NULL && (row = line_reader_next(&lines)) != NULL;) {
        const long epoch = strtol(row, NULL, 10);
        if (epoch >= 1 && epoch < self->first_epoch) {
            add_row(self, row);
        }
    }
    free(text);
    return rank_is_lead() ? write_classmap(self, event->trainer->subject, error) : PARE_OK;
}

static int64_t place_of_largest(const float *values, int64_t count) {
    int64_t best = 0;
    for (int64_t i = 1; i < count; i++) {
        best = values[i] > values[best] ? i : best;
    }
    return best;
}

static pare_status count_right_answers(void *user, train_event *event, pare_error *error) {
    epoch_files *self = user;
    const trainer *student = event->trainer;
    const tensor *targets = &student->targets[0];
    const int64_t count = targets->shape.dims[1];
    TRY(program_read(student->step_program, student->step.scores, self->scores, error));
    for (int64_t row = 0; row < targets->shape.dims[0]; row++) {
        self->tally[0] += place_of_largest(self->scores + row * count, count) ==
                          place_of_largest((const float *)targets->data + row * count, count);
        self->tally[1]++;
    }
    return PARE_OK;
}

static pare_status write_weights(const epoch_files *self, int epoch, const trainer *student,
                                 pare_error *error) {
    char path[PATH_MAX];
    TRY(epoch_files_path(self, epoch, path, error));
    byte_writer state = {0};
    optimizer_pack(student, &state);
    const pare_status status =
        state.failed
            ? error_out_of_memory(error)
            : model_save_as(student->subject, (model_form){.attachment = {state.data, state.size}},
                            path, error);
    free(state.data);
    return status;
}

/* As Python prints a span of time. */
static json_t *span_text(double seconds) {
    const long long whole = (long long)seconds;
    return json_sprintf("%lld:%02lld:%02lld.%06d", whole / 3600, whole / 60 % 60, whole % 60,
                        (int)((seconds - (double)whole) * 1e6));
}

static json_t *figure_text(double figure) {
    return json_sprintf("%.8g", figure);
}

static pare_status write_figures(epoch_files *self, int epoch, const train_event *event,
                                 pare_error *error) {
    const double penalty = penalty_of(self->spec, event->trainer->subject->graph);
    const double accuracy = (double)self->tally[0] / (double)self->tally[1];
    const double loss = event->loss + penalty;
    const double validation_accuracy = json_number_at(event->validation, "top1");
    const double validation_loss = json_number_at(event->validation, "cross_entropy") + penalty;
    json_decref(self->figures);
    self->figures = json_pack("{s:o, s:f}", "validation_loss", json_finite(validation_loss),
                              "validation_accuracy", validation_accuracy);
    if (!rank_is_lead()) {
        return PARE_OK;
    }
    char text[PATH_MAX];
    snprintf(text, sizeof text, "%d,%.8g,%.8g,%.8g,%.8g,%.8g", epoch, accuracy, loss,
             event->rates.learning_rate, validation_accuracy, validation_loss);
    add_row(self, text);
    TRY(self->table.failed ? error_out_of_memory(error)
                           : path_format(text, error, TABLE_PATH, self->folder));
    TRY(file_write(text, self->table.data, self->table.size, error));

    const double seconds =
        (clock_seconds() - self->start_seconds) / (epoch - self->first_epoch + 1);
    json_t *curves =
        json_pack("{s:o, s:o, s:o, s:o, s:o}", "loss", figure_text(loss), "training_accuracy",
                  figure_text(accuracy), "validation_loss", figure_text(validation_loss),
                  "validation_accuracy", figure_text(validation_accuracy), "learning_rate",
                  figure_text(event->rates.learning_rate));
    return status_append(self->folder, "RUNNING", "Training loop in progress",
                         json_pack("{s:i, s:i, s:o, s:o, s:o, s:{s:o, s:o}}", "epoch", epoch,
                                   "max_epoch", self->epoch_count, "time_per_epoch",
                                   span_text(seconds), "eta",
                                   span_text(seconds * (self->epoch_count - epoch)), "graphical",
                                   curves, "kpi", "training_accuracy", figure_text(accuracy),
                                   "validation_accuracy", figure_text(validation_accuracy)),
                         error);
}

static pare_status note_epoch(void *user, train_event *event, pare_error *error) {
    epoch_files *self = user;
    TRY(trainer_download(event->trainer, error));
    TRY(ranks_reduce(self->tally, ARRAY_COUNT(self->tally), SUM_INTEGERS, error));
    TRY(write_figures(self, (int)lround(event->epoch), event, error));
    self->tally[0] = self->tally[1] = 0;
    return PARE_OK;
}

/* By now the weights have been checked for NaN. An interrupted epoch leaves no file. */
static pare_status save_epoch(void *user, train_event *event, pare_error *error) {
    const epoch_files *self = user;
    return rank_is_lead() && self->tally[1] == 0
               ? write_weights(self, (int)lround(event->epoch), event->trainer, error)
               : PARE_OK;
}

train_hooks epoch_files_hooks(epoch_files *self) {
    return (train_hooks){.user = self,
                         .at = {[HOOK_LOAD] = start_files,
                                [HOOK_AFTER_STEP] = count_right_answers,
                                [HOOK_AFTER_EPOCH] = note_epoch,
                                [HOOK_SAVE] = save_epoch}};
}

void epoch_files_release(epoch_files *self) {
    free(self->table.data);
    free(self->scores);
    json_decref(self->figures);
}
