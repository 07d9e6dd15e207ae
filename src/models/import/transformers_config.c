/* Reads transformers' configurations. A key that is left out has transformers' default. */
#include "models/import/transformers_config.h"

#include "models/families/architecture.h"
#include "models/import/config_reader.h"

#include <string.h>

static void read_stages(config_reader *reader, staged_resnet_design *net) {
    static const int usual_widths[STAGED_RESNET_STAGE_LIMIT] = {256, 512, 1024, 2048};
    static const int usual_depths[STAGED_RESNET_STAGE_LIMIT] = {3, 4, 6, 3};
    const json_t *widths = json_object_get(reader->root, "hidden_sizes");
    const json_t *depths = json_object_get(reader->root, "depths");
    const size_t count = json_is_array(depths) ? json_array_size(depths) : 4;
    if (count == 0 || count > STAGED_RESNET_STAGE_LIMIT ||
        count != (json_is_array(widths) ? json_array_size(widths) : 4)) {
        config_refuse(reader, "depths");
        return;
    }
    net->stage_count = (int)count;
    for (int i = 0; i < net->stage_count; i++) {
        char key[32];
        snprintf(key, sizeof key, "hidden_sizes.%d", i);
        net->widths[i] = config_count(reader, key, usual_widths[i], CONFIG_WIDTH_LIMIT);
        snprintf(key, sizeof key, "depths.%d", i);
        net->block_counts[i] = config_count(reader, key, usual_depths[i], CONFIG_DEPTH_LIMIT);
    }
    net->stem_width = config_count(reader, "embedding_size", 64, CONFIG_WIDTH_LIMIT);
    net->has_bottlenecks = config_choice(reader, "layer_type", NAMES("bottleneck", "basic")) == 0;
    net->strides_first_stage = config_switch(reader, "downsample_in_first_stage", false);
    net->strides_first_layer = config_switch(reader, "downsample_in_bottleneck", false);
    net->activation = config_activation(reader, "hidden_act", LAYER_RELU);
}

static void read_resnet(config_reader *reader, configured_network *out) {
    out->build = staged_resnet_build;
    out->first_weight = "embedder.embedder.convolution.weight";
    out->head_weight = "classifier.1.weight";
    read_stages(reader, &out->resnet);
}

static void read_vit(config_reader *reader, configured_network *out) {
    out->build = vit_build;
    out->first_weight = "embeddings.patch_embeddings.projection.weight";
    out->head_weight = "classifier.weight";
    out->epsilon = config_fraction(reader, "layer_norm_eps", 1e-12F);
    vit_design *net = &out->vit;
    net->width = config_count(reader, "hidden_size", 768, CONFIG_WIDTH_LIMIT);
    net->block_count = config_count(reader, "num_hidden_layers", 12, CONFIG_DEPTH_LIMIT);
    net->head_count = config_head_count(reader, "num_attention_heads", 12, net->width);
    net->activation = config_activation(reader, "hidden_act", LAYER_GELU);
    const bool is_pair = json_is_array(json_object_get(reader->root, "image_size"));
    net->trained_height =
        config_count(reader, is_pair ? "image_size.0" : "image_size", 224, PREPROCESS_SIDE_LIMIT);
    net->trained_width =
        config_count(reader, is_pair ? "image_size.1" : "image_size", 224, PREPROCESS_SIDE_LIMIT);
}

static void read_dinov2(config_reader *reader, configured_network *out) {
    read_vit(reader, out);
    out->epsilon = config_fraction(reader, "layer_norm_eps", 1e-6F);
    out->vit.naming = VIT_OF_DINOV2;
    out->vit.pooling = VIT_BOTH_FOR_HEAD;
    out->vit.has_swiglu = config_switch(reader, "use_swiglu_ffn", false);
}

static void read_dinov2_with_registers(config_reader *reader, configured_network *out) {
    read_dinov2(reader, out);
    out->vit.antialiases_positions = true;
}

