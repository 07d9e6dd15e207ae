/* Lists of candidates, and their JSON. */
#include "search/candidate.h"

#include <string.h>

pare_status candidate_list_add(candidate_list *list, candidate *item, arena *memory,
                               pare_error *error) {
    candidate **items = arena_grow(memory, list->items, list->count, sizeof(candidate *));
    if (items == NULL) {
        return error_out_of_memory(error);
    }
    list->items = items;
    items[list->count++] = item;
    return PARE_OK;
}

candidate *candidate_find(const candidate_list *list, const char *name) {
    for (size_t i = 0; i < list->count; i++) {
        if (strcmp(list->items[i]->name, name) == 0) {
            return list->items[i];
        }
    }
    return NULL;
}

const char *candidate_change_text(const candidate *self, arena *memory) {
    const cut_choice *cut = &self->cut;
    const char *text = "";
    if (cut->sparsity > 0) {
        text = arena_format(memory, ", %g%% zeros", 100 * cut->sparsity);
    }
    if (text != NULL && cut->blocks.count > 0) {
        text = arena_format(memory, ", %zu block%s removed", cut->blocks.count,
                            cut->blocks.count == 1 ? "" : "s");
    }
    if (text != NULL && cut->widths.count > 0) {
        text = arena_format(memory, "%s, %zu width%s cut", text, cut->widths.count,
                            cut->widths.count == 1 ? "" : "s");
    }
    if (text != NULL && cut->size > 0) {
        text = arena_format(memory, "%s, %d pixels", text, cut->size);
    }
    if (text != NULL && text[0] != '\0') {
        return text + strlen(", ");
    }
    if (self->is_trained) {
        return self->training.is_quantization_aware ? "training with INT8 rounding"
                                                    : "more training";
    }
    return self->is_integer ? "int8" : "fp32";
}

static void add_unless_zero(json_t **object, const char *key, double number) {
    if (number != 0) {
        json_merge(object, json_pack("{s:f}", key, number));
    }
}

static json_t *describe_texts(const text_list *list) {
    json_t *array = json_array();
    for (size_t i = 0; i < list->count; i++) {
        json_push(&array, json_text(list->items[i]));
    }
    return array;
}

json_t *candidate_prune_options(const candidate *self) {
    const cut_choice *cut = &self->cut;
    return cut->sparsity > 0
               ? json_pack("{s:f, s:s, s:s, s:o}", "sparsity", cut->sparsity, "pattern", "block4",
                           "ranking", "layer", "exclude", describe_texts(&cut->dense_layers))
               : json_pack("{s:o, s:o}", "drop-block", describe_texts(&cut->blocks), "width",
                           describe_texts(&cut->widths));
}

json_t *candidate_train_options(const candidate *self) {
    const training_choice *how = &self->training;
    json_t *options =
        self->cut.size > 0 ? json_pack("{s:i}", "size", self->cut.size) : json_object();
    json_merge(&options, json_pack("{s:I, s:i}", "seed", how->seed, "threads", how->thread_count));
    json_merge(&options, how->teacher_weight > 0 ? json_pack("{s:b, s:f}", "validate", false,
                                                             "teacher-weight", how->teacher_weight)
                                                 : json_pack("{s:b}", "unlabelled", true));
    json_merge(&options, json_pack("{s:s*, s:o*, s:s*}", "device", how->device, "qat",
                                   how->is_quantization_aware ? json_true() : NULL, "optimizer",
                                   how->uses_sgd ? "sgd" : NULL));
    add_unless_zero(&options, "mixup", how->mixup);
    add_unless_zero(&options, "epochs", how->epochs);
    if (how->flips.is_set) {
        json_merge(&options, json_pack("{s:b}", "flip", how->flips.value));
    }
    return options;
}

json_t *candidate_figures(const candidate *self, const char *accuracy_key) {
    json_t *figures =
        json_pack("{s:f, s:f, s:f, s:I, s:I, s:f, s:i, s:I, s:{s:f}}", accuracy_key, self->accuracy,
                  "drop", self->drop, "cautious_drop", self->cautious_drop, "params", self->params,
                  "macs", self->macs, "sparsity", self->sparsity, "size", self->input_width,
                  "file_bytes", self->file_bytes, "latency_ms", "median", self->latency_ms);
    add_unless_zero(&figures, "predicted_ms", self->predicted_ms);
    return figures;
}

