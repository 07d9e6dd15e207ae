/* Pipelines, on a table of small steps that join and count text. */
#include "support/check.h"

#include "base/cancel.h"
#include "workflow/run_folder.h"
#include "workflow/runner.h"
#include "workflow/stages.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static int started_count;
static bool kills_itself;
static bool cancels_itself;
static arena texts;

static const char *read_text(const char *path) {
    uint8_t *data;
    size_t size;
    assert_ok(file_read(path, &data, &size, &test_error));
    const char *text = arena_text(&texts, (const char *)data);
    free(data);
    return text;
}

static void write_text(const char *path, const char *text) {
    assert_ok(file_write(path, text, strlen(text), &test_error));
}

static pare_status join_check(const step_call *call, pare_error *error) {
    return step_given(call, "text") || step_given(call, "inputs")
               ? PARE_OK
               : error_set(error, PARE_INVALID_ARGUMENT, "give text or inputs");
}

/* Writes its inputs and then its text. It leaves a checkpoint before it can be stopped. */
static pare_status join_run(step_call *call, json_t **result, pare_error *error) {
    started_count++;
    const char *output = step_text(call, "output");
    const char *checkpoint = arena_format(&texts, "%s.checkpoint", output);
    bool has_resumed = step_flag(call, "resume") && path_exists(checkpoint);
    write_text(checkpoint, "");
    if (kills_itself && step_given(call, "inputs")) {
        raise(SIGKILL);
    }
    if (cancels_itself) {
        cancel_request();
    }
    TRY(cancel_check(error));

    const char *const *inputs;
    const char *joined = "";
    for (size_t i = 0; i < step_list(call, "inputs", &inputs); i++) {
        const char *part = path_is_folder(inputs[i]) ? "/" : read_text(inputs[i]);
        joined = arena_format(&texts, "%s%s", joined, part);
    }
    for (int64_t i = 0; step_given(call, "text") && i < step_integer(call, "copy-count"); i++) {
        joined = arena_format(&texts, "%s%s", joined, step_text(call, "text"));
    }
    write_text(output, joined);
    *result = json_pack("{s:{s:i}, s:b, s:b}", "size", "bytes", (int)strlen(joined), "resumed",
                        has_resumed, "may_replace", step_may_replace_work(call));
    return PARE_OK;
}

static const step_option join_options[] = {
    {.name = "inputs", .type = OPTION_INPUT, .is_list = true, .help = ""},
    {.name = "text", .type = OPTION_TEXT, .help = ""},
    {.name = "copy-count", .type = OPTION_INTEGER, .min = 1, .fallback = "1", .help = ""},
    {.name = "rate", .type = OPTION_NUMBER, .max = 1, .help = ""},
    {.name = "manner", .type = OPTION_CHOICE, .choices = NAMES("quick", "careful"), .help = ""},
    {.name = "password", .type = OPTION_TEXT, .is_secret = true, .help = ""},
    {.name = "verbose", .type = OPTION_FLAG, .is_outside_key = true, .help = ""},
    {.name = "resume", .type = OPTION_FLAG, .help = ""},
    {.name = "output", .type = OPTION_OUTPUT, .file_name = "joined.txt", .help = ""},
    {0},
};

static step_def join_step = {.name = "join",
                             .version = 1,
                             .options = join_options,
                             .check = join_check,
                             .run = join_run,
                             .result_keys = NAMES("size"),
                             .resume_option = "resume",
                             .is_cacheable = true};

static pare_status score_run(step_call *call, json_t **result, pare_error *error) {
    (void)error;
    *result = json_pack("{s:f}", "top1", (double)strlen(read_text(step_text(call, "model"))) / 100);
    return PARE_OK;
}

static pare_status time_run(step_call *call, json_t **result, pare_error *error) {
    (void)error;
    *result =
        json_pack("{s:i, s:{s:i}}", "macs", 1500000, "latency_ms", "median", step_threads(call));
    return PARE_OK;
}

static const step_option model_options[] = {
    {.name = "model", .type = OPTION_MODEL, .is_required = true, .help = "a model"},
    {0},
};

