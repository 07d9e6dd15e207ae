/* Parses shapes, and gives them to a graph's inputs. */
#include "jobs/input_shapes.h"

#include "ops/infer.h"

#include <stdlib.h>
#include <string.h>

#define ASSUMED_LENGTH 32

static pare_status parse_dims(const char *text, shape *dims, pare_error *error) {
    *dims = (shape){0};
    for (const char *next = text;;) {
        char *end;
        long long size = strtoll(next, &end, 10);
        end += strspn(end, " ");
        if (size < 1 || size > ELEMENT_COUNT_LIMIT || dims->rank == RANK_LIMIT ||
            strchr("xX,", *end) == NULL) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "--shape takes sizes such as 1x3x480x640, not '%s'", text);
        }
        dims->dims[dims->rank++] = size;
        if (*end == '\0') {
            return PARE_OK;
        }
        next = end + 1;
    }
}

static void impose_usual_shape(graph_value *input) {
    for (int axis = 1; axis < input->usual.rank && input->usual.rank == input->declared.rank;
         axis++) {
        input->declared.dims[axis] = input->usual.dims[axis];
    }
}

static pare_status apply_shape(const char *text, size_t number, bool imposes, graph *network,
                               pare_error *error) {
    const char *sign = strrchr(text, '=');
    size_t length = sign == NULL ? 0 : (size_t)(sign - text);
    for (size_t i = 0; i < network->input_count; i++) {
        graph_value *input = network->inputs[i];
        if (sign == NULL
                ? i == number
                : strlen(input->name) == length && strncmp(input->name, text, length) == 0) {
            TRY(parse_dims(sign == NULL ? text : sign + 1, &input->usual, error));
            if (imposes) {
                impose_usual_shape(input);
            }
            return input_check_shape(input, &input->usual, error) == PARE_OK
                       ? PARE_OK
                       : error_prepend(error, PARE_INVALID_ARGUMENT, "--shape %s", text);
        }
    }
    return error_set(error, PARE_INVALID_ARGUMENT,
                     "--shape %s is for no input of the model; `pare analyze` lists them", text);
}

static pare_status apply_shapes(text_span texts, bool imposes, graph *network, pare_error *error) {
    for (size_t i = 0; i < texts.count; i++) {
        TRY(apply_shape(texts.items[i], i, imposes, network, error));
    }
    return PARE_OK;
}

pare_status inputs_apply_shapes(text_span texts, graph *network, pare_error *error) {
    return apply_shapes(texts, false, network, error);
}

pare_status inputs_impose_shapes(text_span texts, graph *network, pare_error *error) {
    return apply_shapes(texts, true, network, error);
}

pare_status inputs_assume_sizes(void *unused, graph *network, pare_error *error) {
    (void)unused;
    (void)error;
    for (size_t i = 0; i < network->input_count; i++) {
        graph_value *input = network->inputs[i];
        shape dims = input->declared;
        for (int axis = 0; axis < dims.rank && dims.rank != 4; axis++) {
            dims.dims[axis] = dims.dims[axis] != DIM_DYNAMIC ? dims.dims[axis]
                              : axis == 0                    ? 1
                                                             : ASSUMED_LENGTH;
        }
        input->usual = input->usual.rank == 0 && dims.rank != 4 ? dims : input->usual;
    }
    return PARE_OK;
}
