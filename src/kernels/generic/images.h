/* The kernels of kernels/images.h, and what they share. */

/* So many vectors of floats make one of bytes. */
#define QUARTET 4
#define QUARTET_LANES ((size_t)QUARTET * LANES)

/* A pass down the columns takes this many rows at a time: few enough that the CPU fetches each as a
 * stream, and that they fit one set of the cache. */
#define STREAM_ROWS 8

/* A long sum of floats is added up in parts of this many terms. A total would lose the digits of
 * terms that are far smaller than it. */
#define PARTIAL_SUM_TERMS 512

INLINE floats magnitude_of(floats vector) {
    return (floats)((words)vector & INT32_MAX);
}

INLINE floats choose_floats(ints mask, floats when_set, floats otherwise) {
    return (floats)choose((words)mask, (words)when_set, (words)otherwise);
}

/* store_numbers for four whole vectors. */
INLINE void store_quartet(bool writes_bytes, rounding rule, char *output, size_t index,
                          const floats values[QUARTET]) {
    ints rounded[QUARTET];
    UNROLL for (size_t v = 0; v < QUARTET; v++) {
        if (writes_bytes) {
            rounded[v] = round_to_ints(clamp_for_rounding(values[v], rule));
        } else {
            store_numbers(false, rule, output, index + v * LANES, values[v], LANES);
        }
    }
    if (writes_bytes) {
        store(output + index, pack(rounded, QUARTET, (int16_t)rule.zero_point + (shorts){0}));
    }
}

#include "kernels/generic/image_norm.h"
#include "kernels/generic/pool.h"
#include "kernels/generic/recurrent.h"
#include "kernels/generic/reduce.h"
#include "kernels/generic/unary.h"
