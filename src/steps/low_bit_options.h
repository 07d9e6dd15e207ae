/* The options that make a model a low-bit one. */
#ifndef PARE_STEPS_LOW_BIT_OPTIONS_H
#define PARE_STEPS_LOW_BIT_OPTIONS_H

#include "jobs/low_bit.h"
#include "workflow/step.h"

#define LOW_BIT_OPTIONS                                                                            \
    {.name = "bits",                                                                               \
     .type = OPTION_TEXT,                                                                          \
     .help = "one-bit weights, and activations of 1 to 8 bits or in float: w1a2, w1a4, w1a32"},    \
        {.name = "keep-float",                                                                     \
         .type = OPTION_TEXT,                                                                      \
         .is_list = true,                                                                          \
         .help = "a layer that --bits leaves alone, by its name or a pattern such as 'layer4.*'"}, \
        {.name = "binarize-ends",                                                                  \
         .type = OPTION_CHOICE,                                                                    \
         .choices = NAMES("none", "first", "last", "both"),                                        \
         .fallback = "none",                                                                       \
         .help = "which of the first and last layers get one-bit weights too"},                    \
        {.name = "weight-scale",                                                                   \
         .type = OPTION_CHOICE,                                                                    \
         .choices = NAMES("channel", "tensor"),                                                    \
         .fallback = "channel",                                                                    \
         .help = "what shares one magnitude among one-bit weights"},                               \
    {                                                                                              \
        .name = "activation-max", .type = OPTION_NUMBER, .min = 0.001, .max = 1000,                \
        .fallback = TEXT_OF(DEFAULT_ACTIVATION_MAX),                                               \
        .help = "the highest level of a low-bit activation"                                        \
    }

/* Those beside "bits". */
#define LOW_BIT_DETAILS NAMES("keep-float", "binarize-ends", "weight-scale", "activation-max")

pare_status step_check_bits(const step_call *call, pare_error *error);

low_bit_request step_low_bit_request(const step_call *call);

#endif
