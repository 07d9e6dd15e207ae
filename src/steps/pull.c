/* pare pull: pretrained weights become an ONNX model. */
#include "base/log.h"
#include "models/model_file.h"
#include "models/pretrained.h"
#include "steps/description_options.h"

static const step_option options[] = {
    {.name = "model",
     .type = OPTION_INPUT_OR_NAME,
     .is_positional = true,
     .is_required = true,
     .help = "a name on the hub, such as timm/resnet18.a1_in1k; a .safetensors or .pth file; or a "
             "folder with config.json and model.safetensors"},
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

/* A classifier's weights may have been trained on any pixels, so none are stored for them. A
 * detector's checkpoint comes from one program, whose pixels are known; and a backbone is still to
 * be trained. */
static pare_status describe(const step_call *call, pretrained_model *pulled, pare_error *error) {
    const model_request request = step_model_request(call);
    model *subject = &pulled->network;
    if (pulled->has_assumed_pixels && model_has_task(subject, TASK_CLASSIFY) &&
        !description_has_normalization(&request.description)) {
        subject->preprocess = (preprocess_spec){0};
        log_note("'%s' does not say how its images are prepared, so no preprocessing is stored; "
                 "--preprocess gives it",
                 step_text(call, "model"));
    }
    return model_describe(&request, subject, error);
}

static pare_status pull_run(step_call *call, json_t **result, pare_error *error) {
    const architecture *design;
    pretrained_model pulled;
    TRY(read_design(call, &design, error));
    TRY(pretrained_load(step_text(call, "model"), design, (int)step_integer(call, "size"), &pulled,
                        error));
    const char *output = step_text(call, "output");
    pare_status status;
    if (design != NULL && pulled.design != design) {
        const int side = (int)step_integer(call, "size");
        log_note("the weights are a classifier's, so the rest of %s is untrained", design->name);
        pulled.design = design;
        pulled.class_count = (size_t)design->default_class_count;
        TRY_OR_DONE(architecture_add_head(design,
                                          &(architecture_options){.width = side, .height = side},
                                          &pulled.network, error));
    }
    const preprocess_spec input = pulled.network.preprocess;
    TRY_OR_DONE(describe(call, &pulled, error));
    TRY_OR_DONE(model_save(&pulled.network, output, error));
    *result =
        json_pack("{s:o, s:s, s:I, s:i, s:i, s:i}", "output", json_text(output), "architecture",
                  pulled.design->name, "classes", (json_int_t)pulled.class_count, "channels",
                  input.channels, "width", input.width, "height", input.height);

done:
    model_release(&pulled.network);
    return status;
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
