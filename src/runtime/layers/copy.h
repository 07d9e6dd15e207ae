/* Operations that only move elements, as lists of copies between strided regions. */
#ifndef PARE_RUNTIME_LAYERS_COPY_H
#define PARE_RUNTIME_LAYERS_COPY_H

#include "runtime/layers/layers.h"

/* In elements. */
typedef struct region {
    const buffer *memory;
    int64_t first;
    strides steps;
} region;

region port_region(const layer_port *whole);

/* Set `work` and `type`, which must be movable, and leave the rest zero. */
typedef struct copy_list {
    plan *work;
    pare_type type;
    struct copy_piece *pieces;
    size_t piece_count;
    size_t element_count;
    size_t task_count;
} copy_list;

/* The targets of a list must not overlap. */
void copy_list_add(copy_list *list, const shape *dims, region source, region target);

/* Adds the list's operation. */
void copy_list_emit(copy_list *list, const char *name);

#endif
