/* Runs lists of copies, each with the kernel that suits its strides. */
#include "runtime/layers/copy.h"

#include "runtime/layers/walk.h"

#include <string.h>

/* Finding a block costs as much as copying about this many elements. */
#define LEAST_BLOCK_ELEMENTS 512

enum {
    TARGET,
    SOURCE,
    OTHER_SOURCE
};

typedef enum copy_kind {
    COPY_STRIDED,
    COPY_RUNS,        /* Along a row, elements are adjacent on both sides. */
    COPY_TRANSPOSED,  /* The target's columns are the source's rows. */
    COPY_INTERLEAVED, /* Elements of two sources take turns, as in a channel shuffle. */
} copy_kind;

typedef struct copy_piece {
    struct {
        const buffer *memory;
        int64_t first;
    } ends[3];
    walk path;
    copy_kind kind;
    size_t element_bytes;
    const kernel_set *kernels;
} copy_piece;

region port_region(const layer_port *whole) {
    return (region){whole->memory, 0,
                    buffer_strides(whole->memory, &whole->value->tensor, whole->layout)};
}

static bool has_columns(const walk *path, int64_t target_step, int64_t source_step) {
    return walk_column_step(path, TARGET) == target_step &&
           walk_column_step(path, SOURCE) == source_step;
}

/* Makes one piece of two that fill the even and the odd places of the same rows. */
static bool join_interleaved(copy_piece *even, const copy_piece *odd) {
    const walk *paths[] = {&even->path, &odd->path};
    const int64_t count = shape_count(&even->path.dims);
    const int64_t columns = MIN(paths[0]->dims.dims[1], paths[1]->dims.dims[1]);
    strides targets[2];
    strides sources[2];
    for (size_t i = 0; i < 2; i++) {
        const walk *path = paths[i];
        const bool is_one_row = path->dims.dims[0] == 1;
        if (path->tensor_count != 2 || path->dims.rank != 2 || !has_columns(path, 2, 1) ||
            shape_count(&path->dims) != count || (path->dims.dims[1] != columns && !is_one_row)) {
            return false;
        }
        targets[i] = is_one_row ? (strides){{2 * columns, 2}} : path->steps[TARGET];
        sources[i] = is_one_row ? (strides){{columns, 1}} : path->steps[SOURCE];
    }
    if (odd->ends[TARGET].memory != even->ends[TARGET].memory ||
        odd->ends[TARGET].first != even->ends[TARGET].first + 1 ||
        targets[0].steps[0] != targets[1].steps[0]) {
        return false;
    }
    even->ends[OTHER_SOURCE] = odd->ends[SOURCE];
    even->path = walk_of(&SHAPE(count / columns, columns),
                         (strides[]){targets[0], sources[0], sources[1]}, 3);
    return true;
}

/* Makes one piece of two that scatter alike between the same buffers, with a new axis from one to
 * the other. So the four slices that take every other pixel of an image become a transposition. */
static bool join_alike(copy_piece *first, const copy_piece *second) {
    walk path = first->path;
    const int rank = path.dims.rank;
    bool is_alike = rank < RANK_LIMIT && !has_columns(&path, 1, 1) && path.tensor_count == 2 &&
                    second->path.tensor_count == 2 && shape_equal(&path.dims, &second->path.dims) &&
                    second->ends[TARGET].first > first->ends[TARGET].first;
    for (size_t i = 0; i < 2 && is_alike; i++) {
        is_alike = first->ends[i].memory == second->ends[i].memory &&
                   memcmp(&path.steps[i], &second->path.steps[i], rank * sizeof(int64_t)) == 0;
        path.steps[i].steps[rank] = second->ends[i].first - first->ends[i].first;
    }
    if (is_alike) {
        path.dims.dims[path.dims.rank++] = 2;
        first->path = walk_of(&path.dims, path.steps, 2);
    }
    return is_alike;
}

void copy_list_add(copy_list *list, const shape *dims, region source, region target) {
    if (shape_count(dims) == 0) {
        return;
    }
    copy_piece *all = arena_grow(&list->work->memory, list->pieces, list->piece_count, sizeof *all);
    if (all == NULL) {
        return;
    }
    list->pieces = all;
    list->element_count += (size_t)shape_count(dims);
    all[list->piece_count++] =
        (copy_piece){.ends = {{target.memory, target.first}, {source.memory, source.first}},
                     .path = walk_of(dims, (strides[]){target.steps, source.steps}, 2),
                     .element_bytes = type_bytes(list->type),
                     .kernels = list->work->kernels};
    while (list->piece_count > 1) {
        copy_piece *last = &all[list->piece_count - 1];
        if (!join_interleaved(last - 1, last) && !join_alike(last - 1, last)) {
            break;
        }
        list->piece_count--;
    }
}

