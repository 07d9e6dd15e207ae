/* Reads a spec, brings old spellings up to date, and checks it. */
#include "compat/tao/spec.h"

#include "base/log.h"
#include "formats/prototext.h"
#include "workflow/option.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* A centre crop leaves out so many pixels. */
#define CROP_MARGIN 32

static const text_field map_entry[] = {TEXT_FIELD("key"), NUMBER_FIELD("value"), {0}};

static const text_field model_fields[] = {
    TEXT_FIELD("arch"),
    WHOLE_FIELD("n_layers"),
    TEXT_FIELD("input_image_size"),
    {.name = "resize_interpolation_method", .kind = FIELD_WORD},
    FLAG_FIELD("use_batch_norm"),
    FLAG_FIELD("use_bias"),
    FLAG_FIELD("use_pooling"),
    FLAG_FIELD("all_projections"),
    FLAG_FIELD("retain_head"),
    FLAG_FIELD("use_imagenet_head"),
    {.name = "freeze_blocks", .kind = FIELD_WHOLE, .is_repeated = true},
    FLAG_FIELD("freeze_bn"),
    NUMBER_FIELD("dropout"),
    BLOCK_FIELD("batch_norm_config", FIELDS(NUMBER_FIELD("momentum"), NUMBER_FIELD("epsilon"))),
    BLOCK_FIELD(
        "activation",
        FIELDS(TEXT_FIELD("activation_type"),
               {.name = "activation_parameters", .kind = FIELD_ANY_BLOCK, .is_repeated = true})),
    TEXT_FIELD("byom_model"),
    {0},
};

static const text_field optimizer_fields[] = {
    BLOCK_FIELD("sgd", FIELDS(NUMBER_FIELD("lr"), NUMBER_FIELD("decay"), NUMBER_FIELD("momentum"),
                              FLAG_FIELD("nesterov"))),
    BLOCK_FIELD("adam", FIELDS(NUMBER_FIELD("lr"), NUMBER_FIELD("decay"), NUMBER_FIELD("beta_1"),
                               NUMBER_FIELD("beta_2"), NUMBER_FIELD("epsilon"))),
    BLOCK_FIELD("rmsprop", FIELDS(NUMBER_FIELD("lr"), NUMBER_FIELD("decay"), NUMBER_FIELD("rho"),
                                  NUMBER_FIELD("epsilon"))),
    {0},
};

#define STEP_FIELDS NUMBER_FIELD("learning_rate"), WHOLE_FIELD("step_size"), NUMBER_FIELD("gamma")
#define ANNEAL_FIELDS                                                                              \
    NUMBER_FIELD("soft_start"), NUMBER_FIELD("annealing_divider"),                                 \
        {.name = "annealing_points", .kind = FIELD_NUMBER, .is_repeated = true},                   \
        TEXT_FIELD("annealing_points")

static const text_field schedule_fields[] = {
    BLOCK_FIELD("step", FIELDS(STEP_FIELDS)),
    BLOCK_FIELD("soft_anneal", FIELDS(NUMBER_FIELD("learning_rate"), ANNEAL_FIELDS)),
    BLOCK_FIELD("cosine", FIELDS(NUMBER_FIELD("learning_rate"), NUMBER_FIELD("min_lr_ratio"),
                                 NUMBER_FIELD("soft_start"))),

    /* The old, flat form. */
    TEXT_FIELD("scheduler"),
    STEP_FIELDS,
    ANNEAL_FIELDS,
    NUMBER_FIELD("min_lr_ratio"),
    {0},
};

