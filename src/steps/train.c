/* pare train: trains a built-in architecture from scratch, or fine-tunes a model. */
#include "base/file.h"
#include "data/augmentors.h"
#include "formats/json.h"
#include "formats/text_table.h"
#include "jobs/files/input_guard.h"
#include "jobs/train/request.h"
#include "ranks/ranks.h"
#include "steps/options.h"
#include "tasks/task.h"

#include <string.h>

/* The choices of "optimizer" are in the order of optimizer_kind. */
static const step_option options[] = {
    REQUIRED_ARGUMENT("model", OPTION_MODEL,
                      "an ONNX file to fine-tune, or an architecture to train from scratch"),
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
     .choices = NAMES(TRAIN_IMPORTANCE_NAMES),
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
     .fallback = TEXT_OF(DEFAULT_MOMENTUM),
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
     .choices = NAMES(SCHEDULE_NAMES),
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
     .fallback = TEXT_OF(DEFAULT_STEP_FACTOR),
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
     .fallback = TEXT_OF(DEFAULT_TEACHER_WEIGHT),
     .help = "the teacher's share of the loss"},
    {.name = "unlabelled",
     .type = OPTION_FLAG,
     .help = "learn from the teacher alone, on any images"},
    {.name = "temperature",
     .type = OPTION_NUMBER,
     .min = 0.01,
     .max = 100,
     .fallback = TEXT_OF(DEFAULT_TEMPERATURE),
     .help = "softens the teacher's and the student's scores"},
    {.name = "precision",
     .type = OPTION_CHOICE,
     .choices = NAMES(PRECISION_NAMES),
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
     .fallback = TEXT_OF(DEFAULT_KEPT_SNAPSHOTS),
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

static train_request read_request(step_call *call) {
    return (train_request){
        .model = step_model_request(call),
        .low_bit = step_low_bit_request(call),
        .may_replace_work = step_may_replace_work(call),
        .reads_encrypted = step_reads_encrypted(call),
        .weights = step_text(call, "weights"),
        .validation_path = step_text(call, "validation-data"),
        .output_path = step_text(call, "output"),
        .skips_validation = !step_flag(call, "validate"),
        .is_strict = step_flag(call, "strict"),
        .device = step_text(call, "device"),
        .precision = (train_precision)step_choice(call, "precision"),
        .seed = step_integer(call, "seed"),
        .size = step_optional_integer(call, "size"),
        .height = step_optional_integer(call, "height"),
        .batch_size = step_optional_integer(call, "batch-size"),
        .augmentors = step_texts(call, "augment"),
        .min_crop_area = step_optional_number(call, "min-crop"),
        .shift_pixels = (int)step_integer(call, "shift"),
        .flips = step_optional_flag(call, "flip"),
        .color_jitter = step_optional_number(call, "color-jitter"),
        .mixup_alpha = step_number(call, "mixup"),
        .optimizer = step_optional_choice(call, "optimizer"),
        .epochs = step_optional_number(call, "epochs"),
        .peak_rate = step_optional_number(call, "lr"),
        .schedule = step_optional_choice(call, "schedule"),
        .warmup_epochs = step_optional_number(call, "warmup-epochs"),
        .step_epochs = step_numbers(call, "step-epochs"),
        .step_factor = step_optional_number(call, "step-factor"),
        .momentum = step_optional_number(call, "momentum"),
        .weight_decay = step_optional_number(call, "weight-decay"),
        .l1 = step_number(call, "l1"),
        .gradient_limit = step_number(call, "clip-gradients"),
        .frozen = step_texts(call, "freeze"),
        .freezes_statistics = step_flag(call, "freeze-statistics"),
        .leaves_batch_norm_folded = !step_flag(call, "restore-batch-norm"),
        .label_smoothing = step_optional_number(call, "label-smoothing"),
        .class_weights = step_numbers(call, "class-weights"),
        .balances_classes = step_optional_flag(call, "balance-classes"),
        .balances_batches = step_optional_flag(call, "balance-batches"),
        .teacher = step_text(call, "teacher"),
        .teacher_weight = step_optional_number(call, "teacher-weight"),
        .temperature = step_optional_number(call, "temperature"),
        .is_unlabelled = step_flag(call, "unlabelled"),
        .recipe_path = step_text(call, "recipe"),
        .recipe_arguments = step_text(call, "recipe-args"),
        .is_quantization_aware = step_flag(call, "qat"),
        .frees_zeros = !step_flag(call, "keep-zeros"),
        .keep_macs = step_optional_number(call, "keep-macs"),
        .prune_epochs = step_optional_number(call, "prune-epochs"),
        .importance = step_optional_choice(call, "importance"),
        .step_limit = step_integer(call, "max-steps"),
        .snapshot_steps = step_integer(call, "snapshot-steps"),
        .kept_snapshots = step_optional_integer(call, "keep-snapshots"),
        .resumes = step_flag(call, "resume"),
        .recreates = step_flag(call, "recreate"),
        .is_dry_run = step_flag(call, "dry-run"),
    };
}

/* A checkpoint holds these options as they were typed: a list of texts, or null. The labels' path
 * is left out, as it may change between a run and its resumption. */
static void add_typed_settings(const step_call *call, const char *const *names, json_t **settings) {
    for (; *names != NULL; names++) {
        const bool is_recorded = step_given(call, *names) && strcmp(*names, "labels") != 0;
        const text_span texts = step_texts(call, *names);
        json_t *given = is_recorded ? json_array() : json_null();
        for (size_t i = 0; is_recorded && i < texts.count; i++) {
            json_push(&given, json_text(texts.items[i]));
        }
        json_merge(settings, json_pack("{s:o}", *names, given));
    }
}

static pare_status train_run(step_call *call, json_t **result, pare_error *error) {
    train_request request = read_request(call);
    for (const char *const *suffix = NAMES(TRAIN_FOLDER_SUFFIXES);
         *suffix != NULL && rank_is_lead() && !request.is_dry_run; suffix++) {
        char path[PATH_MAX];
        TRY(path_format(path, error, "%s.%s", request.output_path, *suffix));
        TRY(refuse_inputs_within(step_inputs(call), path, error));
    }
    request.more_settings = json_object();
    add_typed_settings(call, DESCRIPTION_NAMES, &request.more_settings);
    json_object_del(request.more_settings, "head"); /* No model with one trains. */
    add_typed_settings(call, LOW_BIT_DETAILS, &request.more_settings);
    add_typed_settings(call, NAMES("bits", "augment", "clip-gradients", "balance-batches"),
                       &request.more_settings);
    const pare_status status = request.more_settings == NULL || step_memory(call)->failed
                                   ? error_out_of_memory(error)
                                   : job_train(&request, result, error);
    json_decref(request.more_settings);
    return status;
}

static void render_pairs(json_t *object, FILE *out) {
    text_table table = {0};
    text_table_columns(&table, NAMES("<", "<"));
    const char *name;
    json_t *value;
    json_object_foreach(object, name, value) {
        if (json_is_null(value)) {
            continue;
        }
        char text[256] = "";
        json_dumpb(value, text, sizeof text - 1, JSON_ENCODE_ANY | JSON_REAL_PRECISION(6));
        text_table_cell(&table, "%s", name);
        text_table_cell(&table, "%s", json_is_string(value) ? json_string_value(value) : text);
    }
    text_table_finish(&table, out);
    fputc('\n', out);
}

static void render_modifiers(const json_t *modifiers, FILE *out) {
    text_table table = {0};
    text_table_columns(&table, NAMES("<modifier", ">start", ">end", ">parameters"));
    for (size_t i = 0; i < json_array_size(modifiers); i++) {
        const json_t *item = json_array_get(modifiers, i);
        const size_t count = json_array_size(json_at(item, "params"));
        text_table_cell(&table, "%s", json_text_at(item, "type"));
        text_table_cell(&table, "%g", json_number_at(item, "start_epoch"));
        text_table_cell(&table, json_is_null(json_at(item, "end_epoch")) ? "-" : "%g",
                        json_number_at(item, "end_epoch"));
        text_table_cell(&table, count == 0 ? "-" : "%zu", count);
    }
    text_table_finish(&table, out);
    fputc('\n', out);
}

static void render_dry_run(const json_t *result, FILE *out) {
    render_pairs(json_object_get(result, "plan"), out);
    render_pairs(json_object_get(result, "settings"), out);
    const bool has_modifiers = json_array_size(json_at(result, "modifiers")) > 0;
    text_table table = {0};
    text_table_columns(&table, NAMES(">epoch", ">lr"));
    if (has_modifiers) {
        render_modifiers(json_at(result, "modifiers"), out);
        text_table_columns(&table, NAMES(">weight decay", ">sparsity", "<precision"));
    }
    const json_t *points = json_object_get(result, "schedule");
    for (size_t i = 0; i < json_array_size(points); i++) {
        const json_t *point = json_array_get(points, i);
        text_table_cell(&table, "%g", json_number_at(point, "epoch"));
        text_table_cell(&table, "%.3g", json_number_at(point, "lr"));
        if (has_modifiers) {
            text_table_cell(&table, "%.3g", json_number_at(point, "weight_decay"));
            text_table_cell(&table, "%s", percent_text(json_number_at(point, "sparsity")).text);
            text_table_cell(&table, "%s",
                            json_is_true(json_at(point, "quantized")) ? "INT8" : "float");
        }
    }
    text_table_finish(&table, out);
}

static void train_render(const json_t *result, FILE *out) {
    if (json_is_true(json_object_get(result, "dry_run"))) {
        render_dry_run(result, out);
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
    .version = 4,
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
