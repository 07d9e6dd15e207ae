/* pare dataset: downloads, checks, splits and converts data sets. */
#include "jobs/dataset/dataset.h"
#include "formats/text_table.h"
#include "runtime/model.h"
#include "workflow/step.h"

#include <limits.h>
#include <string.h>

/* Of each kind of finding, in the text. */
#define SHOWN_LIMIT 30

static const step_option options[] = {
    {.name = "action",
     .type = OPTION_CHOICE,
     .choices = NAMES("pull", "check", "split", "convert"),
     .is_positional = true,
     .is_required = true,
     .help = "what to do"},
    REQUIRED_ARGUMENT("source", OPTION_INPUT_OR_NAME,
                      "a data set's folder or data.yaml; to pull, imagenette, imagenette-320, "
                      "imagenette-160, or the URL "
                      "of a tar or zip archive"),
    {.name = "output",
     .letter = 'o',
     .type = OPTION_OUTPUT,
     .file_name = "data",
     .help = "the folder to make; or a JSON file for what check finds"},
    {.name = "mirror",
     .type = OPTION_TEXT,
     .fallback = DEFAULT_MIRROR,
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

static dataset_request read_request(const step_call *call) {
    const bool writes_records = strcmp(step_text(call, "format"), "tfrecord") == 0;
    return (dataset_request){
        .action = (dataset_action)step_choice(call, "action"),
        .source = step_text(call, "source"),
        .output_path = step_text(call, "output"),
        .inputs = step_inputs(call),
        .mirror = step_given(call, "mirror") ? step_text(call, "mirror") : NULL,
        .sha256 = step_text(call, "sha256"),
        .task = step_text(call, "task"),
        .is_strict = step_flag(call, "strict"),
        .val_share = step_number(call, "val"),
        .test_share = step_number(call, "test"),
        .seed = (uint64_t)step_integer(call, "seed"),
        .shard_count = writes_records ? (size_t)step_integer(call, "shards") : 0,
    };
}

static pare_status dataset_check(const step_call *call, pare_error *error) {
    const dataset_request request = read_request(call);
    const dataset_action action = request.action;
    TRY(action == DATASET_PULL
            ? dataset_pull_check(&request, error)
            : step_refuse_unused(call, NAMES("mirror", "sha256"), "dataset pull", error));
    TRY(action == DATASET_CHECK
            ? PARE_OK
            : step_refuse_unused(call, NAMES("strict"), "dataset check", error));
    TRY(action == DATASET_SPLIT
            ? PARE_OK
            : step_refuse_unused(call, NAMES("val", "test", "seed"), "dataset split", error));
    TRY(action == DATASET_CHECK || action == DATASET_SPLIT
            ? PARE_OK
            : step_refuse_unused(call, NAMES("task"), "dataset check or split", error));
    TRY(action == DATASET_CONVERT
            ? PARE_OK
            : step_refuse_unused(call, NAMES("format"), "dataset convert", error));
    TRY(request.shard_count > 0
            ? PARE_OK
            : step_refuse_unused(call, NAMES("shards"), "--format tfrecord", error));
    if (request.val_share + request.test_share >= 1) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "--val and --test leave nothing to train on");
    }
    return action == DATASET_CHECK || step_given(call, "output")
               ? PARE_OK
               : error_set(error, PARE_INVALID_ARGUMENT, "dataset %s needs --output",
                           step_text(call, "action"));
}

static pare_status dataset_run(step_call *call, json_t **result, pare_error *error) {
    const dataset_request request = read_request(call);
    return job_dataset(&request, result, error);
}

static bool writes_folder(const step_call *call) {
    return step_choice(call, "action") != DATASET_CHECK;
}

static void render_findings(const json_t *list, const char *title, FILE *out) {
    const size_t count = json_array_size(list);
    fprintf(out, "%s: %zu%s\n", title, count, count > SHOWN_LIMIT ? "; --json gives them all" : "");
    for (size_t i = 0; i < MIN(count, SHOWN_LIMIT); i++) {
        const json_t *item = json_array_get(list, i);
        char line[2 * PATH_MAX];
        if (json_is_string(item)) {
            snprintf(line, sizeof line, "%s", json_string_value(item));
        } else {
            snprintf(line, sizeof line, "'%s' (%s) is %s '%s' (%s)", json_text_at(item, "images.1"),
                     json_text_at(item, "splits.1"),
                     json_is_true(json_at(item, "is_identical")) ? "the same as" : "much like",
                     json_text_at(item, "images.0"), json_text_at(item, "splits.0"));
        }
        fprintf(out, "  %s\n", line);
    }
}

static void render_audit(const json_t *result, FILE *out) {
    json_t *splits = json_at(result, "splits");
    const json_t *classes = json_at(result, "classes");
    const char *name;
    json_t *split;
    fprintf(out, "%s; %s of each class\n", json_text_at(result, "layout"),
            json_text_at(result, "unit"));
    text_table table = {0};
    text_table_columns(&table, NAMES("<"));
    json_object_foreach(splits, name, split) {
        char heading[16];
        snprintf(heading, sizeof heading, ">%s", name);
        text_table_columns(&table, NAMES(heading));
    }
    for (size_t i = 0; i < json_array_size(classes); i++) {
        text_table_cell(&table, "%s", json_string_value(json_array_get(classes, i)));
        json_object_foreach(splits, name, split) {
            text_table_cell(&table, "%lld",
                            json_integer_value(json_array_get(json_at(split, "counts"), i)));
        }
    }
    static const char *const totals[][2] = {{"crowds", "(crowds)"},
                                            {"ignored_pixels", "(ignored)"},
                                            {"images", "(images)"},
                                            {"images_without_boxes", "(without boxes)"}};
    for (size_t i = 0; i < ARRAY_COUNT(totals); i++) {
        if (json_at(json_object_iter_value(json_object_iter(splits)), totals[i][0]) != NULL) {
            text_table_cell(&table, "%s", totals[i][1]);
            json_object_foreach(splits, name, split) {
                text_table_cell(&table, "%lld", json_integer_at(split, totals[i][0]));
            }
        }
    }
    text_table_finish(&table, out);
    fputc('\n', out);
    render_findings(json_at(result, "broken"), "Broken files", out);
    render_findings(json_at(result, "problems"), "Bad annotations", out);
    render_findings(json_at(result, "duplicates"), "Duplicates across splits", out);
}

static void dataset_render(const json_t *result, FILE *out) {
    if (json_at(result, "splits") != NULL) {
        render_audit(result, out);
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
