/* A recipe's arithmetic expressions. Evaluates while it parses, by recursive descent. */
#include "recipe/expression.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ARGUMENT_LIMIT 32

typedef struct parser {
    const char *next;
    variable_reader *read;
    void *user;
    int depth;
} parser;

size_t expression_name_length(const char *text) {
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
        return state->read(state->user, name, out, error);
    }
    double arguments[ARGUMENT_LIMIT];
    size_t count = 0;
    do {
        TRY(parse_sum(state, &arguments[count++], error));
    } while (count < ARGUMENT_LIMIT && accept(state, ","));
    return accept(state, ")") ? call(name, arguments, count, out, error) : unexpected(state, error);
}

static pare_status parse_atom(parser *state, double *out, pare_error *error) {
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

pare_status expression_evaluate(const char *text, variable_reader *read, void *user, double *out,
                                pare_error *error) {
    parser state = {.next = text, .read = read, .user = user};
    TRY(parse_sum(&state, out, error));
    return *state.next == '\0' ? PARE_OK : unexpected(&state, error);
}
