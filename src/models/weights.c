/* Matches a file's tensors to an architecture's parameters. */
#include "models/weights.h"

#include "base/file.h"
#include "formats/safetensors.h"

#include <string.h>

/* PyTorch saves this counter with each batch norm; no result depends on it. */
#define BATCH_COUNTER ".num_batches_tracked"

typedef struct weight_source {
    const safetensors_file *file;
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

/* The prefix is what precedes the first weight's name, where that is shortest. */
static weight_source find_prefix(const safetensors_file *file, const architecture *design) {
    weight_source source = {.file = file};
    for (size_t i = 0; i < file->tensor_count; i++) {
        const char *name = file->tensors[i].name;
        size_t length = strlen(name) - strlen(design->first_weight);
        if (path_has_extension(name, design->first_weight) &&
            (source.prefix == NULL || length < source.prefix_length)) {
            source.prefix = name;
            source.prefix_length = length;
        }
    }
    source.prefix = source.prefix == NULL ? "" : source.prefix;
    return source;
}

static const tensor *find_weight(const weight_source *source, const char *name) {
    char full[512];
    snprintf(full, sizeof full, "%.*s%s", (int)source->prefix_length, source->prefix, name);
    return safetensors_find(source->file, full);
}

/* 0 when the file does not say. */
static int size_in_file(const weight_source *source, const char *name, int axis) {
    const tensor *weight = find_weight(source, name);
    return weight == NULL || weight->shape.rank <= axis ? 0 : (int)weight->shape.dims[axis];
}

static bool holds_floats(const tensor *array) {
    return array->type == PARE_FLOAT32 || array->type == PARE_FLOAT16 ||
           array->type == PARE_BFLOAT16 || array->type == PARE_FLOAT64;
}

static misfit compare(const weight_source *source, const graph *network) {
    misfit found = {0};
    for (size_t i = 0; i < network->value_count; i++) {
        const graph_value *value = network->values[i];
        if (!value_is_constant(value)) {
            continue;
        }
        const tensor *weight = find_weight(source, value->name);
        if (weight == NULL) {
            error_format(count_misfit(&found), "the tensor '%s' is missing", value->name);
        } else if (!shape_equal(&weight->shape, &value->tensor.shape)) {
            error_format(count_misfit(&found), "the tensor '%s' has shape %s, not %s", value->name,
                         shape_text(&weight->shape).text, shape_text(&value->tensor.shape).text);
        } else if (!holds_floats(weight)) {
            error_format(count_misfit(&found), "the tensor '%s' holds %s, not floats", value->name,
                         type_name(weight->type));
        }
    }
    for (size_t i = 0; i < source->file->tensor_count; i++) {
        const char *name = source->file->tensors[i].name;
        bool is_used = strncmp(name, source->prefix, source->prefix_length) == 0 &&
                       value_is_constant(graph_find_value(network, name + source->prefix_length));
        if (!is_used && !path_has_extension(name, BATCH_COUNTER)) {
            error_format(count_misfit(&found), "the tensor '%s' is extra", name);
        }
    }
    return found;
}

static void copy_weights(const weight_source *source, const graph *network) {
    for (size_t i = 0; i < network->value_count; i++) {
        const graph_value *value = network->values[i];
        const tensor *weight = value_is_constant(value) ? find_weight(source, value->name) : NULL;
        float *data = value->tensor.data;
        if (weight != NULL && weight->type == PARE_FLOAT32) {
            memcpy(data, weight->data, tensor_bytes(weight));
        } else if (weight != NULL) {
            for (int64_t j = 0, count = shape_count(&weight->shape); j < count; j++) {
                data[j] = (float)tensor_get(weight, j);
            }
        }
    }
}

/* Leaves *out as {0} unless the file fits. */
static pare_status try_design(const safetensors_file *file, const architecture *design, int width,
                              int height, model *out, misfit *found, pare_error *error) {
    weight_source source = find_prefix(file, design);
    architecture_options options = {
        .class_count = size_in_file(&source, design->last_weight, 0),
        .channels = size_in_file(&source, design->first_weight, 1) == 1 ? 1 : 3,
        .width = width,
        .height = height,
        .is_blank = true,
    };
    TRY(architecture_build(design->name, &options, out, error));
    *found = compare(&source, out->graph);
    if (found->count > 0) {
        model_release(out);
    } else {
        copy_weights(&source, out->graph);
    }
    return PARE_OK;
}

static pare_status build_from(const safetensors_file *file, const architecture **design, int width,
                              int height, model *out, pare_error *error) {
    const architecture *candidates = *design == NULL ? architecture_table : *design;
    size_t count = *design == NULL ? architecture_table_count : 1;
    const architecture *nearest = candidates;
    misfit least = {.count = SIZE_MAX};
    for (size_t i = 0; i < count && least.count > 0; i++) {
        misfit found;
        TRY(try_design(file, &candidates[i], width, height, out, &found, error));
        if (found.count < least.count) {
            least = found;
            nearest = &candidates[i];
        }
    }
    if (least.count == 0) {
        *design = nearest;
        return PARE_OK;
    }
    return error_set(error, PARE_BAD_FILE, "it does not fit %s%s: %s (%zu mismatch%s in all)%s",
                     nearest->name, count > 1 ? ", the nearest built-in architecture" : "",
                     least.first.message, least.count, least.count == 1 ? "" : "es",
                     count > 1 ? "; other networks come in as ONNX" : "");
}

pare_status weights_build_model(const char *path, const architecture **design, int width,
                                int height, model *out, pare_error *error) {
    *out = (model){0};
    safetensors_file file;
    TRY(safetensors_read(path, &file, error));
    pare_status status = build_from(&file, design, width, height, out, error);
    safetensors_release(&file);
    return status == PARE_OK ? PARE_OK : error_prepend(error, status, "cannot load '%s'", path);
}
