/* One bit for each block, and then the blocks whose bit is set. */
#include "runtime/file/compact.h"

#include <stdlib.h>
#include <string.h>

#define BLOCK_LENGTH 4
#define LEAST_ELEMENT_COUNT 256

static bool is_zero(const tensor *constant, size_t index) {
    return constant->type == PARE_FLOAT32 ? ((const float *)constant->data)[index] == 0
                                          : ((const int8_t *)constant->data)[index] == 0;
}

static size_t block_count(const tensor *constant, zero_blocks blocks) {
    return (size_t)shape_count(&constant->shape) / blocks.length;
}

static size_t first_element(zero_blocks blocks, size_t block) {
    return block + (uint32_t)block / blocks.stride * (size_t)blocks.stride * (blocks.length - 1);
}

static bool is_kept(const tensor *constant, zero_blocks blocks, size_t block) {
    size_t first = first_element(blocks, block);
    bool is_all_zeros = true;
    for (size_t i = 0; i < blocks.length; i++) {
        is_all_zeros &= is_zero(constant, first + i * blocks.stride);
    }
    return !is_all_zeros;
}

static size_t stored_bytes(const tensor *constant, zero_blocks blocks) {
    const size_t count = block_count(constant, blocks);
    size_t kept = 0;
    for (size_t block = 0; block < count; block++) {
        kept += is_kept(constant, blocks, block);
    }
    return count / 8 + kept * blocks.length * type_bytes(constant->type);
}

zero_blocks compact_choose(const tensor *constant) {
    const shape *dims = &constant->shape;
    zero_blocks best = {0};
    if (dims->rank < 2 || shape_count(dims) < LEAST_ELEMENT_COUNT ||
        (constant->type != PARE_FLOAT32 && constant->type != PARE_INT8)) {
        return best;
    }
    /* A constant that is stored whole needs no memory but the file's, which is worth something. */
    size_t least = tensor_bytes(constant) * 3 / 4;
    for (int axis = -1; axis < 2; axis++) {
        zero_blocks next = {1, 1};
        if (axis >= 0 && dims->dims[axis] % BLOCK_LENGTH == 0) {
            next = (zero_blocks){BLOCK_LENGTH, (uint32_t)shape_product(dims, axis + 1, dims->rank)};
        }
        size_t bytes = stored_bytes(constant, next);
        if (axis < 0 && bytes > least + (size_t)shape_count(dims) / 8) {
            break;
        }
        if (bytes < least) {
            best = next;
            least = bytes;
        }
    }
    return best;
}

void compact_write(byte_writer *out, const tensor *constant, zero_blocks blocks) {
    const size_t count = block_count(constant, blocks);
    const size_t bytes = type_bytes(constant->type);
    for (size_t first = 0; first < count; first += 8) {
        uint8_t bits = 0;
        for (size_t i = 0; i < MIN(count - first, 8); i++) {
            bits |= is_kept(constant, blocks, first + i) << i;
        }
        bytes_write(out, &bits, 1);
    }
    for (size_t block = 0; block < count; block++) {
        const char *first = (const char *)constant->data + first_element(blocks, block) * bytes;
        for (size_t i = is_kept(constant, blocks, block) ? 0 : blocks.length; i < blocks.length;
             i++) {
            bytes_write(out, first + i * blocks.stride * bytes, bytes);
        }
    }
}

void compact_read(byte_reader *in, graph *network, graph_value *value, zero_blocks blocks) {
    const tensor *constant = &value->tensor;
    const size_t bytes = type_bytes(constant->type);
    if (blocks.length == 0 || blocks.length > BLOCK_LENGTH || blocks.stride == 0 ||
        shape_count(&constant->shape) % ((int64_t)blocks.length * blocks.stride) != 0) {
        in->failed = true;
        return;
    }
    const size_t count = block_count(constant, blocks);
    const uint8_t *bits = bytes_read(in, (count + 7) / 8, 1);
    if (bits != NULL) {
        graph_set_constant(network, value, constant->type, constant->shape, NULL);
    }
    for (size_t group = 0; bits != NULL && constant->data != NULL && 8 * group < count; group++) {
        for (unsigned left = bits[group]; left != 0; left &= left - 1) {
            size_t block = 8 * group + (size_t)__builtin_ctz(left);
            const char *stored = bytes_read(in, blocks.length, bytes);
            if (stored == NULL || block >= count) {
                in->failed = true;
                return;
            }
            char *first = (char *)constant->data + first_element(blocks, block) * bytes;
            for (size_t i = 0; i < blocks.length; i++) {
                memcpy(first + i * blocks.stride * bytes, stored + i * bytes, bytes);
            }
        }
    }
}

bool compact_holds_signs(const tensor *constant) {
    bool holds_signs = constant->type == PARE_INT8 && constant->shape.rank > 1;
    for (int64_t i = 0, count = shape_count(&constant->shape); i < count && holds_signs; i++) {
        holds_signs = abs(tensor_get_byte(constant, i)) == 1;
    }
    return holds_signs;
}

void compact_write_signs(byte_writer *out, const tensor *constant) {
    for (int64_t first = 0, count = shape_count(&constant->shape); first < count; first += 8) {
        uint8_t bits = 0;
        for (int64_t i = 0; i < MIN(count - first, 8); i++) {
            bits |= (tensor_get_byte(constant, first + i) < 0) << i;
        }
        bytes_write(out, &bits, 1);
    }
}

void compact_read_signs(byte_reader *in, graph *network, graph_value *value) {
    const size_t count = (size_t)shape_count(&value->tensor.shape);
    const uint8_t *bits = bytes_read(in, (count + 7) / 8, 1);
    if (bits == NULL) {
        return;
    }
    graph_set_constant(network, value, PARE_INT8, value->tensor.shape, NULL);
    int8_t *signs = value->tensor.data;
    for (size_t i = 0; i < count && signs != NULL; i++) {
        signs[i] = (int8_t)(1 - 2 * (bits[i / 8] >> i % 8 & 1));
    }
}
