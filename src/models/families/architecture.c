/* The table of architectures, and what building any of them involves. */
#include "models/families/architecture.h"

#include "graph/edit.h"
#include "models/families/families.h"
#include "models/families/ssd.h"
#include "models/families/unet.h"

#include <ctype.h>
#include <strings.h>

#define CLASS_COUNT_LIMIT 1000000

#define RESNET(title, size, classes, crop, ...)                                                    \
    {                                                                                              \
        .name = (title), .default_size = (size), .default_class_count = (classes),                 \
        .crop_fraction = (crop), .weights = {{"conv1.weight", "fc.weight", NULL}},                 \
        .build = resnet_build, .variant = &(const resnet_variant){__VA_ARGS__},                    \
    }

#define IMAGENET .default_size = 224, .default_class_count = 1000, .crop_fraction = 0.875
#define TIMM_MOBILE_NAMES [NAMING_TIMM] = {"conv_stem.weight", "classifier.weight", NULL}
#define MOBILE_NAMES                                                                               \
    { {"features.0.0.weight", "classifier.1.weight", NULL}, TIMM_MOBILE_NAMES }

#define SSD(base)                                                                                  \
    .name = "ssd_" base, .default_size = SSD_SIDE, .default_class_count = COCO_CLASS_COUNT,        \
    .backbone_name = (base), .build_head = ssd_build, .task = TASK_DETECT
#define UNET(base)                                                                                 \
    .name = "unet_" base, .default_size = 256, .default_class_count = 21, .backbone_name = (base), \
    .build_head = unet_build, .task = TASK_SEGMENT

const architecture architecture_table[] = {
    RESNET("resnet8", 32, 10, 0, {1, 1, 1}, .width = 16, .has_small_stem = true),
    RESNET("resnet14", 32, 10, 0, {2, 2, 2}, .width = 16, .has_small_stem = true),
    RESNET("resnet20", 32, 10, 0, {3, 3, 3}, .width = 16, .has_small_stem = true),
    RESNET("resnet10", 224, 1000, 0.875, {1, 1, 1, 1}, .width = 64),
    RESNET("resnet18", 224, 1000, 0.875, {2, 2, 2, 2}, .width = 64),
    RESNET("resnet34", 224, 1000, 0.875, {3, 4, 6, 3}, .width = 64),
    RESNET("resnet50", 224, 1000, 0.875, {3, 4, 6, 3}, .width = 64, .has_bottlenecks = true),
    RESNET("resnet101", 224, 1000, 0.875, {3, 4, 23, 3}, .width = 64, .has_bottlenecks = true),
    {"mobilenet_v1", "mobilenetv1_100", IMAGENET, .has_symmetric_input = true,
     .weights = {TIMM_MOBILE_NAMES}, .build = mobile_build, .variant = &mobilenet_v1},
    {"mobilenet_v2", "mobilenetv2_100", IMAGENET, .weights = MOBILE_NAMES, .build = mobile_build,
     .variant = &mobilenet_v2},
    {"efficientnet_b0", IMAGENET, .weights = MOBILE_NAMES, .build = mobile_build,
     .variant = &efficientnet_b0},
    {"vgg16", IMAGENET, .build = vgg_build,
     .weights = {{"features.0.weight", "classifier.6.weight", "classifier.0.weight"},
                 {"features.0.weight", "head.fc.weight", "pre_logits.fc1.weight"}}},
    {SSD("resnet18"), .weights = {{"conv1.weight", "conf.0.weight", NULL}}},
    {SSD("resnet34"), .weights = {{"conv1.weight", "conf.0.weight", NULL}}},
    {SSD("resnet50"), .weights = {{"conv1.weight", "conf.0.weight", NULL}}},
    {SSD("mobilenet_v2")},
    {UNET("resnet18")},
    {UNET("resnet34")},
    {UNET("resnet50")},
    {UNET("mobilenet_v2")},
    {"lmnet_v1", .default_size = 128, .default_class_count = 10, .side_step = 8,
     .build = lmnet_build},
    {"lm_resnet", .default_size = 128, .default_class_count = 10, .side_step = 8,
     .build = lm_resnet_build},
    {"lmf_yolo", .default_size = 320, .default_class_count = 20, .side_step = 32,
     .build = lmf_yolo_build, .build_head = lmf_yolo_add_heads, .task = TASK_DETECT},
    {"lm_segnet_v1", .default_size = 256, .default_class_count = 11, .side_step = 8,
     .build = lm_segnet_build, .task = TASK_SEGMENT},
};

const size_t architecture_table_count = ARRAY_COUNT(architecture_table);

