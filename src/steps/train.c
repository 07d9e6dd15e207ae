/* pare train: trains a built-in architecture from scratch, or fine-tunes a model. */
#include "base/log.h"
#include "data/augmentors.h"
#include "formats/text_table.h"
#include "ranks/ranks.h"
#include "steps/device_option.h"
#include "steps/low_bit_options.h"
#include "steps/model_description.h"
#include "steps/train_files.h"

#include <string.h>

/* The choices of optimizer, schedule, precision and importance are in the order of their
 * enumerations. */
static const step_option options[] = {
    {.name = "model",
     .type = OPTION_MODEL,
     .is_positional = true,
     .is_required = true,
     .help = "an ONNX file to fine-tune, or an architecture to train from scratch"},
    {.name = "data",
     .type = OPTION_INPUT,
     .is_required = true,
     .help = "a data set's folder or data.yaml"},
    {.name = "validation-data",
     .type = OPTION_INPUT,
     .help = "another folder to validate on; neither then has images held out"},
    {.name = "output",
     .letter = 'o',
     .type = OPTION_OUTPUT,
     .is_required = true,
     .file_name = "model.onnx",
     .help = "the ONNX file to write"},
    {.name = "weights",
     .type = OPTION_INPUT_OR_NAME,
     .help =
         "for an architecture: a .safetensors or .pth file, or a name on the hub, to start from"},
    {.name = "recipe", .type = OPTION_INPUT, .help = "a SparseML recipe, in YAML or Markdown"},
    {.name = "recipe-args",
     .type = OPTION_TEXT,
     .help = "values for the recipe's variables, as a=1,b=2 or a JSON object"},
    {.name = "qat",
     .type = OPTION_FLAG,
     .help = "train with INT8 rounding, and write a quantized model"},
    LOW_BIT_OPTIONS,
    {.name = "keep-zeros",
     .type = OPTION_FLAG,
     .fallback = "true",
     .help = "the zeros of a sparse model's layers stay zero"},
    {.name = "keep-macs",
     .type = OPTION_NUMBER,
     .max = 1,
     .excludes_min = true,
     .help = "remove channels while training, down to this share of the multiply-accumulates"},
    {.name = "prune-epochs",
     .type = OPTION_NUMBER,
     .excludes_min = true,
     .help = "how long that takes; if not given, half the epochs"},
    {.name = "importance",
     .type = OPTION_CHOICE,
     .choices = NAMES("norm", "effect", "scale", "taylor"),
     .fallback = "effect",
     .help = "how those channels are scored"},
    {.name = "epochs",
     .type = OPTION_NUMBER,
     .excludes_min = true,
     .max = 1e6,
     .help = "passes over the data; if not given, the recipe's, or 10 from scratch and else 5, and "
             "more for few boxes or masks"},
    {.name = "batch-size",
     .type = OPTION_INTEGER,
     .min = 1,
     .max = 65536,
     .help = "images in a step, over all workers; if not given, 32, or 128 for many tiny images, "
             "or 8 for boxes and "
             "masks"},
    {.name = "size",
     .type = OPTION_INTEGER,
     .min = 1,
     .max = 8192,
     .help = "the longer side to train at, which the saved model then takes"},
    {.name = "height",
     .type = OPTION_INTEGER,
     .min = 1,
     .max = 8192,
     .help = "for a new network that is not to be square: its height, with --size as its width"},
    {.name = "seed",
     .type = OPTION_INTEGER,
     .fallback = "0",
     .help = "for new weights, the order of the images and their augmentation"},
    {.name = "optimizer",
     .type = OPTION_CHOICE,
     .choices = NAMES("sgd", "adamw"),
     .help = "by default SGD with Nesterov momentum, but without --lr AdamW for fine-tuning, "
             "low-bit models and YOLO"},
    {.name = "lr",
     .type = OPTION_NUMBER,
     .help = "the peak learning rate; if not given, one that suits the model and the batch"},
    {.name = "momentum",
     .type = OPTION_NUMBER,
     .max = 1,
     .excludes_max = true,
     .fallback = "0.9",
     .help = "SGD's momentum, or AdamW's beta1"},
    {.name = "weight-decay",
     .type = OPTION_NUMBER,
     .help = "the L2 penalty on layers' weights; if not given, 5e-4, or 0.05 with AdamW"},
    {.name = "l1",
     .type = OPTION_NUMBER,
     .fallback = "0",
     .help = "the L1 penalty on layers' weights"},
    {.name = "clip-gradients",
     .type = OPTION_NUMBER,
     .excludes_min = true,
     .help = "hold each number of a gradient to this size"},
    {.name = "schedule",
     .type = OPTION_CHOICE,
     .choices = NAMES("cosine", "step", "constant"),
     .fallback = "cosine",
     .help = "how the rate falls after the warm-up"},
    {.name = "warmup-epochs",
     .type = OPTION_NUMBER,
     .help = "how long the rate climbs; if not given, a fifth of the epochs and at most 5"},
    {.name = "step-epochs",
     .type = OPTION_NUMBER,
     .is_list = true,
     .help = "where a step schedule drops; if not given, at half and three quarters"},
    {.name = "step-factor",
     .type = OPTION_NUMBER,
     .max = 1,
     .fallback = "0.1",
     .help = "what each drop multiplies the rate by"},
    {.name = "label-smoothing",
     .type = OPTION_NUMBER,
     .max = 1,
     .excludes_max = true,
     .help = "the share of each label that is spread over all classes; if not given, 0.1 for a "
             "classifier and else 0"},
    {.name = "class-weights",
     .type = OPTION_NUMBER,
     .is_list = true,
     .max = 1e6,
     .help = "for a segmenter: how much each class's pixels count in the loss"},
    {.name = "balance-classes",
     .type = OPTION_FLAG,
     .help = "draw rare classes more often, or for a segmenter choose such weights; if not given, "
             "where the classes are very uneven"},
    {.name = "balance-batches",
     .type = OPTION_FLAG,
     .help = "for a segmenter: each class counts for 1 minus its share of the batch's pixels"},
    {.name = "augment",
     .type = OPTION_TEXT,
     .is_list = true,
     .help =
         "one of Blueoil's augmentors, to go before the others: Blur, or 'Blur: {value: [0, 2]}'"},
    {.name = "min-crop",
     .type = OPTION_NUMBER,
     .max = 1,
     .help = "random crops keep this share of the area or more, and 0 turns them off; if not "
             "given, 0.35 above 64 pixels and else 0, or 0.09 for boxes and 0.4 for masks"},
    {.name = "shift",
     .type = OPTION_INTEGER,
     .max = 8192,
     .fallback = "0",
     .help = "move images by up to this many pixels"},
    {.name = "flip",
     .type = OPTION_FLAG,
     .help = "mirror half the images; if not given, unless a mirror turns one class into another"},
    {.name = "color-jitter",
     .type = OPTION_NUMBER,
     .max = 1,
     .help = "vary brightness, contrast and saturation by this share; if not given, 0, or 0.5 for "
             "boxes and 0.2 for masks"},
    {.name = "mixup",
     .type = OPTION_NUMBER,
     .max = 100,
     .fallback = "0",
     .help = "blend pairs of images, with this alpha"},
    {.name = "freeze",
     .type = OPTION_TEXT,
     .is_list = true,
     .help = "leave alone the parameters with this name, start or pattern, such as 'layer[12]'"},
    {.name = "freeze-statistics",
     .type = OPTION_FLAG,
     .help = "batch norm keeps its stored mean and variance"},
    {.name = "restore-batch-norm",
     .type = OPTION_FLAG,
     .fallback = "true",
     .help = "put batch norm back into a model that was exported with it folded"},
    {.name = "teacher",
     .type = OPTION_INPUT_OR_NAME,
     .help = "a model or engine with the same classes, to distil from; or self, for the model as "
             "it starts"},
    {.name = "teacher-weight",
     .type = OPTION_NUMBER,
     .excludes_min = true,
     .max = 1,
     .fallback = "0.5",
     .help = "the teacher's share of the loss"},
    {.name = "unlabelled",
     .type = OPTION_FLAG,
     .help = "learn from the teacher alone, on any images"},
    {.name = "temperature",
     .type = OPTION_NUMBER,
     .min = 0.01,
     .max = 100,
     .fallback = "2",
     .help = "softens the teacher's and the student's scores"},
    {.name = "precision",
     .type = OPTION_CHOICE,
     .choices = NAMES("auto", "fp32", "bf16"),
     .fallback = "auto",
     .help = "of the activations; auto takes bf16 where the device has it"},
    DEVICE_OPTION("where to train; cuda is an NVIDIA GPU, or one for each worker"),
    {.name = "validate",
     .type = OPTION_FLAG,
     .fallback = "true",
     .help = "measure the validation split after each epoch"},
    {.name = "strict",
     .type = OPTION_FLAG,
     .help = "fail on a broken image instead of skipping it"},
    {.name = "max-steps",
     .type = OPTION_INTEGER,
     .min = 1,
     .help = "save and stop after this many steps of the schedule"},
    {.name = "snapshot-steps",
     .type = OPTION_INTEGER,
     .min = 1,
     .help = "every so many steps, save the model in a folder beside the output"},
    {.name = "keep-snapshots",
     .type = OPTION_INTEGER,
     .min = 1,
     .fallback = "5",
     .help = "how many of the latest are kept"},
    {.name = "resume",
     .type = OPTION_FLAG,
     .is_outside_key = true,
     .help = "go on from the checkpoint beside the output even if it is finished, and refuse one "
             "of another command"},
    {.name = "recreate",
     .type = OPTION_FLAG,
     .is_outside_key = true,
     .help = "start afresh, in place of the unfinished checkpoint beside the output"},
    {.name = "dry-run",
     .type = OPTION_FLAG,
     .help = "show the plan and the schedule, and write nothing"},
    DESCRIPTION_OPTIONS,
    {0},
};

