/* The kernels of kernels/images.h. */
#include "kernels/generic/pool.h"
