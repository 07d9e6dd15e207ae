/* A recipe's variables, and the arithmetic of eval(). Each variable is worked out at its first use,
 * so one may refer to a later one. */
#include "recipe/variables.h"

#include "formats/text.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define EVAL_START "eval("
#define DEPTH_LIMIT 200
#define EXPRESSION_DEPTH_LIMIT 64
#define ARGUMENT_LIMIT 32

/* Lists of variables that hold lists multiply. */
#define EXPANDED_BYTE_LIMIT 10000000

typedef struct address_key {
    char text[24];
} address_key;

static address_key key_of(const yaml_value *value) {
    address_key key;
    snprintf(key.text, sizeof key.text, "%p", (const void *)value);
    return key;
}

/* Spells "a=1,b=[x, y]" as a YAML map. */
static const char *spell_as_map(const char *pairs, arena *memory) {
    char *text = arena_allocate(memory, 2 * strlen(pairs) + 3, 1);
    if (text == NULL) {
        return NULL;
    }
    char *end = stpcpy(text, "{");
    for (; *pairs != '\0'; pairs++) {
        end = stpcpy(end, *pairs == '=' ? ": " : (char[]){*pairs, '\0'});
    }
    *end = '}';
    return text;
}

static bool replace_in(resolver *self, const yaml_value *map, const yaml_entry *given,
                       name_guess *guess) {
    for (size_t i = 0; i < map->count && map->kind == YAML_MAP; i++) {
        name_guess_offer(guess, map->entries[i].key);
    }
    const yaml_entry *variable =
        strstr(given->key, "modifiers") == NULL ? yaml_find(map, given->key) : NULL;
    if (variable != NULL && !variable->is_alias) {
        const char *key = arena_text(self->memory, key_of(variable->value).text);
        self->memory->failed |= key == NULL || !name_map_put(&self->replacements, self->memory, key,
                                                             (void *)given->value);
    }
    return variable != NULL;
}

pare_status resolver_override(resolver *self, const char *arguments, const yaml_value *root,
                              pare_error *error) {
    const char *text = arguments[strspn(arguments, " \t\r\n")] == '{'
                           ? arguments
                           : spell_as_map(arguments, self->memory);
    if (text == NULL) {
        return error_out_of_memory(error);
    }
    if (yaml_parse(text, strlen(text), "--recipe-args", self->memory, &self->overrides, error) !=
        PARE_OK) {
        return error_prepend(error, PARE_INVALID_ARGUMENT, "write a=1,b=2 or a JSON object");
    }
    for (size_t i = 0; i < self->overrides->count; i++) {
        const yaml_entry *given = &self->overrides->entries[i];
        if (given->value->kind == YAML_NOTHING && given->value->text[0] == '\0') {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "--recipe-args gives '%s' no value; write a=1,b=2 or a JSON object",
                             given->key);
        }
        name_guess guess = {.typed = given->key};
        bool exists = replace_in(self, root, given, &guess);
        for (size_t k = 0; k < root->count && root->kind == YAML_MAP; k++) {
            exists |= root->entries[k].value->tag == NULL &&
                      replace_in(self, root->entries[k].value, given, &guess);
        }
        if (!exists) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "--recipe-args sets '%s', which is no variable of the recipe; the "
                             "nearest name is '%s'",
                             given->key, guess.nearest == NULL ? "" : guess.nearest);
        }
    }
    return self->memory->failed ? error_out_of_memory(error) : PARE_OK;
}

static pare_status unknown_variable(const variable_scope *scope, const char *name,
                                    pare_error *error) {
    name_guess guess = {.typed = name};
    for (; scope != NULL; scope = scope->outer) {
        for (size_t i = 0; i < scope->map->count && scope->map->kind == YAML_MAP; i++) {
            name_guess_offer(&guess, scope->map->entries[i].key);
        }
    }
    return error_set(error, PARE_BAD_FILE, "there is no variable '%s'; the nearest name is '%s'",
                     name, guess.nearest == NULL ? "" : guess.nearest);
}

