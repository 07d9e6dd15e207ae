/* Puts a configuration and weights together, wherever they are kept. */
#include "models/import/pretrained.h"

#include "models/import/configured_model.h"
#include "models/import/image_processor.h"
#include "models/import/model_folder.h"
#include "models/import/timm_networks.h"
#include "models/import/transformers_config.h"

#include <string.h>
#include <strings.h>

#define PROCESSOR_NAME "preprocessor_config.json"

typedef struct pretrained_source {
    const pretrained_request *request;
    model_folder folder;
    const char *file_name; /* Of the weights, if the request names them; or NULL. */
    timm_config config;    /* Its root is config.json, whoever wrote that. */
    json_t *processor;     /* Or NULL. */
    tensor_file weights;

    /* At most one of these is set. With neither, the tensors decide among the built-in ones. */
    const architecture *design;
    configured_network network;
    bool is_of_transformers;
} pretrained_source;

pare_status pretrained_check_architecture(const char *name, pare_error *error) {
    const architecture *design;
    return timm_network_is_known(name) ? PARE_OK : architecture_require(name, &design, error);
}

/* Unless its script tells it the model's name, timm saves the name of the model's Python class. */
static bool names_only_family(const char *name) {
    return strcasecmp(name, "resnet") == 0 || strcasecmp(name, "efficientnet") == 0 ||
           strcasecmp(name, "vgg") == 0;
}

/* Networks that compute different things may have just the same tensors, so a name counts for more
 * than those do. */
static pare_status choose_network(pretrained_source *source, pare_error *error) {
    const timm_config *config = &source->config;
    const char *asked = source->request->architecture_name;
    source->is_of_transformers = asked == NULL && config->architecture_name == NULL &&
                                 json_object_get(config->root, "model_type") != NULL;
    source->network.build = NULL;
    if (source->is_of_transformers) {
        return transformers_config_read(config->root, &source->network, error);
    }
    /* As in "hf-hub:timm/resnet18.a1_in1k". */
    const char *tagged =
        config->architecture_name == NULL ? "" : basename(config->architecture_name);
    char stated[128];
    snprintf(stated, sizeof stated, "%.*s", (int)strcspn(tagged, "."), tagged);
    const char *name = asked != NULL ? asked : stated;
    if (timm_network_is_known(name)) {
        return timm_network_read(name, config, &source->network, error);
    }
    if (strncmp(stated, "tf_", strlen("tf_")) == 0) {
        return error_set(error, PARE_UNSUPPORTED,
                         "it holds %s, which pads and normalizes as TensorFlow does, unlike any "
                         "built-in architecture; export it as ONNX",
                         stated);
    }
    TRY(timm_config_check(config, NAMES("avg"), NAMES("global_pool"), error));
    source->design = NULL;
    return *name == '\0' || names_only_family(name) ||
                   architecture_require(name, &source->design, error) == PARE_OK
               ? PARE_OK
               : PARE_UNSUPPORTED;
}

static pare_status choose_or_explain(pretrained_source *source, pare_error *error) {
    const pare_status status = choose_network(source, error);
    return status == PARE_OK
               ? PARE_OK
               : error_prepend(error, status, "cannot build '%s' as the network that it names",
                               source->request->name);
}

static pare_status read_folder(pretrained_source *source, pare_error *error) {
    json_t *root;
    TRY(model_folder_read_json(&source->folder, HUB_CONFIG_NAME, false, &root, error));
    source->config = timm_config_of(root);

    /* Weights that cannot be used are not worth a download. */
    TRY(choose_or_explain(source, error));
    if (source->request->architecture_name == NULL && source->config.architecture_name == NULL &&
        !source->is_of_transformers) {
        return error_set(error, PARE_UNSUPPORTED,
                         "'%s' is neither timm's nor transformers': its " HUB_CONFIG_NAME " has no "
                         "\"architecture\" or \"model_type\"; other networks come in as ONNX",
                         source->request->name);
    }
    return model_folder_read_weights(&source->folder, &source->weights, error);
}

/* A config.json belongs to weights that have the hub's names. Beside others it may be any
 * program's, and counts only if it names an architecture, as timm's does. */
static pare_status read_file(pretrained_source *source, pare_error *error) {
    char path[PATH_MAX];
    TRY(path_format(path, error, "%s/" HUB_CONFIG_NAME, source->folder.path));
    json_t *root;
    TRY(json_read_record(path, &root, error));
    const bool is_timms = json_is_string(json_object_get(root, "architecture"));
    json_decref(root);
    bool has_hub_name = false;
    for (const char *const *start = NAMES(HUB_WEIGHTS_NAME, "pytorch_model.bin"); *start != NULL;
         start++) {
        has_hub_name |= strncmp(source->file_name, *start, strlen(*start)) == 0;
    }
    if (is_timms || (has_hub_name && path_exists(path))) {
        TRY(timm_config_read(path, &source->config, error));
    }
    return model_folder_read_file(&source->folder, source->file_name, &source->weights, error);
}

/* Where no file says how images were normalized, that is taken from the published weights. */
static void assume_normalization(pretrained_model *out) {
    preprocess_spec *spec = &out->network.preprocess;
    const bool is_symmetric = out->design != NULL && out->design->has_symmetric_input;
    for (int c = 0; c < spec->channels && is_symmetric; c++) {
        spec->mean[c] = 127.5F;
        spec->scale[c] = 1 / 127.5F;
    }
    out->has_assumed_pixels = true;
}

