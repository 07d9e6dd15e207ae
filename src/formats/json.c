/* Additions to jansson. */
#include "formats/json.h"

#include "base/file.h"

#include "formats/text.h"

#include <errno.h>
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

/* When an allocation fails, jansson reports bad syntax, or goes on with a shorter text. */
pare_status json_parse(const char *text, size_t size, size_t flags, json_t **out,
                       pare_error *error) {
    json_error_t cause;
    errno = 0;
    *out = json_loadb(text, size, flags, &cause);
    if (errno == ENOMEM) {
        json_decref(*out);
        *out = NULL;
        return error_out_of_memory(error);
    }
    return *out != NULL ? PARE_OK
                        : error_set(error, PARE_BAD_FILE, "line %d: %s", cause.line, cause.text);
}

char *json_write(const json_t *root, size_t flags) {
    errno = 0;
    char *text = json_dumps(root, flags);
    if (errno == ENOMEM) {
        free(text);
        return NULL;
    }
    return text;
}

pare_status json_parse_file(const char *path, const char *expected, const char *text, size_t size,
                            json_t **out, pare_error *error) {
    pare_error cause;
    const pare_status status = json_parse(text, size, 0, out, &cause);
    if (status == PARE_BAD_FILE) {
        return error_set(error, status, "cannot read '%s': it is cut off, or is not %s (%s)", path,
                         expected, cause.message);
    }
    return status == PARE_OK ? PARE_OK : error_out_of_memory(error);
}

pare_status json_read(const char *path, const char *expected, json_t **out, pare_error *error) {
    *out = NULL;
    uint8_t *text;
    size_t size;
    TRY(file_read(path, &text, &size, error));
    const size_t mark_bytes = text_mark_length((char *)text);
    const pare_status status =
        json_parse_file(path, expected, (char *)text + mark_bytes, size - mark_bytes, out, error);
    free(text);
    return status;
}

pare_status json_read_record(const char *path, json_t **out, pare_error *error) {
    *out = NULL;
    const pare_status status = path_exists(path) ? json_read(path, "JSON", out, error) : PARE_OK;
    return status == PARE_BAD_FILE ? PARE_OK : status;
}

pare_status json_save(const json_t *root, const char *path, pare_error *error) {
    char *text = json_write(root, JSON_STYLE);
    if (text == NULL) {
        return error_out_of_memory(error);
    }
    size_t length = strlen(text);
    text[length] = '\n';
    pare_status status = file_write(path, text, length + 1, error);
    free(text);
    return status;
}
