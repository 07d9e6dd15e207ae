/* SplitMix64 (Steele, Lea and Flood, 2014). */
#include "base/random.h"

#include <math.h>

random_stream random_begin(uint64_t seed, const char *purpose) {
    random_stream stream = {seed};
    for (; *purpose != '\0'; purpose++) {
        random_absorb(&stream, (unsigned char)*purpose);
    }
    return stream;
}

random_stream random_open(uint64_t seed, const char *purpose, uint64_t key, uint64_t subkey) {
    return random_keyed(random_begin(seed, purpose), key, subkey);
}

uint64_t random_below(random_stream *stream, uint64_t bound) {
    /* The bias is bound / 2^64, far below anything a data set could show. */
    return random_next(stream) % bound;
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
