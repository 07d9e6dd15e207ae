/* Histograms of magnitudes, and the ways of choosing a range from one. */
#ifndef PARE_QUANT_HISTOGRAM_H
#define PARE_QUANT_HISTOGRAM_H

#include "graph/rounding_math.h"
#include "quant/scheme.h"

/* Of values within a known range. Exact zeros are left out, as every range holds them exactly. */
typedef struct histogram {
    value_range seen;
    uint64_t total; /* Zeros too. */
    uint64_t counts[HISTOGRAM_BINS];
} histogram;

/* What histogram_bin takes; it is infinite if only zeros were seen. */
float histogram_factor(const histogram *bins);

void histogram_add(histogram *bins, const float *values, size_t count);

/* The range that loses the least information, by Kullback-Leibler divergence. */
value_range histogram_entropy_range(const histogram *bins);

/* The range with the least squared error of rounding and clipping together. */
value_range histogram_least_error_range(const histogram *bins);

/* The least range that holds this share of the values, from 0 to 1. */
value_range histogram_quantile_range(const histogram *bins, double share);

#endif
