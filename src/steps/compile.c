/* pare compile: a model becomes an engine file, a library or C source. */
#include "base/file.h"
#include "base/log.h"
#include "compiler/library/source.h"
#include "formats/text_table.h"
#include "ops/infer.h"
#include "steps/compile_library.h"
#include "steps/model_input.h"

static const step_option options[] = {
    {.name = "model",
     .type = OPTION_INPUT,
     .is_positional = true,
     .is_required = true,
     .help = "an ONNX file; for a library or source, also an engine"},
    OUTPUT_FILE_OPTION("model.engine",
                       "the engine file to write, or the folder for a library or source"),
    {.name = "emit",
     .type = OPTION_CHOICE,
     .choices = NAMES("engine", "library", "source"),
     .fallback = "engine",
     .help = "what to write"},
    {.name = "tune",
     .type = OPTION_FLAG,
     .fallback = "true",
     .help = "time each layer's methods on this machine, and record the fastest"},
    {.name = "batch-size",
     .type = OPTION_INTEGER,
     .min = 1,
     .help = "the batch size to tune for, if not 1; the result runs any"},
    SHAPE_OPTION,
    PRECISION_OPTION,
    {.name = "name",
     .type = OPTION_TEXT,
     .help = "starts the names of a library's files and functions, if not the model's"},
    {.name = "target",
     .type = OPTION_CHOICE,
     .choices = NAMES(TARGET_NAMES),
     .fallback = "native",
     .help = "the CPUs that a library is for"},
    {.name = "pthreads",
     .type = OPTION_FLAG,
     .fallback = "true",
     .help = "let a library run on several threads"},
    {.name = "max-image-side",
     .type = OPTION_INTEGER,
     .min = 1,
     .max = 65536,
     .fallback = "8192",
     .help = "the largest image that a library sets memory aside for, in pixels"},
    {.name = "cc",
     .type = OPTION_TEXT,
     .help = "the C compiler, if not cc or, for another architecture, ARCH-linux-gnu-gcc"},
    {.name = "timeout",
     .type = OPTION_NUMBER,
     .excludes_min = true,
     .fallback = "300",
     .is_outside_key = true,
     .help = "the seconds that the C compiler may take"},
    DESCRIPTION_OPTIONS,
    {0},
};

static pare_status compile_check(const step_call *call, pare_error *error) {
    if (step_choice(call, "emit") != EMIT_LIBRARY) {
        TRY(step_refuse_unused(call, NAMES("cc", "timeout"), "--emit library", error));
    }
    if (step_choice(call, "emit") != EMIT_ENGINE) {
        return step_given(call, "name") ? library_check_name(step_text(call, "name"), error)
                                        : PARE_OK;
    }
    if (step_given(call, "batch-size") && !step_flag(call, "tune")) {
        return error_set(error, PARE_INVALID_ARGUMENT, "--batch-size only serves tuning");
    }
    return step_refuse_unused(call, NAMES("name", "target", "pthreads", "max-image-side"),
                              "--emit library or --emit source", error);
}

/* `kernels` is NULL when this machine cannot run the target's. */
static pare_status build_engine(step_call *call, model *subject, const kernel_set *kernels,
                                pare_engine **out, pare_error *error) {
    compile_options settings;
    TRY(inputs_apply_shapes(step_texts(call, "shape"), subject->graph, error));
    TRY(step_compile_options(call, subject->graph, &settings, error));
    settings.tune = step_flag(call, "tune");
    settings.tuning.kernels = kernels;
    if (settings.tune && kernels == NULL) {
        log_note("this machine cannot run the target's kernels, so nothing is tuned; an engine "
                 "that was compiled on the target brings its tuning along");
        settings.tune = false;
    }
    if (settings.tune && graph_bind_inputs(subject->graph, 1, subject->preprocess.height,
                                           subject->preprocess.width, NULL) != PARE_OK) {
        log_note(
            "the size of the input is not known, so the engine is not tuned; --shape gives one");
        settings.tune = false;
    }
    return engine_build(subject, step_text(call, "model"), &settings, out, error);
}

static pare_status open_engine(step_call *call, const kernel_set *kernels, pare_engine **out,
                               pare_error *error) {
    const char *path = step_text(call, "model");
    if (step_choice(call, "emit") != EMIT_ENGINE && file_holds_engine(path)) {
        TRY(step_refuse_unused(call, NAMES("tune", "shape", "precision"), "an ONNX file", error));
        TRY(step_refuse_unused(call, DESCRIPTION_NAMES, "an ONNX file", error));
        return stored_engine_load(path, out, error);
    }
    model subject;
    const model_request request = step_model_request(call);
    TRY(model_open(&request, &subject, error));
    const pare_status status = build_engine(call, &subject, kernels, out, error);
    model_release(&subject);
    return status;
}

static pare_status write_output(step_call *call, const pare_engine *engine,
                                const library_target *target, json_t **result, pare_error *error) {
    const char *output = step_text(call, "output");
    if (step_choice(call, "emit") == EMIT_ENGINE) {
        TRY(stored_engine_save(engine, output, error));
        *result = json_pack("{s:I}", "file_bytes", (json_int_t)path_file_bytes(output));
    } else {
        TRY(compile_library(call, engine, target, result, error));
    }
    json_merge(result, json_pack("{s:o, s:I, s:s}", "output", json_text(output), "tuned_layers",
                                 (json_int_t)engine->hint_count, "kernels", target->sets[0]->name));
    return PARE_OK;
}

static bool writes_folder(const step_call *call) {
    return step_choice(call, "emit") != EMIT_ENGINE;
}

static pare_status compile_run(step_call *call, json_t **result, pare_error *error) {
    library_target target;
    pare_engine *engine;
    TRY(library_target_find(step_text(call, "target"), &target, error));
    TRY(open_engine(call, library_target_kernels(&target), &engine, error));
    const pare_status status = write_output(call, engine, &target, result, error);
    pare_engine_free(engine);
    return status;
}

static void compile_render(const json_t *result, FILE *out) {
    const json_t *files = json_at(result, "files");
    if (files == NULL) {
        fprintf(out, "Wrote %s: %s, %lld layers tuned for %s\n", json_text_at(result, "output"),
                bytes_text(json_number_at(result, "file_bytes")).text,
                json_integer_at(result, "tuned_layers"), json_text_at(result, "kernels"));
        return;
    }
    fprintf(out, "Wrote %s, with %s kernels and a model of %s:\n", json_text_at(result, "output"),
            json_text_at(result, "kernels"), bytes_text(json_number_at(result, "file_bytes")).text);
    for (size_t i = 0; i < json_array_size(files); i++) {
        const json_t *file = json_array_get(files, i);
        fprintf(out, "  %8s  %s\n", bytes_text(json_number_at(file, "bytes")).text,
                json_text_at(file, "name"));
    }
}

const step_def step_compile = {
    .name = "compile",
    .version = 1,
    .summary = "Compile a model into an engine that runs on any CPU, or into a C library",
    .example = "int8.onnx -o model.engine",
    .options = options,
    .check = compile_check,
    .run = compile_run,
    .render = compile_render,
    .result_keys = NAMES("output", "file_bytes", "tuned_layers", "kernels"),
    .writes_folder = writes_folder,
    .is_cacheable = true,
    .depends_on_cpu = true,
};