/* `settings` is where the arguments for timm lie. */
static void read_timm_backbone(config_reader *reader, const char *name_key, const char *settings,
                               detr_design *net) {
    const char *name = json_text_at(reader->root, name_key);
    name = *name == '\0' ? "resnet50" : basename(name);
    char untagged[64];
    snprintf(untagged, sizeof untagged, "%.*s", (int)strcspn(name, "."), name);
    const architecture *design = architecture_find(untagged);
    if (design == NULL || design->build != resnet_build) {
        config_refuse(reader, name_key);
        return;
    }
    char key[64];
    snprintf(key, sizeof key, "%s.output_stride", settings);
    const int usual_stride = config_switch(reader, "dilation", false) ? 16 : 32;
    const int stride = config_count(reader, key, usual_stride, CONFIG_WIDTH_LIMIT);
    if (stride != 16 && stride != 32) {
        config_refuse(reader, key);
    }
    net->has_timm_backbone = true;
    net->timm_backbone = *(const resnet_variant *)design->variant;
    net->timm_backbone.dilates_last_stage = stride == 16;
}

/* Older files name one of timm's networks. Newer ones hold a configuration, of timm's or not. */
static void read_backbone(config_reader *reader, detr_design *net) {
    const json_t *nested = json_object_get(reader->root, "backbone_config");
    if (!json_is_object(nested) && config_switch(reader, "use_timm_backbone", true)) {
        read_timm_backbone(reader, "backbone", "backbone_kwargs", net);
    } else if (config_choice(reader, "backbone_config.model_type",
                             NAMES("resnet", "timm_backbone")) == 1) {
        read_timm_backbone(reader, "backbone_config.backbone", "backbone_config", net);
    } else if (reader->status == PARE_OK) {
        config_reader inner = {nested, reader->error, PARE_OK};
        read_stages(&inner, &net->backbone);
        reader->status = inner.status;
    }
}

static detr_stack read_stack(config_reader *reader, const char *name, int width) {
    char layers[32];
    char heads[32];
    char hidden[32];
    snprintf(layers, sizeof layers, "%s_layers", name);
    snprintf(heads, sizeof heads, "%s_attention_heads", name);
    snprintf(hidden, sizeof hidden, "%s_ffn_dim", name);
    detr_stack stack = {.layer_count = config_count(reader, layers, 6, CONFIG_DEPTH_LIMIT)};
    stack.head_count = config_head_count(reader, heads, 8, width);
    stack.hidden_width = config_count(reader, hidden, 2048, CONFIG_WIDTH_LIMIT);
    return stack;
}

static void read_detr(config_reader *reader, configured_network *out) {
    detr_design *net = &out->detr;
    read_backbone(reader, net);
    out->build = detr_build;
    out->first_weight = net->has_timm_backbone
                            ? "backbone.conv_encoder.model.conv1.weight"
                            : "backbone.conv_encoder.model.embedder.embedder.convolution.weight";
    out->head_weight = "class_labels_classifier.weight";
    config_choice(reader, "position_embedding_type", NAMES("sine"));
    net->width = config_count(reader, "d_model", 256, CONFIG_WIDTH_LIMIT);
    if (net->width % 4 != 0) {
        config_refuse(reader, "d_model");
    }
    net->query_count = config_count(reader, "num_queries", 100, DETECTOR_BOX_LIMIT);
    net->encoder = read_stack(reader, "encoder", net->width);
    net->decoder = read_stack(reader, "decoder", net->width);
    net->activation = config_activation(reader, "activation_function", LAYER_RELU);
}

static const struct {
    const char *model_type;
    void (*read)(config_reader *reader, configured_network *out);
    const char *body_scope;
    const char *classes[3]; /* Python's: with the head; without one, if that is of use; NULL. */
} families[] = {
    {"resnet", read_resnet, "resnet.", {"ResNetForImageClassification", "ResNetModel"}},
    {"vit", read_vit, "vit.", {"ViTForImageClassification", "ViTModel"}},
    {"dinov2", read_dinov2, "dinov2.", {"Dinov2ForImageClassification", "Dinov2Model"}},
    {"dinov2_with_registers",
     read_dinov2_with_registers,
     "dinov2_with_registers.",
     {"Dinov2WithRegistersForImageClassification", "Dinov2WithRegistersModel"}},
    {"detr", read_detr, "model.", {"DetrForObjectDetection"}},
};

