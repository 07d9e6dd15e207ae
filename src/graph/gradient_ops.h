/* Operators that only a back end's graphs hold; no file ever does. Their plain-C forward functions
 * are the oracle for every back end. An input in braces is there only for its shape. */
#ifndef PARE_GRAPH_GRADIENT_OPS_H
#define PARE_GRAPH_GRADIENT_OPS_H

#include "ops/op.h"
#include "ops/window.h"

#include <string.h>

/* With the attributes of the Conv. */
extern const op_def op_conv_input_gradient;  /* {x}, weights, dy -> dx */
extern const op_def op_conv_weight_gradient; /* x, {weights}, dy -> dweights */

/* With the attributes of the pooling. */
extern const op_def op_max_pool_gradient;     /* x, dy, {y} -> dx */
extern const op_def op_average_pool_gradient; /* {x}, dy -> dx */
window pool_gradient_window(const graph_node *node);

/* {x}, dy -> dx, for a mean over the axes whose bits are in "axis_mask". */
extern const op_def op_mean_gradient;

/* y, dy -> dy where "low" < y < "high", and 0 elsewhere. */
extern const op_def op_clamp_gradient;

/* x, dy -> dx, for the activation with this "kind", "alpha" and "beta". */
extern const op_def op_activation_gradient;
activation activation_of_gradient(const graph_node *node);

/* The inputs and attributes of the Slice, Gather or Resize, and dy as input GRADIENT_INPUT -> dx */
extern const op_def op_slice_gradient;
extern const op_def op_gather_gradient;
extern const op_def op_resize_gradient;
#define GRADIENT_INPUT 5

/* x, scale, dy -> dx, dscale, dbias; with the attributes of the LayerNormalization. */
extern const op_def op_layer_norm_gradient;

/* Rounding as the quantized model will; graph/rounding_math.h has the arithmetic. */
extern const op_def op_fake_quantize;          /* x, range [2] -> y */
extern const op_def op_fake_quantize_gradient; /* x, range, dy -> dx */
extern const op_def op_fake_quantize_filters;  /* weights -> rounded for each index of "axis" */

/* {x}, dy -> dy summed over the axes along which x was broadcast. The first axis of x lies at
 * "axis" of dy; by default the last axes of the two are aligned. */
extern const op_def op_broadcast_gradient;

/* That shape of x, lengthened with ones to the rank of dy. */
shape broadcast_gradient_source(const graph_node *node);

/* x -> mean, variance: for each channel, divided by the count. A BatchNormalization that reads them
 * is one in training mode. */
extern const op_def op_batch_statistics;

/* With the "epsilon" of the BatchNormalization. The last three inputs of the second are there when
 * the statistics are the batch's own. */
extern const op_def op_batch_norm_parameter_gradient; /* x, dy, mean, variance -> dscale, dbias */
extern const op_def op_batch_norm_input_gradient; /* dy, scale, mean, variance, x, dscale, dbias */

/* logits [N, C], targets [N, C] -> "weight" times the mean over N of the cross entropy between the
 * targets and softmax(logits / "temperature"). With "is_relative" the targets' own entropy is taken
 * off, which leaves the Kullback-Leibler divergence. */
extern const op_def op_cross_entropy;
extern const op_def op_cross_entropy_gradient; /* logits, targets, dloss -> dlogits */

/* The same along axis 1 of logits [N, C, ...], summed over all places. A place counts for as much
 * as its targets add up to. */
extern const op_def op_dense_cross_entropy;
extern const op_def op_dense_cross_entropy_gradient;

/* logits [N, C, B], labels [N, B] -> such targets. A label is a class, 0 for the background, or
 * negative to be ignored. Of the background, three times as many places count as of the P others,
 * those with the highest loss; each for 1 / (N P), of which "smoothing" is spread. */
extern const op_def op_hard_negatives;

/* x [N, C, B], targets [N, C, B], weights [N, B] -> "weight" times the weighted sum of Huber's
 * loss. */
extern const op_def op_smooth_l1;
extern const op_def op_smooth_l1_gradient; /* x, targets, weights, dloss -> dx */

/* YOLOv2's loss (Redmon and Farhadi, 2017), times "weight"; lengths are in cells.
 *     x [N, 5 + C, B]       for each anchor box its four offsets, then the logit of there being no
 *                           object, then those of the classes
 *     truths [N, B, 6]      objects: the index of the box that answers for it, or -1 for a crowd;
 *                           the class; centre and sides. The list ends at a width of 0.
 *     anchors [B, 4]        centres and sides
 *     prior_weight [1]      how much the other boxes are drawn to their anchors */
extern const op_def op_yolo_loss;
extern const op_def op_yolo_loss_gradient; /* The same and dloss -> dx */

/* rates -> a tensor of this "shape" that is 0 in a random "ratio" of its places, and elsewhere what
 * keeps the mean at 1. The places follow from the step, the node's name and the "seed". */
extern const op_def op_dropout_mask;

/* For calibration. Each takes x as so many "images", and has a row for each. */

/* x -> [images, STATISTIC_COUNT, C], for each index of "axis", or with -1 for all of an image.
 * A pair is two elements of a channel that follow each other. */
extern const op_def op_statistics;

/* x -> [images, HISTOGRAM_BINS]: how many magnitudes above 0, times "factor", fall into each bin.
 */
extern const op_def op_histogram;

/* That x of an inferred op_statistics, as [images, rows, channels, run]. */
shape statistics_view(const graph_node *node);

/* gradient -> ticket -> its mean over the ranks. The nodes between the two run while it travels.
 * On one rank both are copies. */
extern const op_def op_send_gradient;
extern const op_def op_receive_gradient;

/* Sets probabilities to softmax(logits / temperature). */
void softmax_with_temperature(const float *logits, int64_t count, double temperature,
                              float *probabilities);

/* Updates. Output i is the next value of input i, a constant, which a back end overwrites. */

/* average, x -> "keep" average + "take" x */
extern const op_def op_moving_average;

/* range, x -> the range, moved toward that of x; or of x and -x, if it "is_symmetric". */
extern const op_def op_observe_range;

/* With "is_regularized" and "rate_factor"; graph/update_math.h gives the rates and the arithmetic.
 * Where `pruned` is not zero, the gradient counts as zero and the weight becomes zero. */
extern const op_def op_sgd_update;   /* weights, momentum, gradient, rates, [pruned] */
extern const op_def op_adamw_update; /* weights, momentum, squares, gradient, rates, [pruned] */

/* For writing these operators. */

/* The definition of one with so many inputs, all floats, whose output has the first one's shape. */
#define LIKE_FIRST_INPUT(text, count, function)                                                    \
    {                                                                                              \
        .name = (text), .input_count = {.min = (count), .max = (count)},                           \
        .infer = op_infer_like_input, .forward = (function)                                        \
    }

static inline void op_clear_output(const graph_node *node) {
    memset(op_output(node)->data, 0, tensor_bytes(op_output(node)));
}

static inline const float *op_floats(const graph_node *node, size_t index) {
    return node->inputs[index]->tensor.data;
}

#endif
