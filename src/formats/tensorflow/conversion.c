/* Reads a TensorFlow node's attributes and tensors, and appends nodes for it. */
#include "formats/tensorflow/conversion.h"

#include <string.h>

const Frozen__Setting *setting_of(const Frozen__Node *node, const char *name) {
    static const Frozen__Setting absent = FROZEN__SETTING__INIT;
    for (size_t i = 0; i < node->n_attributes; i++) {
        if (strcmp(node->attributes[i]->name, name) == 0) {
            return node->attributes[i]->setting;
        }
    }
    return &absent;
}

int64_t setting_integer(const conversion *job, const char *name, int64_t fallback) {
    const Frozen__Setting *setting = setting_of(job->node, name);
    if (setting->has_flag) {
        return setting->flag != 0;
    }
    return setting->has_integer ? setting->integer : fallback;
}

float setting_number(const conversion *job, const char *name, float fallback) {
    const Frozen__Setting *setting = setting_of(job->node, name);
    return setting->has_number ? setting->number : fallback;
}

bool setting_is(const conversion *job, const char *name, const char *text) {
    const char *given = setting_of(job->node, name)->text;
    return given != NULL && strcmp(given, text) == 0;
}

static bool is_size(int64_t number) {
    return number >= -ELEMENT_COUNT_LIMIT - 1 && number <= ELEMENT_COUNT_LIMIT;
}

pare_status setting_list(const conversion *job, const char *name, size_t count, int64_t *values,
                         pare_error *error) {
    const Frozen__List *list = setting_of(job->node, name)->list;
    for (size_t i = 0; list != NULL && i < count; i++) {
        if (list->n_integers != count || !is_size(list->integers[i])) {
            return error_set(error, PARE_BAD_FILE, "'%s' must be %zu sizes", name, count);
        }
        values[i] = list->integers[i];
    }
    return PARE_OK;
}

pare_status frozen_shape(const Frozen__Shape *source, shape *out, pare_error *error) {
    if (source != NULL && source->n_axes > RANK_LIMIT) {
        return error_set(error, PARE_UNSUPPORTED, "it has more than %d axes", RANK_LIMIT);
    }
    *out = (shape){.rank = source == NULL ? 0 : (int)source->n_axes};
    for (int axis = 0; axis < out->rank; axis++) {
        out->dims[axis] = MAX(source->axes[axis]->size, DIM_DYNAMIC);
    }
    return PARE_OK;
}

pare_status frozen_type(int32_t code, pare_type *out, pare_error *error) {
    static const pare_type types[] = {
        [1] = PARE_FLOAT32,   [2] = PARE_FLOAT64, [3] = PARE_INT32, [4] = PARE_UINT8,
        [5] = PARE_INT16,     [6] = PARE_INT8,    [9] = PARE_INT64, [10] = PARE_BOOL,
        [14] = PARE_BFLOAT16, [19] = PARE_FLOAT16};
    *out = (size_t)code < ARRAY_COUNT(types) ? types[code] : PARE_UNDEFINED;
    return *out != PARE_UNDEFINED
               ? PARE_OK
               : error_set(error, PARE_UNSUPPORTED, "TensorFlow's type %d is not supported", code);
}

pare_type computed_type(pare_type stored) {
    if (type_is_float(stored)) {
        return PARE_FLOAT32;
    }
    return stored == PARE_INT32 ? PARE_INT64 : stored;
}

static void read_listed(const Frozen__Tensor *source, const tensor *out) {
    for (int64_t i = 0; i < shape_count(&out->shape); i++) {
        const size_t at = (size_t)i;
        if (source->n_floats > 0) {
            tensor_set(out, i, source->floats[MIN(at, source->n_floats - 1)]);
        } else if (source->n_doubles > 0) {
            tensor_set(out, i, source->doubles[MIN(at, source->n_doubles - 1)]);
        } else if (source->n_integers > 0) {
            tensor_set(out, i, source->integers[MIN(at, source->n_integers - 1)]);
        } else if (source->n_flags > 0) {
            tensor_set(out, i, source->flags[MIN(at, source->n_flags - 1)] != 0);
        } else if (source->n_longs > 0 && out->type == PARE_INT64) {
            tensor_set_integer(out, i, source->longs[MIN(at, source->n_longs - 1)]);
        } else if (source->n_halves > 0 && type_bytes(out->type) == sizeof(uint16_t)) {
            ((uint16_t *)out->data)[i] = (uint16_t)source->halves[MIN(at, source->n_halves - 1)];
        }
    }
}

