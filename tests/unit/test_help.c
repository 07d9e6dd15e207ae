/* What --help shows is true. */
#include "cli/arguments.h"
#include "steps/table.h"
#include "support/check.h"

#include <string.h>

#define WORD_LIMIT 32

static void every_command_takes_its_own_example(void **state) {
    (void)state;
    for (const step_def *const *step = step_table; *step != NULL; step++) {
        require((*step)->example != NULL, "%s has no example", (*step)->name);
        step_call call;
        assert_ok(step_call_init(&call, *step, &test_error));
        char *rest = arena_text(&call.memory, (*step)->example);
        char *words[WORD_LIMIT + 1] = {NULL};
        for (size_t i = 0; i < WORD_LIMIT; i++) {
            words[i] = strsep(&rest, " ");
        }
        require(arguments_parse(words, &call, &test_error) == PARE_OK &&
                    step_call_check(&call, &test_error) == PARE_OK,
                "%s: %s", (*step)->name, test_error.message);
        step_call_release(&call);
    }
}

static void the_headings_follow_the_table(void **state) {
    (void)state;
    const step_heading *heading = step_headings;
    assert_ptr_equal(heading->first, step_table[0]);
    for (const step_def *const *step = step_table; *step != NULL; step++) {
        heading += *step == heading->first;
    }
    assert_null(heading->first);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_command_takes_its_own_example),
        cmocka_unit_test(the_headings_follow_the_table),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
