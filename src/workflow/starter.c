/* Chooses a model and its training for a data set, and writes them as a commented pipeline. */
#include "workflow/starter.h"

#include "base/file.h"
#include "jobs/files/paths.h"
#include "tasks/task.h"
#include "workflow/pipeline_write.h"

#include <libgen.h>
#include <string.h>

/* Images up to this size gain little from weights that were trained on photos. */
#define TINY_SIDE_LIMIT 48

/* Photos are used at their own size within these bounds, in multiples of the network's stride. */
#define PHOTO_SIDE_MIN 64
#define PHOTO_SIDE_MAX 224
#define PHOTO_SIDE_STEP 32

#define EPOCH_LIMIT 60

typedef struct training_settings {
    int epochs;
    int min_step_count; /* Small data sets get more epochs, until they make this many steps. */
    int batch_size;
    const char *lr;
    const char *more; /* Further lines of options. */
} training_settings;

typedef struct starter {
    const char *model;
    bool is_pretrained;
    training_settings train;
    training_settings retrain;
} starter;

/* These weights are ten times the usual size, so plain SGD would hardly move them. On few images,
 * the pruned model learns more from the teacher's answers to hard crops and mixes than from labels.
 */
static const starter photo_starter = {
    .model = "timm/resnet18.a1_in1k",
    .is_pretrained = true,
    .train = {.epochs = 6,
              .min_step_count = 150,
              .batch_size = 32,
              .lr = "0.002",
              .more = "    optimizer: adamw\n    min-crop: 0.6\n"},
    .retrain = {.epochs = 14,
                .min_step_count = 250,
                .batch_size = 32,
                .lr = "0.001",
                .more = "    optimizer: adamw\n    teacher-weight: 0.9\n    mixup: 0.2\n"},
};

static const starter tiny_starter = {
    .model = "resnet14",
    .train = {.epochs = 5, .min_step_count = 300, .batch_size = 128, .lr = "0.2", .more = ""},
    .retrain = {.epochs = 2, .min_step_count = 150, .batch_size = 128, .lr = "0.05", .more = ""},
};

/* The classifier becomes the backbone, and `train` chooses the size. */
#define ANNOTATED_STARTER(retraining_steps)                                                        \
    {                                                                                              \
        .model = "timm/resnet18.a1_in1k", .is_pretrained = true,                                   \
        .train = {10, 750, 8, "0.002", "    optimizer: adamw\n"},                                  \
        .retrain = {4, retraining_steps, 8, "0.001", "    optimizer: adamw\n"},                    \
    }

static const starter box_starter = ANNOTATED_STARTER(250);

/* mIoU weighs rare classes as much as the others, and those are the last to recover. */
static const starter mask_starter = ANNOTATED_STARTER(600);

typedef struct starter_choice {
    dataset_summary data;
    const starter *settings;
    int side; /* 0 leaves the size to `train`. */
    const char *quoted_data_path;
} starter_choice;

static void choose_model(starter_choice *choice) {
    const dataset_summary *data = &choice->data;
    if (data->truth != TRUTH_LABEL) {
        choice->settings = data->truth == TRUTH_MASK ? &mask_starter : &box_starter;
        return;
    }
    if (MAX(data->width, data->height) <= TINY_SIDE_LIMIT) {
        choice->settings = &tiny_starter;
        return;
    }
    int side = CLAMP(MIN(data->width, data->height), PHOTO_SIDE_MIN, PHOTO_SIDE_MAX);
    choice->settings = &photo_starter;
    choice->side = (side + PHOTO_SIDE_STEP / 2) / PHOTO_SIDE_STEP * PHOTO_SIDE_STEP;
}

static void write_heading(const starter_choice *choice, FILE *out) {
    const dataset_summary *data = &choice->data;
    fprintf(out,
            "# From labelled images to a pruned INT8 engine. Start it with 'pare run' and this\n"
            "# file's name; a second run skips the steps that are unchanged.\n"
            "#\n"
            "# Each step takes the options of its command: see 'pare COMMAND --help'. To try a\n"
            "# change without editing, add --set keep_macs=0.3 or --set dense.epochs=10.\n"
            "version: %d\n\n"
            "parameters:\n"
            "  # %zu classes; %zu training and %zu validation images of about %dx%d pixels.\n"
            "  data: %s\n"
            "  # The share of the multiply-accumulates that pruning leaves.\n"
            "  keep_macs: 0.5\n\n"
            "steps:\n",
            PIPELINE_VERSION, data->class_count, data->image_counts[SPLIT_TRAIN],
            data->image_counts[SPLIT_VAL], data->width, data->height, choice->quoted_data_path);
}

static void write_training(const starter_choice *choice, const training_settings *settings,
                           FILE *out) {
    int64_t image_count = (int64_t)choice->data.image_counts[SPLIT_TRAIN];
    int64_t epoch_step_count = divide_up(image_count, settings->batch_size);
    int64_t epochs = divide_up(settings->min_step_count, epoch_step_count);
    fprintf(out, "    data: ${data}\n    epochs: %d\n    batch-size: %d\n    lr: %s\n%s",
            (int)CLAMP(epochs, settings->epochs, MAX(EPOCH_LIMIT, settings->epochs)),
            settings->batch_size, settings->lr, settings->more);
}

static void write_evaluation(const char *stage, FILE *out) {
    fprintf(out,
            "  evaluate-%s:\n    command: evaluate\n    model: ${%s.output}\n    data: ${data}\n\n",
            stage, stage);
}