pare_status transformers_config_read(const json_t *config, configured_network *out,
                                     pare_error *error) {
    const char *type = json_text_at(config, "model_type");
    for (size_t i = 0; i < ARRAY_COUNT(families); i++) {
        if (strcmp(type, families[i].model_type) != 0) {
            continue;
        }
        *out = (configured_network){.body_scope = families[i].body_scope,
                                    .input_name = "pixel_values"};
        snprintf(out->name, sizeof out->name, "%s", families[i].model_type);
        config_reader reader = {config, error, PARE_OK};
        const bool is_headless = config_choice(&reader, "architectures.0", families[i].classes) > 0;
        if (json_object_size(json_object_get(config, "pruned_heads")) > 0) {
            config_refuse(&reader, "pruned_heads");
        }
        if (json_object_size(json_object_get(config, "quantization_config")) > 0) {
            config_refuse(&reader, "quantization_config");
        }
        families[i].read(&reader, out);
        out->head_weight = is_headless ? NULL : out->head_weight;
        out->needs_head = !is_headless && (json_at(config, "architectures.0") != NULL ||
                                           families[i].classes[1] == NULL);
        return reader.status;
    }
    return error_set(
        error, PARE_UNSUPPORTED,
        "its family, the model_type '%.80s', is unknown: pare builds resnet, vit, "
        "dinov2, dinov2_with_registers and detr; export any other as ONNX, with Optimum",
        type);
}

/* transformers calls classes that were given no names LABEL_0, LABEL_1 and so on. */
static pare_status set_class_names(const json_t *config, size_t count, model *subject,
                                   pare_error *error) {
    const json_t *labels = json_object_get(config, "id2label");
    if (json_object_size(labels) == 0) {
        return PARE_OK;
    }
    if (json_object_size(labels) != count) {
        return error_set(error, PARE_BAD_FILE, "id2label names %zu classes, but the model has %zu",
                         json_object_size(labels), count);
    }
    arena *memory = &subject->graph->memory;
    const char **names = arena_allocate(memory, count, sizeof *names);
    bool has_real_name = false;
    for (size_t i = 0; i < count && !memory->failed; i++) {
        char placeholder[32];
        snprintf(placeholder, sizeof placeholder, "LABEL_%zu", i);
        const json_t *name = json_object_get(labels, placeholder + strlen("LABEL_"));
        if (!json_is_string(name) && !json_is_number(name)) {
            return error_set(error, PARE_BAD_FILE, "id2label has no name for %zu", i);
        }
        names[i] = json_scalar_text(name, memory);
        has_real_name |= names[i] != NULL && strcmp(names[i], placeholder) != 0;
    }
    TRY(graph_check(subject->graph, error));
    return has_real_name ? model_set_classes(subject, names, count, error) : PARE_OK;
}

pare_status transformers_describe_scores(const json_t *config, size_t score_count, model *subject,
                                         pare_error *error) {
    TRY(set_class_names(config, score_count, subject, error));
    const char *problem = json_text_at(config, "problem_type");
    if (strcmp(problem, "multi_label_classification") == 0) {
        subject->task = TASK_MULTILABEL;
    } else if (strcmp(problem, "regression") == 0 || score_count == 1) {
        subject->task = TASK_REGRESS; /* transformers trains a single score as a regression. */
    } else {
        subject->task = TASK_CLASSIFY;
    }
    return PARE_OK;
}

pare_status transformers_describe_detector(const json_t *config, detector_head head,
                                           size_t class_count, model *subject, pare_error *error) {
    TRY(set_class_names(config, class_count, subject, error));
    subject->task = TASK_DETECT;
    subject->detector = detector_of_head(head);
    return PARE_OK;
}
