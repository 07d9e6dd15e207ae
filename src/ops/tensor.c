/* Shapes, and access to elements of any type. */
#include "ops/tensor.h"

#include "ops/half.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static const struct {
    const char *name;
    size_t bytes;
} types[] = {
    [PARE_FLOAT32] = {"float32", 4},   [PARE_UINT8] = {"uint8", 1},
    [PARE_INT8] = {"int8", 1},         [PARE_UINT16] = {"uint16", 2},
    [PARE_INT16] = {"int16", 2},       [PARE_INT32] = {"int32", 4},
    [PARE_INT64] = {"int64", 8},       [PARE_BOOL] = {"bool", 1},
    [PARE_FLOAT16] = {"float16", 2},   [PARE_FLOAT64] = {"float64", 8},
    [PARE_BFLOAT16] = {"bfloat16", 2},
};

size_t type_bytes(pare_type type) {
    return (size_t)type < ARRAY_COUNT(types) ? types[type].bytes : 0;
}

const char *type_name(pare_type type) {
    return type_bytes(type) == 0 ? "an unsupported type" : types[type].name;
}

bool type_is_float(pare_type type) {
    return type == PARE_FLOAT32 || type == PARE_FLOAT16 || type == PARE_BFLOAT16 ||
           type == PARE_FLOAT64;
}

pare_status shape_check(const shape *dims, pare_error *error) {
    int64_t count = 1;
    for (int i = 0; i < dims->rank; i++) {
        if (dims->dims[i] < 0) {
            return error_set(error, PARE_BAD_FILE, "the shape %s has a negative size",
                             shape_text(dims).text);
        }
        if (dims->dims[i] > ELEMENT_COUNT_LIMIT / count) {
            return error_set(error, PARE_UNSUPPORTED,
                             "the shape %s is past the limit of %d elements", shape_text(dims).text,
                             ELEMENT_COUNT_LIMIT);
        }
        count *= MAX(dims->dims[i], 1);
    }
    return PARE_OK;
}

int64_t shape_product(const shape *dims, int first, int end) {
    int64_t product = 1;
    for (int i = first; i < end; i++) {
        product *= dims->dims[i];
    }
    return product;
}

int64_t shape_count(const shape *dims) {
    return shape_product(dims, 0, dims->rank);
}

bool shape_equal(const shape *a, const shape *b) {
    bool equal = a->rank == b->rank;
    for (int i = 0; equal && i < a->rank; i++) {
        equal = a->dims[i] == b->dims[i];
    }
    return equal;
}

shape_label shape_text(const shape *dims) {
    shape_label label = {"["};
    size_t length = 1;
    for (int i = 0; i < dims->rank; i++) {
        char *end = label.text + length;
        size_t left = sizeof label.text - length;
        const char *comma = i == 0 ? "" : ", ";
        length += dims->dims[i] == -1 ? snprintf(end, left, "%s?", comma)
                                      : snprintf(end, left, "%s%" PRId64, comma, dims->dims[i]);
    }
    label.text[length] = ']';
    return label;
}

tensor tensor_of_public(const pare_tensor *source) {
    tensor content = {.type = source->type, .shape.rank = source->rank, .data = source->data};
    memcpy(content.shape.dims, source->dims, (size_t)source->rank * sizeof(int64_t));
    return content;
}

size_t tensor_bytes(const tensor *array) {
    return (size_t)shape_count(&array->shape) * type_bytes(array->type);
}

bool tensor_has_nan(const tensor *array, int64_t first, int64_t end) {
    int found = 0; /* With no early exit, the loop vectorizes. */
    if (array->type == PARE_FLOAT32) {
        const float *values = array->data;
        for (int64_t i = first; i < end; i++) {
            found |= isnan(values[i]);
        }
    } else if (type_is_float(array->type)) {
        for (int64_t i = first; i < end; i++) {
            found |= isnan(tensor_get(array, i));
        }
    }
    return found != 0;
}

double tensor_get(const tensor *array, int64_t index) {
    switch (array->type) {
    case PARE_FLOAT32:
        return ((const float *)array->data)[index];
    case PARE_UINT8:
    case PARE_BOOL:
        return ((const uint8_t *)array->data)[index];
    case PARE_INT8:
        return ((const int8_t *)array->data)[index];
    case PARE_UINT16:
        return ((const uint16_t *)array->data)[index];
    case PARE_INT16:
        return ((const int16_t *)array->data)[index];
    case PARE_INT32:
        return ((const int32_t *)array->data)[index];
    case PARE_INT64:
        return (double)((const int64_t *)array->data)[index];
    case PARE_FLOAT16:
        return float16_widen(((const uint16_t *)array->data)[index]);
    case PARE_BFLOAT16:
        return bfloat16_widen(((const uint16_t *)array->data)[index]);
    default:
        return ((const double *)array->data)[index];
    }
}

/* NaN becomes 0. */
static int64_t saturate(double value, int64_t low, int64_t high) {
    if (value >= (double)high) {
        return high;
    }
    if (value <= (double)low) {
        return low;
    }
    return isnan(value) ? 0 : (int64_t)value;
}

int64_t tensor_get_integer(const tensor *array, int64_t index) {
    if (array->type == PARE_INT64) {
        return ((const int64_t *)array->data)[index];
    }
    return saturate(tensor_get(array, index), INT64_MIN, INT64_MAX);
}

void tensor_set(const tensor *array, int64_t index, double value) {
    switch (array->type) {
    case PARE_FLOAT32:
        ((float *)array->data)[index] = (float)value;
        break;
    case PARE_BOOL:
        ((uint8_t *)array->data)[index] = value != 0;
        break;
    case PARE_UINT8:
        ((uint8_t *)array->data)[index] = (uint8_t)saturate(value, 0, UINT8_MAX);
        break;
    case PARE_INT8:
        ((int8_t *)array->data)[index] = (int8_t)saturate(value, INT8_MIN, INT8_MAX);
        break;
    case PARE_UINT16:
        ((uint16_t *)array->data)[index] = (uint16_t)saturate(value, 0, UINT16_MAX);
        break;
    case PARE_INT16:
        ((int16_t *)array->data)[index] = (int16_t)saturate(value, INT16_MIN, INT16_MAX);
        break;
    case PARE_INT32:
        ((int32_t *)array->data)[index] = (int32_t)saturate(value, INT32_MIN, INT32_MAX);
        break;
    case PARE_INT64:
        ((int64_t *)array->data)[index] = saturate(value, INT64_MIN, INT64_MAX);
        break;
    case PARE_FLOAT16:
        ((uint16_t *)array->data)[index] = float16_narrow((float)value);
        break;
    case PARE_BFLOAT16:
        ((uint16_t *)array->data)[index] = bfloat16_narrow((float)value);
        break;
    default:
        ((double *)array->data)[index] = value;
    }
}

void tensor_set_integer(const tensor *array, int64_t index, int64_t value) {
    size_t bytes = type_bytes(array->type);
    value = array->type == PARE_BOOL ? value != 0 : value;
    memcpy((char *)array->data + index * bytes, &value, bytes); /* The low bytes come first. */
}

void tensor_copy_element(const tensor *to, int64_t to_index, const tensor *from,
                         int64_t from_index) {
    size_t bytes = type_bytes(to->type);
    char *target = (char *)to->data + to_index * bytes;
    const char *source = (char *)from->data + from_index * bytes;
    if (bytes == sizeof(float)) {
        memcpy(target, source, sizeof(float)); /* A known size needs no call. */
    } else {
        memcpy(target, source, bytes);
    }
}
