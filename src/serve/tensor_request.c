/* Reads an inference request of KServe's protocol. */
#include "ops/infer.h"
#include "serve/inference.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

/* Parsed JSON takes many times its text's memory. These count it in numbers, of 40 bytes each. */
#define JSON_WEIGHT_LIMIT 10000000
#define SMALL_JSON_WEIGHT 65536
#define LIST_WEIGHT 4

#define refuse(error, ...) error_set(error, PARE_INVALID_ARGUMENT, __VA_ARGS__)

static pare_status find_value(const json_t *entry, const char *role, graph_value *const *values,
                              size_t count, size_t *index, pare_error *error) {
    const char *name = json_string_value(json_object_get(entry, "name"));
    if (name == NULL) {
        return refuse(error, "each %s is an object with a 'name'", role);
    }
    name_guess guess = {.typed = name};
    for (*index = 0; *index < count; ++*index) {
        if (strcmp(values[*index]->name, name) == 0) {
            return PARE_OK;
        }
    }
    for (size_t i = 0; i < count && strlen(name) <= NAME_MAX; i++) {
        name_guess_offer(&guess, values[i]->name);
    }
    return refuse(error, "the model has no %s '%.200s'%s%s%s", role, name,
                  guess.nearest != NULL ? "; did you mean '" : "",
                  guess.nearest != NULL ? guess.nearest : "", guess.nearest != NULL ? "'?" : "");
}

static pare_status read_shape(const json_t *dims, shape *out, pare_error *error) {
    bool is_right = json_is_array(dims) && json_array_size(dims) <= RANK_LIMIT;
    for (out->rank = 0; is_right && (size_t)out->rank < json_array_size(dims); out->rank++) {
        out->dims[out->rank] = json_integer_value(json_array_get(dims, (size_t)out->rank));
        is_right = out->dims[out->rank] > 0;
    }
    return is_right ? PARE_OK
                    : refuse(error, "'shape' takes up to %d whole numbers from 1", RANK_LIMIT);
}

static pare_status read_element(const json_t *value, const tensor *target, int64_t index,
                                pare_error *error) {
    bool fits = json_is_number(value);
    if (type_is_float(target->type)) {
        tensor_set(target, index, json_number_value(value));
    } else {
        const bool is_truth = json_is_boolean(value) && target->type == PARE_BOOL;
        const int64_t whole = is_truth ? json_is_true(value) : json_integer_value(value);
        tensor_set_integer(target, index, whole);
        fits = (is_truth || json_is_integer(value)) && tensor_get_integer(target, index) == whole;
    }
    return fits ? PARE_OK
                : refuse(error, "element %" PRId64 " of 'data' is no %s", index,
                         datatype_name(target->type));
}

/* The array is for the axes from `axis` on, and is flat or nested as they are. */
static pare_status read_elements(const json_t *array, const tensor *target, int axis, int64_t first,
                                 pare_error *error) {
    const shape *dims = &target->shape;
    const bool is_nested = json_is_array(json_array_get(array, 0)) && axis + 1 < dims->rank;
    const int64_t step = is_nested ? shape_product(dims, axis + 1, dims->rank) : 1;
    const int64_t count = shape_product(dims, axis, dims->rank) / step;
    if ((int64_t)json_array_size(array) != count) {
        return refuse(error, "'data' has a list of %zu, where the shape %s asks for %" PRId64,
                      json_array_size(array), shape_text(dims).text, count);
    }
    for (int64_t i = 0; i < count; i++) {
        const json_t *item = json_array_get(array, (size_t)i);
        TRY(is_nested ? read_elements(item, target, axis + 1, first + i * step, error)
                      : read_element(item, target, first + i, error));
    }
    return PARE_OK;
}

static pare_status read_data(inference *self, const json_t *entry, byte_reader *binary,
                             tensor *input, pare_error *error) {
    const json_t *size = json_at(entry, "parameters.binary_data_size");
    const json_t *data = json_object_get(entry, "data");
    if ((size == NULL) == (data == NULL)) {
        return refuse(error, "it needs either 'data' or the parameter 'binary_data_size'");
    }
    if (size != NULL) {
        if (json_integer_value(size) != (json_int_t)tensor_bytes(input)) {
            return refuse(error, "'binary_data_size' must be %zu for the shape %s",
                          tensor_bytes(input), shape_text(&input->shape).text);
        }
        input->data = (void *)bytes_read(binary, tensor_bytes(input), 1);
        return binary->failed ? refuse(error, "the body ends within its data") : PARE_OK;
    }
    if (!json_is_array(data) || (size_t)shape_count(&input->shape) > self->call->body_bytes) {
        return refuse(error, "'data' must list the %" PRId64 " elements of the shape %s",
                      shape_count(&input->shape), shape_text(&input->shape).text);
    }
    input->data = inference_allocate(self, input);
    return input->data == NULL ? error_out_of_memory(error)
                               : read_elements(data, input, 0, 0, error);
}

