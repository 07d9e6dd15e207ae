/* Runs an action on a data set, and puts a new folder in place only when it is whole. */
#include "jobs/dataset/dataset.h"

#include "base/file.h"
#include "data/folder_files.h"
#include "data/tao_records.h"
#include "jobs/files/input_guard.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

/* TAO's TFRecords, in which fold 0 is for validation and fold 1 for training. */
static pare_status write_records(const dataset_request *request, const char *scratch, arena *memory,
                                 json_t **result, pare_error *error) {
    (void)memory;
    static const dataset_split splits[] = {SPLIT_VAL, SPLIT_TRAIN};
    char prefix[PATH_MAX];
    TRY(path_format(prefix, error, "%s/" MADE_FOLDER "/data", scratch));
    record_writer self = {request->source, prefix, ARRAY_COUNT(splits),
                          .shard_count = request->shard_count};
    json_int_t image_counts[ARRAY_COUNT(splits)];
    for (size_t i = 0; i < ARRAY_COUNT(splits); i++) {
        dataset *data;
        TRY(dataset_open(self.root, &(dataset_options){.split = splits[i], .truth = TRUTH_BOXES},
                         &data, error));
        const pare_status status =
            records_write_fold(&self, data, &(record_fold){i, NULL, dataset_count(data)}, error);
        dataset_free(data);
        TRY(status);
        image_counts[i] = (json_int_t)self.image_count;
    }
    *result = json_pack("{s:{s:I, s:I}, s:I}", "images", "train", image_counts[1], "val",
                        image_counts[0], "skipped", (json_int_t)self.skipped_count);
    return PARE_OK;
}

static pare_status move_into_place(const char *scratch, const char *output, pare_error *error) {
    char made[PATH_MAX];
    TRY(path_format(made, error, "%s/" MADE_FOLDER, scratch));
    const int descriptor = open(made, O_RDONLY | O_CLOEXEC);
    const bool is_synced = descriptor >= 0 && syncfs(descriptor) == 0;
    if (descriptor >= 0) {
        close(descriptor);
    }
    return is_synced ? path_rename(made, output, error)
                     : error_set(error, PARE_IO_ERROR, "cannot write '%s' to the disk", made);
}

static pare_status make_folder(const dataset_request *request, dataset_maker *fill, arena *memory,
                               json_t **result, pare_error *error) {
    static const char *const verbs[] = {"pull", "check", "split", "convert"};
    char output[PATH_MAX];
    char scratch[PATH_MAX];
    TRY(path_format(output, error, "%s", request->output_path));
    while (strlen(output) > 1 && path_has_extension(output, "/")) {
        output[strlen(output) - 1] = '\0';
    }
    text_list files = {0};
    TRY(folder_find_files(output, NULL, memory, &files, error));
    if (path_exists(output) && (!path_is_folder(output) || files.count > 0)) {
        return error_set(error, PARE_FAILED,
                         "'%s' exists already; remove it, or give another --output", output);
    }
    /* The name is always the same, so that what a killed run left there goes with the next. */
    const char *name = basename(output);
    TRY(path_format(scratch, error, "%.*s.pare-%s.partial", (int)(name - output), output, name));
    TRY(refuse_inputs_within(request->inputs, scratch, error));
    TRY(path_remove(scratch, error));
    json_t *made = NULL;
    pare_status status = fill(request, scratch, memory, &made, error);
    if (status == PARE_OK) {
        status = move_into_place(scratch, output, error);
    }
    path_remove(scratch, NULL);
    if (status != PARE_OK) {
        json_decref(made);
        return error_prepend(error, status, "cannot %s the data set", verbs[request->action]);
    }
    *result = json_pack("{s:o}", "output", json_text(output));
    json_merge(result, made);
    return PARE_OK;
}

pare_status job_dataset(const dataset_request *request, json_t **result, pare_error *error) {
    arena memory = {0};
    pare_status status;
    if (request->action != DATASET_CHECK) {
        dataset_maker *converter = request->shard_count > 0 ? write_records : dataset_rewrite;
        status = make_folder(request, request->action == DATASET_PULL ? dataset_pull : converter,
                             &memory, result, error);
    } else if ((status = dataset_audit(request, &memory, result, error)) == PARE_OK &&
               request->output_path != NULL) {
        status = json_save(*result, request->output_path, error);
    }
    arena_release(&memory);
    return status;
}
