/* Holds the values of a step's options. */
#include "workflow/call.h"

#include "base/thread_pool.h"
#include "formats/encryption.h"
#include "ranks/ranks.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static const step_option common_options[] = {
    {.name = "threads",
     .type = OPTION_INTEGER,
     .help = "threads to use, 0 for every core",
     .max = THREAD_COUNT_LIMIT,
     .is_outside_key = true},
    {.name = "key",
     .letter = 'k',
     .type = OPTION_TEXT,
     .help = "opens and encrypts .tlt and .etlt files; if not given, " KEY_VARIABLE,
     .is_secret = true},
};

pare_status step_find(const step_def *const *table, const char *name, const char *noun,
                      const step_def **out, pare_error *error) {
    name_guess guess = {.typed = name};
    for (; *table != NULL; table++) {
        if (strcmp((*table)->name, name) == 0) {
            *out = *table;
            return PARE_OK;
        }
        name_guess_offer(&guess, (*table)->name);
    }
    return error_set(error, PARE_INVALID_ARGUMENT, "there is no %s '%.200s'%s", noun, name,
                     guess_phrase(&guess, "").text);
}

static size_t own_option_count(const step_def *step) {
    size_t count = 0;
    while (step->options != NULL && step->options[count].name != NULL) {
        count++;
    }
    return count;
}

const step_option *step_option_at(const step_def *step, size_t index) {
    size_t count = own_option_count(step);
    if (index < count) {
        return &step->options[index];
    }
    return index - count < ARRAY_COUNT(common_options) ? &common_options[index - count] : NULL;
}

size_t step_option_count(const step_def *step) {
    return own_option_count(step) + ARRAY_COUNT(common_options);
}

size_t step_option_index(const step_def *step, const step_option *option) {
    for (size_t i = 0; i < ARRAY_COUNT(common_options); i++) {
        if (option == &common_options[i]) {
            return own_option_count(step) + i;
        }
    }
    return (size_t)(option - step->options);
}

static bool is_spelling_of(const char *typed, const char *name) {
    while (*name != '\0' && (*typed == *name || (*typed == '_' && *name == '-'))) {
        typed++;
        name++;
    }
    return *typed == *name;
}

pare_status step_find_option(const step_def *step, const char *name, const char *prefix,
                             const step_option **out, pare_error *error) {
    name_guess guess = {.typed = name};
    for (size_t i = 0; (*out = step_option_at(step, i)) != NULL; i++) {
        if (is_spelling_of(name, (*out)->name)) {
            return PARE_OK;
        }
        name_guess_offer(&guess, (*out)->name);
    }
    if (*prefix != '\0') {
        name_guess_offer(&guess, "json");
        name_guess_offer(&guess, "help");
    }
    return error_set(error, PARE_INVALID_ARGUMENT, "%s has no option '%s%.200s'%s", step->name,
                     prefix, name, guess_phrase(&guess, prefix).text);
}

pare_status step_call_init(step_call *call, const step_def *step, pare_error *error) {
    *call = (step_call){.step = step};
    call->values = arena_allocate(&call->memory, step_option_count(step), sizeof *call->values);
    return call->values == NULL ? error_out_of_memory(error) : PARE_OK;
}

void step_call_release(step_call *call) {
    arena_release(&call->memory);
}

static option_value *value_of(const step_call *call, const step_option *option) {
    return &call->values[step_option_index(call->step, option)];
}

static pare_status add_item(step_call *call, const step_option *option, const char *text,
                            pare_error *error) {
    TRY(option_parse(option, text, &call->memory, &text, error));
    option_value *value = value_of(call, option);
    size_t index = option->is_list ? value->count : 0;
    const char **items = arena_grow(&call->memory, value->items, index, sizeof *items);
    if (items == NULL) {
        return error_out_of_memory(error);
    }
    items[index] = text;
    *value = (option_value){items, index + 1};
    return PARE_OK;
}