pare_status convert_constant(conversion *job, pare_error *error) {
    const Frozen__Tensor *source = setting_of(job->node, "value")->tensor;
    tensor stored = {0};
    if (source == NULL) {
        return error_set(error, PARE_BAD_FILE, "it has no value");
    }
    TRY(frozen_type(source->type, &stored.type, error));
    TRY(frozen_shape(source->shape, &stored.shape, error));
    TRY(shape_check(&stored.shape, error));
    if (source->content.len != 0 && source->content.len != tensor_bytes(&stored)) {
        return error_set(error, PARE_BAD_FILE, "its data does not fit its shape");
    }
    job->work->stored_bytes += (double)source->content.len;
    TRY(fixed_work_add_bytes(job->work, tensor_bytes(&stored), error));
    job->outputs[0] = graph_add_constant(job->network, job->node->name, stored.type, stored.shape,
                                         source->content.len == 0 ? NULL : source->content.data);
    TRY(graph_check(job->network, error));
    if (source->content.len == 0) {
        read_listed(source, &job->outputs[0]->tensor);
    }
    if (computed_type(stored.type) != stored.type) {
        emit(job, &op_cast, INPUTS(job->outputs[0]));
        node_set_int(job->network, emitted(job), "to", computed_type(stored.type));
    }
    return PARE_OK;
}

pare_status conversion_read(const conversion *job, size_t input, size_t count, int64_t *values,
                            pare_error *error) {
    const tensor *given = &job->inputs[input]->tensor;
    bool fits = given->data != NULL && given->type == PARE_INT64 &&
                shape_count(&given->shape) == (int64_t)count;
    for (size_t i = 0; fits && i < count; i++) {
        values[i] = tensor_get_integer(given, (int64_t)i);
        fits = is_size(values[i]);
    }
    return fits ? PARE_OK
                : error_set(error, PARE_UNSUPPORTED,
                            "'%s' must be %zu integers that are known before the model runs",
                            job->inputs[input]->name, count);
}

graph_value *emit(conversion *job, const op_def *op, graph_value *const *inputs,
                  size_t input_count) {
    return job->outputs[0] = graph_apply(job->network, op, job->node->name, inputs, input_count);
}

graph_node *emitted(const conversion *job) {
    return value_producer(job->outputs[0]);
}

graph_value *emit_list(conversion *job, shape list) {
    return graph_add_constant(job->network, "list", PARE_INT64, SHAPE(list.rank), list.dims);
}

graph_value *emit_number(conversion *job, pare_type type, double number) {
    graph_value *value = graph_add_constant(job->network, "number", type, (shape){0}, NULL);
    if (!job->network->memory.failed) {
        tensor_set(&value->tensor, 0, number);
    }
    return value;
}

/* Most of these go again, so they leave the node's name to the layer. */
graph_value *emit_transpose(conversion *job, graph_value *input, shape order) {
    const char *name = arena_format(&job->network->memory, "%s/transposed", job->node->name);
    job->outputs[0] =
        graph_apply(job->network, &op_transpose, name == NULL ? "" : name, INPUTS(input));
    node_set_ints(job->network, emitted(job), "perm", order.dims, (size_t)order.rank);
    return job->outputs[0];
}

graph_value *emit_element(conversion *job, graph_value *input, int64_t axis, int64_t index) {
    emit(job, &op_gather, INPUTS(input, emit_number(job, PARE_INT64, (double)index)));
    node_set_int(job->network, emitted(job), "axis", axis);
    return job->outputs[0];
}
