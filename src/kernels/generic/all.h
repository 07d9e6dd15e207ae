/* Every generic kernel, for the vectors of the including file. Each group uses those before it. */
#include "kernels/generic/finish.h"

#include "kernels/generic/activation.h"
#include "kernels/generic/binary.h"
#include "kernels/generic/depthwise.h"
#include "kernels/generic/elements.h"
#include "kernels/generic/multiply.h"
#include "kernels/generic/statistics.h"
#include "kernels/generic/transpose.h"
#include "kernels/generic/winograd.h"

#include "kernels/generic/pool.h"

#ifdef HAS_BYTE_PRODUCTS
DEFINE_MULTIPLY(multiply_bytes, PRODUCT_BYTES)

static void depthwise_bytes(const depthwise_product *job) {
    depthwise(PRODUCT_BYTES, job);
}

static void spread_bytes(const spread_block *block) {
    spread(PRODUCT_BYTES, *block);
}
#endif

/* The part of a kernel_set's initializer that all sets share. */
#define GENERIC_KERNELS                                                                            \
    .lanes = LANES, .panel_vectors = PANEL_VECTORS, .paired_vector_limit = PAIRED_VECTOR_LIMIT,    \
    .products[PRODUCT_FLOAT] = {.multiply = multiply_floats, .depthwise = depthwise_floats},       \
    .products[PRODUCT_INT16] = {CPU_BASELINE, multiply_shorts, depthwise_shorts, spread_shorts,    \
                                widen},                                                            \
    .finish = finish,                                                                              \
    .floats = {IF_KEPT(GROUP_WINOGRAD, winograd_input_floats),                                     \
               IF_KEPT(GROUP_WINOGRAD, winograd_output_floats),                                    \
               IF_KEPT(GROUP_POOL, maximum_floats), IF_KEPT(GROUP_SUM_PIXELS, sum_pixels_floats),  \
               transpose_floats},                                                                  \
    .bytes = {IF_KEPT(GROUP_WINOGRAD, winograd_input_bytes),                                       \
              IF_KEPT(GROUP_WINOGRAD, winograd_output_ints), IF_KEPT(GROUP_POOL, maximum_bytes),   \
              IF_KEPT(GROUP_SUM_PIXELS, sum_pixels_bytes), transpose_bytes},                       \
    .blend = IF_KEPT(GROUP_POOL, blend), .quantize = quantize, .combine = combine,                 \
    .activate = activate, .look_up = look_up, .softmax = IF_KEPT(GROUP_SOFTMAX, softmax),          \
    .normalize = IF_KEPT(GROUP_NORMALIZE, normalize),                                              \
    .statistics = IF_KEPT(GROUP_STATISTICS, statistics),                                           \
    .binary.threshold = IF_KEPT(GROUP_CODES, threshold_tallies),                                   \
    .binary.scale = IF_KEPT(GROUP_CODES, scale_tallies),                                           \
    .binary.round = IF_KEPT(GROUP_CODES, round_to_codes),                                          \
    .binary.pack = IF_KEPT(GROUP_CODES, pack_codes),                                               \
    .binary.unpack = IF_KEPT(GROUP_CODES, unpack_codes)
