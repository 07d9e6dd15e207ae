/* Turns a graph's nodes into kernel calls. */
#ifndef PARE_DEVICE_LOWER_H
#define PARE_DEVICE_LOWER_H

#include "device/listing.h"
#include "graph/gradient_ops.h"

/* Fills the listing, fusing what the kernels allow. */
pare_status listing_lower(listing *self, pare_error *error);

/* The rest is for the lowerings, of which lower.c has the table. Each appends the node's calls, the
 * main one being of this kind; or it returns false, having changed nothing.
 *
 * A read may append a call, so each is a statement: C leaves the order of initializers open. */
typedef bool lowering(listing *self, const graph_node *node, kernel_kind kind);

/* lower_channels.c */
lowering lower_statistics, lower_normalize, lower_gate, lower_channel_sum, lower_row_sum,
    lower_normalize_gradient;

/* Whether the node leaves its work to the first one that reads its output. */
bool is_deferred(const listing *self, const graph_node *node);

/* Appends a call that adds up the rows of a plain tensor, each of this length. */
void append_row_sum(listing *self, device_tensor rows, int64_t length, const graph_value *sum);

/* lower_windows.c */
lowering lower_conv, lower_conv_transpose, lower_pool, lower_mean, lower_pixel_sum, lower_enlarge,
    lower_resample;

/* lower_elements.c */
lowering lower_map, lower_observe, lower_multiply, lower_dropout_mask, lower_moving_average,
    lower_update;

/* lower_walks.c */
lowering lower_arithmetic, lower_transpose, lower_joint, lower_slice, lower_pad, lower_blocks;

/* lower_rows.c */
lowering lower_gemm, lower_along_axis, lower_loss, lower_hard_negatives, lower_layer_norm,
    lower_layer_norm_gradient, lower_figures;

/* exchange.c */
lowering lower_send, lower_receive;

static inline int rank_of(const graph_value *value) {
    return value->tensor.shape.rank;
}

/* What kernels that slide a window take and give. */
static inline device_format image_format(const listing *self) {
    return (device_format){DEVICE_LAYOUT_CHANNELS_LAST, self->store->activation_type, 0};
}

static inline device_format format_of(const listing *self, const graph_value *value) {
    return self->places[value->index].format;
}

static inline bool is_image(const listing *self, const graph_value *value) {
    return format_of(self, value).layout == DEVICE_LAYOUT_CHANNELS_LAST;
}

/* These four accept NULL. */

static inline device_tensor read_plain(listing *self, const graph_value *value) {
    return listing_read(self, value, FORMAT_PLAIN);
}

static inline device_tensor write_plain(listing *self, const graph_value *value) {
    return listing_write(self, value, FORMAT_PLAIN);
}

static inline device_tensor read_image(listing *self, const graph_value *value) {
    return listing_read(self, value, image_format(self));
}

static inline device_tensor write_image(listing *self, const graph_value *value) {
    return listing_write(self, value, image_format(self));
}

#endif