static const step_def *const table[] = {
    &join_step,
    &(step_def){
        .name = "score", .options = model_options, .run = score_run, .measured_option = "model"},
    &(step_def){.name = "time",
                .options = model_options,
                .run = time_run,
                .measured_option = "model",
                .is_cacheable = true,
                .depends_on_threads = true},
    &(step_def){.name = "outer", .is_command_only = true},
    NULL,
};

static json_t *result;
static runner_options options;

/* Each test works in a new current folder, with its pipeline in "project". */
static int enter_folder(void **state) {
    (void)state;
    static int serial;
    const char *folder = scratch_path(arena_format(&texts, "%d", serial++));
    assert_ok(folder_create(folder, &test_error));
    options = (runner_options){.source = {.path = "project/p.yaml", .table = table}};
    started_count = 0;
    return chdir(folder);
}

static int leave_folder(void **state) {
    (void)state;
    json_decref(result);
    result = NULL;
    arena_release(&texts);
    return chdir("/");
}

static pare_status run_with(const char *const *overrides) {
    options.source.overrides = overrides;
    options.source.override_count = 0;
    while (overrides != NULL && overrides[options.source.override_count] != NULL) {
        options.source.override_count++;
    }
    json_decref(result);
    return pipeline_run(&options, &result, &test_error);
}

/* Runs the pipeline, and gives a word for each step: "ran skipped". */
static const char *statuses(const char *const *overrides) {
    assert_ok(run_with(overrides));
    const char *words = "";
    const json_t *steps = json_at(result, "steps");
    for (size_t i = 0; i < json_array_size(steps); i++) {
        words = arena_format(&texts, "%s%s%s", words, i == 0 ? "" : " ",
                             json_text_at(json_array_get(steps, i), "status"));
    }
    return words;
}

static void write_chain(void) {
    write_text("project/p.yaml", "version: 1\n"
                                 "parameters: {word: b, source: a.txt}\n"
                                 "steps:\n"
                                 "  second:\n"
                                 "    command: join\n"
                                 "    inputs: ['${first.output}', '${source}']\n"
                                 "    text: <${first.size.bytes}>\n"
                                 "  first: {command: join, text: '${word}', copy_count: 2}\n");
    write_text("project/a.txt", "a");
}

#define FIRST_OUTPUT "project/p.run/first/joined.txt"
#define SECOND_OUTPUT "project/p.run/second/joined.txt"

static void references_order_and_feed_the_steps(void **state) {
    (void)state;
    write_chain();
    assert_string_equal(statuses(NULL), "ran ran");
    assert_string_equal(json_text_at(result, "steps.0.name"), "first");
    assert_string_equal(read_text(SECOND_OUTPUT), "bba<2>");
    assert_non_null(strstr(read_text("project/p.run/result.json"), "\"bytes\": 6"));
}

static void overrides_replace_values_and_start_from_the_current_folder(void **state) {
    (void)state;
    write_chain();
    write_text("a.txt", "here");
    assert_ok(run_with(NAMES("word=x=y", "first.copy-count=1", "source=a.txt")));
    assert_string_equal(read_text(SECOND_OUTPUT), "x=yhere<3>");
    assert_ok(run_with(NAMES("second.inputs=a.txt", "second.inputs=project/a.txt",
                             "second.text=", "second.output=out/b.txt")));
    assert_string_equal(read_text("out/b.txt"), "herea");
}

