/* The types of modifier, and their fields. */
#include "recipe/modifier.h"

#include "recipe/variables.h"

#include <string.h>

#define CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})
#define LEAST_PERIOD 1e-6

/* -1 stands for the first step, or for no end. */
static void read_span(field_reader *reader, modifier *self, double start, double end) {
    self->start = fmax(field_number(reader, "start_epoch", start, -1, EPOCH_LIMIT), 0);
    self->end = field_number(reader, "end_epoch", end, isnan(end) ? 0 : -1, EPOCH_LIMIT);
    self->end = self->end < 0 ? NEVER : self->end;
    if (self->end < self->start) {
        error_format(fields_fail(reader), "it ends at epoch %g, before it starts at %g", self->end,
                     self->start);
    }
}

static void read_frequency(field_reader *reader, modifier *self, double fallback) {
    self->frequency = fmax(field_number(reader, "update_frequency", fallback, -1, EPOCH_LIMIT), 0);
}

/* SparseML accepts the field on its rate modifiers, and sets the rate at every step all the same.
 */
static void skip_frequency(field_reader *reader) {
    field_number(reader, "update_frequency", -1, -1, EPOCH_LIMIT);
}

/* Every step's rate is logged in any case. */
static void read_optimizer_fields(field_reader *reader) {
    field_flag(reader, "constant_logging", false);
    const json_t *groups = field_value(reader, "param_groups", false);
    if (groups != NULL && (json_array_size(groups) > 1 || json_integer_at(groups, "0") != 0)) {
        error_format(fields_fail(reader),
                     "pare's optimizer has one parameter group, so leave out 'param_groups'");
    }
}

static void read_epochs(field_reader *reader, modifier *self) {
    read_span(reader, self, FIELD_REQUIRED, FIELD_REQUIRED);
}

static void read_setting(field_reader *reader, modifier *self) {
    self->start = fmax(field_number(reader, "start_epoch", -1, -1, EPOCH_LIMIT), 0);
    field_number(reader, "end_epoch", -1, -1, EPOCH_LIMIT);
    self->end = NEVER;
    self->first = self->kind == MODIFIER_RATE
                      ? field_number(reader, "learning_rate", FIELD_REQUIRED, 0, 1)
                      : field_number(reader, "weight_decay", FIELD_REQUIRED, 0, 1000);
    read_optimizer_fields(reader);
}

static void read_rate_function(field_reader *reader, modifier *self) {
    read_span(reader, self, FIELD_REQUIRED, FIELD_REQUIRED);
    skip_frequency(reader);
    self->curve =
        (curve_kind)(CURVE_LINEAR + field_choice(reader, "lr_func", -1,
                                                 CHOICES("linear", "cosine", "cyclic_linear")));
    self->first = field_number(reader, "init_lr", FIELD_REQUIRED, 0, 1);
    self->last = field_number(reader, "final_lr", FIELD_REQUIRED, 0, 1);
    self->period = field_number(reader, "cycle_epochs", 1, LEAST_PERIOD, EPOCH_LIMIT);
    read_optimizer_fields(reader);
}

static void read_milestones(field_reader *reader, modifier *self) {
    self->milestones = field_value(reader, "milestones", true);
    bool are_inside = json_is_array(self->milestones);
    for (size_t i = 0; i < json_array_size(self->milestones); i++) {
        const double epoch = json_number_value(json_array_get(self->milestones, i));
        are_inside &= epoch > self->start && epoch < self->end;
    }
    if (!are_inside) {
        error_format(fields_fail(reader),
                     "'milestones' must list epochs between the start and the end");
    }
}

static void read_rate_class(field_reader *reader, modifier *self) {
    static const curve_kind curves[] = {CURVE_STEPS, CURVE_STEPS, CURVE_MILESTONES, CURVE_RESTARTS};
    read_span(reader, self, FIELD_REQUIRED, -1);
    skip_frequency(reader);
    read_optimizer_fields(reader);
    self->first = field_number(reader, "init_lr", FIELD_REQUIRED, 0, 1);
    const int choice = field_choice(
        reader, "lr_class", -1,
        CHOICES("StepLR", "ExponentialLR", "MultiStepLR", "CosineAnnealingWarmRestarts"));
    self->curve = curves[choice];
    field_reader inner = {.fields = field_value(reader, "lr_kwargs", true)};
    if (self->curve == CURVE_RESTARTS) {
        self->last = field_number(&inner, "lr_min", FIELD_REQUIRED, 0, 1);
        self->period =
            field_number(&inner, "cycle_epochs", FIELD_REQUIRED, LEAST_PERIOD, EPOCH_LIMIT);
    } else {
        self->factor = field_number(&inner, "gamma", 0.1, 0, 1000);
        self->period = choice == 0 ? field_number(&inner, "step_size", FIELD_REQUIRED, LEAST_PERIOD,
                                                  EPOCH_LIMIT)
                                   : 1;
    }
    if (self->curve == CURVE_MILESTONES) {
        read_milestones(&inner, self);
    }
    fields_adopt(reader, "lr_kwargs", &inner);
}