/* Rows of two columns that are transposed are two sources that take turns. */
static void take_turns(copy_piece *piece) {
    walk *path = &piece->path;
    piece->ends[OTHER_SOURCE] = piece->ends[SOURCE];
    piece->ends[OTHER_SOURCE].first += walk_column_step(path, SOURCE);
    path->dims.rank--;
    path->steps[OTHER_SOURCE] = path->steps[SOURCE];
    *path = walk_of(&path->dims, path->steps, 3);
}

/* Also chooses the axis of the rows. */
static copy_kind choose_copy_kind(copy_piece *piece) {
    walk *path = &piece->path;
    const int64_t *sizes = path->dims.dims;
    if (path->tensor_count == 2 && walk_column_step(path, TARGET) == 1 &&
        sizes[path->dims.rank - 1] == 2 && sizes[path->dims.rank - 2] > 1 &&
        walk_row_step(path, TARGET) == 2 && walk_row_step(path, SOURCE) == 1) {
        take_turns(piece);
    }
    const int last = path->dims.rank - 1;
    int longest = last - 1;
    for (int axis = last - 1; axis >= 0; axis--) {
        if (path->steps[SOURCE].steps[axis] == 1 && walk_column_step(path, SOURCE) > 1 &&
            walk_column_step(path, TARGET) == 1) {
            walk_choose_rows(path, axis);
            return COPY_TRANSPOSED;
        }
        longest = sizes[axis] > sizes[longest] ? axis : longest;
    }
    if (sizes[last] * sizes[last - 1] < LEAST_BLOCK_ELEMENTS) {
        walk_choose_rows(path, longest);
    }
    if (path->tensor_count == 3) {
        return COPY_INTERLEAVED;
    }
    return has_columns(path, 1, 1) ? COPY_RUNS : COPY_STRIDED;
}

static void visit_block(const void *state, const walk_block *block) {
    const copy_piece *piece = state;
    const walk *path = &piece->path;
    const int64_t bytes = (int64_t)piece->element_bytes;
    const element_kernels *elements = bytes == 1 ? &piece->kernels->bytes : &piece->kernels->floats;
    strided_rows ends[3] = {{0}};
    for (size_t i = 0; i < path->tensor_count; i++) {
        ends[i] = (strided_rows){(char *)piece->ends[i].memory->data +
                                     (piece->ends[i].first + block->offsets[i]) * bytes,
                                 walk_row_step(path, i) * bytes, walk_column_step(path, i)};
    }
    switch (piece->kind) {
    case COPY_RUNS:
        piece->kernels->copy_runs(&ends[SOURCE], block->rows, block->columns * piece->element_bytes,
                                  &ends[TARGET]);
        break;
    case COPY_TRANSPOSED:
        elements->transpose(ends[SOURCE].data,
                            (block_size){block->columns, block->rows, (size_t)ends[SOURCE].step},
                            ends[TARGET].data, (size_t)walk_row_step(path, TARGET));
        break;
    case COPY_INTERLEAVED:
        elements->interleave(&ends[SOURCE], block->rows, block->columns, &ends[TARGET]);
        break;
    default:
        elements->copy_strided(&ends[SOURCE], block->rows, block->columns, &ends[TARGET]);
    }
}

/* A task takes the same part of every piece, so it fills one stretch of the output. */
static void copy_task(void *state, size_t task, int worker) {
    (void)worker;
    const copy_list *list = state;
    for (size_t i = 0; i < list->piece_count; i++) {
        walk_part(&list->pieces[i].path, task, list->task_count, visit_block, &list->pieces[i]);
    }
}

void copy_list_emit(copy_list *list, const char *name) {
    for (size_t i = 0; i < list->piece_count; i++) {
        list->pieces[i].kind = choose_copy_kind(&list->pieces[i]);
    }
    list->task_count =
        plan_task_count(list->work, list->element_count * type_bytes(list->type) / 4, SIZE_MAX);
    const operation_info info = {
        .name = name, .method = "copy", .is_integer = list->type != PARE_FLOAT32};
    plan_add_tasks(list->work, info, copy_task, list->task_count, list, sizeof *list);
}
