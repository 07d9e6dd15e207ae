/* The planner of offsets, for the engine and for the devices. */
#include "fuse/offsets.h"

#include <stdlib.h>
#include <string.h>

/* With the largest first, the search for gaps takes quadratic time. So only this many buffers
 * search, and each of the rest shares memory only with others of its size. */
#define GAP_SEARCH_LIMIT 4096

typedef struct offset_planner {
    live_buffer **placed; /* In order of offset. */
    size_t placed_count;
    size_t total_bytes;
} offset_planner;

static size_t live_buffer_end(const live_buffer *self) {
    return (size_t)round_up((int64_t)(self->offset + self->bytes), MEMORY_ALIGNMENT);
}

/* These three are for qsort. Ties keep the caller's order, so that every libc gives one result. */

static int offsets_by_first_use(const void *left, const void *right) {
    const live_buffer *a = *(live_buffer *const *)left;
    const live_buffer *b = *(live_buffer *const *)right;
    const bool is_before = a->first_use != b->first_use ? a->first_use < b->first_use : a < b;
    return is_before ? -1 : a != b;
}

static int offsets_by_last_use(const void *left, const void *right) {
    const live_buffer *a = *(live_buffer *const *)left;
    const live_buffer *b = *(live_buffer *const *)right;
    if (a->last_use == b->last_use) {
        return offsets_by_first_use(left, right);
    }
    return a->last_use < b->last_use ? -1 : 1;
}

static int offsets_by_size(const void *left, const void *right) {
    const live_buffer *a = *(live_buffer *const *)left;
    const live_buffer *b = *(live_buffer *const *)right;
    if (a->bytes == b->bytes) {
        return offsets_by_first_use(left, right);
    }
    return a->bytes > b->bytes ? -1 : 1;
}

static void offsets_forget_ended(offset_planner *self, size_t step) {
    size_t kept = 0;
    for (size_t i = 0; i < self->placed_count; i++) {
        if (self->placed[i]->last_use >= step) {
            self->placed[kept++] = self->placed[i];
        }
    }
    self->placed_count = kept;
}

static void offsets_take_lowest_gap(offset_planner *self, live_buffer *next) {
    live_buffer **placed = self->placed;
    next->offset = 0;
    for (size_t i = 0; i < self->placed_count && placed[i]->offset < live_buffer_end(next); i++) {
        if (placed[i]->first_use <= next->last_use && next->first_use <= placed[i]->last_use) {
            next->offset = MAX(next->offset, live_buffer_end(placed[i]));
        }
    }
    size_t position = self->placed_count++;
    for (; position > 0 && placed[position - 1]->offset > next->offset; position--) {
        placed[position] = placed[position - 1];
    }
    placed[position] = next;
    self->total_bytes = MAX(self->total_bytes, live_buffer_end(next));
}

/* For buffers of one size, in order of first use. Each takes over from the one that ends first, if
 * that has ended, and otherwise lengthens the block. */
static void offsets_take_turns(offset_planner *self, live_buffer **equals, size_t count) {
    live_buffer **ending = self->placed;
    memcpy(ending, equals, count * sizeof(live_buffer *));
    qsort(ending, count, sizeof(live_buffer *), offsets_by_last_use);
    for (size_t i = 0, ended = 0; i < count; i++) {
        const bool has_ended = ended < i && ending[ended]->last_use < equals[i]->first_use;
        equals[i]->offset = has_ended ? ending[ended++]->offset : self->total_bytes;
        self->total_bytes = MAX(self->total_bytes, live_buffer_end(equals[i]));
    }
}

size_t offsets_assign(live_buffer *buffers, size_t count, offset_order order, arena *memory) {
    live_buffer **queue = arena_allocate(memory, count, sizeof(live_buffer *));
    offset_planner self = {.placed = arena_allocate(memory, count, sizeof(live_buffer *))};
    if (queue == NULL || self.placed == NULL) {
        return 0;
    }
    for (size_t i = 0; i < count; i++) {
        queue[i] = &buffers[i];
    }
    const bool is_by_use = order == OFFSETS_BY_FIRST_USE;
    qsort(queue, count, sizeof(live_buffer *), is_by_use ? offsets_by_first_use : offsets_by_size);

    const size_t search_count = is_by_use ? count : MIN(count, GAP_SEARCH_LIMIT);
    for (size_t i = 0; i < search_count; i++) {
        if (is_by_use) {
            offsets_forget_ended(&self, queue[i]->first_use);
        }
        offsets_take_lowest_gap(&self, queue[i]);
    }
    for (size_t first = search_count, end = first; first < count; first = end) {
        while (end < count && queue[end]->bytes == queue[first]->bytes) {
            end++;
        }
        offsets_take_turns(&self, queue + first, end - first);
    }
    return self.total_bytes;
}
