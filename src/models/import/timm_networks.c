/* timm's config.json has little but a name, such as vit_base_patch16_clip_224. Its words say what
 * the tensors cannot. Variants may have the same tensors and compute something else, so a word that
 * is not known here is refused. */
#include "models/import/timm_networks.h"

#include "models/import/config_reader.h"

#include <math.h>
#include <string.h>

#define WORD_LIMIT 8

typedef struct name_words {
    char text[64];
    const char *words[WORD_LIMIT + 1]; /* Up to a NULL. */
} name_words;

static void split_words(const char *name, name_words *out) {
    *out = (name_words){0};
    snprintf(out->text, sizeof out->text, "%s", name);
    char *rest = out->text;
    for (int i = 0; i < WORD_LIMIT && rest != NULL; i++) {
        out->words[i] = i == WORD_LIMIT - 1 ? rest : strsep(&rest, "_");
    }
}

/* Such as "patch16", or with an empty stem "224". */
static bool is_numbered(const char *word, const char *stem) {
    const size_t length = strlen(stem);
    return strncmp(word, stem, length) == 0 && word[length] != '\0' &&
           word[length + strspn(word + length, "0123456789")] == '\0';
}

static pare_status refuse_word(const char *name, const char *word, pare_error *error) {
    return error_set(error, PARE_UNSUPPORTED,
                     "pare does not build the '%s' variant, %s; export the model as ONNX", word,
                     name);
}

static const struct {
    const char *name;
    int width;
    int block_count;
    int head_count;
} vit_sizes[] = {
    {"tiny", 192, 12, 3},     {"wee", 256, 14, 4},      {"xsmall", 256, 10, 4},
    {"little", 320, 14, 5},   {"small", 384, 12, 6},    {"medium", 512, 12, 8},
    {"mediumd", 512, 20, 8},  {"betwixt", 640, 12, 10}, {"base", 768, 12, 12},
    {"so150m2", 832, 21, 13}, {"so150m", 896, 18, 14},  {"large", 1024, 24, 16},
    {"huge", 1280, 32, 16},
};

static pare_status read_vit_name(const char *name, const name_words *parts, configured_network *out,
                                 pare_error *error) {
    vit_design *net = &out->vit;
    const char *size = parts->words[1];
    for (size_t i = 0; i < ARRAY_COUNT(vit_sizes); i++) {
        if (strcmp(size, vit_sizes[i].name) == 0) {
            net->width = vit_sizes[i].width;
            net->block_count = vit_sizes[i].block_count;
            net->head_count = vit_sizes[i].head_count;
        }
    }
    TRY(net->width == 0 ? refuse_word(name, size, error) : PARE_OK);
    for (const char *const *word = parts->words + 2; *word != NULL; word++) {
        if (!word_is_among(*word, NAMES("clip", "quickgelu", "gap", "plus", "miil", "dinov2")) &&
            !is_numbered(*word, "patch") && !is_numbered(*word, "reg") && !is_numbered(*word, "")) {
            return refuse_word(name, *word, error);
        }
    }
    if (word_is_among("plus", parts->words)) {
        net->width = 896;
        net->head_count = 14;
    }
    if (strcmp(name, "vit_base_patch16_gap_224") == 0) {
        net->head_count = 16;
    }
    out->epsilon = word_is_among("clip", parts->words) ? 1e-5F : 1e-6F;
    net->activation = word_is_among("quickgelu", parts->words) ? LAYER_QUICK_GELU : LAYER_GELU;
    net->pooling = word_is_among("gap", parts->words) ? VIT_PATCH_MEAN : VIT_MEAN_IF_NORMED;
    return PARE_OK;
}

