/* Writes an inference response of KServe's protocol. */
#include "serve/inference.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static json_t *list_elements(const tensor *output) {
    json_t *list = json_array();
    for (int64_t i = 0; i < shape_count(&output->shape) && list != NULL; i++) {
        json_push(&list, type_is_float(output->type) ? json_finite(tensor_get(output, i))
                         : output->type == PARE_BOOL
                             ? json_boolean(tensor_get_integer(output, i) != 0)
                             : json_integer(tensor_get_integer(output, i)));
    }
    return list;
}

static double rank_value(const tensor *output, int64_t index) {
    const double value = tensor_get(output, index);
    return isnan(value) ? -INFINITY : value;
}

static int compare_best_first(const void *a, const void *b, void *output) {
    const int64_t first = *(const int64_t *)a;
    const int64_t second = *(const int64_t *)b;
    const double values[] = {rank_value(output, first), rank_value(output, second)};
    return values[0] > values[1] || (values[0] == values[1] && first < second) ? -1 : 1;
}

/* "VALUE:INDEX", and ":NAME" where there is one. */
static const char *class_text(const inference *self, size_t output_index, int64_t element,
                              int64_t class_count) {
    const tensor *output = &self->outputs[output_index];
    const text_list *names = &self->served->labels[output_index];
    const int64_t index = element % class_count;
    const char *name = (size_t)index < names->count ? names->items[index] : "";
    return arena_format(&self->call->memory, "%.*f:%" PRId64 "%s%s",
                        type_is_float(output->type) ? 6 : 0, tensor_get(output, element), index,
                        name[0] != '\0' ? ":" : "", name);
}

/* These give the members for an output's content, and append what is binary. */

static json_t *describe_classes(const inference *self, const output_wish *wish,
                                byte_writer *binary) {
    const tensor *output = &self->outputs[wish->index];
    const bool has_rows = self->served->row_limit > 0;
    const int64_t rows = has_rows ? output->shape.dims[0] : 1;
    const int64_t count = shape_count(&output->shape) / rows;
    const int64_t dims[] = {rows, MIN(wish->class_count, count)};
    int64_t *order = arena_allocate(&self->call->memory, (size_t)count + 1, sizeof *order);
    json_t *texts = order == NULL ? NULL : json_array();
    for (int64_t row = 0; row < rows && texts != NULL; row++) {
        for (int64_t i = 0; i < count; i++) {
            order[i] = row * count + i;
        }
        qsort_r(order, (size_t)count, sizeof *order, compare_best_first, (void *)output);
        for (int64_t i = 0; i < dims[1]; i++) {
            const char *text = class_text(self, wish->index, order[i], count);
            if (text != NULL && wish->is_binary) {
                bytes_write_text(binary, text);
            } else {
                json_push(&texts, json_text(text));
            }
        }
    }
    json_t *members = json_pack("{s:s, s:o, s:O*}", "datatype", "BYTES", "shape",
                                json_integers(dims + !has_rows, 1 + has_rows), "data",
                                wish->is_binary ? NULL : texts);
    binary->failed |= texts == NULL;
    json_decref(texts);
    return members;
}

static json_t *describe_numbers(const inference *self, const output_wish *wish,
                                byte_writer *binary) {
    const tensor *output = &self->outputs[wish->index];
    json_t *members = json_pack("{s:s, s:o}", "datatype", datatype_name(output->type), "shape",
                                json_integers(output->shape.dims, (size_t)output->shape.rank));
    if (wish->is_binary) {
        bytes_write(binary, output->data, tensor_bytes(output));
    } else {
        json_merge(&members, json_pack("{s:o}", "data", list_elements(output)));
    }
    return members;
}

pare_status tensor_request_answer(inference *self, pare_error *error) {
    exchange *call = self->call;
    const graph *network = self->served->ports.declared.graph;
    byte_writer binary = {0};
    bool has_binary = false;
    int digits = FLT_DECIMAL_DIG;
    json_t *outputs = json_array();
    for (size_t i = 0; i < self->wish_count; i++) {
        const output_wish *wish = &self->wishes[i];
        const size_t start = binary.size;
        json_t *entry = json_pack("{s:o}", "name", json_text(network->outputs[wish->index]->name));
        json_merge(&entry, (wish->class_count > 0 ? describe_classes : describe_numbers)(self, wish,
                                                                                         &binary));
        if (wish->is_binary) {
            json_merge(&entry, json_pack("{s:{s:I}}", "parameters", "binary_data_size",
                                         (json_int_t)(binary.size - start)));
        }
        json_push(&outputs, entry);
        has_binary |= wish->is_binary;
        digits = self->outputs[wish->index].type == PARE_FLOAT64 ? DBL_DECIMAL_DIG : digits;
    }
    json_t *answer = inference_heading(self);
    json_merge(&answer, json_pack("{s:s*, s:o}", "id", self->id, "outputs", outputs));
    const pare_status status = exchange_reply_json(call, answer, digits, error);
    if (has_binary) {
        call->content_type = "application/octet-stream";
        call->reply_json_bytes = call->reply.size;
        bytes_write(&call->reply, binary.data, binary.size);
    }
    free(binary.data);
    return binary.failed || call->memory.failed ? error_out_of_memory(error) : status;
}
