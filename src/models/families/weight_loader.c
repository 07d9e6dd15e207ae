/* Checks a file's tensors against what layers ask for, and copies them into a graph. */
#include "models/families/weight_loader.h"

#include "base/file.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define NAME_BYTES 512

/* So many rows are turned at a time, to write whole cache lines. */
#define TRANSPOSED_ROWS 16

/* Ends of the names of what only training uses, and of ViT's pooler, which is not its embedding. */
static const char *const unused_weights[] = {".num_batches_tracked", "mask_token",
                                             "pooler.dense.weight", "pooler.dense.bias"};

const named_tensor *weights_find_first(const tensor_file *file, const char *first) {
    const named_tensor *best = NULL;
    for (size_t i = 0; i < file->tensor_count; i++) {
        const named_tensor *item = &file->tensors[i];
        if (path_has_extension(item->name, first) &&
            (best == NULL || strlen(item->name) < strlen(best->name))) {
            best = item;
        }
    }
    return best;
}

const tensor *weight_loader_find(const weight_loader *loader, const char *name) {
    char full[NAME_BYTES];
    snprintf(full, sizeof full, "%s%s", loader->prefix, name);
    return tensor_file_find(loader->file, full);
}

void weight_loader_refuse(weight_loader *loader, const char *format, ...) {
    if (loader->status == PARE_OK) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(loader->failure.message, sizeof loader->failure.message, format, arguments);
        va_end(arguments);
        loader->status = PARE_BAD_FILE;
    }
}

static bool copy_transposed(const tensor_file *file, const tensor *matrix, float *out) {
    const int64_t rows = matrix->shape.dims[0];
    const int64_t columns = matrix->shape.dims[1];
    float *plain = calloc((size_t)(rows * columns), sizeof *plain);
    if (plain == NULL) {
        return false;
    }
    tensor_file_copy_floats(file, matrix, plain);
    for (int64_t top = 0; top < rows; top += TRANSPOSED_ROWS) {
        for (int64_t column = 0; column < columns; column++) {
            for (int64_t row = top; row < MIN(top + TRANSPOSED_ROWS, rows); row++) {
                out[column * rows + row] = plain[row * columns + column];
            }
        }
    }
    free(plain);
    return true;
}

/* NULL after any failure. */
static const tensor *find_fitting(weight_loader *loader, const char *name, const shape *stored) {
    const tensor *weight = weight_loader_find(loader, name);
    if (weight == NULL) {
        weight_loader_refuse(loader, "the tensor '%s' is missing", name);
    } else if (shape_count(&weight->shape) == 0) {
        weight_loader_refuse(loader, "the tensor '%s' is empty", name);
    } else if (!shape_equal(&weight->shape, stored)) {
        weight_loader_refuse(loader, "the tensor '%s' has shape %s, not %s", name,
                             shape_text(&weight->shape).text, shape_text(stored).text);
    } else if (!tensor_holds_floats(weight)) {
        weight_loader_refuse(loader, "the tensor '%s' holds %s, not floats", name,
                             type_name(weight->type));
    } else {
        loader->loaded_bytes += shape_count(stored) * (int64_t)sizeof(float);
    }
    if (loader->loaded_bytes > WEIGHTS_BYTE_LIMIT) {
        weight_loader_refuse(loader, "as float32 they are past the 2 GiB of an ONNX file");
    }
    return loader->status == PARE_OK ? weight : NULL;
}

graph_value *weight_loader_take(weight_loader *loader, graph *network, const char *name,
                                shape stored, weight_order order) {
    const tensor *weight = find_fitting(loader, name, &stored);
    if (weight == NULL) {
        return NULL;
    }
    const shape dims = order == WEIGHTS_AS_STORED ? stored : SHAPE(stored.dims[1], stored.dims[0]);
    graph_value *value = graph_add_constant(network, name, PARE_FLOAT32, dims, NULL);
    if (value == NULL || value->tensor.data == NULL) {
        return NULL;
    }
    if (order == WEIGHTS_AS_STORED) {
        tensor_file_copy_floats(loader->file, weight, value->tensor.data);
    } else if (!copy_transposed(loader->file, weight, value->tensor.data)) {
        network->memory.failed = true;
    }
    return value;
}

static bool is_unused(const char *name) {
    bool is_listed = false;
    for (size_t i = 0; i < ARRAY_COUNT(unused_weights); i++) {
        is_listed |= path_has_extension(name, unused_weights[i]);
    }
    return is_listed;
}

pare_status weight_loader_finish(const weight_loader *loader, const graph *network,
                                 pare_error *error) {
    TRY(graph_check(network, error));
    if (loader->status != PARE_OK) {
        return error_set(error, loader->status, "%s", loader->failure.message);
    }
    const size_t length = strlen(loader->prefix);
    for (size_t i = 0; i < loader->file->tensor_count; i++) {
        const char *name = loader->file->tensors[i].name;
        if (strncmp(name, loader->prefix, length) == 0 && !is_unused(name) &&
            !value_is_constant(graph_find_value(network, name + length))) {
            return error_set(error, PARE_BAD_FILE, "the tensor '%s' is extra", name);
        }
    }
    return PARE_OK;
}