static void only_what_changed_runs_again(void **state) {
    (void)state;
    write_chain();
    assert_string_equal(statuses(NAMES("first.rate=0.10")), "ran ran");
    assert_string_equal(statuses(NAMES("first.rate=1e-1")), "skipped skipped");
    assert_string_equal(statuses(NULL), "ran skipped");
    assert_string_equal(statuses(NAMES("first.verbose=yes", "first.password=x", "first.threads=1")),
                        "skipped skipped");
    write_text("project/a.txt", "a");
    assert_string_equal(statuses(NULL), "skipped skipped");
    write_text("project/a.txt", "c");
    assert_string_equal(statuses(NULL), "skipped ran");
    assert_string_equal(statuses(NAMES("word=d")), "ran ran");
    assert_string_equal(statuses(NULL), "ran ran");

    write_text(FIRST_OUTPUT, "zz");
    assert_string_equal(statuses(NULL), "ran skipped");
    assert_ok(path_remove(SECOND_OUTPUT, &test_error));
    assert_string_equal(statuses(NULL), "skipped ran");
    write_text("project/p.run/first/step.json", "{\"key\"");
    assert_string_equal(statuses(NULL), "ran skipped");

    assert_ok(path_rename("project", "moved", &test_error));
    options.source.path = "moved/p.yaml";
    assert_string_equal(statuses(NULL), "skipped skipped");
    join_step.version++;
    assert_string_equal(statuses(NULL), "ran ran");
    join_step.version--;
    assert_ok(run_with(NULL));
    options.recreate = true;
    assert_string_equal(statuses(NULL), "ran ran");
}

static void set_time(const char *path, time_t seconds) {
    const struct timespec times[] = {{.tv_sec = seconds}, {.tv_sec = seconds}};
    assert_int_equal(utimensat(AT_FDCWD, path, times, 0), 0);
}

static void a_folder_counts_by_its_files(void **state) {
    (void)state;
    write_text("project/p.yaml", "{version: 1, steps: {join: {inputs: ., output: out.txt}}}");
    write_text("project/class/a", "1");
    assert_string_equal(statuses(NULL), "ran");
    write_text("project/class/.DS_Store", "");
    write_text("project/p.yaml", "{version: 1, steps: {join: {inputs: ., output: out.txt}}} # a");
    assert_string_equal(statuses(NULL), "skipped");
    assert_ok(path_rename("project/class/a", "project/class/b.jpg", &test_error));
    assert_string_equal(statuses(NULL), "ran");
    set_time("project/class/b.jpg", 0);
    assert_string_equal(statuses(NULL), "skipped");
    write_text("project/class/b.jpg", "2");
    set_time("project/class/b.jpg", 0);
    assert_string_equal(statuses(NULL), "ran");
    assert_int_equal(symlink("..", "project/class/loop"), 0);
    assert_string_equal(statuses(NULL), "skipped");
}

static void of_a_large_folder_only_the_labels_are_read(void **state) {
    (void)state;
    static const struct {
        const char *name;
        bool is_read;
    } cases[] = {{"images/a.jpg", false}, {"images/a.png", false},     {"masks/a.png", true},
                 {"labels/a.txt", true},  {"images/a_mask.bmp", true}, {"train.json", true}};
    write_text("project/p.yaml", "{version: 1, steps: {join: {inputs: data}}}");
    write_text("project/data/all.zip", "");
    assert_int_equal(truncate("project/data/all.zip", (off_t)1 << 40), 0);
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        const char *path = arena_format(&texts, "project/data/%s", cases[i].name);
        write_text(path, "1");
        set_time(path, 0);
        assert_string_equal(statuses(NULL), "ran");
        write_text(path, "2");
        set_time(path, 0);
        require(strcmp(statuses(NULL), cases[i].is_read ? "ran" : "skipped") == 0,
                "%s, with other content", cases[i].name);
        set_time(path, 1);
        require(strcmp(statuses(NULL), cases[i].is_read ? "skipped" : "ran") == 0,
                "%s, with another time", cases[i].name);
    }
}

static void one_step_refuses_results_that_are_out_of_date(void **state) {
    (void)state;
    write_chain();
    assert_ok(run_with(NULL));
    options.only = "second";
    assert_string_equal(statuses(NULL), "skipped skipped");
    assert_fails(run_with(NAMES("word=c")), PARE_FAILED, "options or inputs have changed");
    write_text(FIRST_OUTPUT, "edited");
    assert_fails(run_with(NULL), PARE_FAILED, "outputs have changed");
    assert_string_equal(read_text(SECOND_OUTPUT), "bba<2>");

    options.only = "first";
    assert_string_equal(statuses(NULL), "ran");
    write_text("project/a.txt", "changed");
    options.only = NULL;
    options.only_collects = true;
    assert_fails(run_with(NULL), PARE_FAILED, "step 'second': its result is out of date");
}