/* The value is borrowed. While it is being worked out, an empty object holds its place. */
static pare_status find_variable(variable_scope *innermost, const char *name, json_t **out,
                                 pare_error *error) {
    *out = NULL;
    variable_scope *scope = innermost;
    while (scope != NULL && yaml_find(scope->map, name) == NULL) {
        scope = scope->outer;
    }
    if (scope == NULL) {
        return unknown_variable(innermost, name, error);
    }
    *out = json_object_get(scope->values, name);
    if (json_is_object(*out) && json_object_size(*out) == 0) {
        return error_set(error, PARE_BAD_FILE, "the variable '%s' depends on itself", name);
    }
    if (*out != NULL) {
        return PARE_OK;
    }
    resolver *owner = scope->owner;
    const yaml_entry *given = owner->overrides == NULL ? NULL : yaml_find(owner->overrides, name);
    const int line = owner->line;
    owner->line = yaml_find(scope->map, name)->line;
    if (json_object_set_new(scope->values, name, json_object()) != 0) {
        return error_out_of_memory(error);
    }
    TRY(scope_resolve(scope, (given != NULL ? given : yaml_find(scope->map, name))->value, out,
                      error));
    owner->line = line;
    return json_object_set_new(scope->values, name, *out) == 0 ? PARE_OK
                                                               : error_out_of_memory(error);
}

static pare_status read_number(variable_scope *scope, const char *name, double *out,
                               pare_error *error) {
    json_t *value;
    TRY(find_variable(scope, name, &value, error));
    *out = json_number_value(value);
    return json_is_number(value)
               ? PARE_OK
               : error_set(error, PARE_BAD_FILE, "the variable '%s' is not a number", name);
}

/* Of the text inside an eval(): numbers, variables, parentheses, + - * / // % **, and abs, float,
 * int, min, max and round, all as in Python. It evaluates while it parses, by recursive descent. */
typedef struct parser {
    const char *next;
    variable_scope *scope;
    int depth;
} parser;

/* Of the name that the text starts with; 0 if there is none. */
static size_t expression_name_length(const char *text) {
    size_t length = 0;
    while (isalnum((uint8_t)text[length]) || text[length] == '_' || (uint8_t)text[length] >= 0x80) {
        length++;
    }
    return isdigit((uint8_t)text[0]) ? 0 : length;
}

static bool accept(parser *state, const char *token) {
    state->next += strspn(state->next, " \t\r\n");
    const bool is_there = strncmp(state->next, token, strlen(token)) == 0;
    state->next += is_there ? strlen(token) : 0;
    return is_there;
}

static pare_status unexpected(const parser *state, pare_error *error) {
    return *state->next == '\0'
               ? error_set(error, PARE_BAD_FILE, "it ends too soon")
               : error_set(error, PARE_BAD_FILE, "'%.20s' cannot be read", state->next);
}

static pare_status parse_sum(parser *state, double *out, pare_error *error);

static pare_status call(const char *name, const double *arguments, size_t count, double *out,
                        pare_error *error) {
    static const struct {
        const char *name;
        double (*apply)(double);
    } unary[] = {{"abs", fabs}, {"float", NULL}, {"int", trunc}, {"round", rint}};
    *out = arguments[0];
    for (size_t i = 0; i < ARRAY_COUNT(unary) && count == 1; i++) {
        if (strcmp(name, unary[i].name) == 0) {
            *out = unary[i].apply == NULL ? *out : unary[i].apply(*out);
            return PARE_OK;
        }
    }
    if (strcmp(name, "round") == 0 && count == 2) {
        /* Scaling in doubles would round too, and so make ties that are none. */
        const long double unit = powl(10, arguments[1]);
        *out = (double)(rintl(arguments[0] * unit) / unit);
        return PARE_OK;
    }
    if (strcmp(name, "min") != 0 && strcmp(name, "max") != 0) {
        return error_set(error, PARE_BAD_FILE,
                         "there is no function '%s' of %zu number%s; there are abs, float, int, "
                         "min, max and round",
                         name, count, count == 1 ? "" : "s");
    }
    for (size_t i = 1; i < count; i++) {
        *out = strcmp(name, "min") == 0 ? fmin(*out, arguments[i]) : fmax(*out, arguments[i]);
    }
    return PARE_OK;
}

