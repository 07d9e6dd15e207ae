/* Lays buffers out in one block of memory. Those that are never alive together may overlap. */
#ifndef PARE_FUSE_OFFSETS_H
#define PARE_FUSE_OFFSETS_H

#include "base/arena.h"

typedef struct live_buffer {
    size_t bytes;
    size_t first_use; /* It is alive from this step of the work to that one, both included. */
    size_t last_use;
    size_t offset; /* The result: a multiple of MEMORY_ALIGNMENT. */
} live_buffer;

/* Each buffer in turn takes the lowest gap that is free for all its life. */
typedef enum offset_order {
    /* The lowest offsets are used again and again, and so stay in a CPU's cache. */
    OFFSETS_BY_FIRST_USE,

    /* Small buffers fill the gaps between large ones. This gives the smaller block when many live
     * long, as the activations of a training step do. */
    OFFSETS_LARGEST_FIRST,
} offset_order;

/* Sets every offset, and returns the size of the block. If `memory`, from which it takes its
 * working space, runs out, the result means nothing. */
size_t offsets_assign(live_buffer *buffers, size_t count, offset_order order, arena *memory);

#endif
