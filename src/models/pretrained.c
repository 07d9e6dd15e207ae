/* Puts a configuration and weights together, wherever they are kept. */
#include "models/pretrained.h"

#include "base/log.h"
#include "models/hub.h"
#include "models/timm_config.h"

#define CONFIG_BYTE_LIMIT (16 << 20)

/* An ONNX file holds no more. */
#define WEIGHTS_BYTE_LIMIT ((int64_t)2 << 30)

static pare_status locate(const char *source, const char *file_name, int64_t byte_limit,
                          char path[PATH_MAX], pare_error *error) {
    return path_is_folder(source) ? path_format(path, error, "%s/%s", source, file_name)
                                  : hub_fetch(source, file_name, byte_limit, path, error);
}

/* What the hub sent may have been, say, a proxy's login page; the next attempt then asks again. */
static pare_status forget_if_bad(const char *source, const char *path, pare_status status) {
    if (status == PARE_BAD_FILE && !path_is_folder(source)) {
        path_remove(path, NULL);
    }
    return status;
}

static pare_status load_configured(const char *source, const timm_config *config, int size,
                                   pretrained_model *out, pare_error *error) {
    bool is_overridden = out->design != NULL;
    if (!is_overridden && config->architecture_name == NULL) {
        return error_set(error, PARE_UNSUPPORTED,
                         "'%s' is not a timm model: its config.json has no \"architecture\"; other "
                         "networks come in as ONNX",
                         source);
    }
    if (!is_overridden &&
        architecture_require(config->architecture_name, &out->design, error) != PARE_OK) {
        return error_prepend(error, PARE_UNSUPPORTED, "cannot build '%s'", source);
    }
    char path[PATH_MAX];
    TRY(locate(source, "model.safetensors", WEIGHTS_BYTE_LIMIT, path, error));
    pare_status status = weights_build_model(path, size > 0 ? size : config->width,
                                             size > 0 ? size : config->height, out, error);
    TRY(is_overridden ? status : forget_if_bad(source, path, status));
    status = timm_config_apply(config, out->class_count, &out->network, error);
    return status == PARE_OK ? PARE_OK : error_prepend(error, status, "cannot build '%s'", source);
}

pare_status pretrained_load(const char *source, const architecture *design, int size,
                            pretrained_model *out, pare_error *error) {
    *out = (pretrained_model){.design = design};
    if (path_exists(source)
            ? !path_is_folder(source)
            : path_has_extension(source, ".safetensors") || path_has_extension(source, ".pth")) {
        TRY(weights_build_model(source, size, size, out, error));
        log_note("'%s' holds only weights, so the model gets %s's default preprocessing", source,
                 out->design->name);
        return PARE_OK;
    }
    if (!path_exists(source) && !hub_name_is_valid(source)) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "'%s' is neither a file nor a name on the hub, such as "
                         "timm/resnet18.a1_in1k",
                         source);
    }

    char path[PATH_MAX];
    timm_config config;
    TRY(locate(source, "config.json", CONFIG_BYTE_LIMIT, path, error));
    TRY(forget_if_bad(source, path, timm_config_read(path, &config, error)));
    pare_status status = load_configured(source, &config, size, out, error);
    timm_config_release(&config);
    if (status != PARE_OK) {
        model_release(&out->network);
    }
    return status;
}
