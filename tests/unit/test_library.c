/* pare/pare.h. tests/python/test_library.py tries the shared library. */
#include "support/check.h"

#include "formats/json.h"
#include "pare/pare.h"

#include <string.h>

static pare_status run_pipeline(char **result) {
    const char *path = scratch_path("p.yaml");
    const char text[] =
        "{version: 1, parameters: {unused: 1}, steps: {info: , b: {command: info}}}";
    assert_ok(file_write(path, text, strlen(text), &test_error));
    char options[PATH_MAX];
    assert_ok(path_format(options, &test_error,
                          "{\"pipeline\": \"%s\", \"set\": [\"b.threads=3\"], \"recreate\": true}",
                          path));
    return pare_step_run("run", options, result, &test_error);
}

static void a_step_takes_and_gives_json(void **state) {
    (void)state;
    char *text;
    assert_ok(run_pipeline(&text));
    json_t *result = json_loads(text, 0, NULL);
    assert_string_equal(json_text_at(result, "steps.0.result.version"), pare_version());
    assert_int_equal(json_integer_at(result, "steps.1.result.threads"), 3);
    json_decref(result);
    pare_text_free(text);
    assert_int_equal(pare_step_run("info", NULL, NULL, NULL), PARE_OK);
}

static void bad_calls_are_refused(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {NULL, "{}", "name is NULL"},
        {"inf", "{}", "did you mean 'info'?"},
        {"info", "{", "no JSON object"},
        {"info", "[]", "no JSON object"},
        {"info", "{\"thread\": 1}", "did you mean 'threads'?"},
        {"info", "{\"threads\": 1.5}", "takes a whole number"},
        {"info", "{\"threads\": [1]}", "one plain value"},
        {"run", "{\"pipeline\": null}", "run needs PIPELINE"},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        char *text = test_error.message;
        assert_fails(pare_step_run(cases[i][0], cases[i][1], &text, &test_error),
                     PARE_INVALID_ARGUMENT, cases[i][2]);
        assert_null(text);
    }
}

static void cancel_at_first_note(void *user, pare_log_level level, const char *text) {
    int *counts = user;
    counts[level]++;
    if (strcmp(text, "[1/2] info") == 0) {
        pare_step_cancel();
    }
}

static void a_handler_hears_the_log_and_may_cancel(void **state) {
    (void)state;
    int counts[2] = {0};
    pare_log_set_handler(cancel_at_first_note, counts);
    assert_fails(run_pipeline(NULL), PARE_CANCELLED, "interrupted at step 'b'");
    pare_log_set_handler(NULL, NULL);
    assert_ok(run_pipeline(NULL));
    assert_int_equal(counts[PARE_LOG_NOTE], 1);
    assert_int_equal(counts[PARE_LOG_WARNING], 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_step_takes_and_gives_json),
        cmocka_unit_test(bad_calls_are_refused),
        cmocka_unit_test(a_handler_hears_the_log_and_may_cancel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
