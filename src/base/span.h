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

/* The same, where all pieces but the last are whole units. */
static inline span span_in_units(size_t total, size_t unit, size_t count, size_t index) {
    const span units = span_of((total + unit - 1) / unit, count, index);
    return (span){units.first * unit, units.end * unit < total ? units.end * unit : total};
}

#endif