static pare_status train_check(const step_call *call, pare_error *error) {
    TRY(step_check_bits(call, error));
    if (step_flag(call, "resume") && step_flag(call, "recreate")) {
        return error_set(error, PARE_INVALID_ARGUMENT, "give either --resume or --recreate");
    }
    const char *const *texts;
    for (size_t i = 0, count = step_list(call, "augment", &texts); i < count; i++) {
        TRY(augmentor_parse(texts[i], &(augmentor){0}, error));
    }
    TRY(step_given(call, "size") ? PARE_OK
                                 : step_refuse_unused(call, NAMES("height"), "--size", error));
    TRY(step_given(call, "snapshot-steps")
            ? PARE_OK
            : step_refuse_unused(call, NAMES("keep-snapshots"), "--snapshot-steps", error));
    TRY(step_flag(call, "validate")
            ? PARE_OK
            : step_refuse_unused(call, NAMES("validation-data"), "--validate", error));
    if (!step_given(call, "recipe")) {
        TRY(step_refuse_unused(call, NAMES("recipe-args"), "--recipe", error));
    }
    if (!step_given(call, "keep-macs")) {
        TRY(step_refuse_unused(call, NAMES("prune-epochs", "importance"), "--keep-macs", error));
    }
    if (!step_given(call, "teacher")) {
        TRY(step_refuse_unused(call, NAMES("teacher-weight", "temperature", "unlabelled"),
                               "--teacher", error));
    }
    if (step_flag(call, "unlabelled")) {
        TRY(step_refuse_unused(call,
                               NAMES("teacher-weight", "label-smoothing", "validate", "importance",
                                     "class-weights", "balance-classes", "balance-batches",
                                     "validation-data"),
                               "labels", error));
    }
    if (step_given(call, "class-weights") + step_flag(call, "balance-classes") +
            step_flag(call, "balance-batches") >
        1) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "give either --class-weights or --balance-classes or --balance-batches");
    }
    if (step_choice(call, "schedule") != SCHEDULE_STEP) {
        TRY(step_refuse_unused(call, NAMES("step-epochs", "step-factor"), "--schedule step",
                               error));
    }
    return PARE_OK;
}

