/* Dense, row-major tensors. */
#ifndef PARE_OPS_TENSOR_H
#define PARE_OPS_TENSOR_H

#include "base/error.h"

#define RANK_LIMIT 8

/* With this limit, no product of a tensor's dimensions overflows an int. */
#define ELEMENT_COUNT_LIMIT INT32_MAX

typedef struct shape {
    int rank;
    int64_t dims[RANK_LIMIT];
} shape;

/* SHAPE(1, 3, 224, 224) */
#define SHAPE(...)                                                                                 \
    ((shape){.rank = (int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)),                    \
             .dims = {__VA_ARGS__}})

typedef struct tensor {
    pare_type type;
    shape shape;
    void *data; /* NULL while only the type and shape are known. */
} tensor;

/* 0 for a number that is no pare_type. */
size_t type_bytes(pare_type type);
const char *type_name(pare_type type);
bool type_is_float(pare_type type);

/* Refuses a negative dimension, and sizes past the limit. */
pare_status shape_check(const shape *dims, pare_error *error);

/* The product of dimensions first .. end - 1. */
int64_t shape_product(const shape *dims, int first, int end);
int64_t shape_count(const shape *dims);
bool shape_equal(const shape *a, const shape *b);

/* For messages: shape_text(&dims).text is "[1, 3, ?, ?]". */
typedef struct shape_label {
    char text[RANK_LIMIT * 22 + 3];
} shape_label;

shape_label shape_text(const shape *dims);

/* The same data, as the public API gives it. */
tensor tensor_of_public(const pare_tensor *source);

size_t tensor_bytes(const tensor *array);

/* One element of any type. Storing a number in an integer type truncates and saturates it. */
double tensor_get(const tensor *array, int64_t index);
int64_t tensor_get_integer(const tensor *array, int64_t index);
void tensor_set(const tensor *array, int64_t index, double value);

/* Whether one of the elements first .. end - 1 is NaN. */
bool tensor_has_nan(const tensor *array, int64_t first, int64_t end);

/* For uint8 and int8. */
static inline int tensor_get_byte(const tensor *array, int64_t index) {
    int byte = ((const uint8_t *)array->data)[index];
    return array->type == PARE_INT8 ? (byte ^ 0x80) - 0x80 : byte;
}

/* For integer types. A value that does not fit wraps around. */
void tensor_set_integer(const tensor *array, int64_t index, int64_t value);

/* Copies one element between tensors of one type. */
void tensor_copy_element(const tensor *to, int64_t to_index, const tensor *from,
                         int64_t from_index);

#endif
