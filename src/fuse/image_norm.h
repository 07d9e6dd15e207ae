/* Normalizations by the statistics of whole images. Each comes to y = x * factor + offset, with a
 * factor and an offset for each channel of each image. */
#ifndef PARE_FUSE_IMAGE_NORM_H
#define PARE_FUSE_IMAGE_NORM_H

#include "fuse/match.h"
#include "ops/op.h"

#define CHANNEL_STEP_LIMIT 4

/* The inputs of the match. Only the first always has a value. */
enum {
    IMAGE_NORM_INPUT,
    IMAGE_NORM_RESIDUAL,
    IMAGE_NORM_SCALES, /* These two are those of InstanceNormalization, one for each group. */
    IMAGE_NORM_BIASES,
};

typedef struct image_norm {
    /* InstanceNormalization, which is group normalization if it stands between two Reshapes. Or the
     * Mul of ConvNeXt V2's global response normalization: with n as each channel's L2 norm, that is
     * x * n / (the mean of n + epsilon). */
    const graph_node *core;
    size_t group_count; /* 0 for the response. */
    float epsilon;

    operand input;
    bool is_flat;     /* The input has the output's elements in plain order, but another shape. */
    int channel_axis; /* 1, or 3 in an NHWC model. */

    /* Then, last first: products and sums with constants that depend only on the channel. */
    const graph_node *steps[CHANNEL_STEP_LIMIT];
    size_t step_count;

    operand residual; /* May have no value. */
    chain ending;
    const graph_node *ending_node; /* The last node of that chain. */
} image_norm;

/* Whether the match's last node ends such a normalization. */
bool image_norm_of(const graph_match *found, image_norm *out);
bool match_image_norm(graph_match *found);

/* What the steps together do to one channel. */
channel_affine image_norm_steps(const image_norm *norm, int64_t channel);

#endif