static pare_status read_vit(const char *name, const name_words *parts, const timm_config *config,
                            configured_network *out, pare_error *error) {
    out->build = vit_build;
    out->first_weight = "patch_embed.proj.weight";
    out->head_weight = "head.weight";
    out->vit = (vit_design){.naming = VIT_OF_TIMM,
                            .trained_height = config->height,
                            .trained_width = config->width,
                            .antialiases_positions = true};
    TRY(read_vit_name(name, parts, out, error));

    /* Those that are not read below show in the tensors. */
    TRY(timm_config_check(config, NAMES("token", "avg"),
                          NAMES("embed_dim", "depth", "num_heads", "act_layer", "global_pool",
                                "img_size", "patch_size", "mlp_ratio", "qkv_bias", "init_values",
                                "class_token", "reg_tokens", "no_embed_class", "pre_norm",
                                "fc_norm", "dynamic_img_size"),
                          error));
    vit_design *net = &out->vit;
    config_reader reader = {config->root, error, PARE_OK};
    net->width = config_count(&reader, "model_args.embed_dim", net->width, CONFIG_WIDTH_LIMIT);
    net->block_count =
        config_count(&reader, "model_args.depth", net->block_count, CONFIG_DEPTH_LIMIT);
    net->head_count =
        config_head_count(&reader, "model_args.num_heads", net->head_count, net->width);
    net->activation = config_activation(&reader, "model_args.act_layer", net->activation);
    const char *pooling = timm_config_pooling(config);
    if (pooling != NULL) {
        net->pooling = strcmp(pooling, "avg") == 0 ? VIT_PATCH_MEAN : VIT_CLASS_TOKEN;
    } else if (net->pooling == VIT_MEAN_IF_NORMED &&
               config_switch(&reader, "model_args.fc_norm", false)) {
        net->pooling = VIT_CLASS_TOKEN;
    }
    return reader.status;
}

static const struct {
    const char *family;
    const char *size;
    mobilenet_design design;
} mobilenets[] = {
    {"mobilenetv3", "small", {{1, 2, 3, 2, 3, 1}, {2, 2, 2, 1, 2, 1}, 2, true}},
    {"mobilenetv3", "large", {{1, 2, 3, 4, 2, 3, 1}, {1, 2, 2, 2, 1, 2, 1}, 3, true}},
    {"mobilenetv4", "small", {{2, 2, 6, 6, 1}, {2, 2, 2, 2, 1}, 0, false}},
    {"mobilenetv4", "medium", {{1, 2, 8, 11, 1}, {2, 2, 2, 2, 1}, 0, false}},
    {"mobilenetv4", "large", {{1, 2, 11, 13, 1}, {2, 2, 2, 2, 1}, 0, false}},
};

/* Of the networks that were trained in TensorFlow. */
#define TENSORFLOW_EPSILON 1e-3F

/* Of "150d", each of whose stages has so many times the blocks, rounded up. */
#define DEEPER_FACTOR 1.2

static pare_status read_mobilenet(const char *name, const name_words *parts,
                                  const timm_config *config, configured_network *out,
                                  pare_error *error) {
    out->first_weight = "conv_stem.weight";
    out->head_weight = "classifier.weight";
    out->pads_as_tensorflow = strcmp(parts->words[0], "tf") == 0;
    out->epsilon = out->pads_as_tensorflow ? TENSORFLOW_EPSILON : 0;
    const char *const *words = parts->words + out->pads_as_tensorflow;
    for (const char *const *word = words + 1; *word != NULL; word++) {
        if (!word_is_among(*word, NAMES("conv", "small", "medium", "large", "minimal", "150d")) &&
            !is_numbered(*word, "")) {
            return refuse_word(name, *word, error);
        }
    }
    mobilenet_design *net = &out->mobilenet;
    for (size_t i = 0; i < ARRAY_COUNT(mobilenets); i++) {
        if (strcmp(words[0], mobilenets[i].family) == 0 &&
            word_is_among(mobilenets[i].size, words)) {
            out->build = mobilenet_build;
            *net = mobilenets[i].design;
        }
    }
    TRY(out->build == NULL ? refuse_word(name, words[1], error) : PARE_OK);
    net->has_hard_swish &= !word_is_among("minimal", words);
    for (int i = 0; i < MOBILE_STAGE_LIMIT && word_is_among("150d", words); i++) {
        net->block_counts[i] = (int)ceil(net->block_counts[i] * DEEPER_FACTOR);
    }
    return timm_config_check(config, NAMES("avg"), NAMES("global_pool"), error);
}

bool timm_network_is_known(const char *name) {
    bool is_known = false;
    for (const char *const *start =
             NAMES("vit_", "deit_", "deit3_", "mobilenetv3_", "tf_mobilenetv3_", "mobilenetv4_");
         *start != NULL; start++) {
        is_known |= strncmp(name, *start, strlen(*start)) == 0;
    }
    return is_known;
}

pare_status timm_network_read(const char *name, const timm_config *config, configured_network *out,
                              pare_error *error) {
    *out = (configured_network){.body_scope = "",
                                .input_name = "input",
                                .needs_head = json_integer_at(config->root, "num_classes") > 0};
    snprintf(out->name, sizeof out->name, "%s", name);
    name_words parts;
    split_words(name, &parts);
    const bool is_vit = word_is_among(parts.words[0], NAMES("vit", "deit", "deit3"));
    return (is_vit ? read_vit : read_mobilenet)(name, &parts, config, out, error);
}
