/* Lets tensors lie within one another, so that what moves them has nothing to copy. */
#ifndef PARE_RUNTIME_PLAN_SHARING_H
#define PARE_RUNTIME_PLAN_SHARING_H

#include "runtime/layers/layers.h"

/* Comes after phase 2. Makes the plan's `homes`, and turns into a view each layer of moves that
 * then finds all its elements in place. Such a layer's `details` are its match's lists of pieces,
 * with the indices of its ports' layouts. */
void schedule_share_memory(const schedule *order);

/* Changes the indices of a piece that fits the pixels of both buffers to those in their owners. */
move_piece piece_in_owners(const move_piece *piece, const buffer *target, const buffer *source,
                           pare_type type);

/* Whether copying such a piece would change nothing. */
bool piece_is_in_place(const move_piece *piece, const buffer *target, const buffer *source);

#endif
