/* Recognises LayerNorm and RMSNorm: as one node or spelled out, over the last axes or over the
 * channels of an image, with any constant scales and shifts that follow. */
#ifndef PARE_FUSE_LAYER_NORM_H
#define PARE_FUSE_LAYER_NORM_H

#include "fuse/match.h"

#define NORM_AFFINE_LIMIT 6

/* y = (x - mean) / sqrt(variance + epsilon), over axes first_axis .. end_axis - 1; then the
 * affine steps. */
typedef struct layer_norm_parts {
    const graph_node *core; /* The node that makes that y. */
    const graph_value *input;
    int first_axis;
    int end_axis;
    bool centers; /* Otherwise the mean counts as 0. */
    float epsilon;

    /* Last first. Each constant varies along those axes alone. */
    struct {
        const tensor *numbers;
        bool multiplies; /* Or else it is added. */
    } steps[NORM_AFFINE_LIMIT];
    size_t step_count;
} layer_norm_parts;

/* Takes the node that makes the result. Accepts NULL. */
bool layer_norm_ending_at(const graph_node *last, layer_norm_parts *out);

/* All the affine steps as one, for each element of the normalized axes. */
void layer_norm_affine(const layer_norm_parts *parts, float *scales, float *biases);

/* The match's inputs are the bytes or floats to normalize. Or, where those are a sum that no linear
 * layer takes in, its two terms; the sum is then the second output. */
bool match_layer_norm(graph_match *found);

#endif
