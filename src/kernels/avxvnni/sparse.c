/* Sparse kernels for AVX-VNNI. */
#define HAS_BYTE_PRODUCTS

#include "kernels/avx2/sparse.h"

#include "kernels/generic/sparse.h"

const sparse_kernels sparse_avxvnni = {GENERIC_SPARSE_KERNELS};
