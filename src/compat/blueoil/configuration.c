/* Reads, completes and writes configurations. */
#include "compat/blueoil/configuration.h"

#include "base/file.h"
#include "base/log.h"
#include "data/augmentors.h"
#include "formats/text.h"
#include "workflow/step.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define CONFIGURATION_VERSION 1
#define QUANTIZED_ENDING "Quantize"

#define WHAT_TO_WRITE                                                                              \
    "write the short YAML form instead, with network_name, dataset, trainer and common, as "       \
    "examples/blueoil.yaml has it"

typedef enum setting_kind {
    SETTING_TEXT,
    SETTING_COUNT,
    SETTING_NUMBER,
    SETTING_FLAG,
    SETTING_SIZE,
    SETTING_AUGMENTORS,
} setting_kind;

/* Tasks and the formats that suit them are in one order. Those of one section are adjacent. */
static const struct setting_rule {
    const char *key;
    setting_kind kind;
    const char *fallback; /* As JSON. */
    const char *const *choices;
} setting_rules[] = {
    {"version", .kind = SETTING_COUNT, .fallback = "1"},
    {"task_type", .choices = NAMES("classification", "object_detection", "semantic_segmentation")},
    {.key = "network_name"},
    {"dataset.format", .choices = NAMES("Caltech101", "OpenImagesV4", "CamvidCustom")},
    {.key = "dataset.data_dir"},
    {.key = "dataset.train_path"},
    {.key = "dataset.test_path"},
    {"trainer.batch_size", .kind = SETTING_COUNT},
    {"trainer.epochs", SETTING_COUNT, .fallback = "100"},
    {"trainer.optimizer", .fallback = "\"Momentum\"", .choices = NAMES("Momentum", "Adam")},
    {"trainer.initial_learning_rate", SETTING_NUMBER, .fallback = "0.001"},
    {"trainer.learning_rate_schedule", .fallback = "\"constant\"",
     .choices =
         NAMES("constant", "2-step-decay", "3-step-decay", "3-step-decay-with-warmup", "cosine")},
    {"trainer.save_checkpoint_steps", SETTING_COUNT, .fallback = "1000"},
    {"trainer.keep_checkpoint_max", SETTING_COUNT, .fallback = "5"},
    {"network.quantize_first_convolution", SETTING_FLAG, .fallback = "true"},
    {"common.image_size", SETTING_SIZE, .fallback = "[128, 128]"},
    {"common.pretrain_model", .kind = SETTING_FLAG},
    {"common.dataset_prefetch", .kind = SETTING_FLAG},
    {"common.data_augmentation", SETTING_AUGMENTORS, .fallback = "[]"},
};

static const struct setting_rule *find_rule(const char *key, name_guess *guess) {
    for (size_t i = 0; i < ARRAY_COUNT(setting_rules); i++) {
        if (strcmp(setting_rules[i].key, key) == 0) {
            return &setting_rules[i];
        }
        name_guess_offer(guess, setting_rules[i].key);
    }
    return NULL;
}

static int find_word(const char *const *words, const char *text) {
    for (int i = 0; words[i] != NULL; i++) {
        if (strcasecmp(words[i], text) == 0) {
            return i;
        }
    }
    return -1;
}

/* These give NULL for a value that is not of their kind. */

static json_t *read_count(const yaml_value *value, double most) {
    double number;
    return value->kind == YAML_TEXT && text_to_number(value->text, &number) && number >= 1 &&
                   number <= most && number == floor(number)
               ? json_integer((json_int_t)number)
               : NULL;
}

static json_t *read_scalar(const struct setting_rule *rule, const char *text) {
    double number;
    if (rule->kind == SETTING_NUMBER) {
        return text_to_number(text, &number) && number > 0 ? json_real(number) : NULL;
    }
    const int word =
        find_word(rule->kind == SETTING_FLAG ? NAMES("false", "true", "no", "yes", "off", "on")
                  : rule->choices != NULL    ? rule->choices
                                             : NAMES(text),
                  text);
    return word < 0                     ? NULL
           : rule->kind == SETTING_FLAG ? json_boolean(word % 2)
           : rule->choices != NULL      ? json_string(rule->choices[word])
                                        : json_string(text);
}

