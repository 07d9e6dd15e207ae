/* Writes protocol buffers as text, in the order of the table of fields. */
#include "formats/prototext.h"

static void write_string(const char *text, FILE *out) {
    fputc('"', out);
    for (const unsigned char *letter = (const unsigned char *)text; *letter != '\0'; letter++) {
        const bool is_marked = *letter == '"' || *letter == '\\';
        fprintf(out, *letter < ' ' ? "\\%03o" : is_marked ? "\\%c" : "%c", *letter);
    }
    fputc('"', out);
}

static void write_plain(const json_t *value, field_kind kind, FILE *out) {
    if (kind == FIELD_TEXT) {
        write_string(json_string_value(value), out);
    } else if (kind == FIELD_WORD) {
        fputs(json_string_value(value), out);
    } else if (kind == FIELD_FLAG) {
        fputs(json_is_true(value) ? "true" : "false", out);
    } else {
        fprintf(out, "%.17g", json_number_value(value));
    }
}

static void write_fields(const json_t *object, const text_field *fields, int indent, FILE *out) {
    for (const text_field *field = fields; field->name != NULL; field++) {
        const json_t *given = json_object_get(object, field->name);
        const bool is_block = field->kind >= FIELD_BLOCK;
        const size_t count = field->is_repeated ? json_array_size(given) : given != NULL;
        if (given != NULL && !is_block) {
            fprintf(out, "%*s%s: %s", indent, "", field->name, field->is_repeated ? "[" : "");
        }
        for (size_t i = 0; i < count; i++) {
            const json_t *value = field->is_repeated ? json_array_get(given, i) : given;
            if (field->kind == FIELD_ANY_BLOCK) {
                fprintf(out, "%*s%s {%s}\n", indent, "", field->name,
                        json_text_at(value, ANY_BLOCK_TEXT));
            } else if (is_block) {
                fprintf(out, "%*s%s {\n", indent, "", field->name);
                write_fields(value, field->fields, indent + 2, out);
                fprintf(out, "%*s}\n", indent, "");
            } else {
                fputs(i > 0 ? ", " : "", out);
                write_plain(value, field->kind, out);
            }
        }
        if (given != NULL && !is_block) {
            fputs(field->is_repeated ? "]\n" : "\n", out);
        }
    }
}

void prototext_write(const json_t *object, const text_field *fields, FILE *out) {
    write_fields(object, fields, 0, out);
}