static pare_status read_input(inference *self, const json_t *entry, byte_reader *binary,
                              pare_error *error) {
    const graph *network = self->served->ports.declared.graph;
    size_t index;
    TRY(find_value(entry, "input", network->inputs, network->input_count, &index, error));
    const graph_value *declared = network->inputs[index];
    tensor *input = &self->inputs[index];
    if (input->type != PARE_UNDEFINED) {
        return refuse(error, "the input '%s' is given twice", declared->name);
    }
    input->type = declared->tensor.type;
    if (strcmp(json_text_at(entry, "datatype"), datatype_name(input->type)) != 0) {
        return refuse(error, "the input '%s' takes the datatype %s, not '%.40s'", declared->name,
                      datatype_name(input->type), json_text_at(entry, "datatype"));
    }
    pare_status status = read_shape(json_object_get(entry, "shape"), &input->shape, error);
    TRY(status == PARE_OK ? input_check_shape(declared, &input->shape, error) : PARE_OK);
    if (status == PARE_OK) {
        status = read_data(self, entry, binary, input, error);
    }
    return status == PARE_OK ? PARE_OK
                             : error_prepend(error, status, "the input '%s'", declared->name);
}

static pare_status check_inputs(const inference *self, pare_error *error) {
    const served_model *served = self->served;
    const graph *network = served->ports.declared.graph;
    for (size_t i = 0; i < network->input_count; i++) {
        const int64_t rows = self->inputs[i].shape.dims[0];
        if (self->inputs[i].type == PARE_UNDEFINED) {
            return refuse(error, "the input '%s' is missing", network->inputs[i]->name);
        }
        if (served->row_limit > 0 && rows != self->inputs[0].shape.dims[0]) {
            return refuse(error, "the inputs differ in their batch size");
        }
        if (served->row_limit > 0 && rows > served->row_limit) {
            return refuse(error, "a batch of %" PRId64 " is more than max_batch_size, %" PRId64,
                          rows, served->row_limit);
        }
    }
    return PARE_OK;
}

/* Leaves *out as it is when the parameter is absent. */
static pare_status read_flag(const json_t *entry, const char *name, bool *out, pare_error *error) {
    const json_t *flag = json_object_get(json_object_get(entry, "parameters"), name);
    *out = flag == NULL ? *out : json_is_true(flag);
    return flag == NULL || json_is_boolean(flag)
               ? PARE_OK
               : refuse(error, "the parameter '%s' is true or false", name);
}

static pare_status read_wish(const graph *network, const json_t *entry, output_wish *wish,
                             pare_error *error) {
    TRY(find_value(entry, "output", network->outputs, network->output_count, &wish->index, error));
    if (json_at(entry, "parameters.shared_memory_region") != NULL) {
        return refuse(error, "this server has no shared memory");
    }
    const json_t *classes = json_at(entry, "parameters.classification");
    wish->class_count = json_integer_value(classes);
    return classes != NULL && wish->class_count < 1
               ? refuse(error, "the parameter 'classification' is a whole number from 1")
               : read_flag(entry, "binary_data", &wish->is_binary, error);
}

/* With no list, or an empty one, all are wanted. */
static pare_status read_wishes(inference *self, const json_t *outputs, bool is_binary,
                               pare_error *error) {
    const graph *network = self->served->ports.declared.graph;
    const size_t listed = json_array_size(outputs);
    if ((outputs != NULL && !json_is_array(outputs)) || listed > network->output_count) {
        return refuse(error, "'outputs' is a list of up to %zu", network->output_count);
    }
    self->wish_count = listed > 0 ? listed : network->output_count;
    self->wishes = arena_allocate(&self->call->memory, self->wish_count, sizeof *self->wishes);
    if (self->wishes == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < self->wish_count; i++) {
        self->wishes[i] = (output_wish){.index = i, .is_binary = is_binary};
        TRY(listed > 0 ? read_wish(network, json_array_get(outputs, i), &self->wishes[i], error)
                       : PARE_OK);
    }
    return PARE_OK;
}

