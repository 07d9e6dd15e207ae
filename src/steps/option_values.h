/* Reads options into the members of a typed request. */
#ifndef PARE_STEPS_OPTION_VALUES_H
#define PARE_STEPS_OPTION_VALUES_H

#include "jobs/optional.h"
#include "workflow/step.h"

static inline optional_number step_optional_number(const step_call *call, const char *name) {
    return (optional_number){step_given(call, name), step_number(call, name)};
}

static inline optional_integer step_optional_integer(const step_call *call, const char *name) {
    return (optional_integer){step_given(call, name), step_integer(call, name)};
}

static inline optional_integer step_optional_choice(const step_call *call, const char *name) {
    return (optional_integer){step_given(call, name), step_choice(call, name)};
}

static inline optional_flag step_optional_flag(const step_call *call, const char *name) {
    return (optional_flag){step_given(call, name), step_flag(call, name)};
}

static inline text_span step_texts(const step_call *call, const char *name) {
    text_span all;
    all.count = step_list(call, name, &all.items);
    return all;
}

/* They live in the call's memory, which also records a failure to allocate them. */
static inline number_span step_numbers(step_call *call, const char *name) {
    const size_t count = step_texts(call, name).count;
    double *items = arena_allocate(step_memory(call), count + 1, sizeof *items);
    for (size_t i = 0; i < count && items != NULL; i++) {
        items[i] = step_list_number(call, name, i);
    }
    return (number_span){items, items == NULL ? 0 : count};
}

#endif