/* The input that a network has unless a processor says otherwise. */
static preprocess_spec plain_input(const pretrained_source *source, int channels) {
    const bool is_vit = source->network.build == vit_build;
    const int width = is_vit ? source->network.vit.trained_width : source->config.width;
    const int height = is_vit ? source->network.vit.trained_height : source->config.height;
    preprocess_spec spec = {.width = (int)model_typical_side(width),
                            .height = (int)model_typical_side(height),
                            .channels = channels,
                            .rule =
                                source->is_of_transformers ? RESIZE_STRETCH : RESIZE_CENTER_CROP,
                            .filter = FILTER_BILINEAR,
                            .crop_fraction = source->is_of_transformers ? 1 : TIMM_CROP_FRACTION};
    preprocess_set_imagenet_statistics(&spec);
    return spec;
}

static pare_status choose_input(const pretrained_source *source, int channels,
                                preprocess_spec *spec, pare_error *error) {
    *spec = plain_input(source, channels);
    if (source->processor != NULL) {
        const pare_status status =
            image_processor_read(source->processor, source->network.name, spec, error);
        if (status != PARE_OK) {
            return error_prepend(error, status, "cannot follow its " PROCESSOR_NAME);
        }
    }
    const int size = source->request->size;
    if (size == 0 && preprocess_follows_image(spec) && source->network.build == vit_build) {
        return error_set(error, PARE_UNSUPPORTED,
                         "its " PROCESSOR_NAME
                         " does not bring all images to one size; give --size");
    }
    if (size > 0) {
        *spec = preprocess_at_fixed_size(spec);
        spec->width = spec->height = size;
    }
    return preprocess_check(spec, error);
}

static pare_status build_configured(pretrained_source *source, pretrained_model *out,
                                    pare_error *error) {
    const configured_network *network = &source->network;
    model *subject = &out->network;
    configured_weights found;
    TRY(configured_weights_inspect(network, &source->weights, &found, error));
    TRY(choose_input(source, found.channels, &subject->preprocess, error));
    TRY(configured_model_build(network, &source->weights, &found, subject, error));
    out->class_count = (size_t)found.class_count;
    subject->task = found.class_count > 0 ? TASK_CLASSIFY : TASK_EMBED;
    if (!source->is_of_transformers || found.class_count == 0) {
        return PARE_OK;
    }
    return network->build == detr_build
               ? transformers_describe_detector(source->config.root, HEAD_DETR, out->class_count,
                                                subject, error)
               : transformers_describe_scores(source->config.root, out->class_count, subject,
                                              error);
}

static pare_status build(pretrained_source *source, pretrained_model *out, pare_error *error) {
    const char *name = source->request->name;
    const int size = source->request->size;
    timm_config *config = &source->config;
    TRY(source->is_of_transformers ? PARE_OK
                                   : timm_config_add_properties(config, &source->weights, error));
    TRY(choose_or_explain(source, error));
    if (source->is_of_transformers) {
        TRY(model_folder_read_json(&source->folder, PROCESSOR_NAME, true, &source->processor,
                                   error));
    }
    out->design = source->design;
    const json_t *stated_classes = json_object_get(config->root, "num_classes");
    out->is_headless = json_is_integer(stated_classes) && json_integer_value(stated_classes) == 0;
    pare_status status =
        source->network.build != NULL
            ? build_configured(source, out, error)
            : weights_build_model(&source->weights, size > 0 ? size : config->width,
                                  size > 0 ? size : config->height, out, error);
    if (status != PARE_OK) {
        return error_prepend(error, status, "cannot load '%s'", name);
    }
    snprintf(out->name, sizeof out->name, "%s",
             out->design != NULL ? out->design->name : source->network.name);
    if (source->is_of_transformers) {
        out->has_assumed_pixels = source->processor == NULL;
        return PARE_OK;
    }
    if (!timm_config_has_normalization(config)) {
        assume_normalization(out);
    }
    status = timm_config_apply(config, out->class_count, &out->network, error);
    return status == PARE_OK
               ? PARE_OK
               : error_prepend(error, status, "cannot follow the configuration of '%s'", name);
}

pare_status pretrained_open(const pretrained_request *request, pretrained_model *out,
                            pare_error *error) {
    *out = (pretrained_model){0};
    const char *name = request->name;
    const bool is_file = path_exists(name) ? !path_is_folder(name)
                                           : path_has_extension(name, ".safetensors") ||
                                                 path_has_extension(name, ".pth");
    pretrained_source source = {.request = request, .folder = {name, request->snapshot}};
    char beside[PATH_MAX];
    hub_snapshot snapshot;
    if (is_file) {
        TRY(path_folder_of(name, beside, error));
        source.folder.path = beside;
        source.file_name = basename(name);
    } else if (!path_exists(name) && request->snapshot == NULL) {
        if (!hub_name_is_valid(name)) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "'%s' is neither a file nor a name on the hub, such as "
                             "timm/resnet18.a1_in1k",
                             name);
        }
        TRY(hub_open(name, &snapshot, error));
        source.folder.snapshot = &snapshot;
    }
    pare_status status;
    TRY_OR_DONE(is_file ? read_file(&source, error) : read_folder(&source, error));
    TRY_OR_DONE(build(&source, out, error));

done:
    if (status != PARE_OK) {
        model_release(&out->network);
    }
    tensor_file_release(&source.weights);
    json_decref(source.processor);
    timm_config_release(&source.config);
    return status;
}

pare_status pretrained_load(const char *name, const architecture *design, int size,
                            pretrained_model *out, pare_error *error) {
    const pretrained_request request = {name, .architecture_name = design->name, .size = size};
    return pretrained_open(&request, out, error);
}
