/* Memory that is released all at once. */
#ifndef PARE_BASE_ARENA_H
#define PARE_BASE_ARENA_H

#include "base/common.h"

/* A cache line, and the widest vector. */
#define MEMORY_ALIGNMENT 64

/* Zeroed memory aligned to MEMORY_ALIGNMENT, for free(); NULL when there is none. */
void *memory_allocate_aligned(size_t count, size_t element_bytes);

/* Starts as {0}. Not for several threads at once. */
typedef struct arena {
    struct arena_block *blocks;
    char *next;
    size_t left_bytes;
    bool failed; /* Stays set once any allocation has failed, so one check can cover many. */

    /* Set before the first allocation, for memory that is streamed through again and again: huge
     * pages spare it most address translations. The arena then holds 2 MiB at least. */
    bool wants_huge_pages;
} arena;

/* Each returns NULL on failure. Memory is zeroed; requests of MEMORY_ALIGNMENT bytes or more are
 * aligned to it, smaller ones for any scalar. */
void *arena_allocate(arena *memory, size_t count, size_t element_bytes);
void *arena_copy(arena *memory, const void *source, size_t count, size_t element_bytes);
char *arena_text(arena *memory, const char *text);
char *arena_format(arena *memory, const char *format, ...) PRINTF_LIKE(2, 3);

/* Makes room for item number `count` in an array that only this function has allocated, and
 * returns the array, which may have moved. `items` is ignored when count is 0. */
void *arena_grow(arena *memory, void *items, size_t count, size_t element_bytes);

/* Frees everything and leaves the arena ready for use again. */
void arena_release(arena *memory);

#endif
