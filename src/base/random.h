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

uint64_t random_next(random_stream *stream);

/* Uniform over 0 .. bound - 1, for bound > 0. */
uint64_t random_below(random_stream *stream, uint64_t bound);

/* Uniform over [low, high). */
double random_uniform(random_stream *stream, double low, double high);

/* Mean 0, variance 1. */
double random_normal(random_stream *stream);

/* Fills indices with 0 .. count - 1 in random order. */
void random_permutation(random_stream *stream, size_t *indices, size_t count);

#endif
