/* A recursive reader, whose depth is that of the table of fields. */
#include "formats/prototext.h"

#include "base/name_map.h"
#include "formats/text.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define ANY_BLOCK_DEPTH_LIMIT 16

typedef struct text_parser {
    char *at;
    int line;
} text_parser;

/* Steps over space and comments, and returns what comes next. */
static char peek(text_parser *parser) {
    for (bool is_comment = false; *parser->at != '\0'; parser->at++) {
        const char letter = *parser->at;
        const bool ends_line = letter == '\n' || (letter == '\r' && parser->at[1] != '\n');
        parser->line += ends_line;
        is_comment = letter == '#' || (is_comment && !ends_line);
        if (!is_comment && !isspace((unsigned char)letter)) {
            break;
        }
    }
    return *parser->at;
}

static bool take(text_parser *parser, char wanted) {
    const bool is_there = peek(parser) == wanted;
    parser->at += is_there;
    return is_there;
}

typedef struct text_word {
    char text[128];
} text_word;

static pare_status take_word(text_parser *parser, const char *expected, text_word *out,
                             pare_error *error) {
    size_t length = 0;
    for (peek(parser); length + 1 < sizeof out->text &&
                       (isalnum((unsigned char)*parser->at) ||
                        (*parser->at != '\0' && strchr("_.+-", *parser->at) != NULL));) {
        out->text[length++] = *parser->at++;
    }
    out->text[length] = '\0';
    if (length == 0 && *parser->at == '\0') {
        return error_set(error, PARE_BAD_FILE, "the file ends where %s should be", expected);
    }
    return length > 0 ? PARE_OK
                      : error_set(error, PARE_BAD_FILE, "expected %s, not '%.*s'", expected,
                                  (int)MIN(strcspn(parser->at, "\r\n"), 20), parser->at);
}

/* After the backslash. One before any other letter stands for itself, as in a path from Windows. */
static char take_escape(text_parser *parser) {
    static const char names[] = "abfnrtv\\'\"?";
    static const char meanings[] = "\a\b\f\n\r\t\v\\'\"?";
    const char *name = *parser->at == '\0' ? NULL : strchr(names, *parser->at);
    if (name != NULL) {
        parser->at++;
        return meanings[name - names];
    }
    const bool is_hexadecimal = *parser->at == 'x';
    char digits[4] = "";
    strncpy(digits, parser->at + is_hexadecimal, is_hexadecimal ? 2 : 3);
    char *end = digits;
    const long code =
        isxdigit((unsigned char)digits[0]) ? strtol(digits, &end, is_hexadecimal ? 16 : 8) : 0;
    parser->at += end == digits ? 0 : end - digits + is_hexadecimal;
    return (char)(end == digits ? '\\' : code);
}

/* Strings that follow each other are one. They are unescaped where they are. */
static pare_status take_string(text_parser *parser, json_t **out, pare_error *error) {
    char *start = parser->at;
    char *end = start;
    for (char quote; (quote = peek(parser)) == '"' || quote == '\'';) {
        for (parser->at++; *parser->at != quote;) {
            if (*parser->at == '\0' || *parser->at == '\n') {
                return error_set(error, PARE_BAD_FILE, "a string is not closed");
            }
            const char letter = *parser->at++;
            *end++ = (char)(letter == '\\' ? take_escape(parser) : letter);
        }
        parser->at++;
    }
    *end = '\0';
    *out = json_string(start);
    return *out != NULL ? PARE_OK : error_set(error, PARE_BAD_FILE, "a string is not UTF-8");
}

/* NULL when the word is not of that kind. */
static json_t *value_of_word(field_kind kind, char *word) {
    static const char *const flags[] = {"false", "true", "False", "True", "f", "t", "0", "1"};
    for (size_t i = 0; i < ARRAY_COUNT(flags) && kind == FIELD_FLAG; i++) {
        if (strcmp(word, flags[i]) == 0) {
            return json_boolean(i % 2);
        }
    }
    char *end;
    const double number = strtod(word, &end);
    const bool is_number =
        end > word && isfinite(number) && (*end == '\0' || strcasecmp(end, "f") == 0);
    if (kind == FIELD_WHOLE && is_number && number >= 0 && number <= UINT32_MAX &&
        number == floor(number)) {
        return json_integer((json_int_t)number);
    }
    return kind == FIELD_WORD                  ? json_string(word)
           : kind == FIELD_NUMBER && is_number ? json_real(number)
                                               : NULL;
}

static pare_status take_plain(text_parser *parser, const text_field *field, json_t **out,
                              pare_error *error) {
    static const char *const wanted[] = {[FIELD_TEXT] = "text in quotes",
                                         [FIELD_WORD] = "a word without quotes",
                                         [FIELD_FLAG] = "true or false",
                                         [FIELD_WHOLE] = "a whole number from 0",
                                         [FIELD_NUMBER] = "a number",
                                         [FIELD_BLOCK] = "a block in braces",
                                         [FIELD_ANY_BLOCK] = "a block in braces"};
    const bool is_string = peek(parser) == '"' || peek(parser) == '\'';
    if (is_string && field->kind == FIELD_TEXT) {
        return take_string(parser, out, error);
    }
    text_word word;
    TRY(is_string ? PARE_OK : take_word(parser, "a value", &word, error));
    *out = is_string ? NULL : value_of_word(field->kind, word.text);
    return *out != NULL
               ? PARE_OK
               : error_set(error, PARE_BAD_FILE, "'%s' takes %s", field->name, wanted[field->kind]);
}