/* Blueoil writes "LmnetV1". */
static bool names_match(const char *a, const char *b) {
    for (;; a++, b++) {
        a += *a == '_';
        b += *b == '_';
        if (*a == '\0' || tolower((unsigned char)*a) != tolower((unsigned char)*b)) {
            return *a == *b;
        }
    }
}

const architecture *architecture_find(const char *name) {
    for (size_t i = 0; i < architecture_table_count; i++) {
        const char *timm_name = architecture_table[i].timm_name;
        if (names_match(architecture_table[i].name, name) ||
            (timm_name != NULL && strcasecmp(timm_name, name) == 0)) {
            return &architecture_table[i];
        }
    }
    return NULL;
}

pare_status architecture_require(const char *name, const architecture **out, pare_error *error) {
    *out = architecture_find(name);
    if (*out != NULL) {
        return PARE_OK;
    }
    name_guess guess = {.typed = name};
    for (size_t i = 0; i < architecture_table_count; i++) {
        name_guess_offer(&guess, architecture_table[i].name);
    }
    return error_set(error, PARE_INVALID_ARGUMENT,
                     "there is no built-in architecture '%s'; the nearest is '%s', and other "
                     "networks come in as ONNX",
                     name, guess.nearest);
}

static int or_default(int value, int fallback) {
    return value == 0 ? fallback : value;
}

static preprocess_spec default_preprocessing(const architecture *design,
                                             const architecture_options *options) {
    preprocess_spec spec = {
        .width = or_default(options->width, design->default_size),
        .height = or_default(options->height, design->default_size),
        .channels = or_default(options->channels, 3),
        .rule = design->crop_fraction > 0 ? RESIZE_CENTER_CROP : RESIZE_STRETCH,
        .filter = FILTER_BILINEAR,
        .crop_fraction = design->crop_fraction > 0 ? design->crop_fraction : 1,
    };
    preprocess_set_imagenet_statistics(&spec);
    return spec;
}

static pare_status build_graph(const architecture *design, const architecture_options *options,
                               int class_count, model *out, pare_error *error) {
    graph *network = out->graph;
    const preprocess_spec *spec = &out->preprocess;
    graph_value *input =
        graph_add_input(network, "input", PARE_FLOAT32,
                        SHAPE(DIM_DYNAMIC, spec->channels, spec->height, spec->width));
    layer_builder builder = {
        .network = network,
        .seed = options->seed,
        .leaves_zeros = options->is_blank,
        .naming = design->weights[options->naming].first == NULL ? NAMING_TIMM : options->naming,
        .scope = ""};
    graph_value *last = design->build(&builder, design->variant, input, class_count);
    graph_value *logits = design->build_head != NULL ? last : graph_add_value(network, "logits");
    if (input == NULL || last == NULL || logits == NULL) {
        return error_out_of_memory(error);
    }
    input->dim_names[0] = "batch";
    node_replace_output(last->producer, logits);
    graph_add_output(network, logits);
    return graph_tidy(network, error);
}

const architecture *architecture_backbone(const architecture *design) {
    return design->backbone_name == NULL ? design : architecture_find(design->backbone_name);
}

pare_status architecture_add_head(const architecture *design, const architecture_options *options,
                                  model *classifier, pare_error *error) {
    const head_options head = {or_default(options->class_count, design->default_class_count),
                               options->width,
                               options->height,
                               options->seed,
                               options->is_blank,
                               options->last_channels};
    return design->build_head == NULL ? PARE_OK : design->build_head(classifier, &head, error);
}

pare_status architecture_build(const char *name, const architecture_options *options, model *out,
                               pare_error *error) {
    *out = (model){0};
    const architecture *design;
    TRY(architecture_require(name, &design, error));
    preprocess_spec spec = default_preprocessing(design, options);
    TRY(preprocess_check(&spec, error));
    int class_count = or_default(options->class_count, design->default_class_count);
    if (class_count < 1 || class_count > CLASS_COUNT_LIMIT) {
        return error_set(error, PARE_INVALID_ARGUMENT, "a model has 1 to %d classes, not %d",
                         CLASS_COUNT_LIMIT, class_count);
    }

    const int step = MAX(design->side_step, 1);
    if (spec.width % step != 0 || spec.height % step != 0) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "the sides of %s must be multiples of %d, not %dx%d", design->name, step,
                         spec.width, spec.height);
    }

    const char *task = architecture_backbone(design)->task;
    *out = (model){
        .graph = graph_create(), .task = task != NULL ? task : TASK_CLASSIFY, .preprocess = spec};
    pare_status status = out->graph == NULL ? error_out_of_memory(error)
                                            : build_graph(architecture_backbone(design), options,
                                                          class_count, out, error);
    if (status == PARE_OK) {
        status = architecture_add_head(design, options, out, error);
    }
    if (status != PARE_OK) {
        model_release(out);
    }
    return status;
}