/* Blueoil writes a pair as Python does, which YAML takes for text. */
static const char *parameter_text(const yaml_value *value, arena *memory) {
    char *text = arena_text(memory, value->kind == YAML_TEXT ? value->text : "");
    for (size_t i = 0; i < value->count; i++) {
        const yaml_value *item = value->entries[i].value;
        text = arena_format(memory, "%s%s%s%s", i == 0 ? "[" : text, i == 0 ? "" : ", ",
                            item->kind == YAML_TEXT ? item->text : "?",
                            i + 1 == value->count ? "]" : "");
    }
    for (char *letter = text; letter != NULL && *letter != '\0'; letter++) {
        *letter = (char)(*letter == '(' ? '[' : *letter == ')' ? ']' : *letter);
    }
    return text == NULL || strcmp(text, "None") == 0 ? "" : text;
}

/* As --augment takes it. Its parameters are a map, or a list of maps. */
static const char *augmentor_text(const yaml_value *item, arena *memory) {
    if (item->kind != YAML_MAP || item->count != 1) {
        return item->kind == YAML_TEXT ? item->text : "";
    }
    const yaml_value *given = item->entries[0].value;
    const char *list = given->kind == YAML_TEXT ? given->text : "";
    for (size_t i = 0; i < given->count; i++) {
        const yaml_value *part = given->entries[i].value;
        const yaml_entry *entry = given->kind == YAML_MAP ? &given->entries[i]
                                  : part->count == 1      ? part->entries
                                                          : NULL;
        list = arena_format(memory, "%s%s%s: %s", list, i == 0 ? "" : ", ",
                            entry == NULL || entry->key == NULL ? "?" : entry->key,
                            entry == NULL ? "" : parameter_text(entry->value, memory));
    }
    return arena_format(memory, "%s: {%s}", item->entries[0].key, list);
}

static pare_status read_augmentors(const yaml_value *list, arena *memory, json_t *out,
                                   pare_error *error) {
    for (size_t i = 0; i < list->count; i++) {
        const char *text = augmentor_text(list->entries[i].value, memory);
        TRY(memory->failed ? error_out_of_memory(error)
                           : augmentor_parse(text, &(augmentor){0}, error));
        TRY(json_array_append_new(out, json_string(text)) == 0 ? PARE_OK
                                                               : error_out_of_memory(error));
    }
    return PARE_OK;
}

static pare_status refuse_value(const struct setting_rule *rule, arena *memory, pare_error *error) {
    static const char *const kinds[] = {"a text in UTF-8",  "a whole number above 0",
                                        "a number above 0", "true or false",
                                        "[height, width]",  "a list"};
    const char *wanted = rule->choices == NULL ? kinds[rule->kind] : rule->choices[0];
    for (size_t i = 1; rule->choices != NULL && rule->choices[i] != NULL; i++) {
        wanted = arena_format(memory, "%s or %s", wanted, rule->choices[i]);
    }
    return error_set(error, PARE_BAD_FILE, "%s must be %s", rule->key, wanted);
}