static const text_field train_fields[] = {
    TEXT_FIELD("train_dataset_path"),
    TEXT_FIELD("val_dataset_path"),
    TEXT_FIELD("pretrained_model_path"),
    WHOLE_FIELD("batch_size_per_gpu"),
    WHOLE_FIELD("n_epochs"),
    WHOLE_FIELD("n_workers"),
    BLOCK_FIELD("optimizer", optimizer_fields),
    TEXT_FIELD("optimizer"),
    BLOCK_FIELD("lr_config", schedule_fields),
    BLOCK_FIELD("reg_config",
                FIELDS(TEXT_FIELD("type"), TEXT_FIELD("scope"), NUMBER_FIELD("weight_decay"))),
    TEXT_FIELD("preprocess_mode"),
    {.name = "image_mean", .kind = FIELD_BLOCK, .is_repeated = true, .fields = map_entry},
    FLAG_FIELD("enable_random_crop"),
    FLAG_FIELD("enable_center_crop"),
    FLAG_FIELD("enable_color_augmentation"),
    FLAG_FIELD("disable_horizontal_flip"),
    NUMBER_FIELD("mixup_alpha"),
    NUMBER_FIELD("label_smoothing"),
    WHOLE_FIELD("random_seed"),
    {.name = "model_parallelism", .kind = FIELD_NUMBER, .is_repeated = true},
    {.name = "visualizer", .kind = FIELD_ANY_BLOCK},
    {0},
};

static const text_field evaluation_fields[] = {
    TEXT_FIELD("eval_dataset_path"),
    TEXT_FIELD("model_path"),
    WHOLE_FIELD("top_k"),
    WHOLE_FIELD("batch_size"),
    WHOLE_FIELD("n_workers"),
    FLAG_FIELD("enable_center_crop"),
    NUMBER_FIELD("conf_threshold"),
    {0},
};

static const text_field spec_fields[] = {
    BLOCK_FIELD("model_config", model_fields),
    BLOCK_FIELD("train_config", train_fields),
    BLOCK_FIELD("eval_config", evaluation_fields),
    {0},
};

/* The old spelling names only the optimizer; these are the settings of the later stock specs. */
static json_t *usual_optimizer(const char *name) {
    return strcasecmp(name, "sgd") == 0 ? json_pack("{s:{s:f}}", "sgd", "momentum", 0.9)
           : strcasecmp(name, "adam") == 0
               ? json_pack("{s:{s:f, s:f}}", "adam", "beta_1", 0.9, "beta_2", 0.999)
               : json_object();
}

/* From "0.3, 0.6, 0.8". What is no number becomes 0, which no check lets pass. */
static json_t *points_of(const char *text) {
    json_t *points = json_array();
    for (char *end; *text != '\0'; text = end + strspn(end, ", ")) {
        json_push(&points, json_real(strtod(text, &end)));
        end += end == text;
    }
    return points;
}

static pare_status modernize(json_t *spec, pare_error *error) {
    json_t *training = json_at(spec, "train_config");
    int failure = 0;
    if (json_is_string(json_at(training, "optimizer"))) {
        failure |= json_object_set_new(training, "optimizer",
                                       usual_optimizer(json_text_at(training, "optimizer")));
    }
    if (json_at(training, "lr_config.scheduler") != NULL) {
        json_t *flat = json_at(training, "lr_config");
        failure |= json_object_set_new(training, "lr_config",
                                       json_pack("{s:O}", json_text_at(flat, "scheduler"), flat));
    }
    json_t *annealing = json_at(training, "lr_config.soft_anneal");
    if (json_is_string(json_at(annealing, "annealing_points"))) {
        failure |= json_object_set_new(annealing, "annealing_points",
                                       points_of(json_text_at(annealing, "annealing_points")));
    }
    if (training != NULL && json_at(training, "preprocess_mode") == NULL) {
        failure |= json_object_set_new(training, "preprocess_mode", json_string("caffe"));
    }
    return failure == 0 ? PARE_OK : error_out_of_memory(error);
}

/* A rule holds where the block of its field is there. */
typedef struct field_rule {
    spec_use use;
    step_option field;
} field_rule;

#define REQUIRED(path)                                                                             \
    { .name = (path), .type = OPTION_TEXT }
#define AT_LEAST(path, least)                                                                      \
    { .name = (path), .type = OPTION_NUMBER, .min = (least) }
#define ABOVE_ZERO(path)                                                                           \
    { .name = (path), .type = OPTION_NUMBER, .excludes_min = true }
#define SHARE(path)                                                                                \
    { .name = (path), .type = OPTION_NUMBER, .max = 1 }
