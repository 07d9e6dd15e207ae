/* Broadcasting and strided offsets. */
#include "ops/strides.h"

#include <string.h>

static int64_t size_from_end(const shape *dims, int distance) {
    return distance <= dims->rank ? dims->dims[dims->rank - distance] : 1;
}

pare_status shape_broadcast(const shape *a, const shape *b, shape *out, pare_error *error) {
    shape result = {.rank = MAX(a->rank, b->rank)};
    for (int distance = 1; distance <= result.rank; distance++) {
        int64_t a_size = size_from_end(a, distance);
        int64_t b_size = size_from_end(b, distance);
        if (a_size != b_size && a_size != 1 && b_size != 1) {
            return error_set(error, PARE_BAD_FILE, "the shapes %s and %s do not match",
                             shape_text(a).text, shape_text(b).text);
        }
        result.dims[result.rank - distance] = a_size == 1 ? b_size : a_size;
    }
    *out = result;
    return PARE_OK;
}

strides strides_broadcast(const shape *dims, int rank) {
    strides layout = {{0}};
    int64_t step = 1;
    for (int distance = 1; distance <= rank; distance++) {
        int64_t size = size_from_end(dims, distance);
        layout.steps[rank - distance] = size == 1 ? 0 : step;
        step *= size;
    }
    return layout;
}

int64_t strides_offset(const strides *layout, const shape *dims, int64_t index) {
    int64_t offset = 0;
    for (int axis = dims->rank - 1; axis >= 0 && index > 0; axis--) {
        offset += index % dims->dims[axis] * layout->steps[axis];
        index /= dims->dims[axis];
    }
    return offset;
}

void strides_gather(const tensor *to, const shape *walk, const tensor *from, int64_t first,
                    const strides *layout) {
    size_t bytes = type_bytes(to->type);
    int64_t length = shape_row_length(walk);
    int64_t step = strides_row_step(layout, walk);
    for (int64_t row = 0; row < shape_count(walk); row += length) {
        int64_t start = first + strides_offset(layout, walk, row);
        if (step == 1) {
            memcpy((char *)to->data + row * bytes, (char *)from->data + start * bytes,
                   length * bytes);
        }
        for (int64_t i = 0; i < length && step != 1; i++) {
            tensor_copy_element(to, row + i, from, start + i * step);
        }
    }
}