pare_status step_call_set(step_call *call, const step_option *option, const char *text,
                          pare_error *error) {
    if (!option->is_list || (option->type != OPTION_INTEGER && option->type != OPTION_NUMBER)) {
        return add_item(call, option, text, error);
    }
    char *rest = arena_text(&call->memory, text);
    if (rest == NULL) {
        return error_out_of_memory(error);
    }
    while (rest != NULL) {
        TRY(add_item(call, option, strsep(&rest, ","), error));
    }
    return PARE_OK;
}

pare_status step_call_check(const step_call *call, pare_error *error) {
    const step_def *step = call->step;
    const step_option *option;
    for (size_t i = 0; (option = step_option_at(step, i)) != NULL; i++) {
        if (option->is_required && call->values[i].count == 0) {
            return error_set(error, PARE_INVALID_ARGUMENT, "%s needs %s: %s", step->name,
                             option_label(option).text, option->help);
        }
    }
    return step->check == NULL ? PARE_OK : step->check(call, error);
}

const char *step_call_key(const step_call *call) {
    return step_given(call, "key") ? step_text(call, "key") : encryption_key();
}

bool step_may_replace_work(const step_call *call) {
    return call->may_replace_work;
}

bool step_reads_encrypted(const step_call *call) {
    bool reads = false;
    const step_option *option;
    for (size_t i = 0; (option = step_option_at(call->step, i)) != NULL; i++) {
        for (size_t j = 0; option_is_input(option) && j < call->values[i].count; j++) {
            reads = reads || file_is_encrypted(call->values[i].items[j]);
        }
    }
    return reads && *step_call_key(call) != '\0';
}

static const step_option *declared(const step_call *call, const char *name) {
    const step_option *option = NULL;
    step_find_option(call->step, name, "", &option, NULL);
    assert(option != NULL && "the step does not declare this option");
    return option;
}

bool step_declares(const step_call *call, const char *name) {
    const step_option *option;
    return step_find_option(call->step, name, "", &option, NULL) == PARE_OK;
}

bool step_given(const step_call *call, const char *name) {
    return value_of(call, declared(call, name))->count > 0;
}

size_t step_list(const step_call *call, const char *name, const char *const **items) {
    const step_option *option = declared(call, name);
    const option_value *value = value_of(call, option);
    *items = value->count > 0 ? value->items : &option->fallback;
    return value->count > 0 ? value->count : option->fallback != NULL;
}

const char *step_text(const step_call *call, const char *name) {
    const char *const *items;
    step_list(call, name, &items);
    return items[0];
}

bool step_flag(const step_call *call, const char *name) {
    const char *text = step_text(call, name);
    return text != NULL && strcmp(text, "true") == 0;
}

int64_t step_integer(const step_call *call, const char *name) {
    const char *text = step_text(call, name);
    return text == NULL ? 0 : strtoll(text, NULL, 10);
}

double step_list_number(const step_call *call, const char *name, size_t index) {
    const char *const *items;
    return index < step_list(call, name, &items) ? option_number(items[index]) : 0;
}

double step_number(const step_call *call, const char *name) {
    return step_list_number(call, name, 0);
}

int step_choice(const step_call *call, const char *name) {
    const char *const *choices = declared(call, name)->choices;
    const char *text = step_text(call, name);
    for (int i = 0; text != NULL && choices[i] != NULL; i++) {
        if (strcmp(choices[i], text) == 0) {
            return i;
        }
    }
    return -1;
}

int step_threads(const step_call *call) {
    int count = (int)step_integer(call, "threads");
    return count > 0 ? count : MAX(thread_count_available() / rank_neighbour_count(), 1);
}

const step_def *const *step_peers(const step_call *call) {
    return call->table;
}

arena *step_memory(step_call *call) {
    return &call->memory;
}

pare_status step_refuse_unused(const step_call *call, const char *const *names, const char *need,
                               pare_error *error) {
    for (; *names != NULL; names++) {
        if (step_given(call, *names)) {
            return error_set(error, PARE_INVALID_ARGUMENT, "--%s needs %s", *names, need);
        }
    }
    return PARE_OK;
}

text_span step_inputs(const step_call *call) {
    return (text_span){call->inputs.items, call->inputs.count};
}