#define BELOW_ONE(path)                                                                            \
    { .name = (path), .type = OPTION_NUMBER, .max = 1, .excludes_max = true }
#define CHOICE(path, ...)                                                                          \
    { .name = (path), .type = OPTION_CHOICE, .choices = NAMES(__VA_ARGS__) }

static const field_rule rules[] = {
    {SPEC_FOR_INPUT, CHOICE("train_config.preprocess_mode", "caffe", "torch", "tf")},
    {SPEC_FOR_TRAINING, REQUIRED("model_config.arch")},
    {SPEC_FOR_TRAINING, SHARE("model_config.batch_norm_config.momentum")},
    {SPEC_FOR_TRAINING, SHARE("model_config.batch_norm_config.epsilon")},
    {SPEC_FOR_TRAINING, REQUIRED("train_config.train_dataset_path")},
    {SPEC_FOR_TRAINING, REQUIRED("train_config.val_dataset_path")},
    {SPEC_FOR_TRAINING,
     {.name = "train_config.batch_size_per_gpu", .type = OPTION_NUMBER, .min = 1, .max = 65536}},
    {SPEC_FOR_TRAINING,
     {.name = "train_config.n_epochs", .type = OPTION_NUMBER, .min = 1, .max = 1e6}},
    {SPEC_FOR_TRAINING, {.name = "train_config.mixup_alpha", .type = OPTION_NUMBER, .max = 100}},
    {SPEC_FOR_TRAINING, BELOW_ONE("train_config.label_smoothing")},
    {SPEC_FOR_TRAINING, BELOW_ONE("train_config.optimizer.sgd.momentum")},
    {SPEC_FOR_TRAINING, AT_LEAST("train_config.optimizer.sgd.decay", 0)},
    {SPEC_FOR_TRAINING, BELOW_ONE("train_config.optimizer.adam.beta_1")},
    {SPEC_FOR_TRAINING, BELOW_ONE("train_config.optimizer.adam.beta_2")},
    {SPEC_FOR_TRAINING, AT_LEAST("train_config.optimizer.adam.epsilon", 0)},
    {SPEC_FOR_TRAINING, AT_LEAST("train_config.optimizer.adam.decay", 0)},
    {SPEC_FOR_TRAINING, BELOW_ONE("train_config.optimizer.rmsprop.rho")},
    {SPEC_FOR_TRAINING, AT_LEAST("train_config.optimizer.rmsprop.epsilon", 0)},
    {SPEC_FOR_TRAINING, AT_LEAST("train_config.optimizer.rmsprop.decay", 0)},
    {SPEC_FOR_TRAINING, ABOVE_ZERO("train_config.lr_config.step.learning_rate")},
    {SPEC_FOR_TRAINING,
     {.name = "train_config.lr_config.step.step_size",
      .type = OPTION_NUMBER,
      .min = 1,
      .max = 100}},
    {SPEC_FOR_TRAINING, SHARE("train_config.lr_config.step.gamma")},
    {SPEC_FOR_TRAINING, ABOVE_ZERO("train_config.lr_config.soft_anneal.learning_rate")},
    {SPEC_FOR_TRAINING, SHARE("train_config.lr_config.soft_anneal.soft_start")},
    {SPEC_FOR_TRAINING, AT_LEAST("train_config.lr_config.soft_anneal.annealing_divider", 1)},
    {SPEC_FOR_TRAINING, ABOVE_ZERO("train_config.lr_config.cosine.learning_rate")},
    {SPEC_FOR_TRAINING, SHARE("train_config.lr_config.cosine.soft_start")},
    {SPEC_FOR_TRAINING, SHARE("train_config.lr_config.cosine.min_lr_ratio")},
    {SPEC_FOR_TRAINING, CHOICE("train_config.reg_config.type", "L1", "L2", "None")},
    {SPEC_FOR_TRAINING, BELOW_ONE("train_config.reg_config.weight_decay")},
    {SPEC_FOR_EVALUATION, REQUIRED("eval_config.eval_dataset_path")},
    {SPEC_FOR_EVALUATION, REQUIRED("eval_config.model_path")},
};