static pare_status skip_block(text_parser *parser, json_t *block, pare_error *error) {
    const char *start = parser->at;
    char quote = '\0';
    for (int depth = 1; depth > 0; parser->at++) {
        const char letter = (char)(quote == '\0' ? peek(parser) : *parser->at);
        if (letter == '\0' || letter == '\n' || depth > ANY_BLOCK_DEPTH_LIMIT) {
            return error_set(error, PARE_BAD_FILE, "a %s is not closed",
                             quote != '\0' ? "string" : "block");
        }
        if (quote != '\0') {
            parser->at += letter == '\\' && parser->at[1] != '\0';
            quote = (char)(letter == quote ? '\0' : quote);
        } else if (letter == '"' || letter == '\'') {
            quote = letter;
        } else {
            depth += (letter == '{' || letter == '<') - (letter == '}' || letter == '>');
        }
    }
    parser->at[-1] = '\0';
    return json_object_set_new(block, ANY_BLOCK_TEXT, json_text(start)) == 0
               ? PARE_OK
               : error_out_of_memory(error);
}

/* Of those with that name, the one for what comes next: a block, a string, or a word. */
static pare_status find_field(const text_field *fields, const char *name, char next,
                              const text_field **out, pare_error *error) {
    name_guess guess = {.typed = name};
    *out = NULL;
    for (; fields->name != NULL; fields++) {
        const bool fits = next == '{' || next == '<'
                              ? fields->kind >= FIELD_BLOCK
                              : (next == '"' || next == '\'') && fields->kind == FIELD_TEXT;
        *out = strcmp(fields->name, name) == 0 && (*out == NULL || fits) ? fields : *out;
        name_guess_offer(&guess, fields->name);
    }
    return *out != NULL
               ? PARE_OK
               : error_set(error, PARE_BAD_FILE, "there is no field '%s' here; did you mean '%s'?",
                           name, guess.nearest);
}

static pare_status take_fields(text_parser *parser, const text_field *fields, char closer,
                               json_t *object, pare_error *error);

static pare_status take_value(text_parser *parser, const text_field *field, json_t *object,
                              pare_error *error) {
    const char opener = peek(parser);
    const bool is_block = field->kind >= FIELD_BLOCK && (take(parser, '{') || take(parser, '<'));
    json_t *known = json_object_get(object, field->name);
    json_t *value = !is_block ? NULL : json_is_object(known) ? json_incref(known) : json_object();
    TRY(is_block ? PARE_OK : take_plain(parser, field, &value, error));
    const int failure =
        field->is_repeated && json_is_array(known)
            ? json_array_append_new(known, value)
            : json_object_set_new(object, field->name,
                                  field->is_repeated ? json_pack("[o]", value) : value);
    if (failure != 0 || !is_block) {
        return failure == 0 ? PARE_OK : error_out_of_memory(error);
    }
    return field->kind == FIELD_ANY_BLOCK
               ? skip_block(parser, value, error)
               : take_fields(parser, field->fields, opener == '{' ? '}' : '>', value, error);
}

static pare_status take_field(text_parser *parser, const text_field *fields, json_t *object,
                              pare_error *error) {
    text_word name;
    const text_field *field;
    TRY(take_word(parser, "a field's name or the end of a block", &name, error));
    const bool has_colon = take(parser, ':');
    const bool is_list = take(parser, '[');
    TRY(find_field(fields, name.text, peek(parser), &field, error));
    if (field->kind < FIELD_BLOCK && !has_colon) {
        return error_set(error, PARE_BAD_FILE, "'%s' takes a colon and a value", name.text);
    }
    if (!is_list) {
        return take_value(parser, field, object, error);
    }
    if (!field->is_repeated) {
        return error_set(error, PARE_BAD_FILE, "'%s' takes one value, not a list", name.text);
    }
    for (; !take(parser, ']'); take(parser, ',')) {
        TRY(take_value(parser, field, object, error));
    }
    return PARE_OK;
}

static pare_status take_fields(text_parser *parser, const text_field *fields, char closer,
                               json_t *object, pare_error *error) {
    while (peek(parser) != closer) {
        TRY(take_field(parser, fields, object, error));
        parser->at += peek(parser) == ',' || peek(parser) == ';';
    }
    parser->at += closer != '\0';
    return PARE_OK;
}

pare_status prototext_read(const char *path, const text_field *fields, json_t **out,
                           pare_error *error) {
    *out = NULL;
    struct stat info;
    if (stat(path, &info) == 0 && info.st_size > PROTOTEXT_BYTE_LIMIT) {
        return error_set(error, PARE_UNSUPPORTED,
                         "'%s' is larger than %d bytes, the limit for such a file", path,
                         PROTOTEXT_BYTE_LIMIT);
    }
    char *text;
    TRY(text_read(path, &text, error));
    text_parser parser = {text, 1};
    json_t *root = json_object();
    const pare_status status =
        root == NULL ? error_out_of_memory(error) : take_fields(&parser, fields, '\0', root, error);
    free(text);
    if (status != PARE_OK) {
        json_decref(root);
        return error_prepend(error, status, "%s:%d", path, parser.line);
    }
    *out = root;
    return PARE_OK;
}
