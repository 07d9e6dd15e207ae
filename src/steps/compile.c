/* pare compile: a model becomes an engine file, a library or C source. */
#include "jobs/compile.h"
#include "compiler/library/source.h"
#include "formats/text_table.h"
#include "steps/options.h"

static const step_option options[] = {
    REQUIRED_ARGUMENT("model", OPTION_INPUT,
                      "an ONNX file; for a library or source, also an engine"),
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
     .fallback = TEXT_OF(DEFAULT_IMAGE_SIDE_LIMIT),
     .help = "the largest image that a library sets memory aside for, in pixels"},
    {.name = "cc",
     .type = OPTION_TEXT,
     .help = "the C compiler, if not cc or, for another architecture, ARCH-linux-gnu-gcc"},
    {.name = "timeout",
     .type = OPTION_NUMBER,
     .excludes_min = true,
     .fallback = TEXT_OF(DEFAULT_COMPILER_SECONDS),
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

static bool writes_folder(const step_call *call) {
    return step_choice(call, "emit") != EMIT_ENGINE;
}

static pare_status compile_run(step_call *call, json_t **result, pare_error *error) {
    const compile_request request = {
        .model = step_model_request(call),
        .shapes = step_texts(call, "shape"),
        .batch_size = step_optional_integer(call, "batch-size"),
        .tunes = step_optional_flag(call, "tune"),
        .allows_bfloat16 = step_bfloat16(call),
        .product = (compile_product)step_choice(call, "emit"),
        .output_path = step_text(call, "output"),
        .name = step_text(call, "name"),
        .target = step_text(call, "target"),
        .compiler = step_text(call, "cc"),
        .is_serial = !step_flag(call, "pthreads"),
        .image_side_limit = step_optional_integer(call, "max-image-side"),
        .compiler_seconds = step_optional_number(call, "timeout"),
        .inputs = step_inputs(call),
    };
    return job_compile(&request, result, error);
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
    .version = 2,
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
