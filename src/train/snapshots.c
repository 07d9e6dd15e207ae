/* Saves, lists and removes snapshots. */
#include "train/snapshots.h"

#include "base/file.h"
#include "models/model_file.h"
#include "train/trainer.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

size_t snapshots_list(const char *folder, arena *memory, const long long **steps) {
    struct dirent **entries = NULL;
    const int entry_count = scandir(folder, &entries, NULL, versionsort);
    long long *found = arena_allocate(memory, (size_t)MAX(entry_count, 1), sizeof *found);
    size_t count = 0;
    for (int i = 0; i < entry_count; i++) {
        const char *name = entries[i]->d_name;
        const long long step = strtoll(name + strcspn(name, "0123456789"), NULL, 10);
        char expected[48];
        snprintf(expected, sizeof expected, SNAPSHOT_NAME, step);
        if (found != NULL && strcmp(name, expected) == 0) {
            found[count++] = step;
        }
        free(entries[i]);
    }
    free(entries);
    *steps = found;
    return count;
}

static pare_status keep_latest(const char *folder, size_t kept_count, pare_error *error) {
    arena memory = {0};
    const long long *steps;
    const size_t count = snapshots_list(folder, &memory, &steps);
    pare_status status = memory.failed ? error_out_of_memory(error) : PARE_OK;
    for (size_t i = 0; i + kept_count < count && status == PARE_OK; i++) {
        char path[PATH_MAX];
        status = path_format(path, error, "%s/" SNAPSHOT_NAME, folder, steps[i]);
        if (status == PARE_OK) {
            status = path_remove(path, error);
        }
    }
    arena_release(&memory);
    return status;
}

pare_status snapshots_clear(const char *folder, pare_error *error) {
    return keep_latest(folder, 0, error);
}

static pare_status take_snapshot(void *user, train_event *event, pare_error *error) {
    const snapshots *self = user;
    if (event->step % self->step_gap != 0) {
        return PARE_OK;
    }
    char path[PATH_MAX];
    TRY(path_format(path, error, "%s/" SNAPSHOT_NAME, self->folder, (long long)event->step));
    TRY(trainer_download(event->trainer, error));
    TRY(model_save_as(event->trainer->subject, (model_form){.is_encrypted = self->is_encrypted},
                      path, error));
    return keep_latest(self->folder, (size_t)self->kept_count, error);
}

train_hooks snapshots_hooks(snapshots *self) {
    return (train_hooks){.user = self, .at[HOOK_AFTER_STEP] = take_snapshot};
}
