/* Chooses a range from a histogram. Each method tries every bin edge as the largest magnitude to
 * keep, and takes the cheapest. */
#include "quant/histogram.h"

#include <math.h>

static double largest_magnitude(const histogram *bins) {
    return fmaxf(-bins->seen.low, bins->seen.high);
}

float histogram_factor(const histogram *bins) {
    return (float)(HISTOGRAM_BINS / largest_magnitude(bins));
}

void histogram_add(histogram *bins, const float *values, size_t count) {
    const float factor = histogram_factor(bins);
    bins->total += count;
    for (size_t i = 0; i < count && isfinite(factor); i++) {
        bins->counts[histogram_bin(values[i], factor)] += values[i] != 0;
    }
}

static value_range clipped_range(const histogram *bins, int kept_bins) {
    float limit = (float)(largest_magnitude(bins) * kept_bins / HISTOGRAM_BINS);
    return (value_range){fmaxf(bins->seen.low, -limit), fminf(bins->seen.high, limit)};
}

/* The size of one quantization step, in bins. */
static double step_in_bins(const histogram *bins, int kept_bins) {
    value_range range = clipped_range(bins, kept_bins);
    double width = fmaxf(range.high, 0) - fminf(range.low, 0);
    return width / UINT8_MAX / largest_magnitude(bins) * HISTOGRAM_BINS;
}

static value_range cheapest_range(const histogram *bins, double (*cost)(const histogram *, int)) {
    int best = HISTOGRAM_BINS;
    double least = INFINITY;
    for (int kept = HISTOGRAM_BINS; kept >= HISTOGRAM_BINS / 8 && largest_magnitude(bins) > 0;
         kept -= 4) {
        double trial = cost(bins, kept);
        if (trial < least) {
            least = trial;
            best = kept;
        }
    }
    return clipped_range(bins, best);
}

/* KL(P || Q). P is the kept bins, with the clipped values in the last. Q spreads each level's
 * unclipped values evenly over its bins that P fills. */
static double divergence(const histogram *bins, int kept_bins) {
    double clipped = 0;
    double total = 0;
    for (int i = 0; i < HISTOGRAM_BINS; i++) {
        total += (double)bins->counts[i];
        clipped += i < kept_bins ? 0 : (double)bins->counts[i];
    }
    int levels = (int)fmin(rint(kept_bins / step_in_bins(bins, kept_bins)), kept_bins);
    double sum = 0;
    for (int level = 0; level < levels; level++) {
        int first = level * kept_bins / levels;
        int end = (level + 1) * kept_bins / levels;
        double mass = 0;
        int filled = 0;
        for (int i = first; i < end; i++) {
            mass += (double)bins->counts[i];
            filled += bins->counts[i] > 0 || (i == kept_bins - 1 && clipped > 0);
        }
        for (int i = first; i < end; i++) {
            double p = ((double)bins->counts[i] + (i == kept_bins - 1 ? clipped : 0)) / total;
            /* A level that holds only clipped values gets a fraction of one, to stay finite. */
            double q = fmax(mass, 0.5) / MAX(filled, 1) / (total - clipped);
            sum += p > 0 ? p * log(p / q) : 0;
        }
    }
    return clipped < total ? sum : INFINITY;
}

static double squared_error(const histogram *bins, int kept_bins) {
    double step = step_in_bins(bins, kept_bins);
    double sum = 0;
    for (int i = 0; i < HISTOGRAM_BINS; i++) {
        double beyond = fmax(i + 0.5 - kept_bins, 0);
        sum += (double)bins->counts[i] * (beyond * beyond + step * step / 12);
    }
    return sum;
}

value_range histogram_entropy_range(const histogram *bins) {
    return cheapest_range(bins, divergence);
}

value_range histogram_least_error_range(const histogram *bins) {
    return cheapest_range(bins, squared_error);
}

value_range histogram_quantile_range(const histogram *bins, double share) {
    double spare = (1 - share) * (double)bins->total;
    int kept = HISTOGRAM_BINS;
    while (kept > 1 && (double)bins->counts[kept - 1] <= spare) {
        spare -= (double)bins->counts[--kept];
    }
    return clipped_range(bins, kept);
}
