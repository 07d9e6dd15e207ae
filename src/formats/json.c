/* Additions to jansson. */
#include "formats/json.h"

#include "base/file.h"

#include "formats/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

json_t *json_text(const char *text) {
    if (text == NULL) {
        return json_null();
    }
    char *valid = text_to_utf8(text);
    json_t *string = json_string(valid);
    free(valid);
    return string;
}

json_t *json_finite(double number) {
    return isfinite(number) ? json_real(number) : json_null();
}

void json_push(json_t **array, json_t *item) {
    if (json_array_append_new(*array, item) != 0) {
        json_decref(*array);
        *array = NULL;
    }
}

json_t *json_integers(const int64_t *numbers, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        json_push(&list, json_integer(numbers[i]));
    }
    return list;
}

void json_merge(json_t **object, json_t *members) {
    if (json_object_update_new(*object, members) != 0) {
        json_decref(*object);
        *object = NULL;
    }
}

json_t *json_at(const json_t *root, const char *path) {
    for (;;) {
        size_t length = strcspn(path, ".");
        bool is_index = json_is_array(root) && length > 0 && strspn(path, "0123456789") == length;
        json_t *member = is_index ? json_array_get(root, strtoul(path, NULL, 10))
                                  : json_object_getn(root, path, length);
        if (path[length] == '\0') {
            return member;
        }
        root = member;
        path += length + 1;
    }
}

const char *json_text_at(const json_t *root, const char *path) {
    const char *text = json_string_value(json_at(root, path));
    return text == NULL ? "" : text;
}

double json_number_at(const json_t *root, const char *path) {
    return json_number_value(json_at(root, path));
}

long long json_integer_at(const json_t *root, const char *path) {
    return json_integer_value(json_at(root, path));
}

const char *json_scalar_text(const json_t *scalar, arena *memory) {
    if (json_is_string(scalar)) {
        return json_string_value(scalar);
    }
    char text[32] = "";
    size_t length = json_dumpb(scalar, text, sizeof text - 1, JSON_STYLE | JSON_ENCODE_ANY);
    return length == 0 ? NULL : arena_text(memory, text);
}

pare_status json_read(const char *path, const char *expected, json_t **out, pare_error *error) {
    *out = NULL;
    uint8_t *text;
    size_t size;
    TRY(file_read(path, &text, &size, error));
    size_t mark_bytes = text_mark_length((char *)text);
    json_error_t cause;
    *out = json_loadb((char *)text + mark_bytes, size - mark_bytes, 0, &cause);
    free(text);
    if (*out == NULL) {
        return error_set(error, PARE_BAD_FILE,
                         "cannot read '%s': it is cut off, or is not %s (line %d: %s)", path,
                         expected, cause.line, cause.text);
    }
    return PARE_OK;
}

pare_status json_save(const json_t *root, const char *path, pare_error *error) {
    char *text = json_dumps(root, JSON_STYLE);
    if (text == NULL) {
        return error_out_of_memory(error);
    }
    size_t length = strlen(text);
    text[length] = '\n';
    pare_status status = file_write(path, text, length + 1, error);
    free(text);
    return status;
}
