/* Typed access to fields. */
#include "recipe/fields.h"

#include "base/name_map.h"

#include <assert.h>
#include <string.h>
#include <strings.h>

pare_error *fields_fail(field_reader *reader) {
    const bool is_first = !reader->has_failed;
    reader->has_failed = true;
    return is_first ? &reader->failure : NULL;
}

json_t *field_value(field_reader *reader, const char *name, bool is_required) {
    assert(reader->known_count < FIELD_LIMIT);
    reader->known[reader->known_count++] = name;
    json_t *value = json_object_get(reader->fields, name);
    value = json_is_null(value) ? NULL : value;
    if (value == NULL && is_required) {
        error_format(fields_fail(reader), "'%s' is missing", name);
    }
    return value;
}

double field_number(field_reader *reader, const char *name, double fallback, double least,
                    double most) {
    const json_t *value = field_value(reader, name, isnan(fallback));
    if (value == NULL) {
        return isnan(fallback) ? least : fallback;
    }
    const double number = json_number_value(value);
    if (!json_is_number(value) || number < least || number > most) {
        error_format(fields_fail(reader),
                     least == most ? "'%s' can only be %g" : "'%s' must be a number from %g to %g",
                     name, least, most);
        return least;
    }
    return number;
}

bool field_flag(field_reader *reader, const char *name, double fallback) {
    const json_t *value = field_value(reader, name, isnan(fallback));
    if (value != NULL && !json_is_boolean(value) && !json_is_integer(value)) {
        error_format(fields_fail(reader), "'%s' must be True or False", name);
    }
    return value == NULL ? fallback == 1 : json_is_true(value) || json_integer_value(value) != 0;
}

int field_choice(field_reader *reader, const char *name, int fallback, const char *const *choices) {
    const json_t *value = field_value(reader, name, fallback < 0);
    char all[256] = "";
    for (int i = 0; value != NULL && choices[i] != NULL; i++) {
        if (json_is_string(value) && strcasecmp(json_string_value(value), choices[i]) == 0) {
            return i;
        }
        snprintf(all + strlen(all), sizeof all - strlen(all), "%s%s",
                 i == 0                   ? ""
                 : choices[i + 1] == NULL ? " or "
                                          : ", ",
                 choices[i]);
    }
    if (value != NULL) {
        error_format(fields_fail(reader), "'%s' must be %s", name, all);
    }
    return MAX(fallback, 0);
}

void fields_adopt(field_reader *reader, const char *name, field_reader *inner) {
    pare_error cause;
    if (inner->fields != NULL && !json_is_object(inner->fields)) {
        error_format(fields_fail(reader), "'%s' must be a map", name);
    } else if (fields_finish(inner, &cause) != PARE_OK) {
        error_format(fields_fail(reader), "in '%s': %s", name, cause.message);
    }
}

pare_status fields_finish(field_reader *reader, pare_error *error) {
    const char *name;
    json_t *value;
    json_object_foreach(reader->fields, name, value) {
        name_guess guess = {.typed = name};
        bool is_known = false;
        for (size_t i = 0; i < reader->known_count; i++) {
            name_guess_offer(&guess, reader->known[i]);
            is_known |= strcmp(name, reader->known[i]) == 0;
        }
        if (!is_known) {
            return error_set(error, PARE_BAD_FILE, "there is no field '%s'; the nearest is '%s'",
                             name, guess.nearest);
        }
    }
    return reader->has_failed ? error_set(error, PARE_BAD_FILE, "%s", reader->failure.message)
                              : PARE_OK;
}