static void read_trainable(field_reader *reader, modifier *self) {
    read_span(reader, self, -1, -1);
    self->selectors = field_value(reader, "params", true);
    self->is_trainable = field_flag(reader, "trainable", FIELD_REQUIRED);
    self->is_lenient = !field_flag(reader, "params_strict", true);
}

static void read_distillation(field_reader *reader, modifier *self) {
    read_span(reader, self, -1, -1);
    read_frequency(reader, self, -1);
    self->first = field_number(reader, "hardness", 0.5, 0, 1);
    self->factor = field_number(reader, "temperature", 2, 0.01, 100);

    /* A classifier has one input and one output, whatever these call them. */
    for (const char *const *name = CHOICES("distill_output_keys", "teacher_input_keys");
         *name != NULL; name++) {
        if (json_array_size(field_value(reader, *name, false)) > 1) {
            error_format(fields_fail(reader), "'%s' names several, but a classifier has one",
                         *name);
        }
    }
}

static void read_pattern(field_reader *reader, modifier *self, const char *fallback) {
    const json_t *value = field_value(reader, "mask_type", false);
    const long long filters = json_integer_at(value, "0");
    const long long inputs = json_integer_at(value, "1");
    const char *text = value == NULL ? fallback : json_string_value(value);
    if (json_array_size(value) == 2 && MIN(filters, inputs) > 0 &&
        MAX(filters, inputs) <= INT16_MAX) {
        self->pattern = (mask_pattern){MASK_BLOCKS, (int)filters, (int)inputs, 0};
    } else if (text == NULL || !mask_pattern_parse(text, &self->pattern)) {
        error_format(fields_fail(reader),
                     "'mask_type' must be unstructured, block4, block4x4, a block such "
                     "as [1, 4], '2:4', filter or channel");
    }
    self->keeps_mask = field_flag(reader, "leave_enabled", true);
}

static void check_sparsity(field_reader *reader, const modifier *self, const char *name,
                           double sparsity) {
    if (!(sparsity > 0 && sparsity < 1)) {
        error_format(fields_fail(reader), "'%s' must lie between 0 and 1", name);
    } else if (!mask_pattern_allows(self->pattern, sparsity)) {
        error_format(fields_fail(reader), "with this 'mask_type', '%s' must be %.2g", name,
                     1 - (double)self->pattern.kept / self->pattern.inputs);
    }
}

static void read_final_sparsity(field_reader *reader, modifier *self) {
    json_t *value = field_value(reader, "final_sparsity", true);
    if (!json_is_object(value)) {
        self->last = json_number_value(value);
        check_sparsity(reader, self, "final_sparsity", self->last);
        return;
    }
    self->sparsity_map = value;
    if (self->is_global || json_is_string(self->selectors) ||
        json_array_size(self->selectors) > 0) {
        error_format(fields_fail(reader),
                     "a map as 'final_sparsity' needs 'params: []', and no global sparsity");
    }
    const char *key;
    json_t *names;
    json_object_foreach(value, key, names) {
        double sparsity;
        check_sparsity(reader, self, "final_sparsity",
                       recipe_parse_number(key, &sparsity) ? sparsity : 0);
    }
}

static void read_ramp(field_reader *reader, modifier *self) {
    static const curve_kind curves[] = {CURVE_CUBIC, CURVE_LINEAR, CURVE_INVERSE_CUBIC};
    read_span(reader, self, FIELD_REQUIRED, FIELD_REQUIRED);
    read_frequency(reader, self, -1);
    self->curve =
        curves[field_choice(reader, "inter_func", 0, CHOICES("cubic", "linear", "inverse_cubic"))];
    self->starts_from_present =
        strcmp(json_text_at(reader->fields, "init_sparsity"), "__FROM_PARAM__") == 0;
    if (self->starts_from_present) {
        field_value(reader, "init_sparsity", true);
    } else {
        self->first = field_number(reader, "init_sparsity", FIELD_REQUIRED, 0, 1);
    }
    read_final_sparsity(reader, self);

    /* SparseML reads an empty list here as all prunable layers, for which NULL stands. */
    if (json_is_array(self->selectors) && json_array_size(self->selectors) == 0) {
        self->selectors = NULL;
    }
}

