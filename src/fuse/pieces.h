/* The algebra of strided copies. A piece says where some elements are in two tensors, and can be
 * followed through a further transposition, slice or join without touching any data. */
#ifndef PARE_FUSE_PIECES_H
#define PARE_FUSE_PIECES_H

#include "base/arena.h"
#include "ops/strides.h"

typedef enum piece_side {
    SIDE_TARGET,
    SIDE_SOURCE,
} piece_side;

/* On each side, the element at (i, j, ...) of `dims` has the index
 *     firsts[side] + i * steps[side][0] + j * steps[side][1] + ... */
typedef struct move_piece {
    size_t source; /* Which of several it comes from. */
    shape dims;
    int64_t firsts[2];
    strides steps[2];
} move_piece;

/* Set `memory` and `limit`, and leave the rest zero. */
typedef struct piece_list {
    arena *memory;
    size_t limit;
    move_piece *items;
    size_t count;
    bool failed; /* It needed more pieces or axes than it may have, or memory ran out. */
} piece_list;

/* A box within a dense tensor of the shape `grid`, and the indices that its elements have in
 * another tensor: `first` for its first corner, and `steps` more along each axis. */
typedef struct grid_part {
    shape grid;
    int64_t starts[RANK_LIMIT];
    int64_t sizes[RANK_LIMIT];
    int64_t first;
    strides steps;
} grid_part;

/* The box that is the whole grid. */
grid_part grid_part_whole(const shape *grid, strides steps);

void piece_list_add(piece_list *list, const move_piece *piece);

/* Adds to `out` what lies of a piece in the box, with that side's indices changed to those of the
 * other tensor. That takes several pieces where its axes run across those of the grid. */
void piece_map(const move_piece *piece, piece_side side, const grid_part *part, piece_list *out);

/* Gives it as few axes as it can have, and no negative step on that side. */
void piece_tidy(move_piece *piece, piece_side side);

/* Splits its axes so that on that side each goes either along a row of `width` elements or from row
 * to row. False, with the piece as it was, if no one piece can do that. */
bool piece_fit_rows(move_piece *piece, piece_side side, int64_t width);

/* For a piece that fits such rows: they are now `row_step` apart. */
void piece_spread_rows(move_piece *piece, piece_side side, int64_t width, int64_t row_step);

/* Whether both sides have the same steps, so that the elements keep their distances. */
bool piece_is_shift(const move_piece *piece);

/* How many elements at a time are adjacent on both sides, in a tidy piece. */
int64_t piece_run_length(const move_piece *piece);

#endif
