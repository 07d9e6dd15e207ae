/* pare compile: a model becomes an engine file. */
#include "base/log.h"
#include "ops/infer.h"
#include "steps/model_input.h"
#include "workflow/text_table.h"

static const step_option options[] = {
    MODEL_FILE_OPTION,
    OUTPUT_FILE_OPTION("model.engine", "the engine file to write"),
    {.name = "emit",
     .type = OPTION_CHOICE,
     .choices = NAMES("engine"),
     .fallback = "engine",
     .help = "what to write"},
    {.name = "tune",
     .type = OPTION_FLAG,
     .fallback = "true",
     .help = "time each layer's methods on this machine, and record the fastest"},
    {.name = "batch-size",
     .type = OPTION_INTEGER,
     .min = 1,
     .help = "the batch size to tune for, if not 1; the engine runs any"},
    SHAPE_OPTION,
    PRECISION_OPTION,
    DESCRIPTION_OPTIONS,
    {0},
};

static pare_status compile_check(const step_call *call, pare_error *error) {
    if (step_given(call, "batch-size") && !step_flag(call, "tune")) {
        return error_set(error, PARE_INVALID_ARGUMENT, "--batch-size only serves tuning");
    }
    return PARE_OK;
}

static pare_status compile_into_file(step_call *call, model *subject, json_t **result,
                                     pare_error *error) {
    const char *output = step_text(call, "output");
    compile_options settings;
    TRY(step_apply_shapes(call, subject->graph, error));
    TRY(step_compile_options(call, subject->graph, &settings, error));
    settings.tune = step_flag(call, "tune");
    if (settings.tune && graph_bind_inputs(subject->graph, 1, subject->preprocess.height,
                                           subject->preprocess.width, NULL) != PARE_OK) {
        log_note(
            "the size of the input is not known, so the engine is not tuned; --shape gives one");
        settings.tune = false;
    }
    const kernel_set *kernels;
    pare_engine *engine;
    TRY(kernel_set_select(&kernels, error));
    TRY(step_build_engine(subject, step_text(call, "model"), &settings, &engine, error));
    pare_status status = engine_save(engine, output, error);
    if (status == PARE_OK) {
        *result = json_pack("{s:o, s:I, s:I, s:s}", "output", json_text(output), "file_bytes",
                            (json_int_t)step_file_bytes(output), "tuned_layers",
                            (json_int_t)engine->hint_count, "kernels", kernels->name);
    }
    pare_engine_free(engine);
    return status;
}

static pare_status compile_run(step_call *call, json_t **result, pare_error *error) {
    return step_with_model(call, compile_into_file, result, error);
}

static void compile_render(const json_t *result, FILE *out) {
    fprintf(out, "Wrote %s: %s, %lld layers tuned for %s\n", json_text_at(result, "output"),
            bytes_text(json_number_at(result, "file_bytes")).text,
            json_integer_at(result, "tuned_layers"), json_text_at(result, "kernels"));
}

const step_def step_compile = {
    .name = "compile",
    .version = 1,
    .summary = "Compile a model into an engine that runs on any CPU",
    .options = options,
    .check = compile_check,
    .run = compile_run,
    .render = compile_render,
    .result_keys = NAMES("output", "file_bytes", "tuned_layers", "kernels"),
    .is_cacheable = true,
};