static void read_magnitude(field_reader *reader, modifier *self) {
    self->selectors =
        field_value(reader, "params", !json_is_object(json_at(reader->fields, "final_sparsity")));
    self->is_global =
        field_flag(reader, "global_sparsity", strncmp(self->type, "Global", strlen("Global")) == 0);
    field_choice(reader, "score_type", 0, CHOICES("magnitude"));
    if (field_flag(reader, "phased", false)) {
        error_format(fields_fail(reader), "'phased' must be False; ACDCPruningModifier alternates");
    }
    read_pattern(reader, self, "unstructured");
    read_ramp(reader, self);
}

static void read_structured(field_reader *reader, modifier *self) {
    self->selectors = field_value(reader, "params", false);
    self->groups = field_value(reader, "param_groups", false);
    read_pattern(reader, self, "filter");
    if (self->pattern.kind != MASK_FILTERS && self->pattern.kind != MASK_CHANNELS) {
        error_format(fields_fail(reader), "'mask_type' must be filter or channel");
    }
    if (self->groups != NULL && !json_is_array(self->groups)) {
        error_format(fields_fail(reader), "'param_groups' must be a list of lists of names");
    }
    read_ramp(reader, self);
}

static void read_constant(field_reader *reader, modifier *self) {
    read_span(reader, self, -1, -1);
    read_frequency(reader, self, -1);
    self->selectors = field_value(reader, "params", true);
}

static void read_alternating(field_reader *reader, modifier *self) {
    read_span(reader, self, FIELD_REQUIRED, FIELD_REQUIRED);
    read_frequency(reader, self, FIELD_REQUIRED);
    if (self->frequency == 0) {
        error_format(fields_fail(reader), "'update_frequency' must be above 0");
    }
    self->selectors = field_value(reader, "params", true);
    self->is_global = field_flag(reader, "global_sparsity", true);
    self->resets_momentum = field_flag(reader, "momentum_buffer_reset", true);
    read_pattern(reader, self, "unstructured");
    self->last = field_number(reader, "compression_sparsity", FIELD_REQUIRED, 0, 1);
    check_sparsity(reader, self, "compression_sparsity", self->last);
}

static void read_quantization(field_reader *reader, modifier *self) {
    read_span(reader, self, -1, -1);
    if (self->end != NEVER) {
        error_format(fields_fail(reader), "quantization cannot end, so 'end_epoch' can only be -1");
    }
    modifier_read_quantization(reader, self);
}

static const struct {
    const char *type;
    modifier_kind kind;
    void (*read)(field_reader *reader, modifier *self);
} types[] = {
    {"EpochRangeModifier", MODIFIER_EPOCHS, read_epochs},
    {"SetLearningRateModifier", MODIFIER_RATE, read_setting},
    {"LearningRateFunctionModifier", MODIFIER_RATE, read_rate_function},
    {"LearningRateModifier", MODIFIER_RATE, read_rate_class},
    {"SetWeightDecayModifier", MODIFIER_DECAY, read_setting},
    {"TrainableParamsModifier", MODIFIER_TRAINABLE, read_trainable},
    {"DistillationModifier", MODIFIER_DISTILLATION, read_distillation},
    {"QuantizationModifier", MODIFIER_QUANTIZATION, read_quantization},
    {"GMPruningModifier", MODIFIER_GRADUAL, read_magnitude},
    {"MagnitudePruningModifier", MODIFIER_GRADUAL, read_magnitude},
    {"GlobalMagnitudePruningModifier", MODIFIER_GRADUAL, read_magnitude},
    {"StructuredPruningModifier", MODIFIER_GRADUAL, read_structured},
    {"ConstantPruningModifier", MODIFIER_CONSTANT, read_constant},
    {"ACDCPruningModifier", MODIFIER_ALTERNATING, read_alternating},
};

pare_status modifier_parse(const json_t *item, modifier *out, pare_error *error) {
    *out =
        (modifier){.type = json_text_at(item, "type"), .line = (int)json_integer_at(item, "line")};
    name_guess guess = {.typed = out->type};
    for (size_t i = 0; i < ARRAY_COUNT(types); i++) {
        name_guess_offer(&guess, types[i].type);
        if (strcmp(types[i].type, out->type) == 0) {
            field_reader reader = {.fields = json_at(item, "fields")};
            json_object_del(reader.fields, "log_types");
            out->kind = types[i].kind;
            types[i].read(&reader, out);
            return fields_finish(&reader, error);
        }
    }
    if (strcmp(out->type, "OBSPruningModifier") == 0 ||
        strcmp(out->type, "MFACPruningModifier") == 0) {
        return error_set(error, PARE_UNSUPPORTED,
                         "pare has no such modifier; `pare prune --sparsity --data` is its "
                         "second-order pruning");
    }
    return error_set(error, PARE_UNSUPPORTED, "pare has no such modifier; the nearest is %s",
                     guess.nearest);
}
