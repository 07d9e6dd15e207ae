/* Runs lists of copies. */
#include "runtime/layers/copy.h"

#include "runtime/layers/walk.h"

#include <string.h>

enum {
    TARGET,
    SOURCE
};

typedef struct copy_piece {
    region ends[2];
    walk path;
    size_t element_bytes;
    const element_kernels *transposer; /* Set where the target's columns are the source's rows. */
} copy_piece;

shape port_shape(const layer_port *whole) {
    const shape *dims = &whole->value->tensor.shape;
    return whole->layout == LAYOUT_PACKED ? shape_when_packed(dims) : *dims;
}

region port_region(const layer_port *whole) {
    const shape dims = port_shape(whole);
    return (region){whole->memory, 0, layout_strides(&dims, whole->layout)};
}

void copy_list_add(copy_list *list, const shape *dims, region source, region target) {
    if (shape_count(dims) == 0) {
        return;
    }
    copy_piece piece = {.ends = {target, source},
                        .path = walk_of(dims, (strides[]){target.steps, source.steps}, 2),
                        .element_bytes = type_bytes(list->type)};
    walk *path = &piece.path;
    for (int axis = 0; axis + 1 < path->dims.rank && piece.transposer == NULL; axis++) {
        if (path->steps[SOURCE].steps[axis] == 1 && walk_column_step(path, SOURCE) > 1 &&
            walk_column_step(path, TARGET) == 1) {
            walk_choose_rows(path, axis);
            piece.transposer = element_kernels_for(list->work, list->type);
        }
    }
    copy_piece *all = arena_grow(&list->work->memory, list->pieces, list->piece_count, sizeof *all);
    if (all != NULL) {
        all[list->piece_count++] = piece;
        list->pieces = all;
        list->element_count += (size_t)shape_count(dims);
    }
}

static void copy_row(size_t bytes, const char *source, int64_t source_step, char *target,
                     int64_t target_step, int64_t count) {
    if (source_step == 1 && target_step == 1) {
        memcpy(target, source, (size_t)count * bytes);
    } else if (bytes == 1) {
        for (int64_t i = 0; i < count; i++) {
            target[i * target_step] = source[i * source_step];
        }
    } else {
        for (int64_t i = 0; i < count; i++) {
            ((float *)target)[i * target_step] = ((const float *)source)[i * source_step];
        }
    }
}

static void visit_block(const void *state, const walk_block *block) {
    const copy_piece *piece = state;
    const walk *path = &piece->path;
    int64_t bytes = (int64_t)piece->element_bytes;
    char *starts[2];
    for (size_t i = 0; i < 2; i++) {
        starts[i] = (char *)piece->ends[i].memory->data +
                    (piece->ends[i].first + block->offsets[i]) * bytes;
    }
    if (piece->transposer != NULL) {
        block_size size = {block->columns, block->rows, (size_t)walk_column_step(path, SOURCE)};
        piece->transposer->transpose(starts[SOURCE], size, starts[TARGET],
                                     (size_t)walk_row_step(path, TARGET));
        return;
    }
    for (int64_t row = 0; row < (int64_t)block->rows; row++) {
        copy_row(piece->element_bytes, starts[SOURCE] + row * walk_row_step(path, SOURCE) * bytes,
                 walk_column_step(path, SOURCE),
                 starts[TARGET] + row * walk_row_step(path, TARGET) * bytes,
                 walk_column_step(path, TARGET), (int64_t)block->columns);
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
    list->task_count =
        plan_task_count(list->work, list->element_count * type_bytes(list->type) / 4, SIZE_MAX);
    const operation_info info = {
        .name = name, .method = "copy", .is_integer = list->type != PARE_FLOAT32};
    plan_add_tasks(list->work, info, copy_task, list->task_count, list, sizeof *list);
}
