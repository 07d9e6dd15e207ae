/* Cuts pieces to fit the axes of a tensor.
 *
 * An index into a dense tensor is a number whose digits are the element's coordinates. Those follow
 * a piece's axes linearly as long as no digit carries into the next, so pieces are cut until none
 * does. Three rows of 4 elements, read as one axis of 12, only need that axis split in two. Read
 * from element 1 on, they become two pieces: the rest of the first row, and the others. */
#include "fuse/pieces.h"

/* The digit index % modulus / unit. */
typedef struct grid_digit {
    int64_t unit;
    int64_t modulus;
} grid_digit;

/* The values that a digit would take over a piece, if it never carried. */
typedef struct digit_range {
    int64_t least;
    int64_t most;
    int axis;     /* Along which it rises the fastest; -1 if it is the same everywhere. */
    int64_t step; /* Along that axis. */
} digit_range;

static int64_t digit_of(grid_digit digit, int64_t index) {
    return index % digit.modulus / digit.unit;
}

static digit_range range_of_digit(const move_piece *piece, piece_side side, grid_digit digit) {
    digit_range range = {.least = digit_of(digit, piece->firsts[side]), .axis = -1};
    range.most = range.least;
    for (int axis = 0; axis < piece->dims.rank; axis++) {
        const int64_t step = digit_of(digit, piece->steps[side].steps[axis]);
        range.most += step * (piece->dims.dims[axis] - 1);
        if (piece->dims.dims[axis] > 1 && step > range.step) {
            range.axis = axis;
            range.step = step;
        }
    }
    return range;
}

/* How many places along the range's axis keep the digit below a bound that it passes. If even the
 * first does not, that one is to be cut off, so that another axis gets its turn. */
static int64_t places_below(const move_piece *piece, const digit_range *range, int64_t bound) {
    const int64_t most_at_first = range->most - range->step * (piece->dims.dims[range->axis] - 1);
    return most_at_first >= bound ? 1 : (bound - 1 - most_at_first) / range->step + 1;
}

void piece_list_add(piece_list *list, const move_piece *piece) {
    move_piece *all = list->count == list->limit
                          ? NULL
                          : arena_grow(list->memory, list->items, list->count, sizeof *all);
    if (all == NULL) {
        list->failed = true;
        return;
    }
    all[list->count++] = *piece;
    list->items = all;
}

/* Leaves the piece its first `count` places along an axis, and returns the others. */
static move_piece cut_piece(move_piece *piece, int axis, int64_t count) {
    move_piece rest = *piece;
    rest.dims.dims[axis] -= count;
    for (int side = 0; side < 2; side++) {
        rest.firsts[side] += count * piece->steps[side].steps[axis];
    }
    piece->dims.dims[axis] = count;
    return rest;
}

/* Splits axes for as long as that keeps the index's remainder by `width` from wrapping around.
 * Returns 0 once it no longer does; else how many places to cut off along *axis. */
static int64_t split_axes(move_piece *piece, piece_side side, int64_t width, int *axis) {
    for (;;) {
        const digit_range range = range_of_digit(piece, side, (grid_digit){1, width});
        if (range.most < width || range.axis < 0) {
            return 0;
        }
        *axis = range.axis;
        const int64_t size = piece->dims.dims[*axis];
        const int64_t period = places_below(piece, &range, width);
        if (period * range.step != width || piece->dims.rank == RANK_LIMIT) {
            return period;
        }
        if (size % period != 0) {
            return size / period * period;
        }
        const int outer = piece->dims.rank++;
        piece->dims.dims[outer] = size / period;
        piece->dims.dims[*axis] = period;
        for (int i = 0; i < 2; i++) {
            piece->steps[i].steps[outer] = piece->steps[i].steps[*axis] * period;
        }
    }
}

static void remove_piece_axis(move_piece *piece, int axis) {
    const int last = --piece->dims.rank;
    piece->dims.dims[axis] = piece->dims.dims[last];
    for (int side = 0; side < 2; side++) {
        piece->steps[side].steps[axis] = piece->steps[side].steps[last];
    }
}

/* Joins one pair of axes, or drops one of a single place. False if there is none. */
static bool merge_piece_axes(move_piece *piece) {
    int64_t *sizes = piece->dims.dims;
    const int64_t *targets = piece->steps[SIDE_TARGET].steps;
    const int64_t *sources = piece->steps[SIDE_SOURCE].steps;
    for (int outer = 0; outer < piece->dims.rank; outer++) {
        for (int inner = 0; inner < piece->dims.rank; inner++) {
            if (sizes[outer] == 1 ||
                (inner != outer && targets[outer] == targets[inner] * sizes[inner] &&
                 sources[outer] == sources[inner] * sizes[inner])) {
                sizes[inner] *= sizes[outer];
                remove_piece_axis(piece, outer);
                return true;
            }
        }
    }
    return false;
}

void piece_tidy(move_piece *piece, piece_side side) {
    for (int axis = 0; axis < piece->dims.rank; axis++) {
        const bool runs_backward = piece->steps[side].steps[axis] < 0;
        for (int i = 0; i < 2 && runs_backward; i++) {
            piece->firsts[i] += (piece->dims.dims[axis] - 1) * piece->steps[i].steps[axis];
            piece->steps[i].steps[axis] *= -1;
        }
    }
    while (merge_piece_axes(piece)) {
    }
}

grid_part grid_part_whole(const shape *grid, strides steps) {
    grid_part part = {.grid = *grid, .steps = steps};
    for (int axis = 0; axis < grid->rank; axis++) {
        part.sizes[axis] = grid->dims[axis];
    }
    return part;
}

