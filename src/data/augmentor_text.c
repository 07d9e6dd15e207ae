/* Reads an augmentor and its parameters. */
#include "data/augmentors.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool read_number(const augmentor_parameter *wanted, const yaml_value *value, double *out) {
    if (value->kind != YAML_TEXT) {
        return false;
    }
    for (size_t i = 0; wanted->choices != NULL && wanted->choices[i] != NULL; i++) {
        if (strcasecmp(wanted->choices[i], value->text) == 0) {
            *out = (double)i;
            return true;
        }
    }
    char *end;
    *out = strtod(value->text, &end);
    return wanted->choices == NULL && end != value->text && *end == '\0' && *out >= wanted->low &&
           *out <= wanted->high && (!wanted->is_whole || *out == (double)(int)*out);
}

static pare_status read_parameter(augmentor *self, const yaml_entry *entry, pare_error *error) {
    const augmentor_parameter *wanted = self->type->parameters;
    const augmentor_parameter *end = wanted + AUGMENTOR_PARAMETER_LIMIT;
    name_guess guess = {.typed = entry->key};
    for (; wanted < end && wanted->name != NULL && strcmp(wanted->name, entry->key) != 0;
         wanted++) {
        name_guess_offer(&guess, wanted->name);
    }
    if (wanted == end || wanted->name == NULL) {
        return error_set(error, PARE_INVALID_ARGUMENT, "%s has no '%s'; the nearest is '%s'",
                         self->type->name, entry->key, guess.nearest);
    }
    const yaml_value *value = entry->value;
    if (value->kind == YAML_NOTHING) {
        return PARE_OK;
    }
    parameter_numbers *numbers = &self->values[wanted - self->type->parameters];
    numbers->count = value->kind == YAML_LIST ? value->count : 1;
    bool is_valid = numbers->count >= 1 && wanted->most % numbers->count == 0;
    for (size_t i = 0; i < numbers->count && is_valid; i++) {
        is_valid = read_number(wanted, value->kind == YAML_LIST ? value->entries[i].value : value,
                               &numbers->items[i]);
    }
    if (!is_valid && wanted->choices != NULL) {
        return error_set(error, PARE_INVALID_ARGUMENT, "%s's %s is %s or %s", self->type->name,
                         wanted->name, wanted->choices[0], wanted->choices[1]);
    }
    return is_valid ? PARE_OK
                    : error_set(error, PARE_INVALID_ARGUMENT, "%s's %s is %s from %g to %g",
                                self->type->name, wanted->name,
                                wanted->most == 1  ? "a number"
                                : wanted->is_whole ? "a whole number, or one for each side or axis,"
                                : wanted->most == 2 ? "one or two numbers"
                                                    : "one or three numbers",
                                wanted->low, wanted->high);
}

static pare_status read_augmentor(const yaml_value *root, augmentor *out, pare_error *error) {
    const bool has_map = root->kind == YAML_MAP && root->count == 1;
    const yaml_value *given = has_map ? root->entries[0].value : &(yaml_value){0};
    if ((root->kind != YAML_TEXT && !has_map) ||
        (given->kind != YAML_NOTHING && given->kind != YAML_MAP)) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "an augmentor is written as Blur, or as Blur: {value: [0, 2]}");
    }
    name_guess guess = {.typed = has_map ? root->entries[0].key : root->text};
    *out = (augmentor){.type = augmentor_types};
    for (; out->type->name != NULL && strcasecmp(out->type->name, guess.typed) != 0; out->type++) {
        name_guess_offer(&guess, out->type->name);
    }
    if (out->type->name == NULL) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "there is no augmentor '%s'; the nearest is '%s'", guess.typed,
                         guess.nearest);
    }
    for (size_t i = 0; i < AUGMENTOR_PARAMETER_LIMIT; i++) {
        out->values[i] = out->type->parameters[i].fallback;
    }
    for (size_t i = 0; i < given->count; i++) {
        TRY(read_parameter(out, &given->entries[i], error));
    }
    return out->type->needs_first && out->values[0].count == 0
               ? error_set(error, PARE_INVALID_ARGUMENT, "%s needs its '%s'", out->type->name,
                           out->type->parameters[0].name)
               : PARE_OK;
}

pare_status augmentor_parse(const char *text, augmentor *out, pare_error *error) {
    arena memory = {0};
    const yaml_value *root;
    pare_status status = yaml_parse(text, strlen(text), "--augment", &memory, &root, error);
    status = status == PARE_OK ? read_augmentor(root, out, error) : PARE_INVALID_ARGUMENT;
    arena_release(&memory);
    return status;
}