json_t *candidate_to_json(const candidate *self, const char *accuracy_key) {
    json_t *stored = json_pack("{s:s, s:s*, s:s}", "name", self->name, "parent",
                               self->parent == NULL ? NULL : self->parent->name, "precision",
                               self->is_integer ? "int8" : "fp32");
    if (cut_needs_pruning(&self->cut)) {
        json_merge(&stored, json_pack("{s:o}", "cut", candidate_prune_options(self)));
    }
    if (self->is_trained) {
        json_merge(&stored, json_pack("{s:o, s:f, s:f}", "training", candidate_train_options(self),
                                      "round_seconds", self->round_seconds, "end_seconds",
                                      self->end_seconds));
    }
    add_unless_zero(&stored, "predicted_share", self->cut.share);
    add_unless_zero(&stored, "predicted_ms", self->predicted_ms);
    add_unless_zero(&stored, "probed_pace", self->probed_pace);
    if (self->latency_ms > 0) {
        json_merge(&stored, candidate_figures(self, accuracy_key));
    }
    return stored;
}

/* Running out of memory sticks to the arena. */
static text_list read_texts(const json_t *array, arena *memory) {
    text_list list = {0};
    for (size_t i = 0; i < json_array_size(array); i++) {
        const char *text = json_string_value(json_array_get(array, i));
        text_list_add(&list, arena_text(memory, text == NULL ? "" : text), memory, NULL);
    }
    return list;
}

static training_choice read_training(const json_t *options, arena *memory) {
    const json_t *flip = json_at(options, "flip");
    const char *device = json_string_value(json_at(options, "device"));
    return (training_choice){.seed = json_integer_at(options, "seed"),
                             .thread_count = (int)json_integer_at(options, "threads"),
                             .device = device == NULL ? NULL : arena_text(memory, device),
                             .teacher_weight = json_number_at(options, "teacher-weight"),
                             .is_quantization_aware = json_is_true(json_at(options, "qat")),
                             .uses_sgd = json_at(options, "optimizer") != NULL,
                             .mixup = json_number_at(options, "mixup"),
                             .epochs = json_number_at(options, "epochs"),
                             .flips = {flip != NULL, json_is_true(flip)}};
}

pare_status candidate_from_json(const json_t *stored, const char *accuracy_key,
                                const candidate_list *earlier, arena *memory, candidate **out,
                                pare_error *error) {
    const candidate self = {
        .name = arena_text(memory, json_text_at(stored, "name")),
        .parent = candidate_find(earlier, json_text_at(stored, "parent")),
        .is_integer = strcmp(json_text_at(stored, "precision"), "int8") == 0,
        .is_trained = json_at(stored, "training") != NULL,
        .cut = {.share = json_number_at(stored, "predicted_share"),
                .blocks = read_texts(json_at(stored, "cut.drop-block"), memory),
                .widths = read_texts(json_at(stored, "cut.width"), memory),
                .size = (int)json_integer_at(stored, "training.size"),
                .sparsity = json_number_at(stored, "cut.sparsity"),
                .dense_layers = read_texts(json_at(stored, "cut.exclude"), memory)},
        .training = read_training(json_at(stored, "training"), memory),
        .predicted_ms = json_number_at(stored, "predicted_ms"),
        .round_seconds = json_number_at(stored, "round_seconds"),
        .end_seconds = json_number_at(stored, "end_seconds"),
        .probed_pace = json_number_at(stored, "probed_pace"),
        .latency_ms = json_number_at(stored, "latency_ms.median"),
        .accuracy = json_number_at(stored, accuracy_key),
        .drop = json_number_at(stored, "drop"),
        .cautious_drop = json_number_at(stored, "cautious_drop"),
        .sparsity = json_number_at(stored, "sparsity"),
        .file_bytes = json_integer_at(stored, "file_bytes"),
        .params = json_integer_at(stored, "params"),
        .macs = json_integer_at(stored, "macs"),
        .input_width = (int)json_integer_at(stored, "size")};
    *out = arena_copy(memory, &self, 1, sizeof self);
    if (memory->failed) {
        return error_out_of_memory(error);
    }
    if (self.parent == NULL && (earlier->count > 0 || self.is_trained)) {
        return error_set(error, PARE_BAD_FILE, "its candidate '%s' has no parent", self.name);
    }
    return PARE_OK;
}
