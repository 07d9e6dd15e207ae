/* Matches a file's tensors to an architecture's parameters. */
#include "models/import/weights.h"

#include "base/file.h"
#include "formats/pytorch.h"
#include "formats/safetensors.h"
#include "graph/edit.h"
#include "models/families/ssd.h"

#include <string.h>

/* PyTorch saves this counter with each batch norm; no result depends on it. */
#define BATCH_COUNTER ".num_batches_tracked"

typedef struct weight_source {
    const tensor_file *file;
    const weight_names *names;
    const char *prefix; /* Not terminated. */
    size_t prefix_length;
} weight_source;

/* How badly a file fits an architecture, and the first way in which it does not. */
typedef struct misfit {
    size_t count;
    pare_error first;
} misfit;

static pare_error *count_misfit(misfit *found) {
    return found->count++ == 0 ? &found->first : NULL;
}

static weight_source find_prefix(const tensor_file *file, const weight_names *names) {
    const named_tensor *first = weights_find_first(file, names->first);
    return first == NULL ? (weight_source){file, names, "", 0}
                         : (weight_source){file, names, first->name,
                                           strlen(first->name) - strlen(names->first)};
}

static const tensor *find_weight(const weight_source *source, const char *name) {
    char full[512];
    snprintf(full, sizeof full, "%.*s%s", (int)source->prefix_length, source->prefix, name);
    return tensor_file_find(source->file, full);
}

/* 0 when the file does not say. */
static int size_in_file(const weight_source *source, const char *name, int axis) {
    const tensor *weight = find_weight(source, name);
    return weight == NULL || weight->shape.rank <= axis ? 0 : (int)weight->shape.dims[axis];
}

static bool is_parameter(const graph_value *value) {
    return value_is_constant(value) && value->tensor.shape.rank > 0 &&
           value->tensor.type == PARE_FLOAT32;
}

static bool is_pooled(const weight_source *source, const graph_value *value) {
    return source->names->pooled != NULL && strcmp(source->names->pooled, value->name) == 0;
}

/* The maps that a dense layer reads, flattened. The graph must be inferred. */
static const shape *maps_before(const graph_value *weights) {
    return &weights->consumers[0]->inputs[0]->producer->inputs[0]->tensor.shape;
}

/* A dense layer may be stored as a convolution. */
static bool fits(const weight_source *source, const tensor *weight, const graph_value *value) {
    shape wanted = value->tensor.shape;
    shape stored = weight->shape;
    if (is_pooled(source, value)) {
        wanted.dims[1] = maps_before(value)->dims[1] * POOLED_SIDE * POOLED_SIDE;
    }
    if (wanted.rank == 2 && stored.rank == 4) {
        stored = SHAPE(stored.dims[0], shape_product(&stored, 1, 4));
    }
    return shape_equal(&stored, &wanted);
}

/* Adaptive pooling is linear, so it becomes part of the weights that follow it. */
static void copy_pooled(const tensor *weight, const graph_value *value) {
    const int64_t height = maps_before(value)->dims[2];
    const int64_t width = maps_before(value)->dims[3];
    const int64_t map_count = shape_count(&value->tensor.shape) / (height * width);
    for (int64_t map = 0, from = 0; map < map_count; map++) {
        float *pixels = (float *)value->tensor.data + map * height * width;
        for (int64_t cell = 0; cell < (int64_t)POOLED_SIDE * POOLED_SIDE; cell++) {
            const int64_t top = cell / POOLED_SIDE * height / POOLED_SIDE;
            const int64_t left = cell % POOLED_SIDE * width / POOLED_SIDE;
            const int64_t bottom = divide_up((cell / POOLED_SIDE + 1) * height, POOLED_SIDE);
            const int64_t right = divide_up((cell % POOLED_SIDE + 1) * width, POOLED_SIDE);
            const float share =
                tensor_file_float(weight, from++) / (float)((bottom - top) * (right - left));
            for (int64_t y = top; y < bottom; y++) {
                for (int64_t x = left; x < right; x++) {
                    pixels[y * width + x] += share;
                }
            }
        }
    }
}

static misfit compare(const weight_source *source, const graph *network) {
    misfit found = {0};
    for (size_t i = 0; i < network->value_count; i++) {
        const graph_value *value = network->values[i];
        if (!is_parameter(value)) {
            continue;
        }
        const tensor *weight = find_weight(source, value->name);
        if (weight == NULL) {
            error_format(count_misfit(&found), "the tensor '%s' is missing", value->name);
        } else if (!fits(source, weight, value)) {
            error_format(count_misfit(&found), "the tensor '%s' has shape %s, not %s", value->name,
                         shape_text(&weight->shape).text, shape_text(&value->tensor.shape).text);
        } else if (!tensor_holds_floats(weight)) {
            error_format(count_misfit(&found), "the tensor '%s' holds %s, not floats", value->name,
                         type_name(weight->type));
        }
    }
    for (size_t i = 0; i < source->file->tensor_count; i++) {
        const char *name = source->file->tensors[i].name;
        const bool is_the_model = strncmp(name, source->prefix, source->prefix_length) == 0;
        if (is_the_model &&
            !is_parameter(graph_find_value(network, name + source->prefix_length)) &&
            !path_has_extension(name, BATCH_COUNTER)) {
            error_format(count_misfit(&found), "the tensor '%s' is extra", name);
        }
    }
    return found;
}