static void write_dense_steps(const starter_choice *choice, FILE *out) {
    const starter *settings = choice->settings;
    if (settings->is_pretrained) {
        fprintf(out,
                "  # Weights trained on ImageNet, downloaded once.\n"
                "  pull:\n    model: %s\n\n"
                "  # Fit them to the data.\n"
                "  dense:\n    command: train\n    model: ${pull.output}\n",
                settings->model);
    } else {
        fprintf(out,
                "  # Images this small train quickly from scratch, with nothing downloaded.\n"
                "  dense:\n    command: train\n    model: %s\n",
                settings->model);
    }
    if (choice->side > 0) {
        fprintf(out, "    size: %d\n", choice->side);
    }
    write_training(choice, &settings->train, out);
    write_evaluation("dense", out);
}

static void write_pruning_steps(const starter_choice *choice, FILE *out) {
    fputs("  # Remove the channels that the others can best stand in for.\n"
          "  prune:\n    model: ${dense.output}\n    keep-macs: ${keep_macs}\n    data: ${data}\n\n"
          "  # Win back the accuracy, with the dense model as the teacher.\n"
          "  pruned:\n    command: train\n    model: ${prune.output}\n"
          "    teacher: ${dense.output}\n",
          out);
    write_training(choice, &choice->settings->retrain, out);
    write_evaluation("pruned", out);
    fputs("  # The answer for each validation image, as JSON and CSV.\n"
          "  predict:\n    model: ${pruned.output}\n    data: ${data}\n",
          out);
    fputs(choice->data.truth == TRUTH_LABEL ? "    top: 3\n\n" : "\n", out);
}

static void write_deployment_steps(FILE *out) {
    fputs("  # A float ONNX file for any runtime.\n"
          "  export:\n    model: ${pruned.output}\n\n"
          "  # Measure each tensor's range on training images, and write INT8 ONNX.\n"
          "  calibrate:\n    model: ${export.output}\n    data: ${data}\n"
          "  quantize:\n    model: ${export.output}\n    calibration: ${calibrate.output}\n\n"
          "  # The file to ship.\n"
          "  engine:\n    command: compile\n    model: ${quantize.output}\n",
          out);
    write_evaluation("engine", out);
    fputs("  # Time each stage: one image, on one thread.\n", out);
    for (const char *const *stage = NAMES("dense", "pruned", "engine"); *stage != NULL; stage++) {
        fprintf(out, "  bench-%s:\n    command: bench\n    model: ${%s.output}\n    threads: 1\n",
                *stage, *stage);
    }
}

/* Data beneath the pipeline's folder gets a relative path, so the two can move together. */
static pare_status quote_data_path(const char *data, const char *pipeline_path, arena *memory,
                                   const char **quoted, pare_error *error) {
    char output[PATH_MAX];
    const char *folder;
    TRY(path_format(output, error, "%s", pipeline_path));
    TRY(path_resolve(dirname(output), memory, &folder, error));
    TRY(path_resolve(data, memory, &data, error));
    if (path_is_within(data, folder)) {
        data += strlen(folder);
        data = *data == '\0' ? "." : data + (*data == '/');
    }
    *quoted = pipeline_quote(data, memory);
    return *quoted == NULL ? error_out_of_memory(error) : PARE_OK;
}

static pare_status check_data(const dataset_summary *data, const char *path, pare_error *error) {
    if (data->class_count < (data->truth == TRUTH_BOXES ? 1 : 2) ||
        data->image_counts[SPLIT_TRAIN] == 0) {
        return error_set(error, PARE_BAD_FILE,
                         "'%s' has no training images of two or more classes; put each class's "
                         "images into a folder of its name",
                         path);
    }
    if (data->image_counts[SPLIT_VAL] == 0) {
        return error_set(error, PARE_BAD_FILE,
                         "'%s' has no images to validate on; add more, or a 'val' folder with the "
                         "same classes",
                         path);
    }
    return PARE_OK;
}

pare_status starter_write(const char *data_path, const char *output, json_t **result,
                          pare_error *error) {
    starter_choice choice = {0};
    const dataset_summary *data = &choice.data;
    arena memory = {0};
    pare_status status;
    TRY(dataset_summarize(data_path, TRUTH_NONE, &choice.data, error));
    TRY_OR_DONE(check_data(data, data_path, error));
    TRY_OR_DONE(quote_data_path(data_path, output, &memory, &choice.quoted_data_path, error));
    choose_model(&choice);

    atomic_file file;
    TRY_OR_DONE(atomic_file_open(&file, output, error));
    write_heading(&choice, file.stream);
    write_dense_steps(&choice, file.stream);
    write_pruning_steps(&choice, file.stream);
    write_deployment_steps(file.stream);
    TRY_OR_DONE(atomic_file_commit(&file, error));

    *result = json_pack("{s:o, s:s, s:I, s:I, s:I, s:s, s:i, s:i}", "output", json_text(output),
                        "layout", data->layout, "classes", (json_int_t)data->class_count,
                        "train_images", (json_int_t)data->image_counts[SPLIT_TRAIN], "val_images",
                        (json_int_t)data->image_counts[SPLIT_VAL], "model", choice.settings->model,
                        "width", choice.side > 0 ? choice.side : data->width, "height",
                        choice.side > 0 ? choice.side : data->height);
    json_merge(result, json_pack("{s:s}", "task", task_for_truth(data->truth)->name));

done:
    arena_release(&memory);
    dataset_summary_release(&choice.data);
    return status;
}
