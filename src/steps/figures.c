/* pare figures: reads a summary of measurements from another program's text. */
#include "compiler/latency.h"
#include "formats/text.h"
#include "workflow/step.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define FIGURE_NAMES "mean", "median", "min", "max", "p90"

static const step_option options[] = {
    REQUIRED_ARGUMENT(
        "source", OPTION_INPUT,
        "a text that names its figures, as in 'mean = 1.57 ms'; or a list of measurements"),
    {.name = "line", .type = OPTION_TEXT, .help = "read only the lines that hold this text"},
    {0},
};

static const struct {
    const char *label;
    const char *key;
} labels[] = {
    {"mean", "mean"}, {"average", "mean"},  {"median", "median"}, {"min", "min"},
    {"max", "max"},   {"90percent", "p90"}, {"p90", "p90"},       {"percentile(90%)", "p90"},
};

typedef struct reading {
    arena *memory;
    json_t *named;
    double *numbers;
    size_t count;
    size_t row_count; /* Of lines with several numbers. */
} reading;

/* The number that follows a label, as a word of its own; or NaN. */
static double labelled_number(const char *line, const char *label) {
    for (const char *at = line; (at = strcasestr(at, label)) != NULL; at++) {
        const char *after = at + strlen(label);
        const char *digits = after + strspn(after, " \t=:\"'");
        char *end;
        const double number = strtod(digits, &end);
        if ((at == line || (!isalnum((unsigned char)at[-1]) && at[-1] != '_')) && digits > after &&
            end > digits) {
            return number;
        }
    }
    return NAN;
}

static void read_line(reading *state, char *line) {
    for (size_t i = 0; i < ARRAY_COUNT(labels); i++) {
        const double number = labelled_number(line, labels[i].label);
        if (isfinite(number) && json_at(state->named, labels[i].key) == NULL) {
            json_merge(&state->named, json_pack("{s:f}", labels[i].key, number));
        }
    }
    const size_t count_before = state->count;
    for (char *word; (word = strtok_r(line, " \t,;", &line)) != NULL;) {
        double number;
        if (text_to_number(word, &number) && !state->memory->failed) {
            state->numbers = arena_grow(state->memory, state->numbers, state->count, sizeof number);
            if (state->numbers != NULL) {
                state->numbers[state->count++] = number;
            }
        }
    }
    state->row_count += state->count > count_before + 1;
}

static pare_status figures_run(step_call *call, json_t **result, pare_error *error) {
    const char *path = step_text(call, "source");
    const char *wanted = step_given(call, "line") ? step_text(call, "line") : "";
    char *text;
    TRY(text_read(path, &text, error));
    reading state = {.memory = step_memory(call), .named = json_object()};
    line_reader lines = {.rest = text};
    for (char *line; (line = line_reader_next(&lines)) != NULL;) {
        if (strstr(line, wanted) != NULL) {
            read_line(&state, line);
        }
    }
    free(text);
    if (json_object_size(state.named) > 0) {
        *result = state.named;
        return PARE_OK;
    }
    json_decref(state.named);
    if (state.named == NULL || state.memory->failed) {
        return error_out_of_memory(error);
    }
    if (state.count == 0) {
        return error_set(error, PARE_BAD_FILE, "'%s' has no numbers%s", path,
                         *wanted == '\0' ? "" : " on such a line as --line asks for");
    }
    if (state.row_count > 1) {
        return error_set(error, PARE_BAD_FILE,
                         "'%s' has several numbers on several lines, and the columns of a table "
                         "cannot be told apart; give one number a line, or choose one with --line",
                         path);
    }
    const latency summary = latency_summarize(state.numbers, state.count);
    *result = json_pack("{s:f, s:f, s:f, s:f, s:f, s:I}", "mean", summary.mean, "median",
                        summary.median, "min", summary.min, "max", summary.max, "p90", summary.p90,
                        "count", (json_int_t)state.count);
    return PARE_OK;
}

static void figures_render(const json_t *result, FILE *out) {
    for (const char *const *key = NAMES(FIGURE_NAMES); *key != NULL; key++) {
        if (json_at(result, *key) != NULL) {
            fprintf(out, "%-7s%g\n", *key, json_number_at(result, *key));
        }
    }
}

const step_def step_figures = {
    .name = "figures",
    .version = 2,
    .summary = "Read the mean, median, least, greatest and 90th percentile from a text",
    .example = "times.txt",
    .options = options,
    .run = figures_run,
    .render = figures_render,
    .result_keys = NAMES(FIGURE_NAMES, "count"),
    .is_cacheable = true,
};
