/* converter: `pare quantize` and `pare compile`. The engine is pare's, whatever its name. */
#include "compat/tao/tao.h"

#include "base/file.h"
#include "base/log.h"
#include "formats/encryption.h"
#include "jobs/compile.h"
#include "jobs/quantize.h"
#include "models/stored_engine.h"

#include <stdlib.h>
#include <string.h>

static const step_option options[] = {
    REQUIRED_ARGUMENT("model", OPTION_INPUT, "an .etlt or ONNX file"),
    {.name = "dimensions",
     .letter = 'd',
     .type = OPTION_INTEGER,
     .is_list = true,
     .min = 1,
     .help = "of the input, such as 3,224,224, which are checked"},
    {.name = "outputs",
     .letter = 'o',
     .type = OPTION_TEXT,
     .help = "the names of the output tensors, with commas, which are checked"},
    {.name = "engine",
     .letter = 'e',
     .type = OPTION_OUTPUT,
     .fallback = "./saved.engine",
     .help = "the file to write"},
    {.name = "type",
     .letter = 't',
     .type = OPTION_CHOICE,
     .choices = NAMES("fp32", "fp16", "int8"),
     .fallback = "fp32",
     .help = "of the engine"},
    {.name = "input_order",
     .letter = 'i',
     .type = OPTION_CHOICE,
     .choices = NAMES("nchw", "nhwc", "nc"),
     .fallback = "nchw",
     .help = "of the input's axes, which is checked"},
    {.name = "cache",
     .letter = 'c',
     .type = OPTION_TEXT,
     .fallback = "./cal.bin",
     .help = "for int8: the calibration cache that export wrote"},
    {.name = "calibration_batch", .letter = 'b', .type = OPTION_NUMBER, .help = NO_EFFECT},
    {.name = "max_batch", .letter = 'm', .type = OPTION_NUMBER, .help = NO_EFFECT},
    {.name = "workspace", .letter = 'w', .type = OPTION_NUMBER, .help = NO_EFFECT},
    {.name = "strict_types", .letter = 's', .type = OPTION_FLAG, .help = NO_EFFECT},
    {.name = "dla_core", .letter = 'u', .type = OPTION_NUMBER, .min = -1, .help = NO_EFFECT},
    {.name = "profile", .letter = 'p', .type = OPTION_TEXT, .is_list = true, .help = NO_EFFECT},
    VERBOSE_OPTION,
    {0},
};

pare_status tao_build_engine(tao_job *job, const char *model_path, const char *type,
                             const char *cache, const char *output, pare_error *error) {
    char quantized[PATH_MAX];
    TRY(path_format(quantized, error, "%s/int8.%s", job->scratch,
                    *encryption_key() == '\0' ? "onnx" : "etlt"));
    json_t *result = NULL;
    pare_status status;
    if (strcmp(type, "int8") == 0) {
        const quantize_request quantizing = {{tao_model_request(job, "quantize", model_path),
                                              .settings.thread_count = step_threads(job->call),
                                              .cache_path = cache},
                                             .output_path = quantized,
                                             .scheme.rounding = ROUND_BALANCED};
        status = job_quantize(&quantizing, &result, error);
        json_decref(result);
        result = NULL;
        TRY(status);
        model_path = quantized;
    }
    const bool is_half = strcmp(type, "fp16") == 0;
    if (is_half) {
        log_note("in place of fp16, the engine uses bf16 on a CPU that has it");
    }
    const compile_request compiling = {tao_model_request(job, "compile", model_path),
                                       .allows_bfloat16 = SET_TO(is_half), .output_path = output};
    status = job_compile(&compiling, &result, error);
    json_decref(result);
    return status;
}

static pare_status check_input(const tao_job *job, pare_error *error) {
    const shape *dims = &job->subject.graph->inputs[0]->tensor.shape;
    const char *const *items;
    const size_t count = step_list(job->call, "dimensions", &items);
    bool fits = count == 0 || (int)count + 1 == dims->rank;
    for (size_t i = 0; i < count && fits; i++) {
        fits = step_list_number(job->call, "dimensions", i) == (double)dims->dims[i + 1];
    }
    if (!fits) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "-d does not fit the model, whose input is %s with the batch first",
                         shape_text(dims).text);
    }
    const char *order = dims->rank == 2                            ? "nc"
                        : job->subject.preprocess.is_channels_last ? "nhwc"
                                                                   : "nchw";
    const bool is_known =
        job->subject.preprocess.channels > 0 && step_given(job->call, "input_order");
    return !is_known || strcmp(order, step_text(job->call, "input_order")) == 0
               ? PARE_OK
               : error_set(error, PARE_INVALID_ARGUMENT,
                           "the model's input is %s, and -i cannot change that", order);
}

static pare_status check_outputs(const tao_job *job, pare_error *error) {
    const graph *network = job->subject.graph;
    char *rest = step_given(job->call, "outputs")
                     ? arena_text(step_memory(job->call), step_text(job->call, "outputs"))
                     : NULL;
    while (rest != NULL) {
        const char *name = strsep(&rest, ",");
        const graph_value *value = graph_find_value(network, name);
        if (value == NULL || !value->is_output) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "-o names output tensors, and the model has '%s' but no '%s'; -e "
                             "names the file to write",
                             network->outputs[0]->name, name);
        }
    }
    return PARE_OK;
}

static pare_status converter_work(tao_job *job, json_t **result, pare_error *error) {
    const step_call *call = job->call;
    const char *output = step_text(call, "engine");
    if (!step_given(call, "engine") && !file_holds_engine(output)) {
        TRY(tao_refuse_to_overwrite(output, error));
    }
    TRY(tao_open_model(job, step_text(call, "model"), error));
    TRY(job->subject.graph->input_count == 0 ? PARE_OK : check_input(job, error));
    TRY(check_outputs(job, error));
    TRY(tao_build_engine(job, step_text(call, "model"), step_text(call, "type"),
                         step_text(call, "cache"), output, error));
    *result = json_pack("{s:o, s:b}", "output", json_text(output), "is_encrypted",
                        file_is_encrypted(output));
    return PARE_OK;
}

static pare_status converter_run(step_call *call, json_t **result, pare_error *error) {
    if (step_given(call, "cache") && strcmp(step_text(call, "type"), "int8") != 0) {
        log_warning("-c has no effect without -t int8");
    }
    return tao_run_job(call, SPEC_FOR_INPUT, converter_work, result, error);
}

static void converter_render(const json_t *result, FILE *out) {
    fprintf(out, "Wrote %s, %s\n", json_text_at(result, "output"),
            json_is_true(json_at(result, "is_encrypted"))
                ? "an engine that is encrypted as the model is; -e names a plain one"
                : "an engine for pare's runtime");
}

const step_def tao_converter = {
    .name = "tao converter",
    .summary = "Turn an exported model into a pare engine",
    .options = options,
    .run = converter_run,
    .render = converter_render,
};
