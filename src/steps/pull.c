/* pare pull: pretrained weights become an ONNX model. */
#include "jobs/pull.h"
#include "steps/options.h"

static const step_option options[] = {
    REQUIRED_ARGUMENT(
        "model", OPTION_INPUT_OR_NAME,
        "a name on the hub, such as timm/resnet18.a1_in1k; a .safetensors or .pth file; or a "
        "folder with config.json and model.safetensors"),
    {.name = "output",
     .letter = 'o',
     .type = OPTION_OUTPUT,
     .is_required = true,
     .file_name = "model.onnx",
     .help = "the ONNX file to write"},
    {.name = "arch",
     .type = OPTION_TEXT,
     .help = "the built-in architecture that the weights are for, instead of recognising it"},
    {.name = "size",
     .type = OPTION_INTEGER,
     .min = 1,
     .max = PREPROCESS_SIDE_LIMIT,
     .help = "the input's side in pixels, instead of the model's own"},
    DESCRIPTION_OPTIONS,
    {0},
};

/* *design is NULL without --arch. */
static pare_status read_design(const step_call *call, const architecture **design,
                               pare_error *error) {
    *design = NULL;
    const char *name = step_text(call, "arch");
    return name == NULL ? PARE_OK : architecture_require(name, design, error);
}

static pare_status pull_check(const step_call *call, pare_error *error) {
    const architecture *design;
    return read_design(call, &design, error);
}

static pare_status pull_run(step_call *call, json_t **result, pare_error *error) {
    pull_request request = {step_model_request(call), .size = (int)step_integer(call, "size"),
                            .output_path = step_text(call, "output")};
    TRY(read_design(call, &request.design, error));
    return job_pull(&request, result, error);
}

static void pull_render(const json_t *result, FILE *out) {
    fprintf(out, "Wrote %s: %s, %lld classes, %lldx%lld pixels\n", json_text_at(result, "output"),
            json_text_at(result, "architecture"), json_integer_at(result, "classes"),
            json_integer_at(result, "width"), json_integer_at(result, "height"));
}

const step_def step_pull = {
    .name = "pull",
    .version = 3,
    .summary = "Turn pretrained weights, from Hugging Face or a file, into an ONNX model",
    .example = "timm/resnet18.a1_in1k -o resnet18.onnx",
    .options = options,
    .check = pull_check,
    .run = pull_run,
    .render = pull_render,
    .result_keys = NAMES("output", "architecture", "classes", "channels", "width", "height"),
    .is_cacheable = true,
};