static pare_status parse_named(parser *state, size_t length, double *out, pare_error *error) {
    char name[256];
    snprintf(name, sizeof name, "%.*s", (int)length, state->next);
    state->next += length;
    if (!accept(state, "(")) {
        return read_number(state->scope, name, out, error);
    }
    double arguments[ARGUMENT_LIMIT];
    size_t count = 0;
    do {
        TRY(parse_sum(state, &arguments[count++], error));
    } while (count < ARGUMENT_LIMIT && accept(state, ","));
    return accept(state, ")") ? call(name, arguments, count, out, error) : unexpected(state, error);
}

static pare_status parse_atom(parser *state, double *out, pare_error *error) {
    *out = 0;
    if (accept(state, "(")) {
        TRY(parse_sum(state, out, error));
        return accept(state, ")") ? PARE_OK : unexpected(state, error);
    }
    const size_t length = expression_name_length(state->next);
    if (length > 0) {
        return parse_named(state, length, out, error);
    }
    char *end;
    *out = strtod(state->next, &end);
    if (end == state->next) {
        return unexpected(state, error);
    }
    state->next = end;
    return PARE_OK;
}

/* A power binds tighter than a sign to its left, and looser than one to its right. */
static pare_status parse_factor(parser *state, double *out, pare_error *error) {
    if (++state->depth > EXPRESSION_DEPTH_LIMIT) {
        return error_set(error, PARE_UNSUPPORTED, "it is nested more than %d deep",
                         EXPRESSION_DEPTH_LIMIT);
    }
    const bool is_negated = accept(state, "-");
    if (is_negated || accept(state, "+")) {
        TRY(parse_factor(state, out, error));
        *out = is_negated ? -*out : *out;
    } else {
        TRY(parse_atom(state, out, error));
        double exponent;
        if (accept(state, "**")) {
            TRY(parse_factor(state, &exponent, error));
            *out = pow(*out, exponent);
        }
    }
    state->depth--;
    return isfinite(*out) ? PARE_OK : error_set(error, PARE_BAD_FILE, "it is not a finite number");
}

static pare_status parse_product(parser *state, double *out, pare_error *error) {
    TRY(parse_factor(state, out, error));
    for (;;) {
        const bool is_floored = accept(state, "//");
        if (!is_floored && !accept(state, "*") && !accept(state, "/") && !accept(state, "%")) {
            return PARE_OK;
        }
        const char sign = state->next[-1];
        double right;
        TRY(parse_factor(state, &right, error));
        if (sign == '*') {
            *out *= right;
            continue;
        }
        if (right == 0) {
            return error_set(error, PARE_BAD_FILE, "it divides by zero");
        }
        /* Python's remainder has the divisor's sign. */
        double remainder = fmod(*out, right);
        remainder += remainder != 0 && (remainder < 0) != (right < 0) ? right : 0;
        *out = sign == '%'  ? remainder
               : is_floored ? rint((*out - remainder) / right)
                            : *out / right;
    }
}

static pare_status parse_sum(parser *state, double *out, pare_error *error) {
    TRY(parse_product(state, out, error));
    while (accept(state, "+") || accept(state, "-")) {
        const double sign = state->next[-1] == '+' ? 1 : -1;
        double right;
        TRY(parse_product(state, &right, error));
        *out += sign * right;
    }
    return isfinite(*out) ? PARE_OK : error_set(error, PARE_BAD_FILE, "it is not a finite number");
}

/* The result is finite. */
static pare_status expression_evaluate(const char *text, variable_scope *scope, double *out,
                                       pare_error *error) {
    parser state = {.next = text, .scope = scope};
    TRY(parse_sum(&state, out, error));
    return *state.next == '\0' ? PARE_OK : unexpected(&state, error);
}

bool recipe_parse_number(const char *text, double *out) {
    char *end;
    *out = strtod(text, &end);
    return end != text && *end == '\0' && isfinite(*out) && strpbrk(text, "xX") == NULL;
}

