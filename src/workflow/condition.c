/* A condition is cut at its sign before references are filled in, so a value stays a value. */
#include "workflow/condition.h"

#include "formats/text.h"
#include "workflow/pipeline_value.h"

#include <math.h>
#include <string.h>

/* The first that a condition has counts. Only text can hold a sign, and only the first two take it.
 */
static const struct relation {
    const char *sign;
    bool holds_if_less;
    bool holds_if_equal;
    bool holds_if_greater;
} relations[] = {
    {"==", false, true, false}, {"!=", true, false, true}, {"<=", true, true, false},
    {">=", false, true, true},  {"<", true, false, false}, {">", false, false, true},
};

static pare_status parse(pipeline *flow, const pipeline_setting *setting, char *text,
                         pipeline_condition *out, pare_error *error) {
    for (size_t i = 0; i < ARRAY_COUNT(relations) && out->relation == NULL; i++) {
        char *sign = strstr(text, relations[i].sign);
        if (sign != NULL) {
            out->relation = &relations[i];
            *sign = '\0';
            TRY(pipeline_parse_text(flow, setting, text_trim(sign + strlen(relations[i].sign)),
                                    &out->right, error));
        }
    }
    return pipeline_parse_text(flow, setting, text_trim(text), &out->left, error);
}

pare_status conditions_parse(pipeline *flow, pipeline_step *step, pare_error *error) {
    const pipeline_setting *setting = &step->condition_texts;
    step->conditions = arena_allocate(&flow->memory, setting->text_count, sizeof *step->conditions);
    for (size_t i = 0; i < setting->text_count; i++) {
        char *text = arena_text(&flow->memory, setting->texts[i]);
        const pare_status status = text == NULL || step->conditions == NULL
                                       ? error_out_of_memory(error)
                                       : parse(flow, setting, text, &step->conditions[i], error);
        if (status != PARE_OK) {
            return error_prepend(error, status, "%s", setting->origin);
        }
    }
    return PARE_OK;
}

static pare_status read_truth(const char *text, arena *memory, bool *out, pare_error *error) {
    static const step_option flag = {.name = CONDITION_KEY, .type = OPTION_FLAG};
    const char *word = "false";
    if (*text != '\0' && option_parse(&flag, text, memory, &word, NULL) != PARE_OK) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "a condition is true, false, or two values with one of < <= == != >= > "
                         "between them; not '%.200s'",
                         text);
    }
    *out = strcmp(word, "true") == 0;
    return PARE_OK;
}

static pare_status holds(const pipeline_condition *condition, arena *memory, bool *out,
                         pare_error *error) {
    const struct relation *relation = condition->relation;
    const char *sides[2];
    TRY(value_expand(condition->left, memory, &sides[0], error));
    TRY(value_expand(condition->right, memory, &sides[1], error));
    *out = true;
    if (relation == NULL) {
        return sides[0] == NULL ? PARE_OK : read_truth(sides[0], memory, out, error);
    }
    double numbers[2];
    for (size_t i = 0; i < 2; i++) {
        numbers[i] = sides[i] == NULL ? 0 : option_number(sides[i]);
        if (isnan(numbers[i]) && relation->holds_if_less != relation->holds_if_greater) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "'%s' compares numbers, and '%.200s' is none", relation->sign,
                             sides[i]);
        }
    }
    if (sides[0] != NULL && sides[1] != NULL) {
        const bool is_equal = numbers[0] == numbers[1] || strcmp(sides[0], sides[1]) == 0;
        *out = is_equal                  ? relation->holds_if_equal
               : numbers[0] < numbers[1] ? relation->holds_if_less
                                         : relation->holds_if_greater;
    }
    return PARE_OK;
}

pare_status conditions_hold(const pipeline_step *step, arena *memory, bool *out,
                            pare_error *error) {
    *out = true;
    for (size_t i = 0; i < step->condition_texts.text_count; i++) {
        bool is_met;
        const pare_status status = holds(&step->conditions[i], memory, &is_met, error);
        if (status != PARE_OK) {
            return error_prepend(error, status, "%s", step->condition_texts.origin);
        }
        *out &= is_met;
    }
    return PARE_OK;
}

const char *condition_source_text(const pipeline_condition *condition, arena *memory) {
    const char *left = value_source_text(condition->left, memory);
    const char *right = value_source_text(condition->right, memory);
    if (left == NULL || right == NULL) {
        return NULL;
    }
    return condition->relation == NULL
               ? left
               : arena_format(memory, "%s %s %s", left, condition->relation->sign, right);
}
