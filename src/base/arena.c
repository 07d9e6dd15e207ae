/* A bump allocator over a list of blocks. */
#include "base/arena.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* Under AddressSanitizer every request gets its own block, so that overruns are caught. */
#ifdef PARE_SANITIZE
#define SHARED_BLOCK_BYTES 0
#define MAPPED_BLOCK_BYTES 0
#else
#define SHARED_BLOCK_BYTES 32768
#define MAPPED_BLOCK_BYTES ((size_t)64 << 20) /* Pages that are never touched cost nothing. */
#endif

#define FIRST_CAPACITY 4

struct arena_block {
    struct arena_block *previous;
    size_t mapped_bytes; /* 0 for a block from the heap. */
};

void *memory_allocate_aligned(size_t count, size_t element_bytes) {
    size_t bytes;
    void *memory;
    if (!size_multiply(count, element_bytes, &bytes) || bytes > PTRDIFF_MAX ||
        posix_memalign(&memory, MEMORY_ALIGNMENT, MAX(bytes, 1)) != 0) {
        return NULL;
    }
    return memset(memory, 0, bytes);
}

static void *fail(arena *memory) {
    memory->failed = true;
    return NULL;
}

static struct arena_block *map_block(size_t bytes) {
    struct arena_block *block =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED) {
        return NULL;
    }
    madvise(block, bytes, MADV_HUGEPAGE); /* Only advice, so a refusal does no harm. */
    block->mapped_bytes = bytes;
    return block;
}

static bool is_mapped(const arena *memory) {
    return memory->wants_huge_pages && MAPPED_BLOCK_BYTES > 0;
}

static char *add_block(arena *memory, size_t bytes) {
    struct arena_block *block = NULL;
    if (size_add(bytes, MEMORY_ALIGNMENT, &bytes)) {
        block = is_mapped(memory) ? map_block(bytes) : memory_allocate_aligned(bytes, 1);
    }
    if (block == NULL) {
        return fail(memory);
    }
    block->previous = memory->blocks;
    memory->blocks = block;
    return (char *)block + MEMORY_ALIGNMENT;
}

void *arena_allocate(arena *memory, size_t count, size_t element_bytes) {
    size_t bytes;
    if (!size_multiply(count, element_bytes, &bytes)) {
        return fail(memory);
    }
    size_t block_bytes =
        is_mapped(memory) ? MAPPED_BLOCK_BYTES - MEMORY_ALIGNMENT : SHARED_BLOCK_BYTES;
    if (bytes >= block_bytes / 4) {
        return add_block(memory, bytes);
    }

    size_t alignment = bytes >= MEMORY_ALIGNMENT ? MEMORY_ALIGNMENT : _Alignof(max_align_t);
    size_t skipped = (0 - (uintptr_t)memory->next) % alignment;
    if (memory->next == NULL || skipped + bytes > memory->left_bytes) {
        memory->next = add_block(memory, block_bytes);
        if (memory->next == NULL) {
            return NULL;
        }
        memory->left_bytes = block_bytes;
        skipped = 0;
    }
    char *result = memory->next + skipped;
    memory->next = result + bytes;
    memory->left_bytes -= skipped + bytes;
    return result;
}

void *arena_copy(arena *memory, const void *source, size_t count, size_t element_bytes) {
    void *copy = arena_allocate(memory, count, element_bytes);
    if (copy != NULL && count > 0) {
        memcpy(copy, source, count * element_bytes);
    }
    return copy;
}

char *arena_text(arena *memory, const char *text) {
    return text == NULL ? NULL : arena_copy(memory, text, strlen(text) + 1, 1);
}

char *arena_format(arena *memory, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = NULL;
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0) {
        return fail(memory);
    }
    char *copy = arena_text(memory, text);
    free(text);
    return copy;
}

void *arena_grow(arena *memory, void *items, size_t count, size_t element_bytes) {
    /* The capacity is not stored: it is the next power of two. */
    bool is_full = count == 0 || (count >= FIRST_CAPACITY && (count & (count - 1)) == 0);
    if (!is_full) {
        return items;
    }
    void *larger = arena_allocate(memory, MAX(2 * count, FIRST_CAPACITY), element_bytes);
    if (larger != NULL && count > 0) {
        memcpy(larger, items, count * element_bytes);
    }
    return larger;
}

void arena_release(arena *memory) {
    while (memory->blocks != NULL) {
        struct arena_block *previous = memory->blocks->previous;
        if (memory->blocks->mapped_bytes > 0) {
            munmap(memory->blocks, memory->blocks->mapped_bytes);
        } else {
            free(memory->blocks);
        }
        memory->blocks = previous;
    }
    *memory = (arena){0};
}