static pare_status check_field(const json_t *spec, const step_option *field, arena *memory,
                               pare_error *error) {
    const char *block =
        arena_format(memory, "%.*s", (int)(strrchr(field->name, '.') - field->name), field->name);
    const json_t *value = json_at(spec, field->name);
    const char *text = value != NULL                  ? json_scalar_text(value, memory)
                       : field->type == OPTION_NUMBER ? "0"
                                                      : "";
    if (block == NULL || text == NULL) {
        return error_out_of_memory(error);
    }
    const char *parsed;
    if (json_at(spec, block) == NULL ||
        (*text != '\0' && option_parse(field, text, memory, &parsed, NULL) == PARE_OK)) {
        return PARE_OK;
    }
    return field->type == OPTION_TEXT
               ? error_set(error, PARE_BAD_FILE, "%s is missing", field->name)
               : error_set(error, PARE_BAD_FILE, "%s takes %s, not '%.80s'", field->name,
                           option_domain(field).text, text);
}

static pare_status check_one_of(const json_t *spec, const char *path, const char *const *names,
                                pare_error *error) {
    const json_t *block = json_at(spec, path);
    for (size_t i = 0; names[i] != NULL; i++) {
        if (json_object_size(block) == 1 && json_at(block, names[i]) != NULL) {
            return PARE_OK;
        }
    }
    return error_set(error, PARE_BAD_FILE, "%s needs exactly one of %s, %s and %s", path, names[0],
                     names[1], names[2]);
}

static pare_status check_training(const json_t *spec, pare_error *error) {
    TRY(check_one_of(spec, "train_config.optimizer", NAMES("sgd", "adam", "rmsprop"), error));
    TRY(check_one_of(spec, "train_config.lr_config", NAMES("step", "soft_anneal", "cosine"),
                     error));
    const json_t *annealing = json_at(spec, "train_config.lr_config.soft_anneal");
    const json_t *points = json_at(annealing, "annealing_points");
    double last = json_number_at(annealing, "soft_start");
    for (size_t i = 0; i < json_array_size(points); i++) {
        const double point = json_number_value(json_array_get(points, i));
        if (!(point > last && point <= 1)) {
            return error_set(error, PARE_BAD_FILE,
                             "annealing_points must rise from above soft_start to at most 1");
        }
        last = point;
    }
    return PARE_OK;
}

static bool read_sides(const json_t *spec, long sides[3]) {
    const char *text = json_text_at(spec, "model_config.input_image_size");
    for (int i = 0; i < 3; i++) {
        char *end;
        sides[i] = strtol(text, &end, 10);
        text = end + strspn(end, ", ");
    }
    return *text == '\0' && (sides[0] == 1 || sides[0] == 3) && MIN(sides[1], sides[2]) >= 16 &&
           MAX(sides[1], sides[2]) <= PREPROCESS_SIDE_LIMIT;
}

/* NaN where image_mean has no such key. */
static double given_mean(const json_t *spec, const char *key) {
    const json_t *entries = json_at(spec, "train_config.image_mean");
    double mean = NAN;
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        mean = strcmp(json_text_at(entry, "key"), key) == 0 ? json_number_at(entry, "value") : mean;
    }
    return mean;
}

static bool is_bicubic(const json_t *spec) {
    const char *method = json_text_at(spec, "model_config.resize_interpolation_method");
    return strcmp(method, "BICUBIC") == 0 || strcmp(method, "1") == 0;
}

static pare_status check_input(const json_t *spec, pare_error *error) {
    long sides[3];
    if (!read_sides(spec, sides)) {
        return error_set(
            error, PARE_BAD_FILE,
            "model_config.input_image_size takes \"C,H,W\": 1 or 3 channels, and sides of 16 to %d",
            PREPROCESS_SIDE_LIMIT);
    }
    const char *method = json_text_at(spec, "model_config.resize_interpolation_method");
    if (!is_bicubic(spec) && *method != '\0' && strcmp(method, "BILINEAR") != 0 &&
        strcmp(method, "0") != 0) {
        return error_set(error, PARE_BAD_FILE,
                         "resize_interpolation_method takes BILINEAR or BICUBIC, not %s", method);
    }
    const double sum = sides[0] == 1
                           ? given_mean(spec, "l")
                           : given_mean(spec, "r") + given_mean(spec, "g") + given_mean(spec, "b");
    return json_at(spec, "train_config.image_mean") == NULL || !isnan(sum)
               ? PARE_OK
               : error_set(error, PARE_BAD_FILE, "image_mean needs %s",
                           sides[0] == 1 ? "the key l, for grey" : "the keys r, g and b");
}