static void copy_weights(const weight_source *source, const graph *network) {
    for (size_t i = 0; i < network->value_count; i++) {
        const graph_value *value = network->values[i];
        const tensor *weight = is_parameter(value) ? find_weight(source, value->name) : NULL;
        if (weight != NULL && is_pooled(source, value)) {
            copy_pooled(weight, value);
        } else if (weight != NULL) {
            tensor_file_copy_floats(source->file, weight, value->tensor.data);
        }
    }
}

/* What the classifier reads becomes the output. */
static pare_status remove_head(model *subject, pare_error *error) {
    graph *network = subject->graph;
    graph_value *features = network->outputs[0]->producer->inputs[0];
    network->outputs[0]->is_output = false;
    network->output_count = 0;
    layer_builder builder = {.network = network, .scope = ""};
    layer_output(&builder, "embedding", features);
    subject->task = TASK_EMBED;
    return graph_tidy(network, error);
}

/* Leaves the network as {0} unless the file fits. */
static pare_status try_design(const weight_source *source, const architecture *design,
                              architecture_options options, pretrained_model *out, misfit *found,
                              pare_error *error) {
    options.class_count = size_in_file(source, source->names->last, 0);
    if (design->build_head == ssd_build) {
        options.class_count =
            MAX(options.class_count / ssd_standard_boxes().maps[0].shape_count - 1, 0);
        options.last_channels = size_in_file(source, "additional_blocks.4.3.weight", 0);
    }
    options.channels = size_in_file(source, source->names->first, 1) == 1 ? 1 : 3;
    TRY(architecture_build(design->name, &options, &out->network, error));
    pare_status status =
        out->is_headless && options.class_count == 0 && model_has_task(&out->network, TASK_CLASSIFY)
            ? remove_head(&out->network, error)
            : PARE_OK;
    if (status == PARE_OK && source->names->pooled != NULL) {
        status = model_infer(&out->network, 1, error);
    }
    *found = status == PARE_OK ? compare(source, out->network.graph) : (misfit){.count = 1};
    if (found->count > 0) {
        model_release(&out->network);
    } else {
        copy_weights(source, out->network.graph);
        out->design = design;
        out->class_count = (size_t)options.class_count;
    }
    if (found->count == 0 && design->build_head == ssd_build &&
        out->class_count == COCO_CLASS_COUNT) {
        return model_set_classes(&out->network, coco_class_names, COCO_CLASS_COUNT, error);
    }
    return status;
}

static bool holds_detector(const tensor_file *file) {
    bool has_head = false;
    for (size_t i = 0; i < file->tensor_count; i++) {
        has_head |= path_has_extension(file->tensors[i].name, "conf.0.weight");
    }
    return has_head;
}

pare_status weights_build_model(tensor_file *file, int width, int height, pretrained_model *out,
                                pare_error *error) {
    const bool is_detector = holds_detector(file);
    TRY(ssd_rename_backbone(file, error));
    if (out->design != NULL && (!is_detector || out->design->weights[0].first == NULL)) {
        out->design = architecture_backbone(out->design);
    }
    const architecture *candidates = out->design == NULL ? architecture_table : out->design;
    const size_t count = out->design == NULL ? architecture_table_count : 1;
    const architecture *nearest = candidates;
    misfit least = {.count = SIZE_MAX};
    for (size_t i = 0; i < count * NAMING_COUNT && least.count > 0; i++) {
        const architecture *design = &candidates[i / NAMING_COUNT];
        const architecture_options options = {.width = width,
                                              .height = height,
                                              .naming = (naming)(i % NAMING_COUNT),
                                              .is_blank = true};
        if (design->weights[options.naming].first == NULL ||
            (count > 1 && is_detector != (design->build_head == ssd_build))) {
            continue;
        }
        /* A design whose first weights are absent is worth building only for the message. */
        const weight_source source = find_prefix(file, &design->weights[options.naming]);
        misfit found = {.count = SIZE_MAX};
        if (least.count == SIZE_MAX || find_weight(&source, source.names->first) != NULL) {
            TRY(try_design(&source, design, options, out, &found, error));
        }
        if (found.count < least.count) {
            least = found;
            nearest = design;
        }
    }
    if (least.count == 0) {
        return PARE_OK;
    }
    return error_set(error, PARE_BAD_FILE, "it does not fit %s%s: %s (%zu mismatch%s in all)%s",
                     nearest->name, count > 1 ? ", the nearest built-in architecture" : "",
                     least.first.message, least.count, least.count == 1 ? "" : "es",
                     count > 1 ? "; other networks come in as ONNX" : "");
}

pare_status weights_read(const char *path, tensor_file *out, pare_error *error) {
    *out = (tensor_file){0};
    const bool is_pytorch = file_is_pytorch(path);
    if (!is_pytorch && (path_has_extension(path, ".pth") || path_has_extension(path, ".pt")) &&
        path_exists(path)) {
        return error_set(error, PARE_BAD_FILE,
                         "'%s' is no checkpoint that torch.save of PyTorch 0.4 or later wrote; "
                         "load it in PyTorch and save it again",
                         path);
    }
    return is_pytorch ? pytorch_read(path, out, error) : safetensors_map(path, out, error);
}
