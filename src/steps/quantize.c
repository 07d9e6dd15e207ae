/* pare quantize: a float model becomes an INT8 one in standard QDQ form. */
#include "quant/quantize.h"

#include "models/model_file.h"
#include "ops/op.h"
#include "quant/cache.h"
#include "steps/calibration.h"
#include "steps/model_input.h"
#include "workflow/text_table.h"

static const step_option options[] = {
    MODEL_FILE_OPTION,
    OUTPUT_FILE_OPTION("model.onnx", "the ONNX file to write"),
    {.name = "calibration", .type = OPTION_INPUT, .help = "a cache that `pare calibrate` wrote"},
    {.name = "data",
     .type = OPTION_INPUT,
     .help = "instead of a cache: a data set, a folder of images, or an .npy of ready inputs"},
    CALIBRATION_OPTIONS,
    DESCRIPTION_OPTIONS,
    {0},
};

static pare_status quantize_check(const step_call *call, pare_error *error) {
    if (step_given(call, "calibration") == step_given(call, "data")) {
        return error_set(error, PARE_INVALID_ARGUMENT, "give either --data or --calibration");
    }
    for (const char *const *name = NAMES("method", "subset", "strict"); *name != NULL; name++) {
        if (step_given(call, "calibration") && step_given(call, *name)) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "--%s goes with --data; a cache holds its ranges already", *name);
        }
    }
    return PARE_OK;
}

/* Counts the layers that run in integers, and lists the others. */
static json_t *describe_layers(const prepared_model *prepared, json_int_t *integer_count) {
    json_t *float_layers = json_array();
    const graph *network = prepared->model.graph;
    for (size_t i = 0; i < network->node_count; i++) {
        bool is_layer = network->nodes[i]->op->count_macs != NULL;
        *integer_count += is_layer && prepared->places.runs_in_integers[i];
        if (is_layer && !prepared->places.runs_in_integers[i]) {
            json_push(&float_layers, json_text(network->nodes[i]->name));
        }
    }
    return float_layers;
}

static pare_status quantize_into_file(step_call *call, prepared_model *prepared, json_t **result,
                                      pare_error *error) {
    const char *output = step_text(call, "output");
    const char *cache = step_text(call, "calibration");
    size_t image_count;
    TRY(step_prepare_model(call, prepared, error));
    TRY(cache != NULL ? calibration_cache_read(cache, &prepared->places, prepared->ranges, error)
                      : step_calibrate_ranges(call, prepared, &image_count, error));

    json_int_t integer_count = 0;
    json_t *float_layers = describe_layers(prepared, &integer_count);
    pare_status status =
        quantize_model(&prepared->model, &prepared->places, prepared->ranges, error);
    if (status == PARE_OK) {
        status = model_save(&prepared->model, output, error);
    }
    if (status == PARE_OK) {
        *result = json_pack("{s:o, s:I, s:I, s:O}", "output", json_text(output), "file_bytes",
                            (json_int_t)step_file_bytes(output), "int8_layers", integer_count,
                            "float_layers", float_layers);
    }
    json_decref(float_layers);
    return status;
}

static pare_status quantize_run(step_call *call, json_t **result, pare_error *error) {
    prepared_model prepared = {0};
    pare_status status = quantize_into_file(call, &prepared, result, error);
    model_release(&prepared.model);
    return status;
}

static void quantize_render(const json_t *result, FILE *out) {
    fprintf(out, "Wrote %s: %lld layers in INT8, %s\n", json_text_at(result, "output"),
            json_integer_at(result, "int8_layers"),
            bytes_text(json_number_at(result, "file_bytes")).text);
    const json_t *float_layers = json_at(result, "float_layers");
    for (size_t i = 0; i < json_array_size(float_layers); i++) {
        fprintf(out, "Left in float: %s\n", json_string_value(json_array_get(float_layers, i)));
    }
}

const step_def step_quantize = {
    .name = "quantize",
    .version = 1,
    .summary = "Convert a model to INT8, as standard QDQ ONNX",
    .options = options,
    .check = quantize_check,
    .run = quantize_run,
    .render = quantize_render,
    .result_keys = NAMES("output", "file_bytes", "int8_layers"),
    .is_cacheable = true,
};
