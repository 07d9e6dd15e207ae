/* What the bodies of kernels are written in. A body is the work of one team of TEAM_SIZE lanes. On
 * a GPU a team is a thread block; on the CPU, where the tests run the same bodies, one thread takes
 * the lanes in turn. Bodies are in the common subset of C and C++. */
#ifndef PARE_CUDA_BODIES_TEAM_H
#define PARE_CUDA_BODIES_TEAM_H

#include "ops/half.h"

#define TEAM_SIZE 256

#ifdef __CUDACC__

#include <cuda_bf16.h>

#define BODY static __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define TEAM_MEMORY __shared__
#define FIRST_LANE ((int)threadIdx.x)
#define LANE_STEP TEAM_SIZE
#define WARP_SIZE 32

BODY void team_wait(void) {
    __syncthreads();
}

/* Every lane gets the result, which is reached in a fixed order. */
BODY float team_reduce(float value, bool is_sum) {
    __shared__ float warps[TEAM_SIZE / WARP_SIZE];
    UNROLL for (int distance = WARP_SIZE / 2; distance > 0; distance /= 2) {
        const float other = __shfl_xor_sync(~0U, value, distance);
        value = is_sum ? value + other : fmaxf(value, other);
    }
    team_wait();
    if (FIRST_LANE % WARP_SIZE == 0) {
        warps[FIRST_LANE / WARP_SIZE] = value;
    }
    team_wait();
    value = warps[0];
    UNROLL for (int i = 1; i < TEAM_SIZE / WARP_SIZE; i++) {
        value = is_sum ? value + warps[i] : fmaxf(value, warps[i]);
    }
    return value;
}

/* Whole numbers add up alike in any order. */
BODY void add_count(float *count, float more) {
    atomicAdd(count, more);
}

BODY uint32_t narrow_pair(float first, float second) {
    const __nv_bfloat162_raw pair = __floats2bfloat162_rn(first, second);
    return pair.x | (uint32_t)pair.y << 16;
}

#else

#define BODY static inline
#define UNROLL
#define TEAM_MEMORY
#define FIRST_LANE 0
#define LANE_STEP 1

BODY void team_wait(void) {
}

BODY float team_reduce(float value, bool is_sum) {
    (void)is_sum;
    return value;
}

BODY void add_count(float *count, float more) {
    *count += more;
}

BODY uint32_t narrow_pair(float first, float second) {
    return bfloat16_narrow(first) | (uint32_t)bfloat16_narrow(second) << 16;
}

#endif

BODY float team_sum(float value) {
    return team_reduce(value, true);
}

BODY float team_largest(float value) {
    return team_reduce(value, false);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): these declare `index`. */

/* The lanes share out the numbers below `count`. */
#define SHARE_OUT(index, count)                                                                    \
    for (int index = FIRST_LANE; (index) < (count); (index) += LANE_STEP)

/* All the teams do so, with one number for each lane. */
#define EACH_ITEM(index, team, count)                                                              \
    for (unsigned index = (unsigned)(team)*TEAM_SIZE + FIRST_LANE;                                 \
         (index) < MIN((unsigned)(count), ((unsigned)(team) + 1) * TEAM_SIZE);                     \
         (index) += LANE_STEP)

/* NOLINTEND(bugprone-macro-parentheses) */

/* A tensor whose type is known only as the kernel runs. */
typedef struct any_array {
    void *data;
    bool is_bf16;
} any_array;

BODY float array_get(any_array array, int64_t index) {
    return array.is_bf16 ? bfloat16_widen(((const uint16_t *)array.data)[index])
                         : ((const float *)array.data)[index];
}

BODY void array_set(any_array array, int64_t index, float value) {
    if (array.is_bf16) {
        ((uint16_t *)array.data)[index] = (uint16_t)narrow_pair(value, 0);
    } else {
        ((float *)array.data)[index] = value;
    }
}

/* A lane moves adjacent elements together, as a pack: PACK_LIMIT of them where the channels allow
 * it, or else one. A body that takes a packing is compiled for each. */
#define PACK_LIMIT 8

typedef struct packing {
    bool is_bf16;
    int length;
} packing;

/* The most that one instruction moves. */
typedef struct __attribute__((aligned(16))) word_quad {
    uint32_t words[4];
} word_quad;

/* As it lies in memory, so that a lane can have several on their way at little cost. */
typedef struct pack {
    word_quad quads[2];
} pack;

/* `index` counts packs. */
BODY pack pack_load(packing form, const void *data, unsigned index) {
    pack loaded = {{{{0}}}};
    if (form.length == 1) {
        loaded.quads[0].words[0] =
            form.is_bf16 ? ((const uint16_t *)data)[index] : ((const uint32_t *)data)[index];
    } else if (form.is_bf16) {
        loaded.quads[0] = ((const word_quad *)data)[index];
    } else {
        loaded = ((const pack *)data)[index];
    }
    return loaded;
}

BODY float pack_get(packing form, pack loaded, int k) {
    const uint32_t pair = loaded.quads[0].words[k / 2];
    const uint32_t bits = !form.is_bf16 ? loaded.quads[k / 4].words[k % 4]
                          : k % 2 == 0  ? pair << 16
                                        : pair & 0xFFFF0000U;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it declares `k`. */
#define EACH_IN_PACK(k, form) UNROLL for (int k = 0; (k) < (form).length; (k)++)

BODY void pack_store(packing form, void *data, unsigned index, const float values[PACK_LIMIT]) {
    pack stored;
    if (form.length == 1) {
        array_set((any_array){data, form.is_bf16}, index, values[0]);
    } else if (form.is_bf16) {
        UNROLL for (int k = 0; k < PACK_LIMIT / 2; k++) {
            stored.quads[0].words[k] = narrow_pair(values[2 * k], values[2 * k + 1]);
        }
        ((word_quad *)data)[index] = stored.quads[0];
    } else {
        UNROLL for (int k = 0; k < PACK_LIMIT; k++) {
            memcpy(&stored.quads[k / 4].words[k % 4], &values[k], sizeof(float));
        }
        ((pack *)data)[index] = stored;
    }
}

#endif
