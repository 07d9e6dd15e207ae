/* Follows the places of elements through the operators that only move them. */
#include "fuse/index_map.h"

#include "ops/op.h"

static void append_digit(index_map *map, int64_t size, int64_t step) {
    index_digit *last = &map->digits[MAX(map->digit_count - 1, 0)];
    if (size == 1) {
        return;
    }
    if (size > 0 && map->digit_count > 0 && last->step == size * step) {
        *last = (index_digit){last->size * size, step};
    } else if (size > 0 && map->digit_count < INDEX_DIGIT_LIMIT) {
        map->digits[map->digit_count++] = (index_digit){size, step};
    } else {
        map->is_lost = true;
    }
}

void index_map_append(index_map *map, const index_map *faster) {
    map->first += faster->first;
    map->is_lost |= faster->is_lost;
    for (int i = 0; i < faster->digit_count; i++) {
        append_digit(map, faster->digits[i].size, faster->digits[i].step);
    }
}

index_map index_map_of(const shape *dims, const strides *layout) {
    index_map map = {0};
    for (int axis = 0; axis < dims->rank; axis++) {
        append_digit(&map, dims->dims[axis], layout->steps[axis]);
    }
    return map;
}

int64_t index_map_offset(const index_map *map, int64_t index) {
    int64_t offset = map->first;
    for (int i = map->digit_count - 1; i > 0; i--) {
        offset += index % map->digits[i].size * map->digits[i].step;
        index /= map->digits[i].size;
    }
    return map->digit_count == 0 ? offset : offset + index * map->digits[0].step;
}

bool index_map_cut(const index_map *map, const shape *dims, index_map axes[RANK_LIMIT]) {
    index_map rest = *map;
    int next = 0;
    for (int axis = 0; axis < RANK_LIMIT; axis++) {
        axes[axis] = (index_map){.first = axis == 0 ? map->first : 0};
        int64_t left = axis < dims->rank ? dims->dims[axis] : 1;
        while (left > 1 && next < rest.digit_count) {
            index_digit *digit = &rest.digits[next];
            const int64_t taken = MIN(left, digit->size);
            if (left % taken != 0 || digit->size % taken != 0) {
                break;
            }
            left /= taken;
            digit->size /= taken;
            append_digit(&axes[axis], taken, digit->step * digit->size);
            next += digit->size == 1;
        }
        rest.is_lost |= left != 1;
    }
    for (int axis = 0; axis < RANK_LIMIT; axis++) {
        axes[axis].is_lost = rest.is_lost;
    }
    return !rest.is_lost;
}

static index_map join_axes(const index_map axes[RANK_LIMIT]) {
    index_map map = {0};
    for (int axis = 0; axis < RANK_LIMIT; axis++) {
        index_map_append(&map, &axes[axis]);
    }
    return map;
}

index_map index_map_broadcast(const index_map *map, const shape *from, const shape *to) {
    index_map axes[RANK_LIMIT];
    index_map wider = {.first = map->first, .is_lost = !index_map_cut(map, from, axes)};
    axes[0].first = 0;
    for (int axis = 0; axis < to->rank; axis++) {
        const int own = axis - (to->rank - from->rank);
        if (own >= 0 && from->dims[own] == to->dims[axis]) {
            index_map_append(&wider, &axes[own]);
        } else {
            append_digit(&wider, to->dims[axis], 0);
        }
    }
    return wider;
}

/* Keeps `count` elements of one axis, `step` apart. Of several digits, only the first can be cut.
 */
static void narrow_axis(index_map *axis, int64_t start, int64_t step, int64_t count) {
    int64_t inner = 1;
    for (int i = 1; i < axis->digit_count; i++) {
        inner *= axis->digits[i].size;
    }
    index_map part = {.first = index_map_offset(axis, start), .is_lost = axis->is_lost};
    if (count != 1) {
        part.is_lost |= inner > 1 && (step != 1 || start % inner != 0 || count % inner != 0);
        append_digit(&part, count / inner, axis->digits[0].step * step);
        for (int i = 1; i < axis->digit_count; i++) {
            append_digit(&part, axis->digits[i].size, axis->digits[i].step);
        }
    }
    *axis = part;
}

int64_t node_gathered_index(const graph_node *node) {
    const shape *dims = &op_input(node, 0)->shape;
    const tensor *indices = op_input(node, 1);
    if (indices->data == NULL || shape_count(&indices->shape) != 1) {
        return -1;
    }
    const int64_t length = dims->dims[op_axis(node, 0, dims->rank)];
    const int64_t index = tensor_get_integer(indices, 0);
    return index < -length || index >= length ? -1 : index < 0 ? index + length : index;
}

bool node_rearranges(const graph_node *node) {
    return (node->op->is_view && node->output_count == 1) || node->op == &op_transpose;
}

bool node_moves_by_index(const graph_node *node) {
    return node_rearranges(node) || node->op == &op_slice || node->op == &op_split ||
           node->op == &op_expand || (node->op == &op_gather && node_gathered_index(node) >= 0);
}

static void narrow_axes(const graph_value *output, index_map axes[RANK_LIMIT]) {
    const graph_node *node = output->producer;
    const int rank = op_input(node, 0)->shape.rank;
    if (node->op == &op_slice) {
        slice_region part = {0};
        axes[0].is_lost |= slice_read(node, &part, NULL) != PARE_OK;
        for (int axis = 0; axis < part.sizes.rank; axis++) {
            narrow_axis(&axes[axis], part.starts[axis], part.steps[axis], part.sizes.dims[axis]);
        }
        return;
    }
    const int axis = op_axis(node, 0, rank);
    if (node->op == &op_gather) {
        narrow_axis(&axes[axis], node_gathered_index(node), 1, 1);
        return;
    }
    int64_t start = 0;
    for (size_t i = 0; node->outputs[i] != output; i++) {
        start += node->outputs[i]->tensor.shape.dims[axis];
    }
    narrow_axis(&axes[axis], start, 1, output->tensor.shape.dims[axis]);
}

static index_map transpose_map(const index_map *map, const graph_node *node, bool goes_back) {
    const shape *dims = goes_back ? &op_output(node)->shape : &op_input(node, 0)->shape;
    index_map axes[RANK_LIMIT];
    index_map moved[RANK_LIMIT] = {0};
    if (!index_map_cut(map, dims, axes) || dims->rank == 0) {
        return axes[0];
    }
    for (int axis = 0; axis < dims->rank; axis++) {
        const int source = transpose_source_axis(node, axis);
        moved[goes_back ? source : axis] = axes[goes_back ? axis : source];
    }
    return join_axes(moved);
}

index_map index_map_follow(const index_map *map, const graph_value *output) {
    const graph_node *node = output->producer;
    const shape *dims = &op_input(node, 0)->shape;
    if (node->op->is_view) {
        return *map;
    }
    if (node->op == &op_transpose) {
        return transpose_map(map, node, false);
    }
    if (node->op == &op_expand) {
        return index_map_broadcast(map, dims, &output->tensor.shape);
    }
    index_map axes[RANK_LIMIT];
    if (index_map_cut(map, dims, axes)) {
        narrow_axes(output, axes);
    }
    return join_axes(axes);
}

index_map index_map_follow_back(const index_map *map, const graph_node *node) {
    return node->op == &op_transpose ? transpose_map(map, node, true) : *map;
}
