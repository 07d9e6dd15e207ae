/* Random numbers keyed by what they are for, so no result depends on the order of work. */
#ifndef PARE_BASE_RANDOM_H
#define PARE_BASE_RANDOM_H

#include "base/common.h"

typedef struct random_stream {
    uint64_t state;
} random_stream;

/* A stream that depends on these alone. `purpose` is a word such as "shuffle"; the keys are, say,
 * an epoch and a sample. Stored splits and checkpoints rely on the sequence never changing. */
random_stream random_open(uint64_t seed, const char *purpose, uint64_t key, uint64_t subkey);

/* Passes over so many numbers. */
SHARED_INLINE void random_skip(random_stream *stream, uint64_t count) {
    stream->state += count * 0x9E3779B97F4A7C15U;
}

SHARED_INLINE uint64_t random_next(random_stream *stream) {
    random_skip(stream, 1);
    uint64_t mixed = stream->state;
    mixed = (mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9U;
    mixed = (mixed ^ (mixed >> 27)) * 0x94D049BB133111EBU;
    return mixed ^ (mixed >> 31);
}

SHARED_INLINE void random_absorb(random_stream *stream, uint64_t word) {
    stream->state = random_next(stream) ^ word;
}

/* The two halves of random_open, for keys that are known only later. */
random_stream random_begin(uint64_t seed, const char *purpose);

SHARED_INLINE random_stream random_keyed(random_stream begun, uint64_t key, uint64_t subkey) {
    random_absorb(&begun, key);
    random_absorb(&begun, subkey);
    random_absorb(&begun, 0);
    return begun;
}

/* Uniform over 0 .. bound - 1, for bound > 0. */
uint64_t random_below(random_stream *stream, uint64_t bound);

/* Uniform over [low, high). */
SHARED_INLINE double random_uniform(random_stream *stream, double low, double high) {
    return low + (high - low) * (double)(random_next(stream) >> 11) * 0x1p-53;
}

/* Mean 0, variance 1. */
double random_normal(random_stream *stream);

/* Fills indices with 0 .. count - 1 in random order. */
void random_permutation(random_stream *stream, size_t *indices, size_t count);

#endif