static void what_a_left_out_step_wrote_is_set_aside(void **state) {
    (void)state;
    write_text("project/p.yaml", "version: 1\n"
                                 "parameters: {wanted: true}\n"
                                 "steps:\n"
                                 "  first: {command: join, text: a, if: '${wanted}'}\n");
    assert_string_equal(statuses(NULL), "ran");
    assert_string_equal(statuses(NAMES("wanted=false")), "left out");
    assert_false(path_exists(FIRST_OUTPUT));
    assert_string_equal(read_text("project/p.run/first.left-out/joined.txt"), "a");
    assert_string_equal(statuses(NULL), "skipped");
    assert_string_equal(read_text(FIRST_OUTPUT), "a");
}

static void run_until_killed(void) {
    pid_t child = fork();
    if (child == 0) {
        kills_itself = true;
        options.recreate = true;
        _exit(run_with(NULL));
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status));
}

static void a_killed_step_resumes_only_with_the_same_key(void **state) {
    (void)state;
    write_chain();
    run_until_killed();
    assert_string_equal(statuses(NULL), "skipped resumed");
    assert_true(json_is_true(json_at(result, "steps.1.result.resumed")));
    assert_true(json_is_false(json_at(result, "steps.1.result.may_replace")));
    assert_string_equal(statuses(NULL), "skipped skipped");

    run_until_killed();
    assert_string_equal(statuses(NAMES("second.text=other")), "skipped ran");
    assert_true(json_is_true(json_at(result, "steps.1.result.may_replace")));
}

static void a_cancelled_run_stops_and_goes_on(void **state) {
    (void)state;
    write_chain();
    cancels_itself = true;
    pare_status status = run_with(NULL);
    cancels_itself = false;
    cancel_clear();
    assert_fails(status, PARE_CANCELLED, "interrupted at step 'first'");
    assert_int_equal(started_count, 1);
    assert_string_equal(statuses(NULL), "resumed ran");
}

static void the_resolved_pipeline_runs_the_same_and_keeps_no_secret(void **state) {
    (void)state;
    write_chain();
    const char *word = "word=\"a\": #b\n\\ \xC3\xA9 ${$}{c} $$ \xF0\x9F\x8C\xBC";
    assert_ok(run_with(NAMES(word, "first.password=hunter2", "second.text=caf\xE9")));
    assert_non_null(strstr(read_text(FIRST_OUTPUT), "\\ \xC3\xA9 ${c} $$ "));
    const char *resolved = read_text("project/p.run/resolved.yaml");
    assert_null(strstr(resolved, "hunter2"));
    assert_non_null(strstr(resolved, "# copy-count: 1\n"));

    options.source.path = "project/p.run/resolved.yaml";
    options.source.run_folder = "project/p.run";
    assert_string_equal(statuses(NULL), "skipped skipped");
    assert_fails(run_with(NAMES("first.text=a")), PARE_INVALID_ARGUMENT, "run a copy");
    options.source.run_folder = "elsewhere";
    assert_string_equal(statuses(NULL), "ran ran");
    assert_string_equal(read_text("elsewhere/second/joined.txt"), read_text(SECOND_OUTPUT));
}

static void parameters_may_be_lists_or_empty(void **state) {
    (void)state;
    write_text("project/p.yaml", "version: 1\n"
                                 "parameters: {name: a, files: ['${name}.txt', a.txt], extra: }\n"
                                 "steps:\n"
                                 "  join: {inputs: '${files}', text: '${extra}', output: b.txt}\n"
                                 "  score: {model: ./b.txt}\n");
    write_text("project/a.txt", "a");
    assert_ok(run_with(NULL));
    assert_string_equal(read_text("project/b.txt"), "aa");
    assert_string_equal(json_text_at(result, "stages.0.stage"), "join");
}

