/* How much an error in each channel changes a model's outputs, and what clipping it costs. */
#ifndef PARE_QUANT_IMPORTANCE_H
#define PARE_QUANT_IMPORTANCE_H

#include "quant/profile.h"

typedef struct channel_importance {
    /* The outputs' squared error for noise of variance 1 in this channel. An estimate, which is
     * good for comparing the channels of one tensor and of its neighbours. */
    double weight;

    /* Its statistics without the values that its readers cannot tell apart, such as those far
     * below zero before a SiLU. */
    channel_statistics effective;
} channel_importance;

/* Gives a list for each activation, by value index. NULL when out of memory. */
channel_importance **importance_estimate(const graph *network, const quant_profile *profile,
                                         arena *memory);

/* The mean squared error that unseen images will have if the channel is held within the range. */
double clipping_error(const quant_profile *profile, const tensor_profile *record,
                      const channel_statistics *channel, value_range kept);

/* The range of a measured tensor that costs the outputs least, in rounding and clipping. It lies
 * within the channels' extremes and `allowed`. */
value_range importance_best_range(const quant_profile *profile, const tensor_profile *record,
                                  const channel_importance *channels, value_range allowed);

#endif
