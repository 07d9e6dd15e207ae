/* Every generic kernel, for the vectors of the including file. */
#include "kernels/generic/finish.h"
#include "kernels/generic/multiply.h"
#include "kernels/generic/pool.h"
#include "kernels/generic/winograd.h"

/* Uses the rounding of finish.h. */
#include "kernels/generic/elements.h"

/* The part of a kernel_set's initializer that all sets share. */
#define GENERIC_KERNELS                                                                            \
    .lanes = LANES, .panel_vectors = PANEL_VECTORS, .multiply[PRODUCT_FLOAT] = multiply_floats,    \
    .multiply[PRODUCT_INT16] = multiply_shorts, .finish = finish,                                  \
    .floats = {winograd_input_floats, winograd_output_floats, maximum_floats, sum_pixels_floats,   \
               transpose_floats},                                                                  \
    .bytes = {winograd_input_bytes, winograd_output_ints, maximum_bytes, sum_pixels_bytes,         \
              transpose_bytes},                                                                    \
    .widen = widen, .quantize = quantize, .dequantize = dequantize, .add_floats = add_floats,      \
    .add_bytes = add_bytes