static pare_status train(train_job *job, json_t **result, pare_error *error) {
    const char *output = step_text(job->call, "output");
    TRY(job->resumed == NULL ? train_job_warm_up(job, error) : PARE_OK);
    json_t *figures;
    TRY(train_loop_run(&job->loop, &figures, error));
    pare_status status = dataset_share_broken(job->data, error);
    const size_t broken_count =
        dataset_broken_count(job->data) +
        (job->validation_data == NULL ? 0 : dataset_broken_count(job->validation_data));
    json_t *whole = json_pack("{s:o, s:o, s:o, s:s, s:I, s:i, s:I}", "output", json_text(output),
                              "checkpoint", json_text(job->loop.checkpoint_folder), "logs",
                              json_text(job->log.folder), "precision", train_job_precision(job),
                              "batch_size", (json_int_t)job->batching.batch_size, "workers",
                              rank_count(), "skipped", (json_int_t)broken_count);
    json_merge(&whole, json_pack("{s:s}", "device", job->options.device));
    json_merge(&whole, figures);
    if (status == PARE_OK) {
        status = whole == NULL ? error_out_of_memory(error) : train_job_save(job, whole, error);
    }
    *result = status == PARE_OK ? json_incref(whole) : NULL;
    json_decref(whole);
    return status;
}