static pare_status check(json_t *spec, spec_use use, arena *memory, pare_error *error) {
    for (const char *const *block = NAMES("model_config", "train_config",
                                          use == SPEC_FOR_EVALUATION ? "eval_config" : NULL);
         *block != NULL; block++) {
        if (json_at(spec, *block) == NULL) {
            return error_set(error, PARE_BAD_FILE, "it has no %s", *block);
        }
    }
    TRY(modernize(spec, error));
    TRY(check_input(spec, error));
    for (size_t i = 0; i < ARRAY_COUNT(rules); i++) {
        TRY(rules[i].use == use || rules[i].use == SPEC_FOR_INPUT
                ? check_field(spec, &rules[i].field, memory, error)
                : PARE_OK);
    }
    return use == SPEC_FOR_TRAINING ? check_training(spec, error) : PARE_OK;
}

pare_status spec_read(const char *path, spec_use use, json_t **out, pare_error *error) {
    TRY(prototext_read(path, spec_fields, out, error));
    arena memory = {0};
    const pare_status status = check(*out, use, &memory, error);
    arena_release(&memory);
    return status == PARE_OK ? PARE_OK : error_prepend(error, status, "%s", path);
}

static void set_normalization(const json_t *spec, preprocess_spec *out) {
    static const char *const caffe_keys[] = {"b", "g", "r", "l"};
    static const double caffe_means[] = {103.939, 116.779, 123.68, 117.3786};
    static const double torch_means[] = {0.485, 0.456, 0.406, 0.449};
    const char *mode = json_text_at(spec, "train_config.preprocess_mode");
    const bool is_caffe = strcasecmp(mode, "caffe") == 0;
    const bool is_torch = strcasecmp(mode, "torch") == 0;
    out->is_bgr = is_caffe && out->channels == 3;
    for (int i = 0; i < MIN(out->channels, 3); i++) {
        const int row = out->channels == 1 ? 3 : i;
        const double given = given_mean(spec, caffe_keys[row]);
        out->mean[i] = (float)(is_caffe   ? (isnan(given) ? caffe_means[row] : given)
                               : is_torch ? 255 * torch_means[row]
                                          : 127.5);

        /* TAO's "torch" has one deviation for all channels. */
        out->scale[i] = (float)(is_caffe ? 1 : is_torch ? 1 / (255 * 0.224) : 1 / 127.5);
    }
}

preprocess_spec spec_preprocessing(const json_t *spec, const char *block) {
    long sides[3];
    read_sides(spec, sides);
    const bool crops = spec_flag(json_at(spec, block), "enable_center_crop");

    /* A hair more than the margin, as the size to cover is rounded down. */
    const double shorter = (double)MIN(sides[1], sides[2]);
    preprocess_spec result = {.channels = (int)sides[0],
                              .height = (int)sides[1],
                              .width = (int)sides[2],
                              .rule = crops ? RESIZE_CENTER_CROP : RESIZE_STRETCH,
                              .filter = is_bicubic(spec) ? FILTER_BICUBIC : FILTER_BILINEAR,
                              .crop_fraction =
                                  crops ? shorter / (shorter + CROP_MARGIN + 1e-6) : 1};
    set_normalization(spec, &result);
    return result;
}

void spec_warn_unused(const json_t *spec, const char *const *paths) {
    for (; *paths != NULL; paths++) {
        const json_t *value = json_at(spec, *paths);
        if (json_is_object(value) || json_is_array(value) || json_is_true(value) ||
            json_number_value(value) != 0 || json_string_length(value) > 0) {
            log_warning("%s has no effect here", *paths);
        }
    }
}