static pare_status read_request(inference *self, const json_t *request, byte_reader *binary,
                                pare_error *error) {
    const json_t *inputs = json_object_get(request, "inputs");
    const json_t *id = json_object_get(request, "id");
    if (!json_is_array(inputs)) {
        return refuse(error, "a request is an object with a list of 'inputs'");
    }
    if (id != NULL && !json_is_string(id)) {
        return refuse(error, "'id' is a string");
    }
    self->id = id == NULL ? NULL : arena_text(&self->call->memory, json_string_value(id));
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        TRY(read_input(self, json_array_get(inputs, i), binary, error));
    }
    TRY(check_inputs(self, error));
    if (binary->left > 0) {
        return refuse(error, "the body has %zu bytes more than its inputs take", binary->left);
    }
    bool is_binary = false;
    TRY(read_flag(request, "binary_data_output", &is_binary, error));
    return read_wishes(self, json_object_get(request, "outputs"), is_binary, error);
}

/* The body is a batch of one for the only input, and gives the length of one axis at most. */
static pare_status read_raw(inference *self, pare_error *error) {
    const graph *network = self->served->ports.declared.graph;
    if (network->input_count != 1) {
        return refuse(error, "a body without JSON is for a model with one input");
    }
    tensor *input = self->inputs;
    *input = network->inputs[0]->tensor;
    input->data = (void *)self->call->body;
    const shape *declared = &network->inputs[0]->declared;
    int free_axis = -1;
    int free_count = 0;
    for (int axis = self->served->ports.has_batch_axis; axis < declared->rank; axis++) {
        free_axis = declared->dims[axis] == DIM_DYNAMIC ? axis : free_axis;
        free_count += declared->dims[axis] == DIM_DYNAMIC;
    }
    if (free_count == 1) {
        input->shape.dims[free_axis] = 1;
        input->shape.dims[free_axis] =
            (int64_t)MAX(self->call->body_bytes / MAX(tensor_bytes(input), 1), 1);
    }
    return tensor_bytes(input) == self->call->body_bytes
               ? read_wishes(self, NULL, true, error)
               : refuse(error, "a body of %zu bytes is no %s %s", self->call->body_bytes,
                        datatype_name(input->type), shape_text(&input->shape).text);
}

static int64_t weight_of_json(const uint8_t *text, size_t size) {
    static const uint8_t weights[256] = {
        [','] = 1, ['"'] = 1, [':'] = 2, ['['] = LIST_WEIGHT, ['{'] = 6};
    int64_t weight = 0;
    for (size_t i = 0; i < size; i++) {
        weight += weights[text[i]];
    }
    return weight;
}

/* What the model's largest request has, with each element in lists of its own. */
static int64_t json_weight_limit(const served_model *served) {
    const graph *network = served->ports.declared.graph;
    double limit = SMALL_JSON_WEIGHT;
    for (size_t i = 0; i < network->input_count; i++) {
        const shape *dims = &network->inputs[i]->declared;
        double weight = 1 + LIST_WEIGHT * dims->rank;
        for (int axis = 0; axis < dims->rank; axis++) {
            weight *= dims->dims[axis] != DIM_DYNAMIC      ? (double)dims->dims[axis]
                      : axis == 0 && served->row_limit > 0 ? (double)served->row_limit + 1
                                                           : JSON_WEIGHT_LIMIT;
        }
        limit += weight;
    }
    return (int64_t)MIN(limit, JSON_WEIGHT_LIMIT);
}

pare_status tensor_request_read(inference *self, pare_error *error) {
    const exchange *call = self->call;
    const char *length = exchange_header(call, JSON_LENGTH_HEADER);
    char *end = NULL;
    const size_t json_bytes = length == NULL ? call->body_bytes : strtoull(length, &end, 10);
    if (length != NULL && (end == length || *end != '\0' || json_bytes > call->body_bytes)) {
        return refuse(error, JSON_LENGTH_HEADER " must be a number up to the body's %zu bytes",
                      call->body_bytes);
    }
    if (length != NULL && json_bytes == 0) {
        return read_raw(self, error);
    }
    const size_t mark = json_bytes >= 3 && memcmp(call->body, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    const int64_t weight = weight_of_json(call->body, json_bytes);
    if (weight > json_weight_limit(self->served)) {
        return exchange_refuse(self->call, 413, error,
                               "the JSON has more values than the model takes, or than %d; larger "
                               "tensors go as binary data",
                               JSON_WEIGHT_LIMIT);
    }
    json_error_t cause;
    json_t *request = json_loadb((const char *)call->body + mark, json_bytes - mark, 0, &cause);
    byte_reader binary = {call->body + json_bytes, call->body_bytes - json_bytes, false};
    const pare_status status =
        request != NULL
            ? read_request(self, request, &binary, error)
            : refuse(error, "the request is not JSON: %s, at byte %d", cause.text, cause.position);
    json_decref(request);
    if (weight > JSON_WEIGHT_LIMIT / 10) {
        malloc_trim(0);
    }
    return status;
}
