/* ngc registry model download-version: `pare pull`, to the path that specs expect. */
#include "compat/tao/tao.h"

#include "base/file.h"
#include "base/log.h"
#include "jobs/pull.h"

#include <string.h>

static const step_option options[] = {
    REQUIRED_ARGUMENT("target", OPTION_TEXT,
                      "such as nvidia/tao/pretrained_classification:resnet18"),
    {.name = "dest", .type = OPTION_TEXT, .fallback = ".", .help = "the folder to download into"},
    {.name = "org", .type = OPTION_TEXT, .help = NO_EFFECT},
    {.name = "team", .type = OPTION_TEXT, .help = NO_EFFECT},
    {.name = "format_type", .type = OPTION_TEXT, .help = NO_EFFECT},
    VERBOSE_OPTION,
    {0},
};

/* timm's ResNet-10 has another stem; the first blocks of ResNet-18 fit TAO's. */
static const struct backbone_source {
    const char *version;
    const char *file_stem;
    const char *hub_name;
} sources[] = {
    {"resnet10", "resnet_10", "timm/resnet18.a1_in1k"},
    {"resnet18", "resnet_18", "timm/resnet18.a1_in1k"},
    {"resnet34", "resnet_34", "timm/resnet34.a1_in1k"},
    {"resnet50", "resnet_50", "timm/resnet50.a1_in1k"},
    {"resnet101", "resnet_101", "timm/resnet101.a1_in1k"},
    {"vgg16", "vgg_16", "timm/vgg16.tv_in1k"},
    {"mobilenet_v1", "mobilenet_v1", "timm/mobilenetv1_100.ra4_e3600_r224_in1k"},
    {"mobilenet_v2", "mobilenet_v2", "timm/mobilenetv2_100.ra_in1k"},
    {"efficientnet_b0_swish", "efficientnet_b0_swish", "timm/efficientnet_b0.ra_in1k"},
};

static pare_status find_source(const char *name, const char *version,
                               const struct backbone_source **out, pare_error *error) {
    if (version == NULL || (strcmp(name, "pretrained_classification") != 0 &&
                            strcmp(name, "tlt_pretrained_classification") != 0)) {
        return error_set(error, PARE_UNSUPPORTED,
                         "pare does not reach NGC; it stands in only for "
                         "nvidia/tao/pretrained_classification:VERSION");
    }
    for (*out = sources; *out < sources + ARRAY_COUNT(sources); ++*out) {
        if (strcmp((*out)->version, version) == 0) {
            return PARE_OK;
        }
    }
    return error_set(error, PARE_UNSUPPORTED,
                     "pare has weights for resnet10, 18, 34, 50 and 101, vgg16, mobilenet_v1, "
                     "mobilenet_v2 and efficientnet_b0_swish, but not '%s'; bring one as ONNX, and "
                     "give that as pretrained_model_path",
                     version);
}

static pare_status ngc_run(step_call *call, json_t **result, pare_error *error) {
    char *version = arena_text(step_memory(call), basename(step_text(call, "target")));
    TRY(version == NULL ? error_out_of_memory(error) : PARE_OK);
    const char *name = strsep(&version, ":");
    const struct backbone_source *source;
    char path[PATH_MAX];
    TRY(find_source(name, version, &source, error));
    TRY(path_format(path, error, "%s/%s_v%s/%s.hdf5", step_text(call, "dest"), name, version,
                    source->file_stem));
    log_note("these are the ImageNet weights of %s, under its own licence, and not NVIDIA's; the "
             "file is ONNX, whatever its name",
             source->hub_name);
    const pull_request request = {
        tao_model_request(&(tao_job){.call = call}, "pull", source->hub_name), .output_path = path};
    return job_pull(&request, result, error);
}

static void ngc_render(const json_t *result, FILE *out) {
    fprintf(out, "Download status: Completed\nDownloaded local path: %s\n",
            json_text_at(result, "output"));
}

const step_def tao_ngc = {
    .name = "tao ngc registry model download-version",
    .summary = "Fetch pretrained weights from Hugging Face, in place of NGC's",
    .options = options,
    .run = ngc_run,
    .render = ngc_render,
};