static pare_status train_run(step_call *call, json_t **result, pare_error *error) {
    device_description found;
    TRY(backend_describe(step_device(call), &found, error));
    if (!device_is_cpu(step_device(call)) && rank_neighbour_count() > found.count) {
        log_warning("%d workers share this machine's %d GPUs, which is no faster than one for each",
                    rank_neighbour_count(), found.count);
    }
    train_job job = {.call = call};
    train_files files;
    pare_status status = train_files_open(&files, call, error);
    if (status == PARE_OK) {
        status = train_job_open(&job, error);
    }
    if (status == PARE_OK && step_flag(call, "dry-run")) {
        *result = train_job_describe(&job);
    } else if (status == PARE_OK) {
        status = train_files_begin(&files, &job, error);
        if (status == PARE_OK) {
            status = train_files_end(&files, train(&job, result, error), error);
        }
    }
    train_files_release(&files);
    train_job_release(&job);
    return status;
}

static void train_render(const json_t *result, FILE *out) {
    if (json_is_true(json_object_get(result, "dry_run"))) {
        train_job_render_description(result, out);
        return;
    }
    fprintf(out, "Wrote %s after %lld steps (%.3g epochs): loss %.4g",
            json_text_at(result, "output"), json_integer_at(result, "steps"),
            json_number_at(result, "epochs"), json_number_at(result, "loss"));
    const accuracy_figure *figure = accuracy_figure_in(result);
    if (json_is_number(json_object_get(result, figure->key))) {
        fprintf(out, ", validation %s %s", figure->title,
                percent_text(json_number_at(result, figure->key)).text);
    }
    if (json_is_true(json_object_get(result, "quantized"))) {
        fputs(", in INT8", out);
    }
    if (json_integer_at(result, "binary_layers") > 0) {
        fprintf(out, ", with %lld binary layers", json_integer_at(result, "binary_layers"));
    }
    if (json_number_at(result, "sparsity") >= 0.001) {
        fprintf(out, ", %s of the weights zero",
                percent_text(json_number_at(result, "sparsity")).text);
    }
    fprintf(out, ".\nIt took %s, at %.1f images a second in %s",
            duration_text(json_number_at(result, "seconds")).text,
            json_number_at(result, "images_per_second"), json_text_at(result, "precision"));
    fprintf(out, json_integer_at(result, "workers") > 1 ? ", on %lld workers.\n" : ".\n",
            json_integer_at(result, "workers"));
}

const step_def step_train = {
    .name = "train",
    .version = 3,
    .summary = "Train a network from scratch, or fine-tune a model",
    .example = "resnet18.onnx --data flowers --size 160 -o model.onnx",
    .options = options,
    .check = train_check,
    .run = train_run,
    .render = train_render,
    .result_keys =
        NAMES("output", "checkpoint", "logs", "device", "precision", "batch_size", "workers",
              "skipped", "steps", "epochs", "finished", "loss", "seconds", "images_per_second",
              "step_images_per_second", "top1", "top5", "map", "map50", "miou", "pixel_accuracy",
              "params", "macs", "sparsity", "quantized", "binary_layers"),
    .resume_option = "resume",
    .is_cacheable = true,
    .ranks = RANKS_SHARE,
};
