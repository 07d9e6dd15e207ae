/* Every generic kernel, for the vectors of the including file. Each group uses those before it. */
#include "kernels/generic/finish.h"

#include "kernels/generic/binary.h"
#include "kernels/generic/depthwise.h"
#include "kernels/generic/elements.h"
#include "kernels/generic/multiply.h"
#include "kernels/generic/statistics.h"
#include "kernels/generic/transpose.h"
#include "kernels/generic/winograd.h"

#include "kernels/generic/images.h"
#include "kernels/generic/rows.h"

#ifdef HAS_BYTE_PRODUCTS
DEFINE_MULTIPLY(multiply_bytes, PRODUCT_BYTES)

static void depthwise_bytes(const depthwise_product *job) {
    depthwise(PRODUCT_BYTES, job);
}

#define BYTE_KERNELS(features, offset)                                                             \
    .products[PRODUCT_BYTES] = {features,       GENERIC_TILE,    offset,                           \
                                multiply_bytes, depthwise_bytes, NULL}
#endif

#define GENERIC_TILE                                                                               \
    { LANES, PANEL_VECTORS, PAIRED_VECTOR_LIMIT, TILE_ROWS(PANEL_VECTORS), TILE_ROWS(1) }

#define KERNEL_ROW(name, group, ...) .name = IF_KEPT(group, name),
#define ELEMENT_KERNEL_ROW(name, group, ...)                                                       \
    .floats.name = IF_KEPT(group, name##_floats), .bytes.name = IF_KEPT(group, name##_bytes),

/* The end of a kernel_set's initializer, which all sets share. */
#define GENERIC_KERNELS                                                                            \
    .lanes = LANES, .panel_vectors = PANEL_VECTORS,                                                \
    .products[PRODUCT_FLOAT] = {.tile = GENERIC_TILE,                                              \
                                .multiply = multiply_floats,                                       \
                                .depthwise = depthwise_floats},                                    \
    .products[PRODUCT_INT16] = {.tile = GENERIC_TILE,                                              \
                                .multiply = multiply_shorts,                                       \
                                .depthwise = depthwise_shorts,                                     \
                                .convert = widen},                                                 \
    KERNEL_LIST(KERNEL_ROW) ELEMENT_KERNEL_LIST(ELEMENT_KERNEL_ROW)