static void mistakes_are_found_before_any_step_runs(void **state) {
    (void)state;
    static const struct {
        const char *ending; /* From line 4, after a good step. */
        const char *override;
        const char *message;
    } cases[] = {
        {"  join:\n    txet: a", NULL, "p.yaml:5: join has no option 'txet'; did you mean 'text'?"},
        {"  b:\n    command: jion", NULL, "p.yaml:5: there is no command 'jion'; did you mean 'j"},
        {"  scor:", NULL, "p.yaml:4: a step needs a line 'command: ...'"},
        {"  outer:", NULL, "'outer' cannot be a step"},
        {"  ../b: {command: join}", NULL, "'../b' cannot be a name"},
        {"  join: [a]", NULL, "'join' takes indented lines"},
        {"  join:", NULL, "p.yaml:4: step 'join': give text or inputs"},
        {"  score:", NULL, "p.yaml:4: step 'score' needs a value for 'model'"},
        {"  score: {model: resnt18}", NULL, "the nearest is 'resnet18'"},
        {"  score: {model: no.onnx}", NULL, "project/no.onnx"},
        {"  join:\n    text: a\n    rate: 2", NULL, "p.yaml:6: --rate takes a number from 0 up to"},
        {"  join: {text: a, manner: carefull}", NULL, "did you mean 'careful'?"},
        {"  join: {text: [a, b]}", NULL, "'text' takes one value"},
        {"  join: {text: {a: b}}", NULL, "'text' takes a plain value"},
        {"  join: {copy-count: 1, copy_count: 2}", NULL, "'copy_count' was given already"},
        {"  join: {text: a, resume: true}", NULL, "leave out 'resume'"},
        {"  join: {text: '${god.output}'}", NULL, "no step 'god'; did you mean 'good'?"},
        {"  join: {text: '${good.outptu}'}", NULL, "did you mean 'output'?"},
        {"  join: {text: '${good.sise}'}", NULL, "did you mean 'size'?"},
        {"  join: {text: '${good}'}", NULL, "'good' is a step, not a parameter"},
        {"  join: {text: '${good.output'}", NULL, "not closed"},
        {"  join: {text: '${rat}'}\nparameters: {rate: 1}", NULL, "did you mean 'rate'?"},
        {"  join: {text: 'a${b}'}\nparameters: {b: }", NULL, "add --set b=VALUE"},
        {"  join: {text: '${b}'}\nparameters: {b: '${b}'}", NULL, "refer to itself"},
        {"  join: {text: '${b}'}\nparameters: {b: '${b}${b}'}", NULL, "refer to itself"},
        {"  join: {text: '${good.size}'}", "good.text=${join.size}", "cannot run before it"},
        {"  join: {inputs: p.run/join/joined.txt}", NULL, "would replace the input"},
        {"  join: {text: a, output: a.txt}", "good.inputs=project/a.txt", "would replace the inp"},
        {"  join: {text: a, output: b}", "good.output=project/b", "step 'good' writes"},
        {"  join: {text: a, output: p.yaml}", NULL, "overlaps the run folder or the pipeline"},
        {"  join: {text: a, output: p.run/good/a}", NULL, "overlaps the run folder"},
        {"  join: {text: a, output: '${good.output}.2'}", NULL, "cannot refer to another step"},
        {"  good:", NULL, "p.yaml:4: 'good' was given already, at line 3"},
        {"paramters:", NULL, "p.yaml:4: a pipeline has no section 'paramters'; did you mean"},
        {"", "good.rat=1", "--set good.rat: join has no option 'rat'; did you mean 'rate'?"},
        {"", "good.rate=fast", "--set good.rate: --rate takes a number"},
        {"", "good.rate", "write parameter=value or step.option=value"},
        {"", "rate=1", "there is no parameter 'rate'"},
        {"parameters: {rate: 0}", "rate=1", "--set rate would change nothing"},
    };
    write_text("project/a.txt", "a");
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        write_text("project/p.yaml",
                   arena_format(&texts, "version: 1\nsteps:\n  good: {command: join, text: a}\n%s",
                                cases[i].ending));
        pare_status status = run_with(NAMES(cases[i].override));
        require(status != PARE_OK && strstr(test_error.message, cases[i].message) != NULL,
                "%s: got \"%s\"", cases[i].message, status == PARE_OK ? "" : test_error.message);
        assert_false(path_exists("project/p.run"));
    }
    assert_int_equal(started_count, 0);
}