static json_t *json_of_number(double number) {
    return number == trunc(number) && fabs(number) < 1e15 ? json_integer((json_int_t)number)
                                                          : json_real(number);
}

static json_t *json_of_scalar(const char *text) {
    static const char *const truths[] = {"false", "true", "no", "yes", "off", "on"};
    for (size_t i = 0; i < ARRAY_COUNT(truths); i++) {
        if (strcasecmp(text, truths[i]) == 0) {
            return json_boolean(i % 2);
        }
    }
    double number;
    return recipe_parse_number(text, &number) ? json_of_number(number) : json_text(text);
}

static pare_status resolve_text(variable_scope *scope, const char *text, json_t **out,
                                pare_error *error) {
    resolver *owner = scope->owner;
    if (strncmp(text, EVAL_START, strlen(EVAL_START)) != 0) {
        *out = json_of_scalar(text);
        return PARE_OK;
    }
    char *inside = arena_text(owner->memory, text + strlen(EVAL_START));
    if (inside == NULL) {
        return error_out_of_memory(error);
    }
    const size_t length = strlen(inside = text_trim(inside));
    if (length == 0 || inside[length - 1] != ')') {
        return error_set(error, PARE_BAD_FILE, "'%s' must end with the ')' of its eval", text);
    }
    inside[length - 1] = '\0';
    inside = text_trim(inside);
    if (*inside != '\0' && inside[expression_name_length(inside)] == '\0') {
        json_t *value;
        TRY(find_variable(scope, inside, &value, error));
        owner->expanded_bytes += json_dumpb(value, NULL, 0, JSON_ENCODE_ANY);
        *out = json_incref(value);
        return PARE_OK;
    }
    double number;
    const int line = owner->line;
    pare_status status = expression_evaluate(inside, scope, &number, error);
    if (status != PARE_OK) {
        return line == owner->line ? error_prepend(error, status, "%.80s", text) : status;
    }
    *out = json_of_number(number);
    return PARE_OK;
}

static pare_status resolve_entries(variable_scope *scope, const yaml_value *parent, json_t *out,
                                   pare_error *error) {
    for (size_t i = 0; i < parent->count; i++) {
        const yaml_entry *entry = &parent->entries[i];
        json_t *item;
        scope->owner->line = entry->line;
        TRY(scope_resolve(scope, entry->value, &item, error));

        /* A map from sparsities to names may work its keys out too. */
        json_t *key = NULL;
        pare_status status =
            entry->key == NULL ? PARE_OK : resolve_text(scope, entry->key, &key, error);
        const char *name =
            json_is_number(key) ? json_scalar_text(key, scope->owner->memory) : entry->key;
        json_decref(key);
        const int failure = entry->key == NULL ? json_array_append_new(out, item)
                                               : json_object_set_new(out, name, item);
        TRY(status == PARE_OK && failure != 0 ? error_out_of_memory(error) : status);
    }
    return PARE_OK;
}

pare_status scope_resolve(variable_scope *scope, const yaml_value *value, json_t **out,
                          pare_error *error) {
    resolver *owner = scope->owner;
    const yaml_value *replacement = name_map_get(&owner->replacements, key_of(value).text);
    value = replacement == NULL ? value : replacement;
    *out = NULL;
    if (owner->depth >= DEPTH_LIMIT || owner->expanded_bytes > EXPANDED_BYTE_LIMIT) {
        return error_set(
            error, PARE_UNSUPPORTED,
            "variables refer to others more than %d deep, or stand for more than %d bytes",
            DEPTH_LIMIT, EXPANDED_BYTE_LIMIT);
    }
    owner->depth++;
    pare_status status = PARE_OK;
    if (value->kind == YAML_TEXT) {
        status = resolve_text(scope, value->text, out, error);
    } else {
        *out = value->kind == YAML_MAP    ? json_object()
               : value->kind == YAML_LIST ? json_array()
                                          : json_null();
        status = resolve_entries(scope, value, *out, error);
    }
    owner->depth--;
    if (status != PARE_OK) {
        json_decref(*out);
        *out = NULL;
        return status;
    }
    return *out == NULL ? error_out_of_memory(error) : PARE_OK;
}
