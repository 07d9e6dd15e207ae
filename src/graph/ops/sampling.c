/* Rules for the operators that read their input at places which another tensor gives. */
#include "graph/rules.h"

/* GridSample and RoiAlign treat each channel alike, so only those may be cut. */
static void sampler_link_channels(channel_links *links, const graph_node *node) {
    graph_value *images[] = {node->inputs[0], node->outputs[0]};
    channels_tie(links, images[0], 1, images[1], 1);
    for (size_t i = 0; i < ARRAY_COUNT(images); i++) {
        channels_pin_axes(links, node, images[i], 0, 1);
        channels_pin_axes(links, node, images[i], 2, RANK_LIMIT);
    }
    for (size_t i = 1; i < node->input_count; i++) {
        channels_pin_axes(links, node, node->inputs[i], 0, RANK_LIMIT);
    }
}

/* Indices may reorder any axis, even one that keeps its length. */
static axis_route route_nowhere(const graph_node *node, size_t input, int axis) {
    (void)node;
    (void)input;
    (void)axis;
    return (axis_route){.axis = NO_AXIS};
}

const op_rules sampling_rules[] = {
    {&op_grid_sample, .link_channels = sampler_link_channels},
    {&op_roi_align, .link_channels = sampler_link_channels},
    {&op_gather_elements, .route_axis = route_nowhere, .move_rule = MOVE_PICKS},
    {&op_gather_nd, .route_axis = route_nowhere, .move_rule = MOVE_PICKS},
    {0},
};