static void a_run_folder_is_guarded(void **state) {
    (void)state;
    write_chain();
    int lock;
    assert_ok(run_folder_open("project/p.run", &lock, &test_error));
    assert_fails(run_with(NULL), PARE_FAILED, "another run is using");
    close(lock);
    assert_ok(run_with(NULL));

    write_text("mine/first/notes.txt", "precious");
    options.source.run_folder = "mine";
    assert_fails(run_with(NULL), PARE_INVALID_ARGUMENT, "is no run folder");
    assert_string_equal(read_text("mine/first/notes.txt"), "precious");
}

static void newer_versions_are_refused(void **state) {
    (void)state;
    write_chain();
    write_text("project/p.run/pare-run.json", "{\"version\": 2}");
    assert_fails(run_with(NULL), PARE_NEWER_VERSION, "upgrade pare");
    write_text("project/p.yaml", "novelty: 1\nversion: 2");
    assert_fails(run_with(NULL), PARE_NEWER_VERSION, "p.yaml:2: this pipeline has version 2");
    write_text("project/p.yaml", "steps: {join: {text: a}}");
    assert_fails(run_with(NULL), PARE_BAD_FILE, "needs 'version: 1'");
    write_text("project/p.yaml", "");
    assert_fails(run_with(NULL), PARE_BAD_FILE, "needs 'version: 1'");
}

static void the_table_has_a_row_for_each_measured_file(void **state) {
    (void)state;
    write_text("project/p.yaml", "version: 1\n"
                                 "steps:\n"
                                 "  large: {command: join, text: ab, copy-count: 40}\n"
                                 "  small: {command: join, text: ab}\n"
                                 "  a: {command: score, model: '${large.output}'}\n"
                                 "  b: {command: score, model: '${small.output}'}\n"
                                 "  c: {command: time, model: '${large.output}', threads: 7}\n"
                                 "  d: {command: time, model: resnet18}\n");
    options.threads = "2";
    assert_ok(run_with(NULL));
    options.threads = "3";
    assert_string_equal(statuses(NULL), "skipped skipped ran ran skipped ran");

    char text[512] = "";
    FILE *out = fmemopen(text, sizeof text, "w");
    stages_render(json_at(result, "stages"), out);
    fclose(out);
    assert_string_equal(text, "stage      top-1    MACs  file size  latency\n"
                              "large     80.00%  1.50 M       80 B  7.00 ms\n"
                              "small      2.00%       -        2 B        -\n"
                              "resnet18       -  1.50 M          -  3.00 ms\n");
}

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, enter_folder, leave_folder)

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_FOLDER(references_order_and_feed_the_steps),
        IN_FOLDER(overrides_replace_values_and_start_from_the_current_folder),
        IN_FOLDER(only_what_changed_runs_again),
        IN_FOLDER(a_folder_counts_by_its_files),
        IN_FOLDER(of_a_large_folder_only_the_labels_are_read),
        IN_FOLDER(one_step_refuses_results_that_are_out_of_date),
        IN_FOLDER(what_a_left_out_step_wrote_is_set_aside),
        IN_FOLDER(a_killed_step_resumes_only_with_the_same_key),
        IN_FOLDER(a_cancelled_run_stops_and_goes_on),
        IN_FOLDER(the_resolved_pipeline_runs_the_same_and_keeps_no_secret),
        IN_FOLDER(parameters_may_be_lists_or_empty),
        IN_FOLDER(mistakes_are_found_before_any_step_runs),
        IN_FOLDER(a_run_folder_is_guarded),
        IN_FOLDER(newer_versions_are_refused),
        IN_FOLDER(the_table_has_a_row_for_each_measured_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
