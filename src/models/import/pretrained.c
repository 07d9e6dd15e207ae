/* Puts a configuration and weights together, wherever they are kept. */
#include "models/import/pretrained.h"

#include "base/file.h"
#include "formats/json.h"
#include "models/import/hub.h"
#include "models/import/timm_config.h"

#include <string.h>
#include <strings.h>

#define CONFIG_NAME "config.json"
#define WEIGHTS_NAME "model.safetensors"
#define CONFIG_BYTE_LIMIT (16 << 20)

/* An ONNX file holds no more. */
#define WEIGHTS_BYTE_LIMIT ((int64_t)2 << 30)

typedef struct pretrained_source {
    const char *name;
    bool is_on_hub;
    const architecture *asked_design; /* Or NULL. */
    int asked_size;                   /* Or 0. */
    timm_config config;
    char weights_path[PATH_MAX];
    tensor_file weights;
} pretrained_source;

static pare_status locate(const pretrained_source *source, const char *file_name,
                          int64_t byte_limit, char path[PATH_MAX], pare_error *error) {
    return source->is_on_hub ? hub_fetch(source->name, file_name, byte_limit, path, error)
                             : path_format(path, error, "%s/%s", source->name, file_name);
}

/* What the hub sent may have been, say, a proxy's login page; the next attempt then asks again. */
static pare_status forget_if_bad(const pretrained_source *source, const char *path,
                                 pare_status status) {
    if (status == PARE_BAD_FILE && source->is_on_hub) {
        path_remove(path, NULL);
    }
    return status;
}

/* Unless its script tells it the model's name, timm saves the name of the model's Python class. */
static bool names_only_family(const char *name) {
    return strcasecmp(name, "resnet") == 0 || strcasecmp(name, "efficientnet") == 0 ||
           strcasecmp(name, "vgg") == 0;
}

/* Networks that compute different things may have just the same tensors, so a name counts for
 * more than those do. *design is NULL if the tensors are to decide. */
static pare_status choose_design(const pretrained_source *source, const architecture **design,
                                 pare_error *error) {
    *design = source->asked_design;
    const char *stated = source->config.architecture_name;
    if (stated == NULL) {
        return PARE_OK;
    }
    /* As in "hf-hub:timm/resnet18.a1_in1k". */
    stated = basename(stated);
    char name[128];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(stated, "."), stated);
    if (strncmp(name, "tf_", strlen("tf_")) == 0) {
        return error_set(error, PARE_UNSUPPORTED,
                         "'%s' holds %s, which pads and normalizes as TensorFlow does, unlike any "
                         "built-in architecture; export it as ONNX",
                         source->name, name);
    }
    if (*design != NULL || names_only_family(name) ||
        architecture_require(name, design, error) == PARE_OK) {
        return PARE_OK;
    }
    return error_prepend(error, PARE_UNSUPPORTED, "cannot build '%s' as the network that it names",
                         source->name);
}

static pare_status find_in_folder(pretrained_source *source, pare_error *error) {
    char path[PATH_MAX];
    TRY(locate(source, CONFIG_NAME, CONFIG_BYTE_LIMIT, path, error));
    TRY(forget_if_bad(source, path, timm_config_read(path, &source->config, error)));
    if (source->asked_design == NULL && source->config.architecture_name == NULL) {
        return error_set(error, PARE_UNSUPPORTED,
                         "'%s' is not a timm model: its " CONFIG_NAME " has no \"architecture\"; "
                         "other networks come in as ONNX",
                         source->name);
    }
    /* Weights that cannot be used are not worth a download. */
    const architecture *design;
    TRY(choose_design(source, &design, error));
    return locate(source, WEIGHTS_NAME, WEIGHTS_BYTE_LIMIT, source->weights_path, error);
}

/* A config.json belongs to weights that have the hub's names. Beside others it may be any
 * program's, and counts only if it names an architecture, as timm's does. */
static pare_status find_beside_file(pretrained_source *source, pare_error *error) {
    const char *file_name = basename(source->name);
    char path[PATH_MAX];
    TRY(path_format(source->weights_path, error, "%s", source->name));
    TRY(path_format(path, error, "%.*s" CONFIG_NAME, (int)(file_name - source->name),
                    source->name));
    json_t *root;
    TRY(json_read_record(path, &root, error));
    const bool is_timms = json_is_string(json_object_get(root, "architecture"));
    json_decref(root);
    const bool has_hub_name =
        strcmp(file_name, WEIGHTS_NAME) == 0 || strcmp(file_name, "pytorch_model.bin") == 0;
    return is_timms || (has_hub_name && path_exists(path))
               ? timm_config_read(path, &source->config, error)
               : PARE_OK;
}

/* Where no file says how images were normalized, that is taken from the published weights. */
static void assume_normalization(pretrained_model *out) {
    preprocess_spec *spec = &out->network.preprocess;
    const bool is_symmetric = out->design->has_symmetric_input;
    for (int c = 0; c < spec->channels && is_symmetric; c++) {
        spec->mean[c] = 127.5F;
        spec->scale[c] = 1 / 127.5F;
    }
    out->has_assumed_pixels = true;
}

static pare_status build(pretrained_source *source, pretrained_model *out, pare_error *error) {
    const char *path = source->weights_path;
    timm_config *config = &source->config;
    TRY(forget_if_bad(source, path, weights_read(path, &source->weights, error)));
    pare_status status = timm_config_add_properties(config, &source->weights, error);
    if (status != PARE_OK) {
        return error_prepend(error, status, "cannot load '%s'", path);
    }
    TRY(choose_design(source, &out->design, error));
    const int size = source->asked_size;
    status = weights_build_model(&source->weights, size > 0 ? size : config->width,
                                 size > 0 ? size : config->height, out, error);
    if (status != PARE_OK) {
        error_format_prefix(error, "cannot load '%s'", path);
        return source->asked_design != NULL ? status : forget_if_bad(source, path, status);
    }
    if (!timm_config_has_normalization(config)) {
        assume_normalization(out);
    }
    status = timm_config_apply(config, out->class_count, &out->network, error);
    return status == PARE_OK
               ? PARE_OK
               : error_prepend(error, status, "cannot follow the configuration of '%s'",
                               source->name);
}

pare_status pretrained_load(const char *name, const architecture *design, int size,
                            pretrained_model *out, pare_error *error) {
    *out = (pretrained_model){0};
    const bool is_file = path_exists(name) ? !path_is_folder(name)
                                           : path_has_extension(name, ".safetensors") ||
                                                 path_has_extension(name, ".pth");
    pretrained_source source = {.name = name,
                                .is_on_hub = !is_file && !path_exists(name),
                                .asked_design = design,
                                .asked_size = size};
    if (source.is_on_hub && !hub_name_is_valid(name)) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "'%s' is neither a file nor a name on the hub, such as "
                         "timm/resnet18.a1_in1k",
                         name);
    }
    pare_status status =
        is_file ? find_beside_file(&source, error) : find_in_folder(&source, error);
    if (status == PARE_OK) {
        status = build(&source, out, error);
    }
    if (status != PARE_OK) {
        model_release(&out->network);
    }
    tensor_file_release(&source.weights);
    timm_config_release(&source.config);
    return status;
}
