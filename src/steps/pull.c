/* pare pull: pretrained weights become an ONNX model. */
#include "jobs/pull.h"
#include "models/import/pretrained.h"
#include "steps/options.h"

#include <string.h>

static const step_option options[] = {
    REQUIRED_ARGUMENT(
        "model", OPTION_INPUT_OR_NAME,
        "a name on the hub, such as facebook/dinov2-small; a .safetensors or .pth file; or a "
        "folder with config.json and model.safetensors"),
    {.name = "output",
     .letter = 'o',
     .type = OPTION_OUTPUT,
     .is_required = true,
     .file_name = "model.onnx",
     .help = "the ONNX file to write"},
    {.name = "arch",
     .type = OPTION_TEXT,
     .help = "the architecture that the weights are for, built in or by timm's name, instead of "
             "recognising it"},
    {.name = "size",
     .type = OPTION_INTEGER,
     .min = 1,
     .max = PREPROCESS_SIDE_LIMIT,
     .help = "the input's side in pixels, instead of the model's own"},
    DESCRIPTION_OPTIONS,
    {0},
};

static pare_status pull_check(const step_call *call, pare_error *error) {
    const char *name = step_text(call, "arch");
    return name == NULL ? PARE_OK : pretrained_check_architecture(name, error);
}

static pare_status pull_run(step_call *call, json_t **result, pare_error *error) {
    const pull_request request = {step_model_request(call), step_text(call, "arch"),
                                  (int)step_integer(call, "size"), step_text(call, "output")};
    return job_pull(&request, result, error);
}

static void pull_render(const json_t *result, FILE *out) {
    const char *task = json_text_at(result, "task");
    fprintf(out, "Wrote %s: %s, ", json_text_at(result, "output"),
            json_text_at(result, "architecture"));
    if (strcmp(task, TASK_EMBED) == 0) {
        fprintf(out, "embeddings, ");
    } else {
        fprintf(out, "%lld %s, ", json_integer_at(result, "classes"),
                strcmp(task, TASK_REGRESS) == 0 ? "numbers" : "classes");
    }
    if (json_is_true(json_object_get(result, "follows_image"))) {
        fprintf(out, "sized for each image\n");
    } else {
        fprintf(out, "%lldx%lld pixels\n", json_integer_at(result, "width"),
                json_integer_at(result, "height"));
    }
}

const step_def step_pull = {
    .name = "pull",
    .version = PULL_VERSION,
    .summary = "Turn pretrained weights, from Hugging Face or a file, into an ONNX model",
    .example = "timm/resnet18.a1_in1k -o resnet18.onnx",
    .options = options,
    .check = pull_check,
    .run = pull_run,
    .render = pull_render,
    .result_keys =
        NAMES("output", "architecture", "task", "classes", "channels", "width", "height"),
    .is_cacheable = true,
};
