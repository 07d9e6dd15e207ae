/* pare dataset: downloads, checks, splits and converts data sets. */
#include "base/file.h"
#include "data/folder_files.h"
#include "formats/text_table.h"
#include "jobs/files/input_guard.h"
#include "runtime/model.h"
#include "steps/dataset/actions.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum {
    PULL,
    CHECK,
    SPLIT,
    CONVERT
};

static const step_option options[] = {
    {.name = "action",
     .type = OPTION_CHOICE,
     .choices = NAMES("pull", "check", "split", "convert"),
     .is_positional = true,
     .is_required = true,
     .help = "what to do"},
    {.name = "source",
     .type = OPTION_INPUT_OR_NAME,
     .is_positional = true,
     .is_required = true,
     .help = "a data set's folder or data.yaml; to pull, imagenette, imagenette-320, "
             "imagenette-160, or the URL "
             "of a tar or zip archive"},
    {.name = "output",
     .letter = 'o',
     .type = OPTION_OUTPUT,
     .file_name = "data",
     .help = "the folder to make; or a JSON file for what check finds"},
    {.name = "mirror",
     .type = OPTION_TEXT,
     .fallback = "https://s3.amazonaws.com/fast-ai-imageclas",
     .help = "pull: where Imagenette's archives lie"},
    {.name = "sha256", .type = OPTION_TEXT, .help = "pull: the hash that the archive must have"},
    {.name = "task",
     .type = OPTION_CHOICE,
     .choices = NAMES(TASK_CLASSIFY, TASK_DETECT, TASK_SEGMENT),
     .help = "check, split: which labels to read, where the folder has several kinds"},
    {.name = "strict", .type = OPTION_FLAG, .help = "check: fail if anything is wrong"},
    {.name = "val",
     .type = OPTION_NUMBER,
     .max = 1,
     .fallback = "0.2",
     .help = "split: the share for validation"},
    {.name = "test",
     .type = OPTION_NUMBER,
     .max = 1,
     .fallback = "0",
     .help = "split: the share for testing"},
    {.name = "seed",
     .type = OPTION_INTEGER,
     .fallback = "0",
     .help = "split: decides which images go where"},
    {.name = "format",
     .type = OPTION_CHOICE,
     .choices = NAMES("coco", "tfrecord"),
     .fallback = "coco",
     .help = "convert: COCO JSON with the images, or TAO's TFRecords"},
    {.name = "shards",
     .type = OPTION_INTEGER,
     .min = 1,
     .max = 10000,
     .fallback = "10",
     .help = "convert: the TFRecord files of each fold"},
    {0},
};

static bool writes_records(const step_call *call) {
    return strcmp(step_text(call, "format"), "tfrecord") == 0;
}

static pare_status dataset_check(const step_call *call, pare_error *error) {
    const int action = step_choice(call, "action");
    TRY(action == PULL
            ? dataset_pull_check(call, error)
            : step_refuse_unused(call, NAMES("mirror", "sha256"), "dataset pull", error));
    TRY(action == CHECK ? PARE_OK
                        : step_refuse_unused(call, NAMES("strict"), "dataset check", error));
    TRY(action == SPLIT
            ? PARE_OK
            : step_refuse_unused(call, NAMES("val", "test", "seed"), "dataset split", error));
    TRY(action == CHECK || action == SPLIT
            ? PARE_OK
            : step_refuse_unused(call, NAMES("task"), "dataset check or split", error));
    TRY(action == CONVERT ? PARE_OK
                          : step_refuse_unused(call, NAMES("format"), "dataset convert", error));
    TRY(writes_records(call)
            ? PARE_OK
            : step_refuse_unused(call, NAMES("shards"), "--format tfrecord", error));
    if (step_number(call, "val") + step_number(call, "test") >= 1) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "--val and --test leave nothing to train on");
    }
    return action == CHECK || step_given(call, "output")
               ? PARE_OK
               : error_set(error, PARE_INVALID_ARGUMENT, "dataset %s needs --output",
                           step_text(call, "action"));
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

static pare_status make_folder(step_call *call, dataset_action *fill, json_t **result,
                               pare_error *error) {
    char output[PATH_MAX];
    char scratch[PATH_MAX];
    TRY(path_format(output, error, "%s", step_text(call, "output")));
    while (strlen(output) > 1 && path_has_extension(output, "/")) {
        output[strlen(output) - 1] = '\0';
    }
    text_list files = {0};
    TRY(folder_find_files(output, NULL, step_memory(call), &files, error));
    if (path_exists(output) && (!path_is_folder(output) || files.count > 0)) {
        return error_set(error, PARE_FAILED,
                         "'%s' exists already; remove it, or give another --output", output);
    }
    /* The name is always the same, so that what a killed run left there goes with the next. */
    const char *name = basename(output);
    TRY(path_format(scratch, error, "%.*s.pare-%s.partial", (int)(name - output), output, name));
    TRY(refuse_inputs_within(step_inputs(call), scratch, error));
    TRY(path_remove(scratch, error));
    json_t *made = NULL;
    pare_status status = fill(call, scratch, &made, error);
    if (status == PARE_OK) {
        status = move_into_place(scratch, output, error);
    }
    path_remove(scratch, NULL);
    if (status != PARE_OK) {
        json_decref(made);
        return error_prepend(error, status, "cannot %s the data set", step_text(call, "action"));
    }
    *result = json_pack("{s:o}", "output", json_text(output));
    json_merge(result, made);
    return PARE_OK;
}

/* A pipeline names an output for every step, and there the findings are saved. */
static pare_status dataset_run(step_call *call, json_t **result, pare_error *error) {
    const int action = step_choice(call, "action");
    if (action != CHECK) {
        return make_folder(call,
                           action == PULL         ? dataset_pull
                           : writes_records(call) ? dataset_write_records
                                                  : dataset_rewrite,
                           result, error);
    }
    TRY(dataset_audit(call, NULL, result, error));
    return step_given(call, "output") ? json_save(*result, step_text(call, "output"), error)
                                      : PARE_OK;
}

static bool writes_folder(const step_call *call) {
    return step_choice(call, "action") != CHECK;
}

static void dataset_render(const json_t *result, FILE *out) {
    if (json_at(result, "splits") != NULL) {
        dataset_audit_render(result, out);
    } else if (json_at(result, "images") != NULL) {
        fprintf(out, "Wrote %s: %lld train, %lld val and %lld test images\n",
                json_text_at(result, "output"), json_integer_at(result, "images.train"),
                json_integer_at(result, "images.val"), json_integer_at(result, "images.test"));
    } else {
        fprintf(out, "Wrote %s: %lld files, %s\n", json_text_at(result, "output"),
                json_integer_at(result, "files"), bytes_text(json_number_at(result, "bytes")).text);
    }
}

const step_def step_dataset = {
    .name = "dataset",
    .version = 2,
    .summary = "Download, check, split or convert a data set",
    .example = "check flowers",
    .options = options,
    .check = dataset_check,
    .run = dataset_run,
    .render = dataset_render,
    .result_keys = NAMES("output", "files", "bytes", "sha256", "images", "splits"),
    .writes_folder = writes_folder,
    .is_cacheable = true,
};