static pare_status read_setting(json_t *settings, const char *key, const yaml_value *value,
                                arena *memory, pare_error *error) {
    name_guess guess = {.typed = key};
    const struct setting_rule *rule = find_rule(key, &guess);
    if (rule == NULL) {
        return strspn(key, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_") > 2
                   ? error_set(error, PARE_BAD_FILE,
                               "'%s' is of Blueoil's full configuration; " WHAT_TO_WRITE, key)
                   : error_set(error, PARE_BAD_FILE,
                               "there is no setting '%s'; the nearest is '%s'", key, guess.nearest);
    }
    if (value->kind == YAML_NOTHING || (value->kind == YAML_TEXT && value->text[0] == '\0')) {
        json_object_del(settings, key);
        return PARE_OK;
    }
    json_t *read = NULL;
    if (rule->kind == SETTING_COUNT) {
        read = read_count(value, INT32_MAX);
    } else if (rule->kind == SETTING_SIZE && value->kind == YAML_LIST && value->count == 2) {
        read = json_pack("[o, o]", read_count(value->entries[0].value, 8192),
                         read_count(value->entries[1].value, 8192));
    } else if (rule->kind == SETTING_AUGMENTORS && value->kind == YAML_LIST) {
        read = json_array();
    } else if (rule->kind < SETTING_SIZE && value->kind == YAML_TEXT) {
        read = read_scalar(rule, value->text);
    }
    if (json_object_set_new(settings, key, read) != 0) {
        return refuse_value(rule, memory, error);
    }
    return rule->kind == SETTING_AUGMENTORS &&
                   read_augmentors(value, memory, read, error) != PARE_OK
               ? PARE_BAD_FILE
               : PARE_OK;
}

static pare_status merge_tree(json_t *settings, const char *path, arena *memory,
                              pare_error *error) {
    const yaml_value *root;
    TRY(yaml_read(path, memory, &root, error));
    if (root->kind != YAML_MAP) {
        return error_set(error, PARE_BAD_FILE, "'%s' holds no settings; " WHAT_TO_WRITE, path);
    }
    const yaml_entry *version = yaml_find(root, "version");
    if (version != NULL && version->value->kind == YAML_TEXT &&
        strtod(version->value->text, NULL) > CONFIGURATION_VERSION) {
        return error_set(error, PARE_NEWER_VERSION, "a newer pare wrote '%s'; upgrade pare", path);
    }
    for (size_t i = 0; i < root->count; i++) {
        const yaml_entry *top = &root->entries[i];
        const bool is_section =
            find_word(NAMES("dataset", "trainer", "network", "common"), top->key) >= 0 &&
            (top->value->kind == YAML_MAP || top->value->kind == YAML_NOTHING);
        for (size_t k = 0; k < (is_section ? top->value->count : 1); k++) {
            const yaml_entry *entry = is_section ? &top->value->entries[k] : top;
            const char *key =
                is_section ? arena_format(memory, "%s.%s", top->key, entry->key) : top->key;
            const pare_status status =
                key == NULL ? error_out_of_memory(error)
                            : read_setting(settings, key, entry->value, memory, error);
            if (status != PARE_OK) {
                return error_prepend(error, status, "%s:%d", path, entry->line);
            }
        }
    }
    return PARE_OK;
}

pare_status configuration_merge_file(json_t *settings, const char *path, pare_error *error) {
    if (path_has_extension(path, ".py")) {
        return error_set(error, PARE_UNSUPPORTED,
                         "'%s' is Python, which pare does not run; " WHAT_TO_WRITE, path);
    }
    arena memory = {0};
    const pare_status status = merge_tree(settings, path, &memory, error);
    arena_release(&memory);
    return status;
}

/* In Blueoil's wizard, "ResNet" is LmResnet. */
static pare_status find_network(const char *name, network_choice *out, pare_error *error) {
    if (name == NULL) {
        return error_set(error, PARE_BAD_FILE, "the configuration has no network_name");
    }
    out->is_quantized = path_has_extension(name, QUANTIZED_ENDING);
    char stem[64];
    snprintf(stem, sizeof stem, "%.*s",
             (int)(strlen(name) - out->is_quantized * strlen(QUANTIZED_ENDING)), name);
    out->design = architecture_find(strcasecmp(stem, "ResNet") == 0 ? "lm_resnet" : stem);
    if (out->design == NULL || out->design->backbone_name != NULL) {
        return error_set(
            error, PARE_UNSUPPORTED,
            "there is no network '%s'; take LmnetV1, LmResnet, LMFYolo, LmSegnetV1 or a "
            "built-in classifier, with " QUANTIZED_ENDING " after it for w1a2",
            name);
    }
    out->task = out->design->task != NULL ? out->design->task : TASK_CLASSIFY;
    return PARE_OK;
}

static void set_default(json_t *settings, const char *key, json_t *value) {
    json_t *one = json_pack("{s:o}", key, value);
    json_object_update_missing(settings, one);
    json_decref(one);
}

pare_status configuration_complete(json_t *settings, network_choice *out, pare_error *error) {
    static const int batch_sizes[] = {10, 16, 8};
    TRY(find_network(setting_text(settings, "network_name"), out, error));
    const int task = find_word(NAMES(TASK_CLASSIFY, TASK_DETECT, TASK_SEGMENT), out->task);
    for (const char *const *key = NAMES("task_type", "dataset.format"); *key != NULL; key++) {
        const char *wanted = find_rule(*key, &(name_guess){.typed = *key})->choices[task];
        if (setting_text(settings, *key) != NULL &&
            strcmp(setting_text(settings, *key), wanted) != 0) {
            return error_set(error, PARE_BAD_FILE, "%s is %s, but %s needs %s", *key,
                             setting_text(settings, *key), setting_text(settings, "network_name"),
                             wanted);
        }
    }
    set_default(settings, "task_type", json_string(setting_rules[1].choices[task]));
    set_default(settings, "trainer.batch_size", json_integer(batch_sizes[task]));
    for (size_t i = 0; i < ARRAY_COUNT(setting_rules); i++) {
        if (setting_rules[i].fallback != NULL) {
            set_default(settings, setting_rules[i].key,
                        json_loads(setting_rules[i].fallback, JSON_DECODE_ANY, NULL));
        }
    }
    const char *schedule = setting_text(settings, "trainer.learning_rate_schedule");
    const int least_epochs = strstr(schedule, "warmup") != NULL  ? 4
                             : strstr(schedule, "decay") != NULL ? 2
                                                                 : 0;
    if (setting_number(settings, "trainer.epochs") < least_epochs) {
        return error_set(error, PARE_BAD_FILE, "%s needs trainer.epochs of %d or more", schedule,
                         least_epochs);
    }
    if (json_is_true(json_object_get(settings, "common.pretrain_model"))) {
        log_warning("pretrain_model has no effect, as in Blueoil");
    }
    if (json_is_false(json_object_get(settings, "common.dataset_prefetch"))) {
        log_warning(
            "dataset_prefetch has no effect; pare reads ahead wherever it has cores to spare");
    }
    return PARE_OK;
}

static void write_setting(const struct setting_rule *rule, const json_t *value, arena *memory,
                          FILE *out) {
    if (rule->kind == SETTING_AUGMENTORS && json_array_size(value) > 0) {
        for (size_t i = 0; i < json_array_size(value); i++) {
            fprintf(out, "\n    - %s", json_string_value(json_array_get(value, i)));
        }
    } else if (json_is_string(value)) {
        const char *text = yaml_quote(json_string_value(value), memory);
        fprintf(out, " %s", text == NULL ? "" : text);
    } else {
        fputc(' ', out);
        json_dumpf(value, out, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    }
    fputc('\n', out);
}

pare_status configuration_save(const json_t *settings, const char *path, pare_error *error) {
    atomic_file file;
    arena memory = {0};
    TRY(atomic_file_open(&file, path, error));
    const char *last_key = "";
    for (size_t i = 0; i < ARRAY_COUNT(setting_rules); i++) {
        const char *key = setting_rules[i].key;
        const char *dot = strchr(key, '.');
        if (json_object_get(settings, key) == NULL) {
            continue;
        }
        if (dot != NULL && strncmp(key, last_key, (size_t)(dot - key) + 1) != 0) {
            fprintf(file.stream, "%.*s:\n", (int)(dot - key), key);
        }
        fprintf(file.stream, dot == NULL ? "%s:" : "  %s:", dot == NULL ? key : dot + 1);
        write_setting(&setting_rules[i], json_object_get(settings, key), &memory, file.stream);
        last_key = key;
    }
    const pare_status status =
        memory.failed ? error_out_of_memory(error) : atomic_file_commit(&file, error);
    atomic_file_abandon(&file);
    arena_release(&memory);
    return status;
}
