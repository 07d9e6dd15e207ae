/* SplitMix64 (Steele, Lea and Flood, 2014). */
#include "base/random.h"

#include <math.h>

uint64_t random_next(random_stream *stream) {
    stream->state += 0x9E3779B97F4A7C15U;
    uint64_t mixed = stream->state;
    mixed = (mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9U;
    mixed = (mixed ^ (mixed >> 27)) * 0x94D049BB133111EBU;
    return mixed ^ (mixed >> 31);
}

static void absorb(random_stream *stream, uint64_t word) {
    stream->state = random_next(stream) ^ word;
}

random_stream random_open(uint64_t seed, const char *purpose, uint64_t key, uint64_t subkey) {
    random_stream stream = {seed};
    for (; *purpose != '\0'; purpose++) {
        absorb(&stream, (unsigned char)*purpose);
    }
    absorb(&stream, key);
    absorb(&stream, subkey);
    absorb(&stream, 0);
    return stream;
}

uint64_t random_below(random_stream *stream, uint64_t bound) {
    /* The bias is bound / 2^64, far below anything a data set could show. */
    return random_next(stream) % bound;
}

double random_uniform(random_stream *stream, double low, double high) {
    return low + (high - low) * (double)(random_next(stream) >> 11) * 0x1p-53;
}

double random_normal(random_stream *stream) {
    /* Box and Muller's transform; 1 - u keeps the logarithm finite. */
    double radius = sqrt(-2 * log(1 - random_uniform(stream, 0, 1)));
    return radius * cos(random_uniform(stream, 0, 2 * M_PI));
}

void random_permutation(random_stream *stream, size_t *indices, size_t count) {
    for (size_t i = 0; i < count; i++) {
        size_t other = random_below(stream, i + 1);
        indices[i] = i;
        indices[i] = indices[other];
        indices[other] = i;
    }
}