/* The same box with fewer axes, each of which may cost a cut. */
static grid_part merge_grid_axes(const grid_part *part) {
    grid_part merged = {.first = part->first};
    for (int axis = 0; axis < part->grid.rank; axis++) {
        const int64_t size = part->grid.dims[axis];
        const int64_t step = part->steps.steps[axis];
        int last = merged.grid.rank - 1;
        if (size == 1) {
            continue;
        }
        if (last >= 0 && part->sizes[axis] == size && merged.steps.steps[last] == step * size) {
            merged.grid.dims[last] *= size;
            merged.starts[last] *= size;
            merged.sizes[last] *= size;
        } else {
            last = merged.grid.rank++;
            merged.grid.dims[last] = size;
            merged.starts[last] = part->starts[axis];
            merged.sizes[last] = part->sizes[axis];
        }
        merged.steps.steps[last] = step;
    }
    return merged;
}

static grid_digit digit_of_axis(const shape *grid, int axis) {
    const int64_t unit = shape_product(grid, axis + 1, grid->rank);
    return (grid_digit){unit, unit * grid->dims[axis]};
}

/* For a piece that lies in the box, and in which no digit carries. */
static void change_indices(move_piece *piece, piece_side side, const grid_part *part) {
    const move_piece old = *piece;
    piece->firsts[side] = part->first;
    piece->steps[side] = (strides){{0}};
    for (int axis = 0; axis < part->grid.rank; axis++) {
        const grid_digit digit = digit_of_axis(&part->grid, axis);
        const int64_t step = part->steps.steps[axis];
        piece->firsts[side] += (digit_of(digit, old.firsts[side]) - part->starts[axis]) * step;
        for (int i = 0; i < piece->dims.rank; i++) {
            piece->steps[side].steps[i] += digit_of(digit, old.steps[side].steps[i]) * step;
        }
    }
    piece_tidy(piece, SIDE_TARGET);
}

/* What piece_map works with. */
typedef struct piece_cutter {
    piece_side side;
    grid_part part;
    size_t cuts_left;
    piece_list *out;
} piece_cutter;

/* The grid's axes before `grid_axis` are dealt with. */
static void fit_to_box(piece_cutter *cutter, move_piece piece, int grid_axis) {
    const grid_part *part = &cutter->part;
    while (grid_axis < part->grid.rank && !cutter->out->failed) {
        const grid_digit digit = digit_of_axis(&part->grid, grid_axis);
        int axis = 0;
        int64_t count = split_axes(&piece, cutter->side, digit.unit, &axis);
        if (count == 0) {
            const digit_range range = range_of_digit(&piece, cutter->side, digit);
            const int64_t start = part->starts[grid_axis];
            const int64_t end = start + part->sizes[grid_axis];
            if (range.most < start || range.least >= end) {
                return;
            }
            if ((range.least >= start && range.most < end) || range.axis < 0) {
                grid_axis++;
                continue;
            }
            axis = range.axis;
            count = places_below(&piece, &range, range.least < start ? start : end);
        }
        if (cutter->cuts_left == 0) {
            cutter->out->failed = true;
            return;
        }
        cutter->cuts_left--;
        const move_piece rest = cut_piece(&piece, axis, count);
        fit_to_box(cutter, piece, grid_axis);
        piece = rest;
    }
    if (!cutter->out->failed) {
        change_indices(&piece, cutter->side, part);
        piece_list_add(cutter->out, &piece);
    }
}

void piece_map(const move_piece *piece, piece_side side, const grid_part *part, piece_list *out) {
    /* Two for each axis of a box is the most that a piece along the same axes takes. */
    const size_t cut_limit = (size_t)4 * RANK_LIMIT;
    for (int axis = 0; axis < part->grid.rank; axis++) {
        if (part->sizes[axis] == 0) {
            return;
        }
    }
    move_piece whole = *piece;
    piece_tidy(&whole, side);
    fit_to_box(&(piece_cutter){side, merge_grid_axes(part), cut_limit, out}, whole, 0);
}

bool piece_fit_rows(move_piece *piece, piece_side side, int64_t width) {
    move_piece fitted = *piece;
    for (int axis = 0; axis < piece->dims.rank; axis++) {
        if (piece->steps[side].steps[axis] < 0) {
            return false;
        }
    }
    if (split_axes(&fitted, side, width, &(int){0}) != 0) {
        return false;
    }
    *piece = fitted;
    return true;
}

void piece_spread_rows(move_piece *piece, piece_side side, int64_t width, int64_t row_step) {
    const int64_t gap = row_step - width;
    piece->firsts[side] += piece->firsts[side] / width * gap;
    for (int axis = 0; axis < piece->dims.rank; axis++) {
        piece->steps[side].steps[axis] += piece->steps[side].steps[axis] / width * gap;
    }
}

bool piece_is_shift(const move_piece *piece) {
    bool is_same = true;
    for (int axis = 0; axis < piece->dims.rank; axis++) {
        is_same &= piece->steps[SIDE_TARGET].steps[axis] == piece->steps[SIDE_SOURCE].steps[axis];
    }
    return is_same;
}

int64_t piece_run_length(const move_piece *piece) {
    for (int axis = 0; axis < piece->dims.rank; axis++) {
        if (piece->steps[SIDE_TARGET].steps[axis] == 1 &&
            piece->steps[SIDE_SOURCE].steps[axis] == 1) {
            return piece->dims.dims[axis];
        }
    }
    return 1;
}
