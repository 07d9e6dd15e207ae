/* Training that is killed and goes on, on a model as other tools export it: with its batch norms
 * folded into the convolutions. */
#include "support/data_files.h"

#include "base/log.h"
#include "steps/table.h"
#include "workflow/call.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void run_step(const char *name, json_t *options) {
    json_t *result;
    json_merge(&options, json_pack("{s:i}", "threads", 1));
    const pare_status status = step_run_json(step_table, name, options, &result, &test_error);
    require(status == PARE_OK, "%s: %s", name, test_error.message);
    json_decref(result);
    json_decref(options);
}

typedef struct variant {
    const char *optimizer;
    bool is_quantized;
} variant;

static void train(variant how, const char *output) {
    run_step("train", json_pack("{s:s, s:s, s:s, s:i, s:i, s:s, s:b}", "model", "folded.onnx",
                                "data", "data", "output", output, "epochs", 3, "batch-size", 4,
                                "optimizer", how.optimizer, "qat", how.is_quantized));
}

/* An epoch's note comes just before its checkpoint, so the first one is what is left. */
static void die_in_second_epoch(void *user, log_level level, const char *text) {
    (void)user;
    (void)level;
    if (strstr(text, "epoch 2/") == text) {
        raise(SIGKILL);
    }
}

static void note_what_happens(void *notes, log_level level, const char *text) {
    (void)level;
    const size_t length = strlen(notes);
    snprintf((char *)notes + length, 4096 - length, "%s\n", text);
}

static void train_until_killed(variant how, const char *output) {
    const pid_t child = fork();
    if (child == 0) {
        log_set_sink(&(log_sink){.message = die_in_second_epoch});
        train(how, output);
        _exit(0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    assert_false(path_exists(output));
}

static bool have_same_bytes(const char *first_path, const char *second_path) {
    uint8_t *first;
    uint8_t *second;
    size_t sizes[2];
    assert_ok(file_read(first_path, &first, &sizes[0], &test_error));
    assert_ok(file_read(second_path, &second, &sizes[1], &test_error));
    const bool are_same = sizes[0] == sizes[1] && memcmp(first, second, sizes[0]) == 0;
    free(first);
    free(second);
    return are_same;
}

static void a_kill_and_a_resume_give_the_same_bytes(void **state) {
    (void)state;
    for (const char *const *name = NAMES("a", "b"); *name != NULL; name++) {
        write_class("data", *name, 5);
    }
    assert_int_equal(chdir(scratch_path(".")), 0);
    run_step("train", json_pack("{s:s, s:s, s:s, s:i, s:i}", "model", "resnet8", "data", "data",
                                "output", "source.onnx", "epochs", 1, "size", 8));
    run_step("export", json_pack("{s:s, s:s}", "model", "source.onnx", "output", "folded.onnx"));

    static const variant cases[] = {
        {"sgd", false}, {"adamw", false}, {"sgd", true}, {"adamw", true}};
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        char whole[32];
        char parts[32];
        snprintf(whole, sizeof whole, "whole-%zu.onnx", i);
        snprintf(parts, sizeof parts, "parts-%zu.onnx", i);
        train(cases[i], whole);
        train_until_killed(cases[i], parts);

        char notes[4096] = "";
        log_set_sink(&(log_sink){.message = note_what_happens, .user = notes});
        train(cases[i], parts);
        log_set_sink(NULL);
        require(strstr(notes, "has no batch norm") != NULL &&
                    strstr(notes, "resuming after step 2") != NULL,
                "case %zu said: %s", i, notes);
        require(have_same_bytes(whole, parts), "%s%s gives other bytes", cases[i].optimizer,
                cases[i].is_quantized ? " with --qat" : "");
    }
    assert_int_equal(chdir("/"), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_kill_and_a_resume_give_the_same_bytes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
