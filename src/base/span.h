/* Ranges of indices, for sharing out work. */
#ifndef PARE_BASE_SPAN_H
#define PARE_BASE_SPAN_H

#include <stddef.h>

typedef struct span {
    size_t first;
    size_t end;
} span;

/* Piece `index` of `count` near-equal pieces of 0 .. total - 1. */
static inline span span_of(size_t total, size_t count, size_t index) {
    return (span){total * index / count, total * (index + 1) / count};
}

#endif
